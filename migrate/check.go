package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/topology"
)

// Check compares the topology with every store, and returns all the problems
// that it finds. Given a plan, which may be nil, it also returns what is in that
// plan's way. It changes nothing, and is safe while a mover is at work.
//
// The error is for a topology that cannot be read or a plan that cannot be
// used. A node that cannot be reached is a problem.
func (m *Mover) Check(ctx context.Context, plan *sharding.Plan) ([]Problem, error) {
	return m.check(ctx, plan, false)
}

// Verify is [Mover.Check] with no plan, and also reads every key, to find rows
// that are anywhere but on their owner. It passes over slots that move meanwhile.
func (m *Mover) Verify(ctx context.Context) ([]Problem, error) { return m.check(ctx, nil, true) }

func (m *Mover) check(ctx context.Context, plan *sharding.Plan, thorough bool) ([]Problem, error) {
	c, err := m.load(ctx)
	if err != nil {
		return nil, err
	}
	v := &voyage{cluster: c, joined: c.table}
	if plan != nil {
		route, err := newRoute(plan)
		if err != nil {
			return nil, err
		}
		if v, err = newVoyage(c, route); err != nil {
			return nil, err
		}
	}
	problems, err := m.examine(ctx, v, v.joined.Layout().Nodes(), thorough)
	if err != nil || !c.busy() {
		return problems, err
	}
	mover, err := m.watchMover(ctx, glance)
	if err != nil {
		return nil, err
	}
	now, err := m.load(ctx)
	if err != nil {
		return nil, err
	}
	return append(problems, stuck(c, now, mover)...), nil
}

// A voyage is a cluster with what a plan, if there is one, will do to it.
type voyage struct {
	*cluster
	remainder
	joined   *keyspace.Table // with the plan's new and edited nodes
	involved []sharding.Node
	imminent bool // it is about to be run
}

func newVoyage(c *cluster, r route) (v *voyage, err error) {
	v = &voyage{cluster: c}
	if v.remainder, err = r.remaining(c.table); err != nil {
		return nil, err
	}
	if v.joined, err = r.joined(c.table); err != nil {
		return nil, err
	}
	moves := map[string]bool{}
	for _, move := range v.pairs {
		moves[move.From], moves[move.To] = true, true
	}
	known := c.table.Members()
	for _, member := range v.joined.Layout().Nodes() {
		if old, existed := known[member.ID]; v.cuts || moves[member.ID] || !existed || old.Addr != member.Addr {
			v.involved = append(v.involved, member)
		}
	}
	return v, nil
}

// examine returns the problems of some nodes' fences, and those that their stores find.
func (m *Mover) examine(ctx context.Context, v *voyage, members []sharding.Node, thorough bool) ([]Problem, error) {
	s, err := m.survey(ctx, v.cluster, members, m.cfg.CallTimeout)
	if err != nil {
		return nil, err
	}
	if s.before != v.cluster && len(v.pairs) > 0 {
		return nil, errOvertaken
	}
	problems := s.problems()
	e := examination{mover: m, voyage: v, survey: s, thorough: thorough, owned: s.before.table.Owned(), pairs: map[string][]topology.Move{}, stores: map[string]Store{}}
	for _, move := range v.pairs {
		e.pairs[move.From], e.pairs[move.To] = append(e.pairs[move.From], move), append(e.pairs[move.To], move)
	}
	for _, sight := range s.sights {
		if sight.node != nil {
			e.stores[sight.id] = sight.node.store
		}
	}
	findings := make([]Findings, len(s.sights))
	err = independently(s.sights, func(i int, sight sight) error {
		findings[i] = e.node(ctx, sight)
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	for _, found := range findings {
		problems = append(problems, found.Problems...)
	}
	return append(problems, divergences(s.sights, findings)...), nil
}

type examination struct {
	mover    *Mover
	voyage   *voyage
	pairs    map[string][]topology.Move // by each of their two nodes
	survey   *survey
	thorough bool
	owned    map[string][]int
	stores   map[string]Store
}

func (e examination) node(ctx context.Context, v sight) (found Findings) {
	if v.node == nil || errors.Is(v.err, ErrUnreachable) || errors.Is(v.err, ErrScheme) {
		return found
	}
	in := Inspection{Keyspace: keyspaceOf(v.table), Owned: e.owned[v.id], Thorough: e.thorough, Brief: e.voyage.imminent}
	if e.survey.before.cut() != nil { // rows may bear either slot
		in.Thorough = false
	}
	if v.table != e.survey.before.table {
		in.Owned = v.table.OwnedBy(v.id)
	}
	var arriving []int
	for _, move := range e.pairs[v.id] {
		if move.From == v.id {
			in.Leaving = append(in.Leaving, Departure{move.Slots, move.To, e.stores[move.To]})
		} else {
			in.Arriving, arriving = append(in.Arriving, Departure{move.Slots, move.From, e.stores[move.From]}), append(arriving, move.Slots...)
		}
	}
	unopened := func(d Departure) bool { return d.Store == nil }
	in.Leaving, in.Arriving = slices.DeleteFunc(in.Leaving, unopened), slices.DeleteFunc(in.Arriving, unopened)

	var err error
	if v.node.inspector != nil {
		err = v.node.failure("inspecting", retry(ctx, func() (err error) {
			found, err = e.inspect(ctx, v.node, in)
			return err
		}))
	}
	// What the store has found may well be why it cannot list its keys.
	if err == nil && v.err == nil && all(found.Problems, func(p Problem) bool { return p.Warning || e.thorough && p.Kind != KindUnready }) {
		var strays []Problem
		strays, err = e.strays(ctx, v, sortedUnion(arriving))
		found.Problems = append(found.Problems, strays...)
	}
	if err != nil && v.err == nil {
		kind := KindUnready
		if errors.Is(err, ErrUnreachable) {
			kind = KindUnreachable
		}
		found.Problems = append(found.Problems, Problem{Kind: kind, Detail: detailOf(err), Cure: "mend that, and check again", Remedy: RemedyOf(err), Err: err})
	}
	for i := range found.Problems {
		found.Problems[i].Node = cmp.Or(found.Problems[i].Node, v.id)
	}
	return found
}

func (e examination) inspect(ctx context.Context, n *node, in Inspection) (found Findings, err error) {
	if e.thorough {
		return n.inspector.Inspect(ctx, in)
	}
	err = within(ctx, n.batchTimeout(), func(ctx context.Context) (err error) {
		found, err = n.inspector.Inspect(ctx, in)
		return err
	})
	return found, err
}

// strays looks for rows of other nodes' slots: in those that are to arrive,
// where an abort would purge them, or else everywhere.
func (e examination) strays(ctx context.Context, v sight, slots []int) ([]Problem, error) {
	if e.thorough {
		slots = sortedUnion(v.table.Slots())
	}
	moving := e.survey.before.moving()
	slots = slices.DeleteFunc(slots, func(slot int) bool { return moving[slot] != nil })
	if len(slots) == 0 {
		return nil, nil
	}
	const enough = 10_000
	strays := map[int]string{} // a key of each slot
	scope := Scope{Keyspace: keyspaceOf(v.table), Slots: slots}
	note := func(keys []string) error {
		for _, key := range keys {
			if slot := v.table.Slot(key); v.table.Owner(slot) != v.id && len(strays) < enough {
				strays[slot] = key
			}
		}
		return ctx.Err()
	}
	err := retry(ctx, func() error { return v.node.keys(ctx, scope, note) })
	if err != nil || len(strays) == 0 {
		return nil, err
	}
	// A move that began meanwhile has left its mark on the fences.
	fences, err := v.node.fences(ctx, scope.Keyspace)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(strays, func(slot int, _ string) bool {
		return moving[slot] != nil || fences.at(slot).Epoch > e.survey.before.Version
	})
	if slots = slices.Sorted(maps.Keys(strays)); len(slots) == 0 {
		return nil, nil
	}
	return []Problem{{
		Kind: KindMisplaced, Slots: slots,
		Detail: fmt.Sprintf("it already holds rows of slots that it does not own, such as key %.80q, whose owner is %q", strays[slots[0]], v.table.Owner(slots[0])),
		Cure:   "copy to the owner any that are wanted, and delete them here",
	}}, nil
}

// divergences compares what the nodes should share.
func divergences(sights []sight, findings []Findings) (problems []Problem) {
	names := map[string]bool{}
	for _, found := range findings {
		for name := range found.Shared {
			names[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		camps := map[string][]string{} // by digest
		for i, found := range findings {
			if found.Shared != nil {
				camps[found.Shared[name]] = append(camps[found.Shared[name]], fmt.Sprintf("%q", sights[i].id))
			}
		}
		if len(camps) == 1 {
			continue
		}
		var lists []string
		for _, ids := range camps {
			lists = append(lists, strings.Join(ids, ", "))
		}
		slices.Sort(lists)
		problems = append(problems, Problem{
			Kind: KindDiverged, Detail: fmt.Sprintf("%s is one way on %s", name, strings.Join(lists, "; another on ")),
			Cure: "finish the change that reached only some nodes, or copy it from a node that is right", Remedy: RemedyCopyReference,
		})
	}
	return problems
}

// stuck returns what was under way both before and after a mover was watched, if none is alive.
func stuck(before, after *cluster, mover *MoverStatus) (problems []Problem) {
	if mover != nil && mover.Alive {
		return nil
	}
	p := Problem{Kind: KindStuck, Cure: "resume the plan, or recover", Remedy: RemedyResume}
	why := "has no live mover"
	if mover == nil {
		why = "has no mover that is known to be alive"
	}
	for _, move := range after.Moves {
		if before.move(move) != nil {
			p.Node, p.Slots, p.Detail = move.From, sortedUnion(move.Slots), fmt.Sprintf("%s is %s, and %s", describe(move), move.Phase, why)
			problems = append(problems, p)
		}
	}
	if cut := after.cut(); cut != nil && before.cut() != nil && before.cut().Epoch == cut.Epoch {
		p.Detail = fmt.Sprintf("cut %d %s", cut.Epoch, why)
		problems = append(problems, p)
	}
	return problems
}
