package migratetest

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

// Hash tags put these keys in three slots, of which the first two are moved.
const (
	keyA, keyA2 = "{a}1", "{a}2"
	keyB        = "{b}1"
	keyOther    = "{c}1"
)

// A probe drives one store, and fails the test on errors that it does not return.
type probe[Tx any, S Adapter[Tx]] struct {
	suite[Tx, S]
	t      *testing.T
	store  S
	moving migrate.Scope // the slots of keyA and keyB
}

func (s suite[Tx, S]) open(t *testing.T) probe[Tx, S] {
	return probe[Tx, S]{s, t, s.cfg.Open(t), s.slotsOf(keyA, keyB)}
}

// source opens a store that serves the three slots and holds the given keys,
// each with the value "old".
func (s suite[Tx, S]) source(t *testing.T, keys ...string) probe[Tx, S] {
	p := s.open(t)
	require.NoError(t, p.store.Advance(t.Context(), s.slotsOf(keyA, keyB, keyOther), fence(1, migrate.Serving)))
	for _, key := range keys {
		p.put(key, "old")
	}
	return p
}

// target opens a store that is importing the moving slots at epoch 2.
func (s suite[Tx, S]) target(t *testing.T) probe[Tx, S] {
	p := s.open(t)
	p.advance(2, migrate.Importing)
	return p
}

func fence(epoch uint64, state migrate.State) migrate.Fence {
	return migrate.Fence{Epoch: epoch, State: state}
}

func (s suite[Tx, S]) slotsOf(keys ...string) migrate.Scope {
	scope := migrate.Scope{Keyspace: s.layout}
	for _, key := range keys {
		scope.Slots = append(scope.Slots, s.layout.Slot(key))
	}
	slices.Sort(scope.Slots)
	return scope
}

func (p probe[Tx, S]) only(keys ...string) migrate.Scope {
	scope := p.moving
	scope.Keys = keys
	return scope
}

func (p probe[Tx, S]) advance(epoch uint64, state migrate.State) {
	p.t.Helper()
	require.NoError(p.t, p.store.Advance(p.t.Context(), p.moving, fence(epoch, state)))
}

func (p probe[Tx, S]) fenceOf(key string) migrate.Fence {
	p.t.Helper()
	fences, err := p.store.Fences(p.t.Context(), p.layout)
	require.NoError(p.t, err)
	require.Len(p.t, fences, p.layout.Len())
	return fences[p.layout.Slot(key)]
}

func (p probe[Tx, S]) do(key string, fn func(Tx) error) error {
	return p.store.Do(p.t.Context(), migrate.Call{Keyspace: p.layout, Slot: p.layout.Slot(key), Key: key}, fn)
}

func (p probe[Tx, S]) tryPut(key, value string) error {
	return p.do(key, func(tx Tx) error { return p.cfg.Put(p.t.Context(), tx, key, value) })
}

func (p probe[Tx, S]) tryDelete(key string) error {
	return p.do(key, func(tx Tx) error { return p.cfg.Delete(p.t.Context(), tx, key) })
}

const absent = "(absent)"

func (p probe[Tx, S]) tryGet(key string) (value string, err error) {
	err = p.do(key, func(tx Tx) (err error) {
		var ok bool
		if value, ok, err = p.cfg.Get(p.t.Context(), tx, key); !ok {
			value = absent
		}
		return err
	})
	return value, err
}

func (p probe[Tx, S]) tryList() (keys []string, err error) {
	err = p.store.View(p.t.Context(), p.moving, func(tx Tx) (err error) {
		keys, err = p.cfg.List(p.t.Context(), tx, p.moving.Slots)
		return err
	})
	return keys, err
}

func (p probe[Tx, S]) put(key, value string) {
	p.t.Helper()
	require.NoError(p.t, p.tryPut(key, value))
}

func (p probe[Tx, S]) get(key string) string {
	p.t.Helper()
	value, err := p.tryGet(key)
	require.NoError(p.t, err)
	return value
}

// keys returns the distinct keys of the moving slots, sorted.
func (p probe[Tx, S]) keys() (keys []string) {
	p.t.Helper()
	for page, err := range p.store.Keys(p.t.Context(), p.moving) {
		require.NoError(p.t, err)
		keys = append(keys, page...)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (p probe[Tx, S]) marks(epoch uint64) []migrate.Mark {
	p.t.Helper()
	marks, err := p.store.Marks(p.t.Context(), p.moving, epoch, 100)
	require.NoError(p.t, err)
	return marks
}

func keysOf(marks []migrate.Mark) (keys []string) {
	for _, mark := range marks {
		keys = append(keys, mark.Key)
	}
	return keys
}

func (p probe[Tx, S]) export(scope migrate.Scope) (batches []migrate.Batch) {
	p.t.Helper()
	for batch, err := range p.store.Export(p.t.Context(), scope) {
		require.NoError(p.t, err)
		batches = append(batches, batch)
	}
	return batches
}

// total returns a batch with only the totals of Rows and Sum.
func (p probe[Tx, S]) total(scope migrate.Scope) (total migrate.Batch) {
	p.t.Helper()
	for _, batch := range p.export(scope) {
		total.Rows += batch.Rows
		total.Sum += batch.Sum
	}
	return total
}

// replacement returns the batches that make another store's key equal to p's.
func (p probe[Tx, S]) replacement(key string) []migrate.Batch {
	p.t.Helper()
	batches := p.export(p.only(key))
	if len(batches) == 0 {
		batches = make([]migrate.Batch, 1)
	}
	batches[0].Delete = []string{key}
	return batches
}

// load imports batches numbered from last+1, and returns the last number used.
func (p probe[Tx, S]) load(epoch, last uint64, batches []migrate.Batch) uint64 {
	p.t.Helper()
	for _, batch := range batches {
		last++
		require.NoError(p.t, p.store.Import(p.t.Context(), p.moving, epoch, last, batch))
	}
	return last
}
