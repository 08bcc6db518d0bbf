package sqlsuite

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

var benchRows = flag.Int("rows", 1_000_000, "the rows that BenchmarkGrow and BenchmarkMemory move")

const benchEvents = `CREATE TABLE events (id {serial} PRIMARY KEY, org bigint NOT NULL, hits int NOT NULL DEFAULT 0, body varchar(200));
	CREATE INDEX events_by_org ON events (org)`

var eventsByOrg = shardsql.Table{Name: "events", Key: "org"}

// onDurable runs a benchmark on two new servers of each flavour, with default settings.
func onDurable(b *testing.B, benchmark func(b *testing.B, first, second host)) {
	for _, f := range []flavour{postgreSQL, mariaDB, mySQL} {
		b.Run(f.name, func(b *testing.B) {
			if b.N > 1 {
				b.Skip("run with -benchtime 1x")
			}
			b.ReportMetric(0, "ns/op")
			benchmark(b, host{b, f, f.start(b, f.durable...), f.superuser}, host{b, f, f.start(b, f.durable...), f.superuser})
		})
	}
}

// series is a table of the numbers n from 1 to count.
func series(count int) string {
	var digits, terms []string
	for scale := 1; scale < count; scale *= 10 {
		digits = append(digits, fmt.Sprintf(`(SELECT 0 AS d UNION ALL %s) d%d`, strings.ReplaceAll(each(numbers(1, 9), "SELECT #"), ",", " UNION ALL"), scale))
		terms = append(terms, fmt.Sprintf("%d * d%[1]d.d", scale))
	}
	n := "1 + " + strings.Join(terms, " + ")
	return fmt.Sprintf(`(SELECT %[1]s AS n FROM %s WHERE %[1]s <= %[3]d) numbers`, n, strings.Join(digits, ", "), count)
}

// events returns a database in which row n, of 100 bytes, belongs to tenant n % orgs.
func (h host) events(rows, orgs int) *database {
	d := h.create(benchEvents, fmt.Sprintf(`INSERT INTO events (org, body)
		SELECT n %% %d, concat(md5(concat(n, 'a')), md5(concat(n, 'b')), md5(concat(n, 'c')), 'done') FROM %s ORDER BY n`, orgs, series(rows)))
	return d.settle()
}

func (d *database) settle() *database {
	if d.isPostgres() {
		return d.exec(`VACUUM ANALYZE`, `CHECKPOINT`)
	}
	return d.exec(`ANALYZE TABLE events`)
}

// defaults is found with the default layout and mover, for a cluster that may grow to a second server.
func (d *database) defaults(next host) *cluster {
	c := d.join(d.declare(eventsByOrg), next.create())
	c.mover = must(migrate.NewMover(c.topo, c.openStore, migrate.Config{}))
	return c.init(must(sharding.NewSlots(c.members("a"))))
}

func timed(job func()) float64 {
	start := time.Now()
	job()
	return time.Since(start).Seconds()
}

// BenchmarkGrow makes two nodes of one, beside a dump of all its rows that is piped into the second server.
func BenchmarkGrow(b *testing.B) {
	onDurable(b, func(b *testing.B, first, second host) {
		d, copied := first.events(*benchRows, 2000), second.create()
		dump, restore := first.dump(first, d, copied)
		restore.Stdin, dump.Stderr, restore.Stderr = must(dump.StdoutPipe()), os.Stderr, os.Stderr
		plain := timed(func() { require.NoError(b, errors.Join(dump.Start(), restore.Run(), dump.Wait())) })
		require.Equal(b, strconv.Itoa(*benchRows), copied.settle().value(`SELECT count(*) FROM events`))

		var c *cluster
		init := timed(func() { c = d.defaults(second) })
		adopt := timed(func() { c.adopt() })
		add := timed(func() { c.spread("a", "b") })
		require.InEpsilon(b, *benchRows/2, must(strconv.Atoi(c.on("b").value(`SELECT count(*) FROM events`))), 0.1)
		b.ReportMetric(plain, "dump-s")
		b.ReportMetric(adopt/plain, "adopt/dump")
		b.ReportMetric((init+adopt+add)/plain, "grow/dump")
	})
}

// compare runs plain and sharded work by turns, and reports the ratio of their medians.
func compare(b *testing.B, name string, rounds int, plain, sharded func(round int)) {
	var times [2][]float64
	for round := range rounds {
		for i, work := range []func(int){plain, sharded} {
			times[i] = append(times[i], timed(func() { work(round) }))
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[rounds/2] }
	b.ReportMetric(median(1)/median(0), name+"/plain")
}

// plain returns a handle with the options that the manual gives.
func (d *database) plain() (db *sql.DB, options string) {
	if !d.isPostgres() {
		options = d.textProtocol
	}
	db = must(sql.Open(d.driver, d.url()+options))
	d.Cleanup(func() { require.NoError(d, db.Close()) })
	return db, options
}

// BenchmarkAcrossShards reads from two nodes with 16,384 slots, beside one database that has all their rows.
func BenchmarkAcrossShards(b *testing.B) {
	const rows = 25_000
	onDurable(b, func(b *testing.B, first, second host) {
		c := first.events(rows, 2000).defaults(second).adopt().spread("a", "b")
		c.on("a").settle()
		c.on("b").settle()
		plain, options := first.events(rows, 2000).plain()
		client := must(shardsql.Client(c.open(options)))
		count := func(name string, rounds, want int, query string, args ...any) {
			query = c.dialect.Replace(query)
			compare(b, name, rounds, func(int) {
				var n int
				require.NoError(b, plain.QueryRowContext(b.Context(), query, args...).Scan(&n))
			}, func(int) {
				counts := must(migrate.Scatter(b.Context(), client, func(ctx context.Context, tx *sql.Tx, _ []int) (n int, err error) {
					err = tx.QueryRowContext(ctx, query, args...).Scan(&n)
					return n, err
				}))
				require.Equal(b, want, counts[0]+counts[1])
			})
		}
		count("find", 2000, 1, `SELECT count(*) FROM events WHERE id = {?}`, 77)
		count("count", 200, rows, `SELECT count(*) FROM events`)
	})
}

// BenchmarkCalls sends the same statements through OpenDB and to a plain database of the same server.
// Commits are not flushed, or the disk would hide the guard.
func BenchmarkCalls(b *testing.B) {
	const orgs, rowsEach = 20, 5000
	for _, f := range []flavour{postgreSQL, mariaDB, mySQL} {
		b.Run(f.name, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			h := host{b, f, f.start(b, f.volatile...), f.superuser}
			plain, options := h.events(orgs*rowsEach, orgs).plain()
			sharded := h.events(orgs*rowsEach, orgs).defaults(h).adopt().open(options)
			ctx := shardsql.WithKey(b.Context(), "7")
			both := func(name string, rounds int, work func(db *sql.DB)) {
				compare(b, name, rounds, func(int) { work(plain) }, func(int) { work(sharded) })
			}
			change := func(db *sql.DB, want int, statement string, args ...any) {
				require.EqualValues(b, want, must(must(db.ExecContext(ctx, statement, args...)).RowsAffected()))
			}
			anyID := func() int { return 7 + orgs*rand.IntN(rowsEach) }
			read, write := h.dialect.Replace(`SELECT body FROM events WHERE id = {?}`), h.dialect.Replace(`UPDATE events SET hits = hits + 1 WHERE id = {?}`)
			both("read", 5000, func(db *sql.DB) {
				var body string
				require.NoError(b, db.QueryRowContext(ctx, read, anyID()).Scan(&body))
			})
			both("write", 5000, func(db *sql.DB) { change(db, 1, write, anyID()) })
			both("update", 21, func(db *sql.DB) { change(db, rowsEach, `UPDATE events SET hits = hits + 1 WHERE org = 7`) })

			insert := `INSERT INTO events (id, org, body) VALUES ` + each(numbers(1_000_001, 1_003_000), "(#, 7, 'new')")
			both("churn", 21, func(db *sql.DB) {
				change(db, 3000, insert)
				change(db, 3000, `DELETE FROM events WHERE id > 1000000`)
			})
		})
	}
}

// BenchmarkMemory reports the most that the mover's process takes, for a key in each row and for one row of 50 MB.
func BenchmarkMemory(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	onDurable(b, func(b *testing.B, first, second host) {
		many := first.events(*benchRows, *benchRows)
		b.ReportMetric(peakMB(func() { many.defaults(second).adopt().spread("a", "b") }), "keys-MB")

		large := map[bool]string{true: "text", false: "longtext"}[first.isPostgres()]
		c := first.create(`CREATE TABLE events (org bigint PRIMARY KEY, body `+large+`)`, `INSERT INTO events VALUES (7, repeat(md5('x'), 50000000 / 32))`).
			defaults(second).adopt()
		b.ReportMetric(peakMB(func() { c.spread("b") }), "row-MB")
		require.Equal(b, "50000000", c.on("b").value(`SELECT length(body) FROM events`))
	})
}

func peakMB(job func()) float64 {
	debug.FreeOSMemory()
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	done, result := make(chan struct{}), make(chan uint64, 1)
	go func() {
		var peak uint64
		for tick := time.Tick(5 * time.Millisecond); ; {
			metrics.Read(samples)
			peak = max(peak, samples[0].Value.Uint64()-samples[1].Value.Uint64())
			select {
			case <-tick:
			case <-done:
				result <- peak
				return
			}
		}
	}()
	func() {
		defer close(done)
		job()
	}()
	return float64(<-result) / 1e6
}
