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
	// What each item changes comes first, in one cache line.
	mu      sync.Mutex
	filling batch[T]
	taken   int64         // items ever accepted here
	shared  *atomic.Int64 // that of the tally; raised only under mu
	closed  bool
	full    bool // more batches are sealed than Backlog

	cfg      *Config
	accepted *tally[T]
	sealed   []batch[T]    // oldest first; a batch leaves only once it has succeeded
	due      time.Time     // when filling stops waiting for more items
	spare    [][]T         // emptied buffers
	room     chan struct{} // if not nil, blocked writers wait for it to be closed
	wake     chan struct{} // tells the worker to look again
	timer    *time.Timer   // fires at due
	_        [16]byte      // fills the third line, so that the allocator aligns the first
}

// A tally knows how many items a pool has accepted. It asks each lane, since
// writers would fight over a shared counter, unless batches are too short to pay
// for the asking.
type tally[T any] struct {
	lanes  []*lane[T]
	shared *atomic.Int64 // nil if the lanes are asked
}

// sum must not be called with a lane's lock held, unless the counter is shared.
func (t *tally[T]) sum() (n int64) {
	if t.shared != nil {
		return t.shared.Load()
	}
	for _, l := range t.lanes {
		l.lock()
		n += l.taken
		l.mu.Unlock()
	}
	return n
}

func newLanes[T any](cfg *Config, n int) ([]*lane[T], *tally[T]) {
	accepted := &tally[T]{lanes: make([]*lane[T], n)}
	if n > cfg.BatchSize/8 {
		accepted.shared = new(atomic.Int64)
	}
	for i := range accepted.lanes {
		l := &lane[T]{cfg: cfg, accepted: accepted, shared: accepted.shared, wake: make(chan struct{}, 1), timer: time.NewTimer(cfg.Delay)}
		l.timer.Stop()
		accepted.lanes[i] = l
	}
	return accepted.lanes, accepted
}

// offer adds item or, if the lane is full, returns a channel that is closed
// when it is worth offering again.
func (l *lane[T]) offer(item T) (room <-chan struct{}, err error) {
	if !l.mu.TryLock() {
		l.lock()
	}
	var earlier int64
	if len(l.filling.items) == 0 {
		earlier = l.countAccepted()
	}
	switch {
	case l.closed:
		err = ErrClosed
	case l.full:
		if l.room == nil {
			l.room = make(chan struct{})
		}
		room = l.room
	default:
		if len(l.filling.items) == 0 {
			l.begin(earlier + 1)
		}
		if l.taken++; l.shared != nil {
			l.shared.Add(1)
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

// lock tries for a moment before it sleeps. The lock is held for nanoseconds,
// but a Mutex parks its caller at once whenever other goroutines wait to run.
func (l *lane[T]) lock() {
	for range 1000 {
		if l.mu.TryLock() {
			return
		}
	}
	l.mu.Lock()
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
	l.full = len(l.sealed) > l.cfg.Backlog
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

// countAccepted may let go of mu meanwhile. Items that are accepted then can only
// make the count too low, which is safe.
func (l *lane[T]) countAccepted() int64 {
	if l.shared == nil {
		l.mu.Unlock()
		defer l.lock()
	}
	return l.accepted.sum()
}

func (l *lane[T]) begin(first int64) {
	l.filling.first = first
	if last := len(l.spare) - 1; last >= 0 {
		l.filling.items, l.spare = l.spare[last], l.spare[:last]
	} else if len(l.sealed) > 0 {
		l.filling.items = make([]T, 0, len(l.sealed[0].items))
	}
	if l.cfg.BatchSize > 1 {
		l.due = time.Now().Add(l.cfg.Delay)
		l.timer.Reset(l.cfg.Delay)
	}
}

func (l *lane[T]) seal() {
	l.sealed = append(l.sealed, l.filling)
	l.filling, l.full = batch[T]{}, len(l.sealed) > l.cfg.Backlog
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
