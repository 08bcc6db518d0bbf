package sharding

import (
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/internal/rendezvous"
)

// Rendezvous gives a key to the node with the highest weighted score for it.
// Shares follow the weights exactly and any change moves the fewest keys, but
// a lookup scores every node. The order of the nodes is ignored.
type Rendezvous struct {
	hasher
	field *rendezvous.Field
	members
}

// longReplicaList is about where one sort of the nodes gets cheaper than a
// pass over them for each replica.
const longReplicaList = 32

// NewRendezvous accepts [WithHash] and [WithHashTags].
func NewRendezvous(nodes []Node, opts ...Option) (*Rendezvous, error) {
	s, err := hashingSettings(rendezvousStrategy, opts)
	if err != nil {
		return nil, err
	}
	return newRendezvous(nodes, s.hasher())
}

func newRendezvous(nodes []Node, h hasher) (*Rendezvous, error) {
	m, err := newSortedMembers(nodes)
	if err != nil {
		return nil, err
	}
	seeds := make([]uint64, len(m.ids))
	for i, id := range m.ids {
		seeds[i] = xxhash.Sum64String(id)
	}
	return &Rendezvous{hasher: h, field: rendezvous.New(seeds, m.weights), members: m}, nil
}

// Nodes returns the members in a slice that the caller may change.
func (r *Rendezvous) Nodes() []Node { return nodesOf(r) }

// Locate returns the ID of the key's owner.
func (r *Rendezvous) Locate(key string) string { return r.ids[r.field.Winner(r.sum(key))] }

func (r *Rendezvous) owner(key string) int { return r.field.Winner(r.sum(key)) }

// AppendReplicas appends up to n distinct IDs by falling score, except that no
// zone is used again before every other has had its turn.
func (r *Rendezvous) AppendReplicas(dst []string, key string, n int) []string {
	if n < 1 {
		return dst
	}
	hash := r.sum(key)
	var p picker
	p.start(&r.members, n)
	if p.wanted > longReplicaList {
		for node := range r.field.Ranking(hash) {
			p.offer(node)
		}
		return p.finish(dst)
	}
	p.offer(r.field.Winner(hash))
	for !p.done() {
		p.offer(r.field.WinnerAmong(hash, p.wants))
	}
	return p.finish(dst)
}

// Subset returns a layout of the size nodes that serve one tenant (shuffle
// sharding), spread over the zones. A subset lies inside the tenant's larger
// ones, and a node that joins r changes at most one of its members.
func (r *Rendezvous) Subset(tenant string, size int) (*Rendezvous, error) {
	if err := checkCount(size, "nodes in a subset", maxNodes); err != nil {
		return nil, err
	}
	if size > len(r.nodes) {
		return nil, fmt.Errorf("%w: a subset of %d from %d", ErrTooFewNodes, size, len(r.nodes))
	}
	nodes := make([]Node, size)
	for i, id := range r.AppendReplicas(nil, tenant, size) {
		nodes[i] = r.nodes[r.indexOf[id]]
	}
	return newRendezvous(nodes, r.hasher)
}

// Rebalance plans the change to nodes, the whole new membership.
func (r *Rendezvous) Rebalance(nodes []Node) (*Plan, error) {
	to, err := newRendezvous(nodes, r.hasher)
	if err != nil {
		return nil, err
	}
	return Diff(r, to)
}

// MarshalJSON saves the layout for [Unmarshal].
func (r Rendezvous) MarshalJSON() ([]byte, error) { return r.saved().marshal() }

// UnmarshalJSON is [Unmarshal] into r, which must not be in use yet.
func (r *Rendezvous) UnmarshalJSON(data []byte) error { return unmarshalInto(r, data) }

// Fingerprint implements [Rebalancer].
func (r *Rendezvous) Fingerprint() string { return r.saved().fingerprint() }

func (r *Rendezvous) saved() savedLayout {
	return newSavedLayout(rendezvousStrategy, &r.members, &r.hasher)
}
