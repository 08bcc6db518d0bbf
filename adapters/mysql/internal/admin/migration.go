package admin

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/adapters/mysql/internal/upgrade"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A migration implements [sqladmin.Migration]. MySQL cannot undo DDL, so it is steps
// that each node takes once, and counts in sharding_migrations.
type migration struct {
	sqladmin.Script
	statements []string
	written    map[string]bool // the reference tables that it has been seen to change
	mixed      bool            // it names other tables too, from whose rows each node may make its own
	times      map[int]string  // at which the first node ran each statement
}

var (
	ownsTransaction = regexp.MustCompile(`^(?i)(BEGIN(\s+WORK)?$|START\s+TRANSACTION|COMMIT|ROLLBACK|USE\b|LOCK\s+TABLE)`)
	changesRows     = regexp.MustCompile(`^(?i)(INSERT|REPLACE|UPDATE|DELETE|WITH)\b`)
	runsSeveral     = regexp.MustCompile(`^(?i)(CALL|BEGIN|IF|CASE|LOOP|WHILE|REPEAT|FOR)\b`)
	onlyShows       = regexp.MustCompile(`^(?i)(SELECT|SHOW|EXPLAIN|DESCRIBE)\b`)
)

// Compile implements [sqladmin.Engine].
func (Engine) Compile(script sqladmin.Script) (sqladmin.Migration, error) {
	found, err := sqltext.Split(script.SQL)
	if err != nil {
		return nil, err
	}
	for _, statement := range found {
		if word := ownsTransaction.FindString(statement); word != "" {
			return nil, fmt.Errorf("%w SQL: leave out %s; each statement is a transaction of its own, on each node's database", migrate.ErrInvalid, word)
		}
	}
	switch {
	case len(found) == 0:
		return nil, fmt.Errorf("%w SQL: it has no statement", migrate.ErrInvalid)
	case !slices.ContainsFunc(found, func(statement string) bool { return !onlyShows.MatchString(statement) }):
		return nil, fmt.Errorf("%w SQL: it only reads, and a migration shows no rows; use a read across shards, or shardctl sql", migrate.ErrInvalid)
	case script.Kind != sqladmin.SchemaChange && (len(found) > 1 || !changesRows.MatchString(found[0])):
		return nil, fmt.Errorf("%w SQL: it must be one INSERT, REPLACE, UPDATE or DELETE", migrate.ErrInvalid)
	case script.Kind == sqladmin.Backfill && sqltext.HasPlaceholder(found[0]):
		return nil, fmt.Errorf("%w SQL: a backfill has no parameter, and needs no filter; each step sees only some keys' rows", migrate.ErrInvalid)
	}
	return &migration{Script: script, statements: found, written: map[string]bool{}, times: map[int]string{}}, nil
}

// digest covers the statements that have run, so that the later ones may be corrected.
func (m *migration) digest(progress int) string {
	return sqlschema.Digest(m.statements[:min(progress, len(m.statements))], m.Args...)
}

func (m *migration) where() string { return " WHERE name = " + mydb.HexLiteral(m.Name) }

// A record is a row of sharding_migrations, or the lack of one.
type record struct {
	digest               string
	progress             int // steps done
	resumption           sql.NullString
	inDoubt, done, found bool
}

func (m *migration) load(ctx context.Context, db database) (r record, err error) {
	err = db.Session(ctx, 0, func(c *mydb.Session) error {
		r.found, err = c.Find("SELECT digest, progress, resumption, doubtful, done FROM sharding_migrations"+m.where(), &r.digest, &r.progress, &r.resumption, &r.inDoubt, &r.done)
		return err
	})
	return r, err
}

func (m *migration) State(ctx context.Context, db sqladmin.Database) (sqladmin.MigrationState, error) {
	switch r, err := m.load(ctx, db.(database)); {
	case err != nil || !r.found:
		return sqladmin.Unstarted, err
	case r.progress > 0 && r.digest != m.digest(r.progress), r.done && r.progress > 0 && r.digest != m.digest(math.MaxInt):
		return 0, sqladmin.ErrOtherSQL
	case r.inDoubt:
		return 0, fmt.Errorf("%w: statement %d was sent, and its result never came or it failed after a commit. If it took no effect, run "+
			"UPDATE sharding_migrations SET doubtful = false%s. If it did, also set progress = %[2]d and digest = '%[4]s'",
			sqlschema.ErrSchema, r.progress+1, m.where(), m.digest(r.progress+1))
	case r.done:
		return sqladmin.Finished, nil
	}
	return sqladmin.Started, nil
}

func (m *migration) Rehearse(ctx context.Context, db sqladmin.Database) error {
	if r, err := m.load(ctx, db.(database)); err != nil || r.progress > 0 {
		return err
	}
	found, err := catalog.ReadDB(ctx, db.(database).DB)
	if err != nil {
		return err
	}
	return db.(database).asUser(ctx, func(c *mydb.Session) error {
		if err := c.Exec("START TRANSACTION"); err != nil {
			return err
		}
		_, err := c.Conn.ExecContext(ctx, found.Localize(m.statements[0]), m.Args...)
		return errors.Join(err, c.Exec("ROLLBACK"))
	})
}

func (m *migration) Apply(ctx context.Context, target, first sqladmin.Database) error {
	db := target.(database)
	r, err := m.load(ctx, db)
	if err != nil {
		return err
	}
	before, err := db.referenceDigests(ctx)
	if err != nil {
		return err
	}
	err = db.asUser(ctx, func(c *mydb.Session) error { return m.run(db, c, r) })
	if err = errors.Join(err, db.define(ctx, func(c *mydb.Session) error { return mendGuard(c, m.Keyspace) })); err != nil {
		return err
	}
	after, err := db.referenceDigests(ctx)
	for name, digest := range after {
		if digest != before[name] {
			m.written[name] = true
		}
	}
	if err != nil || len(m.written) == 0 || m.mixed || db.DB == first.(database).DB {
		return err
	}
	return db.CopyReference(ctx, first, slices.Collect(maps.Keys(m.written)))
}

func (db database) referenceDigests(ctx context.Context) (digests map[string]string, err error) {
	err = db.Session(ctx, 0, func(c *mydb.Session) error {
		found, err := catalog.Read(c)
		if err == nil {
			digests, err = transfer.Digests(c, found.Of(sqlschema.Reference))
		}
		return err
	})
	return digests, err
}

func (m *migration) Finish(ctx context.Context, db sqladmin.Database) error {
	return db.(database).Session(ctx, 0, func(c *mydb.Session) error { return m.insert(c, true) })
}

func (m *migration) insert(c *mydb.Session, done bool) error {
	return c.Exec(fmt.Sprintf("INSERT INTO sharding_migrations VALUES (%s, '', 0, false, %t, NULL) ON DUPLICATE KEY UPDATE done = %[2]t", mydb.HexLiteral(m.Name), done))
}

func (m *migration) run(db database, c *mydb.Session, r record) error {
	if err := m.insert(c, false); err != nil {
		return err
	}
	steps := m.runStatements
	if m.Kind == sqladmin.Backfill {
		steps = m.backfill
	}
	err := steps(db, c, r)
	if err != nil { // a mistyped first statement must not stand in the way of moves
		_ = c.Exec("DELETE FROM sharding_migrations" + m.where() + " AND progress = 0 AND NOT doubtful")
	}
	return err
}

func (m *migration) runStatements(db database, c *mydb.Session, r record) error {
	found, err := catalog.ReadDB(c.Ctx, db.DB)
	if err != nil {
		return err
	}
	m.mixed = m.mixed || slices.ContainsFunc(found.Tables, func(t *catalog.Table) bool {
		return t.Kind != sqlschema.Reference && slices.ContainsFunc(m.statements, func(statement string) bool { return sqltext.Mentions(statement, t.Name) })
	})
	uncopyable := m.mixed || slices.ContainsFunc(found.Of(sqlschema.Reference), func(t *catalog.Table) bool { return len(t.TriggerProblems("INSERT", "DELETE")) > 0 })
	if err := m.resume(c, found, r); err != nil {
		return fmt.Errorf("restoring the session of the statements that have run: %w", err)
	}
	variables := savedVariables(strings.Join(m.statements, "\n;"))
	for i := r.progress; i < len(m.statements); i++ {
		statement := found.Localize(m.statements[i])
		if err = cmp.Or(db.withdrawColumns(c.Ctx, statement), db.raiseNewIDs(c.Ctx, found, statement)); err == nil && uncopyable {
			err = m.shareClock(c, i)
		}
		if err == nil {
			err = m.step(c, i+1, variables, statement)
		}
		if err != nil {
			return fmt.Errorf("statement %d: %w", i+1, err)
		}
	}
	return nil
}

// shareClock has a statement see the time that it saw on the first node. Rows that it stamps
// then come out equal, and need no copying, which a reference table's triggers may forbid.
func (m *migration) shareClock(c *mydb.Session, statement int) error {
	if _, known := m.times[statement]; !known {
		var now string
		if err := errors.Join(c.Exec("SET timestamp = DEFAULT"), c.Scan("SELECT concat(CAST(@@timestamp AS DECIMAL(20, 6)))", &now)); err != nil {
			return err
		}
		m.times[statement] = now
	}
	return c.Exec("SET timestamp = " + m.times[statement])
}

// withdrawColumns takes the columns that a statement is about to drop or rename out of their
// table's views, which would otherwise fail every call until they had been made again.
func (db database) withdrawColumns(ctx context.Context, statement string) error {
	table, columns := sqltext.RemovedColumns(statement)
	if len(columns) == 0 {
		return nil
	}
	return db.define(ctx, func(c *mydb.Session) error {
		d := &definer{Session: c, midScript: true}
		problems, err := d.Declare(ctx, nil)
		if err != nil || len(problems) > 0 || !d.found.Node.Confined || !d.found.Withdraw(table, columns) {
			return err
		}
		return d.reconcile()
	})
}

// step commits a statement with its count. DDL commits by itself, so the record first says that it is in doubt.
// resumption is an expression for the record's column of that name.
func (m *migration) step(c *mydb.Session, progress int, resumption, statement string) error {
	ledger := mydb.Quote(c.Database) + ".sharding_migrations"
	return c.RetryLocks(time.Second, func() error {
		var failure error
		if err := c.Exec("SET @sharding_noted = NULL"); err != nil {
			return err
		}
		err := c.Transact("START TRANSACTION", func() error {
			if err := c.Exec("UPDATE " + ledger + " SET doubtful = true" + m.where()); err != nil {
				return err
			}
			if _, failure = c.Conn.ExecContext(c.Ctx, statement, m.Args...); failure != nil {
				return failure
			}
			if err := checkNewKeys(c, m.Keyspace); err != nil {
				return err
			}
			return c.Exec("UPDATE " + ledger + fmt.Sprintf(" SET doubtful = false, progress = %d, digest = '%s', resumption = %s%s", progress, m.digest(progress), resumption, m.where()))
		})
		if runsSeveral.MatchString(statement) && err != nil {
			// If it has committed the doubt, it may have committed some of its own work too, and must not run again.
			if doubted, unknown := c.Exists(ledger + m.where() + " AND doubtful"); doubted || unknown != nil {
				return fmt.Errorf("%w: it failed after it had committed: %s", sqlschema.ErrSchema, err.Error())
			}
		} else if mydb.ServerError(failure).Number != 0 {
			_ = c.Exec("UPDATE " + ledger + " SET doubtful = false" + m.where()) // or the doubt stays
		}
		return err
	})
}

// asUser runs the user's own SQL, under their settings, on a connection that is then closed.
func (db database) asUser(ctx context.Context, fn func(*mydb.Session) error) error {
	server, err := db.Identify(ctx)
	if err != nil {
		return err
	}
	conn, err := db.Pool.Conn(ctx)
	if err != nil {
		return mydb.Wrap(err)
	}
	defer mydb.Release(conn, false)
	c := &mydb.Session{Server: server, Ctx: ctx, Conn: conn}
	if err := c.Exec("SET @sharding_maintenance = 1, lock_wait_timeout = 1, completion_type = 0, " + upgrade.Maintenance + ", " + c.TakeSeat(migrate.ExclusiveWork)); err != nil {
		return mydb.Wrap(err)
	}
	return mydb.Wrap(fn(c))
}

// ForgetMigration deletes the node's record of one.
func (db database) ForgetMigration(ctx context.Context, name string) error {
	return db.Session(ctx, migrate.ExclusiveWork, func(c *mydb.Session) error {
		return c.Alter("DELETE FROM sharding_migrations WHERE name = " + mydb.HexLiteral(name))
	})
}
