package pgdriver

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlclaim"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
)

// Written reads the notices of sharding.note_values.
func (tx *sqlTx) Written(context.Context) (values []sqldriver.Value, err error) {
	notices := tx.wire.written
	tx.wire.written, tx.wire.finished = nil, 0
	for _, body := range notices {
		var notice pgproto3.ErrorResponse
		var claim sqlclaim.Claim
		if err = notice.Decode(body); err == nil {
			err = json.Unmarshal([]byte(notice.Message), &claim)
		}
		if err != nil {
			return nil, err
		}
		values = append(values, sqldriver.Value{Claim: claim, Duplicate: &pgconn.PgError{
			Severity: "ERROR", SeverityUnlocalized: "ERROR", Code: "23505",
			Message:    `duplicate key value violates unique constraint "` + notice.ConstraintName + `"`,
			SchemaName: notice.SchemaName, TableName: notice.TableName, ConstraintName: notice.ConstraintName,
		}})
	}
	return values, nil
}

const working, failed = 'T', 'E' // states of a transaction

func (tx *sqlTx) Abort(ctx context.Context) bool {
	_, _ = tx.pgx.Exec(ctx, `DO 'BEGIN RAISE unique_violation; END'`) // the status tells
	return tx.pgx.PgConn().TxStatus() == failed
}

// requireClaimed runs the triggers that would otherwise write values after the last chance to claim them.
func (tx *sqlTx) requireClaimed() error {
	if tx.pgx.PgConn().TxStatus() != working {
		return nil
	}
	if tx.profile.Defers {
		if _, err := tx.pgx.Exec(tx.ctx, `SET CONSTRAINTS ALL IMMEDIATE`); err != nil {
			_ = tx.Rollback() // if this fails, the session is not valid
			return err
		}
	}
	if len(tx.wire.written) > 0 {
		return sqldriver.ErrUnclaimed
	}
	return nil
}

// ask sends the library's own statements as one transaction, which can safely be sent again.
func (s *session) ask(ctx context.Context, statements ...*pgx.QueuedQuery) error {
	if s.server.Standby {
		s.retired = true // it may yet be promoted
		return pgdb.ErrStandby
	}
	batch := pgx.Batch{QueuedQueries: append([]*pgx.QueuedQuery{{SQL: `SET transaction_isolation = 'read committed'`}}, statements...)}
	err := s.harmless(ctx, s.pgx.SendBatch(ctx, &batch).Close())
	if errors.Is(err, driver.ErrBadConn) {
		return err
	}
	return pgdb.Wrap(err)
}

func selecting(sql string, args []any, into ...any) *pgx.QueuedQuery {
	q := &pgx.QueuedQuery{SQL: sql, Arguments: args}
	q.QueryRow(func(row pgx.Row) error { return row.Scan(into...) })
	return q
}

func enterAside(a sqldriver.Admission) *pgx.QueuedQuery {
	return &pgx.QueuedQuery{SQL: `SELECT sharding.enter_aside($1, $2, $3)`, Arguments: []any{a.Keyspace.Scheme(), a.Slot, a.Escorted}}
}

func (s *session) Take(ctx context.Context, a sqldriver.Admission, claims []sqlclaim.Claim) (others []sqlclaim.Claim, err error) {
	err = s.ask(ctx, enterAside(a), guard.Take(claims, &others))
	return others, err
}

func (s *session) Holds(ctx context.Context, a sqldriver.Admission, claim sqlclaim.Claim) (holding sqlclaim.Holding, err error) {
	args := append(guard.HoldsArguments(claim), a.Keyspace.Scheme(), a.Slot)
	err = s.ask(ctx, selecting(guard.HoldsSQL+` FROM sharding.require_slot($5, $6, true)`, args, &holding))
	return holding, err
}

func (s *session) NextID(ctx context.Context, a sqldriver.Admission, table string, floor *int64) (int64, error) {
	var id *int64
	var query *string
	switch err := s.ask(ctx, enterAside(a), selecting(`SELECT * FROM sharding.next_id(sharding.labelled($1), $2)`, []any{table, floor}, &id, &query)); {
	case err != nil:
		return 0, err
	case id != nil:
		return *id, nil
	case query != nil:
		return 0, sqldriver.NeedsFloor{Query: *query}
	}
	return 0, fmt.Errorf("%w table %q: it is not a sharded table whose key is a number", migrate.ErrInvalid, table)
}

// A lookup is how to find a value in one claimed index.
type lookup struct {
	Profile                                              int
	Name, Table, Key, Condition, Operands, Digest, Value string // Value selects $1 as the index's one column
}

// lookupSQL finds nothing for an index that compares several columns.
const lookupSQL = `SELECT (SELECT json_build_object('Profile', (SELECT profile FROM sharding.store), 'Name', name, 'Table', relation::text,
		'Key', key, 'Condition', condition, 'Operands', operands, 'Digest', digest, 'Value', value)
	FROM sharding.claimed(NULL), unnest(labels) label, LATERAL (
		SELECT min(format('(SELECT $1::%s %s AS %I)', format_type(atttypid, -1), 'COLLATE ' || nullif(attcollation, 0)::regcollation, attname))
		FROM pg_attribute WHERE attrelid = relation AND attnum > 0
			AND regexp_replace(operands, '''[^'']*''|(COLLATE |::)("[^"]*"|[\w.])+', '', 'g') ~ ('[( ]' || regexp_replace(quote_ident(attname), '(\W)', '\\\1', 'g') || '[), \[]')
		HAVING count(*) = 1) one (value)
	WHERE right($1, length(label) + 1) = '.' || label AND relation = sharding.labelled(left($1, -length(label) - 1)) ORDER BY name LIMIT 1)`

func (s *session) Find(ctx context.Context, a sqldriver.Admission, index string, value any) (sqldriver.Found, error) {
	for {
		l := s.lookups[index]
		if l == nil {
			if err := s.ask(ctx, selecting(lookupSQL, []any{index}, &l)); err != nil {
				return sqldriver.Found{}, err
			} else if l == nil {
				return sqldriver.Found{}, fmt.Errorf("%w column %q: it is not TABLE.NAME of an index on one column that is declared unique", migrate.ErrInvalid, index)
			}
			s.lookups[index] = l
		}
		var key *string
		var profile int
		err := s.ask(ctx, selecting(fmt.Sprintf(`SELECT sharding.claimant($2, $3, (SELECT %s FROM %s v)), profile FROM sharding.store, sharding.require_slot($4, $5, false)`, l.Digest, l.Value),
			[]any{value, l.Name, l.Condition + l.Digest, a.Keyspace.Scheme(), a.Slot}, &key, &profile))
		if err == nil && profile != l.Profile {
			delete(s.lookups, index)
			continue
		}
		found := sqldriver.Found{Partial: key == nil, Query: fmt.Sprintf(`SELECT %s FROM %s WHERE %s AND (%s) = (SELECT %[4]s FROM %[5]s v)`, l.Key, l.Table, l.Condition, l.Operands, l.Value)}
		if key != nil {
			found.Key = *key
		}
		return found, err
	}
}
