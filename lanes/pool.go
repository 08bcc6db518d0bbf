// Package lanes processes items in parallel and in batches, while the items of
// any one key stay in order and never run at the same time.
//
// A key always hashes to the same lane, and a lane runs one batch at a time.
package lanes

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/internal/panics"
)

var (
	// ErrInvalid means that an argument or a configuration was refused.
	ErrInvalid = errors.New("lanes: invalid argument")
	// ErrClosed is the error of [Pool.Submit] after [Pool.Close].
	ErrClosed = errors.New("lanes: pool is closed")
)

// A Pool runs a handler on batches of the items submitted to it. It is safe
// for concurrent use.
type Pool[T any] struct {
	cfg    Config
	key    func(T) string
	merge  func(earlier, later T) T // may be nil
	handle func(context.Context, []T) error

	placement placement
	lanes     []*lane[T]
	accepted  *tally[T]
	reached   atomic.Int64 // the highest checkpoint so far

	ctx     context.Context // done once the pool has stopped; its cause says why
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
	close   func() error
}

// New starts a pool, which runs until it is closed, a batch fails for good or
// ctx is done.
//
// Calls of handle for different lanes run at the same time. A batch is never
// empty and is in the order submitted; handle must neither change nor keep the
// slice. Its context is cancelled when the pool stops.
func New[T any](ctx context.Context, cfg Config, key func(T) string,
	handle func(ctx context.Context, batch []T) error) (*Pool[T], error) {
	return NewMerging(ctx, cfg, key, nil, handle)
}

// NewMerging is like [New], but folds the items of each key within a batch into
// one, in order, which takes the place of the first. A batch is merged once,
// however often it is retried. A nil merge leaves batches as they are.
func NewMerging[T any](ctx context.Context, cfg Config, key func(T) string, merge func(earlier, later T) T,
	handle func(ctx context.Context, batch []T) error) (*Pool[T], error) {
	if key == nil {
		return nil, fmt.Errorf("%w: key is nil", ErrInvalid)
	}
	if handle == nil {
		return nil, fmt.Errorf("%w: handle is nil", ErrInvalid)
	}
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	placement, err := newPlacement(cfg.Lanes, cfg.Layout)
	if err != nil {
		return nil, err
	}

	p := &Pool[T]{cfg: cfg, key: key, merge: merge, handle: handle, placement: placement}
	p.ctx, p.stop = context.WithCancelCause(ctx)
	p.close = sync.OnceValue(p.drain)
	p.lanes, p.accepted = newLanes[T](&p.cfg, placement.total)
	for _, l := range p.lanes {
		p.workers.Add(1)
		go func() {
			defer p.workers.Done()
			p.work(l)
		}()
	}
	return p, nil
}

// Submit queues item, waiting while its lane is full. An error means that the
// item was not accepted: it is the failure that stopped the pool, [ErrClosed]
// or the error of ctx, which governs this call alone.
//
// A handler that calls Submit on its own pool may wait for ever.
func (p *Pool[T]) Submit(ctx context.Context, item T) error {
	l, err := p.laneOf(item)
	if err != nil {
		return err
	}
	for {
		if p.ctx.Err() != nil {
			return context.Cause(p.ctx)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		room, err := l.offer(item)
		if room == nil {
			return err
		}
		select {
		case <-room:
		case <-ctx.Done():
		case <-p.ctx.Done():
		}
	}
}

func (p *Pool[T]) laneOf(item T) (l *lane[T], err error) {
	defer func() {
		if l != nil { // testing this is cheaper than calling recover
			return
		}
		if value := recover(); value != nil {
			err = p.misplaced(panics.Error(value))
		}
	}()
	key := p.key(item)
	index := p.placement.withinNode(xxhash.Sum64String(key))
	if p.placement.layout != nil {
		first, err := p.placement.firstOfOwner(key)
		if err != nil {
			return nil, p.misplaced(err)
		}
		index += first
	}
	return p.lanes[index], nil
}

// misplaced stops the pool for an item that could not be given a lane, since
// later items of its key must not run without it.
func (p *Pool[T]) misplaced(err error) error {
	p.stop(fmt.Errorf("lanes: choosing a lane: %w", err))
	return context.Cause(p.ctx)
}

// Checkpoint returns the largest n such that the first n items accepted by
// Submit have all been handled without error. It never decreases, and may be
// called at any time, from a handler too.
//
// An import that submits from one goroutine resumes by skipping n items. Each
// pool counts from zero, so add what it skipped to its checkpoint. Some later
// items may have been handled as well, and are then handled again, in order: a
// key goes back to an earlier item before it catches up.
func (p *Pool[T]) Checkpoint() int64 {
	// Read first: an item counted here is in its lane by the time that lane's
	// lock can be had.
	n := p.accepted.sum()
	for _, l := range p.lanes {
		if oldest, ok := l.oldest(); ok {
			n = min(n, oldest-1)
		}
	}
	// A batch may begin with a count that was taken before an earlier call.
	for {
		if reached := p.reached.Load(); n <= reached || p.reached.CompareAndSwap(reached, n) {
			return max(n, reached)
		}
	}
}

// Close refuses further items, waits for the accepted ones and returns the
// failure that stopped the pool, if any. Nil means that every accepted item was
// handled. No handler runs after Close returns, so a handler must not call it.
// Further calls return the same result.
func (p *Pool[T]) Close() error { return p.close() }

func (p *Pool[T]) drain() error {
	for _, l := range p.lanes {
		l.close()
	}
	p.workers.Wait()
	defer p.stop(ErrClosed)
	return context.Cause(p.ctx)
}
