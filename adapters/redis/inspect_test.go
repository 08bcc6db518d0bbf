package redis_test

import (
	"context"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
)

// find returns the one problem that mentions a text.
func find(t *testing.T, problems []migrate.Problem, text string) migrate.Problem {
	t.Helper()
	found := slices.DeleteFunc(slices.Clone(problems), func(p migrate.Problem) bool { return !strings.Contains(p.String(), text) })
	require.Len(t, found, 1, "%q in %v", text, problems)
	return found[0]
}

// A rewriter makes a server's replies look like another's.
type rewriter func(goredis.Cmder)

func (rewriter) DialHook(next goredis.DialHook) goredis.DialHook { return next }

func (rewriter) ProcessPipelineHook(next goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return next
}

func (r rewriter) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook {
	return func(ctx context.Context, cmd goredis.Cmder) error {
		defer r(cmd)
		return next(ctx, cmd)
	}
}

func (n *node) rewrite(command string, edit func(string) string) {
	n.Store = openStore(n.t, &goredis.Options{Addr: n.server.Addr}, rewriter(func(cmd goredis.Cmder) {
		if reply, ok := cmd.(*goredis.StringCmd); ok && cmd.Name() == command {
			reply.SetVal(edit(reply.Val()))
		}
	}))
}

func TestHazardsThatStopNoMoveAreWarnings(t *testing.T) {
	t.Parallel()
	for text, arrange := range map[string]func(a, b *node){
		"sent SET": func(a, _ *node) { a.must("set", "k", "v") },
		"has functions": func(a, _ *node) {
			a.must("function", "load", "#!lua name=f\nredis.register_function('f', function() end)")
		},
		"not connected": func(a, _ *node) {
			replicate(a).Stop()
			require.Eventually(t, func() bool { return strings.Contains(a.must("info", "replication").(string), "connected_slaves:0") }, patience, tick)
		},
		"evicted 1 keys": func(a, _ *node) {
			a.must("set", "k", "v", "ex", 1000)
			a.must("config", "set", "maxmemory-policy", "volatile-lru", "maxmemory", 1)
			a.must("config", "set", "maxmemory", 0)
		},
		"+restore":             func(_, b *node) { *b = *b.as("mover", "~*", "+@all", "-restore") },
		"cannot check writers": func(a, _ *node) { *a = *a.as("mover", "~*", "+@all", "-@dangerous", "+info", "+restore") },
		"+exists +hset +zadd": func(a, _ *node) {
			_, _ = a.as("app", "~*", "+@string", "+@scripting", "+info", "+command", "+hget", "+hmget").send("k", "get", "k")
		},
	} {
		t.Run(text, func(t *testing.T) {
			a, b := newNode(t), newNode(t)
			c := newCluster(t, layout, a, b)
			require.Empty(t, c.check("b"))
			arrange(a, b)
			assert.True(t, find(t, c.check("b"), text).Warning)
			assert.NoError(t, c.run(migrate.Config{}, "b"))
		})
	}
}

func TestClocksThatDifferStopAMove(t *testing.T) {
	t.Parallel()
	a, b := newNode(t), newNode(t)
	c := newCluster(t, layout, a, b)
	b.rewrite("info", func(info string) string {
		return regexp.MustCompile(`server_time_usec:\d+`).ReplaceAllStringFunc(info, func(field string) string {
			now, _ := strconv.ParseInt(field[len("server_time_usec:"):], 10, 64)
			return "server_time_usec:" + strconv.FormatInt(now+100e6, 10)
		})
	})
	assert.ErrorContains(t, c.run(migrate.Config{}, "b"), `the clock of "b"`)
}

func TestTargetThatSeemsTooSmallIsReported(t *testing.T) {
	t.Parallel()
	a := newNode(t)
	a.must("setrange", "k", 20<<20, "v")
	find(t, newCluster(t, layout, a, newNode(t, "--maxmemory", "8mb")).check("b"), "raise its maxmemory")
}

func TestWhatGoesWholeIsNamedWithItsSize(t *testing.T) {
	t.Parallel()
	a, b := newNode(t), newNode(t)
	a.must("setrange", "text", 3_000_000, "v")
	a.must("xadd", "events", "*", "f", strings.Repeat("v", 2<<20))
	a.must("rpush", "queue", strings.Repeat("v", 2<<20))
	a.must("hset", "few", "f", strings.Repeat("v", 2<<20))
	a.grow("hset", "many", 50_000)
	a.fillStrings(5000)

	problems := slices.DeleteFunc(newCluster(t, layout, a, b).check("b"), func(p migrate.Problem) bool { return p.Kind != migrate.KindOversized })
	assert.Len(t, problems, 4)
	for _, text := range []string{`string "text", of 3.0 MB`, `stream "events"`, `list "queue"`, `hash "few"`} {
		assert.True(t, find(t, problems, text).Warning)
	}
}

func TestDumpThatTheTargetRefusesStopsOnlyAMoveThatNeedsOne(t *testing.T) {
	t.Parallel()
	a, b := newNode(t), newNode(t)
	a.grow("hset", "hash", 3)
	a.must("xadd", "events", "*", "f", "v")
	c := newCluster(t, layout, a, b)
	assert.NotContains(t, kinds(slices.DeleteFunc(c.check("b"), func(p migrate.Problem) bool { return p.Warning })), migrate.KindSettings)
	assert.Zero(t, b.must("dbsize"), "trying a dump stores nothing")

	// A dump ends with its format's version and a checksum.
	a.rewrite("dump", func(dump string) string { return dump[:len(dump)-10] + "\xff\x7f" + dump[len(dump)-8:] })
	assert.ErrorContains(t, c.run(migrate.Config{}, "b"), `a stream travels as a dump, and "b" refuses`)
	assert.Zero(t, b.must("dbsize"))

	a.must("del", "events")
	assert.NoError(t, c.run(migrate.Config{}, "b"))
}

func TestSettingThatBecomesUnsafeStopsTheMove(t *testing.T) {
	t.Parallel()
	a, b := newNode(t), newNode(t)
	keys := a.fillStrings(10)
	c := newCluster(t, layout, a, b)

	err := c.run(at(migrate.StepCatchingUp, func() { b.must("config", "set", "maxmemory-policy", "allkeys-lru") }), "b")

	assert.ErrorIs(t, err, redis.ErrSettings)
	assert.Equal(t, len(keys), a.holds(keys...))
	assert.False(t, find(t, c.check(), "allkeys-lru").Warning)
}

func TestMoverWithoutAPrivilegeThatEveryMoveNeedsIsRefused(t *testing.T) {
	t.Parallel()
	b := newNode(t)
	c := newCluster(t, layout, newNode(t), b.as("mover", "~*", "+@all", "-unlink"))
	assert.ErrorContains(t, c.run(migrate.Config{}, "b"), "+unlink")
	assert.Zero(t, b.must("dbsize"))
}

func TestTheManualsPrivilegesAreEnough(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/reference/redis.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```text\n([~+].*?)```").FindAllStringSubmatch(string(manual), -1)
	require.Len(t, blocks, 3)
	application := append(strings.Fields(blocks[0][1]), "~{k}*", "+set", "+zpopmin", "+expire")
	a, b, ctx := newNode(t), newNode(t), t.Context()
	moving := strings.Fields(blocks[1][1])
	if a.has("hpexpireat") {
		moving = append(moving, strings.Fields(blocks[2][1])...)
	}
	keys := fill(a)
	a.grow("zadd", "{k}z", 100)
	a.grow("hset", "{k}h", 100)
	replicate(b)
	c := newCluster(t, layout, a.as("mover", moving...), b.as("mover", moving...))
	app := a.as("app", application...)
	write := func() {
		assert.NoError(t, app.do("k", func(tx redis.Tx) error {
			_, err := tx.Pipelined(ctx, func(pipe goredis.Pipeliner) error {
				pipe.Set(ctx, "{k}s", "v", 0)
				pipe.ZPopMin(ctx, "{k}z")
				return pipe.Eval(ctx, "return redis.call('expire', KEYS[1], 1000)", []string{"{k}h"}).Err()
			})
			return err
		}))
	}
	write()
	assert.NotContains(t, kinds(c.check("b")), migrate.KindSettings)
	_, err = c.mover(migrate.Config{}).Measure(ctx, 1)
	require.NoError(t, err)

	require.NoError(t, c.run(at(migrate.StepCatchingUp, write), "b"))

	assert.Equal(t, len(keys), b.holds(keys...))
	assert.EqualValues(t, 98, b.must("zcard", "{k}z"))
	for _, n := range []*node{a, b} {
		for _, denial := range n.must("acl", "log").([]any) {
			assert.Contains(t, denial, "client|setinfo", "go-redis's greeting alone may be denied")
		}
	}
}

func TestKeysOfAFleetThatBreakItsRuleAreReported(t *testing.T) {
	t.Parallel()
	rule, err := sharding.NewSlots(sharding.Nodes("a", "b"), sharding.WithHash(sharding.Decimal), sharding.WithSlotCount(2))
	require.NoError(t, err)
	a, b, ctx := newNode(t), newNode(t), t.Context()
	a.must("mset", "10", "v", "11", "stray", "ten", "unreachable")
	b.must("mset", "13", "v")

	findings, err := a.Inspect(ctx, migrate.Inspection{Keyspace: rule, Owned: []int{0}})
	require.NoError(t, err)
	for _, key := range []string{`"11"`, `"ten"`} {
		problem := find(t, findings.Problems, key)
		assert.Equal(t, migrate.KindMisplaced, problem.Kind)
		assert.False(t, problem.Warning, "before the fleet is adopted")
	}

	c := newCluster(t, rule, a, b)
	assert.Equal(t, "a", find(t, c.check(), `"11"`).Node)
	problems, err := c.mover(migrate.Config{}).Verify(ctx)
	require.NoError(t, err)
	assert.Contains(t, kinds(problems), migrate.KindMisplaced)

	other := "x"
	for rule.Slot(other) != 0 {
		other += "x"
	}
	err = c.client().Do(ctx, "10", func(tx redis.Tx) error { return tx.MSet(ctx, "10", "new", other, "new").Err() })
	assert.ErrorIs(t, err, sharding.ErrInvalidKey)
	assert.Equal(t, "v", a.must("get", "10"))
}
