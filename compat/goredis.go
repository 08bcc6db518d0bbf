package compat

import (
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/hashing"
)

// GoRedisRing is the default placement of the go-redis Ring client: rendezvous
// hashing with hash tags. A lookup takes time in proportion to the nodes.
type GoRedisRing struct {
	nodes  members
	hashes []uint64 // xorshift of each ID's hash
}

// NewGoRedisRing returns the placement of a client whose RingOptions.Addrs has
// the nodes' IDs as its keys. The client leaves out a shard that it finds down.
// Weights are refused.
func NewGoRedisRing(nodes []sharding.Node) (*GoRedisRing, error) {
	members, err := newMembers(nodes, unweighted)
	if err != nil {
		return nil, err
	}
	hashes := make([]uint64, len(members))
	for i, node := range members {
		hashes[i] = xorshift(xxhash.Sum64String(node.ID))
	}
	return &GoRedisRing{nodes: members, hashes: hashes}, nil
}

// Locate returns the ID of the key's owner.
func (r *GoRedisRing) Locate(key string) string {
	// The client scores xorshift64*(key hash ^ node hash). The shifts distribute
	// over xor, so only the final multiplication is left to do for each node.
	const multiplier = 2685821657736338717
	keyHash := xorshift(xxhash.Sum64String(hashing.Tag(key)))
	score := func(nodeHash uint64) uint64 { return (keyHash ^ nodeHash) * multiplier }
	owner, best := 0, uint64(0)
	// Few of the later nodes beat all before them, so those are passed over four at a time.
	first := min(len(r.hashes), 32+len(r.hashes)%4)
	for i, nodeHash := range r.hashes[:first] {
		if s := score(nodeHash); s > best {
			owner, best = i, s
		}
	}
	for rest := r.hashes[first:]; len(rest) >= 4; rest = rest[4:] {
		if score(rest[0]) <= best && score(rest[1]) <= best && score(rest[2]) <= best && score(rest[3]) <= best {
			continue
		}
		for i, nodeHash := range rest[:4] {
			if s := score(nodeHash); s > best {
				owner, best = len(r.hashes)-len(rest)+i, s
			}
		}
	}
	return r.nodes[owner].ID
}

// Nodes returns the nodes in the order given.
func (r *GoRedisRing) Nodes() []sharding.Node { return slices.Clone(r.nodes) }

func xorshift(x uint64) uint64 {
	x ^= x >> 12
	x ^= x << 25
	return x ^ x>>27
}
