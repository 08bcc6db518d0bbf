//go:build go1.25

package migrate_test

import (
	"context"
	"errors"
	"fmt"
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
	errLastCopy  = errors.New("data lost that a disaster had spared")
	errSpoiled   = errors.New("a move committed after its source lost writes")
)

// A scenario is what may happen in a world, beyond a bad network and dying movers.
type scenario struct {
	cuts          bool // plans change pins, ranges or the slot count
	disaster      disaster
	stampless     bool
	hastyStandbys bool // a mover cannot wait for them
	patches       bool // the stores are Patchers
	weaken        func(forcible, *network) simStore
}

// A world is three nodes and five keys, few enough that moves keep colliding.
type world struct {
	scenario
	t       *testing.T
	net     *network
	topo    *topology.Memory
	ranged  bool
	first   sharding.Rebalancer
	servers map[string]*server
	tables  map[string]*topology.Table // of each scheme so far
	latest  *topology.Table
	version uint64 // of latest

	truth     map[string]string // updated as each write commits
	movers    atomic.Int32      // that are still at work
	completed atomic.Int32      // runs that moved a slot and succeeded
	violation error             // the first
	aftermath
}

var (
	simNodes = []string{"a", "b", "c"}
	// Under modulo 2 or a split at "5", each half has a key that never changes.
	busyKeys, steadyKeys = []string{"0", "2", "7"}, []string{"4", "9"}
	simKeys              = slices.Concat(busyKeys, steadyKeys)
)

func newWorld(t *testing.T, seed uint64, s scenario) *world {
	w := &world{
		scenario: s, t: t,
		net:     &network{random: rand.New(rand.NewPCG(seed, 0))},
		topo:    topology.NewMemory(),
		servers: map[string]*server{},
		tables:  map[string]*topology.Table{},
		truth:   map[string]string{},
	}
	for _, id := range simNodes {
		w.servers[id] = w.newServer(id)
	}
	w.ranged = s.cuts && w.net.random.IntN(2) == 0
	w.first = w.layout("a", "b")
	require.NoError(t, w.localMover().InitLayout(t.Context(), w.first))

	table := w.table()
	for _, key := range slices.DeleteFunc(slices.Clone(simKeys), func(key string) bool { return key == "2" }) {
		w.truth[key] = "first"
		call := migrate.Call{Keyspace: table, Slot: table.Slot(key), Key: key}
		require.NoError(t, w.servers[w.first.Locate(key)].memory().Do(t.Context(), call, func(tx *migrate.MemoryTx) error { return tx.Put(key, "first") }))
	}
	for _, s := range w.servers {
		s.replicate()
	}
	return w
}

// layout gives each of 1 to 4 slots or ranges an owner. Node c is a member only while it owns one.
func (w *world) layout(owners ...string) (layout sharding.Rebalancer) {
	members := sharding.Nodes(simNodes...)
	if !slices.Contains(owners, "c") {
		members = members[:2]
	}
	var err error
	if w.ranged {
		bounds := [][]string{1: {"", ""}, 2: {"", "5", ""}, 3: {"", "1", "8", ""}, 4: {"", "3", "5", "8", ""}}[len(owners)]
		var ranges []sharding.Range
		for i, owner := range owners {
			ranges = append(ranges, sharding.Range{Index: i, Start: bounds[i], End: bounds[i+1], Owner: owner})
		}
		layout, err = sharding.NewKeyRangeFrom(members, ranges)
	} else {
		var ranges []sharding.SlotRange
		for slot := range owners {
			ranges = append(ranges, sharding.SlotRange{First: slot, Last: slot, Owners: owners[slot : slot+1]})
		}
		layout, err = sharding.NewSlotsFrom(members, ranges, sharding.WithSlotCount(len(owners)), sharding.WithHash(sharding.Decimal))
	}
	require.NoError(w.t, err)
	return layout
}

func (w *world) randomLayout(random *rand.Rand) sharding.Rebalancer {
	nodes, owners := simNodes[:2+random.IntN(2)], make([]string, 2)
	if w.cuts {
		owners = make([]string, 1+random.IntN(4))
	}
	for i := range owners {
		owners[i] = nodes[random.IntN(len(nodes))]
	}
	layout := w.layout(owners...)
	if !w.cuts || random.IntN(2) == 0 {
		return layout
	}
	key := simKeys[random.IntN(len(simKeys))]
	pinned, err := sharding.NewPinned(layout).Pin(key, simNodes[random.IntN(2)])
	if !slices.Contains(owners, "c") && random.IntN(2) == 0 {
		pinned, err = sharding.NewPinned(layout).Dedicate(key, sharding.Node{ID: "c"})
	}
	require.NoError(w.t, err)
	return pinned
}

// table also remembers the table, to make sense of stores that are behind.
func (w *world) table() *topology.Table {
	if doc := w.document(); doc.Version != w.version {
		var err error
		w.latest, err = doc.Table()
		require.NoError(w.t, err)
		w.version, w.tables[w.latest.Scheme()] = doc.Version, w.latest
	}
	return w.latest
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
	m, err := migrate.NewMover(w.topo, func(n sharding.Node) (*migrate.Memory, error) { return w.servers[n.ID].memory(), nil }, migrate.Config{})
	require.NoError(w.t, err)
	return m
}

func (w *world) dial(p *process) func(sharding.Node) (remoteStore, error) {
	return func(n sharding.Node) (remoteStore, error) { return remoteStore{p, w.servers[n.ID]}, nil }
}

func (w *world) remoteMover(p *process, cfg migrate.Config) *migrate.Mover {
	cfg.Concurrency = 1 // rival movers supply the concurrency, in an order that can be replayed
	m, err := migrate.NewMover(remoteTopology{p, w.topo}, w.dial(p), cfg)
	require.NoError(w.t, err)
	return m
}

// run has p carry out a plan, which may fail for any reason that faults explain.
func (w *world) run(ctx context.Context, p *process, cfg migrate.Config, plan *sharding.Plan) error {
	err := w.remoteMover(p, cfg).Run(ctx, plan)
	if errors.Is(err, migrate.ErrMismatch) && w.struck == nil || err != nil && strings.Contains(err.Error(), "panic") {
		w.fail(errMisled, "%v", err)
	}
	if errors.Is(err, migrate.ErrUnprepared) && w.struck == nil && w.weaken == nil {
		w.fail(errMisled, "a false alarm: %v", err)
	}
	if err == nil && plan.From.Fingerprint() != plan.To.Fingerprint() {
		w.completed.Add(1)
		w.checkSuccess(p, plan)
	}
	return err
}

func (w *world) planTo(to sharding.Rebalancer) *sharding.Plan {
	return &sharding.Plan{From: w.document().Layout, To: to}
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
				p.crashAt, p.crashFate = 1+random.IntN(90), requestLost+fate(random.IntN(3))
			case 2:
				patience = tick * time.Duration(random.IntN(250))
			}
			ctx, cancel := context.WithTimeout(w.t.Context(), patience)
			cfg := migrate.Config{SlotsPerMove: 1 + random.IntN(2), MaxLag: 1 + random.IntN(3), CompareKeys: random.IntN(4) == 0}
			_ = w.run(ctx, p, cfg, w.planTo(w.randomLayout(random)))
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
				w.request(ctx, p, client, busyKeys[random.IntN(len(busyKeys))], fmt.Sprint(name, ".", i), random.IntN(4))
			}
			cancel()
			time.Sleep(tick*time.Duration(random.IntN(2<<random.IntN(6))) + tick/2)
		}
	})
}

// request reads key, and then leaves, deletes or writes it.
func (w *world) request(ctx context.Context, p *process, client *migrate.Client[*migrate.MemoryTx], key, value string, action int) {
	commits := 0
	err := client.Do(ctx, key, func(tx *migrate.MemoryTx) error {
		if commits++; commits > 1 {
			w.fail(errMisled, "request %s ran twice", value)
		}
		if w.usurps(p.talkingTo, key) {
			return tx.Put(key, "lost to a usurper")
		}
		if got, _, _ := tx.Get(key); got != w.truth[key] && !w.destroyed[key] {
			w.fail(w.lossKind(), "%s is %q, not %q", key, got, w.truth[key])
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
	if err != nil || w.struck != nil && w.disaster != emptied { // a usurper answers as if it owned the slots
		return
	}
	seen := slices.Sorted(slices.Values(slices.Concat(lists...)))
	missed := slices.ContainsFunc(steadyKeys, func(key string) bool { return !slices.Contains(seen, key) })
	if missed || len(slices.Compact(slices.Clone(seen))) != len(seen) {
		w.fail(w.lossKind(), "a scatter saw %v", seen)
	}
}

// check runs after every step.
func (w *world) check() {
	w.table()
	w.watchForDisaster()
	for _, key := range simKeys {
		var owner string
		for _, id := range simNodes {
			if !w.fenceOf(w.servers[id].memory(), key).State.Admits() || w.usurps(w.servers[id], key) || w.destroyed[key] {
				continue
			}
			if owner != "" {
				w.fail(errTwoOwners, "key %s is served by %s and %s", key, owner, id)
			}
			owner = id
		}
	}
}

// fenceOf goes by the store's own scheme.
func (w *world) fenceOf(store *migrate.Memory, key string) migrate.Fence {
	table, fenced := w.tables[store.Scheme()]
	if !fenced {
		return migrate.Fence{}
	}
	fences, _ := store.Fences(context.Background(), table) // fails only for another scheme
	return fences[table.Slot(key)]
}

// finish runs the world to its end, recovers, and returns the first violation.
func (w *world) finish() error {
	w.net.run(w.check)
	m := w.localMover()
	w.mend(m)
	if err := m.Recover(w.t.Context()); err != nil {
		w.fail(errDebris, "%v", err)
	}
	if problems, err := m.Verify(w.t.Context()); err != nil || len(problems) > 0 {
		w.fail(errDebris, "%v %v", problems, err)
	}
	table := w.table()
	for _, key := range simKeys {
		for _, id := range simNodes {
			w.checkEnd(table, id, key)
		}
	}
	return w.violation
}

func (w *world) checkEnd(table *topology.Table, id, key string) {
	store := w.servers[id].memory()
	fence := w.fenceOf(store, key)
	if table.Owner(table.Slot(key)) != id {
		_, held := store.Held()[key]
		// A node that has left may keep what a disaster brought back.
		if (held || store.Scheme() == table.Scheme() && fence.State.Rank() != 0 && fence.State != migrate.Gone) && (w.isMember(id) || w.struck != w.servers[id]) {
			w.fail(errDebris, "%s does not own key %s, which is %v there; held: %v", id, key, fence, held)
		}
		return
	}
	var value string
	err := store.Do(w.t.Context(), migrate.Call{Keyspace: table, Slot: table.Slot(key), Key: key}, func(tx *migrate.MemoryTx) (err error) {
		value, _, err = tx.Get(key)
		return err
	})
	if err != nil || fence.State != migrate.Serving {
		w.fail(errDebris, "key %s is %v on its owner, %s", key, fence, id)
	}
	if value != w.truth[key] && !w.destroyed[key] {
		w.fail(w.lossKind(), "%s ends as %q, not %q", key, value, w.truth[key])
	}
}

func (w *world) isMember(id string) bool {
	return slices.Contains(w.document().Layout.Nodes(), sharding.Node{ID: id})
}

// story returns the numbered calls of the run.
func (w *world) story() string {
	var story strings.Builder
	for i, line := range w.net.trace {
		fmt.Fprintf(&story, "%4d %s\n", i+1, line)
	}
	return story.String()
}
