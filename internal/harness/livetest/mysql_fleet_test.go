package livetest

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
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
)

// A mysqlCluster is nodes whose address is their data source name.
type mysqlCluster struct {
	tb    testing.TB
	topo  topology.Store
	mover *migrate.Mover
}

func newMySQLCluster(tb testing.TB, layout sharding.Rebalancer, cfg migrate.Config, durable bool) mysqlCluster {
	c := mysqlCluster{tb: tb, topo: topology.NewMemory()}
	c.mover = sure(migrate.NewMover(c.topo, func(node sharding.Node) (*mysql.Store, error) {
		return mysql.NewStore(tb.Context(), plainMySQL(tb, node.Addr), mysql.Config{SkipDurabilityCheck: !durable, Lazy: true})
	}, cfg))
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
		t.Run(name, func(t *testing.T) { growFleet(t, 3, 5, start(t, mysqlVolatile...)) })
	}
}

// BenchmarkMySQLFleet makes a move for each pair of an old database and a new one.
func BenchmarkMySQLFleet(b *testing.B) {
	for name, start := range mysqlFlavours {
		b.Run(name, func(b *testing.B) {
			options := append([]string{"--table-definition-cache=20000", "--table-open-cache=8000"}, mysqlVolatile...)
			took, writes := growFleet(b, *fleetFrom, *fleetTo, start(b, options...), start(b, options...), start(b, options...))
			b.ReportMetric(took.Seconds(), "move-s")
			b.ReportMetric(float64(len(writes)), "writes")
			b.ReportMetric(percentile(writes, 100), "max-ms")
		})
	}
}

// growFleet adopts databases that were sharded by id % from, and makes that id % to, under writes.
func growFleet(tb testing.TB, from, to int, hosts ...*testserver.Server) (took time.Duration, writes []sample) {
	const ddl = `CREATE TABLE users (id bigint PRIMARY KEY, visits int NOT NULL);
		CREATE TABLE visits (id bigint AUTO_INCREMENT PRIMARY KEY, user bigint NOT NULL, FOREIGN KEY (user) REFERENCES users (id));`
	ctx, users := tb.Context(), 2*from*to
	nodes := make([]sharding.Node, to)
	for i := range nodes {
		name := fmt.Sprintf("db%04d", i)
		nodes[i] = sharding.Node{ID: name, Addr: hosts[i%len(hosts)].MySQLDSN(name) + "?interpolateParams=true&multiStatements=true"}
		if i < from {
			rows := fmt.Sprintf(`INSERT INTO users VALUES (%d, 0)`, i)
			for id := i + from; id < users; id += from {
				rows += fmt.Sprintf(`, (%d, 0)`, id)
			}
			mysqlDatabase(tb, hosts[i%len(hosts)], name, ddl+rows)
			require.NoError(tb, mysql.Setup(ctx, plainMySQL(tb, nodes[i].Addr), mysql.Table{Name: "users", Key: "id"}, mysql.Table{Name: "visits", Key: "user"}))
		}
	}
	modulo := func(n int) *sharding.Slots {
		return sure(sure(sharding.NewHashMod(nodes[:n], sharding.WithHash(sharding.Decimal))).ToSlots(n))
	}
	c := newMySQLCluster(tb, modulo(from), migrate.Config{Concurrency: 4, FreezeTimeout: time.Minute, CallTimeout: time.Minute}, false)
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
		for _, node := range nodes[from:] {
			require.NoError(tb, mysql.PrepareNode(ctx, c.mover, node, addressOf))
		}
		start := time.Now()
		require.NoError(tb, c.mover.Run(ctx, sure(sharding.Diff(modulo(from), modulo(to)))))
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
