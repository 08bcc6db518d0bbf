package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/panics"
	"github.com/sharding/sharding/topology"
)

// move takes one move through its whole life.
func (m *Mover) move(ctx context.Context, move topology.Move, meter *meter) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	lasting, cancel := outlasting(ctx)
	defer cancel()
	layout, err := m.begin(lasting, &move)
	if err != nil {
		return err
	}

	var committed *sharding.Slots
	failure := panics.Catch(func() (err error) {
		committed, err = m.transfer(ctx, layout, move, meter)
		return err
	})
	o := outcome{move: move, layout: committed}
	o.move.Phase = topology.Committed
	if failure != nil { // which does not prove that the commit failed
		o, err = m.decide(lasting, move)
		if err == nil && o.move.Phase == topology.Committed {
			failure = nil
		} else if err == nil && !o.aborted {
			failure = ErrAborted
		}
		if err == nil {
			err = m.checkOwner(lasting, o)
		}
	}
	if err == nil {
		err = m.release(lasting, o)
	}
	if err == nil {
		err = m.clean(lasting, o)
	}
	if err != nil {
		failure = errors.Join(failure, fmt.Errorf("left for Recover to finish: %w", err))
	}
	if failure != nil {
		return fmt.Errorf("migrate: %s: %w", describe(move), failure)
	}
	meter.finish(len(move.Slots))
	return nil
}

// A transfer copies the slots of one move. Only the epoch's creator has one.
type transfer struct {
	cfg            Config
	meter          *meter
	source, target Store
	scope          Scope
	epoch          uint64
	seq            uint64 // of the last batch sent
}

// transfer copies a move's slots and commits it. It returns the new layout.
func (m *Mover) transfer(ctx context.Context, layout *sharding.Slots, move topology.Move, meter *meter) (committed *sharding.Slots, err error) {
	t := &transfer{cfg: m.cfg, meter: meter, scope: scopeOf(layout, move), epoch: move.Epoch}
	if t.source, err = m.store(layout, move.From); err != nil {
		return nil, err
	}
	if t.target, err = m.store(layout, move.To); err != nil {
		return nil, err
	}
	if err := t.advance(ctx, t.target, Importing); err != nil {
		return nil, err
	}
	if err := t.briefly(ctx, func(ctx context.Context) error { return t.advance(ctx, t.source, Tracking) }); err != nil {
		return nil, err
	}
	start := time.Now()
	if err := t.copyAll(ctx); err != nil {
		return nil, err
	}
	if err := t.catchUp(ctx, cmp.Or(t.cfg.CatchUpTimeout, time.Minute+2*time.Since(start))); err != nil {
		return nil, err
	}
	err = t.briefly(ctx, func(ctx context.Context) (err error) {
		if err := t.freeze(ctx); err != nil {
			return err
		}
		committed, err = m.commit(ctx, move.Epoch)
		return err
	})
	return committed, err
}

// briefly runs a step that holds up requests.
func (t *transfer) briefly(ctx context.Context, step func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, t.cfg.FreezeTimeout)
	defer cancel()
	err := step(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("%w after %v: %w", ErrFreezeTimeout, t.cfg.FreezeTimeout, err)
	}
	return err
}

func (t *transfer) advance(ctx context.Context, store Store, state State) error {
	if err := retry(ctx, func() error { return store.Advance(ctx, t.scope, Fence{t.epoch, state}) }); err != nil {
		return fmt.Errorf("advancing to %v: %w", state, err)
	}
	return nil
}

// copyAll makes the first copy, reading each batch while the last is written,
// and verifies it.
func (t *transfer) copyAll(ctx context.Context) error {
	var sent digest
	batches := make(chan Batch, 1)
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(batches)
		return panics.Catch(func() error { return t.read(groupCtx, batches) })
	})
	group.Go(func() error {
		return panics.Catch(func() error {
			for batch := range batches {
				if err := t.meter.pace(groupCtx, batch); err != nil {
					return err
				}
				if err := t.send(groupCtx, batch); err != nil {
					return err
				}
				sent.add(batch)
				t.meter.report()
			}
			return nil
		})
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return t.verifyAll(ctx, sent)
}

func (t *transfer) read(ctx context.Context, batches chan<- Batch) error {
	for batch, err := range t.source.Export(ctx, t.scope) {
		if err != nil {
			return fmt.Errorf("exporting: %w", err)
		}
		select {
		case batches <- batch:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (t *transfer) send(ctx context.Context, batch Batch) error {
	t.seq++
	if err := retry(ctx, func() error { return t.target.Import(ctx, t.scope, t.epoch, t.seq, batch) }); err != nil {
		return fmt.Errorf("importing: %w", err)
	}
	t.meter.count(batch)
	return nil
}

// catchUp copies changed keys until a round starts with few of them.
func (t *transfer) catchUp(ctx context.Context, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	for {
		lag, err := t.drain(ctx)
		if err != nil || lag <= t.cfg.MaxLag {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%w: at least %d keys behind after %v, and MaxLag is %d", ErrLagging, lag, timeout, t.cfg.MaxLag)
		}
		t.meter.report()
	}
}

// freeze stops the source and copies the last changes.
func (t *transfer) freeze(ctx context.Context) error {
	if err := t.advance(ctx, t.source, Frozen); err != nil {
		return err
	}
	for {
		if lag, err := t.drain(ctx); err != nil || lag == 0 {
			return err
		}
	}
}

// drain copies one round of marked keys, and returns how many it found.
func (t *transfer) drain(ctx context.Context) (int, error) {
	const most = 1 << 30 // keeps the limit from overflowing
	marks, err := t.marks(ctx, t.scope, min(t.cfg.MaxLag, most)+pageSize)
	if err != nil {
		return 0, err
	}
	for page := range slices.Chunk(marks, pageSize) {
		if err := t.recopy(ctx, page); err != nil {
			return 0, err
		}
	}
	return len(marks), nil
}

func (t *transfer) marks(ctx context.Context, scope Scope, limit int) (marks []Mark, err error) {
	err = retry(ctx, func() (err error) {
		marks, err = t.source.Marks(ctx, scope, t.epoch, limit)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("reading marks: %w", err)
	}
	return marks, nil
}

// recopy replaces the marked keys on the target, and verifies them. The marks
// were read before the rows, so one that is unchanged has been copied.
func (t *transfer) recopy(ctx context.Context, marks []Mark) error {
	keys := make([]string, len(marks))
	for i, mark := range marks {
		keys[i] = mark.Key
	}
	var sent digest
	err := retry(ctx, func() (err error) {
		sent, err = t.replace(ctx, keys)
		return err
	})
	if err != nil {
		return err
	}
	if err := retry(ctx, func() error { return t.source.Unmark(ctx, t.scope, t.epoch, marks) }); err != nil {
		return fmt.Errorf("clearing marks: %w", err)
	}
	return t.verifyKeys(ctx, keys, sent)
}

// replace sends the keys' rows, the first batch deleting what the target has.
func (t *transfer) replace(ctx context.Context, keys []string) (sent digest, err error) {
	stale := keys
	for batch, err := range t.source.Export(ctx, t.only(keys)) {
		if err != nil {
			return sent, fmt.Errorf("exporting: %w", err)
		}
		batch.Delete, stale = stale, nil
		if err := t.send(ctx, batch); err != nil {
			return sent, err
		}
		sent.add(batch)
	}
	if stale != nil {
		err = t.send(ctx, Batch{Delete: stale})
	}
	return sent, err
}

func (t *transfer) only(keys []string) Scope {
	scope := t.scope
	scope.Keys = keys
	return scope
}
