package lanes

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A batch is a run of one lane's items.
type batch[T any] struct {
	items []T
	first int64 // the number of items[0] among all that the pool accepted, from 1
}

// A lane is a bounded queue with many writers and one worker. Writers fill the
// batches themselves, so the worker is woken once a batch and not once an item.
type lane[T any] struct {
	cfg      *Config
	accepted *atomic.Int64 // shared by the pool's lanes; raised only under a lane's mu
	wake     chan struct{} // tells the worker to look again
	timer    *time.Timer   // fires at due

	mu      sync.Mutex
	sealed  []batch[T] // oldest first; a batch leaves only once it has succeeded
	filling batch[T]
	due     time.Time     // when filling stops waiting for more items
	spare   [][]T         // emptied buffers
	room    chan struct{} // if not nil, blocked writers wait for it to be closed
	closed  bool
}

func newLane[T any](cfg *Config, accepted *atomic.Int64) *lane[T] {
	timer := time.NewTimer(cfg.Delay)
	timer.Stop()
	return &lane[T]{cfg: cfg, accepted: accepted, wake: make(chan struct{}, 1), timer: timer}
}

// offer adds item or, if the lane is full, returns a channel that is closed
// when it is worth offering again.
func (l *lane[T]) offer(item T) (room <-chan struct{}, err error) {
	l.mu.Lock()
	switch {
	case l.closed:
		err = ErrClosed
	case len(l.sealed) > l.cfg.Backlog:
		if l.room == nil {
			l.room = make(chan struct{})
		}
		room = l.room
	default:
		number := l.accepted.Add(1)
		if len(l.filling.items) == 0 {
			l.begin(number)
		}
		l.filling.items = append(l.filling.items, item)
		if len(l.filling.items) == l.cfg.BatchSize {
			l.seal()
			l.wakeWorker()
		}
	}
	l.mu.Unlock() // not deferred, since this runs for every item
	return room, err
}

// next waits for the oldest batch. It reports false once ctx is done, or the
// lane is closed and empty.
func (l *lane[T]) next(ctx context.Context) (batch[T], bool) {
	for ctx.Err() == nil {
		if b, closed := l.peek(); b.items != nil || closed {
			return b, b.items != nil
		}
		select {
		case <-l.wake:
		case <-l.timer.C:
		case <-ctx.Done():
		}
	}
	return batch[T]{}, false
}

// peek returns the oldest batch if it is ready to run.
func (l *lane[T]) peek() (b batch[T], closed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// An overdue batch goes on filling for as long as the worker is busy.
	if len(l.sealed) == 0 && len(l.filling.items) > 0 && (l.closed || time.Until(l.due) <= 0) {
		l.seal()
	}
	if len(l.sealed) > 0 {
		b = l.sealed[0]
	}
	return b, l.closed
}

// finish removes the batch that next returned.
func (l *lane[T]) finish(b batch[T]) {
	clear(b.items)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sealed = l.sealed[1:]
	l.spare = append(l.spare, b.items[:0])
	l.wakeWriters()
}

// oldest returns the number of the lane's first unfinished item, if it has one.
func (l *lane[T]) oldest() (int64, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.sealed) > 0 {
		return l.sealed[0].first, true
	}
	return l.filling.first, len(l.filling.items) > 0
}

func (l *lane[T]) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.wakeWorker()
	l.wakeWriters()
}

// The methods below need mu held.

func (l *lane[T]) begin(first int64) {
	l.filling.first = first
	if last := len(l.spare) - 1; last >= 0 {
		l.filling.items, l.spare = l.spare[last], l.spare[:last]
	}
	if l.cfg.BatchSize > 1 {
		l.due = time.Now().Add(l.cfg.Delay)
		l.timer.Reset(l.cfg.Delay)
	}
}

func (l *lane[T]) seal() {
	l.sealed = append(l.sealed, l.filling)
	l.filling = batch[T]{}
}

func (l *lane[T]) wakeWorker() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *lane[T]) wakeWriters() {
	if l.room != nil {
		close(l.room)
		l.room = nil
	}
}
