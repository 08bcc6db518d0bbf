package mysql_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// BenchmarkManyTables shows that adopting takes the same time for each table, and a freeze the same in all.
func BenchmarkManyTables(b *testing.B) {
	for _, f := range flavours {
		for _, count := range []int{100, 300, 1000} {
			b.Run(fmt.Sprint(f.name, "/", count), func(b *testing.B) {
				ctx, server := b.Context(), f.start(b, volatile...)
				dsn := func(node sharding.Node) string { return server.MySQLDSN(node.ID) }
				admin, db := must(mysql.Open(server.MySQLDSN("mysql"))), must(mysql.Open(server.MySQLDSN("a")))
				must(admin.Exec("CREATE DATABASE a"))
				tables := make([]mysql.Table, count)
				for i := range tables {
					tables[i] = mysql.Table{Name: fmt.Sprint("t", i), Key: "org"}
					must(db.Exec("CREATE TABLE " + tables[i].Name + " (id bigint AUTO_INCREMENT PRIMARY KEY, org bigint NOT NULL, KEY (org)) SELECT 1 AS org"))
				}
				require.NoError(b, mysql.Setup(ctx, db, tables...))
				var frozen time.Time
				mover := must(migrate.NewMover(topology.NewMemory(), mysql.Opener(dsn, volatileStore), migrate.Config{
					CallTimeout: time.Hour,
					Events: func(e migrate.Event) {
						switch e.Step {
						case migrate.StepFreezing:
							frozen = time.Now()
						case migrate.StepPurging:
							b.ReportMetric(time.Since(frozen).Seconds()*1000, "freeze-ms")
						default:
						}
					},
				}))
				layout := layoutOf("a")
				require.NoError(b, mover.InitLayout(ctx, layout))
				start := time.Now()
				require.NoError(b, must(mysql.NewStore(ctx, db, volatileStore)).Adopt(ctx, layout))
				b.ReportMetric(time.Since(start).Seconds()*1000/float64(count), "adopt-ms/table")
				require.NoError(b, mysql.Run(ctx, mover, dsn, must(layout.Rebalance(sharding.Nodes("b")))))
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}
