package sharding

import (
	"iter"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/internal/jump"
)

// Jump places keys by JumpBackHash, in constant time. It is
// perfectly even, and moves the fewest keys when nodes join or leave at the
// end of the list. The order of the nodes matters.
type Jump struct {
	hasher
	buckets jump.Buckets
	members
}

// NewJump accepts [WithHash] and [WithHashTags], and no weights.
func NewJump(nodes []Node, opts ...Option) (*Jump, error) {
	s, err := hashingSettings(jumpStrategy, opts)
	if err != nil {
		return nil, err
	}
	return newJump(nodes, s.hasher())
}

func newJump(nodes []Node, h hasher) (*Jump, error) {
	m, err := newEqualMembers(nodes, jumpStrategy)
	if err != nil {
		return nil, err
	}
	return &Jump{hasher: h, buckets: jump.New(len(nodes)), members: m}, nil
}

// Nodes returns the members in a slice that the caller may change.
func (j *Jump) Nodes() []Node { return nodesOf(j) }

// Locate returns the ID of the key's owner.
func (j *Jump) Locate(key string) string {
	if !j.plainXXHash {
		return j.ids[j.owner(key)]
	}
	hash := xxhash.Sum64String(key)
	if bucket := j.buckets.Guess(hash); bucket < len(j.ids) {
		return j.ids[bucket]
	}
	return j.ids[j.buckets.Bucket(hash)]
}

func (j *Jump) owner(key string) int { return j.buckets.Bucket(j.sum(key)) }

// Rebalance plans the change to nodes, the whole new membership in its order.
func (j *Jump) Rebalance(nodes []Node) (*Plan, error) {
	to, err := newJump(nodes, j.hasher)
	if err != nil {
		return nil, err
	}
	return Diff(j, to)
}

// MarshalJSON saves the layout for [Unmarshal].
func (j Jump) MarshalJSON() ([]byte, error) { return j.saved().marshal() }

// UnmarshalJSON is [Unmarshal] into j, which must not be in use yet.
func (j *Jump) UnmarshalJSON(data []byte) error { return unmarshalInto(j, data) }

// Fingerprint implements [Rebalancer].
func (j *Jump) Fingerprint() string { return j.saved().fingerprint() }

func (j *Jump) saved() savedLayout { return newSavedLayout(jumpStrategy, &j.members, &j.hasher) }

// A key keeps its position in the list, unless it jumps to one that was added
// at the end, or back from one that was removed.
func diffJumps(from, to *Jump) change {
	n, m := len(from.ids), len(to.ids)
	takers := func(i int) iter.Seq[int] {
		if i >= m {
			return steps(0, m, 1)
		}
		return func(yield func(int) bool) {
			if yield(i) {
				steps(n, m, 1)(yield)
			}
		}
	}
	return change{
		moves: pairMoves(from, to, takers),
		summary: evenSummary(&from.members, &to.members, func(i, j int) int {
			switch {
			case i == j:
				return min(n, m)
			case i >= m || j >= n:
				return 1
			}
			return 0
		}),
	}
}
