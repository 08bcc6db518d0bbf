package migratetest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

func (p probe[Tx, S]) requireRefusal() {
	p.t.Helper()
	_, err := p.tryGet(keyA)
	require.ErrorIs(p.t, err, migrate.ErrFenced, "read")
	require.ErrorIs(p.t, p.tryPut(keyA, "refused"), migrate.ErrFenced, "write")
	require.ErrorIs(p.t, p.tryDelete(keyA), migrate.ErrFenced, "delete")
	_, err = p.tryList()
	require.ErrorIs(p.t, err, migrate.ErrFenced, "view")
}

func (s suite[Tx, S]) missingFence(t *testing.T) {
	p := s.open(t)
	require.Zero(t, p.fenceOf(keyA))
	require.Empty(t, p.keys())
	p.requireRefusal()

	require.NoError(t, p.store.Advance(t.Context(), s.slotsOf(keyOther), fence(1, migrate.Serving)))
	require.Zero(t, p.fenceOf(keyA))
	p.requireRefusal()
}

func (s suite[Tx, S]) admission(t *testing.T) {
	p := s.source(t, keyA)
	p.advance(2, migrate.Tracking)
	require.Equal(t, "old", p.get(keyA))
	p.put(keyA, "new")

	for _, f := range []migrate.Fence{fence(2, migrate.Frozen), fence(2, migrate.Gone), fence(3, migrate.Importing)} {
		p.advance(f.Epoch, f.State)
		p.requireRefusal()
		p.put(keyOther, f.String())
	}
	p.advance(3, migrate.Serving)
	require.Equal(t, "new", p.get(keyA), "a refused call took effect")
}

func (s suite[Tx, S]) fenceOrder(t *testing.T) {
	p := s.open(t)
	states := []migrate.State{migrate.Importing, migrate.Tracking, migrate.Frozen, migrate.Serving, migrate.Gone}
	epoch := uint64(1) << 40 // beyond 32 bits
	for _, from := range states {
		for _, to := range states {
			epoch += 2
			p.advance(epoch, from)
			err := p.store.Advance(t.Context(), p.moving, fence(epoch-1, to))
			require.ErrorIs(t, err, migrate.ErrFenced, "%v to %v of an older epoch", from, to)

			want := fence(epoch, to)
			err = p.store.Advance(t.Context(), p.moving, want)
			if from == to || from.Rank() < to.Rank() {
				require.NoError(t, err, "%v to %v", from, to)
			} else {
				require.ErrorIs(t, err, migrate.ErrFenced, "%v to %v", from, to)
				want.State = from
			}
			require.Equal(t, want, p.fenceOf(keyA), "%v to %v", from, to)
		}
	}
}

func (s suite[Tx, S]) atomicAdvance(t *testing.T) {
	p := s.source(t)
	require.NoError(t, p.store.Advance(t.Context(), s.slotsOf(keyOther), fence(5, migrate.Gone)))
	err := p.store.Advance(t.Context(), s.slotsOf(keyA, keyB, keyOther), fence(3, migrate.Tracking))
	require.ErrorIs(t, err, migrate.ErrFenced)
	require.Equal(t, fence(1, migrate.Serving), p.fenceOf(keyA))
	require.Equal(t, fence(1, migrate.Serving), p.fenceOf(keyB))
}

func (s suite[Tx, S]) scheme(t *testing.T) {
	p := s.source(t)
	var err error
	p.layout, err = sharding.NewSlots(sharding.Nodes("a"), sharding.WithHash(sharding.XXHash))
	require.NoError(t, err)
	p.moving.Keyspace = p.layout

	require.ErrorIs(t, p.tryPut(keyA, "new"), migrate.ErrScheme, "write")
	_, err = p.tryList()
	require.ErrorIs(t, err, migrate.ErrScheme, "view")
	_, err = p.store.Fences(t.Context(), p.layout)
	require.ErrorIs(t, err, migrate.ErrScheme, "fences")
	require.ErrorIs(t, p.store.Advance(t.Context(), p.moving, fence(2, migrate.Tracking)), migrate.ErrScheme, "advance")
}

func (s suite[Tx, S]) callersError(t *testing.T) {
	p := s.source(t)
	failure := errors.New("the caller's own")
	fail := func(Tx) error { return failure }
	require.ErrorIs(t, p.do(keyA, fail), failure)
	require.ErrorIs(t, p.store.View(t.Context(), p.moving, fail), failure)
}

// advanceDuringWrite advances the moving slots while a call that has written
// "new" to keyA is open. It calls then as soon as the advance returns, which a
// store whose writes take effect at once may do before the call ends.
func (p probe[Tx, S]) advanceDuringWrite(to migrate.Fence, then func()) (writeErr error) {
	p.t.Helper()
	written, ended := make(chan struct{}), make(chan error, 1)
	held, release := context.WithCancel(p.t.Context())
	defer release()
	go func() {
		ended <- p.do(keyA, func(tx Tx) error {
			err := p.cfg.Put(p.t.Context(), tx, keyA, "new")
			close(written)
			<-held.Done()
			return err
		})
	}()
	select {
	case <-written:
	case err := <-ended:
		require.FailNow(p.t, "the write was not admitted", "%v", err)
	}

	advanced := make(chan error, 1)
	go func() { advanced <- p.store.Advance(p.t.Context(), p.moving, to) }()
	select {
	case err := <-advanced:
		require.NoError(p.t, err)
	case <-time.After(100 * time.Millisecond): // too short a wait could only miss a fault
		stuck := time.AfterFunc(10*time.Second, release)
		p.put(keyOther, "meanwhile")
		require.True(p.t, stuck.Stop(), "the advance held up another slot")
		release()
		require.NoError(p.t, <-advanced)
	}
	then()
	release()
	return <-ended
}

func (s suite[Tx, S]) freezeWaits(t *testing.T) {
	p := s.source(t, keyA)
	p.advance(2, migrate.Tracking)
	var frozen migrate.Batch
	var marks []migrate.Mark
	err := p.advanceDuringWrite(fence(2, migrate.Frozen), func() { frozen, marks = p.total(p.moving), p.marks(2) })
	require.Equal(t, frozen, p.total(p.moving), "a write took effect after the freeze returned")
	if err == nil {
		require.Equal(t, []string{keyA}, keysOf(marks))
	}
}

func (s suite[Tx, S]) trackingWaits(t *testing.T) {
	p := s.source(t, keyA)
	var copied migrate.Batch
	err := p.advanceDuringWrite(fence(2, migrate.Tracking), func() { copied = p.total(p.moving) })
	if err != nil {
		require.Equal(t, "old", p.get(keyA))
	}
	if p.total(p.moving).Sum != copied.Sum {
		require.Equal(t, []string{keyA}, keysOf(p.marks(2)), "a write is neither in the copy nor marked")
	}
}

func (s suite[Tx, S]) view(t *testing.T) {
	p := s.source(t, keyA, keyB, keyOther)
	p.advance(2, migrate.Tracking)
	keys, err := p.tryList()
	require.NoError(t, err)
	require.ElementsMatch(t, []string{keyA, keyB}, keys)

	// The slots leave, are purged and come back while the view reads them.
	err = p.store.View(t.Context(), p.moving, func(tx Tx) (err error) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		if p.store.Advance(ctx, p.moving, fence(2, migrate.Frozen)) == nil { // else the view holds it up, which is safe
			p.advance(2, migrate.Gone)
			require.NoError(t, p.store.Purge(t.Context(), p.moving, 2))
			defer p.advance(3, migrate.Serving)
		}
		keys, err = s.cfg.List(t.Context(), tx, p.moving.Slots)
		return err
	})
	if !errors.Is(err, migrate.ErrFenced) {
		require.NoError(t, err)
		require.ElementsMatch(t, []string{keyA, keyB}, keys, "the view read slots that had left")
	}
}
