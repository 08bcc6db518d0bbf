package hotkeys

import (
	"context"
	"fmt"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/retry"
)

// storeWait bounds the calls to the store for which an application waits.
const storeWait = time.Second

// CurrentSalts returns a table that lists every salted key which another instance
// may be writing. Call it anew for each request. It does no I/O while the store can
// be reached. Once that has failed for nearly Controller.Settle, it fails with [ErrStale].
func (f *Fleet) CurrentSalts(ctx context.Context) (*sharding.Salts, error) {
	if !f.cfg.Controller.Now().Before(*f.currentUntil.Load()) {
		ctx, cancel := context.WithTimeout(ctx, storeWait)
		defer cancel()
		if err := f.refresh(ctx); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrStale, err)
		}
	}
	return f.latest(), nil
}

// Salts is [Fleet.CurrentSalts] for a service that must go on while the store is down.
// It cannot fail, so from its first call the fleet splits no key until every instance
// has loaded the table. One that exits without [Fleet.Close] holds up splits until [Forget].
func (f *Fleet) Salts() *sharding.Salts {
	if !f.unchecked.Load() {
		f.unchecked.Store(true)
		f.noteChange()
	}
	return f.latest()
}

func (f *Fleet) latest() *sharding.Salts { return f.follower.Snapshot().Document.Salts }

// refresh loads the table. A split that it misses was prepared after the load began,
// and so is not written to for Settle. A tenth of that is left for clocks that drift.
func (f *Fleet) refresh(ctx context.Context) error {
	until := f.cfg.Controller.Now().Add(f.cfg.Controller.Settle / 10 * 9)
	err := f.follower.Refresh(ctx)
	if err == nil {
		f.currentUntil.Store(&until)
	}
	return err
}

// keepCurrent is needed because a watch that has been cut off looks like one with no news.
func (f *Fleet) keepCurrent(ctx context.Context) {
	for period := max(f.cfg.Controller.Settle/4, 10*time.Millisecond); retry.Sleep(ctx, period) == nil; {
		f.attempt(ctx, "loading the table", f.refresh)
	}
}

func (f *Fleet) noteChange() {
	select {
	case f.changed <- struct{}{}:
	default:
	}
}

// register tells the leader which table this instance has, if that is news.
func (f *Fleet) register(ctx context.Context) error {
	doc := f.follower.Snapshot().Document
	entry := reader{ID: f.id, Loaded: doc.Version, Settle: f.cfg.Controller.Settle, Unchecked: f.unchecked.Load()}
	if last := f.registered; last.ID != "" && last.Unchecked == entry.Unchecked && (last == entry || !hasKeys(doc)) {
		return nil
	}
	_, err := editNote(ctx, f.notes, readersNote, func(note *readers) bool {
		note.put(entry)
		return true
	})
	if err == nil {
		f.registered = entry
	}
	return err
}

func (f *Fleet) keepRegistered(ctx context.Context) {
	for {
		select {
		case <-f.changed:
		case <-ctx.Done():
			return
		}
		for !f.attempt(ctx, "acknowledging the table", f.register) && retry.Sleep(ctx, f.round()) == nil {
			continue
		}
	}
}

func (f *Fleet) unregister() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*storeWait)
	defer cancel()
	if _, err := editNote(ctx, f.notes, readersNote, func(note *readers) bool {
		return note.remove(func(r reader) bool { return r.ID == f.id })
	}); err != nil {
		f.cfg.OnError(fmt.Errorf("hotkeys: leaving the fleet as %s: %w", f.id, err))
	}
}
