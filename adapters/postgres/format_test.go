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
		return d.with("")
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
	for name, c := range map[string]struct {
		fixture string
		before  func(*database)
	}{
		"as the first release left it": {"format1-midmove", func(*database) {}},
		"set up again":                 {"format1-midmove", func(d *database) { d.setup(shop...) }},
		"upgraded":                     {"format1-midmove", func(d *database) { s.Require().NoError(d.with("").store.Upgrade(ctx)) }},
		"format 2":                     {"format2-midmove", func(*database) {}},
	} {
		s.Run(name, func() {
			p := s.restore(c.fixture)
			c.before(p.a)
			c.before(p.b)
			copying := migrate.Scope{Keyspace: s.layout, Slots: p.a.all().Slots[8:]}
			epoch := must(p.a.store.Fences(ctx, s.layout))[8].Epoch
			s.Len(must(p.a.store.Marks(ctx, copying, epoch, 100)), 5)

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

func (s *Suite) TestUpgradeUnderLoad() {
	ctx, p := s.T().Context(), s.restore("format1-midmove")
	_, mover := p.a.roles("older", "users, orders, lines", p.b)
	user := 0
	for s.layout.Slot(fmt.Sprint(user)) < 8 {
		user++
	}
	upgraded := make(chan error, 1)
	go func() { upgraded <- p.mover().Upgrade(ctx) }()
	written := 0
	for ; len(upgraded) == 0; written++ {
		p.a.write(fmt.Sprint(user), `INSERT INTO lines VALUES ($1, $1, 'new')`, user)
	}
	s.Require().NoError(<-upgraded)
	s.Equal("8", p.a.text(`SELECT count(scheme)::text FROM sharding.fences WHERE state = 'serving'`), "for the quick guard")

	p.a, p.b = p.a.with("user="+mover), p.b.with("user="+mover)
	s.Require().NoError(p.move(), "with the rights that the first release needed")
	s.Equal(fmt.Sprint("12 12 ", 12+written), p.b.text(shopCounts))

	p.b.exec(`UPDATE sharding.store SET format = 3`)
	s.ErrorIs(second(postgres.NewStore(ctx, p.b.pool, lax)), postgres.ErrFormat)
}
