package postgres_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/keys"
	"github.com/sharding/sharding/migrate"
)

const accountsDDL = `CREATE TABLE accounts (account int PRIMARY KEY, name text);`

var accounts = postgres.Table{Name: "accounts", Key: "account"}

func (d *database) addAccounts(n int) {
	for id := range n {
		d.write(fmt.Sprint(id), `INSERT INTO accounts VALUES ($1)`, id)
	}
}

func (s *Suite) TestOneReportNamesEveryObstacleWithItsCure() {
	ddl := accountsDDL + `CREATE TABLE events (account int, what text); CREATE INDEX ON events (account); CREATE PUBLICATION feed FOR TABLE events;`
	want := []string{`"events" is published and has no replica identity`, "breaks named"}
	f, a, b := s.fleetOfTwo(ddl, accounts, postgres.Table{Name: "events", Key: "account"})
	a.addAccounts(3)
	a.write("1", `INSERT INTO events VALUES (1)`)
	for _, d := range []*database{a, b} {
		d.exec(`ALTER TABLE accounts ADD CONSTRAINT named CHECK (name IS NOT NULL) NOT VALID`)
	}
	const fences = `SELECT md5(string_agg(f::text, '' ORDER BY slot)) FROM sharding.fences f`
	before := a.text(fences)
	err := f.run("b")
	for _, text := range want {
		s.ErrorContains(err, text)
	}
	s.Equal(before, a.text(fences))

	f.cure(refusals(f.check("b")))
	a.fix(`UPDATE accounts SET name = 'mended'`)
	f.spread("b")
	s.Equal("0", a.text(`SELECT count(*)::text FROM events`))
}

func (s *Suite) TestPublishedPartitionsNeedAnIdentity() {
	f, _, _ := s.fleetOfTwo(`CREATE TABLE items (key text NOT NULL) PARTITION BY LIST (key);
		CREATE TABLE keyed PARTITION OF items (PRIMARY KEY (key)) FOR VALUES IN ('k'); CREATE TABLE rest PARTITION OF items DEFAULT;
		CREATE PUBLICATION whole FOR TABLE items WITH (publish_via_partition_root)`, items)
	problems := refusals(must(f.mover.Check(s.T().Context(), nil)))
	s.Require().Len(problems, 1)
	s.Equal(`ALTER TABLE public.rest REPLICA IDENTITY FULL;`, problems[0].SQL)
}

func (s *Suite) TestInspectTheMoversRights() {
	f, a, b := s.fleetOfTwo(auditDDL+`; ALTER TABLE items ENABLE ROW LEVEL SECURITY`, items, audit)
	a.needs("150000")
	a.exec(`CREATE ROLE inspector LOGIN; GRANT USAGE ON SCHEMA sharding TO inspector; GRANT ALL ON ALL TABLES IN SCHEMA sharding TO inspector`)
	inspect := func() []migrate.Problem {
		return refusals(must(a.with("user=inspector").store.Inspect(s.T().Context(), migrate.Inspection{Thorough: true})).Problems)
	}
	problems := inspect()
	requireProblems(s.T(), problems, "lacks SELECT, INSERT, UPDATE, DELETE", "row-level security", "cannot write as a replica")
	s.ErrorIs(problems[0].Err, postgres.ErrSettings)
	for _, p := range problems {
		a.exec(p.SQL)
	}
	a.setup(items)
	s.Empty(inspect())

	durable := must(postgres.Inspect(s.T().Context(), b.pool, postgres.Config{}, migrate.Inspection{}))
	requireProblems(s.T(), refusals(durable.Problems), "fsync is off")
	f.requireSound()
}

func (s *Suite) TestInspectBeforeSetup() {
	d := s.database(s.T(), accountsDDL+`CREATE TABLE users (id text, n serial PRIMARY KEY); CREATE TABLE days (day date);
		INSERT INTO accounts SELECT generate_series(0, 9); INSERT INTO users VALUES ('4'), ('four'), (NULL)`)
	rule := must(sharding.NewSlots(sharding.Nodes("a"), sharding.WithSlotCount(2), sharding.WithHash(sharding.Decimal)))
	found := must(postgres.Inspect(s.T().Context(), d.pool, lax, migrate.Inspection{Keyspace: rule, Owned: []int{0}, Thorough: true},
		accounts, postgres.Table{Name: "users", Key: "id"}, postgres.Table{Name: "days", Key: "day"}, reference("plans")))
	requireProblems(s.T(), found.Problems,
		`has type date`, `no table "plans"`, `"days" is not declared`,
		`slot 1: table "public"."accounts" has 5 rows whose key belongs to another node`,
		`1 rows whose key the layout cannot place, such as "four"`, `1 rows whose key is null`,
		`allows null`, `has no index that starts with its key`)
	s.Equal("0", d.text(`SELECT count(*)::text FROM pg_namespace WHERE nspname = 'sharding'`))
}

func (s *Suite) TestOrderedKeysAreJudgedAlikeBeforeAndAfterSetup() {
	d := s.database(s.T(), accountsDDL+`CREATE TABLE days (day date PRIMARY KEY); INSERT INTO accounts VALUES (-1), (9), (10);
		INSERT INTO days VALUES ('-infinity'), ('0044-03-15 BC'), ('2020-02-29'), ('12000-01-01'), ('infinity')`)
	tables := []postgres.Table{{Name: "accounts", Key: "account", Ordered: true}, {Name: "days", Key: "day", Ordered: true}}
	routed := func() []string {
		spy := &recordingKeyspace{}
		must(postgres.Inspect(s.T().Context(), d.pool, lax, migrate.Inspection{Keyspace: spy, Thorough: true}, tables...))
		return slices.Compact(slices.Sorted(slices.Values(spy.keys)))
	}
	before := routed()
	s.Subset(before, []string{keys.IntText(-1), keys.IntText(10), keys.TimeText(time.Date(2020, 2, 29, 0, 0, 0, 0, time.UTC))})
	s.Contains(fmt.Sprint(must(postgres.Inspect(s.T().Context(), d.pool, lax, migrate.Inspection{Keyspace: &recordingKeyspace{}}, accounts))), "Table.Ordered")
	d.setup(tables...)
	s.Equal(before, routed())
	s.ErrorContains(postgres.Setup(s.T().Context(), d.pool, accounts), "was set up with Ordered true")
}

type recordingKeyspace struct{ keys []string }

func (*recordingKeyspace) Scheme() string { return "ranges" }
func (*recordingKeyspace) Len() int       { return 1 }
func (r *recordingKeyspace) Slot(key string) int {
	r.keys = append(r.keys, key)
	return 0
}

func (s *Suite) TestPostgres18Features() {
	d := s.database(s.T(), ``)
	d.needs("180000")
	d.exec(`CREATE EXTENSION btree_gist; CREATE TABLE doubles (n int, key int GENERATED ALWAYS AS (n * 2) VIRTUAL);
		CREATE TABLE rooms (key int, id int, span daterange, PRIMARY KEY (id, span WITHOUT OVERLAPS), UNIQUE (key, span WITHOUT OVERLAPS));
		CREATE TABLE stays (key int, room int, span daterange,
			CONSTRAINT across FOREIGN KEY (room, PERIOD span) REFERENCES rooms, CONSTRAINT within FOREIGN KEY (key, PERIOD span) REFERENCES rooms (key, PERIOD span))`)
	s.ErrorContains(postgres.Setup(s.T().Context(), d.pool, postgres.Table{Name: "doubles", Key: "key"}), "virtual column")
	d.exec(`DROP TABLE doubles`)
	f := newFleet(d.setup(postgres.Table{Name: "rooms", Key: "key", Distinct: []string{"id"}}, postgres.Table{Name: "stays", Key: "key"}))
	requireProblems(s.T(), refusals(must(f.mover.Check(s.T().Context(), nil))), `across of table "public"."stays" is a PERIOD foreign key`)
}

type queryCounter struct{ atomic.Int32 }

func (c *queryCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.Add(1)
	return ctx
}
func (*queryCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (s *Suite) TestInspectTakesNoMoreQueriesForMoreTables() {
	ctx := s.T().Context()
	queries := func(copies int) int32 {
		var ddl string
		var tables []postgres.Table
		for n := range copies {
			ddl += strings.ReplaceAll(`CREATE TABLE r# (id serial PRIMARY KEY); CREATE TABLE u# (key text); CREATE TABLE l# (id int PRIMARY KEY);
				CREATE TABLE s# (key text, id bigserial PRIMARY KEY, up bigint REFERENCES s#, r int REFERENCES r#, l int REFERENCES l#);`, "#", fmt.Sprint(n))
			tables = append(tables, postgres.Table{Name: fmt.Sprint("s", n), Key: "key"}, reference(fmt.Sprint("r", n)))
		}
		d := s.serving(ddl, tables...)
		for n := range copies {
			d.write("k", fmt.Sprintf(`INSERT INTO s%d (key) VALUES ('k')`, n))
		}
		var counter queryCounter
		cfg := d.pool.Config()
		cfg.ConnConfig.Tracer = &counter
		pool := must(pgxpool.NewWithConfig(ctx, cfg))
		defer pool.Close()
		store := must(postgres.NewStore(ctx, pool, lax))
		must(store.Inspect(ctx, migrate.Inspection{
			Keyspace: s.layout, Thorough: true, Leaving: []migrate.Departure{{Slots: d.all().Slots, Node: "b", Store: store}},
		}))
		return counter.Load()
	}
	s.Equal(queries(1), queries(5))
}

func (s *Suite) TestASearchThatRunsOutOfTimeSaysSo() {
	const slow = `; CREATE FUNCTION slow() RETURNS boolean LANGUAGE sql AS 'SELECT pg_sleep(600) IS NULL';
		ALTER TABLE items ADD CHECK (slow()) NOT VALID`
	d := s.serving(itemsDDL, items)
	d.write("k", upsert, "k", "v")
	d.exec(slow)
	ctx, cancel := context.WithTimeout(s.T().Context(), 8*time.Second)
	defer cancel()
	found := must(d.store.Inspect(ctx, migrate.Inspection{Leaving: []migrate.Departure{{Slots: d.all().Slots, Node: "b", Store: d.store}}}))
	requireProblems(s.T(), found.Problems, "there was no time")
	s.True(found.Problems[0].Warning)
}

func (s *Suite) TestAGlanceGivesUpOnALockedTable() {
	ctx, d := s.T().Context(), s.serving(accountsDDL+plansDDL, accounts, reference("plans"))
	s.NoError(pgx.BeginFunc(ctx, d.pool, func(tx pgx.Tx) error {
		must(tx.Exec(ctx, `LOCK plans`))
		s.ErrorIs(second(d.store.Inspect(ctx, migrate.Inspection{Glance: true})), migrate.ErrBusy)
		return nil
	}))
}
