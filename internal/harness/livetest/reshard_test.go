package livetest

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// testReshard grows a cluster from four stores to six and shrinks it again,
// under load, killing the mover at four points on each way. It must be all that
// a top-level test does, because the mover's process runs that test too.
func (k kind[Tx, S]) testReshard(t *testing.T) {
	if text := os.Getenv(ordersVariable); text != "" {
		k.obey(t, text)
		return
	}
	c := k.newCluster(t, 6, 4)
	tr := newTraffic(c)
	stop := tr.start()
	for _, nodes := range [][]sharding.Node{c.nodes, c.nodes[2:]} {
		for _, step := range []step{imported, frozen, committed, purging} {
			runMover(t, orders{c.path, nodes, step})
			require.NotEmpty(t, c.document().Moves, "the mover that was killed when %s left no move", step)
		}
		runMover(t, orders{Topology: c.path, Nodes: nodes})
		require.Empty(t, c.document().Moves)
		require.Equal(t, len(nodes), len(c.document().Layout.Nodes()))
	}
	stop()
	t.Logf("%d requests, %d retries, %d topology versions", len(tr.history), tr.retries.Load(), c.document().Version)
	require.Positive(t, tr.retries.Load(), "no request met a move")

	present := tr.audit(t)
	requireLinearizable(t, tr.history)
	assert.Equal(t, present, tr.scatter(t), "a scatter sees each key once")
	assert.Equal(t, present, c.held(t), "each key is on its owner alone")
}

// audit reads every key that was ever written, and returns those it finds.
func (tr *traffic[Tx, S]) audit(t *testing.T) (present []string) {
	acknowledged := map[string]string{}
	for _, op := range tr.history {
		if r := op.Input.(request); r.write {
			acknowledged[r.key] = r.value
		}
	}
	var reads []request
	for key := range acknowledged {
		reads = append(reads, request{key: key})
	}
	for _, op := range tr.sendAll(reads) {
		key := op.Input.(request).key
		if strings.HasPrefix(key, "new") { // which of the writes to another key came last is the checker's to say
			require.Equal(t, acknowledged[key], op.Output, "the write to %s is lost", key)
		}
		if op.Output != "" {
			present = append(present, key)
		}
	}
	slices.Sort(present)
	return present
}

func (tr *traffic[Tx, S]) scatter(t *testing.T) []string {
	lists, err := migrate.Scatter(t.Context(), tr.clients[0], func(ctx context.Context, tx Tx, slots []int) ([]string, error) {
		return tr.list(ctx, tx, slots)
	})
	require.NoError(t, err)
	return slices.Sorted(slices.Values(slices.Concat(lists...)))
}

// held returns the keys in all the stores, retired ones included, whatever their fences.
func (c *cluster[Tx, S]) held(t *testing.T) []string {
	layout := c.document().Layout
	scope := migrate.Scope{Keyspace: c.first}
	for slot := range c.first.Len() {
		scope.Slots = append(scope.Slots, slot)
	}
	held := map[string]bool{}
	for _, node := range c.nodes {
		s, err := c.store(node)
		require.NoError(t, err)
		for keys, err := range s.Keys(t.Context(), scope) {
			require.NoError(t, err)
			for _, key := range keys {
				require.Equal(t, layout.Locate(key), node.ID, "%s was left behind", key)
				held[key] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(held))
}

const (
	ordersVariable = "LIVETEST_MOVER"
	killMe         = "the mover is ready to be killed"
)

// orders tell a mover's process what to do.
type orders struct {
	Topology string
	Nodes    []sharding.Node
	KillAt   step // empty to run to the end
}

// runMover runs a mover's process until it finishes, or is killed as ordered.
func runMover(t *testing.T, o orders) {
	t.Helper()
	text, err := json.Marshal(o)
	require.NoError(t, err)
	program, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), program, "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	cmd.Env = append(os.Environ(), ordersVariable+"="+string(text))
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())

	var output strings.Builder
	killed := false
	for lines := bufio.NewScanner(io.TeeReader(stdout, &output)); lines.Scan(); {
		if lines.Text() == killMe && !killed {
			require.NoError(t, cmd.Process.Kill())
			killed = true
		}
	}
	if err := cmd.Wait(); !killed {
		require.NoError(t, err, output.String())
	}
	require.NotContains(t, output.String(), "DATA RACE")
	require.Equal(t, o.KillAt != "", killed, "the mover never got to %q:\n%s", o.KillAt, &output)
}

// obey is the mover's process. One move stops at the step where it is to be
// killed, and the kill finds the other wherever it happens to be.
func (k kind[Tx, S]) obey(t *testing.T, text string) {
	var o orders
	require.NoError(t, json.Unmarshal([]byte(text), &o))
	c := &cluster[Tx, S]{kind: k, tb: t, path: o.Topology}
	var recovered atomic.Bool
	mover := c.mover(migrate.Config{SlotsPerMove: 512, FreezeTimeout: time.Minute}, func(e event) {
		switch {
		case e.step == o.KillAt && recovered.Load():
			fmt.Println(killMe)
			<-t.Context().Done()
		case e.step == imported || e.step == freezing:
			time.Sleep(30 * time.Millisecond) // so that clients write between the steps
		}
	})
	require.NoError(t, mover.Recover(t.Context()))
	recovered.Store(true)
	require.NoError(t, mover.Run(t.Context(), c.plan(o.Nodes)))
}
