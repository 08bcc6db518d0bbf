package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/sharding/sharding/migrate"
)

// Teardown removes all that [Setup] added to one database, and keeps your rows. It
// refuses while a move involves the database. If it is interrupted, call it again.
func Teardown(ctx context.Context, db *sql.DB) error {
	return (&Store{db: db}).define(ctx, func(c *session) error {
		moving, err := c.exists("sharding_fences WHERE state IN (1, 2, 3)")
		if moving {
			return fmt.Errorf("%w: the database is part of a move; finish or abort that first", migrate.ErrBusy)
		}
		if err != nil && !hasNumber(err, unknownTable) {
			return err
		}
		found, err := c.readCatalog()
		if err != nil {
			return err
		}
		for _, t := range found.tables {
			if err := c.unequip(t); err != nil {
				return err
			}
		}
		for _, o := range slices.Backward(append(ownObjects(), object{sort: "PROCEDURE", name: lockTables})) {
			if err := c.alter("DROP " + o.sort + " IF EXISTS " + o.name); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *session) unequip(t *table) error {
	if err := c.dropTriggers(t, nil); err != nil || t.column(slotColumn) == nil {
		return err
	}
	if t.hasSlotIndex() {
		if err := c.alter(fmt.Sprintf("ALTER TABLE %s DROP INDEX %s", t, slotColumn)); err != nil {
			return err
		}
	}
	return c.alter(fmt.Sprintf("ALTER TABLE %s DROP COLUMN %s", t, slotColumn))
}
