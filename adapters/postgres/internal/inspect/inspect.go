// Package inspect finds what only PostgreSQL can tell to be wrong with a database, or in the way of a move.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A Snapshot implements [sqladmin.Snapshot] on a transaction. It takes the same
// few queries for any number of tables.
type Snapshot struct {
	Tx             pgx.Tx
	Found          catalog.Survey
	Planning       bool // setup is yet to come, so what it mends is no problem
	SkipDurability bool
	// DBOf returns the database behind another node's store, or nil if that is of another kind.
	DBOf func(migrate.Store) *pgdb.DB
}

// Survey implements [sqladmin.Snapshot].
func (s *Snapshot) Survey() *sqladmin.Survey {
	f := s.Found
	survey := &sqladmin.Survey{
		Schema: f.Generic, Refused: f.Refused, Reference: f.Digests, Ledger: f.Ledger, Scheme: f.Header.Scheme, Strict: f.Header.StrictOnceAdopted(),
		Shared: f.Shared, Versions: f.Versions, Adopted: f.Header.Adopted, Unclaimed: f.Unclaimed,
	}
	survey.IDs = map[string]bool{}
	for _, c := range f.Sequences {
		if f.MakesIDs(c) {
			survey.IDs["sequence "+c.Name] = c.Step > 1 || c.Min > 1 || !c.Unbounded()
		}
	}
	for _, r := range f.Carried() {
		if !r.Adopted {
			survey.Awaiting = append(survey.Awaiting, r.String())
		}
	}
	return survey
}

// Problems implements [sqladmin.Snapshot].
func (s *Snapshot) Problems(ctx context.Context, in migrate.Inspection) ([]migrate.Problem, error) {
	i := &inspector{Inspection: in, Survey: s.Found, tx: s.Tx, planning: s.Planning, skipDurability: s.SkipDurability, dbOf: s.DBOf}
	i.filled = map[*catalog.Relation]bool{}
	i.checkGuards()
	if i.checkSequences(); in.Glance {
		err := i.checkConfinement(ctx)
		return i.problems, err
	}
	if err := i.tx.QueryRow(ctx, `SELECT quote_ident(current_user)`).Scan(&i.role); err != nil {
		return nil, err
	}
	i.checkDefinitions()
	for _, step := range []func(context.Context) error{i.checkServer, i.checkRole, i.checkConfinement, i.findFilled, i.checkDepartures, i.checkRows} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return i.problems, nil
}

type inspector struct {
	migrate.Inspection
	catalog.Survey
	skipDurability bool
	dbOf           func(migrate.Store) *pgdb.DB
	tx             pgx.Tx
	role           string // quoted
	planning       bool   // Setup is yet to be called, so what it mends is no problem
	problems       []migrate.Problem
	filled         map[*catalog.Relation]bool
}

func (i *inspector) report(warning bool, kind migrate.ProblemKind, detail, cure string, sql ...string) *migrate.Problem {
	p := sqlschema.Problem(kind, detail, cure, sql...)
	p.Warning = warning
	i.problems = append(i.problems, p)
	return &i.problems[len(i.problems)-1]
}

func (i *inspector) refuse(kind migrate.ProblemKind, detail, cure string, sql ...string) *migrate.Problem {
	return i.report(false, kind, detail, cure, sql...)
}

func (i *inspector) warn(kind migrate.ProblemKind, detail, cure string, sql ...string) {
	i.report(true, kind, detail, cure, sql...)
}

func (i *inspector) checkServer(ctx context.Context) error {
	var standby, named, unseen, creates bool
	var encoding, database string
	var disabled []string
	err := i.tx.QueryRow(ctx, `WITH standbys AS (`+pgdb.StandbysSQL+`) SELECT pg_is_in_recovery(), current_setting('client_encoding'),
		ARRAY(SELECT name FROM unnest('{fsync,full_page_writes,synchronous_commit}'::text[]) name WHERE current_setting(name) = 'off'),
		EXISTS (SELECT FROM standbys WHERE flushed IS NULL),
		`+pgdb.SetsOriginsSQL+`,
		has_database_privilege(current_database(), 'CREATE'), current_database()`).
		Scan(&standby, &encoding, &disabled, &unseen, &named, &creates, &database)
	if standby {
		i.refuse(migrate.KindSettings, "the server is a standby", "use the primary's address")
	}
	if err == nil && encoding != "UTF8" {
		i.refuse(migrate.KindSettings, "client_encoding is "+encoding, "connect with client_encoding=UTF8")
	}
	for _, name := range disabled {
		if !i.skipDurability {
			i.refuse(migrate.KindSettings, name+" is off, so a crash could rewind a fence", "turn it on, or accept the risk",
				`ALTER SYSTEM SET `+name+` = on;`, `SELECT pg_reload_conf();`).Remedy = migrate.RemedySkipDurability
		}
	}
	if err == nil && !creates && !i.Installed {
		i.refuse(migrate.KindSettings, fmt.Sprintf("role %s cannot create the schema \"sharding\"", i.role), "let it",
			fmt.Sprintf(`GRANT CREATE ON DATABASE %s TO %s;`, pgdb.Quote(database), i.role))
	}
	if err == nil && i.Environment.Consumed && !named {
		i.refuse(migrate.KindUnmovable, "the mover's writes have no origin of their own, so consumers of logical decoding will take moved rows for deleted and new ones",
			"let its role set one, which before PostgreSQL 14 only a superuser may", `GRANT EXECUTE ON FUNCTION pg_replication_origin_create, pg_replication_origin_oid, `+
				`pg_replication_origin_session_setup, pg_replication_origin_session_reset TO `+i.role+`;`)
	}
	if unseen {
		i.refuse(migrate.KindSettings, fmt.Sprintf("role %s cannot see how far the standbys are", i.role), "let it",
			`GRANT pg_read_all_stats TO `+i.role+`;`)
	}
	if i.Environment.Consumed && i.planning {
		i.warn(migrate.KindSettings, "the database has consumers of logical decoding", "rows will move to a new node only once that has them too")
	}
	return err
}

// checkRole looks at the rights of whoever inspects, who is taken to be the mover.
func (i *inspector) checkRole(ctx context.Context) error {
	role := i.role
	for _, r := range i.Carried() {
		if denied := strings.Join(r.Denied, ", "); denied != "" {
			i.refuse(migrate.KindSettings, fmt.Sprintf("role %s lacks %s on table %s", role, denied, r), "grant it",
				fmt.Sprintf(`GRANT USAGE ON SCHEMA %[1]s TO %[2]s; GRANT %[3]s ON %[4]s TO %[2]s;`, pgdb.Quote(r.Schema), role, denied, r))
		}
		if i.planning && !r.Listed && !r.Owned {
			i.refuse(migrate.KindSettings, fmt.Sprintf("role %s does not own table %s", role, r), "set it up and adopt it as its owner").Remedy = migrate.RemedySetup
		}
		if r.Filtered {
			i.refuse(migrate.KindSettings, fmt.Sprintf("row-level security hides rows of table %s from role %s", r, role),
				"let the mover bypass it", `ALTER ROLE `+role+` BYPASSRLS;`)
		}
	}
	for _, r := range i.OfKind(sqlschema.Reference) {
		if !r.Readable() {
			i.refuse(migrate.KindSettings, fmt.Sprintf("role %s cannot read all of reference table %s", role, r), "let it",
				fmt.Sprintf(`GRANT SELECT ON %s TO %s;`, r, role))
		}
	}
	for _, c := range i.Sequences {
		switch {
		case !i.MakesIDs(c):
		case i.planning && !c.Owned:
			i.refuse(migrate.KindUnmovable, fmt.Sprintf("role %s does not own sequence %s, and so cannot give each node values of its own", role, c.Name), "let it",
				fmt.Sprintf(`ALTER SEQUENCE %s OWNER TO %s;`, c.Name, role))
		case !c.Readable || c.Step > 1 && !c.Writable:
			i.refuse(migrate.KindUnmovable, fmt.Sprintf("role %s cannot keep sequence %s above the IDs that move here", role, c.Name), "let it",
				fmt.Sprintf(`GRANT SELECT, UPDATE ON SEQUENCE %s TO %s;`, c.Name, role))
		}
	}
	return i.checkReplica(ctx)
}

func (i *inspector) checkReplica(ctx context.Context) error {
	var linked bool
	for _, r := range i.OfKind(sqlschema.Sharded) {
		for _, parent := range i.Parents(r) {
			if linked = true; parent.Kind != sqlschema.Sharded && parent.Kind != sqlschema.Reference && !parent.Readable() {
				i.warn(migrate.KindSettings, fmt.Sprintf("role %s cannot read table %s, %s", i.role, parent, byKey), "let it",
					fmt.Sprintf(`GRANT SELECT ON %s TO %s;`, parent, i.role))
			}
		}
	}
	reason := needsReplica(i.Schema)
	if reason == "" && !linked {
		return nil
	}
	nested, err := i.tx.Begin(ctx)
	if err != nil {
		return err
	}
	allowed, err := pgdb.TrySilencing(ctx, nested)
	if err = errors.Join(err, nested.Rollback(ctx)); err != nil || allowed {
		return err
	}
	grant := `GRANT SET ON PARAMETER session_replication_role TO ` + i.role + `;`
	const cure = "GRANT SET ON PARAMETER session_replication_role, or before PostgreSQL 15 use a superuser"
	if reason != "" {
		i.refuse(migrate.KindUnmovable, fmt.Sprintf("%s, and role %s cannot write as a replica does", reason, i.role), cure, grant)
	} else {
		i.warn(migrate.KindSettings, fmt.Sprintf("role %s cannot suspend foreign keys, %s", i.role, byKey), cure, grant)
	}
	return nil
}

const byKey = "so a key that changes during a move is copied again whole"

// needsReplica returns why moving rows takes session_replication_role, if it does.
func needsReplica(d *catalog.Schema) (reason string) {
	sharded := d.Carried()
	_, cyclic := sqlschema.Order(sharded, func(r *catalog.Relation) (parents []*catalog.Relation) {
		for _, parent := range d.Parents(r) {
			parents = append(parents, parent)
		}
		return parents
	})
	for _, r := range sharded {
		switch {
		case cyclic[r]:
			return fmt.Sprintf("table %s is in a circle of foreign keys", r)
		case r.ReactsTo(catalog.OnInsert | catalog.OnDelete):
			return fmt.Sprintf("table %s has triggers or rules", r)
		}
	}
	return ""
}
