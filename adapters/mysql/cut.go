package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sharding/sharding/migrate"
)

// Recut implements [migrate.Cutter].
func (s *Store) Recut(ctx context.Context, cut migrate.Cut) error {
	var tables []*table
	err := s.session(ctx, 0, func(c *session) error {
		found, err := c.readCatalog()
		if err != nil {
			return err
		}
		if tables = found.of(Sharded); len(cut.Old) > 0 {
			if err := refusal(found.problems()); err != nil {
				return err
			}
		}
		if err := c.write(func() error { return c.switchScheme(cut) }); err != nil {
			return err
		}
		return c.closeOldGates(cut.Old, true)
	})
	if err != nil || len(cut.Split) == 0 {
		return err
	}
	relabel := relabelling{
		store: s, rows: min(stepRows(cut.Gentle), pageSize), pace: cut.Pace,
		slotOf: func(t *table, key string) (int, bool) {
			_, ok := t.form.value(key)
			return cut.To.Slot(key), ok
		},
		check: func(c *session) error { return c.recordScheme(cut.To.Scheme()) },
	}
	for _, t := range tables {
		if err := relabel.run(ctx, t, among(slotColumn, cut.Split)); err != nil {
			return err
		}
	}
	return nil
}

// switchScheme also gives the old slots new gates, so that their calls can be waited for.
func (c *session) switchScheme(cut migrate.Cut) error {
	var known sql.NullString
	if err := c.scan("SELECT scheme FROM sharding_store FOR UPDATE", &known); err != nil {
		return err
	}
	from, to := cut.From.Scheme(), cut.To.Scheme()
	switch behind := !known.Valid || migrate.RelatedSchemes(known.String, to) && cutEpoch(known.String) < cutEpoch(to); {
	case known.String == to:
		return nil
	case known.String != from && (len(cut.Old) > 0 || !behind):
		return fmt.Errorf("%w: the database has scheme %q, not %q", migrate.ErrFenced, known.String, from)
	}
	old, err := c.lockFences(cut.Old)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(old, func(row fenceRow) bool { return row.State != migrate.Serving }); i >= 0 {
		return fmt.Errorf("%w: slot %d is %v", migrate.ErrFenced, old[i].slot, old[i].Fence)
	}
	if err := c.saveFences(old); err != nil {
		return err
	}
	added := slices.DeleteFunc(slices.Clone(cut.New), func(slot int) bool {
		_, kept := slices.BinarySearch(cut.Old, slot)
		return kept
	})
	if len(added) > 0 {
		if _, err := c.setFences(added, migrate.Fence{Epoch: cut.Epoch, State: migrate.Serving}, migrate.Expectation{}); err != nil {
			return err
		}
	}
	return c.setScheme(to)
}

// cutEpoch returns that of the cut which made a scheme, or 0 for a first one.
func cutEpoch(scheme string) uint64 {
	epoch, _ := strconv.ParseUint(scheme[strings.LastIndexByte(scheme, '#')+1:], 10, 64)
	return epoch
}
