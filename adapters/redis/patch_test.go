package redis_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
)

var debug = []string{"--enable-debug-command", "local"}

// A pair is a source and a target, moved by hand in gentle steps.
type pair struct {
	t              *testing.T
	source, target *node
	scope          migrate.Scope
	seq            uint64
}

func newPair(t *testing.T, serverArgs ...string) *pair {
	p := &pair{t: t, source: newNode(t, serverArgs...), target: newNode(t, serverArgs...), scope: everything()}
	p.scope.Gentle = true
	p.source.advance(2, migrate.Tracking)
	p.target.advance(2, migrate.Importing)
	return p
}

func (p *pair) load(batch migrate.Batch) error {
	p.seq++
	return p.target.Import(p.t.Context(), p.scope, 2, p.seq, batch)
}

// copy calls between, if there is one, after each batch.
func (p *pair) copy(between func()) {
	p.t.Helper()
	for batch, err := range p.source.Export(p.t.Context(), p.scope) {
		require.NoError(p.t, err)
		require.NoError(p.t, p.load(batch))
		if between != nil {
			between()
		}
	}
}

// round returns how many bytes it sent. It is abandoned if between returns false.
func (p *pair) round(between func() bool) (bytes int, err error) {
	p.t.Helper()
	var receipts [][]byte
	for patch, err := range p.source.Patches(p.t.Context(), p.scope, 2) {
		require.NoError(p.t, err)
		if err := p.load(patch.Batch); err != nil || between != nil && !between() {
			return bytes, err
		}
		bytes, receipts = bytes+len(patch.Batch.Data), append(receipts, patch.Receipt)
	}
	for _, receipt := range receipts {
		require.NoError(p.t, p.source.Acknowledge(p.t.Context(), p.scope, 2, receipt))
	}
	return bytes, nil
}

func (p *pair) catchUp() (bytes int) {
	p.t.Helper()
	bytes, err := p.round(nil)
	require.NoError(p.t, err)
	require.Empty(p.t, p.source.marked())
	return bytes
}

func (p *pair) write(command ...any) {
	p.t.Helper()
	_, err := p.source.send("k", command...)
	require.NoError(p.t, err, command)
}

// requireEqual goes by the servers' own digests, which need the debug command.
func (p *pair) requireEqual(about any, keys ...string) {
	p.t.Helper()
	for _, key := range keys {
		require.Equal(p.t, p.source.must("debug", "digest-value", key), p.target.must("debug", "digest-value", key), "%s after %v", key, about)
		require.Equal(p.t, p.source.must("pexpiretime", key), p.target.must("pexpiretime", key), "%s after %v", key, about)
	}
}

func words(line string) (args []any) {
	for word := range strings.FieldsSeq(line) {
		args = append(args, word)
	}
	return args
}

func inScript(command []any) []any {
	return append([]any{"eval", "redis.call(unpack(ARGV)) return 0", 0}, command...)
}

func TestLargeCollectionsCatchUpByElement(t *testing.T) {
	t.Parallel()
	p, keys := newPair(t, debug...), []string{"{k}h", "{k}s", "{k}t", "{k}z", "{k}u"}
	for command, key := range map[string]string{"hset": "{k}h", "sadd": "{k}s", "zadd": "{k}z"} {
		p.source.grow(command, key, 3000)
	}
	p.source.grow("sadd", "{k}t", 3000)
	p.copy(nil)

	lines := []string{
		"hset {k}h # a new# b", "HMSET {k}h 1# c", "hsetnx {k}h nx# d", "hincrby {k}h 2# 7", "hincrbyfloat {k}h 3# 0.5", "hdel {k}h 4# 5#",
		"sadd {k}s a# b#", "srem {k}s 1# 2#", "smove {k}s {k}t a#", "spop {k}s", "spop {k}s 3",
		"zadd {k}z gt ch 9.5 # -inf new#", "zincrby {k}z 0.1 5#", "zrem {k}z 6# 7#", "zpopmin {k}z", "zpopmax {k}z 2", "geoadd {k}z 13 38 place#",
		"zremrangebyscore {k}z (8#0 8#5", "zremrangebyrank {k}z 100 102",
		"expire {k}h 100#", "pexpireat {k}h 9999999999999#", "persist {k}h", "zrangestore {k}u {k}z 0 #",
	}
	if p.source.has("hsetex") {
		lines = append(lines, "hsetex {k}h ex 100000 fields 1 6# e", "hexpire {k}h 100000 fields 1 7#", "hpersist {k}h fields 1 6#", "hpexpireat {k}h 1 fields 1 8#")
	}
	for i, wrap := range []func([]any) []any{slices.Clone[[]any], inScript} {
		for _, line := range lines {
			command := wrap(words(strings.ReplaceAll(line, "#", fmt.Sprint(i+1))))
			p.write(command...)
			assert.Less(t, p.catchUp(), 500, command)
			p.requireEqual(command, keys...)
		}
	}
	for _, script := range []string{
		"redis.call('hset', KEYS[1], 0.1, redis.call('hget', KEYS[1], 99), 2^53, 1, 1e8, 2)",
		"redis.setresp(3) redis.call('spop', '{k}s', 2) redis.call('zpopmax', '{k}z', 2)",
		"redis.pcall('hincrby', KEYS[1], 'new1', 1) redis.pcall('sadd', KEYS[1], 1)",
	} {
		p.write("eval", script+" return 0", 1, "{k}h")
		assert.Less(t, p.catchUp(), 500, script)
		p.requireEqual(script, keys...)
	}
}

func randomWrite(random *rand.Rand) []any {
	key, other, n := fmt.Sprint("{k}", random.IntN(4)), fmt.Sprint("{k}", random.IntN(4)), random.IntN(900)
	var members, pairs []any
	for i := range 1 + random.IntN(2)*random.IntN(600) {
		members, pairs = append(members, n+i), append(pairs, random.IntN(900), n+i)
	}
	often := [][]any{
		append([]any{"hset", key}, pairs...), append([]any{"zadd", key}, pairs...), append([]any{"sadd", key}, members...),
		append([]any{"hdel", key}, members...), append([]any{"zrem", key}, members...), append([]any{"srem", key}, members...),
		{"spop", key, n % 9}, {"zpopmin", key, n % 9}, {"smove", key, other, n}, {"expire", key, 1000 + n}, {"persist", key},
	}
	seldom := [][]any{{"del", key}, {"del", other}, {"rename", key, other}, {"set", key, n}, append([]any{"rpush", key}, members...)}
	if random.IntN(15) == 0 {
		often = seldom
	}
	command := often[random.IntN(len(often))]
	if random.IntN(2) == 0 {
		return inScript(command)
	}
	return command
}

func TestCopyEndsEqualWhateverIsWrittenBetweenItsSteps(t *testing.T) {
	t.Parallel()
	p, random := newPair(t, debug...), seeded.Rand(t)
	for i, command := range []string{"hset", "zadd", "sadd", "rpush"} {
		p.source.grow(command, fmt.Sprint("{k}", i), 2000)
	}
	budget := 40
	write := func() {
		for range min(random.IntN(4), budget) {
			budget--
			_, _ = p.source.send("k", randomWrite(random)...) // many meet a key of another kind
		}
	}
	p.copy(write)
	for round := range 60 {
		budget = 10
		write()
		_, err := p.round(func() bool { write(); return random.IntN(20) > 0 })
		require.NoError(t, err)
		if round%4 == 3 {
			p.catchUp()
			p.requireEqual(round, "{k}0", "{k}1", "{k}2", "{k}3")
		}
	}
}

func TestLargeCollectionsTravelInSmallBatches(t *testing.T) {
	t.Parallel()
	p := newPair(t, debug...)
	keys := []string{"hset", "sadd", "zadd", "rpush"}
	for _, command := range keys {
		p.source.grow(command, command, 20_000)
	}
	for i := range 200 {
		p.source.must("hset", "wide", i, strings.Repeat("v", 5000))
	}
	var sum uint64
	for batch, err := range p.source.Export(t.Context(), p.scope) {
		require.NoError(t, err)
		require.Less(t, len(batch.Data), 100_000)
		require.NoError(t, p.load(batch))
		sum += batch.Sum
	}
	p.requireEqual("the copy", append(keys, "wide")...)
	rows, copied := p.target.totals()
	assert.Equal(t, 5, rows)
	assert.Equal(t, sum, copied, "where the pieces end does not matter")
}

func TestCopyThatExpiresBeforeItsNewExpiryComesIsSentAgain(t *testing.T) {
	t.Parallel()
	p := newPair(t, debug...)
	for life := 200; p.source.holds("k") == 0; life *= 2 {
		p.source.grow("hset", "k", 100)
		p.source.must("pexpire", "k", life)
		p.copy(nil)
		p.write("persist", "k")
	}
	p.write("hset", "k", 1, "new")
	require.Eventually(t, func() bool { return p.target.holds("k") == 0 }, patience, tick)
	p.catchUp()
	p.requireEqual("it expired", "k")
}

func TestPatchNoticesThatTheRestOfItsKeyDiffers(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(*pair){
		"evicted from the target":   func(p *pair) { p.target.must("del", "k") },
		"written without the guard": func(p *pair) { p.source.must("hset", "k", "extra", "v") },
	} {
		p := newPair(t)
		p.source.grow("hset", "k", 100)
		p.copy(nil)
		harm(p)
		p.write("hset", "k", 1, "new")
		_, err := p.round(nil)
		assert.ErrorIs(t, err, migrate.ErrMismatch, name)
		assert.ErrorContains(t, err, `key "k"`, name)
	}
}

func TestScriptThatWritesBehindTheGuardsBackHasItsKeysMarked(t *testing.T) {
	t.Parallel()
	p := newPair(t, debug...)
	p.write("eval", "return _G.redis.call('incr', KEYS[1])", 1, "k")
	p.catchUp()
	p.requireEqual("the script", "k")
}

func TestReceiptFromBeforeARestartClearsNothing(t *testing.T) {
	t.Parallel()
	p := newPair(t, logged...)
	backup := p.source.server.Backup()
	p.write("set", "{k}lost", "v")
	_, err := p.round(func() bool {
		p.source.server.Restore(backup)
		p.write("set", "{k}kept", "v") // gets the same version
		return true
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"{k}kept"}, p.source.marked())
}
