//go:build go1.25

package migrate_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// A fleet is a cluster whose servers can hang, lag and change their schema, and
// whose topology store keeps notes.
type fleet struct {
	*cluster
	conditions sync.Map // by node
}

type condition struct {
	mu       sync.Mutex
	hung     bool
	down     bool
	lag      time.Duration // a standby that is an hour behind never catches up
	latency  time.Duration
	stamp    migrate.Stamp
	old      bool // in an older format
	findings migrate.Findings
	evicted  []uint64
}

func newFleet(t *testing.T, rows int, ids ...string) *fleet {
	return &fleet{cluster: newCluster(t, rows, ids...)}
}

func (f *fleet) set(id string, change func(*condition)) {
	c, _ := f.conditions.LoadOrStore(id, &condition{})
	c.(*condition).mu.Lock()
	defer c.(*condition).mu.Unlock()
	change(c.(*condition))
}

// notedTopology lets a hook that fails every call stop the heartbeat too.
type notedTopology struct {
	hookedTopology
	notes topology.Notes
}

func (s notedTopology) Note(ctx context.Context, name string) ([]byte, uint64, error) {
	return s.notes.Note(ctx, name)
}

func (s notedTopology) SwapNote(ctx context.Context, name string, version uint64, data []byte) error {
	return s.hook("note "+name, func() error { return s.notes.SwapNote(ctx, name, version, data) })
}

func (f *fleet) mover(cfg migrate.Config, h hook) *migrate.Mover {
	if h == nil {
		h = func(_ string, next func() error) error { return next() }
	}
	m, err := migrate.NewMover(notedTopology{hookedTopology{f.topo, h}, f.topo}, func(node sharding.Node) (fleetStore, error) {
		return fleetStore{hookedStore{f.store(node.ID), node.ID, h}, f}, nil
	}, cfg)
	require.NoError(f.t, err)
	return m
}

// dieFrozen has a mover stop dead just before its commit.
func (f *fleet) dieFrozen(plan *sharding.Plan) {
	require.ErrorIs(f.t, f.mover(migrate.Config{}, dieAt("swap committed")).Run(f.t.Context(), plan), errBroken)
}

// start runs a plan in the background.
func (f *fleet) start(cfg migrate.Config, plan *sharding.Plan) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- f.mover(cfg, nil).Run(f.t.Context(), plan) }()
	return ended
}

func (f *fleet) check(plan *sharding.Plan) (kinds []string) {
	problems, err := f.mover(migrate.Config{}, nil).Check(f.t.Context(), plan)
	require.NoError(f.t, err)
	for _, p := range problems {
		require.NotEmpty(f.t, p.Cure)
		kinds = append(kinds, fmt.Sprint(p.Kind, " ", p.Node, " ", len(p.Slots)))
	}
	return kinds
}

func (f *fleet) restore(id string, backup *migrate.Memory) {
	f.mu.Lock()
	f.stores[id] = backup
	f.mu.Unlock()
	f.client = f.connect(f.topo)
}

// requireRows works for any layout.
func (f *fleet) requireRows() {
	f.t.Helper()
	problems, err := f.mover(migrate.Config{}, nil).Verify(f.t.Context())
	require.NoError(f.t, err)
	require.Empty(f.t, problems)
	lists, err := migrate.Scatter(f.t.Context(), f.client, listKeys)
	require.NoError(f.t, err)
	require.Equal(f.t, slices.Sorted(maps.Keys(f.want)), slices.Sorted(slices.Values(slices.Concat(lists...))))
	layout := f.document().Layout
	held := map[string]map[string]string{}
	for _, node := range layout.Nodes() {
		held[node.ID] = f.store(node.ID).Held()
	}
	for key, value := range f.want {
		require.Equal(f.t, value, held[layout.Locate(key)][key], key)
	}
}

type fleetStore struct {
	hookedStore
	fleet *fleet
}

func (s fleetStore) reach(ctx context.Context) error {
	var hung, down, old bool
	s.fleet.set(s.node, func(c *condition) { hung, down, old = c.hung, c.down, c.old })
	if hung {
		<-ctx.Done()
	}
	if old {
		return migrate.ErrNeedsUpgrade
	}
	if down {
		return migrate.ErrUnreachable
	}
	return ctx.Err()
}

func (s fleetStore) Fences(ctx context.Context, keyspace migrate.Keyspace) ([]migrate.Fence, error) {
	if err := s.reach(ctx); err != nil {
		return nil, err
	}
	return s.Memory.Fences(ctx, keyspace)
}

func (s fleetStore) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	if err := s.reach(ctx); err != nil {
		return err
	}
	return s.hookedStore.Advance(ctx, scope, to)
}

func (s fleetStore) Recut(ctx context.Context, cut migrate.Cut) error {
	return s.hook(s.node+" cut", func() error { return s.Memory.Recut(ctx, cut) })
}

func (s fleetStore) Do(ctx context.Context, call migrate.Call, fn func(*migrate.MemoryTx) error) error {
	if err := s.reach(ctx); err != nil {
		return err
	}
	return s.Memory.Do(ctx, call, fn)
}

func (s fleetStore) Upgrade(context.Context) error {
	s.fleet.set(s.node, func(c *condition) { c.old = false })
	return nil
}

func (s fleetStore) Stamp(context.Context, bool) (stamp migrate.Stamp, _ error) {
	s.fleet.set(s.node, func(c *condition) { stamp = c.stamp })
	return stamp, nil
}

func (s fleetStore) Evict(ctx context.Context, epoch uint64) error {
	s.fleet.set(s.node, func(c *condition) { c.evicted = append(c.evicted, epoch) })
	return s.reach(ctx)
}

func (s fleetStore) Inspect(context.Context, migrate.Inspection) (found migrate.Findings, _ error) {
	s.fleet.set(s.node, func(c *condition) {
		found = migrate.Findings{Problems: slices.Clone(c.findings.Problems), Shared: c.findings.Shared}
	})
	return found, nil
}

func (s fleetStore) StandbyLag(context.Context) (lag time.Duration, _ error) {
	var latency time.Duration
	s.fleet.set(s.node, func(c *condition) { lag, latency = c.lag, c.latency })
	time.Sleep(latency)
	return lag, nil
}

func (s fleetStore) AwaitStandbys(ctx context.Context) error {
	if lag, _ := s.StandbyLag(ctx); lag >= time.Hour {
		<-ctx.Done()
	}
	return ctx.Err()
}
