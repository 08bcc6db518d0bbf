package sharding

import "github.com/sharding/sharding/internal/jump"

// Jump places keys by JumpBackHash, in constant time and with no table. It is
// perfectly even, and moves the fewest keys when nodes join or leave at the
// end of the list. The order of the nodes matters.
type Jump struct {
	hasher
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
	return &Jump{hasher: h, members: m}, nil
}

// Locate returns the ID of the key's owner.
func (j *Jump) Locate(key string) string {
	return j.ids[jump.Bucket(j.sum(key), uint32(len(j.ids)))]
}

func (j *Jump) owner(key string) int {
	return int(jump.Bucket(j.sum(key), uint32(len(j.ids))))
}

// Rebalance plans the change to any new list of nodes.
func (j *Jump) Rebalance(nodes []Node) (*Plan, error) {
	to, err := newJump(nodes, j.hasher)
	if err != nil {
		return nil, err
	}
	return Diff(j, to)
}

// MarshalJSON saves the layout for [Unmarshal].
func (j *Jump) MarshalJSON() ([]byte, error) { return j.saved().marshal() }

// Fingerprint implements [Rebalancer].
func (j *Jump) Fingerprint() string { return j.saved().fingerprint() }

func (j *Jump) saved() savedLayout { return newSavedLayout(jumpStrategy, &j.members, &j.hasher) }
