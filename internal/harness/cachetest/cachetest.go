// Package cachetest has the tests that every cache adapter must pass on real servers.
package cachetest

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/cache"
	"github.com/sharding/sharding/internal/harness/testserver"
)

// Dial makes a connection.
type Dial = func(ctx context.Context, network, addr string) (net.Conn, error)

// An Adapter is what the tests need of one kind of server.
type Adapter struct {
	// Start starts a server that refuses a value of 8 MiB.
	Start func(testing.TB) *testserver.Server
	// New must give the cache a timeout that a slow machine does not exceed.
	New func([]sharding.Node, cache.Config, Dial) (*cache.Cache, error)
	// Save, if the server can, has it come back from a crash with its present contents.
	Save func(t testing.TB, addr string)
	// Set and Get do as a program without the cache would. Get gives "" for a miss.
	Set func(t testing.TB, addr, key, value string, ttl time.Duration)
	Get func(t testing.TB, addr, key string) string
}

// Run runs the tests at the same time, as they mostly wait.
func Run(t *testing.T, a Adapter) {
	for name, test := range map[string]func(*fleet){
		"any key and value":                 testValues,
		"mistaken addresses":                testAddresses,
		"a join and a leave":                testResize,
		"a crash and a return":              testCrash,
		"one instance once saw a node down": testPartition,
		"from another placement":            testFrom,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := &fleet{T: t, Adapter: a}
			for i := range 4 {
				f.servers = append(f.servers, a.Start(t))
				f.nodes = append(f.nodes, sharding.Node{ID: strconv.Itoa(i), Addr: f.servers[i].Addr})
			}
			test(f)
		})
	}
}

type fleet struct {
	*testing.T
	Adapter
	servers []*testserver.Server
	nodes   []sharding.Node
}

// An instance is a cache with a network of its own.
type instance struct {
	*cache.Cache
	mu    sync.Mutex
	cut   string // the address that it cannot reach
	conns map[string][]net.Conn
}

func (f *fleet) instance(nodes []sharding.Node, cfg cache.Config) *instance {
	in := &instance{conns: map[string][]net.Conn{}}
	var err error
	in.Cache, err = f.New(nodes, cfg, in.dial)
	require.NoError(f, err)
	f.Cleanup(in.Close)
	return in
}

func (in *instance) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if addr == in.cut {
		return nil, errors.New("no route to host")
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err == nil {
		in.conns[addr] = append(in.conns[addr], conn)
	}
	return conn, err
}

func (in *instance) lose(addr string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.cut = addr
	for _, conn := range in.conns[addr] {
		_ = conn.Close()
	}
}

func keys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = "user:" + strconv.Itoa(i)
	}
	return keys
}

func (f *fleet) setAll(in *instance, keys []string, value string) {
	f.Helper()
	for _, key := range keys {
		require.NoError(f, in.Set(f.Context(), key, []byte(key+value), 0))
	}
}

func (f *fleet) deleteAll(in *instance, keys []string) {
	f.Helper()
	for _, key := range keys {
		require.NoError(f, in.Delete(f.Context(), key))
	}
}

// hits returns how many keys are found, each of which must have the value.
func (f *fleet) hits(in *instance, keys []string, value string) int {
	f.Helper()
	found, err := in.GetMany(f.Context(), keys)
	require.NoError(f, err)
	for key, got := range found {
		require.Equal(f, key+value, string(got))
	}
	return len(found)
}

func (f *fleet) eventually(what string, ok func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !ok(); time.Sleep(100 * time.Millisecond) {
		require.True(f, time.Now().Before(deadline), "not within a minute: %s", what)
	}
}

// awaitNodes waits until the instance can cache on every node.
func (f *fleet) awaitNodes(in *instance) {
	f.Helper()
	probes := keys(60)
	for i := range probes {
		probes[i] += "/probe"
	}
	f.eventually("every node is in use", func() bool {
		f.setAll(in, probes, "")
		return f.hits(in, probes, "") == len(probes)
	})
}

// copied reports whether each key's value is on its owner among nodes.
func (f *fleet) copied(nodes []sharding.Node, keys []string) bool {
	ring, err := sharding.NewRing(nodes)
	require.NoError(f, err)
	return !slices.ContainsFunc(keys, func(key string) bool {
		owner, _ := strconv.Atoi(ring.Locate(key))
		return !strings.Contains(f.Get(f, f.nodes[owner].Addr, "~:"+key), key+"=")
	})
}

func testValues(f *fleet) {
	ctx, c := f.Context(), f.instance(f.nodes, cache.Config{})
	f.awaitNodes(c)
	long := strings.Repeat("k", 300)
	want := map[string][]byte{
		"": []byte("no key"), "empty": {}, "a b\r\nflush_all\r\n": []byte("\r\nEND\r\n"), "ключ\x00": {0, 255},
		long + "1": []byte("1"), long + "2": []byte("2"), "large": bytes.Repeat([]byte("x"), 200_000),
	}
	all := []string{"absent"}
	for key, value := range want {
		require.NoError(f, c.Set(ctx, key, value, 40*24*time.Hour))
		got, found, err := c.Get(ctx, key)
		require.NoError(f, err)
		assert.True(f, found && bytes.Equal(value, got), "%q", key)
		all = append(all, key)
	}
	got, err := c.GetMany(ctx, all)
	require.NoError(f, err)
	assert.Equal(f, want, got)

	require.NoError(f, c.Set(ctx, "brief", nil, time.Millisecond))
	// A server may take one value that is too large for it, and be full after.
	huge := make([]byte, 8<<20)
	require.ErrorIs(f, errors.Join(c.Set(ctx, "large", huge, 0), c.Set(ctx, "large", huge, 0)), cache.ErrRefused)
	require.NoError(f, c.Delete(ctx, "empty"))
	require.NoError(f, c.Delete(ctx, "absent"))
	got, err = c.GetMany(ctx, []string{"brief", "large", "empty"})
	require.NoError(f, err)
	assert.Empty(f, got)
}

func testAddresses(f *fleet) {
	in := f.instance(f.nodes, cache.Config{})
	for _, addr := range []string{"127.0.0.1", "127.0.0.1:", " 127.0.0.1:1", "127.0.0.1:1,127.0.0.1:2", "redis://:hunter2@127.0.0.1:1", "me:hunter2@127.0.0.1:1"} {
		nodes := append(sharding.Nodes(addr), f.nodes...)
		_, err := f.New(nodes, cache.Config{}, in.dial)
		for _, err := range []error{err, in.Update(nodes)} {
			require.ErrorIs(f, err, sharding.ErrInvalidNode, addr)
			assert.NotContains(f, err.Error(), "hunter2")
		}
	}
}

func testResize(f *fleet) {
	all, cfg := keys(600), cache.Config{Handover: time.Hour}
	first, second := f.instance(f.nodes[:3], cfg), f.instance(f.nodes[:3], cfg)
	f.awaitNodes(first)
	f.setAll(first, all, "=1")
	enough := len(all) * 99 / 100

	// Node 3 joins and node 0 leaves, of which the second instance is never told.
	require.NoError(f, first.Update(f.nodes))
	assert.GreaterOrEqual(f, f.hits(first, all, "=1"), enough)
	require.NoError(f, first.Update(f.nodes[1:]))
	third := f.instance(f.nodes[1:], cfg)
	assert.GreaterOrEqual(f, f.hits(third, all, "=1"), enough)
	f.setAll(second, all[:200], "=2")
	f.deleteAll(third, all[200:300])

	f.eventually("reads have carried the values to their owners", func() bool {
		f.hits(first, all[:200], "=2")
		f.hits(first, all[300:], "=1")
		return f.copied(f.nodes[1:], slices.Concat(all[:200], all[300:]))
	})
	f.servers[0].Stop()
	for _, in := range []*instance{first, second, third} {
		// An instance may be a lease behind the first, and still read the stopped server.
		f.eventually("the hits outlive the old owner", func() bool {
			return f.hits(in, all[:200], "=2")+f.hits(in, all[300:], "=1") >= 500*99/100
		})
		assert.Zero(f, f.hits(in, all[200:300], "=1"))
	}
}

func testCrash(f *fleet) {
	all := keys(300)
	first, second := f.instance(f.nodes[:3], cache.Config{}), f.instance(f.nodes[:3], cache.Config{})
	f.awaitNodes(first)
	f.setAll(first, all, "=1")
	if f.Save != nil {
		f.Save(f, f.nodes[0].Addr)
	}
	f.setAll(first, all, "=2")

	// No write misses it, but it may come back without those that it had.
	f.servers[0].Crash()
	f.servers[0].Restart()
	f.hits(second, all, "=2")
	f.awaitNodes(second)
	assert.InDelta(f, 200, f.hits(second, all, "=2"), 50)

	f.servers[0].Crash()
	assert.InDelta(f, 200, f.hits(first, all, "=2"), 50)
	f.setAll(first, all, "=3")
	assert.InDelta(f, 200, f.hits(second, all, "=3"), 50)
	f.servers[0].Restart()
	f.awaitNodes(second)
	assert.InDelta(f, 200, f.hits(second, all, "=3"), 50)
}

// A key that has the count of a node's failures in its name loses a quarter of these deletions.
func testPartition(f *fleet) {
	all := keys(4000)
	first, second := f.instance(f.nodes, cache.Config{}), f.instance(f.nodes, cache.Config{})
	f.awaitNodes(second)
	f.setAll(second, all[:400], "=1")

	first.lose(f.nodes[0].Addr)
	f.deleteAll(first, all[:400])
	assert.Zero(f, f.hits(second, all, "=1"))
	first.lose("")
	f.awaitNodes(first)
	f.awaitNodes(second)
	assert.Zero(f, f.hits(second, all, "=1"))

	f.setAll(second, all, "=2")
	assert.GreaterOrEqual(f, f.hits(first, all, "=2"), len(all)*99/100)
	f.deleteAll(first, all)
	assert.Zero(f, f.hits(second, all, "=2"))
}

func testFrom(f *fleet) {
	all := keys(200)
	from := func(key string) string { return f.nodes[crc32.ChecksumIEEE([]byte(key))%3].Addr }
	for i, key := range all {
		f.Set(f, from(key), key, key+"=1", time.Duration(i%2)*time.Hour)
	}
	sharing := f.instance(f.nodes, cache.Config{From: from})
	f.awaitNodes(sharing)
	assert.Equal(f, len(all), f.hits(sharing, all, "=1"))
	f.setAll(sharing, all[:10], "=2")
	for _, key := range all[:10] {
		assert.Equal(f, key+"=2", f.Get(f, from(key), key), "the other programs read what it writes")
		f.Set(f, from(key), key, key+"=1", 0)
	}

	moving := f.instance(f.nodes, cache.Config{From: from, Move: true})
	assert.Equal(f, len(all), f.hits(moving, all, "=1"))
	f.deleteAll(sharing, all[190:])
	f.eventually("the values are copied", func() bool {
		f.hits(moving, all, "=1")
		return f.copied(f.nodes, all[:190])
	})

	moved := f.instance(f.nodes, cache.Config{})
	assert.GreaterOrEqual(f, f.hits(moved, all[:190], "=1"), 190*99/100)
	f.deleteAll(moved, all[:100])
	for i, in := range []*instance{sharing, moving, moved} {
		assert.Zero(f, f.hits(in, all[:100], "=1")+f.hits(in, all[190:], "=1"), "instance %d", i)
	}
}
