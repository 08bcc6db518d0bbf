package transfer

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Recut implements [migrate.Cutter]. It changes only fences.
func (s *Store) Recut(ctx context.Context, cut migrate.Cut) error {
	return s.db.Session(ctx, 0, func(c *mydb.Session) error {
		if err := c.Write(func() error { return switchScheme(c, cut) }); err != nil {
			return err
		}
		return closeOldGates(c, cut.Old, true)
	})
}

// switchScheme also gives the old slots new gates, so that their calls can be waited for.
func switchScheme(c *mydb.Session, cut migrate.Cut) error {
	var known sql.NullString
	if err := c.Scan("SELECT scheme FROM sharding_store FOR UPDATE", &known); err != nil {
		return err
	}
	to := cut.To.Scheme()
	if known.String == to {
		return nil
	}
	if err := sqlschema.CheckCut(known.String, cut); err != nil {
		return err
	}
	old, err := fencesOf(c, cut.Old)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(old, func(row fenceRow) bool { return row.State != migrate.Serving }); i >= 0 {
		return fmt.Errorf("%w: slot %d is %v", migrate.ErrFenced, old[i].slot, old[i].Fence)
	}
	if err := saveFences(c, old); err != nil {
		return err
	}
	added := slices.DeleteFunc(slices.Clone(cut.New), func(slot int) bool {
		_, kept := slices.BinarySearch(cut.Old, slot)
		return kept
	})
	if len(added) > 0 {
		if _, err := setFences(c, migrate.Scope{Keyspace: cut.To, Slots: added}, migrate.Fence{Epoch: cut.Epoch, State: migrate.Serving}); err != nil {
			return err
		}
	}
	if err := setScheme(c, to); err != nil {
		return err
	}
	return Summarize(c, cut.To)
}
