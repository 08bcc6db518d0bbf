package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/pgkey"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// An Audit is what can be judged only by the tables that a transaction turns out to
// use, which are those that it has locked. Most need none, and have the zero value.
type Audit struct {
	suspects []migrate.Call // whose keys are misspelt for some tables, and may be right for others
	doubt    error          // the first such misspelling
	hiding   bool           // the node has rows that the read must not see
	across   bool           // it is for many keys, and must use no global table
	keyless  bool           // it must use no sharded or local table
}

// Needed reports whether the transaction must be audited before it commits.
func (a Audit) Needed() bool { return a.suspects != nil || a.hiding || a.across || a.keyless }

// misspelling refuses a key that the column would read as another, such as
// "042" for 42: the call would look for its rows in the wrong place.
func misspelling(column pgkey.Column, call migrate.Call) error {
	if proper := column.Respell(call.Key); proper != call.Key {
		return sqlschema.Misspelt("the key column spells %q as %q; store and route by the second", call.Key, proper)
	}
	return nil
}

// Screen refuses a key that PostgreSQL cannot hold, or that every table would take for another.
func (p *Profile) Screen(calls ...migrate.Call) (a Audit, err error) {
	for _, call := range calls {
		if !utf8.ValidString(call.Key) || strings.Contains(call.Key, "\x00") {
			return a, fmt.Errorf("%w key %.80q: PostgreSQL's text is UTF-8 without NULs", migrate.ErrInvalid, call.Key)
		}
		misspelt := 0
		for _, column := range p.Keys {
			if err := misspelling(column, call); err != nil {
				a.doubt, misspelt = err, misspelt+1
			}
		}
		if misspelt > 0 && misspelt == len(p.Keys) {
			return a, a.doubt
		} else if misspelt > 0 {
			a.suspects = append(a.suspects, call)
		}
	}
	return a, nil
}

// ScreenKeyless refuses a call with no key where it could only be a mistake.
func (p *Profile) ScreenKeyless(sole, transaction bool) (Audit, error) {
	if !p.Globals && (transaction || !p.Adopted) || !p.Adopted && !sole {
		return Audit{}, shardsql.ErrNoKey
	}
	return Audit{keyless: p.Exposed}, nil
}

// CallsFor returns a call for each key.
func CallsFor(keyspace migrate.Keyspace, list []string) []migrate.Call {
	calls := make([]migrate.Call, len(list))
	for i, key := range list {
		calls[i] = migrate.Call{Keyspace: keyspace, Slot: keyspace.Slot(key), Key: key}
	}
	return calls
}

const locked = `tgrelid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())`

var auditSQL = `SELECT ` + keyColumnsSQL(locked) + `, (SELECT min(tgrelid::regclass::text) FROM pg_trigger WHERE tgname = 'sharding_rekey' AND ` + locked + `
	AND NOT (row_security_active(tgrelid) AND EXISTS (SELECT FROM pg_policy WHERE polrelid = tgrelid AND polname = 'sharding_key')) AND tgparentid = 0)`

// Run returns what the audit finds, or else failure, which is the transaction's own: a
// misspelt key may be why there was no row. It cannot look at one that is over or has failed.
func (a Audit) Run(ctx context.Context, conn *pgx.Conn, failure error) error {
	const working = 'T'
	switch {
	case !a.Needed() || conn == nil:
		return failure
	case conn.PgConn().TxStatus() != working:
		if a.doubt != nil && errors.Is(failure, migrate.ErrWrongSlot) {
			return a.doubt
		}
		return failure
	}
	if err := a.checkKinds(ctx, conn); err != nil || a.suspects == nil && !a.hiding {
		return cmp.Or(err, failure)
	}
	var used []pgkey.Column
	var unconfined *string
	if err := conn.QueryRow(ctx, auditSQL).Scan(&used, &unconfined); err != nil {
		return errors.Join(failure, pgdb.Wrap(err))
	}
	for _, call := range a.suspects {
		for _, column := range used {
			if err := misspelling(column, call); err != nil {
				return err
			}
		}
	}
	if a.hiding && unconfined != nil {
		return fmt.Errorf("%w: table %s is not confined, so a read across shards would see its moving rows twice; try again when the move is over",
			shardsql.ErrConfined, *unconfined)
	}
	return failure
}

func (a Audit) checkKinds(ctx context.Context, conn *pgx.Conn) error {
	if !a.across && !a.keyless {
		return nil
	}
	var global, sharded *string
	err := conn.QueryRow(ctx, `SELECT min(found::text) FILTER (WHERE kind = 'global'), min(found::text) FILTER (WHERE kind IN ('sharded', 'local')) FROM sharding.declarations
		WHERE found::oid IN (SELECT coalesce(pg_partition_root(relation)::oid, relation) FROM pg_locks WHERE pid = pg_backend_pid())`).Scan(&global, &sharded)
	switch {
	case a.across && global != nil:
		return fmt.Errorf("%w: table %s is global; use it in a statement of its own, with no key", shardsql.ErrConfined, *global)
	case a.keyless && sharded != nil:
		return fmt.Errorf("%w: table %s needs one", shardsql.ErrNoKey, *sharded)
	}
	return pgdb.Wrap(err)
}
