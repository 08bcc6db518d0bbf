package redis_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

func (n *node) export(keys ...string) (batches []migrate.Batch) {
	n.t.Helper()
	for batch, err := range n.Export(n.t.Context(), everything(keys...)) {
		require.NoError(n.t, err)
		batches = append(batches, batch)
	}
	return batches
}

func (n *node) totals(keys ...string) (rows int, sum uint64) {
	n.t.Helper()
	for _, batch := range n.export(keys...) {
		rows, sum = rows+batch.Rows, sum+batch.Sum
	}
	return rows, sum
}

func (n *node) importAll(batches []migrate.Batch) {
	n.t.Helper()
	for i, batch := range batches {
		require.NoError(n.t, n.Import(n.t.Context(), everything(), 2, uint64(i+1), batch))
	}
}

// fill writes a key of every type and encoding, and returns their names.
func fill(n *node) []string {
	commands := [][]any{
		{"set", "", ""},
		{"set", "\x00\xff\r\n{", "\x00\xff"},
		{"set", "number", "12345"},
		{"set", "compressible", strings.Repeat("a", 1000)},
		{"setbit", "bitmap", 1000, 1},
		{"pfadd", "hyperloglog", "a", "b"},
		{"geoadd", "geo", 13.361389, 38.115556, "Palermo"},
		{"sadd", "integers", 3, 1, 2},
		{"zadd", "scores", "-0", "a", "inf", "b", "-inf", "c", 0.1, "d"},
		{"xadd", "stream", "1-1", "f", "v"},
	}
	for _, size := range []int{2, 9000} {
		var items, scored []any
		for i := range size {
			items, scored = append(items, fmt.Sprint("item", i)), append(scored, float64(i)/7, i)
		}
		for command, args := range map[string][]any{"rpush": items, "sadd": items, "hset": items, "zadd": scored} {
			commands = append(commands, append([]any{command, fmt.Sprint(command, size)}, args...))
		}
	}
	var keys []string
	for _, command := range commands {
		n.must(command...)
		keys = append(keys, command[1].(string))
	}
	n.must("eval", "for i = 2, 2500 do redis.call('xadd', KEYS[1], i .. '-1', 'f', i) end return 0", 1, "stream")
	n.must("xgroup", "create", "stream", "g", 0)
	n.must("xreadgroup", "group", "g", "c", "streams", "stream", ">")
	return keys
}

func TestEveryTypeMovesWithItsExpiry(t *testing.T) {
	t.Parallel()
	for name, expiry := range map[string]int64{"never": -1, "in an hour": time.Now().Add(time.Hour).UnixMilli()} {
		t.Run(name, func(t *testing.T) {
			source := fencedNode(t, migrate.Tracking, "--enable-debug-command", "local")
			target := fencedNode(t, migrate.Importing, "--enable-debug-command", "local", "--rdbcompression", "no",
				"--hash-max-listpack-entries", "0", "--set-max-intset-entries", "0", "--zset-max-listpack-entries", "0")
			keys := fill(source)
			for _, key := range keys {
				if expiry > 0 {
					source.must("pexpireat", key, expiry)
				}
			}

			target.importAll(source.export())

			for _, key := range keys {
				assert.Equal(t, source.must("debug", "digest-value", key), target.must("debug", "digest-value", key), key)
				assert.Equal(t, expiry, target.must("pexpiretime", key), key)
			}
			assert.Equal(t, source.must("xpending", "stream", "g"), target.must("xpending", "stream", "g"))
			require.NotEqual(t, source.must("dump", "sadd9000"), target.must("dump", "sadd9000"))
			rows, sum := source.totals()
			copiedRows, copiedSum := target.totals()
			assert.Equal(t, len(keys), rows, "the store's own keys stay behind")
			assert.Equal(t, rows, copiedRows)
			assert.Equal(t, sum, copiedSum)
		})
	}
}

func TestSumNoticesEveryChange(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	fill(n)
	for _, change := range [][]any{
		{"append", "number", "0"},
		{"pexpire", "number", 1_000_000},
		{"rename", "number", "renamed"},
		{"lmove", "rpush2", "rpush2", "left", "right"},
		{"smove", "sadd2", "integers", "item0"},
		{"hset", "hset9000", "item0", "item3", "item2", "item1"},
		{"zincrby", "scores", 1e-12, "d"},
		{"lset", "rpush9000", 8999, "last"},
		{"zincrby", "zadd9000", 1, 8999},
		{"srem", "sadd9000", "item5000"},
		{"xdel", "stream", "2500-1"},
		{"xack", "stream", "g", "1-1"},
	} {
		_, before := n.totals()
		n.must(change...)
		_, after := n.totals()
		assert.NotEqual(t, before, after, change)
	}
}

func TestKeyThatExpiresOnTheWayIsNotRevived(t *testing.T) {
	t.Parallel()
	source, target := newNode(t), fencedNode(t, migrate.Importing)
	keys := []string{"string", "set"}
	var batches []migrate.Batch
	for life := 50; len(batches) == 0 || batches[0].Rows < 2; life *= 2 {
		source.must("set", "string", "v", "px", life)
		source.must("sadd", "set", "v")
		source.must("pexpire", "set", life)
		batches = source.export(keys...)
	}
	require.Eventually(t, func() bool { return source.raw.Exists(t.Context(), keys...).Val() == 0 }, time.Minute, 10*time.Millisecond)
	target.must("mset", "string", "older", "set", "older")

	target.importAll(batches)

	assert.EqualValues(t, 0, target.must("exists", "string", "set"))
	assert.Empty(t, source.export(keys...))
}

func TestFarthestExpiryDoesNotOverflow(t *testing.T) {
	t.Parallel()
	source, target := newNode(t), fencedNode(t, migrate.Importing)
	source.must("set", "k", "v", "pxat", int64(math.MaxInt64))
	target.importAll(source.export())
	assert.Equal(t, int64(1<<53), target.must("pexpiretime", "k"))
}

func TestBatchesStayNearAMegabyte(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	for i := range 40 {
		n.must("setrange", fmt.Sprint("k", i), 100_000, "v")
	}
	n.must("setrange", "huge", 3<<20, "v")
	rows := 0
	for _, batch := range n.export() {
		rows += batch.Rows
		if batch.Rows > 1 {
			assert.Less(t, len(batch.Data), 1<<20+1000)
		}
	}
	assert.Equal(t, 41, rows)
}

func TestImportOfMoreKeysThanLuaCanUnpack(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Importing)
	var batch migrate.Batch
	pairs := []any{"mset"}
	for i := range 9000 {
		batch.Delete = append(batch.Delete, fmt.Sprint(i))
		pairs = append(pairs, i, "v")
	}
	n.must(pairs...)
	n.importAll([]migrate.Batch{batch})
	assert.Empty(t, n.export())
}

func TestDamagedBatchChangesNothing(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Importing)
	n.must("set", "k", "v")
	data := n.export()[0].Data
	for size := 1; size < len(data); size++ {
		err := n.Import(t.Context(), everything(), 2, 1, migrate.Batch{Delete: []string{"k"}, Data: data[:size]})
		assert.ErrorContains(t, err, "damaged")
	}
	assert.Equal(t, "v", n.must("get", "k"))
}

func TestFullTargetRefusesImportsAndCanBePurged(t *testing.T) {
	t.Parallel()
	source, target := newNode(t), fencedNode(t, migrate.Importing)
	fill(source)
	batches := source.export()
	target.importAll(batches)
	target.must("config", "set", "maxmemory", 1)

	assert.ErrorContains(t, target.Import(t.Context(), everything(), 2, 100, batches[0]), "OOM")
	target.advance(2, migrate.Gone)
	require.NoError(t, target.Purge(t.Context(), everything(), 2))
	assert.ElementsMatch(t, []any{"__sharding__:store", "__sharding__:checked", "__sharding__:slots:" + layout.Scheme()}, target.must("keys", "*"))
}

func TestOneSlotWithAnotherFenceRefusesTheStep(t *testing.T) {
	t.Parallel()
	for _, slot := range []int{0, 1, 9000, 16383} {
		n, ctx := fencedNode(t, migrate.Tracking), t.Context()
		one := migrate.Scope{Keyspace: layout, Slots: []int{slot}}
		require.NoError(t, n.Advance(ctx, one, migrate.Fence{Epoch: 2, State: migrate.Frozen}))
		require.NoError(t, n.Unmark(ctx, everything(), 2, nil), "both states allow it")

		require.NoError(t, n.Advance(ctx, one, migrate.Fence{Epoch: 3, State: migrate.Tracking}))
		assert.ErrorIs(t, n.Unmark(ctx, everything(), 2, nil), migrate.ErrFenced)
		assert.ErrorIs(t, n.Unmark(ctx, everything(), 3, nil), migrate.ErrFenced)
	}
}
