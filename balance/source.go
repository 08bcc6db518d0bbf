package balance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/panics"
)

// A Source reports a pool's nodes, at once and then whenever they may have
// changed, until ctx ends. Package discover has sources for DNS and topologies.
type Source func(ctx context.Context, report func(Lookup))

// A Lookup is one report of a [Source]. It sets one field.
type Lookup struct {
	Nodes  []sharding.Node      // for PoolConfig.Layout to place
	Layout sharding.Partitioner // to be used as it is
	Err    error
}

// Follow returns a pool whose nodes come from source. It waits for the first
// lookup, and fails if that does. After it, a lookup that fails or finds no
// node keeps the last list. ctx limits the wait alone; [Pool.Close] ends the source.
func Follow(ctx context.Context, source Source, cfg PoolConfig) (*Pool, error) {
	if source == nil {
		return nil, fmt.Errorf("%w: the source is nil", ErrInvalid)
	}
	p, err := newPool(cfg)
	if err != nil {
		return nil, err
	}
	open, cancel := context.WithCancel(context.WithoutCancel(ctx))
	f, done := &follower{pool: p, first: make(chan error, 1)}, make(chan struct{})
	p.stop = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		f.report(Lookup{Err: panics.Catch(func() error {
			source(open, f.report)
			return errSourceEnded
		})})
	}()
	select {
	case err = <-f.first:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

var errSourceEnded = errors.New("balance: the source has stopped reporting")

type follower struct {
	pool  *Pool
	first chan error // takes the result of the first lookup

	mu      sync.Mutex
	started bool
	nodes   []sharding.Node // of the last lookup, which spares building an equal layout
}

func (f *follower) report(lookup Lookup) {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := panics.Catch(func() error { return f.apply(lookup) })
	switch {
	case !f.started:
		f.started = true
		f.first <- err
	case err != nil && !f.pool.closed.Load():
		_ = panics.Catch(func() error { // nobody is left to tell
			f.pool.emit(Event{Kind: EventLookupFailed, Err: err})
			return nil
		})
	}
}

func (f *follower) apply(lookup Lookup) error {
	switch {
	case lookup.Err != nil:
		return lookup.Err
	case lookup.Layout != nil:
		f.nodes = nil
		return f.pool.setLayout(lookup.Layout)
	case f.nodes != nil && slices.Equal(f.nodes, lookup.Nodes):
		return nil
	}
	err := f.pool.Update(lookup.Nodes)
	if err == nil {
		f.nodes = slices.Clone(lookup.Nodes)
	}
	return err
}
