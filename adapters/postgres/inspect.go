package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

var _ migrate.Inspector = (*Store)(nil)

// Inspect implements [migrate.Inspector], in a number of queries that does not
// depend on that of the tables.
func (s *Store) Inspect(ctx context.Context, in migrate.Inspection) (migrate.Findings, error) {
	if _, err := s.check(ctx); err != nil {
		return migrate.Findings{}, err
	}
	return Inspect(ctx, s.pool, s.cfg, in)
}

// Inspect is for a database that has yet to see [Setup], and for [migrate.CheckLayout].
// It tells what would be wrong if Setup were given the tables, and changes nothing.
//
// If in is Thorough it reads every row, and if it also has a Keyspace, it
// reports the rows whose slots are not among those Owned.
func Inspect(ctx context.Context, pool *pgxpool.Pool, cfg Config, in migrate.Inspection, tables ...Table) (migrate.Findings, error) {
	i := &inspector{Inspection: in, cfg: cfg, planning: len(tables) > 0}
	err := pgx.BeginTxFunc(ctx, pool, reading, func(tx pgx.Tx) (err error) {
		i.tx = tx
		if i.survey, err = takeSurvey(ctx, tx, tables...); err != nil {
			return err
		}
		if err := tx.QueryRow(ctx, `SELECT quote_ident(current_user)`).Scan(&i.role); err != nil {
			return err
		}
		i.problems = i.refused
		i.checkDefinitions()
		i.checkCounters()
		i.checkMigrations()
		for _, step := range []func(context.Context) error{i.checkServer, i.checkRole, i.findFilled, i.checkDepartures, i.checkRows} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return migrate.Findings{}, wrap(err)
	}
	i.checkArrivals(ctx, &Store{pool: pool, cfg: Config{SkipDurabilityCheck: true}})
	shared := i.rules.Definitions()
	for name, digest := range i.digests {
		shared["reference table "+name] = digest
	}
	shared["strict mode"] = fmt.Sprint(i.strict())
	return migrate.Findings{Problems: i.problems, Shared: shared}, nil
}

// A survey is what an inspection knows of one database.
type survey struct {
	*description
	counters []*counter
	rules    schema.Database
	digests  map[string]string // of the reference tables' rows
	header   header            // zero before Setup
	ledger   ledger
	refused  []migrate.Problem // declarations that Setup would refuse
}

func takeSurvey(ctx context.Context, tx pgx.Tx, tables ...Table) (s survey, err error) {
	if s.description, err = describe(ctx, tx); err != nil {
		return s, err
	}
	if s.installed {
		if s.header, err = readHeader(ctx, tx); err != nil && !errors.Is(err, errNotSetUp) {
			return s, err
		}
	}
	if s.recorded {
		if s.ledger, err = readLedger(ctx, tx); err != nil {
			return s, err
		}
	}
	if s.refused, err = s.declare(ctx, tx, tables); err != nil {
		return s, err
	}
	if s.counters, err = readCounters(ctx, tx); err != nil {
		return s, err
	}
	s.rules = s.neutral(s.counters)
	s.digests, err = digestRows(ctx, tx, s.ofKind(Reference))
	return s, err
}

func (s survey) strict() bool { return s.header.complete() && *s.header.Strict }

type inspector struct {
	migrate.Inspection
	survey
	cfg      Config
	tx       pgx.Tx
	role     string // quoted
	planning bool   // Setup is yet to be called, so what it mends is no problem
	problems []migrate.Problem
	stranded []stranding
}

func obstacle(kind migrate.ProblemKind, detail, cure string, sql ...string) migrate.Problem {
	p := migrate.Problem{Kind: kind, Detail: detail, Cure: cure, SQL: strings.Join(sql, "\n"), Err: ErrSchema}
	if kind == migrate.KindSettings {
		p.Err = ErrSettings
	}
	return p
}

func (i *inspector) report(warning bool, kind migrate.ProblemKind, detail, cure string, sql ...string) *migrate.Problem {
	p := obstacle(kind, detail, cure, sql...)
	p.Warning = warning
	i.problems = append(i.problems, p)
	return &i.problems[len(i.problems)-1]
}

func (i *inspector) refuse(kind migrate.ProblemKind, detail, cure string, sql ...string) *migrate.Problem {
	return i.report(false, kind, detail, cure, sql...)
}

func (i *inspector) warn(kind migrate.ProblemKind, detail, cure string, sql ...string) *migrate.Problem {
	return i.report(true, kind, detail, cure, sql...)
}

func (i *inspector) checkServer(ctx context.Context) error {
	var standby, unawaited, anonymous, unseen, creates bool
	var encoding, database string
	var disabled []string
	err := i.tx.QueryRow(ctx, `WITH standbys AS (`+standbysSQL+`) SELECT pg_is_in_recovery(), current_setting('client_encoding'),
		ARRAY(SELECT name FROM unnest('{fsync,full_page_writes,synchronous_commit}'::text[]) name WHERE current_setting(name) = 'off'),
		current_setting('synchronous_standby_names') = '' AND EXISTS (TABLE standbys), EXISTS (SELECT FROM standbys WHERE flushed IS NULL),
		current_setting('wal_level') = 'logical' AND NOT has_function_privilege('pg_replication_origin_session_setup(text)', 'EXECUTE'),
		has_database_privilege(current_database(), 'CREATE'), current_database()`).
		Scan(&standby, &encoding, &disabled, &unawaited, &unseen, &anonymous, &creates, &database)
	if standby {
		i.refuse(migrate.KindSettings, "the server is a standby", "use the primary's address")
	}
	if err == nil && encoding != "UTF8" {
		i.refuse(migrate.KindSettings, "client_encoding is "+encoding, "connect with client_encoding=UTF8")
	}
	for _, name := range disabled {
		if !i.cfg.SkipDurabilityCheck {
			i.refuse(migrate.KindSettings, name+" is off, so a crash could rewind a fence", "turn it on, or accept the risk",
				`ALTER SYSTEM SET `+name+` = on;`, `SELECT pg_reload_conf();`).Remedy = migrate.RemedySkipDurability
		}
	}
	if err == nil && !creates && !i.installed {
		i.refuse(migrate.KindSettings, fmt.Sprintf("role %s cannot create the schema \"sharding\"", i.role), "let it",
			fmt.Sprintf(`GRANT CREATE ON DATABASE %s TO %s;`, quote(database), i.role))
	}
	if anonymous {
		i.warn(migrate.KindSettings, "the mover's writes have no origin of their own, so consumers of logical decoding will take moved rows for deleted and new ones",
			"let its role set one", `GRANT EXECUTE ON FUNCTION pg_replication_origin_create, pg_replication_origin_oid, `+
				`pg_replication_origin_session_setup, pg_replication_origin_session_reset TO `+i.role+`;`)
	}
	if unseen { // in format 1 a move goes on without them
		i.report(i.header.Format == 1, migrate.KindSettings, fmt.Sprintf("role %s cannot see how far the standbys are", i.role), "let it",
			`GRANT pg_read_all_stats TO `+i.role+`;`)
	}
	if unawaited {
		i.warn(migrate.KindSettings, "commits wait for no standby, so a failover could lose writes and rewind a fence", "set synchronous_standby_names")
	}
	return err
}

// checkRole looks at the rights of whoever inspects, who is taken to be the mover.
func (i *inspector) checkRole(ctx context.Context) error {
	role := i.role
	for _, r := range i.ofKind(Sharded) {
		if denied := strings.Join(r.Denied, ", "); denied != "" {
			i.refuse(migrate.KindSettings, fmt.Sprintf("role %s lacks %s on table %s", role, denied, r), "grant it",
				fmt.Sprintf(`GRANT USAGE ON SCHEMA %[1]s TO %[2]s; GRANT %[3]s ON %[4]s TO %[2]s;`, quote(r.Schema), role, denied, r))
		}
		if i.planning && !r.listed && !r.Owned {
			i.refuse(migrate.KindSettings, fmt.Sprintf("role %s does not own table %s", role, r), "set it up and adopt it as its owner").Remedy = migrate.RemedySetup
		}
		if r.Filtered {
			i.refuse(migrate.KindSettings, fmt.Sprintf("row-level security hides rows of table %s from role %s", r, role),
				"let the mover bypass it", `ALTER ROLE `+role+` BYPASSRLS;`)
		}
	}
	for _, r := range i.ofKind(Reference) {
		if !r.readable() {
			i.refuse(migrate.KindSettings, fmt.Sprintf("role %s cannot read all of reference table %s", role, r), "let it",
				fmt.Sprintf(`GRANT SELECT ON %s TO %s;`, r, role))
		}
	}
	for _, c := range i.counters {
		if i.makesIDs(c) && (!c.Readable || c.Step > 1 && !c.Writable) {
			i.warn(migrate.KindSettings, fmt.Sprintf("role %s cannot keep sequence %s above the IDs that move here", role, c.Name), "let it",
				fmt.Sprintf(`GRANT SELECT, UPDATE ON SEQUENCE %s TO %s;`, c.Name, role))
		}
	}
	return i.checkReplica(ctx)
}

func (i *inspector) checkReplica(ctx context.Context) error {
	var linked bool
	for _, r := range i.ofKind(Sharded) {
		for _, parent := range i.parents(r) {
			if linked = true; parent.kind != Sharded && parent.kind != Reference && !parent.readable() {
				i.warn(migrate.KindSettings, fmt.Sprintf("role %s cannot read table %s, %s", i.role, parent, byKey), "let it",
					fmt.Sprintf(`GRANT SELECT ON %s TO %s;`, parent, i.role))
			}
		}
	}
	reason := i.needsReplica()
	if reason == "" && !linked {
		return nil
	}
	nested, err := i.tx.Begin(ctx)
	if err != nil {
		return err
	}
	allowed, err := trySilencing(ctx, nested)
	if err = errors.Join(err, nested.Rollback(ctx)); err != nil || allowed {
		return err
	}
	grant := `GRANT SET ON PARAMETER session_replication_role TO ` + i.role + `;`
	const cure = "GRANT SET ON PARAMETER session_replication_role, or before PostgreSQL 15 use a superuser"
	if reason != "" {
		i.refuse(migrate.KindSchema, fmt.Sprintf("%s, and role %s cannot write as a replica does", reason, i.role), cure, grant)
	} else {
		i.warn(migrate.KindSettings, fmt.Sprintf("role %s cannot suspend foreign keys, %s", i.role, byKey), cure, grant)
	}
	return nil
}

const byKey = "so a key that changes during a move is copied again whole"

// needsReplica returns why moving rows takes session_replication_role, if it does.
func (d *description) needsReplica() (reason string) {
	sharded := d.ofKind(Sharded)
	_, cyclic := schema.Order(sharded, func(r *relation) (parents []*relation) {
		for _, parent := range d.parents(r) {
			parents = append(parents, parent)
		}
		return parents
	})
	for _, r := range sharded {
		switch {
		case cyclic[r]:
			return fmt.Sprintf("table %s is in a circle of foreign keys", r)
		case r.reactsTo(onInsert | onDelete), r.reactsTo(onUpdate) && !r.adopted():
			return fmt.Sprintf("table %s has triggers or rules", r)
		}
	}
	return ""
}

func (i *inspector) checkMigrations() {
	for _, m := range i.ledger.Migrations {
		if m.State != finished {
			i.refuse(migrate.KindDiverged, fmt.Sprintf("migration %q has not reached every node, so rows that moved could miss it or get it twice", m.Name),
				"repeat it; or undo it by hand, and forget it", `DELETE FROM sharding.migrations WHERE name = `+m.Literal+`;`)
		}
	}
}

// A ledger is the migrations that a database knows of.
type ledger struct {
	Migrations []struct{ Name, Literal, State string }
	Whole      bool // it has been a node, or was prepared as one, so it has had no others
}

func readLedger(ctx context.Context, tx pgx.Tx) (l ledger, err error) {
	err = tx.QueryRow(ctx, `SELECT json_build_object('Whole', EXISTS (TABLE sharding.remainders), 'Migrations', ARRAY(
		SELECT json_build_object('Name', name, 'Literal', quote_literal(name), 'State', state) FROM sharding.migrations ORDER BY name))`).Scan(&l)
	return l, err
}

// missed returns a migration that ran while the database was outside the cluster, or "".
func (l ledger) missed(cluster ledger) string {
	known := map[string]bool{}
	for _, m := range l.Migrations {
		known[m.Name] = true
	}
	for _, m := range cluster.Migrations {
		if l.Whole && m.State == finished && !known[m.Name] {
			return m.Name
		}
	}
	return ""
}
