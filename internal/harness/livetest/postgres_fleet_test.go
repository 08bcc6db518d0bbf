package livetest

import (
	"context"
	"flag"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

var postgresRows = flag.Int("pgrows", benchRows, "the rows of a PostgreSQL scenario")

// A pgFleet is PostgreSQL servers with their default settings, and any schema.
type pgFleet struct {
	b      *testing.B
	nodes  []sharding.Node
	plain  []*pgxpool.Pool
	topo   topology.Store
	client *migrate.Client[*postgres.Tx]

	mu     sync.Mutex
	froze  map[uint64]time.Time
	freeze time.Duration // the longest
	sent   int           // rows and changes
}

func newPgFleet(b *testing.B, servers int) *pgFleet {
	if b.N > 1 {
		b.Skip("run with -benchtime 1x")
	}
	b.ReportMetric(0, "ns/op")
	f := &pgFleet{b: b, topo: topology.NewMemory(), froze: map[uint64]time.Time{}}
	for i := range servers {
		url := testserver.Postgres(b).PostgresURL("postgres")
		f.nodes, f.plain = append(f.nodes, sharding.Node{ID: fmt.Sprint("n", i+1), Addr: url}), append(f.plain, plainPostgres(b, url))
	}
	return f
}

// start runs ddl on every server, and gives the first the layout's slots.
func (f *pgFleet) start(layout sharding.Rebalancer, ddl string, tables ...postgres.Table) {
	ctx := f.b.Context()
	for _, pool := range f.plain {
		execSQL(f.b, pool, ddl)
		require.NoError(f.b, postgres.Setup(ctx, pool, tables...))
	}
	require.NoError(f.b, f.mover(migrate.Config{}).InitLayout(ctx, layout))
	follower, err := topology.NewFollower(ctx, f.topo, topology.FollowerConfig[timedStore]{Open: f.open})
	require.NoError(f.b, err)
	f.b.Cleanup(follower.Close)
	f.client = migrate.NewClient[*postgres.Tx](follower)
}

func (f *pgFleet) slots(options ...sharding.Option) *sharding.Slots {
	return sure(sharding.NewSlots(f.nodes[:1], options...))
}

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f *pgFleet) open(node sharding.Node) (timedStore, error) {
	store, err := postgres.NewStore(f.b.Context(), plainPostgres(f.b, node.Addr+"&pool_max_conns=8"), postgres.Config{})
	return timedStore{store, f}, err
}

func (f *pgFleet) mover(cfg migrate.Config) *migrate.Mover {
	return sure(migrate.NewMover(f.topo, f.open, cfg))
}

func (f *pgFleet) document() topology.Document { return sure(f.topo.Load(f.b.Context())) }

func (f *pgFleet) run(cfg migrate.Config, plan *sharding.Plan) time.Duration {
	start := time.Now()
	require.NoError(f.b, f.mover(cfg).Run(f.b.Context(), plan))
	return time.Since(start)
}

func (f *pgFleet) spread(cfg migrate.Config, nodes []sharding.Node) time.Duration {
	return f.run(cfg, sure(f.document().Layout.Rebalance(nodes)))
}

// load fills a table of the first node.
func (f *pgFleet) load(table string, columns []string, rows int, row func(i int) []any) {
	_, err := f.plain[0].CopyFrom(f.b.Context(), pgx.Identifier{table}, columns, pgx.CopyFromSlice(rows, func(i int) ([]any, error) { return row(i), nil }))
	require.NoError(f.b, err)
	f.settle()
}

// settle does now what would otherwise happen while something is measured.
func (f *pgFleet) settle() { execSQL(f.b, f.plain[0], `VACUUM ANALYZE`, `CHECKPOINT`) }

// total adds up a number from every server.
func (f *pgFleet) total(query string) (total int) {
	for _, pool := range f.plain {
		var text string
		require.NoError(f.b, pool.QueryRow(f.b.Context(), `SELECT coalesce((`+query+`), 0)::text`).Scan(&text))
		total += sure(strconv.Atoi(text))
	}
	return total
}

// A pgWrite returns the key and the statements of the i-th transaction.
type pgWrite func(i int) (key string, statements *pgx.Batch)

// during sends transactions at a steady rate while job runs, whether or not earlier ones have ended.
func (f *pgFleet) during(perSecond int, write pgWrite, job func()) []sample {
	ctx, keyspace := f.b.Context(), sure(f.document().Table())
	running, stop := context.WithCancel(ctx)
	defer stop()
	var samples []sample
	var group errgroup.Group
	group.Go(func() error {
		for i, due := 0, time.Now(); running.Err() == nil; i, due = i+1, due.Add(time.Second/time.Duration(perSecond)) {
			time.Sleep(time.Until(due))
			key, statements := write(i)
			group.Go(func() error {
				err := f.client.Do(ctx, key, func(tx *postgres.Tx) error {
					var fresh pgx.Batch // a batch may be sent only once
					for _, statement := range statements.QueuedQueries {
						fresh.Queue(statement.SQL, statement.Arguments...)
					}
					return tx.CommitBatch(ctx, &fresh)
				})
				end := time.Now()
				f.mu.Lock()
				defer f.mu.Unlock()
				samples = append(samples, sample{slot: keyspace.Slot(key), start: due, end: end})
				return err
			})
		}
		return nil
	})
	job()
	stop()
	require.NoError(f.b, group.Wait())
	return samples
}

func (f *pgFleet) report(writes []sample) {
	f.b.ReportMetric(float64(len(writes)), "writes")
	f.b.ReportMetric(percentile(writes, 99), "p99-ms")
	f.b.ReportMetric(percentile(writes, 100), "max-ms")
	f.b.ReportMetric(f.freeze.Seconds()*1000, "freeze-ms")
}

// A timedStore keeps all of the store's optional methods.
type timedStore struct {
	*postgres.Store
	fleet *pgFleet
}

func (s timedStore) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	start := time.Now()
	err := s.Store.Advance(ctx, scope, to)
	f := s.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	switch froze, frozen := f.froze[to.Epoch]; {
	case to.State == migrate.Frozen && !frozen:
		f.froze[to.Epoch] = start
	case to.State == migrate.Serving && frozen:
		f.freeze = max(f.freeze, time.Since(froze))
	}
	return err
}

func (s timedStore) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	s.fleet.mu.Lock()
	s.fleet.sent += batch.Rows
	s.fleet.mu.Unlock()
	return s.Store.Import(ctx, scope, epoch, seq, batch)
}
