package admin

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

func (db database) Adopt(ctx context.Context, place sqladmin.Placement) (problems []migrate.Problem, err error) {
	d, err := db.describe(ctx)
	if err != nil {
		return nil, err
	}
	for _, r := range d.OfKind(sqlschema.Sharded) {
		found, err := adoption{db: db.DB, Relation: r, key: r.KeyText(""), place: place}.run(ctx)
		if problems = append(problems, found...); err != nil {
			return problems, err
		}
	}
	return problems, nil
}

type adoption struct {
	*catalog.Relation
	db    *pgdb.DB
	key   string // in SQL
	place sqladmin.Placement
}

const pageKeys = 1000

func (a adoption) run(ctx context.Context) ([]migrate.Problem, error) {
	if !a.Indexed() {
		if err := a.index(ctx); err != nil {
			return nil, err
		}
	}
	if a.Adopted() {
		return nil, nil
	}
	var found sqladmin.Misplaced
	for _, rows := range []string{labelled, unlabelled} {
		if err := a.settle(ctx, rows, &found); err != nil {
			return nil, err
		}
	}
	var count int64
	err := a.db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, fmt.Sprintf(`SELECT count(*) FROM %s WHERE %s IS NULL`, a.Relation, a.key)).Scan(&count)
	})
	found.Add(a.place, sqladmin.KeyCount{Table: a.String(), Rows: count})
	if problems := found.Problems(); err != nil || len(problems) > 0 {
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
	pool := a.db.Pool
	for _, leaf := range a.Leaves {
		var name string
		var valid bool
		err := pool.QueryRow(ctx, find, leaf).Scan(&name, &valid)
		switch {
		case valid:
			continue
		case errors.Is(err, pgx.ErrNoRows):
		case err != nil:
			return pgdb.Wrap(err)
		default: // left by a build that was interrupted
			if err := pgdb.RunAlone(ctx, pool, `DROP INDEX CONCURRENTLY `+name); err != nil {
				return err
			}
		}
		if err := pgdb.RunAlone(ctx, pool, `CREATE INDEX CONCURRENTLY `+indexOn(a.Relation, leaf)); err != nil {
			return err
		}
	}
	if !a.Partitioned {
		return nil
	}
	return pgdb.Alter(ctx, pool, pgdb.Statement(ctx, `CREATE INDEX `+indexOn(a.Relation, a.String())))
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
func (a adoption) settle(ctx context.Context, rows string, found *sqladmin.Misplaced) error {
	pass := func(visit func(sqladmin.KeyCount)) (settled bool, err error) {
		settled = true
		err = a.eachPage(ctx, rows, func(groups []group) error {
			var todo labelling
			for _, g := range groups {
				count := sqladmin.KeyCount{Table: a.String(), Key: sql.NullString{String: g.Key, Valid: true}, Rows: g.Rows}
				visit(count)
				if slot, ok := a.place.Place(count); ok && (g.Label == nil || *g.Label != slot) {
					todo.add(g, slot)
					settled = false
				}
			}
			return a.label(ctx, todo)
		})
		return settled, err
	}
	visit := func(count sqladmin.KeyCount) { found.Add(a.place, count) }
	return pgdb.Wrap(retry.Backoff{First: 50 * time.Millisecond}.Until(ctx, func() (bool, error) {
		defer func() { visit = func(sqladmin.KeyCount) {} }() // each row is counted once
		return pass(visit)
	}))
}

func (a adoption) eachPage(ctx context.Context, rows string, fn func([]group) error) error {
	query := fmt.Sprintf(`SELECT sharding_slot, %[2]s, count(*) FROM %[1]s WHERE %[2]s IS NOT NULL AND `+rows+`
		GROUP BY 1, 2 ORDER BY 1, 2 LIMIT $3`, a.Relation, a.key)
	for label, from := math.MinInt32, ""; ; {
		var page []group
		err := a.db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) (err error) {
			if _, err = tx.Exec(ctx, pgdb.ByIndex+`; SET LOCAL enable_sort = off; SET LOCAL enable_hashagg = off`); err == nil {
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
		SELECT count(*), coalesce(max(number), 1) - 1 FROM chosen`, a.Relation, match, a.KeyText("t."))
	for first, changed := 0, pageKeys; changed == pageKeys; {
		err := a.db.Transact(ctx, pgdb.Writing, func(tx pgx.Tx) error {
			if a.ReactsTo(catalog.OnUpdate) {
				if err := pgdb.SilenceTriggers(ctx, tx); err != nil {
					return err
				}
			}
			if _, err := tx.Exec(ctx, pgdb.ByIndex); err != nil {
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
		return pgdb.Alter(ctx, a.db.Pool, pgdb.Statement(ctx, `ALTER TABLE `+a.String()+` `+action))
	}
	const drop = `DROP CONSTRAINT IF EXISTS sharding_adopted`
	if err := run(drop + `, ADD CONSTRAINT sharding_adopted CHECK (sharding_slot IS NOT NULL) NOT VALID`); err != nil {
		return err
	}
	err := run(`VALIDATE CONSTRAINT sharding_adopted`)
	if pgdb.SQLState(err) == checkViolation {
		err = fmt.Errorf("%w: rows are still being inserted into %s outside guarded calls", sqlschema.ErrSchema, a.Relation)
	}
	if err == nil {
		err = run(`ALTER sharding_slot SET NOT NULL`)
	}
	return errors.Join(err, run(drop))
}
