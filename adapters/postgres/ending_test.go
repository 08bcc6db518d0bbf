package postgres_test

import (
	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
)

func (s *Suite) TestSQLCannotEndItsTransactionAndGoOn() {
	const change = `UPDATE items SET value = 'unguarded'`
	c := newSQLCluster(s.T(), s.server, 1, itemsDDL+`; CREATE PROCEDURE leave(INOUT n integer) LANGUAGE plpgsql AS $$
		BEGIN IF n = 0 THEN COMMIT; `+change+`; ELSE UPDATE items SET value = n; END IF; END $$`, items)
	ctx, db := c.as("k"), c.open(postgres.DBConfig{MaxConns: 1})
	must(db.ExecContext(ctx, upsert, "k", "v"))
	do := func(fn func(*postgres.Tx) error) error {
		return c.stores["a"].Do(ctx, migrate.Call{Keyspace: c.layout(), Slot: c.layout().Slot("k"), Key: "k"}, fn)
	}
	ways := map[string]func(string) error{
		"Tx":     func(sql string) error { return do(func(tx *postgres.Tx) error { return second(tx.Exec(ctx, sql)) }) },
		"sql.DB": func(sql string) error { return second(db.ExecContext(ctx, sql)) },
		"sql.Tx": func(sql string) error {
			tx := must(db.BeginTx(ctx, nil))
			defer func() { _ = tx.Rollback() }()
			return second(tx.ExecContext(ctx, sql))
		},
	}
	for name, run := range ways {
		for _, sql := range []string{
			`COMMIT; ` + change, `select 1;end work;` + change, `/* a /* nested; */ comment */ Rollback; BEGIN; ` + change,
			"SELECT '\\', 1 AS a$b$; -- it's\nABORT;" + change, `COMMIT WORK AND CHAIN`, `PREPARE TRANSACTION 'p'; ` + change,
		} {
			s.ErrorIs(run(sql), migrate.ErrInvalid, "%s: %s", name, sql)
		}
		for _, sql := range []string{
			`SELECT '; COMMIT; it''s' AS "; END; x"; SELECT 1`, `SELECT E'it''s \'; COMMIT; x', $a$ $$; COMMIT; x $a$`,
			"SELECT 1 -- ; COMMIT; x\n; SELECT /* /* */ ; COMMIT; x */ 2", `SELECT 1; COMMIT; ; -- done`,
			`BEGIN; SAVEPOINT s; ROLLBACK WORK TO s; SELECT 1; COMMIT AND NO CHAIN`, `DO $$ BEGIN PERFORM 1; END; $$; SELECT 1`,
		} {
			s.NoError(run(sql), "%s: %s", name, sql)
		}
		s.Error(run(`DO $$ BEGIN COMMIT; `+change+`; END $$`), name)
	}
	var batch pgx.Batch
	batch.Queue(`COMMIT`)
	batch.Queue(change)
	s.ErrorIs(do(func(tx *postgres.Tx) error { return tx.SendBatch(ctx, &batch).Close() }), migrate.ErrInvalid)
	s.ErrorIs(do(func(tx *postgres.Tx) error { return tx.CommitBatch(ctx, &batch) }), migrate.ErrInvalid)
	s.ErrorContains(second(db.ExecContext(ctx, `CALL leave($1)`, 0)), "invalid transaction termination")
	s.ErrorContains(second(scalar[int](ctx, db, `CALL leave($1)`, 0)), "invalid transaction termination")
	s.Equal("v", must(scalar[string](ctx, db, selectValue, "k")))

	must(db.ExecContext(ctx, `CALL leave($1)`, 1))
	s.Equal("1", must(scalar[string](ctx, db, selectValue, "k")))
	s.Equal(2, must(scalar[int](ctx, db, `CALL leave($1)`, 2)))
	s.Equal("2", must(scalar[string](ctx, db, selectValue, "k")))
}
