package compat_test

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/compat"
	"github.com/sharding/sharding/internal/harness/seeded"
)

var _ sharding.Replicator = (*compat.Cassandra)(nil)

func newCassandra(t *testing.T, tokens map[string][]int64) *compat.Cassandra {
	t.Helper()
	ring, err := compat.NewCassandra(sharding.Nodes(slices.Sorted(maps.Keys(tokens))...), tokens)
	require.NoError(t, err)
	return ring
}

func TestCassandraTokenVectors(t *testing.T) {
	for _, file := range []string{"cassandra-token.tsv", "cassandra-composite.tsv", "cassandra-replicas.tsv"} {
		checkHashes(t, file, "token", compat.CassandraToken)
	}
	assert.Equal(t, int64(math.MinInt64), compat.CassandraToken(""))
}

func TestCassandraKeyVectors(t *testing.T) {
	for _, r := range readRows(t, "cassandra-composite.tsv") {
		var columns [][]byte
		for part := range strings.SplitSeq(r["parts_hex"], ",") {
			columns = append(columns, []byte(unhex(t, part)))
		}
		key, err := compat.AppendCassandraKey([]byte("x"), columns...)
		require.NoError(t, err)
		assert.Equal(t, "x"+unhex(t, r["key_hex"]), string(key))
	}
}

func TestCassandraKeyRefusesWhatItCannotFrame(t *testing.T) {
	key, err := compat.AppendCassandraKey([]byte("x"), []byte("a"), make([]byte, 65536))
	require.ErrorIs(t, err, sharding.ErrLimit)
	assert.ErrorContains(t, err, "column 1 has 65536 bytes")
	assert.Equal(t, "x", string(key))

	_, err = compat.AppendCassandraKey(nil)
	assert.ErrorIs(t, err, compat.ErrInvalid)
}

func TestCassandraReplicaVectors(t *testing.T) {
	rings := map[string]map[string][]int64{"single": {}, "vnodes": {}}
	for _, r := range readRows(t, "cassandra-rings.tsv") {
		for text := range strings.SplitSeq(r["tokens"], ",") {
			token, err := strconv.ParseInt(text, 10, 64)
			require.NoError(t, err)
			rings[r["ring"]][r["node"]] = append(rings[r["ring"]][r["node"]], token)
		}
	}
	for name, tokens := range rings {
		ring := newCassandra(t, tokens)
		checkColumns(t, "cassandra-replicas.tsv", name+":simple:", func(key, factor string) string {
			replicas := ring.AppendReplicas(nil, key, atoi(t, factor))
			assert.Equal(t, ring.Locate(key), replicas[0])
			return strings.Join(replicas, ",")
		})
	}
}

func TestCassandraReplicasMatchAPlainWalk(t *testing.T) {
	r := seeded.Rand(t)
	for range 300 {
		tokens, owners := map[string][]int64{}, map[int64]string{}
		for range 1 + r.IntN(40) {
			id, token := strconv.Itoa(r.IntN(6)), int64(r.Uint64())>>r.IntN(20)
			tokens[id], owners[token] = append(tokens[id], token), id
		}
		key := strconv.Itoa(r.Int())
		sorted := slices.Sorted(maps.Keys(owners))
		start, _ := slices.BinarySearch(sorted, compat.CassandraToken(key))
		var walk []string
		for _, token := range slices.Concat(sorted[start:], sorted[:start]) {
			if !slices.Contains(walk, owners[token]) {
				walk = append(walk, owners[token])
			}
		}

		ring := newCassandra(t, tokens)
		for n := -1; n < 8; n++ {
			want := append([]string{"0"}, walk[:max(0, min(n, len(walk)))]...)
			require.Equal(t, want, ring.AppendReplicas([]string{"0"}, key, n))
		}
	}
}

func TestCassandraReplicasAndKeysDoNotAllocate(t *testing.T) {
	ring := newCassandra(t, map[string][]int64{"a": {math.MinInt64, 5}, "b": {math.MaxInt64}})
	replicas, key := make([]string, 0, 2), make([]byte, 0, 16)
	assert.Zero(t, testing.AllocsPerRun(2, func() {
		replicas = ring.AppendReplicas(replicas[:0], "", 2)
		key, _ = compat.AppendCassandraKey(key[:0], []byte("a"), []byte("b"))
	}))
	assert.Equal(t, []string{"a", "b"}, replicas)
}

func TestCassandraRefusesBadTokens(t *testing.T) {
	for _, c := range []struct {
		tokens  map[string][]int64
		want    error
		message string
	}{
		{nil, sharding.ErrInvalidNode, `"a" has no tokens`},
		{map[string][]int64{"a": {1}, "b": {2}, "c": {3}}, sharding.ErrUnknownNode, `"c"`},
		{map[string][]int64{"a": {1, -7}, "b": {-7}}, sharding.ErrInvalidNode, `token -7 is given to "a" and again to "b"`},
		{map[string][]int64{"a": {1}, "b": make([]int64, 1<<24)}, sharding.ErrLimit, "16777216"},
	} {
		_, err := compat.NewCassandra(sharding.Nodes("a", "b"), c.tokens)
		require.ErrorIs(t, err, compat.ErrInvalid)
		require.ErrorIs(t, err, c.want)
		assert.ErrorContains(t, err, c.message)
	}
}
