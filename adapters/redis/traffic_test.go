package redis_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

// Each command runs between the first copy and the freeze, and on a server that
// never moves. Both must end with the same data.
func TestCommandsDuringAMoveReachTheTarget(t *testing.T) {
	t.Parallel()
	debug := []string{"--enable-debug-command", "local"}
	source, target, still := newNode(t, debug...), newNode(t, debug...), newNode(t, debug...)
	const later = 1 << 45 // in Unix milliseconds
	for _, n := range []*node{source, still} {
		n.must("mset", "{k}old", 1, "{k}original", 2, "{k}lasting", 3, "{k}fading", 4, "{k}doomed", 5, "{k}taken", 6)
		n.must("pexpireat", "{k}lasting", later)
		n.must("rpush", "{k}list", 3, 1, 2)
		n.must("sadd", "{k}set", "only")
		n.must("zadd", "{k}scores", 1, "a", 2, "b")
		n.must("geoadd", "{k}places", 13.36, 38.11, "Palermo")
		n.must("pfadd", "{k}seen", "a")
		for _, stream := range []string{"{k}read", "{k}acked", "{k}claimed"} {
			n.must("xadd", stream, "1-1", "f", "v")
			n.must("xgroup", "create", stream, "g", 0)
			n.must("xreadgroup", "group", "g", "c", "streams", stream, ">")
			n.must("xadd", stream, "2-1", "f", "v")
		}
	}
	commands := [][]any{
		{"rename", "{k}old", "{k}new"},
		{"copy", "{k}original", "{k}copy"},
		{"persist", "{k}lasting"},
		{"pexpireat", "{k}fading", later},
		{"pexpireat", "{k}doomed", 1},
		{"getdel", "{k}taken"},
		{"sort", "{k}list", "store", "{k}sorted"},
		{"lmove", "{k}list", "{k}queue", "left", "right"},
		{"smove", "{k}set", "{k}other", "only"},
		{"zrangestore", "{k}top", "{k}scores", 0, 0},
		{"zmpop", 2, "{k}none", "{k}scores", "max"},
		{"georadius", "{k}places", 13, 38, 100, "km", "store", "{k}near"},
		{"bitop", "not", "{k}bits", "{k}original"},
		{"pfmerge", "{k}merged", "{k}seen"},
		{"xreadgroup", "group", "g", "c", "streams", "{k}read", ">"},
		{"xack", "{k}acked", "g", "1-1"},
		{"xautoclaim", "{k}claimed", "g", "heir", 0, 0},
		{"xgroup", "create", "{k}empty", "g", "$", "mkstream"},
		{"eval", "redis.call('set', KEYS[1], 'half') return redis.call('lpop', KEYS[1])", 1, "{k}failed"},
	}
	busy := func(p migrate.Progress) {
		if p.Rows == 0 {
			return
		}
		for _, command := range commands {
			_, err := source.send("k", command...)
			assert.Equal(t, still.raw.Do(t.Context(), command...).Err() == nil, err == nil, "%v: %v", command, err)
		}
		commands = nil
	}

	require.NoError(t, drain(t, source, target, migrate.Config{Progress: busy}))

	require.Empty(t, commands)
	keys := still.must("keys", "{k}*").([]any)
	require.ElementsMatch(t, keys, target.must("keys", "{k}*"))
	for _, key := range keys {
		assert.Equal(t, still.must("debug", "digest-value", key), target.must("debug", "digest-value", key), key)
		assert.Equal(t, still.must("pexpiretime", key), target.must("pexpiretime", key), key)
	}
	for _, stream := range []string{"{k}read", "{k}acked", "{k}claimed", "{k}empty"} {
		assert.Equal(t, still.must("xpending", stream, "g"), target.must("xpending", stream, "g"), stream)
	}
}
