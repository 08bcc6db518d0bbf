package postgres_test

import (
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
)

const ordersDDL = accountsDDL + `
	CREATE SEQUENCE nobodys;
	CREATE TABLE orders (id serial PRIMARY KEY, account int NOT NULL, number int GENERATED ALWAYS AS IDENTITY, ticket int UNIQUE DEFAULT nextval('nobodys'));
	CREATE TABLE lines (account int NOT NULL, "order" int REFERENCES orders);
	CREATE INDEX ON lines ("order");`

var orders = []postgres.Table{accounts, {Name: "orders", Key: "account"}, {Name: "lines", Key: "account"}}

func (f *fleet) order(key string) {
	f.t.Helper()
	f.owner(key).write(key, `WITH o AS (INSERT INTO orders (account) VALUES (`+key+`) RETURNING id) INSERT INTO lines SELECT `+key+`, id FROM o`)
}

const newestIsHighest = `SELECT (max(id) = max(id) FILTER (WHERE xmin::text::bigint = newest) AND max(number) = max(number) FILTER (WHERE xmin::text::bigint = newest)
	AND max(ticket) = max(ticket) FILTER (WHERE xmin::text::bigint = newest))::text FROM orders, (SELECT max(xmin::text::bigint) FROM orders) last (newest)`

// grow prepares the nodes that join, and moves slots to them.
func (f *fleet) grow(ids ...string) {
	f.t.Helper()
	require.NoError(f.t, postgres.Run(f.t.Context(), f.mover, f.dsn, f.plan(ids...)))
	for _, id := range ids {
		f.dbs[id] = f.dbs[id].with("")
	}
}

func (s *Suite) TestIDsAreDistinctAndRising() {
	a := s.database(s.T(), ordersDDL+`CREATE VIEW recent AS SELECT id FROM orders`)
	a.needs("150000")
	f := newFleet(a.setup(orders...), s.database(s.T(), ``))
	f.dbs["a"].write("1", `INSERT INTO orders (account) VALUES (1); INSERT INTO orders (id, account) VALUES (1000000, 1)`)
	s.NoError(f.checkNew("b"))
	s.Equal("0", f.dbs["b"].text(`SELECT count(*)::text FROM pg_tables WHERE schemaname IN ('public', 'sharding')`))
	f.grow("a", "b")

	b, mine := f.dbs["b"], f.keyOn("a")
	f.order(f.keyOn("b"))
	a.exec(`SELECT setval('nobodys', nextval('nobodys') + 2 * 1000000)`) // too far to count up to
	for range 20 {
		f.order(mine)
	}
	f.spread("b")
	f.order(mine)
	s.Equal("true", b.text(newestIsHighest))
	s.Equal("1 integer", b.text(`SELECT nextval('nobodys') % 2 || ' ' || pg_typeof(min(id)) FROM orders`))
	f.requireSound()
}

// A new node's series is half of another's, whose node may have left after giving out much of it.
func (s *Suite) TestNoSequenceRepeatsAValueHoweverItIsUsed() {
	a := s.database(s.T(), `CREATE SEQUENCE invoice; CREATE SEQUENCE loose CACHE 10;
		CREATE TABLE invoices (account int NOT NULL, number text UNIQUE DEFAULT 'INV-' || nextval('invoice'), other bigint)`).
		setup(postgres.Table{Name: "invoices", Key: "account"})
	f := newFleet(a, s.database(s.T(), ``), s.database(s.T(), ``), s.database(s.T(), ``))
	bill := func(id string, n int) {
		key := f.keyOn(id)
		f.dbs[id].write(key, `INSERT INTO invoices (account, other) SELECT `+key+`, nextval('loose') FROM generate_series(1, $1)`, n)
	}
	bill("a", 5)
	f.grow("a", "b")
	bill("b", 200)
	f.spread("a")
	f.grow("a", "c", "d")
	for _, id := range []string{"a", "c", "d"} {
		bill(id, 50)
	}
	f.spread("a")
	s.Equal("355 355", a.text(`SELECT count(DISTINCT number) || ' ' || count(DISTINCT other) FROM invoices`))
}

func (s *Suite) TestIDsThatCannotBeSharedAreNamedBeforeSetup() {
	d := s.database(s.T(), `CREATE SEQUENCE down INCREMENT -1; CREATE SEQUENCE wheel;
		CREATE TABLE things (account int PRIMARY KEY, tiny smallserial, used serial, falling int DEFAULT nextval('down'), turn int UNIQUE DEFAULT nextval('wheel') % 100,
			wide bigserial UNIQUE, parent int REFERENCES things (wide));
		CREATE INDEX ON things (parent); SELECT setval('things_used_seq', 1500000000), setval('things_wide_seq', 1500000000)`)
	found := must(postgres.Inspect(s.T().Context(), d.pool, lax, migrate.Inspection{}, postgres.Table{Name: "things", Key: "account"}))
	requireProblems(s.T(), refusals(found.Problems), `"tiny" of table "public"."things" is too narrow`, `"used" of`, `"parent" of`, "counts down", "things_turn_key")
}

func (s *Suite) TestANodeThatRunsOutOfIDsSaysSo() {
	f := newFleet(s.database(s.T(), ordersDDL).setup(orders...), s.database(s.T(), ``))
	f.grow("a", "b")
	f.dbs["b"].exec(`SELECT setval('orders_id_seq', 2000000001)`)
	requireProblems(s.T(), must(f.dbs["b"].store.Inspect(s.T().Context(), migrate.Inspection{Glance: true})).Problems, "is running out of IDs")
}

func (s *Suite) TestANewColumnGetsNoIDTwice() {
	a := s.database(s.T(), accountsDDL).setup(accounts)
	f := newFleet(a, s.database(s.T(), ``))
	a.addAccounts(20)
	f.grow("a", "b")
	s.ErrorContains(f.migrate("at once", `ALTER TABLE accounts ADD n bigserial`), "the same values")
	s.Require().NoError(f.migrate("in steps", `CREATE SEQUENCE ns; ALTER TABLE accounts ADD n bigint;
		ALTER TABLE accounts ALTER n SET DEFAULT nextval('ns'); UPDATE accounts SET n = DEFAULT`))
	f.spread("a")
	s.Equal("20", a.text(`SELECT count(DISTINCT n)::text FROM accounts`))
}

func (s *Suite) TestSequencesOfNodesMadeByHandAreChecked() {
	f, a, b := s.fleetOfTwo(ordersDDL, orders...)
	f.order("1")
	for i, d := range []*database{a, b} {
		d.exec(fmt.Sprintf(`ALTER SEQUENCE orders_id_seq INCREMENT 64 RESTART 100000%[1]d; ALTER SEQUENCE nobodys MINVALUE %[1]d000 MAXVALUE %[1]d999 START %[1]d000 RESTART`, i+1))
	}
	requireProblems(s.T(), refusals(f.check("b")), "orders_number_seq will give out the same IDs")

	b.exec(`ALTER SEQUENCE orders_number_seq INCREMENT 2 RESTART 3`)
	a.exec(`ALTER SEQUENCE orders_number_seq INCREMENT 2 RESTART 2`)
	f.meanwhile = func(migrate.Progress) {
		f.meanwhile = nil
		a.write("1", `INSERT INTO orders (account, ticket) VALUES (1, 2003)`)
	}
	s.ErrorContains(f.run("b"), `public.nobodys would later repeat 2003`)
}

func (s *Suite) TestInterleaveIDsTakesOverFromValuesGivenByHand() {
	f, a, b := s.fleetOfTwo(ordersDDL, orders...)
	for i, d := range []*database{a, b} {
		d.exec(fmt.Sprintf(`ALTER SEQUENCE orders_id_seq INCREMENT 64 RESTART 100000%[1]d; ALTER SEQUENCE orders_number_seq INCREMENT 64 RESTART %[1]d;
			ALTER SEQUENCE nobodys MINVALUE %[1]d000 MAXVALUE %[1]d999 START %[1]d000 RESTART`, i+1))
	}
	f.spread("a", "b")
	for range 2 {
		f.order(f.keyOn("a"))
		f.order(f.keyOn("b"))
		s.Require().NoError(postgres.InterleaveIDs(s.T().Context(), f.mover))
	}
	const sequences = `SELECT string_agg(concat(sequencename, start_value, last_value), ' ' ORDER BY sequencename) FROM pg_sequences WHERE schemaname = 'public'`
	before := a.text(sequences) + b.text(sequences)
	s.Require().NoError(postgres.InterleaveIDs(s.T().Context(), f.mover))
	s.Equal(before, a.text(sequences)+b.text(sequences), "a repeat changes nothing")
	f.spread("a")
	f.order("1")
	s.Equal("true", a.text(newestIsHighest))
}
