package balance

import (
	"fmt"
	"maps"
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

// outages is replaced, never changed.
type outages struct {
	changes map[string]uint64 // of each node's health; an odd count means down
	down    []string
}

func (o outages) up(id string) bool { return o.changes[id]%2 == 0 }

// snapshot allows a nil Health, which is what a Config holds by default.
func (h *Health) snapshot() outages {
	if h != nil {
		if current := h.current.Load(); current != nil {
			return *current
		}
	}
	return outages{}
}

// MarkDown notes that a node has failed. Its ID stays down until
// [Health.MarkUp], even if it leaves the layout and joins again.
func (h *Health) MarkDown(id string) { h.mark(id, false) }

// MarkUp notes that a node is back.
func (h *Health) MarkUp(id string) { h.mark(id, true) }

func (h *Health) mark(id string, up bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	old := h.snapshot()
	if old.up(id) == up {
		return
	}
	next := outages{changes: map[string]uint64{}}
	maps.Copy(next.changes, old.changes)
	next.changes[id]++
	for id := range next.changes {
		if !next.up(id) {
			next.down = append(next.down, id)
		}
	}
	h.current.Store(&next)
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
		generation += outages.changes[id]
		return outages.up(id)
	})
	if !ok {
		return "", 0, errAllDown(layout.Locate(key))
	}
	return id, generation, nil
}

func errAllDown(owner string) error {
	return fmt.Errorf("%w: node %q is down, and the key has no other replica that is up", ErrUnavailable, owner)
}
