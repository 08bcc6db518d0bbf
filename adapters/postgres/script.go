package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/migrate"
)

// This file applies a migration to one node.

const (
	notSupported  = "0A000"
	inTransaction = "25001"
)

var errRehearsed = errors.New("the rehearsal went well")

func (m *migration) rehearse(ctx context.Context, node member) error {
	err := insist(ctx, node.pool, migrating, patiently, func(tx pgx.Tx) error {
		if err := m.execute(ctx, tx); err != nil {
			return err
		}
		return cmp.Or(statement(ctx, `SET CONSTRAINTS ALL IMMEDIATE`)(tx), errRehearsed)
	})
	if errors.Is(err, errRehearsed) {
		return nil
	}
	return err
}

func (m *migration) execute(ctx context.Context, tx pgx.Tx) error {
	if !m.write {
		return explain(statement(ctx, m.sql)(tx))
	}
	// This mode takes only one statement, so no COMMIT can follow it.
	rows, _ := tx.Query(ctx, m.sql, append([]any{pgx.QueryExecModeDescribeExec}, m.args...)...)
	rows.Close()
	return explain(rows.Err())
}

func (m *migration) runScript(ctx context.Context, node member) error {
	var before survey
	err := node.transact(ctx, reading, func(tx pgx.Tx) (err error) {
		before, err = takeSurvey(ctx, tx)
		return err
	})
	if err != nil {
		return err
	}
	// What the script does to its session must not reach the store's other users.
	cfg := node.pool.Config()
	cfg.MinConns, cfg.MinIdleConns = 0, 0
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return err
	}
	defer pool.Close()
	run := func(script func(pgx.Tx) error) error {
		return insist(ctx, pool, migrating, patiently, func(tx pgx.Tx) error { return m.enclose(ctx, tx, node, before, script) })
	}
	script := func(tx pgx.Tx) error { return m.execute(ctx, tx) }

	// Only the server can parse the script, and so tell which of these it needs.
	switch err := run(script); {
	case sqlState(err) == notSupported && strings.Contains(err.Error(), "sharding_"): // our triggers or index hold a column's type
		return run(func(tx pgx.Tx) error {
			for _, r := range before.ofKind(Sharded) {
				if err := r.table().unequip(ctx, tx); err != nil {
					return err
				}
			}
			return script(tx)
		})
	case sqlState(err) == inTransaction && !m.write:
		if err := m.runBare(ctx, pool); err != nil {
			return err
		}
		return run(func(pgx.Tx) error { return nil })
	default:
		return err
	}
}

// enclose runs a script between the records of its start and its end. A script
// that commits by itself and then fails leaves the first, and is not run again.
func (m *migration) enclose(ctx context.Context, tx pgx.Tx, node member, before survey, script func(pgx.Tx) error) error {
	e, err := m.claim(ctx, tx)
	if e.State == started {
		err = fmt.Errorf("%w: a COMMIT of its own has applied a part of it; finish it here by hand and set its state in "+
			"sharding.migrations to 'applied', or undo it and delete that row", ErrSchema)
	}
	if err != nil || e.State != "" {
		return err
	}
	if err := m.save(ctx, tx, entry{State: started, Found: before.digests}); err != nil {
		return err
	}
	if err := script(tx); err != nil {
		return err
	}
	confined, err := m.resume(ctx, tx, before)
	if err != nil {
		return err
	}
	after, err := setUp(ctx, tx)
	if err == nil {
		err = before.requireSameKeys(after)
	}
	if err != nil {
		return err
	}
	if (confined || m.write) && node.ID != m.members[0].ID {
		if err := m.follow(ctx, tx, before); err != nil {
			return err
		}
	}
	return m.save(ctx, tx, entry{State: applied})
}

// resume takes the transaction back from a script, and reports whether that
// touched only reference tables.
func (m *migration) resume(ctx context.Context, tx pgx.Tx, before survey) (confined bool, err error) {
	const idle = 'I'
	if tx.Conn().PgConn().TxStatus() == idle {
		if _, err := tx.Exec(ctx, fmt.Sprint(migrating.BeginQuery, `; SET LOCAL lock_timeout = `, patiently.Milliseconds())); err != nil {
			return false, err
		}
	}
	var touched []uint32
	err = tx.QueryRow(ctx, `SELECT ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation IS NOT NULL)
		FROM sharding.migrations WHERE name = $1`, m.name).Scan(&touched)
	if errors.Is(err, pgx.ErrNoRows) {
		return false, fmt.Errorf("%w: it rolled itself back", migrate.ErrInvalid)
	}
	if err != nil {
		return false, err
	}
	for _, oid := range touched {
		if r := before.byOID[oid]; r != nil {
			if confined = r.kind == Reference; !confined {
				break
			}
		}
	}
	return confined, statement(ctx, `SELECT`+settings+fmt.Sprint(`; SET LOCAL lock_timeout = `, patiently.Milliseconds()))(tx)
}

// requireSameKeys refuses a change of a key column that could respell its
// values, which would leave their rows in the wrong slots.
func (d *description) requireSameKeys(after *description) error {
	for _, r := range d.ofKind(Sharded) {
		now := cmp.Or(after.byOID[r.OID], after.byName[r.String()])
		if now == nil || !r.has(r.key) {
			continue
		}
		old, key := r.column(r.key), now.column(r.key)
		switch {
		case !now.has(r.key):
			return fmt.Errorf("%w: table %s would lose its key column %s", ErrSchema, r, quote(r.key))
		case key.Type == old.Type, old.integer() && key.integer():
		case r.ordered || key.Base != "text" && key.Base != "varchar":
			return fmt.Errorf("%w: key %s of table %s cannot change from %s to %s, which could change its text", ErrSchema, quote(r.key), r, old.Type, key.Type)
		}
	}
	return nil
}

// follow gives a node the first node's rows, in the reference tables that the two had alike before.
func (m *migration) follow(ctx context.Context, tx pgx.Tx, before survey) error {
	return m.members[0].transact(ctx, reading, func(first pgx.Tx) error {
		e, err := m.load(ctx, first)
		if err != nil {
			return err
		}
		d, err := describe(ctx, first)
		if err != nil {
			return err
		}
		return copyReference(ctx, first, tx, slices.DeleteFunc(d.ofKind(Reference), func(r *relation) bool {
			return e.Found[r.String()] == "" || e.Found[r.String()] != before.digests[r.String()]
		}))
	})
}

// runBare runs a statement outside any transaction. If that was an index build
// which failed before, IF NOT EXISTS may have taken its remains for the index.
func (m *migration) runBare(ctx context.Context, pool *pgxpool.Pool) error {
	failure := runAlone(ctx, pool, m.sql)
	if sqlState(failure) == inTransaction {
		return fmt.Errorf("%w; give that statement a migration of its own", failure)
	}
	var broken []string
	err := pool.QueryRow(ctx, `SELECT ARRAY(SELECT indexrelid::regclass::text FROM pg_index JOIN pg_class ON oid = indexrelid
		WHERE NOT indisvalid AND relkind = 'i' AND strpos(lower($1), lower(relname)) > 0)`, m.sql).Scan(&broken)
	if len(broken) > 0 {
		err = fmt.Errorf("%w: index %s is not valid; drop it, and repeat", ErrSchema, strings.Join(broken, ", "))
	}
	return errors.Join(failure, wrap(err))
}

func requireEqualReference(ctx context.Context, members []member) error {
	var want map[string]string
	return each(members, func(node member) error {
		return node.transact(ctx, reading, func(tx pgx.Tx) error {
			s, err := takeSurvey(ctx, tx)
			if want == nil {
				want = s.digests
			}
			for name, digest := range s.digests {
				if other, both := want[name]; both && other != digest {
					return migrate.RemedyCopyReference.Errorf("%w: it has run on every node, but reference table %s differs from that of node %q",
						ErrSchema, name, members[0].ID)
				}
			}
			return err
		})
	})
}
