package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

// Adopt indexes and fills in the slots of the rows that a database had before
// [Setup], in short transactions. Call it after Mover.Init has given this
// database their slots, and once every writer uses guarded calls: from then on
// an insert without a slot fails. If it is interrupted, call it again.
//
// A row whose key is null, or is not this database's, stays as it is. Adopt
// does the rest, and fails with [ErrSchema] and a count of such rows in each
// table. Nothing moves until they are dealt with and Adopt is repeated.
func (s *Store) Adopt(ctx context.Context, keyspace migrate.Keyspace) error {
	fences, err := s.Fences(ctx, keyspace)
	if err != nil {
		return err
	}
	d, err := s.describe(ctx)
	if err != nil {
		return err
	}
	var problems []migrate.Problem
	for _, r := range d.ofKind(Sharded) {
		a := adoption{store: s, relation: r, key: r.table().key(""), keyspace: keyspace, fences: fences}
		found, err := a.run(ctx)
		if err != nil {
			return err
		}
		problems = append(problems, found...)
	}
	switch {
	case len(problems) == 0:
		return nil
	case !slices.ContainsFunc(fences, func(f migrate.Fence) bool { return f.State != migrate.Unfenced }):
		return migrate.RemedyInit.Errorf("%w: this database has yet to be given its slots", ErrSchema)
	}
	return refusal(problems)
}

type adoption struct {
	*relation
	store    *Store
	key      string // in SQL
	keyspace migrate.Keyspace
	fences   []migrate.Fence
}

func (a adoption) run(ctx context.Context) ([]migrate.Problem, error) {
	if !a.indexed() {
		if err := a.index(ctx); err != nil {
			return nil, err
		}
	}
	if a.adopted() {
		return nil, nil
	}
	var found strays
	for _, rows := range []string{labelled, unlabelled} {
		if err := a.settle(ctx, rows, &found); err != nil {
			return nil, err
		}
	}
	var count int64
	err := a.store.transact(ctx, reading, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, fmt.Sprintf(`SELECT count(*) FROM %s WHERE %s IS NULL`, a.relation, a.key)).Scan(&count)
	})
	found.add(keyless, "", 0, count)
	if problems := found.problems(a.relation); err != nil || len(problems) > 0 {
		return problems, err
	}
	return nil, a.requireSlots(ctx)
}

// index builds without blocking writes. PostgreSQL can do that for a partition
// but not for its parent, whose index then takes over those that exist.
func (a adoption) index(ctx context.Context) error {
	const find = `SELECT indexrelid::regclass::text, indisvalid FROM pg_index
		WHERE indrelid = $1::text::regclass AND indpred IS NULL AND indnatts = 2 AND indcollation[1] = '"C"'::regcollation
			AND indkey[0] = (SELECT attnum FROM pg_attribute WHERE attrelid = indrelid AND attname = 'sharding_slot')
		ORDER BY indisvalid DESC`
	pool := a.store.pool
	for _, leaf := range a.Leaves {
		var name string
		var valid bool
		err := pool.QueryRow(ctx, find, leaf).Scan(&name, &valid)
		switch {
		case valid:
			continue
		case errors.Is(err, pgx.ErrNoRows):
		case err != nil:
			return wrap(err)
		default: // left by a build that was interrupted
			if err := runAlone(ctx, pool, `DROP INDEX CONCURRENTLY `+name); err != nil {
				return err
			}
		}
		if err := runAlone(ctx, pool, `CREATE INDEX CONCURRENTLY `+a.table().indexOn(leaf)); err != nil {
			return err
		}
	}
	if !a.Partitioned {
		return nil
	}
	return alter(ctx, pool, statement(ctx, `CREATE INDEX `+a.table().indexOn(a.String())))
}

// A group is the rows of a table that have one key and one label.
type group struct {
	Label *int
	Key   string
	Rows  int64
}

// The two parts of a table, each from the label $1 and the key $2 on. A label may
// come from a guarded call, or from a restore of rows that had another layout.
const (
	labelled   = `(sharding_slot, %[2]s) >= ($1::integer, $2)`
	unlabelled = `sharding_slot IS NULL AND %[2]s >= $2 AND $1::integer IS NOT NULL`
)

// settle gives each of the rows its slot, or adds it to found. It skips those that
// the application has locked, because waiting for one could deadlock with it. So
// it passes over them until there is nothing left to do.
func (a adoption) settle(ctx context.Context, rows string, found *strays) error {
	serves := func(slot int) bool { return a.fences[slot].State == migrate.Serving }
	before := *found
	for pause, settled := time.Duration(0), false; !settled; pause = 50 * time.Millisecond {
		if err := sleep(ctx, pause); err != nil {
			return wrap(err)
		}
		*found, settled = before, true
		err := a.eachPage(ctx, rows, func(groups []group) error {
			var todo labelling
			for _, g := range groups {
				slot, f := judge(a.keyspace, serves, g.Key)
				if found.add(f, g.Key, slot, g.Rows); f == placed && (g.Label == nil || *g.Label != slot) {
					todo.add(g, slot)
					settled = false
				}
			}
			return a.label(ctx, todo)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (a adoption) eachPage(ctx context.Context, rows string, fn func([]group) error) error {
	query := fmt.Sprintf(`SELECT sharding_slot, %[2]s, count(*) FROM %[1]s WHERE %[2]s IS NOT NULL AND `+rows+`
		GROUP BY 1, 2 ORDER BY 1, 2 LIMIT $3`, a.relation, a.key)
	for label, from := math.MinInt32, ""; ; {
		var page []group
		err := a.store.transact(ctx, reading, func(tx pgx.Tx) (err error) {
			if _, err = tx.Exec(ctx, byIndex+`; SET LOCAL enable_sort = off; SET LOCAL enable_hashagg = off`); err == nil {
				found, _ := tx.Query(ctx, query, label, from, pageKeys)
				page, err = pgx.CollectRows(found, pgx.RowToStructByPos[group])
			}
			return err
		})
		if err == nil {
			err = fn(page)
		}
		if err != nil || len(page) < pageKeys {
			return err
		}
		last := page[len(page)-1]
		if from = last.Key + "\x01"; last.Label != nil { // the next text, since none has a NUL
			label = *last.Label
		}
	}
}

// A labelling gives the rows that have keys[i] and labels[i] the slot slots[i].
type labelling struct {
	keys   []string
	labels []*int
	slots  []int
}

func (r *labelling) add(g group, slot int) {
	r.keys, r.labels, r.slots = append(r.keys, g.Key), append(r.labels, g.Label), append(r.slots, slot)
}

// label changes a thousand rows at a time.
func (a adoption) label(ctx context.Context, todo labelling) error {
	if len(todo.keys) == 0 {
		return nil
	}
	match := `t.sharding_slot = g.label`
	if todo.labels[0] == nil {
		match = `t.sharding_slot IS NULL`
	}
	// Partitions share ctids.
	update := fmt.Sprintf(`WITH chosen AS (
			SELECT r.*, g.slot, g.number FROM unnest($1::text[], $2::integer[], $3::integer[]) WITH ORDINALITY g (key, label, slot, number),
			LATERAL (SELECT tableoid AS part, ctid AS place FROM %[1]s t WHERE %[2]s AND %[3]s = g.key LIMIT $4 FOR NO KEY UPDATE SKIP LOCKED) r LIMIT $4
		), changed AS (
			UPDATE %[1]s t SET sharding_slot = c.slot FROM chosen c WHERE t.ctid = c.place AND t.tableoid = c.part
		)
		SELECT count(*), coalesce(max(number), 1) - 1 FROM chosen`, a.relation, match, a.table().key("t."))
	for first, changed := 0, pageKeys; changed == pageKeys; {
		err := a.store.transact(ctx, writing, func(tx pgx.Tx) error {
			if a.reactsTo(onUpdate) {
				if err := silenceTriggers(ctx, tx); err != nil {
					return err
				}
			}
			if _, err := tx.Exec(ctx, byIndex); err != nil {
				return err
			}
			var done int
			err := tx.QueryRow(ctx, update, todo.keys[first:], todo.labels[first:], todo.slots[first:], pageKeys).Scan(&changed, &done)
			first += done
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// requireSlots makes the column NOT NULL. A validated check spares that a scan
// under an exclusive lock.
func (a adoption) requireSlots(ctx context.Context) error {
	const checkViolation = "23514"
	run := func(action string) error {
		return alter(ctx, a.store.pool, statement(ctx, `ALTER TABLE `+a.String()+` `+action))
	}
	const drop = `DROP CONSTRAINT IF EXISTS sharding_adopted`
	if err := run(drop + `, ADD CONSTRAINT sharding_adopted CHECK (sharding_slot IS NOT NULL) NOT VALID`); err != nil {
		return err
	}
	err := run(`VALIDATE CONSTRAINT sharding_adopted`)
	if sqlState(err) == checkViolation {
		err = fmt.Errorf("%w: rows are still being inserted into %s outside guarded calls", ErrSchema, a.relation)
	}
	if err == nil {
		err = run(`ALTER sharding_slot SET NOT NULL`)
	}
	return errors.Join(err, run(drop))
}
