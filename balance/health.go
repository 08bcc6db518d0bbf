package balance

import (
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sharding/sharding"
)

// Health records which nodes are down. It is kept apart from the layout, so
// that a failure moves no key of any other node. In the zero value every node
// is up. Reading takes no lock.
type Health struct {
	mu      sync.Mutex // serializes changes
	current atomic.Pointer[outages]

	standIns atomic.Pointer[cachedStandIns] // of the last layout that needed them
}

// outages is a tree of every node that has ever been down, in which the bits of
// an ID's hash choose the way. A change copies only the path to its entry, so
// nodes that are long gone cost it little. Nil is the empty tree.
type outages struct {
	id      string
	changes uint64 // of its health; an odd count means down
	below   [1 << forkBits]*outages
}

const forkBits = 3

var outageSeed = maphash.MakeSeed()

func (o *outages) changesOf(id string) uint64 {
	if o == nil {
		return 0
	}
	for way := maphash.String(outageSeed, id); o != nil; o, way = o.below[way%(1<<forkBits)], way>>forkBits {
		if o.id == id {
			return o.changes
		}
	}
	return 0
}

func (o *outages) up(id string) bool { return o.changesOf(id)%2 == 0 }

func (o *outages) withChange(id string, way uint64) *outages {
	if o == nil {
		return &outages{id: id, changes: 1}
	}
	next := *o
	if o.id == id {
		next.changes++
	} else {
		fork := way % (1 << forkBits)
		next.below[fork] = o.below[fork].withChange(id, way>>forkBits)
	}
	return &next
}

// snapshot allows a nil Health, which is what a Config holds by default.
func (h *Health) snapshot() *outages {
	if h == nil {
		return nil
	}
	return h.current.Load()
}

// MarkDown notes that a node has failed. Its ID stays down until
// [Health.MarkUp], even if it leaves the layout and joins again.
func (h *Health) MarkDown(id string) { h.mark(id, false) }

// MarkUp notes that a node is back.
func (h *Health) MarkUp(id string) { h.mark(id, true) }

func (h *Health) mark(id string, up bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if old := h.snapshot(); old.up(id) != up {
		h.current.Store(old.withChange(id, maphash.String(outageSeed, id)))
	}
}

// Up reports whether a node is up.
func (h *Health) Up(id string) bool { return h.snapshot().up(id) }

// Owner returns key's owner, or [ErrUnavailable] if it is down. It suits
// storage, where no other node has the data or may take the write.
func (h *Health) Owner(layout sharding.Partitioner, key string) (string, error) {
	owner := layout.Locate(key)
	if !h.Up(owner) {
		return "", fmt.Errorf("%w: node %q is down", ErrUnavailable, owner)
	}
	return owner, nil
}

// Failover returns the first node of key's replica list that is up, or
// [ErrUnavailable] if none is. Slots and KeyRange list only the copies that they
// store, by default one. In a layout that has no lists, any node may stand in.
//
// The generation differs each time a change of health brings key back to a
// node. It counts only what this Health was told, so it cannot keep a cache
// that several processes share from going stale: package cache does that.
func (h *Health) Failover(layout sharding.Partitioner, key string) (id string, generation uint64, err error) {
	outages := h.snapshot()
	up := func(id string) bool {
		// The key leaves a node only when it, or one ahead of it, changes health.
		changes := outages.changesOf(id)
		generation += changes
		return changes%2 == 0
	}
	id, ok := firstReplica(layout, key, up)
	if !ok && !listsReplicas(layout) {
		standIns, err := h.standInsOf(layout)
		if err != nil {
			return "", 0, err
		}
		id, ok = firstReplica(standIns, key, up)
	}
	if !ok {
		return "", 0, errAllDown(layout.Locate(key))
	}
	return id, generation, nil
}

type cachedStandIns struct {
	nodes   []sharding.Node
	ranking sharding.Partitioner
}

func (h *Health) standInsOf(layout sharding.Partitioner) (sharding.Partitioner, error) {
	nodes := unpinned(layout).Nodes()
	if last := h.standIns.Load(); last != nil && slices.Equal(last.nodes, nodes) {
		return last.ranking, nil
	}
	ranking, err := newStandIns(nodes)
	if err == nil {
		h.standIns.Store(&cachedStandIns{nodes, ranking})
	}
	return ranking, err
}

func errAllDown(owner string) error {
	return fmt.Errorf("%w: node %q is down, and the key has no other replica that is up", ErrUnavailable, owner)
}
