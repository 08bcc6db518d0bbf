package postgres_test

import (
	"fmt"
	"os"
	"path/filepath"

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
			s.Require().NoError(p.at(beforeFreeze, addLines).move())
			s.Equal("0 0 0", p.a.text(shopCounts))
			s.Equal("12 12 24", p.b.text(shopCounts))
			s.Equal("5", p.b.text(`SELECT count(*)::text FROM lines WHERE note = 'marked'`))
			s.Equal("2", p.b.text(`SELECT format::text FROM sharding.store`))
		})
	}
}

func (s *Suite) TestAnUpgradeKeepsAMoversRights() {
	ctx, p := s.T().Context(), s.restore("format1-midmove")
	_, mover := p.a.roles("older", "users, orders, lines", p.b)
	s.Require().NoError(p.mover().Upgrade(ctx))
	s.Equal("8", p.a.text(`SELECT count(scheme)::text FROM sharding.fences WHERE state = 'serving'`), "for the quick guard")

	p.a, p.b = p.a.with("user="+mover), p.b.with("user="+mover)
	s.Require().NoError(p.move(), "with the rights that the first release needed")
	s.Equal("12 12 12", p.b.text(shopCounts))

	p.b.exec(`UPDATE sharding.store SET format = 3`)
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
	d.exec(`UPDATE sharding.fences SET epoch = 1`) // moveTo starts a new topology
	target := s.database(s.T(), itemsDDL).setup(items)
	s.NoError(d.moveTo(target, nil))
	s.Equal("3", target.text(count))

	d.exec(`UPDATE sharding.store SET format = 3`)
	s.ErrorIs(second(postgres.NewStore(s.T().Context(), d.pool, lax)), postgres.ErrFormat)
	s.ErrorIs(postgres.Setup(s.T().Context(), d.pool, items), postgres.ErrFormat)
}

// lazy opens the store without looking at the database, as an upgrade must.
func (d *database) lazy() *database {
	opened := *d
	opened.store = must(postgres.NewStore(d.t.Context(), d.pool, postgres.Config{SkipDurabilityCheck: true, Lazy: true}))
	return &opened
}
