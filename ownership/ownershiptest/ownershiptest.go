// Package ownershiptest checks that a store keeps the contract of [ownership.Store].
//
// It cannot check that a store is durable. Test that by killing the server.
package ownershiptest

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/ownership"
)

const patience = time.Minute

// Run runs the suite as subtests of t. open returns the store of a group, which is
// empty when first opened. A group's name is up to 255 bytes of UTF-8.
func Run(t *testing.T, open func(t *testing.T, group string) ownership.Store) {
	for name, test := range map[string]func(*testing.T, ownership.Store){
		"only the stored version is swapped":    swaps,
		"only the stored version is deleted":    deletes,
		"a known version comes without data":    knownVersions,
		"no version comes back":                 freshVersions,
		"data comes back as it was":             exactData,
		"a list has all with its prefix":        lists,
		"an ended context changes nothing":      endedContext,
		"one of a renewal and an expiry wins":   renewalRacesExpiry,
		"concurrent swaps lose nothing":         concurrentSwaps,
		"a notifier tells of a swap":            notices,
		"members share slots and hand them off": members,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t, t.Name())) })
	}
	t.Run("groups are apart", func(t *testing.T) {
		for _, suffix := range []string{"a", "A", "a ", "á", "a2", "a/b", "%", `'"\`} {
			store := open(t, t.Name()+suffix)
			records, err := store.List(t.Context(), "member/")
			require.NoError(t, err)
			require.Empty(t, records, suffix)
			swap(t, store, "member/x", 0, suffix)
		}
	})
}

func swap(t *testing.T, store ownership.Store, name string, version uint64, data string) uint64 {
	t.Helper()
	next, err := store.Swap(t.Context(), name, version, []byte(data))
	require.NoError(t, err)
	require.NotZero(t, next)
	return next
}

func expect(t *testing.T, store ownership.Store, name string, known, version uint64, data string) {
	t.Helper()
	record, err := store.Get(t.Context(), name, known)
	require.NoError(t, err)
	assert.Equal(t, name, record.Name)
	assert.Equal(t, version, record.Version)
	assert.True(t, data == string(record.Data), "want %.40q, got %.40q", data, record.Data)
}

func swaps(t *testing.T, store ownership.Store) {
	expect(t, store, "a", 0, 0, "")
	_, err := store.Swap(t.Context(), "a", 1, []byte("never"))
	assert.ErrorIs(t, err, ownership.ErrConflict)
	first := swap(t, store, "a", 0, "one")
	second := swap(t, store, "a", first, "two")
	for _, version := range []uint64{0, first, second + 1} {
		_, err := store.Swap(t.Context(), "a", version, []byte("never"))
		assert.ErrorIs(t, err, ownership.ErrConflict)
	}
	expect(t, store, "a", 0, second, "two")
	expect(t, store, "A", 0, 0, "")
}

func deletes(t *testing.T, store ownership.Store) {
	first := swap(t, store, "a", 0, "one")
	second := swap(t, store, "a", first, "two")
	assert.ErrorIs(t, store.Delete(t.Context(), "a", 0), ownership.ErrConflict)
	assert.ErrorIs(t, store.Delete(t.Context(), "a", first), ownership.ErrConflict)
	require.NoError(t, store.Delete(t.Context(), "a", second))
	assert.ErrorIs(t, store.Delete(t.Context(), "a", second), ownership.ErrConflict)
	assert.ErrorIs(t, store.Delete(t.Context(), "a", 0), ownership.ErrConflict)
	_, err := store.Swap(t.Context(), "a", second, []byte("never"))
	assert.ErrorIs(t, err, ownership.ErrConflict)
	expect(t, store, "a", second, 0, "")
}

func knownVersions(t *testing.T, store ownership.Store) {
	first := swap(t, store, "a", 0, "one")
	expect(t, store, "a", first, first, "")
	second := swap(t, store, "a", first, "two")
	expect(t, store, "a", first, second, "two")
}

func freshVersions(t *testing.T, store ownership.Store) {
	seen := map[uint64]bool{}
	for range 2 {
		first := swap(t, store, "a", 0, "same")
		second := swap(t, store, "a", first, "same")
		seen[first], seen[second] = true, true
		require.NoError(t, store.Delete(t.Context(), "a", second))
	}
	assert.Len(t, seen, 4)
}

func exactData(t *testing.T, store ownership.Store) {
	name, version := strings.Repeat("n", 64), uint64(0)
	for _, text := range []string{`{"b": 1,  "a":"\u0000'\\"} `, "żółw 🐢", strings.Repeat("x", 1<<20)} {
		data := []byte(text)
		var err error
		version, err = store.Swap(t.Context(), name, version, data)
		require.NoError(t, err)
		clear(data)
		record, err := store.Get(t.Context(), name, 0)
		require.NoError(t, err)
		clear(record.Data)
		expect(t, store, name, 0, version, text)
	}
}

func lists(t *testing.T, store ownership.Store) {
	var want []ownership.Record
	for _, name := range []string{"table", "member", "member0", "Member/a", "member/a", "member/A", "member/b"} {
		version := swap(t, store, name, 0, name)
		if strings.HasPrefix(name, "member/") {
			want = append(want, ownership.Record{Name: name, Version: version, Data: []byte(name)})
		}
	}
	records, err := store.List(t.Context(), "member/")
	require.NoError(t, err)
	assert.ElementsMatch(t, want, records)
}

func endedContext(t *testing.T, store ownership.Store) {
	version := swap(t, store, "a", 0, "one")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, getErr := store.Get(ctx, "a", 0)
	_, listErr := store.List(ctx, "")
	_, swapErr := store.Swap(ctx, "a", version, []byte("never"))
	for _, err := range []error{getErr, listErr, swapErr, store.Delete(ctx, "a", version)} {
		assert.ErrorIs(t, err, context.Canceled)
	}
	expect(t, store, "a", 0, version, "one")
}

func renewalRacesExpiry(t *testing.T, store ownership.Store) {
	for round := range 20 {
		name := strconv.Itoa(round)
		version := swap(t, store, name, 0, "old")
		expired := make(chan error)
		go func() { expired <- store.Delete(t.Context(), name, version) }()
		_, renewErr := store.Swap(t.Context(), name, version, []byte("new"))
		expireErr := <-expired
		require.NotEqual(t, renewErr == nil, expireErr == nil, "renewal: %v; expiry: %v", renewErr, expireErr)
		require.ErrorIs(t, errors.Join(renewErr, expireErr), ownership.ErrConflict)
	}
}

func concurrentSwaps(t *testing.T, store ownership.Store) {
	const writers, each = 4, 10
	increment := func() error {
		for {
			record, err := store.Get(t.Context(), "a", 0)
			if err == nil {
				_, err = store.Swap(t.Context(), "a", record.Version, append(record.Data, 'x'))
			}
			if !errors.Is(err, ownership.ErrConflict) {
				return err
			}
		}
	}
	errs := make(chan error)
	for range writers {
		go func() {
			for range each {
				errs <- increment()
			}
		}()
	}
	for range writers * each {
		assert.NoError(t, <-errs)
	}
	record, err := store.Get(t.Context(), "a", 0)
	require.NoError(t, err)
	assert.Len(t, record.Data, writers*each)
}

func notices(t *testing.T, store ownership.Store) {
	notifier, ok := store.(ownership.Notifier)
	if !ok {
		t.Skip("the store is not a Notifier")
	}
	ctx, cancel := context.WithCancel(t.Context())
	var calls atomic.Int64
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		notifier.Notify(ctx, "a", func() { calls.Add(1) })
	}()
	version := uint64(0)
	for deadline := time.Now().Add(patience); calls.Load() < 3 && time.Now().Before(deadline); {
		version = swap(t, store, "a", version, "x")
	}
	assert.GreaterOrEqual(t, calls.Load(), int64(3))
	cancel()
	<-ended
}

func members(t *testing.T, store ownership.Store) {
	const slots = 8
	var open [slots]atomic.Int64
	var tokens [slots]atomic.Uint64
	join := func(id string) *ownership.Member[string] {
		m, err := ownership.Join(t.Context(), store, ownership.Config[string]{
			Self: sharding.Node{ID: id}, Slots: slots, TTL: patience,
			Open: func(_ context.Context, g ownership.Grant) (string, error) {
				assert.EqualValues(t, 1, open[g.Slot].Add(1))
				assert.Greater(t, g.Token, tokens[g.Slot].Swap(g.Token))
				return id, nil
			},
			Close: func(_ context.Context, g ownership.Grant, _ string) error {
				open[g.Slot].Add(-1)
				return nil
			},
		})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, m.Leave(context.Background())) })
		return m
	}
	serves := func(m *ownership.Member[string], count int) {
		require.Eventually(t, func() bool { return len(m.Grants()) == count }, patience, time.Millisecond)
	}
	a, b := join("a"), join("b")
	serves(b, slots/2)
	require.NoError(t, a.Leave(t.Context()))
	serves(b, slots)
}
