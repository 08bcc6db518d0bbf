package cache

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/sharding/sharding"
)

// A phase says what instances may do with a list or a node. An odd phase is
// entered only when every instance that holds a lease knows of the one before,
// so nobody reads what somebody else does not write. A node goes round the
// phases again after each failure, and its count goes on rising.
type phase uint64

const (
	opening phase = iota // written, but not read
	open                 // written and read
	closing              // written, but not read
	closed               // neither
	phases
)

func (p phase) is(q phase) bool { return p%phases == q }

// reach returns q in p's own cycle.
func (p phase) reach(q phase) phase { return p - p%phases + q }

func (p phase) changing() bool { return p.is(opening) || p.is(closing) }

// A plan is what the instances agree on. A merge only ever moves it
// forward, so instances converge without a leader. A sealed plan never changes.
type plan struct {
	Era   int64                `json:"era"`   // when it began, in Unix nanoseconds; a later era voids every value
	Floor uint64               `json:"floor"` // lists with a lower Seq are forgotten
	Lists []list               `json:"lists"` // the oldest first
	Nodes map[string]nodeState `json:"nodes"` // by ID
	From  phase                `json:"from"`  // of the placement that Config.From gives

	text   []byte
	digest uint64
}

// A list is one membership. The same nodes given again later make another list.
type list struct {
	Seq         uint64          `json:"seq"`
	Fingerprint string          `json:"fingerprint"`
	Nodes       []sharding.Node `json:"nodes"`
	Phase       phase           `json:"phase"`
	Born        int64           `json:"born"` // Unix nanoseconds
	// Heirs are the IDs of the newest list and of the next, among those that were
	// open when this began to close.
	Heirs [2]uint64 `json:"heirs,omitzero"`
}

type nodeState struct {
	Phase phase  `json:"phase"`
	Run   string `json:"run,omitempty"`  // of the server for which it was opened
	Hold  int64  `json:"hold,omitempty"` // it stays closed until this Unix second
}

func digestOf(data []byte) uint64 {
	sum := sha256.Sum256(data)
	return binary.BigEndian.Uint64(sum[:])
}

func (l list) id() uint64 { return digestOf(fmt.Append(nil, l.Seq, " ", l.Fingerprint)) }

func compareLists(a, b list) int {
	return cmp.Or(cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Fingerprint, b.Fingerprint))
}

// draft returns a copy that may be changed.
func (p *plan) draft() *plan {
	d := &plan{Era: p.Era, Floor: p.Floor, Lists: slices.Clone(p.Lists), Nodes: map[string]nodeState{}, From: p.From}
	maps.Copy(d.Nodes, p.Nodes)
	return d
}

// sealed drops from a draft what is forgotten, and encodes the rest.
func (p *plan) sealed() *plan {
	p.Lists = slices.DeleteFunc(p.Lists, func(l list) bool { return l.Seq < p.Floor })
	listed := map[string]bool{}
	for _, l := range p.Lists {
		for _, node := range l.Nodes {
			listed[node.ID] = true
		}
	}
	maps.DeleteFunc(p.Nodes, func(id string, _ nodeState) bool { return !listed[id] })
	p.text, _ = json.Marshal(p) // only a weight could fail, and a ring has accepted each
	p.digest = digestOf(p.text)
	return p
}

// sealedFrom is sealed for a draft of base, which it returns if nothing has changed.
func (p *plan) sealedFrom(base *plan) *plan {
	samePhase := func(a, b list) bool { return a.Phase == b.Phase }
	if p.Floor == base.Floor && p.From == base.From && maps.Equal(p.Nodes, base.Nodes) &&
		slices.EqualFunc(p.Lists, base.Lists, samePhase) {
		return base
	}
	return p.sealed()
}

// merge returns a plan that knows all that p and q do.
func merge(p, q *plan) *plan {
	switch {
	case p.digest == q.digest, p.Era > q.Era:
		return p
	case p.Era < q.Era:
		return q
	}
	m := p.draft()
	m.Floor, m.From = max(p.Floor, q.Floor), max(p.From, q.From)
	for _, l := range q.Lists {
		if i, found := slices.BinarySearchFunc(m.Lists, l, compareLists); found {
			m.Lists[i] = mergeLists(m.Lists[i], l)
		} else {
			m.Lists = slices.Insert(m.Lists, i, l)
		}
	}
	for id, theirs := range q.Nodes {
		if ours, found := m.Nodes[id]; found {
			theirs = mergeNodes(ours, theirs)
		}
		m.Nodes[id] = theirs
	}
	return m.sealed()
}

func mergeLists(a, b list) list {
	a.Phase, a.Born = max(a.Phase, b.Phase), max(a.Born, b.Born)
	a.Heirs = [2]uint64{max(a.Heirs[0], b.Heirs[0]), max(a.Heirs[1], b.Heirs[1])} // either's will do
	byAddr := func(x, y sharding.Node) int { return cmp.Or(cmp.Compare(x.Addr, y.Addr), cmp.Compare(x.Zone, y.Zone)) }
	if slices.CompareFunc(a.Nodes, b.Nodes, byAddr) < 0 {
		a.Nodes = b.Nodes
	}
	return a
}

func mergeNodes(a, b nodeState) nodeState {
	if a.Phase < b.Phase {
		a, b = b, a
	}
	if a.Phase == b.Phase && a.Run != b.Run { // Two instances opened it for different servers.
		a.Phase, a.Run = max(a.Phase, a.Phase.reach(closing)), ""
	}
	a.Hold = max(a.Hold, b.Hold)
	return a
}

// voters returns the lists whose nodes keep the plan: the newest that has been
// open, and all after it.
func (p *plan) voters() []list {
	for i, l := range slices.Backward(p.Lists) {
		if l.Phase == open {
			return p.Lists[i:]
		}
	}
	return p.Lists
}

// changing reports whether anything in the plan waits to be settled.
func (p *plan) changing() bool {
	for _, state := range p.Nodes {
		if state.Phase.changing() {
			return true
		}
	}
	return p.From == closing || slices.ContainsFunc(p.Lists, func(l list) bool { return l.Phase.changing() })
}

// settle completes, in a draft, the changes that began in known, an earlier
// plan which every instance now has.
func (p *plan) settle(known *plan) {
	for _, l := range known.Lists {
		if i, found := slices.BinarySearchFunc(p.Lists, l, compareLists); found && l.Phase.changing() {
			p.Lists[i].Phase = max(p.Lists[i].Phase, l.Phase+1)
		}
	}
	for id, state := range known.Nodes {
		if state.Phase.changing() && p.Nodes[id].Phase == state.Phase {
			state.Phase++
			p.Nodes[id] = state
		}
	}
	if known.From == closing {
		p.From = closed
	}
}

// add appends a list to a draft.
func (p *plan) add(fingerprint string, nodes []sharding.Node, born int64) {
	seq := uint64(1)
	if len(p.Lists) > 0 {
		seq = p.Lists[len(p.Lists)-1].Seq + 1
	}
	p.Lists = append(p.Lists, list{Seq: seq, Fingerprint: fingerprint, Nodes: nodes, Born: born})
}

const (
	maxOpenLists   = 32
	maxClosedLists = 16
)

// retire begins to close, in a draft, each list whose successor was born before
// a time, and forgets the oldest that have closed.
func (p *plan) retire(before int64) {
	var opened []*list
	closedLists := 0
	for i, l := range p.Lists {
		if l.Phase == open {
			opened = append(opened, &p.Lists[i])
		} else if l.Phase == closed && i == closedLists {
			closedLists++
		}
	}
	for ; len(opened) > maxOpenLists || len(opened) > 1 && opened[1].Born <= before; opened = opened[1:] {
		opened[0].Phase, opened[0].Heirs = closing, [2]uint64{opened[len(opened)-1].id(), opened[1].id()}
	}
	if closedLists > maxClosedLists {
		p.Floor = max(p.Floor, p.Lists[closedLists-maxClosedLists].Seq)
	}
}
