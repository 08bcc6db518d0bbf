package postgres_test

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// restore opens a fixture: the dumps of two nodes, and their topology, as a mover left
// them when it died with one move committed and another about to freeze.
func (s *Suite) restore(fixture string) *pair {
	read := func(name string) []byte { return must(os.ReadFile(filepath.Join("testdata", fixture, name))) }
	open := func(name string) *database {
		d := s.database(s.T(), string(read(name)))
		d.pool.Reset() // the dump changed its session's settings
		return d.lazy()
	}
	p := &pair{t: s.T(), a: open("a.sql"), b: open("b.sql"), hooks: map[moment]func(){}}
	p.cfg.FreezeTimeout = patience
	path := filepath.Join(s.T().TempDir(), "topology.json")
	s.Require().NoError(os.WriteFile(path, read("topology.json"), 0o600))
	p.topo = must(topology.NewFile(path, topology.FileConfig{}))
	return p
}

func (p *pair) adopt() {
	table := must(must(p.topo.Load(p.t.Context())).Table())
	for _, d := range []*database{p.a, p.b} {
		require.NoError(p.t, d.store.Adopt(p.t.Context(), table))
	}
}

func (s *Suite) TestHalfFinishedMovesOpenAndFinish() {
	ctx := s.T().Context()
	for _, fixture := range []string{"format1-midmove", "format2-midmove"} {
		s.Run(fixture, func() {
			p := s.restore(fixture)
			s.Require().NoError(p.mover().Upgrade(ctx))
			client := p.client()
			addLines := func() {
				for user := range 12 {
					s.Require().NoError(client.Do(ctx, fmt.Sprint(user), func(tx *postgres.Tx) error {
						_, err := tx.Exec(ctx, `INSERT INTO lines VALUES ($1, $1, 'new')`, user)
						return err
					}))
				}
			}
			addLines()
			s.ErrorIs(p.move(), postgres.ErrSchema)
			s.Equal("0", p.a.text(`SELECT count(*)::text FROM lines JOIN users ON id = buyer WHERE lines.sharding_slot <> users.sharding_slot`))
			p.adopt()
			s.Require().NoError(p.at(beforeFreeze, addLines).move())
			s.Equal("0 0 0", p.a.text(shopCounts))
			s.Equal("12 12 36", p.b.text(shopCounts))
			s.Equal("5", p.b.text(`SELECT count(*)::text FROM lines WHERE note = 'marked'`))
			const objects = `SELECT string_agg(name, ' ' ORDER BY name) FROM (
				SELECT concat(attrelid::regclass, '.', attname) FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
				WHERE relkind = 'r' AND attnum > 0 AND NOT attisdropped AND relnamespace::regnamespace::text IN ('public', 'sharding')
				UNION SELECT concat(oid::regprocedure, md5(prosrc)) FROM pg_proc WHERE pronamespace = 'sharding'::regnamespace
				UNION SELECT tgname FROM pg_trigger WHERE NOT tgisinternal) objects (name)`
			s.Equal(s.serving(shopDDL, shop...).text(objects), p.b.text(objects), "it ends as a new database begins")
		})
	}
}

func (s *Suite) TestAnUpgradeKeepsAMoversRights() {
	ctx, p := s.T().Context(), s.restore("format1-midmove")
	_, mover := p.a.roles("older", "users, orders, lines", p.b)
	s.Require().NoError(p.mover().Upgrade(ctx))
	p.adopt()

	p.a, p.b = p.a.with("user="+mover), p.b.with("user="+mover)
	s.Require().NoError(p.move(), "with the rights that the first release needed")
	s.Equal("12 12 12", p.b.text(shopCounts))

	p.b.exec(`UPDATE sharding.store SET version = 4`)
	s.ErrorIs(second(postgres.NewStore(ctx, p.b.pool, lax)), postgres.ErrFormat)
}

// The fixture is a dump of a database that the first release left in mid-move.
func (s *Suite) TestFormat1IsRefusedUntilItIsUpgraded() {
	d := s.database(s.T(), string(must(os.ReadFile("testdata/format1.sql"))))
	d.pool.Reset() // the dump changed its session's settings
	ctx := s.T().Context()
	s.ErrorIs(second(postgres.NewStore(ctx, d.pool, lax)), migrate.ErrNeedsUpgrade)
	s.ErrorIs(postgres.Setup(ctx, d.pool, items), migrate.ErrNeedsUpgrade)
	s.ErrorContains(postgres.Teardown(ctx, d.pool), "shardctl upgrade")
	d = d.lazy()
	for range 2 {
		s.Require().NoError(d.store.Upgrade(ctx))
	}
	fences := must(d.store.Fences(s.T().Context(), s.layout))
	s.Equal(migrate.Fence{Epoch: 2, State: migrate.Tracking}, fences[15])
	d.write("new", upsert, "new", "v")
	_, keys := d.marks(2)
	s.ElementsMatch([]string{"marked", "new"}, keys)

	d.advance(2, migrate.Serving)
	s.Require().NoError(d.store.Adopt(ctx, s.layout))
	d.exec(`UPDATE sharding.fences SET epoch = 1`) // moveTo starts a new topology
	target := s.database(s.T(), itemsDDL).setup(tagged)
	s.NoError(d.moveTo(target, nil))
	s.Equal("3", target.text(count))

	d.exec(`UPDATE sharding.store SET version = 4`)
	s.ErrorIs(second(postgres.NewStore(s.T().Context(), d.pool, lax)), postgres.ErrFormat)
	s.ErrorIs(postgres.Setup(s.T().Context(), d.pool, items), postgres.ErrFormat)
}

// lazy opens the store without looking at the database, as an upgrade must.
func (d *database) lazy() *database {
	opened := *d
	opened.store = must(postgres.NewStore(d.t.Context(), d.pool, postgres.Config{SkipDurabilityCheck: true, Lazy: true}))
	return &opened
}
