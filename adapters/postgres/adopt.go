package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

// Adopt indexes and fills in the slots of the rows that a database had before
// [Setup], in short transactions. Call it after Mover.Init has given this
// database their slots, and once every writer uses guarded calls: from then on
// an insert without a slot fails. If it is interrupted, call it again.
func (s *Store) Adopt(ctx context.Context, keyspace migrate.Keyspace) error {
	fences, err := s.Fences(ctx, keyspace)
	if err != nil {
		return err
	}
	c, err := s.catalog(ctx)
	if err != nil {
		return err
	}
	for _, t := range c.tables {
		if t.Adopted {
			continue
		}
		a := adoption{store: s, table: t, keyspace: keyspace, fences: fences}
		for _, step := range []func(context.Context) error{a.index, a.fill, a.requireSlots} {
			if err := step(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

type adoption struct {
	store    *Store
	table    *table
	keyspace migrate.Keyspace
	fences   []migrate.Fence
}

func (a adoption) index(ctx context.Context) error {
	const find = `SELECT indexrelid::regclass::text, indisvalid FROM pg_index
		WHERE indrelid = $1 AND indpred IS NULL AND indnatts = 2 AND indcollation[1] = '"C"'::regcollation
			AND indkey[0] = (SELECT attnum FROM pg_attribute WHERE attrelid = $1 AND attname = 'sharding_slot')
		ORDER BY indisvalid DESC`
	pool := a.store.pool
	var name string
	var valid bool
	err := pool.QueryRow(ctx, find, a.table.OID).Scan(&name, &valid)
	switch {
	case valid:
		return nil
	case errors.Is(err, pgx.ErrNoRows):
	case err != nil:
		return wrap(err)
	default: // left by a build that was interrupted
		if _, err := pool.Exec(ctx, `DROP INDEX CONCURRENTLY `+name); err != nil {
			return wrap(err)
		}
	}
	if a.table.Partitioned { // PostgreSQL cannot index these concurrently
		return alter(ctx, pool, statement(ctx, `CREATE INDEX `+a.table.indexDefinition()))
	}
	_, err = pool.Exec(ctx, `CREATE INDEX CONCURRENTLY `+a.table.indexDefinition())
	return wrap(err)
}

// fill passes over the table until no row is left. It skips rows that the
// application has locked, because waiting for one could deadlock with it.
func (a adoption) fill(ctx context.Context) error {
	remaining := fmt.Sprintf(`SELECT EXISTS (SELECT FROM %[1]s WHERE sharding_slot IS NULL),
		EXISTS (SELECT FROM %[1]s WHERE sharding_slot IS NULL AND %[2]s IS NULL)`, a.table, a.table.key(""))
	for pause := time.Duration(0); ; pause = 50 * time.Millisecond {
		var unfilled, keyless bool
		err := a.store.transact(ctx, reading, func(tx pgx.Tx) error { return tx.QueryRow(ctx, remaining).Scan(&unfilled, &keyless) })
		if err != nil || !unfilled {
			return err
		}
		if keyless {
			return fmt.Errorf("%w: table %s has rows whose key %s is null", ErrSchema, a.table, quote(a.table.Key))
		}
		err = wrap(sleep(ctx, pause))
		for keys := []string{""}; err == nil && len(keys) > 0; {
			err = a.store.transact(ctx, writing, func(tx pgx.Tx) (err error) {
				keys, err = a.fillPage(ctx, tx, keys[len(keys)-1])
				return err
			})
		}
		if err != nil {
			return err
		}
	}
}

// fillPage returns the keys of the rows it filled, in order.
func (a adoption) fillPage(ctx context.Context, tx pgx.Tx, from string) ([]string, error) {
	t := a.table
	if t.reactsTo(onUpdate) {
		if err := silenceTriggers(ctx, tx); err != nil {
			return nil, err
		}
	}
	if _, err := tx.Exec(ctx, byIndex); err != nil {
		return nil, err
	}
	var places, keys []string
	var slots []int
	var place, key string
	rows, _ := tx.Query(ctx, fmt.Sprintf(`SELECT ctid::text, %[2]s FROM %[1]s WHERE sharding_slot IS NULL AND %[2]s >= $1
		ORDER BY sharding_slot, %[2]s LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED`, t, t.key("")), from, pageKeys)
	_, err := pgx.ForEachRow(rows, []any{&place, &key}, func() error {
		slot := a.keyspace.Slot(key)
		if state := a.fences[slot].State; state != migrate.Serving {
			return fmt.Errorf("%w: table %s has key %q, whose slot %d is %s here; Mover.Init must first give this database its slots",
				ErrSchema, t, key, slot, state)
		}
		places, keys, slots = append(places, place), append(keys, key), append(slots, slot)
		return nil
	})
	if err != nil {
		return nil, err
	}
	// Partitions share ctids, so the key must match too.
	_, err = tx.Exec(ctx, fmt.Sprintf(`UPDATE %s t SET sharding_slot = page.slot
		FROM unnest($1::text[]::tid[], $2::text[], $3::integer[]) page (place, key, slot)
		WHERE t.ctid = page.place AND %s = page.key`, t, t.key("t.")), places, keys, slots)
	return keys, err
}

// requireSlots makes the column NOT NULL. A validated check spares that a scan
// under an exclusive lock.
func (a adoption) requireSlots(ctx context.Context) error {
	const checkViolation = "23514"
	run := func(action string) error {
		return alter(ctx, a.store.pool, statement(ctx, `ALTER TABLE `+a.table.String()+` `+action))
	}
	const drop = `DROP CONSTRAINT IF EXISTS sharding_adopted`
	if err := run(drop + `, ADD CONSTRAINT sharding_adopted CHECK (sharding_slot IS NOT NULL) NOT VALID`); err != nil {
		return err
	}
	err := run(`VALIDATE CONSTRAINT sharding_adopted`)
	if sqlState(err) == checkViolation {
		err = fmt.Errorf("%w: rows are still being inserted into %s outside guarded calls", ErrSchema, a.table)
	}
	if err == nil {
		err = run(`ALTER sharding_slot SET NOT NULL`)
	}
	return errors.Join(err, run(drop))
}

func statement(ctx context.Context, sql string) func(pgx.Tx) error {
	return func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql)
		return err
	}
}
