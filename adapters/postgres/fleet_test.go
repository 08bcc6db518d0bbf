package postgres_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// A fleet is a mover and its databases, which are the nodes "a", "b" and so on.
type fleet struct {
	t     *testing.T
	dbs   map[string]*database
	topo  topology.Store
	mover *migrate.Mover
	// meanwhile, if not nil, is called with each report of a move's progress.
	meanwhile func(migrate.Progress)
}

// newFleet starts with the first database's layout.
func newFleet(dbs ...*database) *fleet {
	f := &fleet{t: dbs[0].t, dbs: map[string]*database{}, topo: topology.NewMemory()}
	f.t.Helper()
	for i, d := range dbs {
		f.dbs[string(rune('a'+i))] = d
	}
	open := func(node sharding.Node) (*postgres.Store, error) {
		return postgres.NewStore(f.t.Context(), f.dbs[node.ID].pool, lax)
	}
	f.mover = must(migrate.NewMover(f.topo, open, migrate.Config{Progress: func(p migrate.Progress) {
		if f.meanwhile != nil {
			f.meanwhile(p)
		}
	}}))
	require.NoError(f.t, f.mover.Init(f.t.Context(), dbs[0].layout))
	return f
}

// fleetOfTwo returns databases that are set up alike, the first with every slot.
func (s *Suite) fleetOfTwo(ddl string, tables ...postgres.Table) (f *fleet, a, b *database) {
	a, b = s.database(s.T(), ddl).setup(tables...), s.database(s.T(), ddl).setup(tables...)
	return newFleet(a, b), a, b
}

func (f *fleet) layout() *sharding.Slots {
	return must(f.topo.Load(f.t.Context())).Layout.(*sharding.Slots)
}

func (f *fleet) plan(ids ...string) *sharding.Plan {
	return must(f.layout().Rebalance(sharding.Nodes(ids...)))
}

func (f *fleet) run(ids ...string) error { return f.mover.Run(f.t.Context(), f.plan(ids...)) }

func (f *fleet) spread(ids ...string) {
	f.t.Helper()
	require.NoError(f.t, f.run(ids...))
}

func (f *fleet) check(ids ...string) []migrate.Problem {
	return must(f.mover.Check(f.t.Context(), f.plan(ids...)))
}

func (f *fleet) requireSound() {
	f.t.Helper()
	require.Empty(f.t, refusals(must(f.mover.Verify(f.t.Context()))))
}

func (f *fleet) owner(key string) *database { return f.dbs[f.layout().Locate(key)] }

// keyOn returns a number that a node owns.
func (f *fleet) keyOn(id string) string {
	for n := 1; ; n++ {
		if key := fmt.Sprint(n); f.layout().Locate(key) == id {
			return key
		}
	}
}

func (f *fleet) prepare(id string) error {
	return postgres.PrepareNodes(f.t.Context(), f.mover, f.dsn, sharding.Node{ID: id})
}

func (f *fleet) checkNew(id string) error {
	return postgres.CheckNewNodes(f.t.Context(), f.mover, f.dsn, sharding.Node{ID: id})
}

func (f *fleet) dsn(node sharding.Node) string { return f.dbs[node.ID].url }

// cure runs the SQL of each problem that has any.
func (f *fleet) cure(problems []migrate.Problem) {
	f.t.Helper()
	for _, p := range problems {
		f.dbs[p.Node].exec(p.SQL)
	}
}

func refusals(problems []migrate.Problem) []migrate.Problem {
	return slices.DeleteFunc(slices.Clone(problems), func(p migrate.Problem) bool { return p.Warning })
}

// requireProblems wants a problem for each text, which contains it, and no other.
func requireProblems(t *testing.T, problems []migrate.Problem, texts ...string) {
	t.Helper()
	for _, text := range texts {
		require.True(t, slices.ContainsFunc(problems, func(p migrate.Problem) bool { return strings.Contains(p.String(), text) }), "no %s in %q", text, problems)
	}
	require.Len(t, problems, len(texts), "%q", problems)
}

func reference(name string) postgres.Table {
	return postgres.Table{Name: name, Kind: postgres.Reference}
}

func (d *database) needs(version string) {
	if d.text(`SHOW server_version_num`) < version {
		d.t.Skip("needs server version " + version)
	}
}
