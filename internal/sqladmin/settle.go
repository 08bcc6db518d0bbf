package sqladmin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// This file puts right what SQL that knows nothing of shards leaves, once it has run on every node.

// dropSeeds deletes the rows that a script has put in global tables on the nodes that do not have those.
func (r registry) dropSeeds(ctx context.Context) error {
	owner := r.owner(migrate.GlobalKey)
	return inTurn(r.members, func(node Member) error {
		if node.ID == owner.ID {
			return nil
		}
		s, err := survey(ctx, node)
		if err != nil {
			return err
		}
		tables := s.Schema.Names(sqlschema.Global)
		switch table, err := withRowsOfItsOwn(ctx, s.Schema, tables, node, owner); {
		case err != nil || len(tables) == 0:
			return err
		case table != "":
			return fmt.Errorf("%w: global table %s is on node %q, but has other rows here, perhaps made from sharded ones; "+
				"by hand, insert there those that you want and delete them all here, and then repeat this", sqlschema.ErrSchema, table, owner.ID)
		}
		return node.Empty(ctx, tables)
	})
}

// withRowsOfItsOwn returns one of the tables in which db has a row that model lacks, or "". It
// overlooks times and generated IDs, in which two runs of one statement differ. If only those
// tell two rows apart, they may have come from sharded rows, and so count as its own.
func withRowsOfItsOwn(ctx context.Context, schema sqlschema.Database, tables []string, db, model Database) (string, error) {
	for _, t := range schema.Tables {
		if !slices.Contains(tables, t.Quoted) {
			continue
		}
		var columns []string
		for _, c := range t.Columns {
			// Sharded rows may refer to a reference row by its number, which must then mean the same everywhere.
			numbered := t.Kind == sqlschema.Reference && isInteger(c)
			isID := c.Distinct && slices.ContainsFunc(t.Unique, func(index sqlschema.Index) bool { return index.Shortest() == c.Name })
			if (!isID || numbered) && !c.Generated && !timeType.MatchString(c.Type) {
				columns = append(columns, schema.Quote(c.Name))
			}
		}
		type counts struct{ own, model int }
		rows := map[string]counts{}
		err := db.Texts(ctx, t.Quoted, columns, func(row string) { rows[row] = counts{own: rows[row].own + 1} })
		if err == nil && len(rows) > 0 {
			err = model.Texts(ctx, t.Quoted, columns, func(row string) {
				if n, has := rows[row]; has {
					rows[row] = counts{n.own, n.model + 1}
				}
			})
		}
		maps.DeleteFunc(rows, func(_ string, n counts) bool { return n == counts{1, 1} })
		if err != nil || len(rows) > 0 {
			return t.Quoted, err
		}
	}
	return "", nil
}

var timeType = regexp.MustCompile(`(?i)^(date|time)`)

// keepIDsApart is for a tool that has filled a new table or column before the nodes had IDs of their own for it.
// Each node then counted from the same start, so the lowest IDs tell whether two have one in common.
func (r registry) keepIDsApart(ctx context.Context) error {
	if len(r.members) == 1 {
		return nil
	}
	var schema sqlschema.Database
	var fresh []string
	err := inTurn(r.members, func(node Member) error {
		s, err := survey(ctx, node)
		if err == nil && s.Adopted {
			schema, fresh = s.Schema, append(fresh, s.Awaiting...)
		}
		return err
	})
	var repeated error
	for _, t := range schema.Tables {
		for _, c := range t.Columns {
			generated := t.Kind == sqlschema.Sharded && c.Distinct && isInteger(c) && c.Name != t.Key && !slices.Contains(t.Distinct, c.Name)
			unique := slices.ContainsFunc(t.Unique, func(index sqlschema.Index) bool { return slices.Equal(index.Columns, []string{c.Name}) })
			if err == nil && repeated == nil && generated && (unique || slices.Contains(fresh, t.Quoted)) {
				repeated, err = r.findRepeatedID(ctx, t.Quoted, schema.Quote(c.Name))
			}
		}
	}
	if err == nil && (repeated != nil || len(fresh) > 0) { // a node with few rows would go on to the IDs of one with more
		_, err = interleave(ctx, r.members)
	}
	return cmp.Or(err, repeated)
}

func (r registry) findRepeatedID(ctx context.Context, table, column string) (repeated, err error) {
	holders := map[string]string{}
	lowest := fmt.Sprintf("(SELECT %[1]s FROM %[2]s WHERE %[1]s IS NOT NULL ORDER BY 1 LIMIT 100) lowest", column, table)
	err = inTurn(r.members, func(node Member) error {
		return node.Texts(ctx, lowest, []string{column}, func(id string) {
			if other, held := holders[id]; held && other != node.ID {
				repeated = fmt.Errorf("%w: column %s of table %s has the same IDs on nodes %q and %q, since it was filled as it was made; "+
					"the nodes now give out IDs of their own, so give its rows new ones, as by deleting and inserting them, and then repeat this",
					sqlschema.ErrSchema, column, table, other, node.ID)
			}
			holders[id] = node.ID
		})
	})
	return repeated, err
}

func isInteger(c sqlschema.Column) bool { return strings.Contains(strings.ToLower(c.Type), "int") }

// settle refuses rows that are on the wrong node, and indexes and foreign keys that do not
// hold across nodes. It adopts the tables that are new in an adopted cluster, and claims.
func (r registry) settle(ctx context.Context, mover *migrate.Mover) error {
	doc, err := mover.Topology(ctx)
	if err != nil {
		return err
	}
	table, err := doc.Table()
	if err != nil {
		return err
	}
	err = inTurn(r.members, func(node Member) error {
		place := Placement{table, func(slot int) bool { return table.Owner(slot) == node.ID }}
		var own *Survey
		var found Misplaced
		err := node.Read(ctx, nil, func(s Snapshot) error {
			if own = s.Survey(); len(r.members) == 1 {
				return nil
			}
			unsound := slices.DeleteFunc(own.Schema.Problems(), func(p migrate.Problem) bool {
				return p.Kind != migrate.KindCollision && p.Kind != migrate.KindSchema
			})
			if err := sqlschema.Refusal(unsound); err != nil {
				return err
			}
			return s.CountKeys(ctx, func(rows KeyCount) { found.Add(place, rows) })
		})
		if err = cmp.Or(err, sqlschema.Refusal(found.Problems())); err != nil || !own.Adopted || len(own.Awaiting) == 0 {
			return err
		}
		problems, err := node.Adopt(ctx, place)
		return errors.Join(err, sqlschema.Refusal(problems))
	})
	if err != nil {
		return err
	}
	return r.claimAll(ctx)
}
