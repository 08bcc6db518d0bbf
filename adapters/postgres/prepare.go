package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

// PrepareNode makes an empty database ready to join the cluster as node. It gets
// the schema of the first node, with its owners and privileges, then [Setup],
// the rows of the reference tables, and IDs of its own. So [InterleaveIDs] must
// have been called, and the roles must exist on its server.
//
// dsn returns the connection string of this node or any other. The schema comes
// through pg_dump, which must be on the PATH and no older than the first node's
// server; a database that has the same tables already, with no rows, keeps them.
// It changes all or nothing, and does nothing for a node that has joined.
func PrepareNode(ctx context.Context, mover *migrate.Mover, node sharding.Node, dsn func(sharding.Node) string) error {
	return exclusively(ctx, mover, func(ctx context.Context, members []member) error {
		if slices.ContainsFunc(members, func(m member) bool { return m.ID == node.ID }) {
			return nil
		}
		pool, err := pgxpool.New(ctx, dsn(node))
		if err == nil {
			defer pool.Close()
			err = prepare(ctx, members, node.ID, pool, dsn(members[0].Node))
		}
		if err != nil {
			return fmt.Errorf("preparing node %q: %w", node.ID, err)
		}
		return nil
	})
}

func prepare(ctx context.Context, members []member, id string, pool *pgxpool.Pool, sourceDSN string) error {
	var found *description
	err := pgx.BeginTxFunc(ctx, pool, reading, func(tx pgx.Tx) (err error) {
		found, err = describe(ctx, tx)
		return err
	})
	if err != nil {
		return wrap(err)
	}
	p := preparation{id: id}
	if p.remainders, err = assignRemainders(ctx, members, id); err != nil {
		return err
	}
	var pending []string
	if p.floors, pending, err = findFloors(ctx, members, p.remainders); err != nil {
		return err
	}
	if len(pending) > 0 {
		return fmt.Errorf("%w: it would repeat the IDs of sequence %s; first call InterleaveIDs", ErrSchema, pending[0])
	}
	if len(found.relations) == 0 {
		if p.dump, err = dumpSchema(ctx, sourceDSN); err != nil {
			return err
		}
	}
	return members[0].transact(ctx, reading, func(source pgx.Tx) error {
		return pgx.BeginTxFunc(ctx, pool, loading, func(target pgx.Tx) error { return p.run(ctx, source, target) })
	})
}

type preparation struct {
	id                 string
	dump               string // empty if the database has tables
	remainders, floors map[string]int64
}

func (p preparation) run(ctx context.Context, source, target pgx.Tx) error {
	model, err := takeSurvey(ctx, source)
	if err != nil {
		return err
	}
	if p.dump != "" { // it sets the session's search path, which a pooler would pass on
		if _, err := target.Exec(ctx, p.dump+`; RESET ALL`+settings); err != nil {
			return fmt.Errorf("creating the schema: %w", explain(err))
		}
	}
	var tables []Table
	for _, r := range model.relations {
		if r.kind != schema.Undeclared {
			tables = append(tables, Table{Schema: r.Schema, Name: r.Name, Key: r.key, Kind: r.kind, Ordered: r.ordered})
		}
	}
	if _, err := setUp(ctx, target, tables...); err != nil {
		return err
	}
	if err := requireBlank(ctx, target, model); err != nil {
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

// requireBlank refuses a database that is in use, or is not defined as the model is.
func requireBlank(ctx context.Context, tx pgx.Tx, model survey) error {
	own, err := takeSurvey(ctx, tx)
	if err != nil {
		return err
	}
	var problems []migrate.Problem
	want, got := model.rules.Definitions(), own.rules.Definitions()
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if got[name] != want[name] {
			problems = append(problems, obstacle(migrate.Schema, name+" is not the cluster's", "use an empty database"))
		}
	}
	inUse := func(detail string) func([]string) {
		return func([]string) { problems = append(problems, obstacle(migrate.Schema, detail, "is the address right?")) }
	}
	probes := []probe{{`SELECT '{}'::text[] FROM sharding.fences WHERE state NOT IN ('unfenced', 'gone')`, inUse("the database is a node already")}}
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
func (p preparation) setCounters(ctx context.Context, tx pgx.Tx, model survey) error {
	if err := requireRecords(ctx, tx); err != nil {
		return err
	}
	if err := saveRemainders(ctx, tx, p.remainders); err != nil {
		return err
	}
	var others []*counter
	for _, c := range model.counters {
		if model.makesIDs(c) {
			if err := restart(ctx, tx, c.Name, p.floors[c.Name], p.remainders[p.id], true); err != nil {
				return err
			}
		} else if c.Readable && p.dump != "" {
			others = append(others, c)
		}
	}
	return setCounters(ctx, tx, others)
}

func copyMigrations(ctx context.Context, source, target pgx.Tx) error {
	var rows string
	var unfinished *string
	err := source.QueryRow(ctx, `SELECT coalesce(json_agg(m)::text, '[]'), min(name) FILTER (WHERE state <> 'finished') FROM sharding.migrations m`).
		Scan(&rows, &unfinished)
	if err != nil {
		return err
	}
	if unfinished != nil {
		return fmt.Errorf("%w: migration %q has not reached every node; repeat it first", ErrSchema, *unfinished)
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
