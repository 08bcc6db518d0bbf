package confine

import (
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
)

//go:embed grants.sql
var grantsSQL string

// GrantTokensSQL lets the stand-ins check a token, in a database that has any.
const GrantTokensSQL = `DO $$ DECLARE stand_in name; BEGIN
	FOR stand_in IN SELECT rolname FROM pg_roles, pg_namespace n WHERE rolname = 'sharding_call_' || current_user AND nspname = 'sharding'
		AND has_schema_privilege(pg_roles.oid, n.oid, 'USAGE') AND NOT has_table_privilege(pg_roles.oid, 'sharding_ownership.tokens', 'UPDATE')
	LOOP
		EXECUTE format('GRANT USAGE ON SCHEMA sharding_ownership TO %1$I; GRANT SELECT, INSERT, UPDATE ON sharding_ownership.tokens TO %1$I', stand_in);
	END LOOP;
END $$`

// invoker has a view run with its caller's rights. The server keeps the odd spelling of
// "yes", even through a dump, so that the option can be told from one that the user has set.
const invoker = `security_invoker=yEs`

// Apply creates the stand-ins that are missing, brings their rights up to date, has the views
// run with their callers' rights, and returns the roles that have stand-ins.
func (p *Plan) Apply(ctx context.Context, tx pgx.Tx) (principals []string, err error) {
	if err := sqlschema.Refusal(p.Obstacles()); err != nil {
		return nil, err
	}
	defer func() {
		// Roles belong to the server. Another database may have just dropped one, or made one that this session's cache still lacks.
		const noRole = "42704"
		if pgdb.SQLState(err) == noRole && strings.Contains(err.Error(), "sharding_") {
			err = fmt.Errorf("%w: %w", pgdb.ErrRaced, err)
		}
	}()
	var ddl string
	for _, role := range p.Principals {
		if principals = append(principals, role.Name); !role.Ready {
			ddl += CreateStandIns(role.Name)
		}
	}
	for _, v := range p.Views {
		ddl += `ALTER VIEW ` + v.Name + ` SET (` + strings.Replace(invoker, "=", "='", 1) + `');`
	}
	if _, err := tx.Exec(ctx, ddl); err != nil {
		return nil, err
	}
	var undeclared []uint32
	for _, r := range p.schema.OfKind(sqlschema.Undeclared) {
		undeclared = append(undeclared, r.OID)
	}
	return principals, mirrorRights(ctx, tx, principals, undeclared, false)
}

// CreateStandIns allows for other databases of the server doing the same at once. It needs
// no right if an administrator has made them.
func CreateStandIns(principal string) (ddl string) {
	call, read := guard.StandIns(principal)
	for _, role := range []string{call, read} {
		const exists = `duplicate_object OR unique_violation`
		ddl += unless(fmt.Sprintf(`IF to_regrole(%s) IS NULL THEN CREATE ROLE %s; END IF`, pgdb.Literal(pgdb.Quote(role)), pgdb.Quote(role)), exists)
		ddl += unless(fmt.Sprintf(`IF NOT pg_has_role(%s, %s, CASE WHEN current_setting('server_version_num')::integer < 160000 THEN 'MEMBER' ELSE 'SET' END) THEN GRANT %s TO %s; END IF`,
			pgdb.Literal(principal), pgdb.Literal(role), pgdb.Quote(role), pgdb.Quote(principal)), exists)
	}
	return ddl
}

// unless returns SQL that runs a PL/pgSQL statement, and ignores some conditions. It then locks a catalog that
// nothing else here does, since only a new lock makes a session forget that a rival's role was missing.
func unless(statement, conditions string) string {
	return `DO ` + pgdb.Literal(fmt.Sprintf(`BEGIN %s; EXCEPTION WHEN %s THEN PERFORM FROM pg_catalog.pg_shdescription LIMIT 0; END`, statement, conditions)) + `;`
}

func mirrorRights(ctx context.Context, tx pgx.Tx, principals []string, refused []uint32, revoke bool) error {
	if len(principals) == 0 {
		return nil
	}
	statements, err := pgdb.ReadQualified[string](ctx, tx, grantsSQL, principals, refused, revoke)
	if err == nil {
		_, err = tx.Exec(ctx, strings.Join(statements, ";"))
	}
	return err
}

// RestoreViews gives the views that Apply changed their owners' rights again.
func RestoreViews(ctx context.Context, tx pgx.Tx) error {
	var ddl string
	err := tx.QueryRow(ctx, `SELECT coalesce(string_agg(format('ALTER VIEW %s RESET (security_invoker)', oid::regclass), ';'), '')
		FROM pg_class WHERE relkind = 'v' AND $1::text = ANY (reloptions)`, invoker).Scan(&ddl)
	if err == nil {
		_, err = tx.Exec(ctx, ddl)
	}
	return err
}

// DropStandIns takes back their rights here, and drops those that no other database needs.
func DropStandIns(ctx context.Context, tx pgx.Tx, principals []string) error {
	err := mirrorRights(ctx, tx, principals, nil, true)
	for i := 0; err == nil && i < len(principals); i++ {
		call, read := guard.StandIns(principals[i])
		_, err = tx.Exec(ctx, unless(`DROP ROLE IF EXISTS `+pgdb.QuoteAll([]string{call, read}), `dependent_objects_still_exist OR insufficient_privilege`))
	}
	return err
}
