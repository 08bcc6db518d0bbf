package postgres_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
)

const ordersDDL = accountsDDL + `
	CREATE SEQUENCE nobodys;
	CREATE TABLE orders (id serial PRIMARY KEY, account int, number smallint GENERATED ALWAYS AS IDENTITY, ticket int UNIQUE DEFAULT nextval('nobodys'));
	CREATE TABLE lines (account int, "order" int REFERENCES orders);
	CREATE INDEX ON lines ("order");`

var orders = []postgres.Table{accounts, {Name: "orders", Key: "account"}, {Name: "lines", Key: "account"}}

func (f *fleet) order(key string) {
	f.t.Helper()
	f.owner(key).write(key, `WITH o AS (INSERT INTO orders (account) VALUES (`+key+`) RETURNING id) INSERT INTO lines SELECT `+key+`, id FROM o`)
}

const newestIsHighest = `SELECT (max(id) = max(id) FILTER (WHERE xmin::text::bigint = newest) AND max(number) = max(number) FILTER (WHERE xmin::text::bigint = newest)
	AND max(ticket) = max(ticket) FILTER (WHERE xmin::text::bigint = newest))::text FROM orders, (SELECT max(xmin::text::bigint) FROM orders) last (newest)`

func (s *Suite) TestInterleavedIDsAreWideDistinctAndRising() {
	ctx := s.T().Context()
	a := s.database(s.T(), ordersDDL).setup(orders...)
	b := s.database(s.T(), ``)
	f := newFleet(a, b)
	a.write("1", `INSERT INTO orders (account) VALUES (1); INSERT INTO orders (id, account) VALUES (2000000000, 1)`)
	s.NoError(f.checkNew("b"))
	s.Equal("0", b.text(`SELECT count(*)::text FROM pg_tables WHERE schemaname IN ('public', 'sharding')`))
	s.ErrorContains(f.prepare("b"), "call InterleaveIDs")

	a.exec(`CREATE VIEW recent AS SELECT id FROM orders`)
	s.ErrorContains(postgres.InterleaveIDs(ctx, f.mover), `view recent depends on column "id"`)
	a.exec(`DROP VIEW recent`)
	s.Require().NoError(postgres.InterleaveIDs(ctx, f.mover))
	s.Equal("bigint bigint integer", a.text(`SELECT concat_ws(' ', pg_typeof(min("order")), pg_typeof(min(number)), pg_typeof(min(orders.account))) FROM lines, orders`))
	s.Require().NoError(f.prepare("b"))
	f.dbs["b"] = b.with("")
	f.spread("a", "b")

	const sequences = `SELECT string_agg(concat(sequencename, last_value), ' ' ORDER BY sequencename) FROM pg_sequences WHERE schemaname = 'public'`
	mine, theirs := f.keyOn("a"), f.keyOn("b")
	f.order(theirs)
	a.exec(`SELECT setval('nobodys', nextval('nobodys') + 1024 * 1000000)`) // too far to count up to
	for range 20 {
		f.order(mine)
	}
	before := a.text(sequences) + b.text(sequences)
	s.Require().NoError(postgres.InterleaveIDs(ctx, f.mover))
	s.Equal(before, a.text(sequences)+b.text(sequences), "a repeat changes nothing")

	f.spread("b")
	f.order(mine)
	s.Equal("true", b.text(newestIsHighest))
	s.Equal("1", b.text(`SELECT (nextval('nobodys') % 1024)::text`))
	f.requireSound()
}

func (s *Suite) TestSequencesOfAnyOwnerAreChecked() {
	f, a, b := s.fleetOfTwo(ordersDDL, orders...)
	b.exec(`ALTER SEQUENCE orders_id_seq RESTART 1000`)
	f.order("1")
	requireProblems(s.T(), refusals(f.check("b")), `sequence public.nobodys would later repeat 1 in column "ticket"`)
	s.Contains(fmt.Sprint(f.check("b")), "orders_id_seq will give out the same IDs")

	b.exec(`ALTER SEQUENCE nobodys RESTART 3`)
	f.meanwhile = func(migrate.Progress) {
		f.meanwhile = nil
		a.write("1", `INSERT INTO orders (account) VALUES (1), (1)`)
	}
	s.ErrorContains(f.run("b"), `public.nobodys would later repeat 3`)
}

func (s *Suite) TestInterleaveIDsOfTheEarlierAdvice() {
	f, a, b := s.fleetOfTwo(ordersDDL, orders...)
	for i, d := range []*database{a, b} {
		d.exec(fmt.Sprintf(`ALTER SEQUENCE orders_id_seq INCREMENT 64 RESTART 100000%[1]d; ALTER SEQUENCE nobodys MINVALUE %[1]d000 MAXVALUE %[1]d999 START %[1]d000 RESTART`, i+1))
	}
	f.spread("a", "b")
	f.order(f.keyOn("a"))
	f.order(f.keyOn("b"))
	s.Contains(fmt.Sprint(f.check("a")), `need bigint in "id" to be spread over nodes, and "public"."orders"`)
	s.Require().NoError(postgres.InterleaveIDs(s.T().Context(), f.mover))
	f.order(f.keyOn("a"))
	f.order(f.keyOn("b"))
	f.spread("a")
	f.order("1")
	s.Equal("true", a.text(newestIsHighest))
}

func (s *Suite) TestPrepareNode() {
	ctx := s.T().Context()
	const ddl = ordersDDL + plansDDL + `CREATE EXTENSION citext; CREATE SCHEMA "odd ""one"; CREATE TABLE "odd ""one".log (line citext);
		CREATE SEQUENCE account_numbers START 70; SELECT nextval('account_numbers');
		INSERT INTO plans (name) VALUES ('free'); INSERT INTO "odd ""one".log VALUES ('\restrict');
		CREATE MATERIALIZED VIEW names AS SELECT name FROM plans; GRANT SELECT ON plans TO PUBLIC`
	a := s.database(s.T(), ddl).setup(append(orders, reference("plans"), reference("words"), postgres.Table{Name: "names", Kind: postgres.Local}, postgres.Table{Schema: `odd "one`, Name: "log", Kind: postgres.Local})...)
	b, c := s.database(s.T(), ``), s.database(s.T(), ``)
	f := newFleet(a, b, c)
	a.addAccounts(10)
	s.Require().NoError(f.migrate("once", `ALTER TABLE accounts ADD extra int`))
	s.Require().NoError(postgres.InterleaveIDs(ctx, f.mover))
	s.Require().NoError(a.store.SetStrict(ctx, true))
	s.Require().NoError(postgres.PrepareNodes(ctx, f.mover, f.dsn, sharding.Nodes("b", "c", "a", "b")...))
	for _, id := range []string{"b", "a"} {
		s.Require().NoError(f.prepare(id))
	}
	s.Equal("free 0 71 t", b.text(`SELECT concat_ws(' ', (TABLE names), (SELECT count(*) FROM "odd ""one".log), nextval('account_numbers'),
		has_table_privilege('public', 'plans', 'SELECT'))`))
	const remainder = `SELECT (nextval('orders_id_seq') % 1024)::text`
	s.Equal([]string{"0", "1", "2"}, []string{a.text(remainder), b.text(remainder), c.text(remainder)})

	f.spread("b", "c")
	f.requireSound()
	s.NoError(f.migrate("once", `ALTER TABLE accounts ADD extra int`))
	c.exec(`DROP SCHEMA public, sharding, "odd ""one" CASCADE; CREATE SCHEMA public`)
	c.pool.Reset()
	s.Require().NoError(f.prepare("c"), "a node that has lost its disk")
	s.Require().NoError(f.mover.WriteOff(ctx, "c"))
	s.Equal("2", c.text(remainder))
	f.requireSound()

	f.dbs["d"] = b
	s.ErrorContains(f.prepare("d"), "the database is a node already")
}

// Hosted servers have no superuser, and are often reached through a pooler.
func (s *Suite) TestAWholeLifeAsAnOwnerWithoutPreparedStatements() {
	ctx := s.T().Context()
	must(s.admin.Exec(ctx, `CREATE ROLE tenant LOGIN CREATEROLE`))
	var dbs []*database
	for range 2 {
		d := s.database(s.T(), ``)
		name := d.text(`SELECT current_database()`)
		d.url += "&user=tenant&default_query_exec_mode=simple_protocol"
		admin := d.pool
		d.pool = connect(s.T(), d.url)
		s.Contains(fmt.Sprint(must(postgres.Inspect(ctx, d.pool, lax, migrate.Inspection{}, accounts))), "cannot create the schema")
		must(admin.Exec(ctx, `ALTER DATABASE `+name+` OWNER TO tenant; ALTER SCHEMA public OWNER TO tenant`))
		s.T().Cleanup(func() { must(s.admin.Exec(context.Background(), `ALTER DATABASE `+name+` OWNER TO postgres`)) })
		dbs = append(dbs, d)
	}
	a, b := dbs[0], dbs[1]
	a.exec(ordersDDL + plansDDL + `INSERT INTO accounts SELECT generate_series(1, 20); INSERT INTO orders (account) SELECT account FROM accounts`)
	a = a.setup(append(orders, reference("plans"), reference("words"))...)
	f := newFleet(a, b)
	s.Require().NoError(a.store.Adopt(ctx, s.layout))
	s.Require().NoError(postgres.InterleaveIDs(ctx, f.mover))
	s.Require().NoError(f.prepare("b"))
	f.spread("a", "b")
	s.Require().NoError(postgres.WriteReference(ctx, f.mover, "plan", `INSERT INTO plans (name) VALUES ($1)`, "free"))
	s.Require().NoError(f.migrate("widen", `ALTER TABLE orders ALTER account TYPE bigint`))
	s.Require().NoError(postgres.Backfill(ctx, f.mover, "fill", `UPDATE accounts SET plan = (SELECT id FROM plans)`))
	f.spread("b")
	f.requireSound()
	s.Require().NoError(postgres.Teardown(ctx, b.pool))
	s.Equal("20", b.text(`SELECT count(plan)::text FROM accounts JOIN orders USING (account)`))
}

func (s *Suite) TestPrepareNodeKeepsThePasswordOutOfArguments() {
	if runtime.GOOS == "windows" {
		s.T().Skip("the stand-in for pg_dump is a shell script")
	}
	folder := s.T().TempDir()
	record := filepath.Join(folder, "record")
	script := fmt.Sprintf("#!/bin/sh\nprintf '%%s\\n%%s' \"$*\" \"$PGPASSWORD\" >'%s'\nexec '%s' \"$@\"\n", record, must(exec.LookPath("pg_dump")))
	s.Require().NoError(os.WriteFile(filepath.Join(folder, "pg_dump"), []byte(script), 0o700))
	s.T().Setenv("PATH", folder+string(os.PathListSeparator)+os.Getenv("PATH"))
	a := s.database(s.T(), accountsDDL).setup(accounts)
	f, server := newFleet(a), a.pool.Config().ConnConfig
	for form, dsn := range map[string]string{
		"url":      a.url + "&pool_max_conns=2&password=s3%20sslkey%3D'x",
		"keywords": fmt.Sprintf(`host=%s port=%d user=postgres dbname=%s password = 's3 sslkey=\'x' sslmode=disable pool_max_conns=2`, server.Host, server.Port, server.Database),
	} {
		s.Run(form, func() {
			urls := map[string]string{"a": dsn, "b": s.database(s.T(), ``).url}
			s.Require().NoError(postgres.PrepareNodes(s.T().Context(), f.mover, func(node sharding.Node) string { return urls[node.ID] }, sharding.Node{ID: "b"}))
			arguments, password, _ := strings.Cut(string(must(os.ReadFile(record))), "\n")
			s.Equal(`s3 sslkey='x`, password)
			s.NotRegexp("s3|sslkey", arguments)
			s.Regexp("sslmode='?disable", arguments)
		})
	}
}

func (s *Suite) TestInterleaveIDsWidensColumnsThatAreNamedForAnID() {
	f, a, _ := s.fleetOfTwo(`CREATE TABLE orders (account int, id serial PRIMARY KEY);
		CREATE TABLE lines (account int, order_id int, first_order_id smallint, border_id int)`,
		postgres.Table{Name: "orders", Key: "account"}, postgres.Table{Name: "lines", Key: "account"})
	s.Require().NoError(postgres.InterleaveIDs(s.T().Context(), f.mover))
	s.Equal("account border_id", a.text(`SELECT string_agg(attname, ' ' ORDER BY attname) FROM pg_attribute
		WHERE attrelid = 'lines'::regclass AND atttypid IN ('int2'::regtype, 'int4'::regtype)`))
	a.exec(`CREATE TABLE later ("OrderID" int)`)
	s.Contains(fmt.Sprint(f.check("a")), `need bigint in "OrderID"`)
}
