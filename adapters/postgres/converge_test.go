package postgres_test

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
)

func (d *database) dump(options ...string) string {
	return string(must(exec.Command("pg_dump", append(options, d.url)...).Output()))
}

// restore goes on after errors, as psql does for its users.
func (d *database) restore(dump string) {
	psql := exec.Command("psql", "--quiet", "--no-psqlrc", d.url)
	psql.Stdin = strings.NewReader(dump)
	require.NoError(d.t, psql.Run())
}

func (s *Suite) TestSetupAfterARestoredSchema() {
	for _, option := range []string{"--no-comments", "--exclude-schema=sharding"} {
		s.Run(option, func() {
			a, b := s.database(s.T(), accountsDDL).setup(accounts), s.database(s.T(), ``)
			f := newFleet(a, b)
			a.addAccounts(5)
			b.restore(a.dump("--schema-only", option))
			b = b.setup(accounts)
			f.spread("b")
			s.Empty(must(f.mover.Verify(s.T().Context())))
			s.Equal("5 2", b.text(`SELECT count(*) || ' ' || (SELECT count(*) FROM pg_index WHERE indrelid = 'accounts'::regclass) FROM accounts`))
			s.ErrorIs(b.tryWrite("1", `DELETE FROM accounts`), migrate.ErrWrongSlot)
		})
	}
}

func (s *Suite) TestRestoredRowsGetTheSlotsOfTheirNewLayout() {
	old, d := s.serving(accountsDDL, accounts), s.database(s.T(), ``)
	old.addAccounts(20)
	d.restore(old.dump("--exclude-schema=sharding"))
	d.layout = must(sharding.NewSlots(sharding.Nodes("a"), sharding.WithSlotCount(7)))
	d = d.setup(accounts)
	f := newFleet(d)
	s.Contains(fmt.Sprint(must(f.mover.Check(s.T().Context(), nil))), "call Store.Adopt")
	s.Require().NoError(d.store.Adopt(s.T().Context(), d.layout))
	f.requireSound()
}

func (s *Suite) TestRebuiltTableIsRefusedUntilSetupTakesIt() {
	const swap = `; DROP TABLE accounts; ALTER TABLE fresh RENAME TO accounts`
	const like = `CREATE TABLE fresh (LIKE accounts INCLUDING ALL); INSERT INTO fresh TABLE accounts`
	for name, rebuild := range map[string]string{
		"like":              like + swap,
		"as a query":        `CREATE TABLE fresh AS TABLE accounts` + swap,
		"without its slots": `CREATE TABLE fresh AS SELECT account, name FROM accounts` + swap,
	} {
		s.Run(name, func() {
			f, a, b := s.fleetOfTwo(accountsDDL, accounts)
			a.addAccounts(5)
			a.exec(rebuild)
			s.ErrorContains(f.run("b"), `"accounts" has taken the place of a sharded table`)
			if a.setup(accounts); name != "like" {
				s.Require().NoError(a.store.Adopt(s.T().Context(), s.layout))
			}
			f.spread("b")
			s.Equal("5", b.text(`SELECT count(*)::text FROM accounts`))
			s.Equal("1", a.text(`SELECT count(*)::text FROM sharding.tables`))
		})
	}
}

func (s *Suite) TestSetupMendsTriggersAndAdoptTheIndex() {
	f, a, _ := s.fleetOfTwo(accountsDDL, accounts)
	a.addAccounts(3)
	a.exec(`DROP TRIGGER sharding_old ON accounts; ALTER TABLE accounts DISABLE TRIGGER sharding_new, ALTER sharding_slot DROP DEFAULT;
		DROP INDEX accounts_sharding_slot_account_idx`)
	s.ErrorContains(f.run("b"), "needs its triggers")
	a.setup(accounts)
	s.ErrorIs(a.tryWrite("1", `DELETE FROM accounts WHERE account = 2`), migrate.ErrWrongSlot)
	a.write("7", `INSERT INTO accounts VALUES (7)`)
	requireProblems(s.T(), f.check("b"), "has lost its index")
	s.Require().NoError(a.store.Adopt(s.T().Context(), s.layout))
	s.Empty(f.check("b"))
}

func (s *Suite) TestDeclarations() {
	f, a, _ := s.fleetOfTwo(accountsDDL+`CREATE TABLE plans (id int)`, accounts, reference("plans"))
	for want, table := range map[string]postgres.Table{
		"takes no key":        {Name: "plans", Key: "id", Kind: postgres.Local},
		"cannot become local": {Name: "accounts", Kind: postgres.Local},
		"cannot be of kind":   {Name: "plans", Kind: 9},
		"has no column":       {Name: "plans"},
	} {
		s.ErrorContains(postgres.Setup(s.T().Context(), a.pool, table), want)
	}
	a.exec(`ALTER TABLE plans RENAME TO tariffs; ALTER TABLE accounts RENAME TO clients`)
	s.Empty(must(f.mover.Check(s.T().Context(), nil)), "a declaration follows its table")
}

func (s *Suite) TestAdoptAFleet() {
	const ddl = `CREATE TABLE items (key text, n serial); CREATE TABLE others (key int PRIMARY KEY);`
	ctx, others := s.T().Context(), postgres.Table{Name: "others", Key: "key"}
	rule := must(sharding.NewSlots(sharding.Nodes("a", "b"), sharding.WithSlotCount(2), sharding.WithHash(sharding.Decimal)))
	var dbs []*database
	for _, id := range []string{"a", "b"} {
		d := s.database(s.T(), ddl)
		for slot := range 2 {
			if rule.Locate(fmt.Sprint(slot)) == id {
				d.exec(fmt.Sprintf(`INSERT INTO others SELECT generate_series(%[1]d, 2500, 2); INSERT INTO items SELECT %[1]d FROM generate_series(1, 1200)`, slot))
			}
		}
		d.layout = rule
		dbs = append(dbs, d.setup(items, others))
	}
	f := newFleet(dbs...)
	a, stray := dbs[0], f.keyOn("b")
	a.exec(`INSERT INTO items SELECT $1::text FROM generate_series(1, 1100) UNION ALL VALUES ('guest'), ('-2'), (NULL)`, stray)

	s.Require().NoError(dbs[1].store.Adopt(ctx, rule))
	err := a.store.Adopt(ctx, rule)
	s.ErrorIs(err, postgres.ErrSchema)
	s.ErrorContains(err, `has 1100 rows whose key belongs to another node, such as "`+stray)
	s.ErrorContains(err, `has 2 rows whose key the layout cannot place, such as "-2", "guest"`)
	s.ErrorContains(err, `has 1 rows whose key is null`)
	s.Equal("2303 1200", a.text(`SELECT count(*) || ' ' || count(sharding_slot) FROM items`))
	s.ErrorContains(f.run("b"), "call Store.Adopt")

	a.exec(`DELETE FROM items WHERE sharding_slot IS NULL`)
	s.Require().NoError(a.store.Adopt(ctx, rule))
	f.requireSound()
}

func (s *Suite) TestAdoptOutlastsTheRolesTimeLimits() {
	d := s.serving(itemsDDL+`; INSERT INTO items VALUES ('k', 'v')`, items)
	limits := "pool_max_conns=1&statement_timeout=1500&lock_timeout=1500"
	if d.text(`SHOW server_version_num`) >= "170000" {
		limits += "&transaction_timeout=1500"
	}
	limited := d.with(limits)
	commit := d.hold("held", "v") // the index build waits for it
	done := make(chan error, 1)
	go func() { done <- limited.store.Adopt(s.T().Context(), s.layout) }()
	for d.text(`SELECT count(*)::text FROM pg_stat_activity WHERE query LIKE 'CREATE INDEX%' AND state = 'active' AND now() - query_start > '1600ms'`) == "0" {
		s.Require().Empty(done)
		time.Sleep(20 * time.Millisecond)
	}
	commit()
	s.NoError(<-done)
	s.Equal("1500ms", limited.text(`SHOW statement_timeout`))
}

func TestAutovacuumStarvesNeitherSetupNorAdopt(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t, "fsync=off", "autovacuum_naptime=1", "deadlock_timeout=300ms")
	d := &database{t: t, url: server.PostgresURL("postgres"), layout: must(sharding.NewSlots(sharding.Nodes("a")))}
	d.pool = connect(t, d.url)
	d.exec(itemsDDL + ` WITH (fillfactor = 10, autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
		INSERT INTO items SELECT i, repeat('v', 500) FROM generate_series(1, 3000) i`)
	whileVacuuming := func(fn func(context.Context) error) {
		for d.text(`SELECT count(*)::text FROM pg_locks WHERE relation = 'items'::regclass AND mode = 'ShareUpdateExclusiveLock'`) == "0" {
			time.Sleep(20 * time.Millisecond)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // the vacuum would take several
		defer cancel()
		require.NoError(t, fn(ctx))
	}
	whileVacuuming(func(ctx context.Context) error { return postgres.Setup(ctx, d.pool, items) })
	d = d.with("")
	d.advance(1, migrate.Serving)
	d.exec(`CREATE INDEX ON items (sharding_slot, (key::text COLLATE "C"))`) // or Adopt's own build would displace the vacuum
	whileVacuuming(func(ctx context.Context) error { return d.store.Adopt(ctx, d.layout) })
}

func (s *Suite) TestTeardownLeavesWhatSetupFound() {
	ctx, d := s.T().Context(), s.database(s.T(), partitionedDDL+accountsDDL+`CREATE TABLE plans (id int); INSERT INTO items VALUES ('k', 'v')`)
	withoutKeys := func(dump string) string { return restrictions.ReplaceAllString(dump, "") }
	before := withoutKeys(d.dump())
	d = d.setup(items, postgres.Table{Name: "accounts", Key: "account", Ordered: true}, reference("plans"))
	d.advance(1, migrate.Serving)
	s.Require().NoError(d.store.Adopt(ctx, s.layout))

	d.advance(2, migrate.Tracking)
	s.ErrorIs(postgres.Teardown(ctx, d.pool), migrate.ErrBusy)
	d.advance(2, migrate.Gone)
	s.ErrorContains(postgres.Teardown(ctx, d.pool), "rows to purge")
	d.advance(3, migrate.Serving)
	d.exec(`CREATE VIEW mine AS TABLE sharding.fences`)
	s.ErrorContains(postgres.Teardown(ctx, d.pool), "view mine depends on")
	d.exec(`DROP VIEW mine`)

	s.Require().NoError(postgres.Teardown(ctx, d.pool))
	s.Require().NoError(postgres.Teardown(ctx, d.pool))
	s.Equal(before, withoutKeys(d.dump()))
	s.Error(d.tryWrite("k", upsert, "k", "w"))
}

var restrictions = regexp.MustCompile(`\\(un)?restrict \w+`)
