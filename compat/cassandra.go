package compat

import (
	"maps"
	"slices"

	"github.com/sharding/sharding"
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
// token may appear twice. Weights are refused, and zones play no part.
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
	strangers := maps.Clone(tokens)
	for _, node := range nodes {
		if len(tokens[node.ID]) == 0 {
			return 0, invalid(sharding.ErrInvalidNode, "node %q has no tokens", node.ID)
		}
		if total += len(tokens[node.ID]); total > maxTokens {
			return 0, invalid(sharding.ErrLimit, "more than %d tokens", maxTokens)
		}
		delete(strangers, node.ID)
	}
	if len(strangers) > 0 {
		return 0, invalid(sharding.ErrUnknownNode, "%q has tokens", slices.Min(slices.Collect(maps.Keys(strangers))))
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
