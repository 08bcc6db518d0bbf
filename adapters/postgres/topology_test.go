package postgres_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
	"github.com/sharding/sharding/topology/topologytest"
)

func openTopology(t testing.TB, url string, cfg shardsql.TopologyConfig) *shardsql.Topology {
	cfg.PollInterval, cfg.Timeout = 5*time.Millisecond, time.Minute
	store := must(postgres.OpenTopology(url, cfg))
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func (s *Suite) TestTopologyConformance() {
	name, pool := newSQLDatabase(s.T(), s.server, ``)
	for route, url := range map[string]string{
		"serializable":                s.server.PostgresURL(name) + "&default_transaction_isolation=serializable",
		"behind a transaction pooler": s.server.PgBouncer(s.T(), "transaction", 2).PostgresURL(name),
	} {
		s.T().Run(route, func(t *testing.T) {
			topologytest.Run(t, func(t *testing.T, opts ...sharding.Option) topology.Store {
				must(pool.Exec(t.Context(), `DROP SCHEMA IF EXISTS sharding_catalog CASCADE`))
				return openTopology(t, url, shardsql.TopologyConfig{Options: opts})
			})
		})
	}
}

func (s *Suite) TestClustersShareATopologyTable() {
	name, pool := newSQLDatabase(s.T(), s.server, ``)
	var rivals errgroup.Group
	var stores []*shardsql.Topology
	for i := range 4 {
		store := openTopology(s.T(), s.server.PostgresURL(name), shardsql.TopologyConfig{Cluster: fmt.Sprint("it's ", i)})
		stores = append(stores, store)
		rivals.Go(func() error {
			return store.CompareAndSwap(s.T().Context(), topologytest.Document(s.T(), 1, fmt.Sprint(i)))
		})
	}
	s.Require().NoError(rivals.Wait(), "all create the table at once")
	for i, store := range stores {
		s.Equal(fmt.Sprint(i), must(store.Load(s.T().Context())).Layout.Nodes()[0].ID)
	}

	next := topologytest.Watch(s.T(), stores[0])
	s.EqualValues(1, must(next()))
	must(pool.Exec(s.T().Context(), `UPDATE sharding_catalog.topology SET data = (SELECT data FROM sharding_catalog.topology WHERE cluster = 'it''s 1' AND name = '') WHERE name = ''`))
	_, err := next()
	s.ErrorIs(err, topology.ErrRewound)
}

func (s *Suite) TestTheTopologyMayLiveInANode() {
	ctx := s.T().Context()
	c := prepareSQLCluster(s.T(), s.server, 2, itemsDDL, items)
	c.use(openTopology(s.T(), c.dsn(c.nodes[0]), shardsql.TopologyConfig{}))
	s.Require().NoError(c.mover.Init(ctx, must(sharding.NewSlots(c.nodes[:1], sharding.WithSlotCount(16)))))
	s.Require().NoError(postgres.Setup(ctx, c.pools["a"], items))
	db := c.open(postgres.DBConfig{})
	must(db.ExecContext(c.as("k"), upsert, "k", "v"))
	c.spread(c.nodes[1])
	s.Equal("v", must(scalar[string](c.as("k"), db, `SELECT value FROM items`)))
	s.Equal(migrate.Serving, must(c.stores["b"].Fences(ctx, c.layout()))[0].State)
}

func (s *Suite) TestABadTopologyConfigIsRefused() {
	url := s.server.PostgresURL("postgres")
	for _, cfg := range []shardsql.TopologyConfig{{Timeout: -1}, {Cluster: "a\x00"}, {Cluster: fmt.Sprintf("%201s", "")}} {
		_, err := postgres.OpenTopology(url, cfg)
		s.ErrorIs(err, topology.ErrInvalid)
	}
	_, err := postgres.OpenTopology("postgres://app:secret@127.0.0.1:port/db", shardsql.TopologyConfig{})
	s.ErrorIs(err, topology.ErrInvalid)
	s.NotContains(err.Error(), "secret")
}

func (s *Suite) TestTheFirstTopologyTableOpens() {
	ctx := s.T().Context()
	name, _ := newSQLDatabase(s.T(), s.server, string(must(os.ReadFile("testdata/topology1.sql"))))
	store := openTopology(s.T(), s.server.PostgresURL(name), shardsql.TopologyConfig{})
	s.Equal(s.layout.Fingerprint(), must(store.Load(ctx)).Layout.Fingerprint())
	note, version, err := store.Note(ctx, "plan")
	s.Equal([]any{[]byte{0, 255}, uint64(2), nil}, []any{note, version, err})
	topologytest.Swap(s.T(), store, 4)
}
