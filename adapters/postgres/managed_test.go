package postgres_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// providersDDL is what a managed service puts in each database, or takes out.
const providersDDL = `CREATE EXTENSION pg_stat_statements; CREATE SCHEMA provider; CREATE TABLE provider.secrets (id serial PRIMARY KEY);
	CREATE FUNCTION provider.watch() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
	CREATE EVENT TRIGGER watching ON sql_drop EXECUTE FUNCTION provider.watch();
	ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO owner; GRANT CREATE ON SCHEMA public TO owner;
	GRANT EXECUTE ON FUNCTION pg_replication_origin_create, pg_replication_origin_oid,
		pg_replication_origin_session_setup(text), pg_replication_origin_session_reset TO owner;
	REVOKE EXECUTE ON FUNCTION pg_current_wal_flush_lsn FROM PUBLIC`

// managed returns a database as its owner, who is no superuser, reaches it through a pooler.
func managed(t *testing.T, server *testserver.Server, name, options string) *database {
	must(connect(t, server.PostgresURL("postgres")).Exec(t.Context(), `CREATE DATABASE `+name+` OWNER owner `+options))
	must(connect(t, server.PostgresURL(name)).Exec(t.Context(), providersDDL))
	url := server.PostgresURL(name) + "&user=owner&default_query_exec_mode=simple_protocol"
	return &database{t: t, url: url, pool: connect(t, url), layout: must(sharding.NewSlots(sharding.Nodes("a"), sharding.WithSlotCount(16)))}
}

func TestAWholeLifeOnAManagedService(t *testing.T) {
	ctx := t.Context()
	server := testserver.Postgres(t, "fsync=off", "wal_level=logical")
	admin := connect(t, server.PostgresURL("postgres"))
	must(admin.Exec(ctx, `CREATE ROLE owner LOGIN; CREATE ROLE app LOGIN`))
	a, b := managed(t, server, "a", ``), managed(t, server, "b", ``)
	a.exec(ordersDDL + plansDDL + `CREATE EXTENSION citext; CREATE SCHEMA extra; CREATE FUNCTION extra.twice(int) RETURNS int LANGUAGE sql AS 'SELECT 2 * $1';
		INSERT INTO accounts SELECT generate_series(1, 20); INSERT INTO orders (account) SELECT account FROM accounts;
		ALTER DATABASE a SET timezone = 'Pacific/Auckland'; ALTER DATABASE a SET search_path = public, extra;
		ALTER DATABASE a SET default_transaction_isolation = 'repeatable read'`)
	b.exec(`REVOKE CONNECT ON DATABASE b FROM PUBLIC`)
	tables := append([]postgres.Table{reference("plans"), reference("words")}, orders...)
	problems := refusals(must(postgres.Inspect(ctx, a.pool, lax, migrate.Inspection{}, tables...)).Problems)
	requireProblems(t, problems, "takes CREATEROLE")
	must(admin.Exec(ctx, problems[0].SQL))

	a = a.setup(tables...)
	a.exec(`GRANT USAGE ON SCHEMA sharding, extra TO app; GRANT SELECT ON sharding.store, sharding.fences, accounts TO app`)
	f := newFleet(a, b)
	require.NoError(t, a.store.Adopt(ctx, a.layout))
	f.grow("a", "b")
	const answers = `SELECT concat_ws(' ', '2030-01-01 20:00Z'::timestamptz::date, current_setting('transaction_isolation'), twice(count(*)::int)) FROM accounts`
	assert.Equal(t, "2030-01-02 repeatable read 2", b.with("user=app").read(f.keyOn("b"), answers))

	require.NoError(t, postgres.WriteReference(ctx, f.mover, "plan", `INSERT INTO plans (name) VALUES ($1)`, "free"))
	require.NoError(t, f.migrate("widen", `ALTER TABLE orders ALTER account TYPE bigint`))
	require.NoError(t, postgres.Backfill(ctx, f.mover, "fill", `UPDATE accounts SET plan = (SELECT id FROM plans)`))
	f.spread("b")
	f.requireSound()
	require.NoError(t, postgres.Teardown(ctx, b.pool))
	assert.Equal(t, "20", b.text(`SELECT count(plan)::text FROM accounts JOIN orders USING (account)`))
}

func TestADatabaseThatWouldAnswerOtherwiseIsRefused(t *testing.T) {
	server := testserver.Postgres(t, "fsync=off", "wal_level=logical")
	must(connect(t, server.PostgresURL("postgres")).Exec(t.Context(), `CREATE ROLE owner LOGIN CREATEROLE`))
	a := managed(t, server, "a", ``)
	a.exec(accountsDDL)
	f := newFleet(a.setup(accounts), managed(t, server, "b", `TEMPLATE template0 LC_CTYPE 'C.UTF-8'`), managed(t, server, "c", ``))
	assert.ErrorContains(t, f.checkNew("b"), `create it again with TEMPLATE template0 ENCODING 'UTF8' LC_COLLATE 'C' LC_CTYPE 'C'`)

	first, third := connect(t, server.PostgresURL("a")), connect(t, server.PostgresURL("c"))
	must(first.Exec(t.Context(), `ALTER DATABASE a SET shop.currency = 'NZD'; CREATE FUNCTION rate() RETURNS int LANGUAGE sql AS 'SELECT 1'`))
	err := f.prepare("c")
	assert.ErrorContains(t, err, "lacks setting shop.currency")
	assert.ErrorContains(t, err, "lacks routine public.rate")
	must(third.Exec(t.Context(), `ALTER DATABASE c SET shop.currency = 'NZD'; CREATE FUNCTION rate() RETURNS int LANGUAGE sql AS 'SELECT 1'`))
	require.NoError(t, f.prepare("c"))
	require.Empty(t, f.check("c"))

	must(first.Exec(t.Context(), `SELECT pg_create_logical_replication_slot('feed', 'pgoutput')`))
	assert.ErrorContains(t, f.run("c"), `node "c" has none`)
}

func (s *Suite) TestWhatAMoveWouldLeaveBehindIsAnObstacle() {
	d := s.database(s.T(), accountsDDL+`ALTER TABLE accounts ADD photo oid; CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM accounts;
		CREATE MATERIALIZED VIEW copied AS TABLE totals; CREATE MATERIALIZED VIEW constant AS SELECT 1;
		CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER always AFTER INSERT ON accounts EXECUTE FUNCTION nothing(); ALTER TABLE accounts ENABLE ALWAYS TRIGGER always`)
	tables := []postgres.Table{accounts}
	for _, name := range []string{"totals", "copied", "constant"} {
		tables = append(tables, postgres.Table{Name: name, Kind: postgres.Local})
	}
	inspect := func() []migrate.Problem {
		return refusals(must(postgres.Inspect(s.T().Context(), d.pool, lax, migrate.Inspection{}, tables...)).Problems)
	}
	requireProblems(s.T(), inspect(), `"totals" is made from`, `"copied" is made from`, "may name large objects", "fires even for a replica")
	d.exec(`ALTER TABLE accounts DROP photo; SELECT lo_create(0)`)
	defer d.exec(`SELECT lo_unlink(oid) FROM pg_largeobject_metadata`)
	s.Contains(fmt.Sprint(inspect()), "the database has large objects")
}

func (s *Suite) TestConstraintsThatPostgres18LetsRowsBreak() {
	s.database(s.T(), ``).needs("180000")
	a := s.database(s.T(), accountsDDL+`CREATE TABLE notes (account int PRIMARY KEY, about int REFERENCES accounts NOT ENFORCED, body text);
		INSERT INTO notes VALUES (1, 99, NULL); ALTER TABLE notes ADD CONSTRAINT filled NOT NULL body NOT VALID`).
		setup(accounts, postgres.Table{Name: "notes", Key: "account"})
	f := newFleet(a, s.database(s.T(), ``))
	s.Require().NoError(a.store.Adopt(s.T().Context(), s.layout))
	s.Require().NoError(f.prepare("b"))
	requireProblems(s.T(), refusals(f.check("b")), "breaks filled")
	a.fix(`UPDATE notes SET body = ''`)
	f.spread("b")
	s.Equal("99", f.dbs["b"].text(`SELECT about::text FROM notes`))
}

func TestNoErrorQuotesAPassword(t *testing.T) {
	for _, dsn := range []string{
		"app:s3cret@127.0.0.1/shop", "app:s3cret@127.0.0.1/shop?sslmode=disable", "host=127.0.0.1 password = s3cret port=x",
		"postgres://app:s3cret/x@127.0.0.1/shop", "postgres://app:s3cret%zz@127.0.0.1/shop", "postgres://127.0.0.1/shop?password=s3cret&sslmode=x",
		"host=127.0.0.1 password='s3cret",
	} {
		open := postgres.Opener(func(sharding.Node) string { return dsn }, postgres.Config{})
		for _, err := range []error{second(open(sharding.Node{ID: "a"})), second(postgres.OpenTopology(dsn, shardsql.TopologyConfig{}))} {
			require.ErrorIs(t, err, migrate.ErrInvalid, dsn)
			assert.NotContains(t, err.Error(), "s3cret")
		}
	}
}
