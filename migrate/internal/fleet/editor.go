package fleet

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/calls"
)

// An editor saves the edits of concurrent moves together. Apart, they would make each
// other start again, and a plan of many small moves would mostly be writing documents.
type editor struct {
	mu      sync.Mutex
	waiting []*request
	saving  chan struct{} // closed by the goroutine that is saving; nil if none is
}

// A request is one edit, and what the last try made of it.
type request struct {
	edit    func(*cluster.State) error
	cluster *cluster.State
	err     error
	done    chan struct{}
}

// ErrNextSwap is how an edit says that it cannot share a swap with those before it.
var ErrNextSwap = errors.New("for the next swap")

// UpdateBatched is Update, in one swap with any other edits that are waiting. An edit
// that fails must have changed nothing, and the result is shared, so must not be changed.
// If ctx ends first, the edit may yet be saved: call Drain before returning to the user.
func (fl *Fleet) UpdateBatched(ctx context.Context, edit func(*cluster.State) error) (*cluster.State, error) {
	if fl.Config.Concurrency == 1 {
		return fl.Update(ctx, edit)
	}
	r := &request{done: make(chan struct{}), edit: func(c *cluster.State) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return edit(c)
	}}
	e := &fl.editor
	e.mu.Lock()
	if e.waiting = append(e.waiting, r); e.saving == nil {
		e.saving = make(chan struct{})
		go fl.saveWaiting(context.WithoutCancel(ctx))
	}
	e.mu.Unlock()
	select {
	case <-r.done:
		return r.cluster, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (fl *Fleet) saveWaiting(ctx context.Context) {
	for batch := fl.editor.next(nil); len(batch) > 0; {
		batch = fl.editor.next(fl.saveTogether(ctx, batch))
	}
}

// next returns the edits that were put off and those that have come since.
func (e *editor) next(putOff []*request) []*request {
	e.mu.Lock()
	defer e.mu.Unlock()
	batch := slices.Concat(putOff, e.waiting)
	if e.waiting = nil; len(batch) == 0 {
		close(e.saving)
		e.saving = nil
	}
	return batch
}

// Drain waits for edits that their moves have given up on, so that none outlasts a run.
func (fl *Fleet) Drain() {
	e := &fl.editor
	e.mu.Lock()
	saving := e.saving
	e.mu.Unlock()
	if saving != nil {
		<-saving
	}
}

func (fl *Fleet) saveTogether(ctx context.Context, batch []*request) (putOff []*request) {
	var saved *cluster.State
	failure := calls.Parallel([]*Fleet{fl}, func(int, *Fleet) (err error) { // so that neither a panic nor a Goexit strands the batch
		saved, err = fl.Update(ctx, func(c *cluster.State) error {
			result := ErrUnchanged
			for _, r := range batch {
				if r.err = r.edit(c); r.err == nil {
					result = nil
				}
			}
			return result
		})
		return err
	})
	for _, r := range batch {
		switch {
		case failure != nil:
			r.err = failure
		case errors.Is(r.err, ErrNextSwap):
			putOff = append(putOff, r)
			continue
		case r.err == nil || errors.Is(r.err, ErrUnchanged):
			r.cluster, r.err = saved, nil
		}
		close(r.done)
	}
	return putOff
}
