package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/topology"
)

// glance is how long to wait for a node that the work at hand can do without.
const glance = 2 * time.Second

// A survey is the fences of some nodes, read between two versions of the
// topology. It judges only what both agree on, so a live mover misleads nobody.
type survey struct {
	before, after *cluster
	sights        []sight
}

// A sight is one node's part of a survey.
type sight struct {
	id     string
	node   *node           // nil if it would not open
	table  *keyspace.Table // by which the fences are numbered
	fences fenceList
	err    error
}

// survey gives each node the same time, whatever the others do. c is the
// cluster as it was before the call.
func (m *Mover) survey(ctx context.Context, c *cluster, members []sharding.Node, limit time.Duration) (*survey, error) {
	for {
		s := &survey{before: c, sights: make([]sight, len(members))}
		err := independently(members, func(i int, member sharding.Node) error {
			s.sights[i] = m.look(ctx, c, member, limit)
			return nil
		})
		if err != nil {
			return nil, err
		}
		if s.after, err = m.load(ctx); err != nil || s.after.table.Scheme() == c.table.Scheme() {
			return s, err
		}
		c = s.after
	}
}

func (m *Mover) look(ctx context.Context, c *cluster, member sharding.Node, limit time.Duration) sight {
	s := sight{id: member.ID}
	s.err = within(ctx, limit, func(ctx context.Context) (err error) {
		if s.node, err = m.node(ctx, member); err != nil {
			return err
		}
		// During a cut a store has either scheme, and may change between two calls.
		for _, s.table = range []*keyspace.Table{c.table, c.before, c.table} {
			if s.fences, err = s.node.fences(ctx, keyspaceOf(s.table)); c.before == nil || !errors.Is(err, ErrFenced) {
				break
			}
		}
		return err
	})
	return s
}

const (
	restoreOrWriteOff  = "bring back its data or correct its address; failing that, write the node off, which accepts the loss"
	salvageAndWriteOff = "bring back its latest data; failing that, save any writes that it took for them, and write the node off"
)

// problems returns what is wrong with the fences.
func (s *survey) problems() (problems []Problem) {
	j := judge{survey: s, moving: s.before.moving(), movingAfter: s.after.moving(), left: map[int]uint64{}}
	owned := s.ownership()
	var usable []sight
	for _, sight := range s.sights {
		if p, found := s.problemOfNode(sight, owned(s.before.table, sight.id)); found {
			if problems = append(problems, p); p.Kind != KindRewound || sight.err != nil {
				continue
			}
		}
		if sight.err == nil {
			usable = append(usable, sight)
			j.noteDepartures(sight)
		}
	}
	for _, sight := range usable {
		problems = append(problems, j.problemsOfSlots(sight, owned(sight.table, sight.id))...)
	}
	return problems
}

// ownership returns a way to list a node's slots. Each move surveys its two nodes,
// and must not pay for sorting out those of a thousand.
func (s *survey) ownership() func(*keyspace.Table, string) []int {
	if len(s.sights) <= 2 {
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

func (s *survey) problemOfNode(v sight, owned []int) (p Problem, found bool) {
	p = Problem{Node: v.id, Slots: owned, Cure: restoreOrWriteOff, Remedy: RemedyWriteOff, Err: v.err}
	if v.err != nil {
		p.Detail = detailOf(v.err)
	}
	switch latest := v.fences.latest(); {
	case errors.Is(v.err, ErrScheme):
		p.Kind, p.Cure, p.Remedy = KindForeign, "correct its address, or give it an empty store", RemedyReaddress
	case errors.Is(v.err, ErrNeedsUpgrade):
		p.Kind, p.Cure, p.Remedy = KindUnready, "upgrade it; a node that is to join must be emptied instead", RemedyUpgrade
	case errors.Is(v.err, ErrFenced):
		// Having missed a cut is no fault in a node that was away.
		p.Kind, p.Detail = KindRewound, "it has not followed the latest cut: "+p.Detail
		return p, len(owned) > 0 || slices.ContainsFunc(s.before.Moves, func(m topology.Move) bool { return m.From == v.id || m.To == v.id })
	case errors.Is(v.err, ErrUnprepared) && len(owned) > 0:
		p.Kind = KindEmptied
	case errors.Is(v.err, ErrUnprepared):
		p.Kind, p.Cure, p.Remedy = KindUnready, "set it up", RemedyOf(v.err)
	case v.err != nil:
		p.Kind, p.Cure, p.Remedy = KindUnreachable, "start it, or correct its address", RemedyOf(v.err)
		if p.Remedy == "" && len(owned) > 0 { // one that owns nothing may be no member yet
			p.Remedy = RemedyReaddress
		}
		if !errors.Is(v.err, ErrUnreachable) {
			p.Err = errors.Join(ErrUnreachable, v.err)
		}
	case latest > s.after.Version:
		slot := v.fences.slots[slices.IndexFunc(v.fences.fences, func(f Fence) bool { return f.Epoch == latest })]
		p.Kind, p.Slots, p.Remedy = KindForeign, nil, RemedyReaddress
		p.Detail = fmt.Sprintf("slot %d is %v, but the topology is at version %d", slot, v.fences.at(slot), s.after.Version)
		p.Cure = "correct its address if the store is another cluster's, or else bring back the latest topology"
	case latest == 0 && len(owned) > 0 && s.before.unfenced():
		p.Kind, p.Detail = KindUnready, "it has no fences, and the cluster's initialisation has not finished"
		p.Cure, p.Remedy = "initialise the cluster again", RemedyInit
	case latest == 0 && len(owned) > 0:
		p.Kind, p.Detail = KindEmptied, "it has no fences, and so has lost its data"
	case latest > 0 && latest < s.before.fencedAt(v.id):
		p = forgetful(v.id, latest, s.before)
	default:
		return p, false
	}
	return p, true
}

func forgetful(id string, latest uint64, c *cluster) Problem {
	return Problem{
		Kind: KindRewound, Node: id, Cure: restoreOrWriteOff, Remedy: RemedyWriteOff,
		Detail: fmt.Sprintf("its latest fence is of epoch %d, but it had one of epoch %d", latest, c.fencedAt(id)),
	}
}

// A judge compares fences with the topology, slot by slot.
type judge struct {
	*survey
	moving, movingAfter map[int]*topology.Move
	left                map[int]uint64 // by slot, the latest epoch at which any node gave it up
}

func (j judge) noteDepartures(v sight) {
	for i, f := range v.fences.fences {
		if slot := v.fences.slots[i]; f.State == Gone && f.Epoch <= j.before.Version {
			j.left[slot] = max(j.left[slot], f.Epoch)
		}
	}
}

// A fault is one way for a slot's fence to be wrong.
type fault struct {
	kind         ProblemKind
	detail, cure string
}

var (
	unserved  = fault{KindNoOwner, "it owns them but does not serve them", restoreOrWriteOff}
	outdated  = fault{KindRewound, "it serves them as they were before their last move", restoreOrWriteOff}
	usurped   = fault{KindTwoOwners, "it serves them but does not own them, and takes the writes of stale clients", salvageAndWriteOff}
	leftover  = fault{KindRewound, "it is still in a move of them that has ended", salvageAndWriteOff}
	lostCopy  = fault{KindNoOwner, "it has lost the copy that a move gave it; the source keeps its own", restoreOrWriteOff}
	faultless fault
)

func (j judge) problemsOfSlots(v sight, owned []int) (problems []Problem) {
	index := map[fault]int{}
	for _, slot := range sortedUnion(v.fences.slots, owned) {
		f := v.fences.at(slot)
		found := j.faultOf(v, slot, f)
		if found == faultless {
			continue
		}
		i, seen := index[found]
		if !seen {
			i, index[found] = len(problems), len(problems)
			problems = append(problems, Problem{
				Kind: found.kind, Node: v.id, Cure: found.cure, Remedy: RemedyWriteOff, Detail: fmt.Sprintf("%s (slot %d is %v)", found.detail, slot, f),
			})
		}
		problems[i].Slots = append(problems[i].Slots, slot)
	}
	return problems
}

func (j judge) faultOf(v sight, slot int, f Fence) fault {
	owner := v.table.Owner(slot)
	if owner == "" || f.Epoch > j.before.Version {
		return faultless
	}
	move, later := j.moving[slot], j.movingAfter[slot]
	if j.before.table.Owner(slot) != j.after.table.Owner(slot) || move != nil && (later == nil || later.Epoch != move.Epoch || later.Phase != move.Phase) {
		return faultless
	}
	if move != nil && (v.id == move.From || v.id == move.To) {
		return faultInMove(v.id == owner, *move, f)
	}
	switch {
	case v.id != owner && f.State.Admits():
		return usurped
	case v.id != owner && !f.vacant():
		return leftover
	case v.id != owner:
		return faultless
	case f.State != Serving:
		return unserved
	case f.Epoch+1 < j.left[slot]: // a quarantine is one above its move, and two moves are further apart
		return outdated
	}
	return faultless
}

func faultInMove(owns bool, move topology.Move, f Fence) fault {
	switch committed := move.Phase == topology.Committed; {
	case !owns && f.State.Admits():
		return usurped
	case !owns && f.Epoch > move.Epoch && !f.vacant():
		return leftover
	case !owns:
		return faultless
	case committed && (f.Epoch < move.Epoch || f.vacant()):
		return lostCopy
	case !committed && f.State != Serving && (f.Epoch < move.Epoch || f.vacant()):
		return unserved
	}
	return faultless
}

// requireSound fails unless the members' fences agree with the topology.
func (m *Mover) requireSound(ctx context.Context, c *cluster, members []sharding.Node) error {
	s, err := m.survey(ctx, c, c.present(members), m.cfg.CallTimeout)
	if err != nil {
		return err
	}
	return m.refuse(s.problems())
}

// requireNoContradiction fails if one of the members answers, and has the wrong fences.
func (m *Mover) requireNoContradiction(ctx context.Context, c *cluster, members []sharding.Node) error {
	if len(members) == 0 {
		return nil
	}
	s, err := m.survey(ctx, c, c.present(members), glance)
	if err != nil {
		return err
	}
	problems := s.problems()
	for i, p := range problems {
		problems[i].Warning = p.Warning || p.Kind == KindUnreachable
	}
	return m.refuse(problems)
}
