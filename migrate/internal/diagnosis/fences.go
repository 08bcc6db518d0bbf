// Package diagnosis turns what was read from the nodes into problems. It does no I/O.
package diagnosis

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// A Survey is the fences of some nodes, read between two versions of the
// topology. Slots on which the two differ are not judged, so a live mover causes no false alarm.
type Survey struct {
	Before, After *cluster.State
	Nodes         []NodeState
}

// A NodeState is one node's part of a survey.
type NodeState struct {
	ID     string
	Table  *keyspace.Table // by which the fences are numbered
	Fences cluster.Fences
	Err    error
}

// The cures for a node that has lost data, and for one that may also have taken writes since.
const (
	RestoreOrWriteOff  = "bring back its data or correct its address; failing that, write the node off, which accepts the loss"
	SalvageAndWriteOff = "bring back its latest data; failing that, save any writes that it took for them, and write the node off"
)

// Problems returns what is wrong with the fences.
func (s *Survey) Problems() (problems []protocol.Problem) {
	c := slotCheck{Survey: s, moving: s.Before.Moving(), movingAfter: s.After.Moving(), left: map[int]uint64{}}
	owned := s.ownership()
	var usable []NodeState
	for _, state := range s.Nodes {
		if p, found := s.problemOfNode(state, owned(s.Before.Table, state.ID)); found {
			if problems = append(problems, p); p.Kind != protocol.KindRewound || state.Err != nil {
				continue
			}
		}
		if state.Err == nil {
			usable = append(usable, state)
			c.noteDepartures(state)
		}
	}
	for _, state := range usable {
		problems = append(problems, c.problemsOfSlots(state, owned(state.Table, state.ID))...)
	}
	return problems
}

// ownership returns a way to list a node's slots. Each move surveys its two nodes,
// and must not pay for sorting out those of a thousand.
func (s *Survey) ownership() func(*keyspace.Table, string) []int {
	if len(s.Nodes) <= 2 {
		return (*keyspace.Table).OwnedBy
	}
	owned := map[*keyspace.Table]map[string][]int{}
	return func(t *keyspace.Table, id string) []int {
		if owned[t] == nil {
			owned[t] = t.Owned()
		}
		return owned[t][id]
	}
}

func (s *Survey) problemOfNode(node NodeState, owned []int) (p protocol.Problem, found bool) {
	p = protocol.Problem{Node: node.ID, Slots: owned, Cure: RestoreOrWriteOff, Remedy: protocol.RemedyWriteOff, Err: node.Err}
	if node.Err != nil {
		p.Detail = detailOf(node.Err)
	}
	switch latest := node.Fences.Latest(); {
	case errors.Is(node.Err, protocol.ErrScheme):
		p.Kind, p.Cure, p.Remedy = protocol.KindForeign, "correct its address, or give it an empty store", protocol.RemedyReaddress
	case errors.Is(node.Err, protocol.ErrNeedsUpgrade):
		p.Kind, p.Cure, p.Remedy = protocol.KindUnready, "upgrade it; a node that is to join must be emptied instead", protocol.RemedyUpgrade
	case errors.Is(node.Err, protocol.ErrFenced):
		// Having missed a cut is no fault in a node that was away.
		p.Kind, p.Detail = protocol.KindRewound, "it has not followed the latest cut: "+p.Detail
		return p, len(owned) > 0 || slices.ContainsFunc(s.Before.Moves, func(m topology.Move) bool { return m.From == node.ID || m.To == node.ID })
	case errors.Is(node.Err, protocol.ErrUnprepared) && len(owned) > 0:
		p.Kind = protocol.KindEmptied
	case errors.Is(node.Err, protocol.ErrUnprepared):
		p.Kind, p.Cure, p.Remedy = protocol.KindUnready, "set it up", protocol.RemedyOf(node.Err)
	case node.Err != nil:
		p.Kind, p.Cure, p.Remedy = protocol.KindUnreachable, "start it, or correct its address", protocol.RemedyOf(node.Err)
		if p.Remedy == "" && len(owned) > 0 { // one that owns nothing may be no member yet
			p.Remedy = protocol.RemedyReaddress
		}
		if !errors.Is(node.Err, protocol.ErrUnreachable) {
			p.Err = errors.Join(protocol.ErrUnreachable, node.Err)
		}
	case latest > s.After.Version:
		slot := node.Fences.Slots[slices.IndexFunc(node.Fences.List, func(f protocol.Fence) bool { return f.Epoch == latest })]
		p.Kind, p.Slots, p.Remedy = protocol.KindForeign, nil, protocol.RemedyReaddress
		p.Detail = fmt.Sprintf("slot %d is %v, but the topology is at version %d", slot, node.Fences.At(slot), s.After.Version)
		p.Cure = "correct its address if the store is another cluster's, or else bring back the latest topology, or rebuild it"
	case latest == 0 && len(owned) > 0 && s.Before.Unfenced():
		p.Kind, p.Detail = protocol.KindUnready, "it has no fences, and the cluster's initialisation has not finished"
		p.Cure, p.Remedy = "initialise the cluster again", protocol.RemedyInit
	case latest == 0 && len(owned) > 0:
		p.Kind, p.Detail = protocol.KindEmptied, "it has no fences, and so has lost its data"
	case latest > 0 && latest < s.Before.FencedAt(node.ID):
		p = Rewound(node.ID, latest, s.Before)
	default:
		return p, false
	}
	return p, true
}

// Rewound is the problem of a node whose latest fence is older than one that it is known to have had.
func Rewound(id string, latest uint64, c *cluster.State) protocol.Problem {
	return protocol.Problem{
		Kind: protocol.KindRewound, Node: id, Cure: RestoreOrWriteOff, Remedy: protocol.RemedyWriteOff,
		Detail: fmt.Sprintf("its latest fence is of epoch %d, but it had one of epoch %d", latest, c.FencedAt(id)),
	}
}

// A slotCheck compares fences with the topology, slot by slot.
type slotCheck struct {
	*Survey
	moving, movingAfter map[int]*topology.Move
	left                map[int]uint64 // by slot, the latest epoch at which any node gave it up
}

func (c slotCheck) noteDepartures(node NodeState) {
	for i, f := range node.Fences.List {
		if slot := node.Fences.Slots[i]; f.State == protocol.Gone && f.Epoch <= c.Before.Version {
			c.left[slot] = max(c.left[slot], f.Epoch)
		}
	}
}

// A fault is one way for a slot's fence to be wrong.
type fault struct {
	kind         protocol.ProblemKind
	detail, cure string
}

var (
	unserved    = fault{protocol.KindNoOwner, "it owns them but does not serve them", RestoreOrWriteOff}
	outdated    = fault{protocol.KindRewound, "it serves them as they were before their last move", RestoreOrWriteOff}
	secondOwner = fault{protocol.KindTwoOwners, "it serves them but does not own them, and takes the writes of stale clients", SalvageAndWriteOff}
	leftover    = fault{protocol.KindRewound, "it is still in a move of them that has ended", SalvageAndWriteOff}
	lostCopy    = fault{protocol.KindNoOwner, "it has lost the copy that a move gave it; the source keeps its own", RestoreOrWriteOff}
	noFault     fault
)

func (c slotCheck) problemsOfSlots(node NodeState, owned []int) (problems []protocol.Problem) {
	index := map[fault]int{}
	for _, slot := range cluster.Union(node.Fences.Slots, owned) {
		f := node.Fences.At(slot)
		found := c.faultOf(node, slot, f)
		if found == noFault {
			continue
		}
		i, seen := index[found]
		if !seen {
			i, index[found] = len(problems), len(problems)
			problems = append(problems, protocol.Problem{
				Kind: found.kind, Node: node.ID, Cure: found.cure, Remedy: protocol.RemedyWriteOff, Detail: fmt.Sprintf("%s (slot %d is %v)", found.detail, slot, f),
			})
		}
		problems[i].Slots = append(problems[i].Slots, slot)
	}
	return problems
}

func (c slotCheck) faultOf(node NodeState, slot int, f protocol.Fence) fault {
	owner := node.Table.Owner(slot)
	if owner == "" || f.Epoch > c.Before.Version {
		return noFault
	}
	move, later := c.moving[slot], c.movingAfter[slot]
	if c.Before.Table.Owner(slot) != c.After.Table.Owner(slot) || move != nil && (later == nil || later.Epoch != move.Epoch || later.Phase != move.Phase) {
		return noFault
	}
	if move != nil && (node.ID == move.From || node.ID == move.To) {
		return faultInMove(node.ID == owner, *move, f)
	}
	switch {
	case node.ID != owner && f.State.Admits():
		return secondOwner
	case node.ID != owner && !f.Vacant():
		return leftover
	case node.ID != owner:
		return noFault
	case f.State != protocol.Serving:
		return unserved
	case f.Epoch+1 < c.left[slot]: // +1, since a quarantine has its move's epoch plus one, and a later move has more
		return outdated
	}
	return noFault
}

func faultInMove(owns bool, move topology.Move, f protocol.Fence) fault {
	switch committed := move.Phase == topology.Committed; {
	case !owns && f.State.Admits():
		return secondOwner
	case !owns && f.Epoch > move.Epoch && !f.Vacant():
		return leftover
	case !owns:
		return noFault
	case committed && (f.Epoch < move.Epoch || f.Vacant()):
		return lostCopy
	case !committed && f.State != protocol.Serving && (f.Epoch < move.Epoch || f.Vacant()):
		return unserved
	}
	return noFault
}

// Refuses reports whether the owner of a move's slots was seen to refuse them.
func (s *Survey) Refuses(move topology.Move) bool {
	owner, _ := cluster.Sides(move)
	return slices.ContainsFunc(s.Nodes, func(node NodeState) bool {
		return node.ID == owner && node.Err == nil && !node.Fences.At(move.Slots[0]).State.Admits()
	})
}
