package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/confine"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A template makes other databases like its model.
type template struct {
	model  database
	locale catalog.Locale
	dump   func() (string, error) // the model's schema; a database that has its tables already needs no pg_dump
}

func (db database) Template(ctx context.Context, dsn string) (sqladmin.Template, error) {
	var environment catalog.Environment
	var foreign []string
	err := db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) (err error) {
		if environment, err = catalog.ReadEnvironment(ctx, tx); err != nil {
			return err
		}
		// pg_dump locks every table that it describes, which takes the right to read it.
		return tx.QueryRow(ctx, `SELECT ARRAY(SELECT DISTINCT nspname::text FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid AND relkind IN ('r', 'p')
			WHERE nspname !~ '^(pg_|information_schema$|sharding$)' AND n.oid NOT IN (`+catalog.UserSchemasSQL+`)
				AND NOT (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')))`).Scan(&foreign)
	})
	return template{db, environment.Locale, sync.OnceValues(func() (string, error) { return dumpSchema(ctx, dsn, foreign) })}, err
}

func (t template) CreateDatabase(context.Context, string) error {
	return fmt.Errorf("postgres: %w; create it, with %s", sqladmin.ErrNoDatabase, t.locale.Clause())
}

func (t template) Rehearse(ctx context.Context, db sqladmin.Database) error {
	if db == nil {
		return t.CreateDatabase(ctx, "")
	}
	return undone(t.withSchema(ctx, db.(database), func(_, _ pgx.Tx, _ catalog.Survey, _ bool) error { return errRehearsed }))
}

// Build changes all or nothing.
func (t template) Build(ctx context.Context, db sqladmin.Database, node string, ids sqladmin.IDs) error {
	return t.withSchema(ctx, db.(database), func(source, target pgx.Tx, model catalog.Survey, blank bool) error {
		if err := copyReference(ctx, source, target, append(model.OfKind(sqlschema.Reference), model.OfTools()...)); err != nil {
			return err
		}
		if err := startSequences(ctx, target, model, node, ids, blank); err != nil {
			return err
		}
		if _, err := target.Exec(ctx, `UPDATE sharding.store SET strict_mode = $1`, model.Header.StrictOnceAdopted()); err != nil {
			return err
		}
		if err := copyMigrations(ctx, source, target); err != nil {
			return err
		}
		return refreshViews(ctx, target)
	})
}

// withSchema calls fn in a transaction in which db is set up as the model is. It is blank if it had no tables before.
func (t template) withSchema(ctx context.Context, db database, fn func(source, target pgx.Tx, model catalog.Survey, blank bool) error) error {
	return pgdb.AlterWaiting(ctx, db.Pool, exclusive(pgdb.Loading), longLockWait, func(target pgx.Tx) error {
		return pgx.BeginTxFunc(ctx, t.model.Pool, exclusive(pgdb.Reading), func(source pgx.Tx) error {
			model, err := catalog.TakeSurvey(ctx, source)
			if err != nil {
				return err
			}
			own, err := catalog.Read(ctx, target)
			if err == nil && len(own.Relations) == 0 {
				err = t.createSchema(ctx, target, own, model.Header.Principals)
			}
			if err == nil {
				err = copyEnvironment(ctx, target, model.Environment)
			}
			if err == nil {
				err = requireAlike(ctx, target, model)
			}
			if err == nil {
				_, err = setUp(ctx, target, adoptAll, model.Declarations()...)
			}
			if err == nil {
				err = requireRights(ctx, source, target, model.Environment.Logins)
			}
			if err != nil {
				return err
			}
			return fn(source, target, model, len(own.Relations) == 0)
		})
	})
}

func (t template) createSchema(ctx context.Context, tx pgx.Tx, blank *catalog.Schema, principals []string) error {
	dump, err := t.dump()
	if err != nil {
		return err
	}
	standIns, err := confine.NewPlan(ctx, tx, blank, nil, principals) // the dump grants them rights
	if err == nil {
		_, err = standIns.Apply(ctx, tx)
	}
	if err == nil {
		err = replay(ctx, tx, dump)
	}
	if err != nil {
		return fmt.Errorf("creating the schema: %w", err)
	}
	return nil
}

// requireAlike refuses a database in which a key could get other answers than in the model.
func requireAlike(ctx context.Context, tx pgx.Tx, model catalog.Survey) error {
	own, err := catalog.TakeSurvey(ctx, tx, model.Declarations()...)
	if err != nil {
		return err
	}
	problems := slices.Concat(own.Refused, model.Differences(&own, "the new database"))
	want, got := model.Generic.Definitions(), own.Generic.Definitions()
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if got[name] != want[name] {
			problems = append(problems, sqlschema.Problem(migrate.KindSchema, name+" is not the cluster's", "use an empty database"))
		}
	}
	return sqlschema.Refusal(problems)
}

// startSequences interleaves those that make IDs. In a blank database the rest, such
// as one that gives out keys, go on from where the model's are.
func startSequences(ctx context.Context, tx pgx.Tx, model catalog.Survey, node string, ids sqladmin.IDs, blank bool) error {
	if err := saveSeries(ctx, tx, ids.Series); err != nil {
		return err
	}
	remainder := ids.Series.ByNode[node]
	if _, err := tx.Exec(ctx, `UPDATE sharding.store SET remainder = $1`, remainder); err != nil {
		return err
	}
	var others []*catalog.Sequence
	for _, s := range model.Sequences {
		if model.MakesIDs(s) {
			if err := restart(ctx, tx, s.Name, int64(ids.Floors[s.Name]), catalog.NewSeries(remainder, ids.Series.Next), true); err != nil {
				return err
			}
		} else if s.Readable && blank {
			others = append(others, s)
		}
	}
	return setSequences(ctx, tx, others)
}

func copyMigrations(ctx context.Context, source, target pgx.Tx) error {
	var rows string
	err := source.QueryRow(ctx, `SELECT coalesce(json_agg(m)::text, '[]') FROM sharding.migrations m`).Scan(&rows)
	if err != nil {
		return err
	}
	_, err = target.Exec(ctx, `INSERT INTO sharding.migrations SELECT * FROM json_populate_recordset(NULL::sharding.migrations, $1::text::json)
		ON CONFLICT DO NOTHING`, rows)
	return err
}

// refreshViews fills the materialized views, which cannot be read as a dump
// leaves them. The dump created each after those that it reads.
func refreshViews(ctx context.Context, tx pgx.Tx) error {
	var refresh string
	err := tx.QueryRow(ctx, `SELECT coalesce(string_agg('REFRESH MATERIALIZED VIEW ' || oid::regclass, '; ' ORDER BY oid), '')
		FROM pg_class WHERE relkind = 'm' AND NOT relispopulated`).Scan(&refresh)
	if err == nil {
		_, err = tx.Exec(ctx, refresh)
	}
	return err
}
