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
	if !i.Thorough && len(i.Leaving) == 0 {
		return nil
	}
	filled, err := catalog.Filled(ctx, i.tx, readable(i.Schema))
	for _, r := range filled {
		i.filled[r] = true
	}
	return err
}

func (i *inspector) checkDepartures(ctx context.Context) error {
	if len(i.Leaving) == 0 {
		return nil
	}
	targets := map[string]migrate.Store{}
	for _, d := range i.Leaving {
		targets[d.Node] = d.Store
	}
	search := slices.Concat(i.findCrossings(), i.findUnfit())
	for _, node := range slices.Sorted(maps.Keys(targets)) {
		db := i.dbOf(targets[node])
		if db == nil { // then Import refuses what it cannot take
			continue
		}
		err := db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
			target, err := catalog.TakeSurvey(ctx, tx)
			if err == nil {
				i.checkTarget(target, node)
				search = append(search, i.findRepeats(target, node)...)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("comparing with node %q: %w", node, err)
		}
	}
	finished, err := search.Attempt(ctx, i.tx)
	if err == nil && !finished {
		i.warn(migrate.KindSchema, "there was no time to check the rows against the constraints", "a move checks its own rows, and aborts if it finds a fault")
	}
	return err
}

// findCrossings looks for a row that refers to a row of another key.
func (i *inspector) findCrossings() (probes pgdb.Search) {
	for _, r := range i.OfKind(sqlschema.Sharded) {
		for f, parent := range i.Parents(r) {
			if !i.filled[r] || !i.filled[parent] || f.Period || f.KeepsKey(r, parent) {
				continue
			}
			query := fmt.Sprintf(`SELECT ARRAY[%[1]s, %[2]s] COLLATE "default" FROM %[3]s c JOIN %[4]s p ON %[5]s AND %[1]s <> %[2]s`,
				keyText(r, "c."), keyText(parent, "p."), f.From, parent, f.Join())
			probes = append(probes, pgdb.Probe{Query: query, Found: func(row []string) {
				i.refuse(migrate.KindUnmovable,
					fmt.Sprintf("through %s, a row of %s with key %q refers to a row of %s with key %q", f.Name, r, row[0], parent, row[1]),
					"keep such rows under one key")
			}})
		}
	}
	return probes
}

// checkTarget compares the source with where its rows are to go.
func (i *inspector) checkTarget(target catalog.Survey, node string) {
	if name := target.Ledger.Missed(i.Ledger); name != "" {
		i.refuse(migrate.KindDiverged, fmt.Sprintf("node %q has no record of migration %q", node, name), "prepare an empty database instead")
	}
	i.problems = append(i.problems, i.Generic.Compare(target.Generic, node)...)
	i.problems = append(i.problems, i.Differences(&target, fmt.Sprintf("node %q", node))...)
	if i.Environment.Consumed && !target.Environment.Consumed {
		i.refuse(migrate.KindUnmovable, fmt.Sprintf("this node has consumers of logical decoding and node %q has none, so they would lose the rows that move", node),
			"have them follow that node too, or drop their replication slots")
	}
	for _, r := range i.Relations {
		other := target.ByName[r.String()]
		switch digest, compared := i.Digests[r.String()]; {
		case compared && digest != target.Digests[r.String()]:
			i.refuse(migrate.KindDiverged, fmt.Sprintf("reference table %s has other rows on node %q, or is not declared there", r, node),
				"declare it there, and copy its rows").Remedy = migrate.RemedyCopyReference
		case other == nil || r.Kind != sqlschema.Sharded:
		case other.Kind == sqlschema.Sharded && r.Ordered != other.Ordered:
			i.refuse(migrate.KindSchema, fmt.Sprintf("table %s has ordered keys on only one of this node and node %q", r, node), "tear the new one down, and set it up again").Remedy = migrate.RemedyOrdered
		case r.Published && !other.Published && i.Environment.Consumed:
			i.refuse(migrate.KindUnmovable, fmt.Sprintf("table %s is published here and not on node %q, so subscribers will lose the rows that move", r, node),
				"publish it there, and subscribe")
		}
	}
}

// findUnfit looks for old rows that a NOT VALID constraint lets stand, but not be inserted.
func (i *inspector) findUnfit() (probes pgdb.Search) {
	for _, r := range i.Relations {
		for _, c := range r.InvalidChecks {
			if !i.filled[r] {
				continue
			}
			query := fmt.Sprintf(`SELECT ARRAY[%s] COLLATE "default" FROM %s WHERE NOT (%s)`, keyText(r, ""), r, c.Expression)
			probes = append(probes, pgdb.Probe{Query: query, Found: func(row []string) {
				i.refuse(migrate.KindUnmovable, fmt.Sprintf("a row of %s with key %q breaks %s, so another node will not take it", r, row[0], c.Name),
					"mend such rows, or drop the constraint on every node")
			}})
		}
	}
	return probes
}

// findRepeats looks for an ID that the target's sequence has yet to give out.
func (i *inspector) findRepeats(target catalog.Survey, node string) (probes pgdb.Search) {
	for _, c := range target.Sequences {
		for _, p := range target.IDColumns(c) {
			other := target.ByOID[p.Table]
			r := i.ByName[other.String()]
			unique := slices.ContainsFunc(other.Indexes, func(x catalog.Index) bool { return x.Unique && slices.Contains(x.Columns, p.Column) })
			if r == nil || !i.filled[r] || !r.Column(p.Column).Integer() || !unique || !c.Readable {
				continue
			}
			query := fmt.Sprintf(`SELECT ARRAY[%s::text] FROM %s WHERE %s`, pgdb.Quote(p.Column), r, c.WillGive(pgdb.Quote(p.Column)))
			probes = append(probes, pgdb.Probe{Query: query, Found: func(row []string) {
				i.problems = append(i.problems, sqlschema.RepeatedIDs("on node %q, sequence %s would later repeat %s in column %s of %s", node, c.Name, row[0], pgdb.Quote(p.Column), r))
			}})
		}
		if at := slices.IndexFunc(i.Sequences, func(own *catalog.Sequence) bool { return own.Name == c.Name }); at >= 0 && target.MakesIDs(c) && c.Meets(i.Sequences[at]) {
			i.problems = append(i.problems, sqlschema.RepeatedIDs("sequence %s will give out the same IDs here and on node %q", c.Name, node))
		}
	}
	return probes
}
