package balance

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sharding/sharding"
)

// RoundRobin gives nodes turns in proportion to their weights, interleaved:
// weights of 2, 1 and 1 give a b c a, a b c a. When membership or health
// changes, make a new one.
type RoundRobin struct {
	nodes []sharding.Node
	calls atomic.Uint64 // used if all weights are equal

	mu    sync.Mutex
	turns []turn // used if they are not: a heap with the soonest on top
}

// NewRoundRobin returns a RoundRobin over nodes. Ties go to the earlier node.
func NewRoundRobin(nodes []sharding.Node) (*RoundRobin, error) {
	weights, err := weightsOf(nodes)
	if err != nil {
		return nil, err
	}
	r := &RoundRobin{nodes: slices.Clone(nodes)}
	if slices.Min(weights) < slices.Max(weights) {
		for i, weight := range weights {
			r.turns = append(r.turns, turn{node: i, weight: weight, due: 0.5 / weight})
		}
		slices.SortFunc(r.turns, turn.compare)
	}
	return r, nil
}

// Next returns the ID of the node whose turn it is.
func (r *RoundRobin) Next() string {
	if r.turns == nil {
		return r.nodes[(r.calls.Add(1)-1)%uint64(len(r.nodes))].ID
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	next := &r.turns[0]
	id := r.nodes[next.node].ID
	next.taken++
	// Computed afresh, since adding 1/weight each time would drift.
	next.due = (float64(next.taken) + 0.5) / next.weight
	sink(r.turns)
	return id
}

type turn struct {
	node        int
	taken       uint64
	weight, due float64
}

func (t turn) compare(u turn) int { return cmp.Or(cmp.Compare(t.due, u.due), t.node-u.node) }

// sink restores the heap after its top has been put off.
func sink(heap []turn) {
	for parent, child := 0, 1; child < len(heap); parent, child = child, 2*child+1 {
		if child+1 < len(heap) && heap[child+1].compare(heap[child]) < 0 {
			child++
		}
		if heap[parent].compare(heap[child]) < 0 {
			return
		}
		heap[parent], heap[child] = heap[child], heap[parent]
	}
}
