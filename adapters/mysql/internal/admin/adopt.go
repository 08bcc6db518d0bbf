package admin

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/inspect"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/migrate"
)

const unlabelled = mydb.SlotColumn + " IS NULL"

func (db database) Adopt(ctx context.Context, place sqladmin.Placement) (problems []migrate.Problem, err error) {
	found, err := catalog.ReadDB(ctx, db.DB)
	if err != nil {
		return nil, err
	}
	for _, t := range found.AwaitingAdoption() {
		own, err := db.adopt(ctx, t, found.KeyForms(), place)
		if problems = append(problems, own...); err != nil {
			return problems, err
		}
	}
	return problems, nil
}

func (db database) adopt(ctx context.Context, t *catalog.Table, forms catalog.KeyForms, place sqladmin.Placement) ([]migrate.Problem, error) {
	if problems := slices.Concat(t.DefinitionProblems(), t.SetupProblems(), t.TriggerProblems("UPDATE")); len(problems) > 0 {
		return problems, nil
	}
	if !t.Indexed() {
		if err := db.define(ctx, func(c *mydb.Session) error { return underTraffic(c, func() error { return addIndex(c, t) }) }); err != nil {
			return nil, err
		}
	}
	relabel := transfer.Relabelling{
		DB: db.DB, Rows: mydb.PageSize,
		SlotOf: func(t *catalog.Table, key string) (int, bool) {
			return place.Place(sqladmin.KeyCount{Key: sql.NullString{String: key, Valid: true}, Misspelt: inspect.Misspelling(t, forms, key)})
		},
		Check: func(c *mydb.Session) error { return transfer.RecordScheme(c, place.Keyspace.Scheme()) },
	}
	// The first pass changes nothing for other writers, so they can mend what it reports.
	var found sqladmin.Misplaced
	for _, next := range []catalog.Adoption{catalog.Adopting, catalog.Adopted} {
		if err := relabel.Run(ctx, t, unlabelled); err != nil {
			return nil, err
		}
		err := db.Session(ctx, 0, func(c *mydb.Session) error {
			err := inspect.CountKeys(c, t, forms, unlabelled, func(rows sqladmin.KeyCount) { found.Add(place, rows) })
			if err != nil || found.Problems() != nil {
				return err
			}
			return setAdoption(c, t, next)
		})
		if err != nil || found.Problems() != nil {
			return found.Problems(), err
		}
	}
	return nil, nil
}

func addIndex(c *mydb.Session, t *catalog.Table) error {
	if t.Indexed() {
		return nil
	}
	drop := ""
	if t.HasSlotIndex() {
		drop = "DROP INDEX " + mydb.SlotColumn + ", "
	}
	return c.Alter(fmt.Sprintf("ALTER TABLE %s %sADD INDEX %s (%[3]s, %s)", t, drop, mydb.SlotColumn, mydb.Quote(t.KeyName)))
}

// setAdoption waits for the transactions that have inserted a row without a slot,
// since their triggers hold the row that it changes.
func setAdoption(c *mydb.Session, t *catalog.Table, to catalog.Adoption) error {
	return c.Alter(fmt.Sprintf("UPDATE sharding_tables SET adoption = greatest(adoption, %d) WHERE name = %s", to, mydb.HexLiteral(t.Name)))
}
