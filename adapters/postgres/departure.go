package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

// findFilled spares planning the other searches for tables that are empty, as most may be.
func (i *inspector) findFilled(ctx context.Context) error {
	var probes []probe
	for _, r := range i.ofKind(Sharded) {
		if (i.Thorough || len(i.Leaving) > 0) && r.readable() && r.has(r.key) {
			probes = append(probes, probe{`SELECT '{}'::text[] FROM ` + r.String(), func([]string) { r.filled = true }})
		}
	}
	return search{probes: probes}.run(ctx, i.tx)
}

// movable reports whether a table has rows that can be picked by their slots.
func (r *relation) movable() bool { return r.filled && r.has(slotColumn) }

func (i *inspector) checkDepartures(ctx context.Context) error {
	var leaving []int
	targets := map[string]migrate.Departure{}
	for _, d := range i.Leaving {
		leaving = append(leaving, d.Slots...)
		d.Slots = slices.Concat(targets[d.Node].Slots, d.Slots)
		targets[d.Node] = d
	}
	if len(leaving) == 0 {
		return nil
	}
	with, probes := i.findStranded()
	finished, err := search{probes: probes, slots: leaving, with: with}.attempt(ctx, i.tx)
	if err != nil {
		return err
	}
	if !finished { // and no later check would notice
		i.refuse(migrate.KindUndeclared, "there was no time to search the undeclared tables for the keys that are to move", "declare them")
	}
	if err := i.foresee(ctx, i.tx, search{probes: i.findCrossings(true), slots: leaving}); err != nil {
		return err
	}
	for _, node := range slices.Sorted(maps.Keys(targets)) {
		target, ours := targets[node].Store.(*Store)
		if !ours { // then Import refuses what it cannot take
			continue
		}
		err = target.transact(ctx, reading, func(tx pgx.Tx) error { return i.checkTarget(ctx, targets[node], tx) })
		if err != nil {
			return fmt.Errorf("comparing with node %q: %w", node, err)
		}
	}
	for _, s := range i.stranded {
		if s.copies < len(targets) {
			i.problems = append(i.problems, s.problem)
		}
	}
	return nil
}

// foresee searches for what the move would also notice, but later.
func (i *inspector) foresee(ctx context.Context, tx pgx.Tx, s search) error {
	finished, err := s.attempt(ctx, tx)
	if err == nil && !finished {
		i.warn(migrate.KindSchema, "there was no time to check the rows that are to move against the constraints", "a move that finds a fault will abort")
	}
	return err
}

// findCrossings looks for a row that refers to a row of another key: among all
// rows, which is a warning, or where either is leaving.
func (i *inspector) findCrossings(leaving bool) (probes []probe) {
	for _, r := range i.ofKind(Sharded) {
		for f, parent := range i.parents(r) {
			if !r.filled || !parent.filled || f.Period || f.keepsKey(r, parent) {
				continue
			}
			query := fmt.Sprintf(`SELECT ARRAY[%[1]s, %[2]s] COLLATE "default" FROM %[3]s c JOIN %[4]s p ON %[5]s AND %[1]s <> %[2]s`,
				r.table().key("c."), parent.table().key("p."), f.From, parent, f.join())
			if leaving {
				if !r.movable() || !parent.movable() {
					continue
				}
				query += ` WHERE c.sharding_slot = ANY ($1) UNION ALL ` + query + ` WHERE p.sharding_slot = ANY ($1)`
			}
			probes = append(probes, probe{query, func(row []string) {
				i.report(!leaving && !i.planning, migrate.KindSchema,
					fmt.Sprintf("through %s, a row of %s with key %q refers to a row of %s with key %q", f.Name, r, row[0], parent, row[1]),
					"keep such rows under one key, or drop the constraint", f.drop())
			}})
		}
	}
	return probes
}

// checkTarget compares the source, and the rows that are leaving it, with where they are to go.
func (i *inspector) checkTarget(ctx context.Context, to migrate.Departure, there pgx.Tx) error {
	target, err := takeSurvey(ctx, there)
	if err != nil {
		return err
	}
	if name := target.ledger.missed(i.ledger); name != "" {
		i.warn(migrate.KindDiverged, fmt.Sprintf("node %q has no record of migration %q", to.Node, name), "unless it has had its effect, prepare an empty database instead")
	}
	if err := i.countCopies(ctx, target, there); err != nil {
		return err
	}
	i.problems = append(i.problems, i.rules.Compare(target.rules, to.Node)...)
	for _, r := range i.relations {
		other := target.byName[r.String()]
		switch digest, compared := i.digests[r.String()]; {
		case compared && digest != target.digests[r.String()]:
			i.refuse(migrate.KindDiverged, fmt.Sprintf("reference table %s has other rows on node %q, or is not declared there", r, to.Node),
				"declare it there, and copy its rows").Remedy = migrate.RemedyCopyReference
		case other == nil || r.kind != Sharded:
		case other.kind == Sharded && r.ordered != other.ordered:
			i.refuse(migrate.KindSchema, fmt.Sprintf("table %s has ordered keys on only one of this node and node %q", r, to.Node), "tear the new one down, and set it up again").Remedy = migrate.RemedyOrdered
		case r.Published && !other.Published:
			i.warn(migrate.KindSchema, fmt.Sprintf("table %s is published here and not on node %q, so subscribers will lose the rows that move", r, to.Node),
				"publish it there, and subscribe")
		}
	}
	var lookups search
	probes := slices.Concat(i.findRepeats(target, to.Node), i.findUnfit(target, to.Node), i.findParents(target, to.Node, &lookups))
	if err := i.foresee(ctx, i.tx, search{probes: probes, slots: to.Slots}); err != nil {
		return err
	}
	return i.foresee(ctx, there, lookups)
}

// findUnfit looks for old rows that a NOT VALID check lets stand, but not be inserted.
func (i *inspector) findUnfit(target survey, node string) (probes []probe) {
	for _, r := range i.relations {
		other := target.byName[r.String()]
		for _, c := range r.Unproven {
			if !r.movable() || other == nil || !slices.Contains(other.Unproven, c) {
				continue
			}
			query := fmt.Sprintf(`SELECT ARRAY[%s] COLLATE "default" FROM %s WHERE sharding_slot = ANY ($1) AND NOT (%s)`, r.table().key(""), r, c.Expression)
			probes = append(probes, probe{query, func(row []string) {
				i.refuse(migrate.KindSchema, fmt.Sprintf("a row of %s with key %q breaks %s, so node %q will not take it", r, row[0], c.Name, node),
					"mend such rows, or drop the constraint on every node", fmt.Sprintf(`ALTER TABLE %s DROP CONSTRAINT %s;`, r, quote(c.Name)))
			}})
		}
	}
	return probes
}

// findRepeats looks for an ID that the target's sequence has yet to give out.
func (i *inspector) findRepeats(target survey, node string) (probes []probe) {
	for _, c := range target.counters {
		for _, p := range target.ids(c) {
			other := target.byOID[p.Table]
			r := i.byName[other.String()]
			unique := slices.ContainsFunc(other.Indexes, func(x index) bool { return x.Unique && slices.Contains(x.Columns, p.Column) })
			if r == nil || !r.movable() || !r.column(p.Column).integer() || !unique || !c.Readable {
				continue
			}
			query := fmt.Sprintf(`SELECT ARRAY[%s::text] FROM %s WHERE sharding_slot = ANY ($1) AND %s`, quote(p.Column), r, c.willGive(quote(p.Column)))
			probes = append(probes, probe{query, func(row []string) {
				i.refuse(migrate.KindCollision, fmt.Sprintf("on node %q, sequence %s would later repeat %s in column %s of %s", node, c.Name, row[0], quote(p.Column), r), interleave).Remedy = migrate.RemedyInterleaveIDs
			}})
		}
		if at := slices.IndexFunc(i.counters, func(own *counter) bool { return own.Name == c.Name }); at >= 0 && target.makesIDs(c) && c.meets(i.counters[at]) {
			i.warn(migrate.KindCollision, fmt.Sprintf("sequence %s will give out the same IDs here and on node %q", c.Name, node), interleave).Remedy = migrate.RemedyInterleaveIDs
		}
	}
	return probes
}

// meets reports whether two ascending counters of one step will give out a common value.
func (c *counter) meets(other *counter) bool {
	return c.Readable && other.Readable && c.Step == other.Step && c.last%c.Step == other.last%c.Step && c.last < other.Max && other.last < c.Max
}

// findParents gathers the rows of unsharded tables that leaving rows refer to,
// for the target to look up. Past a limit, it is left to the move to notice.
func (i *inspector) findParents(target survey, node string, lookups *search) (probes []probe) {
	const limit = 100_000
	for _, other := range target.ofKind(Sharded) {
		for f, otherParent := range target.parents(other) {
			r, parent := i.byName[other.String()], i.byName[otherParent.String()]
			if r == nil || parent == nil || !r.movable() || f.Period || otherParent.kind == Sharded || parent.kind == Reference ||
				!parent.readable() || !otherParent.readable() || !r.hasAll(f.Columns) || !parent.hasAll(f.ParentColumns) || !f.Whole {
				continue
			}
			columns := list("", f.ParentColumns)
			types := joined(f.ParentColumns, ", ", func(name string) string { return quote(name) + " " + otherParent.column(name).Type })
			query := fmt.Sprintf(`SELECT ARRAY[json_agg(wanted)::text] FROM (SELECT %s FROM %s p
				WHERE EXISTS (SELECT FROM %s c WHERE c.sharding_slot = ANY ($1) AND %s) LIMIT %d) wanted HAVING count(*) > 0`, columns, parent, r, f.join(), limit)
			probes = append(probes, probe{query, func(row []string) {
				lookups.texts = append(lookups.texts, row[0])
				lookups.probes = append(lookups.probes, probe{
					fmt.Sprintf(`SELECT ARRAY[c::text] FROM json_to_recordset($2[%d]::json) c (%s) WHERE NOT EXISTS (SELECT FROM %s p WHERE %s)`,
						len(lookups.texts), types, parent, equal("c.", f.ParentColumns, "p.", f.ParentColumns)),
					func(row []string) {
						i.refuse(migrate.KindSchema, fmt.Sprintf("through %s, rows of %s refer to %s in %s, which node %q lacks", f.Name, r, row[0], parent, node),
							fmt.Sprintf("declare %s a reference table, and copy its rows", parent)).Remedy = migrate.RemedyCopyReference
					},
				})
			}})
		}
	}
	return probes
}

func (r *relation) hasAll(columns []string) bool {
	return !slices.ContainsFunc(columns, func(name string) bool { return !r.has(name) })
}
