package compat

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/hashing"
	"github.com/sharding/sharding/internal/ring"
)

// Cassandra is a Murmur3Partitioner token ring, and a [sharding.Replicator] that
// follows SimpleStrategy. Its keys are serialized partition keys: see
// [AppendCassandraKey].
type Cassandra struct {
	nodes members
	ring  *ring.Ring[uint64]
	gaps  []int32 // for each point, the steps back to its node's previous point
}

// NewCassandra returns the ring in which each node has the tokens listed under
// its ID, as in system.local and system.peers. Every node needs a token, and no
// token may appear twice. There may be 16,777,216 in all. Weights are refused,
// and zones play no part.
func NewCassandra(nodes []sharding.Node, tokens map[string][]int64) (*Cassandra, error) {
	members, err := newMembers(nodes, unweighted)
	if err != nil {
		return nil, err
	}
	total, err := countTokens(members, tokens)
	if err != nil {
		return nil, err
	}
	positions := make([][]uint64, len(members))
	for i, node := range members {
		for _, token := range tokens[node.ID] {
			positions[i] = append(positions[i], position(token))
		}
	}
	tokenRing := ring.New(total, slices.All(positions))
	points := tokenRing.Points()
	for i, point := range points[1:] {
		if previous := points[i]; previous.Token == point.Token {
			return nil, invalid(sharding.ErrInvalidNode, "token %d is given to %q and again to %q",
				int64(point.Token^signBit), members[previous.Node].ID, members[point.Node].ID)
		}
	}
	return &Cassandra{nodes: members, ring: tokenRing, gaps: gaps(points, len(members))}, nil
}

// Locate returns the ID of the node with the first token at or after the key's.
func (c *Cassandra) Locate(key string) string {
	return c.nodes[c.ring.Owner(position(CassandraToken(key)))].ID
}

// AppendReplicas appends the IDs of the key's replicas for a replication factor
// of n, in ring order. If there are fewer than n nodes it appends them all.
func (c *Cassandra) AppendReplicas(dst []string, key string, n int) []string {
	points := c.ring.Points()
	start := c.ring.Search(position(CassandraToken(key)))
	for step, left := 0, min(n, len(c.nodes)); left > 0; step++ {
		// A node is new to the walk if its previous point lies before the start.
		if i := (start + step) % len(points); int(c.gaps[i]) > step {
			dst = append(dst, c.nodes[points[i].Node].ID)
			left--
		}
	}
	return dst
}

// Nodes returns the nodes in the order given.
func (c *Cassandra) Nodes() []sharding.Node { return slices.Clone(c.nodes) }

const signBit = 1 << 63

// position maps a token to an unsigned number, keeping its order.
func position(token int64) uint64 { return uint64(token) ^ signBit }

func countTokens(nodes members, tokens map[string][]int64) (total int, err error) {
	unknown := maps.Clone(tokens)
	for _, node := range nodes {
		if len(tokens[node.ID]) == 0 {
			return 0, invalid(sharding.ErrInvalidNode, "node %q has no tokens", node.ID)
		}
		if total += len(tokens[node.ID]); total > maxTokens {
			return 0, invalid(sharding.ErrLimit, "more than %d tokens", maxTokens)
		}
		delete(unknown, node.ID)
	}
	if len(unknown) > 0 {
		return 0, invalid(sharding.ErrUnknownNode, "%q has tokens", slices.Min(slices.Collect(maps.Keys(unknown))))
	}
	return total, nil
}

func gaps(points []ring.Point[uint64], nodes int) []int32 {
	previous := make([]int, nodes)
	for i, point := range points {
		previous[point.Node] = i - len(points) // its last point, one lap earlier
	}
	gaps := make([]int32, len(points))
	for i, point := range points {
		gaps[i] = int32(i - previous[point.Node])
		previous[point.Node] = i
	}
	return gaps
}

// CassandraToken returns the Murmur3Partitioner token of a serialized partition
// key. The empty key has the minimum token, as on the server, and no other key
// has.
func CassandraToken(key string) int64 {
	if key == "" {
		return math.MinInt64
	}
	token := int64(cassandraMurmur3(hashing.Bytes(key)))
	if token == math.MinInt64 {
		return math.MaxInt64
	}
	return token
}

// AppendCassandraKey appends to dst the partition key that has these columns,
// each serialized as the CQL protocol does: text as UTF-8, an int as 4 bytes and
// a bigint as 8, big-endian, a uuid as 16. It returns dst unchanged, with an
// error, if there is no column or one is longer than 65,535 bytes.
func AppendCassandraKey(dst []byte, columns ...[]byte) ([]byte, error) {
	if len(columns) == 0 {
		return dst, fmt.Errorf("%w: a partition key needs a column", ErrInvalid)
	}
	for i, column := range columns {
		if len(column) > math.MaxUint16 {
			return dst, invalid(sharding.ErrLimit, "column %d has %d bytes, at most %d", i, len(column), math.MaxUint16)
		}
	}
	if len(columns) == 1 {
		return append(dst, columns[0]...), nil
	}
	for _, column := range columns {
		dst = binary.BigEndian.AppendUint16(dst, uint16(len(column)))
		dst = append(append(dst, column...), 0)
	}
	return dst, nil
}

// cassandraMurmur3 is the first half of MurmurHash3 x64 128, except that the
// bytes of the tail are sign-extended, which rules out a library.
func cassandraMurmur3(data []byte) uint64 {
	const c1, c2 = 0x87c37b91114253d5, 0x4cf5ad432745937f
	scrambleLow := func(k uint64) uint64 { return bits.RotateLeft64(k*c1, 31) * c2 }
	scrambleHigh := func(k uint64) uint64 { return bits.RotateLeft64(k*c2, 33) * c1 }

	length := uint64(len(data))
	var h1, h2 uint64
	for ; len(data) >= 16; data = data[16:] {
		h1 ^= scrambleLow(binary.LittleEndian.Uint64(data))
		h1 = (bits.RotateLeft64(h1, 27)+h2)*5 + 0x52dce729
		h2 ^= scrambleHigh(binary.LittleEndian.Uint64(data[8:]))
		h2 = (bits.RotateLeft64(h2, 31)+h1)*5 + 0x38495ab5
	}
	var tail [2]uint64
	for i, b := range data {
		tail[i/8] ^= uint64(int8(b)) << (i % 8 * 8)
	}
	h1 ^= scrambleLow(tail[0]) ^ length
	h2 ^= scrambleHigh(tail[1]) ^ length
	return murmur3Avalanche64(h1+h2) + murmur3Avalanche64(h1+2*h2)
}

func murmur3Avalanche64(h uint64) uint64 {
	h = (h ^ h>>33) * 0xff51afd7ed558ccd
	h = (h ^ h>>33) * 0xc4ceb9fe1a85ec53
	return h ^ h>>33
}
