package livetest

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/keys"
	"github.com/sharding/sharding/migrate"
)

// A pgEvents is a table in which every transaction adds a row, updates one and deletes one.
type pgEvents struct {
	*pgFleet
	rows   int
	tenant func(id int) int
	key    func(tenant int) string
}

func (f *pgFleet) events(layout sharding.Rebalancer, rows int, tenant func(id int) int) pgEvents {
	_, ordered := layout.(*sharding.KeyRange)
	e := pgEvents{f, rows, tenant, strconv.Itoa}
	if ordered {
		e.key = func(tenant int) string { return keys.IntText(int64(tenant)) }
	}
	f.start(layout, `CREATE TABLE events (tenant bigint, id bigint PRIMARY KEY, hits integer NOT NULL DEFAULT 0, body text); CREATE INDEX ON events (tenant)`,
		postgres.Table{Name: "events", Key: "tenant", Ordered: ordered, Distinct: []string{"id"}})
	f.load("events", []string{"tenant", "id", "body"}, rows, func(id int) []any {
		return []any{tenant(id), id, benchValue(strconv.Itoa(id))}
	})
	return e
}

// measure runs job under 100 transactions a second, and checks that none was lost.
func (e pgEvents) measure(job func()) {
	writes := e.during(100, func(i int) (string, *pgx.Batch) {
		// A row is updated and makes way for a new one; another is updated if it has the same tenant.
		doomed := i * 7919 % e.rows
		var batch pgx.Batch
		batch.Queue(`UPDATE events SET hits = hits + 1 WHERE id = $1`, doomed)
		batch.Queue(`WITH old AS (DELETE FROM events WHERE id = $1 RETURNING *) INSERT INTO events SELECT tenant, id + $2, hits, body FROM old`, doomed, e.rows)
		batch.Queue(`UPDATE events SET body = 'changed' WHERE id = $1 AND tenant = $2`, rand.IntN(e.rows), e.tenant(doomed))
		return e.key(e.tenant(doomed)), &batch
	}, job)
	e.report(writes)
	require.Equal(e.b, e.rows, e.total(`SELECT count(*) FROM events`))
	require.Equal(e.b, min(len(writes), e.rows), e.total(`SELECT sum(hits) FROM events`))
}

// BenchmarkPostgresTenant moves one tenant, whose freeze should not depend on its size.
func BenchmarkPostgresTenant(b *testing.B) {
	for _, rows := range []int{*postgresRows, *postgresRows / 10} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			f := newPgFleet(b, 2)
			f.events(f.slots(), rows, func(int) int { return 7 }).measure(func() {
				b.ReportMetric(f.spread(migrate.Config{}, f.nodes[1:]).Seconds(), "move-s")
			})
			b.ReportMetric(float64(f.sent)/float64(rows), "sent/rows")
		})
	}
}

// BenchmarkPostgresCuts changes the layout itself under writes.
func BenchmarkPostgresCuts(b *testing.B) {
	rows := *postgresRows
	b.Run("dedicate", func(b *testing.B) {
		f := newPgFleet(b, 3)
		const neighbours = 50_000
		f.events(f.slots(), rows+neighbours, func(id int) int { return max(7, id-rows+8) }).measure(func() {
			own := sure(sharding.NewPinned(f.slots()).Dedicate("7", f.nodes[1]))
			f.run(migrate.Config{}, sure(sharding.Diff(f.document().Layout, own)))
			f.spread(migrate.Config{}, f.nodes)
		})
		var tenants []int
		require.NoError(b, f.plain[1].QueryRow(b.Context(), `SELECT array_agg(DISTINCT tenant) FROM events`).Scan(&tenants))
		require.Equal(b, []int{7}, tenants)
	})
	b.Run("multiply", func(b *testing.B) {
		f := newPgFleet(b, 2)
		few := f.slots(sharding.WithSlotCount(101))
		f.events(few, rows, func(id int) int { return id / 10 }).measure(func() {
			b.ReportMetric(f.run(migrate.Config{}, sure(sharding.Diff(few, sure(few.Multiply(1000))))).Seconds(), "cut-s")
			b.ReportMetric(f.spread(migrate.Config{}, f.nodes).Seconds(), "move-s")
		})
	})
	b.Run("ranges", func(b *testing.B) {
		f := newPgFleet(b, 3)
		e := f.events(sure(sharding.NewKeyRange(f.nodes[:1], nil)), rows, func(id int) int { return id / 10 })
		usage := sharding.Usage{Loads: []float64{1}}
		for range 1000 {
			usage.Keys = append(usage.Keys, e.key(e.tenant(rand.IntN(rows))))
		}
		e.measure(func() {
			whole := f.document().Layout.(*sharding.KeyRange)
			plan, _, err := sure(sharding.NewRangeTuner(sharding.RangeTunerConfig{})).Plan(sure(whole.WithNodes(f.nodes)), usage, 1)
			require.NoError(b, err)
			f.run(migrate.Config{}, sure(sharding.Diff(whole, plan.To)))
		})
		for _, pool := range f.plain {
			var held int
			require.NoError(b, pool.QueryRow(b.Context(), `SELECT count(*) FROM events`).Scan(&held))
			require.Greater(b, held, rows/5)
		}
	})
}

// BenchmarkPostgresPgbench moves pgbench's branches under its transaction, kept to one branch.
func BenchmarkPostgresPgbench(b *testing.B) {
	const accounts, tellers = 100_000, 10 // of a branch
	f, branches := newPgFleet(b, 2), max(*postgresRows/accounts, 2)
	var bin string
	require.NoError(b, f.plain[0].QueryRow(b.Context(), `SELECT setting FROM pg_config WHERE name = 'BINDIR'`).Scan(&bin))
	for i, steps := range []string{"dtgvpf", "dtpf"} {
		output, err := exec.Command(filepath.Join(bin, "pgbench"), "-i", "-I", steps, "-s", strconv.Itoa(branches), f.nodes[i].Addr).CombinedOutput()
		require.NoError(b, err, "%s", output)
	}
	var tables []postgres.Table
	for name, id := range map[string][]string{"branches": nil, "tellers": {"tid"}, "accounts": {"aid"}, "history": nil} {
		tables = append(tables, postgres.Table{Name: "pgbench_" + name, Key: "bid", Distinct: id})
	}
	f.start(f.slots(), ``, tables...)
	require.NoError(b, sure(f.open(f.nodes[0])).Adopt(b.Context(), f.slots()))
	f.settle()

	var paid int
	writes := f.during(100, func(int) (string, *pgx.Batch) {
		branch, delta := rand.IntN(branches), rand.IntN(10001)-5000
		account, teller := branch*accounts+rand.IntN(accounts)+1, branch*tellers+rand.IntN(tellers)+1
		paid += delta
		var batch pgx.Batch
		batch.Queue(`UPDATE pgbench_accounts SET abalance = abalance + $1 WHERE aid = $2`, delta, account)
		batch.Queue(`SELECT abalance FROM pgbench_accounts WHERE aid = $1`, account)
		batch.Queue(`UPDATE pgbench_tellers SET tbalance = tbalance + $1 WHERE tid = $2`, delta, teller)
		batch.Queue(`UPDATE pgbench_branches SET bbalance = bbalance + $1 WHERE bid = $2`, delta, branch+1)
		batch.Queue(`INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES ($1, $2, $3, $4, CURRENT_TIMESTAMP)`, teller, branch+1, account, delta)
		return strconv.Itoa(branch + 1), &batch
	}, func() { b.ReportMetric(f.spread(migrate.Config{}, f.nodes[1:]).Seconds(), "move-s") })
	f.report(writes)
	for _, balance := range []string{"abalance) FROM pgbench_accounts", "tbalance) FROM pgbench_tellers", "bbalance) FROM pgbench_branches", "delta) FROM pgbench_history"} {
		require.Equal(b, paid, f.total(`SELECT sum(`+balance), balance)
	}
	require.Equal(b, len(writes), f.total(`SELECT count(*) FROM pgbench_history`))
}

// BenchmarkPostgresEmptyTables moves 2,000 rows alone, and with 119 empty tables that refer to them.
func BenchmarkPostgresEmptyTables(b *testing.B) {
	move := func(empty int) float64 {
		ddl, tables := `CREATE TABLE t0 (tenant bigint, id bigint PRIMARY KEY);`, []postgres.Table{{Name: "t0", Key: "tenant", Distinct: []string{"id"}}}
		for i := 1; i <= empty; i++ {
			ddl += fmt.Sprintf(`CREATE TABLE t%d (tenant bigint, id bigint PRIMARY KEY, root bigint REFERENCES t0, parent bigint REFERENCES t%d,
				name text, created timestamptz DEFAULT now());`, i, i-1)
			tables = append(tables, postgres.Table{Name: fmt.Sprint("t", i), Key: "tenant", Distinct: []string{"id"}})
		}
		f := newPgFleet(b, 2)
		f.start(f.slots(), ddl, tables...)
		f.load("t0", []string{"tenant", "id"}, 2000, func(i int) []any { return []any{i, i} })
		return f.spread(migrate.Config{}, f.nodes[1:]).Seconds()
	}
	one, many := move(0), move(119)
	b.ReportMetric(one, "one-s")
	b.ReportMetric(many, "many-s")
	b.ReportMetric(many/one, "many/one")
}

func (f *pgFleet) items() {
	f.start(f.slots(), `CREATE TABLE items (key text PRIMARY KEY, value text NOT NULL)`, postgres.Table{Name: "items", Key: "key"})
	f.load("items", []string{"key", "value"}, *postgresRows, func(i int) []any {
		return []any{benchKey(i), benchValue(benchKey(i))}
	})
}

// BenchmarkPostgresWholeMove copies, verifies, commits and purges, beside a plain
// COPY between tables with the same indexes.
func BenchmarkPostgresWholeMove(b *testing.B) {
	f := newPgFleet(b, 3)
	f.items()
	start := time.Now()
	require.Equal(b, *postgresRows, copyPostgres(b, f.nodes[0].Addr, f.nodes[2].Addr))
	plain := time.Since(start).Seconds()
	whole := f.spread(migrate.Config{}, f.nodes[1:2]).Seconds()
	b.ReportMetric(plain, "plain-s")
	b.ReportMetric(whole, "move-s")
	b.ReportMetric(whole/plain, "move/plain")
}

// BenchmarkPostgresThrottle moves half the slots under 1,000 writes a second, and times those to the other half.
func BenchmarkPostgresThrottle(b *testing.B) {
	for name, cfg := range map[string]migrate.Config{"off": {}, "on": {MaxSlowdown: 1.5}} {
		b.Run(name, func(b *testing.B) {
			f := newPgFleet(b, 2)
			f.items()
			write := func(i int) (string, *pgx.Batch) {
				var batch pgx.Batch
				key := benchKey(rand.IntN(*postgresRows))
				batch.Queue(upsertInto("items"), key, benchValue(strconv.Itoa(i)))
				return key, &batch
			}
			usual := percentile(f.during(1000, write, func() { time.Sleep(10 * time.Second) }), 99)
			writes := f.during(1000, write, func() { b.ReportMetric(f.spread(cfg, f.nodes).Seconds(), "move-s") })
			table := sure(f.document().Table())
			others := percentile(slices.DeleteFunc(writes, func(s sample) bool { return table.Owner(s.slot) != f.nodes[0].ID }), 99)
			b.ReportMetric(usual, "usual-p99-ms")
			b.ReportMetric(others, "other-p99-ms")
			b.ReportMetric(others/usual, "other/usual")
		})
	}
}
