package migrate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate/internal/planning"
)

// A Preview is what is left for a plan to do.
type Preview struct {
	Transfers     []Transfer       // one for each pair of nodes, in order
	Before, After map[string]Share // by node, for the present members and the plan's
	Cuts          bool             // it changes pins, ranges or the slot count
	Measured      bool             // rows and bytes are estimates, rather than zero
	// Problems are those of [Mover.Check]. Each that would not stop a run is a warning.
	Problems []Problem
}

// A Share is a part of a cluster's data.
type Share struct {
	Slots int   `json:"slots"`
	Rows  int64 `json:"rows"`
	Bytes int64 `json:"bytes"`
}

// A Transfer is all that goes from one node to another.
type Transfer struct {
	From string `json:"from"`
	To   string `json:"to"`
	Share
}

// Preview tells what [Mover.Run] would move, and what is in its way. It changes
// nothing. A slot or range that the plan divides is taken to be divided evenly.
func (m *Mover) Preview(ctx context.Context, plan *sharding.Plan) (p Preview, err error) {
	r, err := planning.New(plan)
	if err != nil {
		return p, err
	}
	c, err := m.fleet.Load(ctx)
	if err != nil {
		return p, err
	}
	work, err := remainingWorkOf(c, r)
	if err != nil {
		return p, err
	}
	if p.Problems, err = m.Check(ctx, plan); err != nil {
		return p, err
	}
	for i, problem := range p.Problems {
		involved := slices.ContainsFunc(work.involved, func(n sharding.Node) bool { return n.ID == problem.Node })
		p.Problems[i].Warning = problem.Warning || problem.Kind == KindStuck || !involved
	}
	var usage Measurement
	if !slices.ContainsFunc(p.Problems, func(p Problem) bool { return p.Kind == KindUnreachable }) {
		usage, err = m.measureAll(ctx, 100, true)
		p.Measured = err == nil
	}
	p.Cuts = work.Cuts
	return p, errors.Join(ctx.Err(), p.count(c.Table, r.To, usage.Usage))
}

func (p *Preview) count(current, to *keyspace.Table, usage Usage) error {
	start, err := current.Refine(to)
	if err != nil {
		return err
	}
	goal, err := to.Refine(current)
	if err != nil {
		return err
	}
	p.Before, p.After = slotsByNode(current), slotsByNode(to)
	pairs := map[[2]string]Share{}
	for partition, piece := range pieces(start, current, usage) {
		pair := [2]string{start.Leader(partition), goal.Leader(partition)}
		p.Before[pair[0]], p.After[pair[1]] = p.Before[pair[0]].plus(piece), p.After[pair[1]].plus(piece)
		if piece.Slots = 1; pair[0] != pair[1] {
			pairs[pair] = pairs[pair].plus(piece)
		}
	}
	for _, pair := range slices.SortedFunc(maps.Keys(pairs), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		p.Transfers = append(p.Transfers, Transfer{pair[0], pair[1], pairs[pair]})
	}
	return nil
}

func (s Share) plus(other Share) Share {
	return Share{s.Slots + other.Slots, s.Rows + other.Rows, s.Bytes + other.Bytes}
}

func slotsByNode(t *keyspace.Table) map[string]Share {
	shares, owned := map[string]Share{}, t.Owned()
	for id := range t.Members() {
		shares[id] = Share{Slots: len(owned[id])}
	}
	return shares
}

// pieces returns the rows and bytes of each partition of fine, from the usage of current.
func pieces(fine, current *keyspace.Table, usage Usage) []Share {
	left, takers := make([]Share, current.Len()), make([]int64, current.Len())
	for _, slot := range usage.Slots {
		if slot.Slot < len(left) { // it may have been measured after a cut
			left[slot.Slot] = Share{Rows: slot.Rows, Bytes: slot.Bytes}
		}
	}
	origins := fine.Origins(current)
	shares := make([]Share, len(origins))
	take := func(partition int, most Share) {
		from := &left[origins[partition]]
		shares[partition] = Share{Rows: min(most.Rows, from.Rows), Bytes: min(most.Bytes, from.Bytes)}
		*from = from.plus(Share{Rows: -shares[partition].Rows, Bytes: -shares[partition].Bytes})
	}
	for _, slot := range origins[:fine.Bases()] {
		takers[slot]++
	}

	// A new pin has what its keys were seen to have, or else no more than the least that was listed.
	listed, least := map[int]Share{}, Share{}
	for _, key := range usage.Largest {
		least = Share{Rows: key.Rows, Bytes: key.Bytes}
		listed[fine.Slot(key.Key)] = listed[fine.Slot(key.Key)].plus(least)
	}
	for partition := fine.Bases(); partition < len(origins); partition++ {
		if slot := origins[partition]; takers[slot] == 0 {
			take(partition, left[slot])
		} else {
			take(partition, cmp.Or(listed[partition], least))
		}
	}
	for partition, slot := range origins[:fine.Bases()] {
		take(partition, Share{Rows: left[slot].Rows / takers[slot], Bytes: left[slot].Bytes / takers[slot]})
		takers[slot]--
	}
	return shares
}
