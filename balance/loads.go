package balance

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/sharding/sharding"
)

// loads picks nodes within a bound and counts their calls, for Bounded and Pool.
// They make one change at a time; picks and releases may come at any moment.
type loads struct {
	bound  bound
	view   atomic.Pointer[view]
	router *sharding.Router[*member] // carries members over from one view to the next
	stripes
}

// A view is one layout with its members.
type view struct {
	routes   *sharding.Routes[*member]
	standIns sharding.Partitioner // nil if replica lists reach every node
	members  []*member
}

// A member is a node at one address.
type member struct {
	counts []count // one for each stripe

	// These change only while every stripe is locked.
	node  *sharding.Node
	share float64 // of the weight of the members that are in
	in    bool    // in the layout and up, and so part of each stripe's total

	health nodeHealth // a Pool's
}

// A count is a member's calls in one stripe, whose lock guards it.
type count struct {
	tally
	stripe *stripe
	member *member
	_      [cacheLine - 32]byte
}

func (l *loads) init(b bound) {
	l.bound = b
	l.stripes.init(!b.exact)
}

func (l *loads) newMember(node sharding.Node) (*member, error) {
	m := &member{node: &node, counts: make([]count, len(l.all))}
	for i := range m.counts {
		m.counts[i].stripe, m.counts[i].member = &l.all[i], m
	}
	return m, nil
}

// setLayout keeps the load of each node whose ID and Addr stay the same.
func (l *loads) setLayout(layout sharding.Partitioner, up func(*member) bool) (joined, left []*member, err error) {
	if layout == nil {
		return nil, nil, errNoLayout
	}
	nodes, next := layout.Nodes(), new(view)
	if _, err := weightsOf(nodes); err != nil {
		return nil, nil, err
	}
	if !listsEveryNode(layout) {
		if next.standIns, err = newStandIns(unpinned(layout).Nodes()); err != nil {
			return nil, nil, err
		}
	}
	if l.router == nil {
		l.router, err = sharding.NewRouter(layout, l.newMember, nil)
	} else {
		left, err = l.router.Update(layout)
	}
	if err != nil {
		return nil, nil, err
	}
	next.routes = l.router.Snapshot()

	l.lockAll()
	defer l.unlockAll()
	previous := l.view.Swap(next)
	for i, node := range nodes {
		m, _ := next.routes.Client(node.ID)
		if previous == nil || previous.member(node.ID) != m {
			joined = append(joined, m)
		}
		m.node, next.members = &nodes[i], append(next.members, m)
	}
	for _, m := range left {
		m.in = false
	}
	l.recount(up)
	return joined, left, nil
}

// member returns nil for an ID that is not in the layout.
func (v *view) member(id string) *member {
	m, _ := v.routes.Client(id)
	return m
}

// setHealth asks up about each member again.
func (l *loads) setHealth(up func(*member) bool) {
	l.lockAll()
	defer l.unlockAll()
	l.recount(up)
}

// recount forgets recent calls if any share has changed. Otherwise a node that
// has just come in would make all the others look busy.
func (l *loads) recount(up func(*member) bool) {
	members := l.view.Load().members
	var weight float64
	for _, m := range members {
		if m.in = up(m); m.in {
			weight += cmp.Or(m.node.Weight, 1)
		}
	}
	changed := false
	for _, m := range members {
		var share float64
		if m.in {
			share = cmp.Or(m.node.Weight, 1) / weight
		}
		m.share, changed = share, changed || share != m.share
	}
	for i := range l.all {
		l.retotal(i, func(recent int) int {
			if changed {
				return 0
			}
			return recent
		})
	}
}

// retotal ages the recent calls of stripe i, and adds up its total afresh.
func (l *loads) retotal(i int, age func(recent int) int) {
	s, members := &l.all[i], l.view.Load().members
	s.total, s.window = tally{}, recentPerNode*len(members)
	for _, m := range members {
		if c := &m.counts[i]; m.in {
			c.recent = age(c.recent)
			s.total.load += c.load
			s.total.recent += c.recent
		}
	}
}

func (l *loads) owner(key string) *member { return l.view.Load().routes.Route(key) }

// acquire counts a call on key's owner, or on another node if that is full, down
// or among those tried. It returns nil if no node is left.
func (l *loads) acquire(owner *member, key string, tried []*member) (*count, *sharding.Node) {
	i := l.lock()
	c := &owner.counts[i]
	if !owner.in || tried != nil || !l.bound.keeps(c, key) {
		return l.acquireElsewhere(i, key, tried)
	}
	l.add(i, c)
	node := owner.node
	c.stripe.mu.Unlock()
	return c, node
}

// acquireElsewhere takes over the lock of stripe i.
func (l *loads) acquireElsewhere(i int, key string, tried []*member) (*count, *sharding.Node) {
	defer l.all[i].mu.Unlock()
	var first, least *count
	m := l.view.Load().find(key, func(m *member) bool {
		if !m.in || slices.Contains(tried, m) {
			return false
		}
		c := &m.counts[i]
		if first == nil { // the owner, or the node that has its keys while it is down
			first, least = c, c
			return l.bound.keeps(c, key)
		}
		if float64(c.load)/m.share < float64(least.load)/least.member.share {
			least = c
		}
		return l.bound.takes(c)
	})
	c := least
	switch {
	case m != nil:
		c = &m.counts[i]
	case first == nil:
		return nil, nil
	case l.bound.copes(first):
		c = first
	}
	l.add(i, c)
	return c, c.member.node
}

// force counts a call on m, whatever its load and health.
func (l *loads) force(m *member) (*count, *sharding.Node) {
	i := l.lock()
	defer l.all[i].mu.Unlock()
	l.add(i, &m.counts[i])
	return &m.counts[i], m.node
}

// find offers key's nodes to accept in order, some of them twice.
func (v *view) find(key string, accept func(*member) bool) (found *member) {
	byID := func(id string) bool {
		if m := v.member(id); m != nil && accept(m) {
			found = m
		}
		return found != nil
	}
	if _, ok := firstReplica(v.routes.Layout(), key, byID); !ok && v.standIns != nil {
		firstReplica(v.standIns, key, byID)
	}
	return found
}

func (l *loads) add(i int, c *count) {
	c.load++
	if s := c.stripe; c.member.in {
		c.recent++
		s.total.load++
		if s.total.recent++; s.total.recent >= s.window {
			l.retotal(i, halve)
		}
	}
}

func halve(n int) int { return n / 2 }

func (c *count) release() {
	s := c.stripe
	s.mu.Lock()
	c.load--
	if c.member.in {
		s.total.load--
	}
	s.mu.Unlock()
}

func (m *member) inFlight() (load int) {
	for i := range m.counts {
		c := &m.counts[i]
		c.stripe.mu.Lock()
		load += c.load
		c.stripe.mu.Unlock()
	}
	return load
}
