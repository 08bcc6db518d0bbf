package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/panics"
)

// A node is a store whose calls are retried, have deadlines, and name it when they fail.
type node struct {
	id, addr string
	store    Store
	timeout  time.Duration

	// What the store offers beyond Store; nil where it does not.
	versioned    Versioned
	stamper      Stamper
	replicated   Replicated
	evictor      Evictor
	patcher      Patcher
	cutter       Cutter
	inspector    Inspector
	measurer     Measurer
	slotsPerMove int // 0 if it has no preference
}

// opened is one call of the mover's open function, which cannot be cancelled.
type opened struct {
	done chan struct{}
	node *node
	err  error
}

func (m *Mover) node(ctx context.Context, member sharding.Node) (*node, error) {
	key := sharding.Node{ID: member.ID, Addr: member.Addr}
	m.mu.Lock()
	o := m.nodes[key]
	if o == nil {
		o = &opened{done: make(chan struct{}), err: panics.ErrGoexit}
		m.nodes[key] = o
		go m.connect(key, member, o)
	}
	m.mu.Unlock()

	err := within(ctx, m.cfg.CallTimeout, func(ctx context.Context) error {
		select {
		case <-o.done:
			return o.err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err != nil {
		return nil, blame(member.ID, fmt.Errorf("opening: %w", err))
	}
	return o.node, nil
}

func (m *Mover) connect(key, member sharding.Node, o *opened) {
	defer func() {
		if o.err != nil {
			m.mu.Lock()
			delete(m.nodes, key)
			m.mu.Unlock()
		}
		close(o.done)
	}()
	// Users are promised that calls of open take turns, so only a hung one is overtaken.
	m.turn <- struct{}{}
	pass := sync.OnceFunc(func() { <-m.turn })
	defer pass()
	defer time.AfterFunc(500*time.Millisecond, pass).Stop()

	o.err = panics.Catch(func() error {
		s, err := m.open(member)
		if err == nil {
			o.node = newNode(member, s, m.cfg.CallTimeout)
		}
		return err
	})
}

func newNode(member sharding.Node, s Store, timeout time.Duration) *node {
	n := &node{id: member.ID, addr: member.Addr, store: s, timeout: timeout}
	n.versioned, _ = s.(Versioned)
	n.stamper, _ = s.(Stamper)
	n.replicated, _ = s.(Replicated)
	n.evictor, _ = s.(Evictor)
	n.patcher, _ = s.(Patcher)
	n.cutter, _ = s.(Cutter)
	n.inspector, _ = s.(Inspector)
	n.measurer, _ = s.(Measurer)
	if sized, ok := s.(interface{ SlotsPerMove() int }); ok {
		n.slotsPerMove = max(sized.SlotsPerMove(), 0)
	}
	return n
}

func (m *Mover) nodeOf(ctx context.Context, c *cluster, id string) (*node, error) {
	member, err := c.member(id)
	if err != nil {
		return nil, err
	}
	return m.node(ctx, member)
}

// within gives op a deadline, and takes its passing to mean that a node hangs.
func within(ctx context.Context, limit time.Duration, op func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := op(limited)
	if err != nil && expired(limited) && !expired(ctx) && !errors.Is(err, ErrUnreachable) {
		return fmt.Errorf("%w: no answer within %v (%w)", ErrUnreachable, limit, err)
	}
	return err
}

// expired does not wait for ctx's timer, which a socket's deadline may beat.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// call makes a short call, which must be safe to repeat.
func (n *node) call(ctx context.Context, doing string, op func(context.Context) error) error {
	return n.callWithin(ctx, n.timeout, doing, op)
}

func (n *node) callWithin(ctx context.Context, limit time.Duration, doing string, op func(context.Context) error) error {
	return n.failure(doing, within(ctx, limit, func(ctx context.Context) error {
		return retry(ctx, func() error { return op(ctx) })
	}))
}

func (n *node) failure(doing string, err error) error {
	var named *NodeError
	if err == nil || errors.As(err, &named) {
		return err
	}
	return blame(n.id, fmt.Errorf("%s: %w", doing, err))
}

// batchTimeout allows for a scan that finds nothing for long, and for a huge row.
func (n *node) batchTimeout() time.Duration { return 30 * min(n.timeout, time.Hour) }

// canPatch reports whether a move that begins now may catch up by patches.
func (n *node) canPatch(ctx context.Context) (can bool, err error) {
	if n.versioned == nil || n.patcher == nil {
		return false, nil
	}
	err = n.call(ctx, "reading its features", func(ctx context.Context) error {
		features, err := n.versioned.Features(ctx)
		can = features.Patches
		return err
	})
	return can, err
}

func (n *node) upgrade(ctx context.Context) error {
	if n.versioned == nil {
		return nil
	}
	return n.callWithin(ctx, n.batchTimeout(), "upgrading", n.versioned.Upgrade)
}

func (n *node) fences(ctx context.Context, keyspace Keyspace) (fences fenceList, err error) {
	err = n.call(ctx, "reading its fences", func(ctx context.Context) error {
		bySlot, err := n.store.Fences(ctx, keyspace)
		if err == nil {
			fences = listFences(bySlot)
		}
		return err
	})
	return fences, err
}

// advance sets a fence, but only over those expected, if any are.
func (n *node) advance(ctx context.Context, scope Scope, to Fence, expect Expectation) error {
	scope.Expect = expect
	if len(expect.Fences) > 0 && n.versioned == nil {
		if err := n.lookFirst(ctx, scope, to); err != nil {
			return err
		}
	}
	return n.call(ctx, fmt.Sprint("advancing to ", to), func(ctx context.Context) error { return n.store.Advance(ctx, scope, to) })
}

// lookFirst is the next best thing for a store that ignores expectations.
func (n *node) lookFirst(ctx context.Context, scope Scope, to Fence) error {
	fences, err := n.fences(ctx, scope.Keyspace)
	if err != nil {
		return err
	}
	for _, slot := range scope.Slots {
		if f := fences.at(slot); f != to && !slices.Contains(scope.Expect.Fences, f) {
			return blame(n.id, refusal(slot, f))
		}
	}
	return nil
}

// over expects any of the states at one epoch.
func over(epoch uint64, states ...State) (expect Expectation) {
	for _, state := range states {
		expect.Fences = append(expect.Fences, Fence{epoch, state})
	}
	return expect
}

func (n *node) stamp(ctx context.Context, schema bool) (stamp Stamp, err error) {
	if n.stamper != nil {
		err = n.call(ctx, "reading its stamp", func(ctx context.Context) (err error) {
			stamp, err = n.stamper.Stamp(ctx, schema)
			return err
		})
	}
	return stamp, err
}

func (n *node) awaitStandbys(ctx context.Context, limit time.Duration) error {
	if n.replicated == nil {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := retry(limited, func() error { return n.replicated.AwaitStandbys(limited) })
	if err != nil && expired(limited) && !errors.Is(ctx.Err(), context.Canceled) {
		err = fmt.Errorf("%w: %w", ErrStandby, err)
	}
	return n.failure("waiting for its standbys", err)
}

func (n *node) evict(ctx context.Context, epoch uint64) error {
	if n.evictor == nil {
		return nil
	}
	return n.call(ctx, "ending what the mover left open", func(ctx context.Context) error { return n.evictor.Evict(ctx, epoch) })
}

// each reads a stream of the store's, and gives fn all the time it wants.
func each[T any](ctx context.Context, n *node, doing string, stream func(context.Context) iter.Seq2[T, error], fn func(T) error) error {
	var fnErr error
	err := watched(ctx, n.batchTimeout(), func(ctx context.Context, apart recess) error {
		for item, err := range stream(ctx) {
			if err != nil {
				return err
			}
			if fnErr = apart(func() error { return fn(item) }); fnErr != nil {
				break
			}
		}
		return nil
	})
	return cmp.Or(fnErr, n.failure(doing, err))
}

func (n *node) export(ctx context.Context, scope Scope, fn func(Batch) error) error {
	return each(ctx, n, "exporting", func(ctx context.Context) iter.Seq2[Batch, error] { return n.store.Export(ctx, scope) }, fn)
}

func (n *node) keys(ctx context.Context, scope Scope, fn func([]string) error) error {
	return each(ctx, n, "listing its keys", func(ctx context.Context) iter.Seq2[[]string, error] { return n.store.Keys(ctx, scope) }, fn)
}

// holds reports whether there are any rows in scope.
func (n *node) holds(ctx context.Context, scope Scope) (bool, error) {
	errFound := errors.New("found")
	err := n.keys(ctx, scope, func(keys []string) error {
		if len(keys) > 0 {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}

// purge calls pace between steps, if the store can.
func (n *node) purge(ctx context.Context, scope Scope, epoch uint64, pace pacer) error {
	limit := n.timeout
	if n.versioned == nil {
		limit = n.batchTimeout()
	}
	return n.failure("purging", paced(ctx, limit, pace, func(ctx context.Context, pace pacer) error {
		scope.Pace = pace
		return n.store.Purge(ctx, scope, epoch)
	}))
}
