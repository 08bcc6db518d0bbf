package redis_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// halfMoved loads what a mover left when it died while draining a to b: one move
// committed and not purged, and another copied, with later writes marked.
func halfMoved(t *testing.T, fixture string) *cluster {
	t.Helper()
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join("testdata", fixture, name))
		require.NoError(t, err)
		return data
	}
	c := newCluster(t, nil, newNode(t), newNode(t))
	for id, n := range c.nodes {
		for line := range strings.Lines(string(read(id + ".jsonl"))) {
			var command []any
			require.NoError(t, json.Unmarshal([]byte(line), &command))
			n.must(command...)
		}
	}
	path := filepath.Join(t.TempDir(), "topology.json")
	require.NoError(t, os.WriteFile(path, read("topology.json"), 0o600))
	var err error
	c.topo, err = topology.NewFile(path, topology.FileConfig{})
	require.NoError(t, err)
	return c
}

func (c *cluster) requireFixtureData() {
	c.t.Helper()
	ctx, client := c.t.Context(), c.client()
	read := func(args ...any) (reply any) {
		require.NoError(c.t, client.Do(ctx, args[1].(string), func(tx redis.Tx) (err error) {
			reply, err = tx.Do(ctx, args...).Result()
			return err
		}))
		return reply
	}
	for i := range 16 {
		want := []any{"new", "old", nil}[min(i/8, 1)+i/14]
		assert.Equal(c.t, []any{want}, read("mget", fmt.Sprint("k", i)), i)
	}
	assert.Equal(c.t, []any{"new", nil, "old"}, read("hmget", "hash", 0, 1, 69))
	assert.EqualValues(c.t, 69, read("hlen", "hash"))
}

func TestHalfFinishedMovesUpgradeAndFinish(t *testing.T) {
	t.Parallel()
	for _, fixture := range []string{"move1", "move2"} {
		t.Run(fixture, func(t *testing.T) {
			c := halfMoved(t, fixture)
			if fixture == "move1" {
				require.ErrorIs(t, c.client().Err(), migrate.ErrNeedsUpgrade)
				require.ErrorIs(t, c.run(migrate.Config{}, "b"), migrate.ErrNeedsUpgrade)
			}
			require.NoError(t, c.mover(migrate.Config{}).Upgrade(t.Context()))
			c.requireFixtureData()

			require.NoError(t, c.run(migrate.Config{}, "b"))

			c.requireFixtureData()
			c.requireSound()
			assert.Empty(t, c.nodes["a"].must("keys", "[hk]*"))
			assert.Zero(t, c.nodes["b"].holds("__sharding__:fences:crc16/8"), "a client of format 1 admits a call by this key alone")
		})
	}
}

func TestSavedFormatTwo(t *testing.T) {
	t.Parallel()
	c := halfMoved(t, "move2")
	c.requireFixtureData()

	// Its log alone brings the copy up to date.
	doc, err := c.topo.Load(t.Context())
	require.NoError(t, err)
	move := doc.Moves[0]
	scope, seq := migrate.Scope{Keyspace: doc.Layout.(migrate.Keyspace), Slots: move.Slots}, uint64(100)
	for patch, err := range c.nodes["a"].Patches(t.Context(), scope, move.Epoch) {
		require.NoError(t, err)
		seq++
		require.NoError(t, c.nodes["b"].Import(t.Context(), scope, move.Epoch, seq, patch.Batch))
	}
	assert.Equal(t, []any{"new", nil, "old"}, c.nodes["b"].must("hmget", "hash", 0, 1, 69))
	assert.Equal(t, "new", c.nodes["b"].must("get", "k4"))

	require.NoError(t, c.run(migrate.Config{}, "b"))
	c.requireFixtureData()
	c.requireSound()
}
