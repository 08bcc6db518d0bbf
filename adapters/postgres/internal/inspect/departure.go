package inspect

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// findFilled spares planning the other searches for tables that are empty, as most may be.
func (i *inspector) findFilled(ctx context.Context) error {
	var probes []pgdb.Probe
	for _, r := range i.OfKind(sqlschema.Sharded) {
		if (i.Thorough || len(i.Leaving) > 0) && r.Readable() && r.Has(r.Key) {
			probes = append(probes, pgdb.Probe{Query: `SELECT '{}'::text[] FROM ` + r.String(), Found: func([]string) { r.Filled = true }})
		}
	}
	return pgdb.Search{Probes: probes}.Run(ctx, i.tx)
}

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
	finished, err := pgdb.Search{Probes: probes, Slots: leaving, With: with}.Attempt(ctx, i.tx)
	if err != nil {
		return err
	}
	if !finished { // and no later check would notice
		i.refuse(migrate.KindUndeclared, "there was no time to search the undeclared tables for the keys that are to move", "declare them")
	}
	if err := i.precheck(ctx, i.tx, pgdb.Search{Probes: i.findCrossings(true), Slots: leaving}); err != nil {
		return err
	}
	for _, node := range slices.Sorted(maps.Keys(targets)) {
		target := i.dbOf(targets[node].Store)
		if target == nil { // then Import refuses what it cannot take
			continue
		}
		err = target.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error { return i.checkTarget(ctx, targets[node], tx) })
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

// precheck searches for what the move would also notice, but later.
func (i *inspector) precheck(ctx context.Context, tx pgx.Tx, s pgdb.Search) error {
	finished, err := s.Attempt(ctx, tx)
	if err == nil && !finished {
		i.warn(migrate.KindSchema, "there was no time to check the rows that are to move against the constraints", "a move that finds a fault will abort")
	}
	return err
}

// findCrossings looks for a row that refers to a row of another key: among all
// rows, which is a warning, or where either is leaving.
func (i *inspector) findCrossings(leaving bool) (probes []pgdb.Probe) {
	for _, r := range i.OfKind(sqlschema.Sharded) {
		for f, parent := range i.Parents(r) {
			if !r.Filled || !parent.Filled || f.Period || f.KeepsKey(r, parent) {
				continue
			}
			query := fmt.Sprintf(`SELECT ARRAY[%[1]s, %[2]s] COLLATE "default" FROM %[3]s c JOIN %[4]s p ON %[5]s AND %[1]s <> %[2]s`,
				r.KeyText("c."), parent.KeyText("p."), f.From, parent, f.Join())
			if leaving {
				if !r.Movable() || !parent.Movable() {
					continue
				}
				query += ` WHERE c.sharding_slot = ANY ($1) UNION ALL ` + query + ` WHERE p.sharding_slot = ANY ($1)`
			}
			probes = append(probes, pgdb.Probe{Query: query, Found: func(row []string) {
				i.report(!leaving && !i.planning, migrate.KindSchema,
					fmt.Sprintf("through %s, a row of %s with key %q refers to a row of %s with key %q", f.Name, r, row[0], parent, row[1]),
					"keep such rows under one key, or drop the constraint", f.Drop())
			}})
		}
	}
	return probes
}

// checkTarget compares the source, and the rows that are leaving it, with where they are to go.
func (i *inspector) checkTarget(ctx context.Context, to migrate.Departure, there pgx.Tx) error {
	target, err := catalog.TakeSurvey(ctx, there)
	if err != nil {
		return err
	}
	if name := target.Ledger.Missed(i.Ledger); name != "" {
		i.warn(migrate.KindDiverged, fmt.Sprintf("node %q has no record of migration %q", to.Node, name), "unless it has had its effect, prepare an empty database instead")
	}
	if err := i.countCopies(ctx, target, there); err != nil {
		return err
	}
	i.problems = append(i.problems, i.Generic.Compare(target.Generic, to.Node)...)
	for _, r := range i.Relations {
		other := target.ByName[r.String()]
		switch digest, compared := i.Digests[r.String()]; {
		case compared && digest != target.Digests[r.String()]:
			i.refuse(migrate.KindDiverged, fmt.Sprintf("reference table %s has other rows on node %q, or is not declared there", r, to.Node),
				"declare it there, and copy its rows").Remedy = migrate.RemedyCopyReference
		case other == nil || r.Kind != sqlschema.Sharded:
		case other.Kind == sqlschema.Sharded && r.Ordered != other.Ordered:
			i.refuse(migrate.KindSchema, fmt.Sprintf("table %s has ordered keys on only one of this node and node %q", r, to.Node), "tear the new one down, and set it up again").Remedy = migrate.RemedyOrdered
		case r.Published && !other.Published:
			i.warn(migrate.KindSchema, fmt.Sprintf("table %s is published here and not on node %q, so subscribers will lose the rows that move", r, to.Node),
				"publish it there, and subscribe")
		}
	}
	var lookups pgdb.Search
	probes := slices.Concat(i.findRepeats(target, to.Node), i.findUnfit(target, to.Node), i.findParents(target, to.Node, &lookups))
	if err := i.precheck(ctx, i.tx, pgdb.Search{Probes: probes, Slots: to.Slots}); err != nil {
		return err
	}
	return i.precheck(ctx, there, lookups)
}

// findUnfit looks for old rows that a NOT VALID check lets stand, but not be inserted.
func (i *inspector) findUnfit(target catalog.Survey, node string) (probes []pgdb.Probe) {
	for _, r := range i.Relations {
		other := target.ByName[r.String()]
		for _, c := range r.InvalidChecks {
			if !r.Movable() || other == nil || !slices.Contains(other.InvalidChecks, c) {
				continue
			}
			query := fmt.Sprintf(`SELECT ARRAY[%s] COLLATE "default" FROM %s WHERE sharding_slot = ANY ($1) AND NOT (%s)`, r.KeyText(""), r, c.Expression)
			probes = append(probes, pgdb.Probe{Query: query, Found: func(row []string) {
				i.refuse(migrate.KindSchema, fmt.Sprintf("a row of %s with key %q breaks %s, so node %q will not take it", r, row[0], c.Name, node),
					"mend such rows, or drop the constraint on every node", fmt.Sprintf(`ALTER TABLE %s DROP CONSTRAINT %s;`, r, pgdb.Quote(c.Name)))
			}})
		}
	}
	return probes
}

// findRepeats looks for an ID that the target's sequence has yet to give out.
func (i *inspector) findRepeats(target catalog.Survey, node string) (probes []pgdb.Probe) {
	for _, c := range target.Sequences {
		for _, p := range target.IDColumns(c) {
			other := target.ByOID[p.Table]
			r := i.ByName[other.String()]
			unique := slices.ContainsFunc(other.Indexes, func(x catalog.Index) bool { return x.Unique && slices.Contains(x.Columns, p.Column) })
			if r == nil || !r.Movable() || !r.Column(p.Column).Integer() || !unique || !c.Readable {
				continue
			}
			query := fmt.Sprintf(`SELECT ARRAY[%s::text] FROM %s WHERE sharding_slot = ANY ($1) AND %s`, pgdb.Quote(p.Column), r, c.WillGive(pgdb.Quote(p.Column)))
			probes = append(probes, pgdb.Probe{Query: query, Found: func(row []string) {
				i.refuse(migrate.KindCollision, fmt.Sprintf("on node %q, sequence %s would later repeat %s in column %s of %s", node, c.Name, row[0], pgdb.Quote(p.Column), r), interleave).Remedy = migrate.RemedyInterleaveIDs
			}})
		}
		if at := slices.IndexFunc(i.Sequences, func(own *catalog.Sequence) bool { return own.Name == c.Name }); at >= 0 && target.MakesIDs(c) && c.Meets(i.Sequences[at]) {
			i.warn(migrate.KindCollision, fmt.Sprintf("sequence %s will give out the same IDs here and on node %q", c.Name, node), interleave).Remedy = migrate.RemedyInterleaveIDs
		}
	}
	return probes
}

// findParents gathers the rows of unsharded tables that leaving rows refer to,
// for the target to look up. Past a limit, it is left to the move to notice.
func (i *inspector) findParents(target catalog.Survey, node string, lookups *pgdb.Search) (probes []pgdb.Probe) {
	const limit = 100_000
	for _, other := range target.OfKind(sqlschema.Sharded) {
		for f, otherParent := range target.Parents(other) {
			r, parent := i.ByName[other.String()], i.ByName[otherParent.String()]
			if r == nil || parent == nil || !r.Movable() || f.Period || otherParent.Kind == sqlschema.Sharded || parent.Kind == sqlschema.Reference ||
				!parent.Readable() || !otherParent.Readable() || !r.HasAll(f.Columns) || !parent.HasAll(f.ParentColumns) || !f.Whole {
				continue
			}
			columns := pgdb.List("", f.ParentColumns)
			types := pgdb.Joined(f.ParentColumns, ", ", func(name string) string { return pgdb.Quote(name) + " " + otherParent.Column(name).Type })
			query := fmt.Sprintf(`SELECT ARRAY[json_agg(wanted)::text] FROM (SELECT %s FROM %s p
				WHERE EXISTS (SELECT FROM %s c WHERE c.sharding_slot = ANY ($1) AND %s) LIMIT %d) wanted HAVING count(*) > 0`, columns, parent, r, f.Join(), limit)
			probes = append(probes, pgdb.Probe{Query: query, Found: func(row []string) {
				lookups.Texts = append(lookups.Texts, row[0])
				lookups.Probes = append(lookups.Probes, pgdb.Probe{
					Query: fmt.Sprintf(`SELECT ARRAY[c::text] FROM json_to_recordset($2[%d]::json) c (%s) WHERE NOT EXISTS (SELECT FROM %s p WHERE %s)`,
						len(lookups.Texts), types, parent, pgdb.Equal("c.", f.ParentColumns, "p.", f.ParentColumns)),
					Found: func(row []string) {
						i.refuse(migrate.KindSchema, fmt.Sprintf("through %s, rows of %s refer to %s in %s, which node %q lacks", f.Name, r, row[0], parent, node),
							fmt.Sprintf("declare %s a reference table, and copy its rows", parent)).Remedy = migrate.RemedyCopyReference
					},
				})
			}})
		}
	}
	return probes
}
