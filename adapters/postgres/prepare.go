package postgres

import (
	"cmp"
	"context"
	"errors"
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
// It changes all or nothing. For a node that has joined it does nothing, unless
// that has lost its database: then Mover.WriteOff may follow.
func PrepareNode(ctx context.Context, mover *migrate.Mover, node sharding.Node, dsn func(sharding.Node) string) error {
	return withNewcomer(ctx, mover, node, dsn, func(p *preparation, others []member, joined bool) error {
		if joined { // the lock cannot be had while a node is missing
			return p.prepare(ctx, others)
		}
		return exclusively(ctx, mover, p.prepare)
	})
}

// CheckNewNode fails if [PrepareNode] would refuse the database, or could not
// create the schema in it. It changes nothing, and needs no [InterleaveIDs] yet.
func CheckNewNode(ctx context.Context, mover *migrate.Mover, node sharding.Node, dsn func(sharding.Node) string) error {
	return withNewcomer(ctx, mover, node, dsn, func(p *preparation, others []member, _ bool) error {
		err := p.withSchema(ctx, others[0], func(_, _ pgx.Tx, _ survey) error { return errRehearsed })
		if errors.Is(err, errRehearsed) {
			return nil
		}
		return err
	})
}

type preparation struct {
	id                 string
	pool               *pgxpool.Pool
	dsn                func(sharding.Node) string
	blank              bool // the database has no tables
	remainders, floors map[string]int64
}

// withNewcomer calls fn, unless the node is at work in the cluster.
func withNewcomer(ctx context.Context, mover *migrate.Mover, node sharding.Node, dsn func(sharding.Node) string,
	fn func(p *preparation, others []member, joined bool) error,
) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("preparing node %q: %w", node.ID, err)
		}
	}()
	status, err := mover.Status(ctx)
	if err != nil {
		return err
	}
	p := &preparation{id: node.ID, dsn: dsn}
	if p.pool, err = pgxpool.New(ctx, dsn(node)); err != nil {
		return err
	}
	defer p.pool.Close()
	var others []member
	for _, other := range status.Nodes {
		if other.ID == node.ID {
			continue
		}
		pool, err := pgxpool.New(ctx, dsn(other.Node))
		if err != nil {
			return err
		}
		defer pool.Close()
		others = append(others, member{other.Node, &Store{pool: pool, cfg: Config{SkipDurabilityCheck: true}}})
	}
	slices.SortFunc(others, func(a, b member) int { return cmp.Compare(a.ID, b.ID) })
	joined := len(others) < len(status.Nodes)
	switch fenced, err := p.look(ctx); {
	case err != nil, joined && fenced:
		return err
	case len(others) == 0:
		return fmt.Errorf("%w: there is no other node to copy the schema from", migrate.ErrInvalid)
	}
	return fn(p, others, joined)
}

func (p *preparation) look(ctx context.Context) (fenced bool, err error) {
	err = pgx.BeginTxFunc(ctx, p.pool, reading, func(tx pgx.Tx) error {
		s, err := takeSurvey(ctx, tx)
		if err == nil {
			p.blank, fenced = len(s.relations) == 0, s.header.Scheme != nil
		}
		return err
	})
	const noDatabase = "3D000"
	if sqlState(err) == noDatabase { // wrap would advise Setup
		return false, fmt.Errorf("postgres: %w; create it", err)
	}
	return fenced, wrap(err)
}

func (p *preparation) prepare(ctx context.Context, members []member) (err error) {
	if p.remainders, err = assignRemainders(ctx, members, p.id); err != nil {
		return err
	}
	var pending []string
	if p.floors, pending, err = findFloors(ctx, members, p.remainders); err != nil {
		return err
	}
	if len(pending) > 0 {
		return fmt.Errorf("%w: it would repeat the IDs of sequence %s; first call InterleaveIDs", ErrSchema, pending[0])
	}
	return p.withSchema(ctx, members[0], func(source, target pgx.Tx, model survey) error { return p.fill(ctx, source, target, model) })
}

// withSchema calls fn in a transaction in which the database has the first node's tables, and no rows.
func (p *preparation) withSchema(ctx context.Context, first member, fn func(source, target pgx.Tx, model survey) error) (err error) {
	var dump string
	if p.blank {
		if dump, err = dumpSchema(ctx, p.dsn(first.Node)); err != nil {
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
			if err := restart(ctx, tx, c.Name, p.floors[c.Name], p.remainders[p.id], true); err != nil {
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
