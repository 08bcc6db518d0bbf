package postgres

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

// Import implements [migrate.Store]. It fails with [ErrSchema] if this database
// has other sharded tables or columns than the source, or a sequence that would
// later repeat an imported value.
func (s *Store) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	var data payload
	if len(batch.Data) > 0 {
		if err := gob.NewDecoder(bytes.NewReader(batch.Data)).Decode(&data); err != nil {
			return fmt.Errorf("postgres: reading a batch: %w", err)
		}
	}
	return s.transact(ctx, writing, func(tx pgx.Tx) error {
		// An epoch's slots leave Importing together, so locking the first holds them all.
		var last uint64
		err := tx.QueryRow(ctx, `SELECT coalesce((SELECT batch FROM sharding.fences WHERE slot = $1 FOR UPDATE), 0)`, scope.Slots[0]).Scan(&last)
		if err != nil {
			return err
		}
		if err := checkFences(ctx, tx, scope.Slots, epoch, migrate.Importing); err != nil || seq <= last {
			return err
		}
		if _, err := tx.Exec(ctx, `UPDATE sharding.fences SET batch = $2 WHERE slot = $1`, scope.Slots[0], seq); err != nil {
			return err
		}
		c, err := s.prepareToWrite(ctx, tx)
		if err != nil {
			return err
		}
		if here := c.describe(); len(data.Sections) > 0 && data.Catalog != here {
			return fmt.Errorf("%w: the source shards %s but the target %s; give Setup the same tables in every database",
				ErrSchema, data.Catalog, here)
		}
		if scope.Keys = batch.Delete; len(scope.Keys) > 0 {
			if err := c.deleteKeys(ctx, tx, scope); err != nil {
				return err
			}
		}
		for _, rows := range data.Sections {
			if err := c.insert(ctx, tx, rows); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *catalog) deleteKeys(ctx context.Context, tx pgx.Tx, scope migrate.Scope) error {
	selected, err := selectScope(scope)
	if err != nil {
		return err
	}
	for _, t := range slices.Backward(c.tables) {
		condition, args := selected.where(t, "")
		if _, err := tx.Exec(ctx, `DELETE FROM `+t.String()+` WHERE `+condition, args...); err != nil {
			return err
		}
	}
	return nil
}

func (c *catalog) insert(ctx context.Context, tx pgx.Tx, rows section) error {
	t := c.find(func(t *table) bool { return t.String() == rows.Table })
	columns := t.columnList()
	if columns != rows.Columns {
		return fmt.Errorf("%w: table %s has columns %s on the source but %s on the target", ErrSchema, t, rows.Columns, columns)
	}
	for _, s := range t.Serials {
		if err := s.check(ctx, tx, t, rows.Lines); err != nil {
			return err
		}
	}
	_, err := tx.Conn().PgConn().CopyFrom(ctx, bytes.NewReader(rows.Lines), `COPY `+t.String()+` (`+columns+`) FROM STDIN`)
	return err
}
