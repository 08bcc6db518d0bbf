package topology_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
	"github.com/sharding/sharding/topology/topologytest"
)

func openFile(t *testing.T, path string, opts ...sharding.Option) *topology.File {
	store, err := topology.NewFile(path, topology.FileConfig{Options: opts, PollInterval: time.Millisecond})
	require.NoError(t, err)
	return store
}

func tempPath(t *testing.T) string {
	return filepath.Join(t.TempDir(), "topology.json")
}

func TestFile(t *testing.T) {
	topologytest.Run(t, func(t *testing.T, opts ...sharding.Option) topology.Store {
		return openFile(t, tempPath(t), opts...)
	})
}

func TestNewFileRefusesBadConfig(t *testing.T) {
	_, err := topology.NewFile("", topology.FileConfig{})
	assert.ErrorIs(t, err, topology.ErrInvalid)
	_, err = topology.NewFile(tempPath(t), topology.FileConfig{PollInterval: -1})
	assert.ErrorContains(t, err, "PollInterval is -1ns")
	_, err = topology.NewFile(filepath.Join(t.TempDir(), "absent", "topology.json"), topology.FileConfig{})
	assert.ErrorContains(t, err, "absent")
}

func TestFileRefusesWhatItCouldNotLoad(t *testing.T) {
	layout, err := sharding.NewRing(sharding.Nodes("a"), topologytest.CustomHash)
	require.NoError(t, err)
	path := tempPath(t)
	err = openFile(t, path).CompareAndSwap(t.Context(), topology.Document{Version: 1, Layout: layout})
	assert.ErrorIs(t, err, topology.ErrInvalid)
	assert.ErrorContains(t, err, "test-crc32")
	assert.NoFileExists(t, path)
}

func TestFileKeepsWhatItCannotRead(t *testing.T) {
	for _, text := range []string{"", "my notes", `{"format": 2}`} {
		path := tempPath(t)
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		err := openFile(t, path).CompareAndSwap(t.Context(), topologytest.Document(t, 1))
		assert.ErrorIs(t, err, topology.ErrInvalid)
		assert.ErrorContains(t, err, path)
		kept, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, text, string(kept))
	}
}

func TestFileWatchOutlastsEditsByHand(t *testing.T) {
	path := tempPath(t)
	store := openFile(t, path)
	topologytest.Swap(t, store, 1, 2)
	next := topologytest.Watch(t, store)
	expect := func(version uint64, failure error) {
		t.Helper()
		got, err := next()
		require.ErrorIs(t, err, failure)
		assert.Equal(t, version, got)
	}
	edit := func(doc topology.Document) {
		data, err := doc.MarshalJSON()
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, data, 0o600))
	}
	expect(2, nil)
	require.NoError(t, os.WriteFile(path, []byte(`{"format": 1, "vers`), 0o600))
	expect(0, topology.ErrInvalid)
	edit(topologytest.Document(t, 2, "a", "b", "c"))
	expect(0, topology.ErrRewound)
	require.NoError(t, os.Remove(path))
	expect(0, topology.ErrNotFound)
	edit(topologytest.Document(t, 1))
	expect(0, topology.ErrRewound)
	edit(topologytest.Document(t, 7))
	expect(7, nil)
}

const writerPath = "TOPOLOGY_TEST_WRITER"

// TestWriterProcess is the child of TestFileIsSafeAmongKilledProcesses. It prints
// each version that it has stored.
func TestWriterProcess(t *testing.T) {
	path := os.Getenv(writerPath)
	if path == "" {
		t.Skip("runs only as a child process")
	}
	store := openFile(t, path)
	for {
		doc, err := topology.Update(t.Context(), store, func(doc topology.Document) (topology.Document, error) { return doc, nil })
		require.NoError(t, err)
		fmt.Println(doc.Version)
	}
}

// runWriter kills a writer in mid-flight, and returns the versions that it stored.
func runWriter(t *testing.T, path string, swaps int) (versions []uint64) {
	ctx, kill := context.WithTimeout(t.Context(), time.Minute)
	defer kill()
	child := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestWriterProcess$")
	child.Env = append(os.Environ(), writerPath+"="+path)
	out, err := child.StdoutPipe()
	if !assert.NoError(t, err) || !assert.NoError(t, child.Start()) {
		return nil
	}
	for lines := bufio.NewScanner(out); lines.Scan(); {
		version, err := strconv.ParseUint(lines.Text(), 10, 64)
		assert.NoError(t, err)
		if versions = append(versions, version); len(versions) == swaps {
			kill()
		}
	}
	assert.Error(t, child.Wait())
	assert.GreaterOrEqual(t, len(versions), swaps)
	return versions
}

func TestFileIsSafeAmongKilledProcesses(t *testing.T) {
	const writers = 4
	path := tempPath(t)
	store := openFile(t, path)
	topologytest.Swap(t, store, 1)
	results := make(chan []uint64, writers)
	for i := range writers {
		go func() { results <- runWriter(t, path, 10+5*i) }()
	}
	var last uint64
	for done := false; !done; {
		done = len(results) == writers
		doc, err := store.Load(t.Context())
		require.NoError(t, err, "a reader saw half a file")
		require.GreaterOrEqual(t, doc.Version, last)
		last = doc.Version
	}
	stored := map[uint64]bool{}
	for range writers {
		for _, version := range <-results {
			assert.False(t, stored[version], "two writers stored version %d", version)
			assert.LessOrEqual(t, version, last)
			stored[version] = true
		}
	}
	topologytest.Swap(t, store, last+1) // the dead hold no lock
}

func TestFileDecodesAVersionOnce(t *testing.T) {
	store, err := topology.NewFile(filepath.Join(t.TempDir(), "topology.json"), topology.FileConfig{})
	require.NoError(t, err)
	layout, err := sharding.NewSlots(sharding.Nodes("a", "b"))
	require.NoError(t, err)
	move := topology.Move{Epoch: 1, Slots: []int{0}, From: "a", To: "b", Phase: topology.Copying}
	require.NoError(t, store.CompareAndSwap(t.Context(), topology.Document{Version: 1, Layout: layout, Moves: []topology.Move{move}}))

	first, err := store.Load(t.Context())
	require.NoError(t, err)
	first.Moves[0].Slots[0] = 7
	second, err := store.Load(t.Context())
	require.NoError(t, err)
	require.Same(t, first.Layout, second.Layout)
	require.Equal(t, []topology.Move{move}, second.Moves)
}

func TestFilesOfEveryFormatOpenAndChange(t *testing.T) {
	for _, fixture := range []string{"testdata/format1.json", "testdata/format2.json"} {
		data, path := must(os.ReadFile(fixture)), filepath.Join(t.TempDir(), "topology.json")
		require.NoError(t, os.WriteFile(path, data, 0o600))
		want := must(topology.Unmarshal(data))
		want.Version++
		must(topology.Update(t.Context(), openFile(t, path), func(doc topology.Document) (topology.Document, error) { return doc, nil }))
		assert.JSONEq(t, string(must(want.MarshalJSON())), string(must(os.ReadFile(path))), fixture)
	}
}

func TestASwapStoresNoPassword(t *testing.T) {
	store, err := topology.NewFile(filepath.Join(t.TempDir(), "topology.json"), topology.FileConfig{})
	require.NoError(t, err)
	layout, err := sharding.NewSlots([]sharding.Node{{ID: "a", Addr: "app:hunter2@db/shop"}})
	require.NoError(t, err)
	require.ErrorIs(t, store.CompareAndSwap(t.Context(), topology.Document{Version: 1, Layout: layout}), topology.ErrInvalid)
}
