package postgres_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/sqldiff"
)

func (s *Suite) TestOpenDBBehavesAsPgxDoes() {
	const ddl = sqldiff.Schema + `;
		CREATE TABLE seats (org bigint, seat integer, UNIQUE (org, seat) DEFERRABLE INITIALLY DEFERRED)`
	c := newSQLCluster(s.T(), s.server, 2, ddl, postgres.Table{Name: "items", Key: "org"}, postgres.Table{Name: "seats", Key: "org"})
	c.spread(c.nodes...)
	name, plain := newSQLDatabase(s.T(), s.server, ddl)
	bouncer := s.server.PgBouncer(s.T(), "transaction", 3)

	compare := func(t *testing.T, url func(string) string, mode string) {
		for _, pool := range c.pools {
			must(pool.Exec(t.Context(), `SET LOCAL sharding.maintenance = on; DELETE FROM items; DELETE FROM seats`))
		}
		must(plain.Exec(t.Context(), `DELETE FROM items; DELETE FROM seats`))
		mode = "&default_query_exec_mode=" + mode
		db := must(sql.Open("pgx", s.server.PostgresURL(name)+mode))
		sharded := c.open(postgres.DBConfig{DSN: func(node sharding.Node) string { return url(node.Addr) + mode }})
		sqldiff.Compare(t, sqldiff.Config{Plain: db, Sharded: sharded, Numbered: true, Cases: postgresCases})
		s.NoError(errors.Join(db.Close(), sharded.Close()))
	}
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		s.T().Run(mode, func(t *testing.T) { compare(t, s.server.PostgresURL, mode) })
	}
	s.T().Run("behind a transaction pooler", func(t *testing.T) { compare(t, bouncer.PostgresURL, "exec") })
}

var postgresCases = map[string]func(*sqldiff.Run){
	"types": func(r *sqldiff.Run) {
		r.Query(r.DB, `SELECT true, 1::int2, 2::int4, 1.5::float4, 'NaN'::float8, 1.50::numeric(5, 2), 'x'::char(3), '\x00ff'::bytea,
			'2024-02-29'::date, 'infinity'::timestamp, '2024-01-01 12:00+02'::timestamptz(3), '1 day'::interval, '{"a": 1}'::jsonb,
			'{1,NULL}'::int[], 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid, '[1,5)'::int4range, ROW(1, 'a'), NULL`)
		r.Query(r.DB, `SELECT`)
		r.QueryRow(r.DB, `SELECT md5(?)`, string(make([]rune, 1))) // a NUL
		r.QueryRow(r.DB, `SELECT length(string_agg(repeat(?, 100000), '')) FROM generate_series(1, 3)`, "ab")
		r.QueryRow(r.DB, `SELECT length(?::text)`, fmt.Sprintf("%1000000s", ""))
	},
	"pgx's arguments": func(r *sqldiff.Run) {
		r.Query(r.DB, `SELECT ?::bigint[], ?::inet, ?::interval, ?::numeric`,
			[]int64{1, 2}, netip.MustParseAddr("10.0.0.1"), time.Hour, pgtype.Int8{Int64: 7, Valid: true})
		r.Query(r.DB, `SELECT ?::jsonb`, map[string]int{"a": 1})
		r.Exec(r.DB, `INSERT INTO items (org, id, name) VALUES (@org, 1, @name)`, pgx.NamedArgs{"org": r.Org, "name": "ann"})
		r.Query(r.DB, `SELECT ?::int + 1`, pgx.QueryExecModeSimpleProtocol, 1)
		r.Query(r.DB, `SELECT ?::int`, struct{}{})
	},
	"returning": func(r *sqldiff.Run) {
		r.Query(r.DB, `INSERT INTO items VALUES (?, 1, 'ann') RETURNING *`, r.Org)
		r.Transact(nil, func(tx *sql.Tx) { r.Query(tx, `UPDATE items SET name = 'bob' WHERE org = ? RETURNING *, 1`, r.Org) })
	},
	"an error at the commit": func(r *sqldiff.Run) {
		const take = `INSERT INTO seats (org, seat) VALUES (?, 1) RETURNING seat`
		r.QueryRow(r.DB, take, r.Org)
		r.QueryRow(r.DB, take, r.Org)
		r.Query(r.DB, take, r.Org)
		r.Exec(r.DB, take, r.Org)
		r.Transact(nil, func(tx *sql.Tx) { r.QueryRow(tx, take, r.Org) })
		r.QueryRow(r.DB, `SELECT count(*) FROM seats WHERE org = ?`, r.Org)
	},
	"an error among the rows": func(r *sqldiff.Run) {
		r.Query(r.DB, `SELECT 1 / (3 - n) FROM generate_series(1, 5) n`)
	},
	"several statements at once": func(r *sqldiff.Run) {
		const insert = `INSERT INTO items VALUES (%d, %d, 'ann');`
		r.Exec(r.DB, fmt.Sprintf(insert+insert, r.Org, 1, r.Org, 2))
		r.Exec(r.DB, fmt.Sprintf(insert+insert, r.Org, 3, r.Org, 1))
		r.Exec(r.DB, fmt.Sprintf(`BEGIN;`+insert+`COMMIT`, r.Org, 4))
		r.Exec(r.DB, ``)
		r.Exec(r.DB, `-- nothing`)
		r.Exec(r.DB, `DO $$ BEGIN RAISE NOTICE 'hello'; END $$`)
	},
	"an error's position": func(r *sqldiff.Run) {
		for _, query := range []string{`SELECT 'é', absent`, `SELEC`} {
			_, err := r.DB.ExecContext(r.Ctx, query)
			var failure *pgconn.PgError
			r.Note(errors.As(err, &failure) && failure.Position > 0, failure.Position)
		}
	},
	"the level and mode asked for": func(r *sqldiff.Run) {
		const show = `SELECT current_setting('transaction_isolation') || ' ' || current_setting('transaction_read_only')`
		for _, level := range []sql.IsolationLevel{sql.LevelReadUncommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
			r.Transact(&sql.TxOptions{Isolation: level}, func(tx *sql.Tx) { r.QueryRow(tx, show) })
			r.Transact(&sql.TxOptions{Isolation: level, ReadOnly: true}, func(tx *sql.Tx) { r.QueryRow(tx, show) })
		}
		r.QueryRow(r.DB, show)
	},
	"a deadline": func(r *sqldiff.Run) {
		ctx, cancel := context.WithTimeout(r.Ctx, 30*time.Millisecond)
		defer cancel()
		_, err := r.DB.ExecContext(ctx, `SELECT pg_sleep(60)`)
		r.Note(errors.Is(err, context.DeadlineExceeded))
	},
	"rows stream": func(r *sqldiff.Run) {
		ctx, cancel := context.WithCancel(r.Ctx)
		defer cancel()
		rows, err := r.DB.QueryContext(ctx, `SELECT generate_series(1, 1e15::bigint)`)
		if r.Note(err); err == nil {
			r.Note(rows.Next())
			cancel()
			_ = rows.Close() // races with database/sql's own
			r.Note(rows.Next())
		}
	},
}
