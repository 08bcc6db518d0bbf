package guard

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/pgkey"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// A Profile is what a connection remembers of its database and its role. Each
// admission names the Version, and fails with [pgdb.Outdated] once that has changed.
type Profile struct {
	Version   int
	Adopted   bool
	Login     string
	Principal string // whose stand-ins the login takes, if it needs any
	Owner     bool   // the login may alter a declared table
	OwnSchema bool   // a schema has its name, which "$user" would not find for a stand-in
	Globals   bool   // it has global tables
	Exposed   bool   // some table that needs a key has no policy to say so
	Claims    bool   // it has an index that is unique across nodes
	Defers    bool   // a trigger of the user's could write a claimed value during a commit
	Keys      []pgkey.Column

	standIn string // for calls
}

// keyColumnsSQL finds the kinds of key column through the triggers, which any role can see.
func keyColumnsSQL(condition string) string {
	return `(SELECT jsonb_agg(` + pgkey.DescribeSQL(`kinds.relation`, `kinds.name`, `kinds.ordered`) + `) FROM (
		SELECT DISTINCT ON (atttypid, atttypmod, tgnargs) tgrelid AS relation, attname AS name, tgnargs > 0 AS ordered
		FROM pg_trigger JOIN pg_attribute ON (attrelid, attnum) = (tgrelid, tgattr[0]) WHERE tgname = 'sharding_rekey' AND ` + condition + `) kinds)`
}

var profileSQL = `SELECT json_build_object('Version', profile, 'Adopted', adopted, 'Login', current_user, 'Principal', sharding.principal(),
	'Owner', EXISTS (SELECT FROM sharding.declarations JOIN pg_class c ON c.oid = found WHERE pg_has_role(relowner, 'USAGE')),
	'Globals', EXISTS (SELECT FROM sharding.declarations WHERE kind = 'global'),
	'Claims', EXISTS (SELECT FROM sharding.declarations WHERE cardinality(claimed) > 0),
	'Defers', EXISTS (SELECT FROM sharding.declarations, pg_trigger WHERE cardinality(claimed) > 0 AND tgdeferrable AND NOT tgisinternal),
	'Exposed', EXISTS (SELECT FROM sharding.declarations WHERE kind = 'sharded' AND (unconfined OR NOT adopted) OR kind = 'local' AND NOT versions),
	'OwnSchema', to_regnamespace(quote_ident(current_user)) IS NOT NULL, 'Keys', ` + keyColumnsSQL(`true`) + `) FROM sharding.store`

// ReadProfile needs only the application's rights.
func ReadProfile(ctx context.Context, db pgdb.Querier) (*Profile, error) {
	p := &Profile{}
	if err := db.QueryRow(ctx, profileSQL, pgx.QueryExecModeExec).Scan(p); err != nil {
		return nil, pgdb.Wrap(err)
	}
	if p.Principal != "" {
		p.standIn, _ = StandIns(p.Principal)
	}
	return p, nil
}

// StandIn returns the role that the connection's calls take, or "".
func (p *Profile) StandIn() string { return p.standIn }

const rightCalls = "a call may use the declared tables, and read reference tables; " +
	"declare a new table or view with Setup or shardctl declare, and run DDL or TRUNCATE on every node with Migrate or shardctl exec"

var errDDL = fmt.Errorf("%w: DDL would change only one node; run it on all of them, with Migrate or shardctl exec", shardsql.ErrConfined)

// Refuse refuses the DDL that the server's own checks of rights might let through.
func (p *Profile) Refuse(sql string) error {
	if p.Adopted && changesSchema(sql, p.Owner && p.standIn == "") {
		return errDDL
	}
	return nil
}

// RefuseForAll is [Profile.Refuse] for a transaction of [Profile.BeginAll], which has the login's own rights.
func RefuseForAll(sql string) error {
	if changesSchema(sql, true) {
		return errDDL
	}
	return nil
}

// Name gives the error of a call's own statement a sentinel, if the guard is what refused it.
func (p *Profile) Name(err error) error {
	switch code := pgdb.SQLState(err); {
	case code == "", errors.Is(err, shardsql.ErrConfined), errors.Is(err, migrate.ErrWrongSlot):
	case code == pgdb.WrongSlot, code == pgdb.Confined, code == pgdb.NeedsTx, code == pgdb.ByKeys, code == pgdb.NoKey:
		return pgdb.Wrap(err)
	case code != pgdb.Denied:
	case strings.Contains(err.Error(), KeyPolicy):
		return fmt.Errorf("%w: the row has another key than the call: %w", migrate.ErrWrongSlot, err)
	case p.standIn != "":
		return fmt.Errorf("%w: %w; %s", shardsql.ErrConfined, err, rightCalls)
	}
	return err
}
