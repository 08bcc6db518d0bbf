package postgres_test

import (
	"fmt"
	"time"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
)

// shared returns two nodes that have half of 20 accounts each.
func (s *Suite) shared(ddl string, tables ...postgres.Table) (f *fleet, a, b *database) {
	f, a, b = s.fleetOfTwo(accountsDDL+ddl, append(tables, accounts)...)
	a.addAccounts(20)
	f.spread("a", "b")
	return f, a, b
}

func (f *fleet) migrate(name, sql string) error {
	return postgres.Migrate(f.t.Context(), f.mover, name, sql)
}

func (s *Suite) TestMigrateTakesScriptsAsTheyAreWritten() {
	f, a, b := s.shared(``)
	for name, sql := range map[string]string{
		"its own transaction": `BEGIN; CREATE TABLE own (); COMMIT; SET search_path = ''; -- done`,
		"no transaction":      `CREATE INDEX CONCURRENTLY by_name ON accounts (name); CREATE INDEX CONCURRENTLY by_both ON accounts (name, account);`,
		"a query that writes": `WITH changed AS (UPDATE accounts SET name = name RETURNING 1) SELECT count(*) FROM changed`,
	} {
		s.NoError(f.migrate(name, sql))
		s.NoError(f.migrate(name, sql))
	}
	s.Equal("own by_name by_both", b.text(`SELECT concat_ws(' ', 'own'::regclass, 'by_name'::regclass, 'by_both'::regclass)`))

	for want, sql := range map[string]string{
		"only reads":             `SELECT count(*) FROM accounts; -- how many?`,
		"it is empty":            " \n",
		"saved as UTF-16":        "\xff\xfeS\x00E\x00",
		"migration of their own": `SELECT; CREATE INDEX CONCURRENTLY ON accounts (name)`,
		"rolled itself back":     `BEGIN; DROP TABLE own; ROLLBACK`,
		"could change its text":  `ALTER TABLE accounts ALTER account TYPE numeric(9, 2)`,
		"would lose its key":     `ALTER TABLE accounts RENAME account TO id`,
		"cannot change from":     `UPDATE accounts SET account = account + 100`,
	} {
		s.ErrorContains(f.migrate(want, sql), want)
	}
	s.Require().NoError(f.migrate("tidy", `DROP TABLE own`))
	f.requireSound()

	const unique = `CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS parity ON accounts ((account % 2))`
	s.ErrorContains(f.migrate("parity", unique), "could not create unique index")
	s.ErrorContains(f.migrate("parity", unique), "index parity is not valid")
	a.exec(`DROP INDEX parity`)

	const partial = `UPDATE accounts SET name = concat(name, 'x'); COMMIT; SELECT 1 / 0`
	s.ErrorContains(f.migrate("partial", partial), "division by zero")
	s.ErrorContains(f.migrate("partial", partial), "has applied a part of it")
	s.Equal("x", a.text(`SELECT max(name) FROM accounts`))
}

func (s *Suite) TestIndexBuildsResumeFromTheOneThatFailed() {
	f, a, b := s.shared(``)
	b.exec(`CREATE INDEX second ON accounts (name)`)
	const builds = `CREATE INDEX CONCURRENTLY first ON accounts (name); CREATE INDEX CONCURRENTLY second ON accounts (name, account)`
	s.ErrorContains(f.migrate("builds", builds), `"second" already exists`)
	b.exec(`DROP INDEX second`)
	s.Require().NoError(f.migrate("builds", builds))
	const indexes = `SELECT string_agg(indexdef, '; ' ORDER BY indexname) FROM pg_indexes WHERE tablename = 'accounts'`
	s.Equal(a.text(indexes), b.text(indexes))
}

func (s *Suite) TestEvictionEndsAStalledMigration() {
	f, a, _ := s.shared(``)
	ended := make(chan error, 1)
	go func() { ended <- f.migrate("stalled", `ALTER TABLE accounts ADD extra int; SELECT pg_sleep(600)`) }()
	s.Require().Eventually(func() bool {
		return a.text(`SELECT count(*)::text FROM pg_stat_activity WHERE wait_event = 'PgSleep'`) == "1"
	}, time.Minute, 10*time.Millisecond)
	s.Require().NoError(a.store.Evict(s.T().Context(), migrate.ExclusiveWork))
	s.Error(<-ended)
	s.Equal("2", a.text(`SELECT count(*)::text FROM json_object_keys((SELECT to_json(a) FROM accounts a LIMIT 1))`))
}

func (s *Suite) TestAMigrationDropsAColumnThatRefersToARow() {
	f, _, _ := s.fleetOfTwo(ordersDDL, orders...)
	s.Require().NoError(f.migrate("drop", `ALTER TABLE lines DROP "order"`))
	f.requireSound()
	s.Equal("0", f.dbs["a"].text(`SELECT count(*)::text FROM pg_proc WHERE proname LIKE 'sharding\_refers%'`))
}

const plansDDL = `
	CREATE TABLE plans (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text UNIQUE, next int REFERENCES plans,
		token uuid DEFAULT gen_random_uuid(), at timestamptz DEFAULT now(), length int GENERATED ALWAYS AS (length(name)) STORED);
	CREATE TABLE words (word text);
	ALTER TABLE accounts ADD plan int REFERENCES plans ON DELETE CASCADE;`

const allPlans = `SELECT concat((SELECT string_agg(p::text, ' ' ORDER BY id) FROM plans p), (SELECT string_agg(word, ' ' ORDER BY word) FROM words))`

func (s *Suite) TestWriteReference() {
	ctx := s.T().Context()
	f, a, b := s.shared(plansDDL, reference("plans"), reference("words"))
	b.exec(`SELECT setval('plans_id_seq', 50)`)
	for range 2 {
		s.Require().NoError(postgres.WriteReference(ctx, f.mover, "add", `INSERT INTO plans (name) VALUES ($1), ($2)`, "free", "it's"))
	}
	s.Require().NoError(f.migrate("touch", `UPDATE plans SET at = clock_timestamp(); INSERT INTO words VALUES (random()), ('x'), ('x')`))
	s.Equal(a.text(allPlans), b.text(allPlans))
	s.Equal("2", b.text(`SELECT count(*)::text FROM plans`))
	s.ErrorIs(postgres.WriteReference(ctx, f.mover, "add", `INSERT INTO plans (name) VALUES ($1), ($2)`, "other", "values"), migrate.ErrInvalid)

	before := a.text(allPlans)
	b.exec(`CREATE TABLE blocker (plan int REFERENCES plans DEFERRABLE INITIALLY DEFERRED); INSERT INTO blocker SELECT id FROM plans`)
	s.ErrorContains(postgres.WriteReference(ctx, f.mover, "clear", `DELETE FROM plans`), `node "b"`)
	s.ErrorContains(postgres.WriteReference(ctx, f.mover, "two", `DELETE FROM plans; COMMIT`), "multiple commands")
	s.Equal(before, a.text(allPlans), "no node commits what another refuses")
	b.exec(`DROP TABLE blocker`)
	f.requireSound()

	s.ErrorContains(f.migrate("derived", `INSERT INTO words SELECT min(account) FROM accounts`), `reference table "public"."words" differs`)
	s.NotEqual(a.text(allPlans), b.text(allPlans), "what a node derived from its own rows is not overwritten")
	s.Contains(fmt.Sprint(must(f.mover.Check(ctx, nil))), `reference table "public"."words" is one way on "a"`)
}

func (s *Suite) TestCopyReferenceChangesOnlyWhatDiffers() {
	ctx := s.T().Context()
	_, a, b := s.fleetOfTwo(accountsDDL+plansDDL, accounts, reference("plans"), reference("words"))
	a.exec(`INSERT INTO plans (name, next) VALUES ('free', 2), ('paid', 1); INSERT INTO words SELECT generate_series(1, 5000)`)
	b.exec(`INSERT INTO plans (name) VALUES ('old'), ('older'), ('paid');
		INSERT INTO accounts (account, plan) VALUES (1, 1), (3, 3)`)
	s.ErrorContains(postgres.CopyReference(ctx, a.store, b.store), `rows of "public"."accounts" refer to (3) in reference table "public"."plans"`)

	b.exec(`DELETE FROM accounts WHERE plan = 3`)
	s.Require().NoError(postgres.CopyReference(ctx, a.store, b.store))
	s.Equal(a.text(allPlans), b.text(allPlans))
	s.Equal("1 3", b.text(`SELECT count(*) || ' ' || nextval('plans_id_seq') FROM accounts`), "nothing cascades, and the sequence comes along")

	b.exec(`ALTER TABLE words ALTER word TYPE numeric(9, 1) USING word::numeric`)
	s.ErrorContains(postgres.CopyReference(ctx, a.store, b.store), "holds other values than it was given")
}
