package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// copyEnvironment gives a database the model's settings and the rights on it, as far
// as the role may. What is left to differ is found by comparing the two afterwards.
func copyEnvironment(ctx context.Context, tx pgx.Tx, model catalog.Environment) error {
	own, err := catalog.ReadEnvironment(ctx, tx)
	if err != nil {
		return err
	}
	name := pgdb.Quote(own.Name)
	var statements []string
	for _, s := range model.Settings {
		if s.Masked || slices.Contains(own.Settings, s) || s.Role != "" && !s.Telling() {
			continue
		}
		target := `DATABASE ` + name
		if s.Role != "" {
			target = `ROLE ` + pgdb.Quote(s.Role) + ` IN ` + target
		}
		// Only FROM CURRENT takes a list, such as a search path, as the one text that it is.
		statements = append(statements, fmt.Sprintf(`SELECT set_config(%s, %s, true); ALTER %s SET %s FROM CURRENT; RESET %[4]s`,
			pgdb.Literal(s.Name), pgdb.Literal(s.Value), target, pgdb.Quote(s.Name)))
	}
	for _, grant := range model.Grants {
		if !slices.Contains(own.Grants, grant) {
			statements = append(statements, fmt.Sprintf(`GRANT %s ON DATABASE %s TO %s`, grant.Privilege, name, grant.Role))
		}
	}
	for _, statement := range statements {
		if err := pgx.BeginFunc(ctx, tx, pgdb.Statement(ctx, statement)); err != nil && pgdb.SQLState(err) == "" {
			return err
		}
	}
	_, err = tx.Exec(ctx, `SELECT`+pgdb.Settings+pgdb.MayIdle)
	return err
}

const rightsSQL = `SELECT format('%s on %s, for role %I', privilege, object, rolname) FROM pg_roles r, LATERAL (
		SELECT 'CONNECT', 'the database' WHERE rolcanlogin AND has_database_privilege(r.oid, current_database(), 'CONNECT')
		UNION ALL
		SELECT p, 'table ' || c.oid::regclass FROM pg_class c, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p
		WHERE c.oid IN (SELECT found FROM sharding.declarations UNION SELECT 'sharding.fences' UNION SELECT 'sharding.store')
			AND has_table_privilege(r.oid, c.oid, p) AND has_schema_privilege(r.oid, relnamespace, 'USAGE')) rights (privilege, object)
	WHERE rolname = ANY ($1::text[]::name[]) ORDER BY 1`

// requireRights fails if a role that makes calls on the source could not make them on the target.
func requireRights(ctx context.Context, source, target pgx.Tx, logins []string) error {
	want, err := pgdb.ReadQualified[string](ctx, source, rightsSQL, logins)
	if err != nil {
		return err
	}
	got, err := pgdb.ReadQualified[string](ctx, target, rightsSQL, logins)
	slices.Sort(got)
	lost := slices.DeleteFunc(want, func(right string) bool {
		_, has := slices.BinarySearch(got, right)
		return has
	})
	if err != nil || len(lost) == 0 {
		return err
	}
	return fmt.Errorf("%w: the new database would lock the service out: it lacks %d rights, such as %s; "+
		"create the role on its server as it is on the first, with the same memberships", sqlschema.ErrSettings, len(lost), lost[0])
}
