package livetest

import (
	"cmp"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

var mysqlRows = flag.Int("myrows", benchRows, "the rows of a MySQL scenario")

// BenchmarkMySQL uses durable servers with a binary log, as MySQL's are by default.
func BenchmarkMySQL(b *testing.B) {
	for name, start := range mysqlFlavours {
		b.Run(name, func(b *testing.B) {
			for scenario, run := range map[string]func(*mysqlPair){"tenant": (*mysqlPair).tenant, "copy": (*mysqlPair).copy, "guard": (*mysqlPair).guard} {
				b.Run(scenario, func(b *testing.B) { run(newMySQLPair(b, name, start)) })
			}
		})
	}
}

// A mysqlPair is two servers, of which the first has one tenant's events.
type mysqlPair struct {
	mysqlCluster
	b       *testing.B
	flavour string
	servers [2]*testserver.Server
	nodes   []sharding.Node
	layout  *sharding.Slots
	copied  time.Time // when the last batch of the first copy arrived
}

const (
	mysqlEvents = `CREATE TABLE events (tenant bigint NOT NULL, id bigint PRIMARY KEY, hits int NOT NULL, body text, KEY (tenant))`
	tenantKey   = "7"
)

func newMySQLPair(b *testing.B, flavour string, start mysqlFlavour) *mysqlPair {
	if b.N > 1 {
		b.Skip("run with -benchtime 1x")
	}
	b.ReportMetric(0, "ns/op")
	p := &mysqlPair{b: b, flavour: flavour}
	for i := range p.servers {
		p.servers[i] = start(b, "--log-bin=log", "--binlog-format=ROW", "--sync-binlog=1", "--innodb-buffer-pool-size=1G",
			map[string]string{"MariaDB": "--innodb-log-file-size=1G", "MySQL": "--innodb-redo-log-capacity=1G"}[flavour])
		p.nodes = append(p.nodes, sharding.Node{ID: fmt.Sprint("n", i+1), Addr: mysqlDatabase(b, p.servers[i], "shop", mysqlEvents)})
		require.NoError(b, mysql.Setup(b.Context(), plainMySQL(b, p.nodes[i].Addr), mysql.Table{Name: "events", Key: "tenant", Distinct: []string{"id"}}))
	}
	p.layout = sure(sharding.NewSlots(p.nodes[:1]))
	p.mysqlCluster = newMySQLCluster(b, topology.NewMemory(), p.layout, migrate.Config{CallTimeout: time.Minute, Progress: func(progress migrate.Progress) {
		if p.copied.IsZero() && progress.Rows >= int64(*mysqlRows) {
			p.copied = time.Now()
		}
	}}, mysql.Config{})
	db := plainMySQL(b, p.nodes[0].Addr)
	var values []string
	for id := range *mysqlRows {
		if values = append(values, fmt.Sprintf("(%s,%d,0,'%s')", tenantKey, id, benchValue(strconv.Itoa(id)))); len(values) == 5000 || id == *mysqlRows-1 {
			sure(db.Exec(`INSERT INTO events VALUES ` + strings.Join(values, ",")))
			values = values[:0]
		}
	}
	sure(db.Exec(`ANALYZE TABLE events`))
	for _, node := range p.nodes {
		require.NoError(b, sure(mysql.NewStore(b.Context(), plainMySQL(b, node.Addr), mysql.Config{})).Adopt(b.Context(), p.layout))
	}
	return p
}

func (p *mysqlPair) move() (start time.Time, took float64) {
	// One move, so that its time is not that of the slots which are empty.
	slot := p.layout.Slot(tenantKey)
	to := sure(sure(p.layout.WithNodes(p.nodes)).Assign(sharding.SlotRange{First: slot, Last: slot, Owners: []string{p.nodes[1].ID}}))
	start = time.Now()
	require.NoError(p.b, p.mover.Run(p.b.Context(), sure(sharding.Diff(p.layout, to))))
	return start, time.Since(start).Seconds()
}

// tenant moves it under 100 transactions a second, each of which inserts, updates and deletes.
func (p *mysqlPair) tenant() {
	db, ctx, rows := p.open(), shardsql.WithKey(p.b.Context(), tenantKey), *mysqlRows
	writes := steadily(p.b, 10*time.Millisecond, func(i int) error {
		doomed := i * 7919 % (rows / 2)
		_, err := db.ExecContext(ctx, `INSERT INTO events VALUES (7, ?, 0, 'new'); UPDATE events SET hits = hits + 1 WHERE id = ?; DELETE FROM events WHERE id = ?`,
			rows+i, rows/2+doomed, doomed)
		return err
	}, func() {
		_, took := p.move()
		p.b.ReportMetric(took, "move-s")
	})
	var held, hits int
	require.NoError(p.b, plainMySQL(p.b, p.nodes[1].Addr).QueryRow(`SELECT count(*), sum(hits) FROM events`).Scan(&held, &hits))
	require.Equal(p.b, []int{rows + max(0, len(writes)-rows/2), len(writes)}, []int{held, hits})
	p.b.ReportMetric(percentile(writes, 99), "p99-ms")
	p.b.ReportMetric(percentile(writes, 100), "max-ms")
}

// copy compares a move with mysqldump | mysql, into a table with the same indexes and no triggers.
func (p *mysqlPair) copy() {
	client := func(program string, server *testserver.Server, args ...string) *exec.Cmd {
		if p.flavour == "MySQL" {
			program = filepath.Join(filepath.Dir(sure(exec.LookPath(cmp.Or(os.Getenv("SHARDING_MYSQLD"), "mysqld")))), program)
		}
		host, port, _ := net.SplitHostPort(server.Addr)
		cmd := exec.Command(program, append([]string{"--no-defaults", "--user=root", "--host=" + host, "--port=" + port}, args...)...)
		cmd.Stderr = os.Stderr
		return cmd
	}
	plainDSN := mysqlDatabase(p.b, p.servers[1], "plain", `DO 1`)
	dump, restore := client("mysqldump", p.servers[0], "--single-transaction", "--skip-triggers", "shop", "events"), client("mysql", p.servers[1], "plain")
	restore.Stdin = sure(dump.StdoutPipe())
	start := time.Now()
	require.NoError(p.b, errors.Join(dump.Start(), restore.Run(), dump.Wait()))
	plain := time.Since(start).Seconds()
	var held int
	require.NoError(p.b, plainMySQL(p.b, plainDSN).QueryRow(`SELECT count(*) FROM events`).Scan(&held))
	require.Equal(p.b, *mysqlRows, held)

	start, whole := p.move()
	p.b.ReportMetric(float64(held)/plain, "plain-rows/s")
	p.b.ReportMetric(plain/p.copied.Sub(start).Seconds(), "copy/plain")
	p.b.ReportMetric(plain/whole, "move/plain")
}

// guard alternates plain and guarded writes from one client, and reports the median of each.
func (p *mysqlPair) guard() {
	plain := plainMySQL(p.b, mysqlDatabase(p.b, p.servers[0], "plain", mysqlEvents+`; INSERT INTO events SELECT * FROM shop.events`))
	ctx := shardsql.WithKey(p.b.Context(), tenantKey)
	var times [2][]sample
	dbs := [2]*sql.DB{plain, p.open()}
	for i := range 10_000 {
		start := time.Now()
		sure(dbs[i%2].ExecContext(ctx, `UPDATE events SET hits = hits + 1 WHERE id = ?`, rand.IntN(*mysqlRows)))
		times[i%2] = append(times[i%2], sample{start: start, end: time.Now()})
	}
	p.b.ReportMetric(1000*percentile(times[0], 50), "plain-µs")
	p.b.ReportMetric(1000*percentile(times[1], 50), "guarded-µs")
	p.b.ReportMetric(percentile(times[1], 50)/percentile(times[0], 50), "guarded/plain")
}
