package otel_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sharding/sharding"
	shardotel "github.com/sharding/sharding/adapters/otel"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

const (
	tick     = 10 * time.Millisecond
	patience = 30 * time.Second
)

// A rig is an observer with the real Prometheus exporter behind it.
type rig struct {
	*shardotel.Observer
	t       testing.TB
	handler http.Handler
	spans   *tracetest.SpanRecorder
	tracers *sdktrace.TracerProvider
}

func newRig(t testing.TB) *rig {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	require.NoError(t, err)
	r := &rig{t: t, handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), spans: tracetest.NewSpanRecorder()}
	r.tracers = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	r.Observer, err = shardotel.New(shardotel.Config{
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), TracerProvider: r.tracers,
		Attributes: []attribute.KeyValue{attribute.String("cluster", "shop")},
	})
	require.NoError(t, err)
	return r
}

// A scrape is the value of each series, as the exporter spells it.
type scrape map[string]float64

func (r *rig) scrape() scrape {
	page, series := httptest.NewRecorder(), scrape{}
	r.handler.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "sharding_") {
			cut := strings.LastIndex(line, " ")
			value, err := strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
			assert.NoError(r.t, err)
			series[line[:cut]] = value
		}
	}
	return series
}

// sum adds the series of a metric that have a label, such as `sharding_node="a"`. It is -1 if there are none.
func (s scrape) sum(metric, label string) float64 {
	total := -1.0
	for series, value := range s {
		if strings.HasPrefix(series, metric+"{") && strings.Contains(series, label) {
			total = max(total, 0) + value
		}
	}
	return total
}

func (r *rig) await(metric, label string, want float64) {
	r.t.Helper()
	require.Eventually(r.t, func() bool { return r.scrape().sum(metric, label) == want }, patience, tick, "%s{%s} = %v", metric, label, want)
}

func (r *rig) background(watch func(context.Context) error) {
	done := make(chan error)
	go func() { done <- watch(r.t.Context()) }()
	r.t.Cleanup(func() { assert.NoError(r.t, <-done) })
}

var errDown = fmt.Errorf("%w: down", migrate.ErrUnreachable)

// A node is a store that can be switched off, emptied, or made to hold a mover at its freeze.
type node struct {
	*migrate.Memory
	down, emptied atomic.Bool
	frozen        func()
}

func (n *node) Fences(ctx context.Context, keyspace migrate.Keyspace) ([]migrate.Fence, error) {
	switch {
	case n.down.Load():
		return nil, errDown
	case n.emptied.Load():
		return migrate.NewMemory().Fences(ctx, keyspace)
	}
	return n.Memory.Fences(ctx, keyspace)
}

func (n *node) Do(ctx context.Context, call migrate.Call, fn func(*migrate.MemoryTx) error) error {
	if n.down.Load() {
		return errDown
	}
	return n.Memory.Do(ctx, call, fn)
}

func (n *node) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	err := n.Memory.Advance(ctx, scope, to)
	if to.State == migrate.Frozen && n.frozen != nil {
		n.frozen()
	}
	return err
}

// A view is a topology store as one process sees it, which can be cut off.
type view struct {
	*topology.Memory
	cut atomic.Bool
}

func (v *view) Load(ctx context.Context) (topology.Document, error) {
	if v.cut.Load() {
		return topology.Document{}, errors.New("cut off")
	}
	return v.Memory.Load(ctx)
}

func (v *view) SwapNote(ctx context.Context, name string, version uint64, data []byte) error {
	if v.cut.Load() {
		return errors.New("cut off")
	}
	return v.Memory.SwapNote(ctx, name, version, data)
}

// A cluster has 100 keys on node a, and an idle store b.
type cluster struct {
	*rig
	topo   *view
	a, b   *node
	mover  *migrate.Mover
	client *migrate.Client[*migrate.MemoryTx]
	drain  *sharding.Plan
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{rig: newRig(t), topo: &view{Memory: topology.NewMemory()}, a: &node{Memory: migrate.NewMemory()}, b: &node{Memory: migrate.NewMemory()}}
	layout, err := sharding.NewSlots(sharding.Nodes("a"), sharding.WithSlotCount(8))
	require.NoError(t, err)
	c.drain, err = layout.Rebalance(sharding.Nodes("b"))
	require.NoError(t, err)
	c.mover, err = migrate.NewMover(c.topo, c.open, migrate.Config{Events: c.Move})
	require.NoError(t, err)
	require.NoError(t, c.mover.Init(t.Context(), layout))
	follower, err := topology.NewFollower(t.Context(), c.topo.Memory, topology.FollowerConfig[*node]{Open: c.open, OnChange: c.TopologyChange, OnError: c.TopologyError})
	require.NoError(t, err)
	t.Cleanup(follower.Close)
	c.client = migrate.NewClient(follower).WithEvents(c.Call)
	for i := range 100 {
		require.NoError(t, c.put(t.Context(), fmt.Sprint("secret", i)))
	}
	return c
}

func (c *cluster) open(n sharding.Node) (*node, error) {
	return map[string]*node{"a": c.a, "b": c.b}[n.ID], nil
}

func (c *cluster) put(ctx context.Context, key string) error {
	return c.client.Do(ctx, key, func(tx *migrate.MemoryTx) error { return tx.Put(key, "value") })
}

func (c *cluster) watch() {
	c.background(func(ctx context.Context) error { return c.WatchCluster(ctx, c.mover, tick) })
	c.await("sharding_cluster_up", "", 1)
}

// strand leaves every slot frozen by a mover that gives no more signs of life.
func (c *cluster) strand() {
	own, frozen, done := &view{Memory: c.topo.Memory}, make(chan struct{}), make(chan struct{})
	c.a.frozen = sync.OnceFunc(func() {
		own.cut.Store(true)
		close(frozen)
		<-c.t.Context().Done()
		own.cut.Store(false)
	})
	mover, err := migrate.NewMover(own, c.open, migrate.Config{FreezeTimeout: time.Hour, CallTimeout: time.Hour})
	require.NoError(c.t, err)
	go func() {
		defer close(done)
		_ = mover.Run(c.t.Context(), c.drain) // once the test is over, it may finish before it sees that
	}()
	c.t.Cleanup(func() { <-done })
	<-frozen
}

func TestAMoveIsMeasuredAndTraced(t *testing.T) {
	c := newCluster(t)
	c.watch()
	assert.EqualValues(t, 100, c.scrape().sum("sharding_node_rows", `sharding_node="a"`))
	require.NoError(t, c.mover.Run(t.Context(), c.drain))

	doc, err := c.topo.Load(t.Context())
	require.NoError(t, err)
	c.await("sharding_cluster_version", "", float64(doc.Version))
	c.await("sharding_follower_version", "", float64(doc.Version))
	c.await("sharding_node_slots", `sharding_node="b"`, 8)
	c.await("sharding_node_up", `sharding_node="a"`, -1)
	s := c.scrape()
	assert.EqualValues(t, 100, s.sum("sharding_client_call_duration_seconds_count", `sharding_node="a"`))
	assert.EqualValues(t, 100, s.sum("sharding_move_rows_total", `sharding_move_from="a",sharding_move_to="b"`))
	assert.Positive(t, s.sum("sharding_move_io_bytes_total", `cluster="shop"`))
	assert.EqualValues(t, 1, s.sum("sharding_move_duration_seconds_count", ""))
	assert.EqualValues(t, 1, s.sum("sharding_move_freeze_duration_seconds_count", ""))

	spans := c.spans.Ended()
	require.Len(t, spans, 1, "calls outside a trace start none")
	var steps []string
	for _, event := range spans[0].Events() {
		steps = append(steps, event.Name)
	}
	assert.Equal(t, []string{"copying", "verifying", "catching-up", "freezing", "purging"}, steps)
	assert.Contains(t, spans[0].Attributes(), attribute.Int64("sharding.move.rows", 100))
}

func TestAHeldCallIsMeasuredAndTracedWithoutItsKey(t *testing.T) {
	c := newCluster(t)
	ctx, parent := c.tracers.Tracer("test").Start(t.Context(), "request")
	require.Error(t, c.client.Do(ctx, "secret1", func(*migrate.MemoryTx) error { return errors.New("no such user: secret1") }))
	c.strand()
	ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, c.put(ctx, "secret2"), migrate.ErrUnavailable)

	s, spans := c.scrape(), c.spans.Ended()
	assert.EqualValues(t, 1, s.sum("sharding_client_call_duration_seconds_count", `error_type="_OTHER"`))
	assert.EqualValues(t, 1, s.sum("sharding_client_call_duration_seconds_count", `error_type="unavailable"`))
	assert.Positive(t, s.sum("sharding_client_hold_duration_seconds_sum", `sharding_node="a"`))
	require.Len(t, spans, 2)
	assert.Equal(t, parent.SpanContext().SpanID(), spans[1].Parent().SpanID())
	assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: "unavailable"}, spans[1].Status())
	assert.NotContains(t, fmt.Sprint(s, tracetest.SpanStubsFromReadOnlySpans(spans)), "secret")
}

func TestAWatchNeedsAnInterval(t *testing.T) {
	c := newCluster(t)
	assert.ErrorContains(t, c.WatchCluster(t.Context(), c.mover, 0), "interval")
}

func TestASuccessfulCallAllocatesNothing(t *testing.T) {
	r, event := newRig(t), migrate.CallEvent{Node: "a", Elapsed: time.Millisecond}
	assert.Zero(t, testing.AllocsPerRun(100, func() { r.Call(t.Context(), event) }))
}

func BenchmarkCall(b *testing.B) {
	r, event := newRig(b), migrate.CallEvent{Node: "a", Elapsed: time.Millisecond}
	for b.Loop() {
		r.Call(b.Context(), event)
	}
}
