package sharding

import (
	"cmp"
	"fmt"
	"iter"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/internal/rendezvous"
)

// Rendezvous gives a key to the node with the highest weighted score for it.
// Shares follow the weights exactly and any change moves the fewest keys, but
// a lookup scores every node. The order of the nodes is ignored.
type Rendezvous struct {
	hasher
	scorer *rendezvous.Scorer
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
	return &Rendezvous{hasher: h, scorer: rendezvous.New(seeds, m.weights, m.zones.of), members: m}, nil
}

// Nodes returns the members in a slice that the caller may change.
func (r *Rendezvous) Nodes() []Node { return nodesOf(r) }

// Locate returns the ID of the key's owner.
func (r *Rendezvous) Locate(key string) string { return r.ids[r.scorer.Winner(r.sum(key))] }

func (r *Rendezvous) owner(key string) int { return r.scorer.Winner(r.sum(key)) }

// AppendReplicas appends up to n distinct IDs by falling score, except that no
// zone is used again before every other has had its turn.
func (r *Rendezvous) AppendReplicas(dst []string, key string, n int) []string {
	if n < 1 {
		return dst
	}
	if n == 1 {
		return append(dst, r.Locate(key))
	}
	hash := r.sum(key)
	var p picker
	p.start(&r.members, n)
	if p.wanted > longReplicaList || r.scorer.Small() {
		for node := range r.scorer.Ranking(hash) {
			if p.offer(node); p.done() {
				break
			}
		}
		return p.finish(dst)
	}
	for search := r.scorer.Search(hash); !p.done(); {
		node := search.Next(p.wants)
		p.offer(node)
		if zone := r.zones.of[node]; p.sated(zone) {
			search.SkipZone(zone)
		}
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

// A growth is a node's weight before and after; 0 stands for not being a member.
type growth struct{ before, after uint64 }

// compare orders growths by the ratio of after to before.
func (g growth) compare(other growth) int {
	high, low := bits.Mul64(g.after, other.before)
	otherHigh, otherLow := bits.Mul64(other.after, g.before)
	return cmp.Or(cmp.Compare(high, otherHigh), cmp.Compare(low, otherLow))
}

// A key can only go to a node whose weight grew by a larger factor than its owner's.
func diffRendezvous(from, to *Rendezvous) change {
	growthOf := func(id string) growth { return growth{from.weightOf(id), to.weightOf(id)} }
	fastestFirst := slices.Collect(steps(0, len(to.ids), 1))
	slices.SortStableFunc(fastestFirst, func(a, b int) int { return growthOf(to.ids[b]).compare(growthOf(to.ids[a])) })
	outgrowing := func(i int) int {
		count, _ := slices.BinarySearchFunc(fastestFirst, growthOf(from.ids[i]), func(j int, g growth) int {
			return g.compare(growthOf(to.ids[j]))
		})
		return count
	}

	// Running totals of the weights of the nodes that grew fastest.
	fastBefore, fastAfter := []float64{0}, []float64{0}
	for k, j := range fastestFirst {
		g := growthOf(to.ids[j])
		fastBefore, fastAfter = append(fastBefore, fastBefore[k]+float64(g.before)), append(fastAfter, fastAfter[k]+float64(g.after))
	}
	before, total := weightShares(from.weights)
	after, _ := weightShares(to.weights)
	kept := make([]float64, len(from.ids))
	for i, id := range from.ids {
		// A node keeps a key by winning in both layouts, which is as likely as
		// winning once against each rival at its stronger relative weight.
		if g, k := growthOf(id), outgrowing(i); g.after > 0 {
			kept[i] = float64(g.before) / (total - fastBefore[k] + fastAfter[k]*float64(g.before)/float64(g.after))
		}
	}
	return change{
		moves:   pairMoves(from, to, func(i int) iter.Seq[int] { return slices.Values(fastestFirst[:outgrowing(i)]) }),
		summary: newSummary(&from.members, &to.members, before, kept, after),
	}
}

func weightShares(weights []uint64) (shares []float64, total float64) {
	for _, weight := range weights {
		total += float64(weight)
	}
	for _, weight := range weights {
		shares = append(shares, float64(weight)/total)
	}
	return shares, total
}
