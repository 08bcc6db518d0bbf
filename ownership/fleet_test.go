//go:build go1.25

package ownership_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/ownership"
)

const ttl = 2 * time.Second

var errDown = errors.New("the store is down")

// A link is one instance's way to the store. It gives no notices, as SQL does not.
type link struct {
	store        ownership.Store
	cut          atomic.Bool
	calls, bytes atomic.Int64
}

func (l *link) carry(bytes int) error {
	l.calls.Add(1)
	l.bytes.Add(int64(bytes))
	if l.cut.Load() {
		return errDown
	}
	return nil
}

func (l *link) Get(ctx context.Context, name string, known uint64) (ownership.Record, error) {
	record, err := l.store.Get(ctx, name, known)
	return record, errors.Join(err, l.carry(len(name)+len(record.Data)))
}

func (l *link) List(ctx context.Context, prefix string) ([]ownership.Record, error) {
	records, err := l.store.List(ctx, prefix)
	bytes := len(prefix)
	for _, record := range records {
		bytes += len(record.Name) + len(record.Data)
	}
	return records, errors.Join(err, l.carry(bytes))
}

func (l *link) Swap(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
	if err := l.carry(len(name) + len(data)); err != nil {
		return 0, err
	}
	return l.store.Swap(ctx, name, version, data)
}

func (l *link) Delete(ctx context.Context, name string, version uint64) error {
	if err := l.carry(len(name)); err != nil {
		return err
	}
	return l.store.Delete(ctx, name, version)
}

type (
	// A slot's state is the context that it was opened with.
	state  = context.Context
	config = ownership.Config[state]
)

// A fleet is instances in virtual time. It fails the test if two have a slot open.
type fleet struct {
	t       *testing.T
	store   *ownership.Memory
	slots   int
	ttl     time.Duration
	notices bool

	mu     sync.Mutex
	latest map[int]state
	opens  int
}

type instance struct {
	*ownership.Member[state]
	link   *link
	events []ownership.Event // guarded by fleet.mu
	fleet  *fleet
}

func inFleet(t *testing.T, slots int, test func(*testing.T, *fleet)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &fleet{t: t, store: ownership.NewMemory(), slots: slots, ttl: ttl, latest: map[int]state{}})
	})
}

func (f *fleet) open(ctx context.Context, g ownership.Grant) (state, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if old := f.latest[g.Slot]; old != nil {
		assert.Error(f.t, old.Err(), "slot %d has two owners", g.Slot)
	}
	f.latest[g.Slot] = ctx
	f.opens++
	return ctx, nil
}

func (f *fleet) join(id string, edits ...func(*config)) *instance {
	in := &instance{link: &link{store: f.store}, fleet: f}
	cfg := config{Self: sharding.Node{ID: id}, Slots: f.slots, TTL: f.ttl, Open: f.open, OnEvent: func(e ownership.Event) {
		f.mu.Lock()
		defer f.mu.Unlock()
		in.events = append(in.events, e)
	}}
	for _, edit := range edits {
		edit(&cfg)
	}
	var store ownership.Store = in.link
	if f.notices {
		store = struct {
			ownership.Store
			ownership.Notifier
		}{store, f.store}
	}
	var err error
	in.Member, err = ownership.Join(f.t.Context(), store, cfg)
	require.NoError(f.t, err)
	f.t.Cleanup(func() {
		_ = in.Leave(f.t.Context()) // which has ended, so this is abrupt
		<-in.Done()
	})
	return in
}

// joinAll joins so many instances, in order of age, and lets them settle.
func (f *fleet) joinAll(count int, edits ...func(*config)) (instances []*instance) {
	for i := range count {
		instances = append(instances, f.join(strconv.Itoa(i), edits...))
		time.Sleep(f.ttl / 10)
	}
	f.settle()
	return instances
}

func (f *fleet) settle() { time.Sleep(f.ttl) }

// moves returns how many slots were opened since it was last called.
func (f *fleet) moves() (opens int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	opens, f.opens = f.opens, 0
	return opens
}

func (f *fleet) status() ownership.Status {
	status, err := ownership.ReadStatus(f.t.Context(), f.store)
	require.NoError(f.t, err)
	return status
}

func (in *instance) saw(kind ownership.EventKind) []ownership.Event {
	in.fleet.mu.Lock()
	defer in.fleet.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(in.events), func(e ownership.Event) bool { return e.Kind != kind })
}

func (in *instance) try(key string) error {
	return in.Do(context.Background(), key, func(context.Context, ownership.Grant, state) error { return nil })
}

// ownKey returns a key that the instance serves.
func (in *instance) ownKey() string { return keyIn(in.Grants()[0].Slot, in.fleet.slots) }

func shares(instances ...*instance) (counts []int) {
	for _, in := range instances {
		counts = append(counts, len(in.Grants()))
	}
	return counts
}
