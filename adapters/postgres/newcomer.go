package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

// This file makes one database like the first member's.

// withSchema calls fn in a transaction in which the database has the first node's tables, and no rows.
func (p *preparation) withSchema(ctx context.Context, first member, fn func(source, target pgx.Tx, model survey) error) (err error) {
	var dump string
	if p.blank {
		if dump, err = p.dump(); err != nil {
			return err
		}
		dump += `; RESET ALL` + settings + mayIdle // it sets the session's search path, which a pooler would pass on
	}
	return first.transact(ctx, reading, func(source pgx.Tx) error {
		model, err := takeSurvey(ctx, source)
		if err != nil {
			return err
		}
		return pgx.BeginTxFunc(ctx, p.pool, loading, func(target pgx.Tx) error {
			if _, err := target.Exec(ctx, dump); err != nil {
				return fmt.Errorf("creating the schema: %w", explain(err))
			}
			if err := requireUnused(ctx, target, model); err != nil {
				return err
			}
			return fn(source, target, model)
		})
	})
}

func (d *description) declarations() (tables []Table) {
	for _, r := range d.relations {
		if r.kind != schema.Undeclared {
			tables = append(tables, Table{Schema: r.Schema, Name: r.Name, Key: r.key, Kind: r.kind, Ordered: r.ordered})
		}
	}
	return tables
}

func (p *preparation) fill(ctx context.Context, source, target pgx.Tx, model survey) error {
	if _, err := setUp(ctx, target, model.declarations()...); err != nil {
		return err
	}
	if err := copyReference(ctx, source, target, model.ofKind(Reference)); err != nil {
		return err
	}
	if err := p.setCounters(ctx, target, model); err != nil {
		return err
	}
	if _, err := target.Exec(ctx, `UPDATE sharding.store SET is_strict = $1`, model.strict()); err != nil {
		return err
	}
	if err := copyMigrations(ctx, source, target); err != nil {
		return err
	}
	return refreshViews(ctx, target)
}

// requireUnused refuses a database that is in use, or is not defined as the model is.
func requireUnused(ctx context.Context, tx pgx.Tx, model survey) error {
	own, err := takeSurvey(ctx, tx, model.declarations()...)
	if err != nil {
		return err
	}
	problems := own.refused
	want, got := model.rules.Definitions(), own.rules.Definitions()
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if got[name] != want[name] {
			problems = append(problems, obstacle(migrate.KindSchema, name+" is not the cluster's", "use an empty database"))
		}
	}
	if name := own.ledger.missed(model.ledger); name != "" {
		problems = append(problems, obstacle(migrate.KindDiverged, fmt.Sprintf("the database has missed migration %q", name), "use an empty one"))
	}
	for _, m := range model.ledger.Migrations {
		if m.State != finished {
			problems = append(problems, obstacle(migrate.KindDiverged, fmt.Sprintf("migration %q has not reached every node", m.Name), "repeat it first"))
		}
	}
	inUse := func(detail string) func([]string) {
		return func([]string) {
			problems = append(problems, obstacle(migrate.KindSchema, detail, "is the address right?"))
		}
	}
	var probes []probe
	if own.installed {
		probes = append(probes, probe{`SELECT '{}'::text[] FROM sharding.fences WHERE state NOT IN ('unfenced', 'gone')`, inUse("the database is a node already")})
	}
	for _, r := range own.ofKind(Sharded) {
		probes = append(probes, probe{`SELECT '{}'::text[] FROM ` + r.String(), inUse(fmt.Sprintf("table %s has rows", r))})
	}
	if err := (search{probes: probes}).run(ctx, tx); err != nil || len(problems) == 0 {
		return err
	}
	return refusal(problems)
}

// setCounters interleaves the sequences that make IDs. The rest, such as one that
// gives out keys, go on from where the model's are.
func (p *preparation) setCounters(ctx context.Context, tx pgx.Tx, model survey) error {
	if err := requireRecords(ctx, tx); err != nil {
		return err
	}
	if err := saveRemainders(ctx, tx, p.remainders); err != nil {
		return err
	}
	var others []*counter
	for _, c := range model.counters {
		if model.makesIDs(c) {
			if err := restart(ctx, tx, c.Name, p.floors[c.Name], p.remainders[p.ID], true); err != nil {
				return err
			}
		} else if c.Readable && p.blank {
			others = append(others, c)
		}
	}
	return setCounters(ctx, tx, others)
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
