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
			b.write("1", `DELETE FROM accounts`)
			s.Equal("4", b.text(`SELECT count(*)::text FROM accounts`))
		})
	}
}

func (s *Suite) TestRestoredRowsAreAdoptedUnderTheirNewLayout() {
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

func (s *Suite) TestSetupMendsTheGuard() {
	f, a, _ := s.fleetOfTwo(accountsDDL, accounts)
	a.addAccounts(3)
	for _, damage := range []string{
		`DROP TRIGGER sharding_delete ON accounts`, `ALTER TABLE accounts DISABLE TRIGGER sharding_strict`,
		`DROP POLICY sharding_key ON accounts`, `ALTER TABLE accounts DISABLE ROW LEVEL SECURITY`,
	} {
		a.exec(damage)
		s.ErrorContains(f.run("b"), "has lost its guard", damage)
		a.setup(accounts)
		s.Empty(f.check("b"), damage)
		s.Equal("1", a.read("1", `SELECT count(*)::text FROM accounts`), damage)
	}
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
	whileVacuuming(func(ctx context.Context) error { return d.store.Adopt(ctx, d.layout) })
}

func (s *Suite) TestTeardownLeavesWhatSetupFound() {
	ctx, d := s.T().Context(), s.database(s.T(), partitionedDDL+accountsDDL+`CREATE TABLE plans (id int); CREATE TABLE other (); INSERT INTO items VALUES ('k', 'v')`)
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
