package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/confine"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// This file applies a migration to one node.

const (
	notSupported  = "0A000"
	inTransaction = "25001"
	dependedOn    = "2BP01"
)

var errRehearsed = errors.New("the rehearsal went well")

// undone takes the error with which a rehearsal rolls its transaction back for success.
func undone(err error) error {
	if errors.Is(err, errRehearsed) {
		return nil
	}
	return err
}

func (m *migration) Rehearse(ctx context.Context, db sqladmin.Database) error {
	return undone(pgdb.AlterWaiting(ctx, db.(database).Pool, migrating, longLockWait, func(tx pgx.Tx) error {
		if err := m.writeReference(ctx, tx); err != nil {
			return err
		}
		return cmp.Or(pgdb.Statement(ctx, `SET CONSTRAINTS ALL IMMEDIATE`)(tx), errRehearsed)
	}))
}

func (m *migration) writeReference(ctx context.Context, tx pgx.Tx) error {
	// This mode takes only one statement, so no COMMIT can follow it.
	rows, _ := tx.Query(ctx, m.SQL, append([]any{pgx.QueryExecModeDescribeExec}, m.Args...)...)
	rows.Close()
	return pgdb.Explain(rows.Err())
}

func (m *migration) runScript(ctx context.Context, node, first database) error {
	var before catalog.Survey
	err := node.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) (err error) {
		before, err = catalog.TakeSurvey(ctx, tx)
		return err
	})
	if err != nil {
		return err
	}
	pool, err := node.ownPool(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	run := func(script func(pgx.Tx) error) error {
		return pgdb.AlterWaiting(ctx, pool, migrating, longLockWait, func(tx pgx.Tx) error { return m.enclose(ctx, tx, node, first, before, script) })
	}
	script := func(tx pgx.Tx) error {
		if m.Kind == sqladmin.ReferenceWrite {
			return m.writeReference(ctx, tx)
		}
		if node.DB == first.DB {
			if err := m.refuseMereReads(ctx, tx); err != nil {
				return err
			}
		}
		return m.runStatements(ctx, tx, before)
	}

	// Only the server can parse the script, and so tell which of these it needs.
	switch err := run(script); {
	case (pgdb.SQLState(err) == notSupported || pgdb.SQLState(err) == dependedOn) && strings.Contains(err.Error(), "sharding_"): // our triggers and policies hold a column
		return run(func(tx pgx.Tx) error {
			for _, r := range before.OfKind(sqlschema.Sharded) {
				if err := pgdb.Statement(ctx, confine.Unguard(r))(tx); err != nil {
					return err
				}
			}
			return script(tx)
		})
	case pgdb.SQLState(err) == inTransaction && m.Kind != sqladmin.ReferenceWrite:
		if err := m.runBare(ctx, node, pool); err != nil {
			return err
		}
		return run(func(pgx.Tx) error { return nil })
	default:
		return err
	}
}

// enclose runs a script between the records of its start and its end. A script
// that commits by itself and then fails leaves the first, and is not run again.
func (m *migration) enclose(ctx context.Context, tx pgx.Tx, node, first database, before catalog.Survey, script func(pgx.Tx) error) error {
	e, err := m.claim(ctx, tx)
	if e.State == started && e.LastKey == nil {
		err = fmt.Errorf("%w: a COMMIT of its own has applied a part of it; give it up, and do the rest in another migration", sqlschema.ErrSchema)
	}
	if err != nil || e.State == applied || e.State == finished {
		return err
	}
	if err := m.save(ctx, tx, entry{State: started, Found: before.Digests}); err != nil {
		return err
	}
	if err := script(tx); err != nil {
		return err
	}
	onlyReference, err := m.resume(ctx, tx, before)
	if err != nil {
		return err
	}
	if err := refuseRepeatedIDs(ctx, tx, before); err != nil {
		return err
	}
	after, err := setUp(ctx, tx, adoptRebuilt)
	if err == nil {
		err = requireSameKeys(before.Schema, after)
	}
	if err == nil {
		err = m.checkPlacement(ctx, tx, before.Schema, after)
	}
	if err != nil {
		return err
	}
	if (onlyReference || m.Kind == sqladmin.ReferenceWrite) && node.DB != first.DB {
		if err := m.follow(ctx, tx, first, before); err != nil {
			return err
		}
	}
	return m.save(ctx, tx, entry{State: applied})
}

// resume takes the transaction back from a script, and reports whether that
// touched only reference tables.
func (m *migration) resume(ctx context.Context, tx pgx.Tx, before catalog.Survey) (onlyReference bool, err error) {
	const idle = 'I'
	if tx.Conn().PgConn().TxStatus() == idle {
		if _, err := tx.Exec(ctx, fmt.Sprint(migrating.BeginQuery, `; SET LOCAL lock_timeout = `, longLockWait.Milliseconds())); err != nil {
			return false, err
		}
	}
	var touched []uint32
	err = tx.QueryRow(ctx, `SELECT ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation IS NOT NULL)
		FROM sharding.migrations WHERE name = $1`, m.Name).Scan(&touched)
	if errors.Is(err, pgx.ErrNoRows) {
		return false, fmt.Errorf("%w: it rolled itself back", migrate.ErrInvalid)
	}
	if err != nil {
		return false, err
	}
	for _, oid := range touched {
		if r := before.ByOID[oid]; r != nil {
			if onlyReference = r.Kind == sqlschema.Reference; !onlyReference {
				break
			}
		}
	}
	return onlyReference, pgdb.Statement(ctx, `SELECT`+pgdb.Settings+fmt.Sprint(`; SET LOCAL lock_timeout = `, longLockWait.Milliseconds()))(tx)
}

// requireSameKeys refuses a change of a key column that could respell its
// values, which would leave their rows on the wrong nodes.
func requireSameKeys(d *catalog.Schema, after *catalog.Schema) error {
	for _, r := range d.OfKind(sqlschema.Sharded) {
		now := cmp.Or(after.ByOID[r.OID], after.ByName[r.String()])
		if now == nil || !r.Has(r.Key) {
			continue
		}
		old, key := r.Column(r.Key), now.Column(r.Key)
		switch {
		case !now.Has(r.Key):
			return fmt.Errorf("%w: table %s would lose its key column %s", sqlschema.ErrSchema, r, pgdb.Quote(r.Key))
		case key.Type == old.Type, old.Integer() && key.Integer():
		case r.Ordered || key.Base != "text" && key.Base != "varchar":
			return fmt.Errorf("%w: key %s of table %s cannot change from %s to %s, which could change its text", sqlschema.ErrSchema, pgdb.Quote(r.Key), r, old.Type, key.Type)
		}
	}
	return nil
}

// follow gives a node the first node's rows, in the reference tables that the two had alike before.
func (m *migration) follow(ctx context.Context, tx pgx.Tx, model database, before catalog.Survey) error {
	return model.Transact(ctx, exclusive(pgdb.Reading), func(first pgx.Tx) error {
		e, err := m.load(ctx, first)
		if err != nil {
			return err
		}
		d, err := catalog.Read(ctx, first)
		if err != nil {
			return err
		}
		return copyReference(ctx, first, tx, slices.DeleteFunc(d.OfKind(sqlschema.Reference), func(r *catalog.Relation) bool {
			return e.Found[r.String()] == "" || e.Found[r.String()] != before.Digests[r.String()]
		}))
	})
}
