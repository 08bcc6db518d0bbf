package livetest

import (
	"cmp"
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

var (
	fleetFrom = flag.Int("fleetfrom", 101, "the databases of the MySQL fleet that is adopted")
	fleetTo   = flag.Int("fleetto", 1000, "the databases that it grows to")
	fleetVia  = flag.Int("fleetvia", 100, "the databases that it has on the way, or 0 to go straight there, which takes nine times the moves")
	fleetSQL  = flag.Bool("fleetsql", false, "keep its topology in a table, which takes a core of its own, and not in memory")
)

// A mysqlCluster is nodes whose address is their data source name.
type mysqlCluster struct {
	tb    testing.TB
	topo  topology.Store
	mover *migrate.Mover
}

func newMySQLCluster(tb testing.TB, topo topology.Store, layout sharding.Rebalancer, cfg migrate.Config, store mysql.Config) mysqlCluster {
	open := mysql.Opener(addressOf, store)
	c := mysqlCluster{tb: tb, topo: topo, mover: sure(migrate.NewMover(topo, func(node sharding.Node) (*mysql.Store, error) {
		s, err := open(node)
		if err == nil {
			tb.Cleanup(s.Close)
		}
		return s, err
	}, cfg))}
	require.NoError(tb, c.mover.InitLayout(tb.Context(), layout))
	return c
}

func addressOf(node sharding.Node) string { return node.Addr }

func (c mysqlCluster) open() *sql.DB {
	db := sure(mysql.OpenDB(c.tb.Context(), c.topo, mysql.DBConfig{DSN: addressOf}))
	c.tb.Cleanup(func() { require.NoError(c.tb, db.Close()) })
	return db
}

// steadily starts a write at each interval while job runs, whether or not earlier
// ones have ended. None may fail.
func steadily(tb testing.TB, interval time.Duration, write func(i int) error, job func()) (samples []sample) {
	running, stop := context.WithCancel(tb.Context())
	defer stop()
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(32) // a write that starts late is timed from when it was due
	group.Go(func() error {
		for i, due := 0, time.Now(); running.Err() == nil; i, due = i+1, due.Add(interval) {
			time.Sleep(time.Until(due))
			group.Go(func() error {
				err := write(i)
				mu.Lock()
				defer mu.Unlock()
				samples = append(samples, sample{start: due, end: time.Now()})
				return err
			})
		}
		return nil
	})
	job()
	stop()
	require.NoError(tb, group.Wait())
	return samples
}

func TestMySQLFleet(t *testing.T) {
	for name, start := range mysqlFlavours {
		t.Run(name, func(t *testing.T) { growFleet(t, []int{3, 2, 5}, true, start(t, mysqlVolatile...)) })
	}
}

// BenchmarkMySQLFleet makes a move for each pair of an old database and a new one.
func BenchmarkMySQLFleet(b *testing.B) {
	for name, start := range mysqlFlavours {
		b.Run(name, func(b *testing.B) {
			if b.N > 1 {
				b.Skip("run with -benchtime 1x")
			}
			hosts := make([]*testserver.Server, 3+(*fleetTo-*fleetFrom)/100)
			for i := range hosts {
				hosts[i] = start(b, append([]string{"--table-definition-cache=4000", "--table-open-cache=4000"}, mysqlVolatile...)...)
			}
			took, writes := growFleet(b, slices.Compact([]int{*fleetFrom, cmp.Or(*fleetVia, *fleetTo), *fleetTo}), *fleetSQL, hosts...)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took.Seconds(), "move-s")
			b.ReportMetric(float64(len(writes)), "writes")
			b.ReportMetric(percentile(writes, 99), "p99-ms")
			b.ReportMetric(percentile(writes, 100), "max-ms")
		})
	}
}

// growFleet adopts databases that were sharded by id % sizes[0], and takes them through
// the other sizes under writes. The old ones are on the first three hosts, and the new ones on any others.
func growFleet(tb testing.TB, sizes []int, sqlTopology bool, hosts ...*testserver.Server) (took time.Duration, writes []sample) {
	const ddl = `CREATE TABLE users (id bigint PRIMARY KEY, visits int NOT NULL);
		CREATE TABLE visits (id bigint AUTO_INCREMENT PRIMARY KEY, user bigint NOT NULL, FOREIGN KEY (user) REFERENCES users (id));`
	from, to := sizes[0], sizes[len(sizes)-1]
	ctx, users := tb.Context(), 2*from*to
	nodes := make([]sharding.Node, to)
	for i := range nodes {
		name, host := fmt.Sprintf("db%04d", i), hosts[i%min(3, len(hosts))]
		if i >= from && len(hosts) > 3 {
			host = hosts[3+i%(len(hosts)-3)]
		}
		nodes[i] = sharding.Node{ID: name, Addr: host.MySQLDSN(name) + "?interpolateParams=true&multiStatements=true"}
		if i < from {
			rows := fmt.Sprintf(`INSERT INTO users VALUES (%d, 0)`, i)
			for id := i + from; id < users; id += from {
				rows += fmt.Sprintf(`, (%d, 0)`, id)
			}
			mysqlDatabase(tb, host, name, ddl+rows)
			require.NoError(tb, mysql.Setup(ctx, plainMySQL(tb, nodes[i].Addr), mysql.Table{Name: "users", Key: "id"}, mysql.Table{Name: "visits", Key: "user"}))
		}
	}
	modulo := func(n int) *sharding.Slots {
		return sure(sure(sharding.NewHashMod(nodes[:n], sharding.WithHash(sharding.Decimal))).ToSlots(n))
	}
	var topo topology.Store = topology.NewMemory()
	if sqlTopology {
		table := sure(mysql.OpenTopology(mysqlDatabase(tb, hosts[0], "catalog", "DO 1"), shardsql.TopologyConfig{}))
		tb.Cleanup(func() { require.NoError(tb, table.Close()) })
		topo = table
	}
	reported := time.Now()
	c := newMySQLCluster(tb, topo, modulo(from), migrate.Config{
		Concurrency: 8, FreezeTimeout: time.Minute, CallTimeout: time.Minute,
		Progress: func(p migrate.Progress) {
			if time.Since(reported) > time.Minute {
				reported = time.Now()
				tb.Logf("%d of %d slots after %v", p.Slots, p.TotalSlots, p.Elapsed.Round(time.Second))
			}
		},
	}, mysql.Config{SkipDurabilityCheck: true, MaxServerConns: 100})
	require.NoError(tb, mysql.InterleaveIDs(ctx, c.mover))
	db := c.open()
	writes = steadily(tb, 20*time.Millisecond, func(int) error {
		id := rand.IntN(users)
		_, err := db.ExecContext(shardsql.WithKey(ctx, strconv.Itoa(id)), `UPDATE users SET visits = visits + 1 WHERE id = ?; INSERT INTO visits (user) VALUES (?)`, id, id)
		return err
	}, func() {
		for _, node := range nodes[:from] {
			require.NoError(tb, sure(mysql.NewStore(ctx, plainMySQL(tb, node.Addr), mysql.Config{SkipDurabilityCheck: true})).Adopt(ctx, modulo(from)))
		}
		require.NoError(tb, mysql.PrepareNodes(ctx, c.mover, addressOf, nodes[from:]...))
		start := time.Now()
		for i, size := range sizes[1:] {
			require.NoError(tb, c.mover.Run(ctx, sure(sharding.Diff(modulo(sizes[i]), modulo(size)))))
		}
		took = time.Since(start)
	})

	var totals [3]int
	for i, node := range nodes {
		var held, strays, counted, logged int
		require.NoError(tb, plainMySQL(tb, node.Addr).QueryRow(`SELECT count(*), sum(id % ? <> ?), sum(visits), (SELECT count(*) FROM visits) FROM users`, to, i).
			Scan(&held, &strays, &counted, &logged))
		require.Zero(tb, strays, node.ID)
		totals = [3]int{totals[0] + held, totals[1] + counted, totals[2] + logged}
	}
	require.Equal(tb, [3]int{users, len(writes), len(writes)}, totals)
	return took, writes
}
