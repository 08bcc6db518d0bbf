package redis_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
)

func TestGuardedRepliesEqualPlainOnes(t *testing.T) {
	t.Parallel()
	guarded, plain, ctx := fencedNode(t, migrate.Tracking), newNode(t), t.Context()
	type commands = goredis.Cmdable
	for _, send := range []func(c commands) goredis.Cmder{
		func(c commands) goredis.Cmder { return c.Get(ctx, "{k}s") },
		func(c commands) goredis.Cmder { return c.Set(ctx, "{k}s", "\x00\xff\r\n", 0) },
		func(c commands) goredis.Cmder { return c.SetNX(ctx, "{k}s", "v", 0) },
		func(c commands) goredis.Cmder { return c.MGet(ctx, "{k}none", "{k}s", "{k}none") },
		func(c commands) goredis.Cmder { return c.LPush(ctx, "{k}s", "wrong type") },
		func(c commands) goredis.Cmder { return c.TTL(ctx, "{k}s") },
		func(c commands) goredis.Cmder { return c.Type(ctx, "{k}s") },
		func(c commands) goredis.Cmder { return c.IncrBy(ctx, "{k}n", math.MaxInt64) },
		func(c commands) goredis.Cmder { return c.DecrBy(ctx, "{k}m", 1<<53+1) },
		func(c commands) goredis.Cmder { return c.HIncrBy(ctx, "{k}h", "n", 1<<60+1) },
		func(c commands) goredis.Cmder { return c.IncrByFloat(ctx, "{k}f", 0.1) },
		func(c commands) goredis.Cmder { return c.HGetAll(ctx, "{k}h") },
		func(c commands) goredis.Cmder { return c.ZAdd(ctx, "{k}z", goredis.Z{Score: 1.5, Member: "m"}) },
		func(c commands) goredis.Cmder { return c.ZRangeWithScores(ctx, "{k}z", 0, -1) },
		func(c commands) goredis.Cmder {
			return c.ZUnionStore(ctx, "{k}u", &goredis.ZStore{Keys: []string{"{k}z"}})
		},
		func(c commands) goredis.Cmder { return c.LPopCount(ctx, "{k}none", 2) },
		func(c commands) goredis.Cmder { return c.XGroupCreateMkStream(ctx, "{k}x", "g", "0") },
		func(c commands) goredis.Cmder {
			return c.XAdd(ctx, &goredis.XAddArgs{Stream: "{k}x", ID: "1-1", Values: []string{"f", "v"}})
		},
		func(c commands) goredis.Cmder {
			return c.XReadGroup(ctx, &goredis.XReadGroupArgs{Group: "g", Consumer: "c", Streams: []string{"{k}x", ">"}, Block: -1})
		},
		func(c commands) goredis.Cmder {
			return c.Eval(ctx, "return {KEYS, ARGV, #ARGV}", []string{"{k}s"}, "a", 2)
		},
	} {
		want := send(plain.raw)
		err := guarded.do("k", func(tx redis.Tx) error {
			got := send(tx)
			assert.Equal(t, want.String(), got.String())
			return got.Err()
		})
		assert.Equal(t, want.Err(), err, want.Name())
	}
}

func TestAnIntegerReplyIsExactOrAnError(t *testing.T) {
	t.Parallel()
	n, ctx := fencedNode(t, migrate.Tracking), t.Context()
	const exact, tooLarge int64 = 1<<53 - 1, 1<<53 + 1
	n.must("bitfield", "{k}b", "set", "i64", "#0", exact, "set", "i64", "#1", tooLarge, "set", "i64", "#2", -tooLarge)
	n.must("set", "{k}s", "v", "pxat", tooLarge)
	send := func(command ...any) (reply any, err error) {
		err = n.do("k", func(tx redis.Tx) error {
			reply, err = tx.Do(ctx, command...).Result()
			return err
		})
		return reply, err
	}

	reply, err := send("bitfield", "{k}b", "get", "i64", "#0")
	require.NoError(t, err)
	assert.Equal(t, []any{exact}, reply)

	for _, command := range [][]any{
		{"BITFIELD", "{k}b", "overflow", "fail", "incrby", "u2", 500, 9, "get", "i64", "#1"},
		{"bitfield_ro", "{k}b", "get", "i64", "#2"},
		{"pexpiretime", "{k}s"},
	} {
		_, err := send(command...)
		assert.ErrorContains(t, err, "over 53 bits", command[0])
	}
}

func TestWritesMarkAllTheirKeysAndReadsNone(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Tracking)
	for _, test := range []struct {
		command []any
		marked  []string
	}{
		{[]any{"MSET", "{k}a", "not a key", []byte("{k}\xff\x00"), "2"}, []string{"{k}a", "{k}\xff\x00"}},
		{[]any{"get", "{k}a"}, nil},
		{[]any{"rename", "{k}a", "{k}b"}, []string{"{k}a", "{k}b"}},
		{[]any{"getex", "{k}b", "ex", 100}, []string{"{k}b"}},
		{[]any{"pfcount", "{k}p"}, []string{"{k}p"}},
		{[]any{"zunionstore", "{k}u", 1, "{k}z"}, []string{"{k}u"}},
		{[]any{"xgroup", "create", "{k}x", "g", "0", "mkstream"}, []string{"{k}x"}},
		{[]any{"xinfo", "groups", "{k}x"}, nil},
		{[]any{"eval", "return redis.call('del', KEYS[1])", 1, "{k}b"}, []string{"{k}b"}},
		{[]any{"eval_ro", "return 1", 1, "{k}b"}, nil},
		{[]any{"eval", "#!lua flags=no-writes\nreturn 1", 1, "{k}b"}, nil},
		{[]any{"eval", "#!lua\nreturn redis.call('set', KEYS[1], 1)", 1, "{k}b"}, []string{"{k}b"}},
	} {
		_, err := n.send("k", test.command...)
		require.NoError(t, err, test.command)
		assert.ElementsMatch(t, test.marked, n.marked(), test.command)

		marks, err := n.Marks(t.Context(), everything(), 2, math.MaxInt)
		require.NoError(t, err)
		require.NoError(t, n.Unmark(t.Context(), everything(), 2, marks))
	}
}

func TestWhatCannotBeGuardedIsRefused(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Serving)
	for reason, command := range map[string][]any{
		"no key":        {"flushall"},
		"unknown":       {"sett", "k", "v"},
		"blocks":        {"blpop", "k", 1},
		"in a script":   {"watch", "k"},
		"outside":       {"copy", "k", "k", "DB", 1},
		"pattern":       {"sort", "k", "by", "weight:*"},
		"reserved":      {"set", "__sharding__:{k}", "v"},
		"not a string":  {"set", 7, "v"},
		"number of key": {"eval", "return 1", 2, "k"},
		"7900":          append([]any{"rpush", "k"}, slices.Repeat([]any{"v"}, 7899)...),
	} {
		_, err := n.send("k", command...)
		assert.ErrorIs(t, err, redis.ErrUnsupported, reason)
		assert.ErrorContains(t, err, reason)
	}
	for _, command := range [][]any{
		{"mset", "k", "v", "other", "v"}, {"zunionstore", "k", 1, "other"}, {"eval", "return 1", 2, "k", "other"},
	} {
		_, err := n.send("k", command...)
		assert.ErrorIs(t, err, migrate.ErrWrongSlot)
		assert.ErrorContains(t, err, `"other"`)
	}
	assert.EqualValues(t, 2, n.must("dbsize"), "only the fences and their header")

	length, err := n.send("k", append([]any{"rpush", "k"}, slices.Repeat([]any{"v"}, 7898)...)...)
	require.NoError(t, err)
	assert.EqualValues(t, 7898, length)
}

func TestCallHasOneOperation(t *testing.T) {
	t.Parallel()
	n, ctx := fencedNode(t, migrate.Serving), t.Context()
	var kept redis.Tx
	err := n.do("k", func(tx redis.Tx) error {
		kept = tx
		require.NoError(t, tx.Incr(ctx, "k").Err())
		return tx.Incr(ctx, "k").Err()
	})
	assert.ErrorIs(t, err, redis.ErrUnsupported)
	assert.ErrorContains(t, kept.Incr(ctx, "k").Err(), "ended")
	assert.Equal(t, "1", n.must("get", "k"))
}

func TestDoReportsOnlyItsOwnRefusal(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Tracking)
	err := n.do("k", func(tx redis.Tx) error {
		tx.Incr(t.Context(), "k")
		return fmt.Errorf("another call: %w", migrate.ErrFenced)
	})
	require.Error(t, err)
	assert.NotErrorIs(t, err, migrate.ErrFenced)

	n.advance(2, migrate.Frozen)
	assert.ErrorIs(t, n.do("k", func(tx redis.Tx) error {
		tx.Incr(t.Context(), "k")
		return nil
	}), migrate.ErrFenced)
}

var increment = goredis.NewScript("return redis.call('incrby', KEYS[1], ARGV[1])")

func TestPipelineRunsWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	n, ctx := fencedNode(t, migrate.Tracking), t.Context()
	var last *goredis.IntCmd
	run := func(start func(redis.Tx) goredis.Pipeliner) error {
		return n.do("k", func(tx redis.Tx) error {
			pipe := start(tx)
			pipe.Incr(ctx, "k")
			increment.Eval(ctx, pipe, []string{"k"}, 10)
			last = pipe.Incr(ctx, "k")
			_, err := pipe.Exec(ctx)
			return err
		})
	}
	require.NoError(t, run(redis.Tx.Pipeline)) // a new connection's greeting would count as trips
	for i, start := range []func(redis.Tx) goredis.Pipeliner{redis.Tx.Pipeline, redis.Tx.TxPipeline} {
		n.must("script", "flush")
		n.trips.Store(0)
		require.NoError(t, run(start))
		assert.EqualValues(t, 12*(i+2), last.Val())
		assert.EqualValues(t, 1, n.trips.Load())
	}

	n.advance(2, migrate.Frozen)
	assert.ErrorIs(t, run(redis.Tx.Pipeline), migrate.ErrFenced)
	assert.ErrorIs(t, last.Err(), migrate.ErrFenced)
	assert.Equal(t, "36", n.must("get", "k"))
}

func TestOneRoundTripOnceTheScriptIsLoaded(t *testing.T) {
	t.Parallel()
	n, ctx := fencedNode(t, migrate.Tracking), t.Context()
	for _, write := range []func(redis.Tx) error{
		func(tx redis.Tx) error { return tx.Incr(ctx, "k").Err() },
		func(tx redis.Tx) error { return increment.Run(ctx, tx, []string{"k"}, 1).Err() },
	} {
		for range 2 {
			n.must("script", "flush")
			for _, trips := range []int64{2, 1} {
				n.trips.Store(0)
				require.NoError(t, n.do("k", write))
				assert.Equal(t, trips, n.trips.Load())
			}
		}
	}
	assert.Equal(t, "8", n.must("get", "k"))
}

func TestScriptThatFailsHasMarkedItsWrites(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Tracking)
	_, err := n.send("k", "eval", "redis.call('set', KEYS[1], 'v')\nerror('oops') -- on line 2", 1, "k")
	assert.ErrorContains(t, err, "user_script:2: oops")
	assert.Equal(t, []string{"k"}, n.marked())
}

func TestScriptKeepsToItsDeclaredKeys(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Serving)
	for _, call := range []string{"call", "pcall"} {
		_, err := n.send("k", "eval", "return redis."+call+"('set', KEYS[1] .. ':count', 1)", 1, "k")
		assert.ErrorContains(t, err, "not in KEYS: k:count")
	}
	assert.EqualValues(t, 0, n.must("exists", "k:count"))

	reply, err := n.send("k", "eval", "redis.call('time') return redis.status_reply('FINE')", 0)
	require.NoError(t, err)
	assert.Equal(t, "FINE", reply)
}

func TestScriptCannotGoRoundItsKeys(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Serving)
	n.must("rpush", "k", 1)
	for _, command := range []string{
		"'SELECT', 1", "'flushdb'", "'flushall'", "'swapdb', 0, 1", "'keys', '*'", "'scan', 0", "'randomkey'",
		"'move', KEYS[1], 1", "'copy', KEYS[1], KEYS[1], 'DB', 1",
		"'sort', KEYS[1], 'BY', 'weight:*'", "'sort_ro', KEYS[1], 'get', 'name:*'",
	} {
		_, err := n.send("k", "eval", "redis.call("+command+") return 1", 1, "k")
		assert.ErrorContains(t, err, "beyond KEYS", command)
	}
	sorted, err := n.send("k", "eval", "return redis.call('sort', KEYS[1], 'by', 'nosort', 'get', '#')", 1, "k")
	require.NoError(t, err)
	assert.Equal(t, []any{"1"}, sorted)
}

func TestScriptFailsIfItsKeysCannotBeChecked(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Serving)
	n.must("acl", "setuser", "default", "-command|getkeys")
	_, err := n.send("k", "eval", "return redis.call('set', 'undeclared', 1)", 1, "k")
	require.Error(t, err)
	assert.EqualValues(t, 0, n.must("exists", "undeclared"))
}

func TestCommandThatWasNotSentFailsTheCall(t *testing.T) {
	t.Parallel()
	n, ctx := fencedNode(t, migrate.Serving), t.Context()
	assert.ErrorIs(t, n.do("k", func(tx redis.Tx) error {
		tx.Incr(ctx, "k")
		tx.Incr(ctx, "k")
		return nil
	}), redis.ErrUnsupported)
	assert.ErrorIs(t, n.do("k", func(tx redis.Tx) error {
		tx.Incr(ctx, "other")
		return tx.Incr(ctx, "k").Err()
	}), migrate.ErrWrongSlot)
	assert.Equal(t, "1", n.must("get", "k"), "nothing is sent after a command that was not")
}

// Running out of memory is a common reason to move, and marks take memory.
func TestFullSourceCanStillBeEmptied(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Tracking)
	n.must("rpush", "{k}queue", "job")
	n.must("set", "{k}old", "v")
	n.must("config", "set", "maxmemory", 1)

	for _, command := range [][]any{{"lpop", "{k}queue"}, {"del", "{k}old"}} {
		_, err := n.send("k", command...)
		require.NoError(t, err)
	}
	_, err := n.send("k", "set", "{k}new", "v")
	assert.ErrorContains(t, err, "OOM")
	assert.ElementsMatch(t, []string{"{k}queue", "{k}old"}, n.marked())
}

// A lossyConn drops the next reply when told to.
type lossyConn struct {
	net.Conn
	lose *atomic.Bool
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.lose.Swap(false) {
		return 0, io.EOF
	}
	return n, err
}

func TestWriteWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	t.Parallel()
	n, ctx := fencedNode(t, migrate.Serving), t.Context()
	var lose atomic.Bool
	store := openStore(t, &goredis.Options{
		Addr: n.server.Addr, MaxRetries: 5,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return lossyConn{conn, &lose}, err
		},
	})
	incr := func(tx redis.Tx) error { return tx.Incr(ctx, "k").Err() }
	require.NoError(t, store.Do(ctx, callFor("k"), incr))

	lose.Store(true)
	assert.ErrorIs(t, store.Do(ctx, callFor("k"), incr), io.EOF)
	assert.Equal(t, "2", n.must("get", "k"))
}

func TestViewReadsOnlyItsSlots(t *testing.T) {
	t.Parallel()
	n, ctx := fencedNode(t, migrate.Serving), t.Context()
	n.must("mset", "{k}1", "v", "{k}2", "v", "other", "v")
	scope := migrate.Scope{Keyspace: layout, Slots: []int{layout.Slot("k")}}
	require.NoError(t, n.View(ctx, scope, func(tx redis.Tx) error {
		assert.ElementsMatch(t, []string{"{k}1", "{k}2"}, scanAll(t, tx))
		assert.Equal(t, []any{"v", "v"}, tx.MGet(ctx, "{k}1", "{k}2").Val())
		assert.ErrorIs(t, tx.Get(ctx, "other").Err(), migrate.ErrWrongSlot)
		assert.ErrorIs(t, tx.Del(ctx, "{k}1").Err(), redis.ErrUnsupported)
		assert.ErrorIs(t, tx.Keys(ctx, "*").Err(), redis.ErrUnsupported)
		return nil
	}))
	require.NoError(t, n.View(ctx, everything(), func(tx redis.Tx) error {
		assert.ElementsMatch(t, []string{"{k}1", "{k}2", "other"}, scanAll(t, tx))
		return nil
	}))
}

func scanAll(t *testing.T, tx redis.Tx) (keys []string) {
	t.Helper()
	scan := tx.Scan(t.Context(), 0, "", 1).Iterator()
	for scan.Next(t.Context()) {
		keys = append(keys, scan.Val())
	}
	require.NoError(t, scan.Err())
	return keys
}
