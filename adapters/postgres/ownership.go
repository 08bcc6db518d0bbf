package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/confine"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/ownership/sqlstore"
)

// OpenOwnership returns the store of a group in the table sharding_ownership.records
// of a database, which may be behind a transaction pooler. It connects at first
// use, and the first write creates the table. Close it when done.
func OpenOwnership(dsn, group string) (*sqlstore.Store, error) {
	db, err := openPrimary(dsn)
	if err != nil {
		return nil, fmt.Errorf("postgres: %w config: %w", ownership.ErrInvalid, err)
	}
	return sqlstore.New(db, ownershipSQL, group)
}

// The tables are in users' databases, so their definitions are frozen.
var ownershipSQL = sqlstore.Dialect{
	Create: createTable("sharding_ownership", "records", `(
		grp     text COLLATE "C",
		name    text COLLATE "C",
		version bigint NOT NULL,
		data    bytea NOT NULL,
		PRIMARY KEY (grp, name)
	) WITH (fillfactor = 50)`), // room for heartbeats to update in place
	Get:  `SELECT version, CASE WHEN version <> $1 THEN data END FROM sharding_ownership.records WHERE grp = $2 AND name = $3`,
	List: `SELECT name, version, data FROM sharding_ownership.records WHERE grp = $1 AND name LIKE $2`,
	Insert: `INSERT INTO sharding_ownership.records (version, data, grp, name)
		SELECT $1::bigint, $2::bytea, $3::text, $4::text WHERE ` + durably + ` ON CONFLICT DO NOTHING`,
	Update: `UPDATE sharding_ownership.records SET version = $1, data = $2 WHERE grp = $3 AND name = $4 AND version = $5 AND ` + durably,
	Delete: `DELETE FROM sharding_ownership.records WHERE grp = $1 AND name = $2 AND version = $3 AND ` + durably,

	Missing:  topologySQL.Missing,
	Conflict: topologySQL.Conflict,
}

// SetupTokens creates the table that [CheckToken] needs, in the database that
// holds your data. exec is a pool's Exec, or a *sql.DB's ExecContext. It is safe to repeat.
//
//	err := postgres.SetupTokens(ctx, pool.Exec)
func SetupTokens[Result any](ctx context.Context, exec func(context.Context, string, ...any) (Result, error)) error {
	_, err := exec(ctx, createTable("sharding_ownership", "tokens", `(
		grp   text COLLATE "C",
		slot  integer,
		token bigint NOT NULL,
		PRIMARY KEY (grp, slot)
	)`)+`; `+confine.GrantTokensSQL)
	return pgdb.Wrap(err)
}

// CheckToken fails with [ownership.ErrStaleToken] if a later owner of the slot has
// called it. Otherwise no later owner's check passes until the transaction ends.
// Call it in each transaction that writes, and in Open before reading the slot's
// state. queryRow is the transaction's QueryRow, or a *sql.Tx's QueryRowContext.
//
//	err := postgres.CheckToken(ctx, tx.QueryRow, "rooms", grant)
func CheckToken[Row interface{ Scan(...any) error }](ctx context.Context, queryRow func(context.Context, string, ...any) Row, group string, g ownership.Grant) error {
	return sqlstore.CheckToken(group, g, func(slot, token int64) (highest int64, err error) {
		// One owner's transactions share the lock, and so do not wait for each other.
		err = queryRow(ctx, `
			WITH held AS (
				SELECT token FROM sharding_ownership.tokens WHERE grp = $1::text AND slot = $2::integer AND token = $3::bigint FOR SHARE
			), raised AS (
				INSERT INTO sharding_ownership.tokens AS stored SELECT $1::text, $2::integer, $3::bigint WHERE NOT EXISTS (SELECT FROM held)
				ON CONFLICT (grp, slot) DO UPDATE SET token = greatest(stored.token, excluded.token) RETURNING token
			) TABLE held UNION ALL TABLE raised`, group, slot, token).Scan(&highest)
		if topologySQL.Missing(err) {
			err = fmt.Errorf("call SetupTokens: %w", err)
		}
		return highest, err
	})
}

// Tokens implements [migrate.TokenKeeper].
func (s *Store) Tokens(ctx context.Context) (map[migrate.OwnedSlot]int64, error) {
	var kept bool // asked first, since an error would be in the server's log at every move
	if err := s.db.Pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'sharding_ownership' AND tablename = 'tokens')`).Scan(&kept); !kept {
		return nil, pgdb.Wrap(err)
	}
	var of migrate.OwnedSlot
	var token int64
	tokens := map[migrate.OwnedSlot]int64{}
	rows, _ := s.db.Pool.Query(ctx, `SELECT grp, slot, token FROM sharding_ownership.tokens`) // the rows have its error
	_, err := pgx.ForEachRow(rows, []any{&of.Group, &of.Slot, &token}, func() error {
		tokens[of] = token
		return nil
	})
	return tokens, pgdb.Wrap(err)
}

// RaiseTokens implements [migrate.TokenKeeper].
func (s *Store) RaiseTokens(ctx context.Context, tokens map[migrate.OwnedSlot]int64) error {
	if err := SetupTokens(ctx, s.db.Pool.Exec); err != nil {
		return err
	}
	for of, token := range tokens { // a transaction each, which cannot deadlock with an owner's
		_, err := s.db.Pool.Exec(ctx, `INSERT INTO sharding_ownership.tokens AS stored SELECT $1::text, $2::integer, $3::bigint WHERE `+durably+`
			ON CONFLICT (grp, slot) DO UPDATE SET token = greatest(stored.token, excluded.token)`, of.Group, of.Slot, token)
		if err != nil {
			return pgdb.Wrap(err)
		}
	}
	return nil
}
