package sqladmin

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// This file puts right what SQL that knows nothing of shards leaves, once it has run on every node.

// dropSeeds deletes the rows that a script has put in global tables on a node that does not
// have those. It keeps the rows of any table that may have had some before.
func (r registry) dropSeeds(ctx context.Context, node Member, before *Survey) error {
	if node.ID == r.owner(migrate.GlobalKey).ID {
		return nil
	}
	after, err := survey(ctx, node)
	if err != nil {
		return err
	}
	seeded := slices.DeleteFunc(after.Schema.Names(sqlschema.Global), func(name string) bool {
		return slices.ContainsFunc(before.Schema.Tables, func(t sqlschema.Table) bool {
			return t.Quoted == name && (t.Kind != sqlschema.Global || !before.Adopted || slices.Contains(before.Awaiting, name))
		})
	})
	if len(seeded) == 0 {
		return nil
	}
	return node.Empty(ctx, seeded)
}

// settle refuses rows that are on the wrong node, adopts the tables that are new in an adopted cluster, and claims.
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
