package balance

import (
	"fmt"
	"hash/maphash"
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
// [ErrUnavailable] if none is. It suits caches, where any node can stand in.
// Use a Ring or a Rendezvous: a table lists only the copies that it stores, by
// default one.
//
// The generation differs each time a change of health brings key back to a
// node. Make it part of the cache key, and what that node held before is not
// read again. Give entries a TTL as well: generations are local to this Health,
// start again from 0 with the process, and miss a key that a change of layout
// brings back.
func (h *Health) Failover(layout sharding.Replicator, key string) (id string, generation uint64, err error) {
	outages := h.snapshot()
	id, ok := firstReplica(layout, key, func(id string) bool {
		// The key leaves a node only when it, or one ahead of it, changes health.
		changes := outages.changesOf(id)
		generation += changes
		return changes%2 == 0
	})
	if !ok {
		return "", 0, errAllDown(layout.Locate(key))
	}
	return id, generation, nil
}

func errAllDown(owner string) error {
	return fmt.Errorf("%w: node %q is down, and the key has no other replica that is up", ErrUnavailable, owner)
}
