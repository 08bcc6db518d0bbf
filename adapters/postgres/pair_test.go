package postgres_test

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// Tests wait this long for what must happen, and look this often.
const patience, tick = 30 * time.Second, 5 * time.Millisecond

// A pair is a new cluster, whose node "a" has every slot and whose node "b" has none.
type pair struct {
	t     *testing.T
	a, b  *database
	topo  topology.Store
	cfg   migrate.Config
	slots []int // those that are to move; nil means all
	mu    sync.Mutex
	hooks map[moment]func()
}

// A moment is a point in a move at which a test may act, once.
type moment string

const (
	whileCopying moment = "copying" // the source's snapshot has yielded a batch
	beforeFreeze moment = "a frozen"
	beforeSeal   moment = "b frozen"
	beforePurge  moment = "a gone"
)

func (s *Suite) pair(ddl string, tables ...postgres.Table) *pair {
	return newPair(s.database(s.T(), ddl).setup(tables...), s.database(s.T(), ddl).setup(tables...), s.layout)
}

func newPair(a, b *database, layout sharding.Rebalancer) *pair {
	p := &pair{t: a.t, a: a, b: b, topo: topology.NewMemory(), hooks: map[moment]func(){}}
	p.cfg.FreezeTimeout = patience // hooks run in the freeze
	require.NoError(p.t, p.mover().InitLayout(p.t.Context(), layout))
	return p
}

func (p *pair) at(when moment, hook func()) *pair {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hooks[when] = hook
	return p
}

func (p *pair) pass(when moment) {
	p.mu.Lock()
	hook := p.hooks[when]
	delete(p.hooks, when)
	p.mu.Unlock()
	if hook != nil {
		hook()
	}
}

func (p *pair) open(node sharding.Node) (hooked, error) {
	return hooked{map[string]*database{"a": p.a, "b": p.b}[node.ID].store, node.ID, p}, nil
}

func (p *pair) mover() *migrate.Mover { return must(migrate.NewMover(p.topo, p.open, p.cfg)) }

func (p *pair) client() *migrate.Client[*postgres.Tx] {
	follower := must(topology.NewFollower(p.t.Context(), p.topo, topology.FollowerConfig[hooked]{Open: p.open}))
	p.t.Cleanup(follower.Close)
	return migrate.NewClient[*postgres.Tx](follower)
}

func (p *pair) layout() sharding.Rebalancer {
	return must(p.topo.Load(p.t.Context())).Layout
}

func (p *pair) plan() *sharding.Plan {
	if p.slots == nil {
		return must(p.layout().Rebalance(sharding.Nodes("b")))
	}
	to := must(p.layout().(*sharding.Slots).WithNodes(sharding.Nodes("a", "b")))
	for _, slot := range p.slots {
		to = must(to.Assign(sharding.SlotRange{First: slot, Last: slot, Owners: []string{"b"}}))
	}
	return must(sharding.Diff(p.layout(), to))
}

// move takes every slot to "b". If that succeeds, every hook must have run.
func (p *pair) move() error {
	err := p.mover().Run(p.t.Context(), p.plan())
	if err == nil {
		require.Empty(p.t, p.hooks)
	}
	return err
}

// requireFaithfulMove requires the target to end with the rows that the source had when it was frozen.
func (p *pair) requireFaithfulMove(tables ...string) {
	p.t.Helper()
	var want string
	require.NoError(p.t, p.at(beforeSeal, func() { want = p.a.contents(tables...) }).move())
	require.Equal(p.t, want, p.b.contents(tables...))
	require.Empty(p.t, strings.TrimSpace(p.a.contents(tables...)))
}

func (d *database) contents(tables ...string) (text string) {
	for _, table := range tables {
		text += d.text(`SELECT coalesce(string_agg(t::text, ' ' ORDER BY t::text), '') FROM `+table+` t`) + "\n"
	}
	return text
}

func (d *database) try(sql string) error { return second(d.pool.Exec(d.t.Context(), sql)) }

// hooked has no Inspect, so that tests reach the checks of the move itself.
type hooked struct {
	*postgres.Store
	id   string
	pair *pair
}

func (h hooked) Inspect(context.Context, migrate.Inspection) (migrate.Findings, error) {
	return migrate.Findings{}, nil
}

func (h hooked) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	h.pair.pass(moment(fmt.Sprint(h.id, " ", to.State)))
	return h.Store.Advance(ctx, scope, to)
}

func (h hooked) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		for batch, err := range h.Store.Export(ctx, scope) {
			if h.id == "a" && scope.Mover != 0 {
				h.pair.pass(whileCopying)
			}
			if !yield(batch, err) {
				return
			}
		}
	}
}

// A relay moves by hand, a round at a time, under epoch 2.
type relay struct {
	*pair
	scope migrate.Scope
	seq   uint64
}

func (p *pair) relay() *relay {
	p.b.advance(2, migrate.Importing)
	p.a.advance(2, migrate.Tracking)
	return &relay{pair: p, scope: p.a.all()}
}

func (r *relay) send(batch migrate.Batch) error {
	r.seq++
	return r.b.store.Import(r.t.Context(), r.scope, 2, r.seq, batch)
}

func (r *relay) copy() {
	for batch, err := range r.a.store.Export(r.t.Context(), r.scope) {
		require.NoError(r.t, err)
		require.NoError(r.t, r.send(batch))
	}
}

// round abandons the round after that many batches, and returns how many changes it sent.
func (r *relay) round(batches int) (changes int) {
	var receipt []byte
	for patch, err := range r.a.store.Patches(r.t.Context(), r.scope, 2) {
		require.NoError(r.t, err)
		require.NoError(r.t, r.send(patch.Batch))
		changes, receipt = changes+patch.Batch.Rows, patch.Receipt
		if batches--; batches == 0 {
			return changes
		}
	}
	require.NoError(r.t, r.a.store.Acknowledge(r.t.Context(), r.scope, 2, receipt))
	return changes
}

const wholeRound = -1
