//go:build go1.25

package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// The ways in which a run can go wrong.
var (
	errTwoOwners = errors.New("two owners")
	errWrongData = errors.New("wrong data served")
	errDebris    = errors.New("stuck slot or orphaned rows")
	errMisled    = errors.New("caller misled")
)

// A world is three nodes and two slots, few enough that moves keep colliding.
type world struct {
	t      *testing.T
	net    *network
	topo   *topology.Memory
	first  *sharding.Slots
	stores map[string]adapter

	keys, steady []string          // clients write the first, and never the second
	truth        map[string]string // updated as each write commits
	movers       atomic.Int32      // that are still at work
	completed    atomic.Int32      // runs that moved a slot and succeeded
	violation    error             // the first
}

var simNodes = []string{"a", "b", "c"}

func newWorld(t *testing.T, seed uint64, weaken func(*network, *migrate.Memory) adapter) *world {
	w := &world{
		t:      t,
		net:    &network{random: rand.New(rand.NewPCG(seed, 0))},
		topo:   topology.NewMemory(),
		stores: map[string]adapter{},
		truth:  map[string]string{},
	}
	for _, id := range simNodes {
		if store := migrate.NewMemory(); weaken == nil {
			w.stores[id] = store
		} else {
			w.stores[id] = unverified{weaken(w.net, store)}
		}
	}
	w.first = w.layout("a", "b")
	require.NoError(t, w.localMover().Init(t.Context(), w.first))

	for slot, id := range []string{"a", "b"} {
		keys := keysIn(w.first, slot, 3)
		w.keys, w.steady = append(w.keys, keys[:2-slot]...), append(w.steady, keys[2])
		for _, key := range []string{keys[0], keys[2]} {
			w.truth[key] = "first"
			call := migrate.Call{Keyspace: w.first, Slot: slot, Key: key}
			require.NoError(t, w.stores[id].Do(t.Context(), call, func(tx *migrate.MemoryTx) error { return tx.Put(key, "first") }))
		}
	}
	return w
}

// layout gives each slot an owner. Node c is a member only while it owns one.
func (w *world) layout(owners ...string) *sharding.Slots {
	var ranges []sharding.SlotRange
	for slot := range owners {
		ranges = append(ranges, sharding.SlotRange{First: slot, Last: slot, Owners: owners[slot : slot+1]})
	}
	members := simNodes
	if !slices.Contains(owners, "c") {
		members = simNodes[:2]
	}
	layout, err := sharding.NewSlotsFrom(sharding.Nodes(members...), ranges, sharding.WithSlotCount(len(owners)))
	require.NoError(w.t, err)
	return layout
}

func (w *world) document() topology.Document {
	doc, err := w.topo.Load(w.t.Context())
	require.NoError(w.t, err)
	return doc
}

func (w *world) fail(kind error, format string, args ...any) {
	w.net.mu.Lock()
	defer w.net.mu.Unlock()
	if w.violation == nil {
		w.violation = fmt.Errorf("%w after call %d: %s", kind, len(w.net.trace), fmt.Sprintf(format, args...))
	}
}

func (w *world) fork() *rand.Rand { return rand.New(rand.NewPCG(w.net.random.Uint64(), 0)) }

func (w *world) localMover() *migrate.Mover {
	m, err := migrate.NewMover(w.topo, func(n sharding.Node) (adapter, error) { return w.stores[n.ID], nil }, migrate.Config{})
	require.NoError(w.t, err)
	return m
}

func (w *world) dial(p *process) func(sharding.Node) (remoteStore, error) {
	return func(n sharding.Node) (remoteStore, error) { return remoteStore{p, n.ID, w.stores[n.ID]}, nil }
}

func (w *world) remoteMover(p *process, cfg migrate.Config) *migrate.Mover {
	cfg.Concurrency = 1 // rival movers supply the concurrency, in an order that can be replayed
	m, err := migrate.NewMover(remoteTopology{p, w.topo}, w.dial(p), cfg)
	require.NoError(w.t, err)
	return m
}

// run has p carry out a plan, which may fail for any reason that faults explain.
func (w *world) run(ctx context.Context, p *process, cfg migrate.Config, to *sharding.Slots) error {
	from := w.document().Layout
	err := w.remoteMover(p, cfg).Run(ctx, &sharding.Plan{From: from, To: to})
	if errors.Is(err, migrate.ErrMismatch) || err != nil && strings.Contains(err.Error(), "panic") {
		w.fail(errMisled, "%v", err)
	}
	if err == nil && from.Fingerprint() != to.Fingerprint() {
		w.completed.Add(1)
	}
	return err
}

// startOperator runs random plans, in processes that may crash or be interrupted.
func (w *world) startOperator(name string, plans int) {
	random := w.fork()
	w.movers.Add(1)
	w.net.spawn(func() {
		for i := range plans {
			time.Sleep(tick*time.Duration(random.IntN(100)) + time.Duration(random.IntN(int(tick))))
			p := &process{name: fmt.Sprint(name, i), net: w.net, mover: true}
			patience := time.Hour
			switch random.IntN(6) {
			case 0, 1:
				p.crashAt, p.crashFate = 1+random.IntN(50), requestLost+fate(random.IntN(3))
			case 2:
				patience = tick * time.Duration(random.IntN(150))
			}
			ctx, cancel := context.WithTimeout(w.t.Context(), patience)
			cfg := migrate.Config{SlotsPerMove: 1 + random.IntN(2), MaxLag: 1 + random.IntN(3), CompareKeys: random.IntN(4) == 0}
			nodes := simNodes[:2+random.IntN(2)]
			_ = w.run(ctx, p, cfg, w.layout(nodes[random.IntN(len(nodes))], nodes[random.IntN(len(nodes))]))
			cancel()
		}
		w.net.park(nil, name+" stops") // so that the clients notice at a definite step
		w.movers.Add(-1)
	})
}

// startSupervisor is impatient enough to abort live movers.
func (w *world) startSupervisor() {
	m := w.remoteMover(&process{name: "supervisor", net: w.net, mover: true}, migrate.Config{})
	interval := tick*time.Duration(5+w.net.random.IntN(50)) + 1
	w.net.spawn(func() {
		ctx, cancel := context.WithTimeout(w.t.Context(), 300*tick+2)
		defer cancel()
		_ = m.Supervise(ctx, interval, nil)
	})
}

// startClient makes requests while any mover is at work.
func (w *world) startClient(name string) {
	random := w.fork()
	p := &process{name: name, net: w.net}
	w.net.spawn(func() {
		follower, err := topology.NewFollower(w.t.Context(), remoteTopology{p, w.topo}, topology.FollowerConfig[remoteStore]{Open: w.dial(p)})
		if err != nil {
			return
		}
		defer follower.Close()
		client := migrate.NewClient(follower)
		for i := 0; w.movers.Load() > 0; i++ {
			ctx, cancel := context.WithTimeout(w.t.Context(), 50*tick+3)
			if random.IntN(8) == 0 {
				w.scatter(ctx, client)
			} else {
				w.request(ctx, client, w.keys[random.IntN(len(w.keys))], fmt.Sprint(name, ".", i), random.IntN(4))
			}
			cancel()
			time.Sleep(tick*time.Duration(random.IntN(2<<random.IntN(6))) + tick/2)
		}
	})
}

// request reads key, and then leaves, deletes or writes it.
func (w *world) request(ctx context.Context, client *migrate.Client[*migrate.MemoryTx], key, value string, action int) {
	commits := 0
	err := client.Do(ctx, key, func(tx *migrate.MemoryTx) error {
		if commits++; commits > 1 {
			w.fail(errMisled, "request %s ran twice", value)
		}
		if got, _, _ := tx.Get(key); got != w.truth[key] {
			w.fail(errWrongData, "%s is %q, not %q", key, got, w.truth[key])
		}
		switch action {
		case 0:
			return nil
		case 1:
			delete(w.truth, key)
			return tx.Delete(key)
		default:
			w.truth[key] = value
			return tx.Put(key, value)
		}
	})
	if err == nil && commits == 0 || errors.Is(err, migrate.ErrUnavailable) && commits > 0 {
		w.fail(errMisled, "request %s committed %d times, and returned %v", value, commits, err)
	}
}

func (w *world) scatter(ctx context.Context, client *migrate.Client[*migrate.MemoryTx]) {
	lists, err := migrate.Scatter(ctx, client, listKeys)
	if err != nil {
		return
	}
	seen := slices.Sorted(slices.Values(slices.Concat(lists...)))
	missed := slices.ContainsFunc(w.steady, func(key string) bool { return !slices.Contains(seen, key) })
	if missed || len(slices.Compact(slices.Clone(seen))) != len(seen) {
		w.fail(errWrongData, "a scatter saw %v", seen)
	}
}

func (w *world) fences(id string) []migrate.Fence {
	fences, _ := w.stores[id].Fences(context.Background(), w.first) // fails only for another scheme
	return fences
}

// checkOwners runs after every step.
func (w *world) checkOwners() {
	var owners [2]string
	for _, id := range simNodes {
		for slot, fence := range w.fences(id) {
			if !fence.State.Admits() {
				continue
			}
			if owners[slot] != "" {
				w.fail(errTwoOwners, "slot %d is served by %s and %s", slot, owners[slot], id)
			}
			owners[slot] = id
		}
	}
}

// finish runs the world to its end, recovers, and returns the first violation.
func (w *world) finish() error {
	w.net.run(w.checkOwners)
	if err := w.localMover().Recover(w.t.Context()); err != nil {
		w.fail(errDebris, "%v", err)
	}
	w.checkOwners()
	doc := w.document()
	if len(doc.Moves) > 0 {
		w.fail(errDebris, "moves remain: %v", doc.Moves)
	}

	stored := map[string]string{}
	for _, id := range simNodes {
		for slot, fence := range w.fences(id) {
			scope := migrate.Scope{Keyspace: w.first, Slots: []int{slot}}
			if doc.Layout.(*sharding.Slots).Owners(slot)[0] != id {
				keys := sortedKeys(w.t.Context(), w.stores[id], scope)
				if len(keys) > 0 || fence.State != migrate.Gone && fence.State != migrate.Unfenced {
					w.fail(errDebris, "slot %d is %v on %s, which does not own it and holds %v", slot, fence, id, keys)
				}
				continue
			}
			err := w.stores[id].View(w.t.Context(), scope, func(tx *migrate.MemoryTx) error {
				maps.Insert(stored, tx.All())
				return nil
			})
			if err != nil || fence.State != migrate.Serving {
				w.fail(errDebris, "slot %d is %v on its owner, %s", slot, fence, id)
			}
		}
	}
	if !maps.Equal(stored, w.truth) {
		w.fail(errWrongData, "the owners hold %v, not %v", stored, w.truth)
	}
	return w.violation
}

// story returns the numbered calls of the run.
func (w *world) story() string {
	var story strings.Builder
	for i, line := range w.net.trace {
		fmt.Fprintf(&story, "%4d %s\n", i+1, line)
	}
	return story.String()
}
