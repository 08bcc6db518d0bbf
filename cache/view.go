package cache

import (
	"encoding/binary"
	"fmt"
	"sync"
	"time"

	"github.com/sharding/sharding"
)

// A view is a plan made ready for calls. It never changes.
type view struct {
	era     int64
	digest  uint64
	addrs   map[string]string
	from    phase
	nodes   map[string]*node
	lists   map[uint64]*layout // by ID, the closed ones too
	written []*layout          // all that are not closed, the oldest first
	open    []*layout          // the oldest first
	err     error              // why it cannot be used
}

// A layout is a list with its ring.
type layout struct {
	id    uint64
	index int // in the plan
	phase phase
	heirs [2]uint64
	ring  *sharding.Ring                 // nil if it is closed
	build func() (*sharding.Ring, error) // a closed list's ring is seldom needed
}

type node struct {
	*link
	nodeState
	id    string
	token uint64 // differs each time that the node opens
}

// newView takes from old the rings that it has built.
func (c *Cache) newView(p *plan, addrs map[string]string, old *view) *view {
	v := &view{era: p.Era, digest: p.digest, addrs: addrs, from: p.From, nodes: map[string]*node{}, lists: map[uint64]*layout{}}
	for id, addr := range addrs {
		state := p.Nodes[id]
		token := digestOf(fmt.Appendf(nil, "%d %q %d %q", p.Era, id, state.Phase/phases, state.Run))
		v.nodes[id] = &node{c.links.to(addr), state, id, token}
	}
	for i, l := range p.Lists {
		next := &layout{id: l.id(), index: i, phase: l.Phase, heirs: l.Heirs}
		next.build = sync.OnceValues(func() (*sharding.Ring, error) { return sharding.NewRing(l.Nodes) })
		if same := old.lists[next.id]; same != nil {
			next.build = same.build
		}
		v.lists[next.id] = next
		if l.Phase == closed {
			continue
		}
		var err error
		if next.ring, err = next.build(); err != nil {
			return &view{err: fmt.Errorf("%w: the servers' record has a bad list: %w", ErrUnavailable, err)}
		}
		if v.written = append(v.written, next); l.Phase == open {
			v.open = append(v.open, next)
		}
	}
	return v
}

func (v *view) owner(l *layout, key string) *node { return v.nodes[l.ring.Locate(key)] }

func (v *view) newest() *layout { return v.open[len(v.open)-1] }

// reader returns the way to the node, or nil if it may not be read or is down.
func (n *node) reader() *conn {
	if !n.Phase.is(open) {
		return nil
	}
	return n.writer()
}

// writer returns the way to the server for which the node was opened, or nil.
func (n *node) writer() *conn {
	if c := n.conn.Load(); c != nil && *c.run.Load() == n.Run {
		return c
	}
	return nil
}

// An entry is a value with its expiry. It is stored behind a stamp: a node's
// token, a list's ID and the expiry, each in 8 bytes, big-endian.
type entry struct {
	value   []byte
	expires int64 // in Unix nanoseconds; zero for never
}

const stampSize = 24

func newEntry(value []byte, ttl time.Duration) *entry {
	const century = 100 * 365 * 24 * time.Hour // beyond it, the expiry could overflow
	if ttl == 0 {
		return &entry{value: value}
	}
	return &entry{value, time.Now().Add(min(ttl, century)).UnixNano()}
}

// ttl returns how long a server should keep the entry.
func (e *entry) ttl() time.Duration {
	if e.expires == 0 {
		return 0
	}
	return max(time.Until(time.Unix(0, e.expires)), time.Millisecond)
}

// stamped returns what to store on n, which owns the key in l, and for how
// long. The stamp has the exact expiry, and some servers round theirs down.
func (e *entry) stamped(n *node, l *layout) (stored []byte, ttl time.Duration) {
	stored = make([]byte, 0, stampSize+len(e.value))
	stored = binary.BigEndian.AppendUint64(stored, n.token)
	stored = binary.BigEndian.AppendUint64(stored, l.id)
	stored = binary.BigEndian.AppendUint64(stored, uint64(e.expires))
	if e.expires != 0 {
		ttl = e.ttl() + time.Second
	}
	return append(stored, e.value...), ttl
}

// check returns the entry that n stored for key, provided that every write of
// key since then has come to n. That is so if n has stayed open, and has owned
// key in the stamp's list and in a line of heirs, up to one that is open. It
// also returns that list, or nil for a miss, and how many heirs it took.
func (v *view) check(n *node, key string, stored []byte) (e entry, l *layout, heirs int) {
	if len(stored) < stampSize || binary.BigEndian.Uint64(stored) != n.token {
		return entry{}, nil, 0
	}
	e = entry{stored[stampSize:], int64(binary.BigEndian.Uint64(stored[16:]))}
	if e.expires != 0 && time.Now().UnixNano() >= e.expires {
		return entry{}, nil, 0
	}
	l = v.lists[binary.BigEndian.Uint64(stored[8:])]
	for ; l != nil && l.phase != open; heirs++ {
		l = v.heir(l, key, n)
	}
	return e, l, heirs
}

// heir returns an heir of l in which n owns key, or nil.
func (v *view) heir(l *layout, key string, n *node) *layout {
	for _, id := range l.heirs {
		if heir := v.lists[id]; heir != nil && heir.index > l.index {
			if ring, err := heir.build(); err == nil && ring.Locate(key) == n.id {
				return heir
			}
		}
	}
	return nil
}
