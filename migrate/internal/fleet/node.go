package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/diagnosis"
	"github.com/sharding/sharding/migrate/protocol"
)

// A Node is a store whose calls are retried, have deadlines, and name it when they fail.
type Node struct {
	ID, addr string
	Store    protocol.Store
	fleet    *Fleet
	Timeout  time.Duration

	// What the store offers beyond Store; nil where it does not.
	versioned    protocol.Versioned
	stamper      protocol.Stamper
	Replicated   protocol.Replicated
	evictor      protocol.Evictor
	Patcher      protocol.Patcher
	TokenKeeper  protocol.TokenKeeper
	Cutter       protocol.Cutter
	Founder      protocol.Founder
	Inspector    protocol.Inspector
	Measurer     protocol.Measurer
	SlotsPerMove int // 0 if it has no preference
}

func (fl *Fleet) newNode(member sharding.Node, s protocol.Store) *Node {
	n := &Node{ID: member.ID, addr: member.Addr, Store: s, fleet: fl, Timeout: fl.Config.CallTimeout}
	n.versioned, _ = s.(protocol.Versioned)
	n.stamper, _ = s.(protocol.Stamper)
	n.Replicated, _ = s.(protocol.Replicated)
	n.evictor, _ = s.(protocol.Evictor)
	n.Patcher, _ = s.(protocol.Patcher)
	n.TokenKeeper, _ = s.(protocol.TokenKeeper)
	n.Cutter, _ = s.(protocol.Cutter)
	n.Founder, _ = s.(protocol.Founder)
	n.Inspector, _ = s.(protocol.Inspector)
	n.Measurer, _ = s.(protocol.Measurer)
	if sized, ok := s.(interface{ SlotsPerMove() int }); ok {
		n.SlotsPerMove = max(sized.SlotsPerMove(), 0)
	}
	return n
}

// Call makes a short call, which must be safe to repeat.
func (n *Node) Call(ctx context.Context, doing string, op func(context.Context) error) error {
	return n.Failure(doing, calls.RetryWithin(ctx, n.Timeout, op))
}

// LongCall is Call for one that may take as long as a batch.
func (n *Node) LongCall(ctx context.Context, doing string, op func(context.Context) error) error {
	return n.Failure(doing, n.paced(ctx, n.BatchTimeout(), Unpaced, func(ctx context.Context, _ Pacer) error { return op(ctx) }))
}

// patience waits for limit, unless the node has failed over meanwhile.
func (n *Node) patience(limit time.Duration) calls.Patience {
	return calls.Patience{Limit: limit, Doubt: n.Timeout / 2, Readdressed: func(ctx context.Context) bool {
		c, err := n.fleet.Load(ctx)
		if err != nil {
			return false
		}
		member, known := c.Table.Node(n.ID)
		return known && member.Addr != n.addr
	}}
}

// Failure adds to an error the node's name, and what it was doing.
func (n *Node) Failure(doing string, err error) error {
	var named *protocol.NodeError
	if err == nil || errors.As(err, &named) {
		return err
	}
	return cluster.Blame(n.ID, fmt.Errorf("%s: %w", doing, err))
}

// BatchTimeout limits one batch of a copy. It allows for a scan that finds nothing for long, and for a huge row.
func (n *Node) BatchTimeout() time.Duration { return 30 * min(n.Timeout, time.Hour) }

// Features returns what the store can do in a move that begins now.
func (n *Node) Features(ctx context.Context) (features protocol.Features, err error) {
	if n.versioned != nil {
		err = n.Call(ctx, "reading its features", func(ctx context.Context) (err error) {
			features, err = n.versioned.Features(ctx)
			return err
		})
	}
	return features, err
}

// CanPatch reports whether a move that begins now may catch up by patches.
func (n *Node) CanPatch(ctx context.Context) (bool, error) {
	if n.Patcher == nil {
		return false, nil
	}
	features, err := n.Features(ctx)
	return features.Patches, err
}

// Upgrade raises the store's format, if it has one.
func (n *Node) Upgrade(ctx context.Context) error {
	if n.versioned == nil {
		return nil
	}
	return n.LongCall(ctx, "upgrading", n.versioned.Upgrade)
}

// Fences reads the store's fences.
func (n *Node) Fences(ctx context.Context, keyspace protocol.Keyspace) (fences cluster.Fences, err error) {
	err = n.Call(ctx, "reading its fences", func(ctx context.Context) error {
		bySlot, err := n.Store.Fences(ctx, keyspace)
		if err == nil {
			fences = cluster.ListFences(bySlot)
		}
		return err
	})
	return fences, err
}

// Advance sets a fence, but only over those expected, if any are.
func (n *Node) Advance(ctx context.Context, scope protocol.Scope, to protocol.Fence, expect protocol.Expectation) error {
	scope.Expect = expect
	if len(expect.Fences) > 0 && n.versioned == nil {
		if err := n.checkExpectation(ctx, scope, to); err != nil {
			return err
		}
	}
	return n.Call(ctx, fmt.Sprint("advancing to ", to), func(ctx context.Context) error { return n.Store.Advance(ctx, scope, to) })
}

// checkExpectation checks scope.Expect for a store that may ignore it. That is not atomic
// with the advance, so it misses a store that is emptied in between.
func (n *Node) checkExpectation(ctx context.Context, scope protocol.Scope, to protocol.Fence) error {
	fences, err := n.Fences(ctx, scope.Keyspace)
	if err != nil {
		return err
	}
	for _, slot := range scope.Slots {
		if f := fences.At(slot); f != to && !slices.Contains(scope.Expect.Fences, f) {
			return cluster.Blame(n.ID, fmt.Errorf("%w: slot %d is %v", protocol.ErrFenced, slot, f))
		}
	}
	return nil
}

// Expecting returns the expectation of any of the states at one epoch.
func Expecting(epoch uint64, states ...protocol.State) (expect protocol.Expectation) {
	for _, state := range states {
		expect.Fences = append(expect.Fences, state.At(epoch))
	}
	return expect
}

// Stamp is zero for a store that is no Stamper.
func (n *Node) Stamp(ctx context.Context, schema bool) (stamp protocol.Stamp, err error) {
	if n.stamper != nil {
		err = n.Call(ctx, "reading its stamp", func(ctx context.Context) (err error) {
			stamp, err = n.stamper.Stamp(ctx, schema)
			return err
		})
	}
	return stamp, err
}

// AwaitStandbys fails with ErrStandby if they take longer than limit.
func (n *Node) AwaitStandbys(ctx context.Context, limit time.Duration) error {
	if n.Replicated == nil {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := calls.Retry(limited, func() error { return n.Replicated.AwaitStandbys(limited) })
	if err != nil && calls.Expired(limited) && !errors.Is(ctx.Err(), context.Canceled) {
		err = fmt.Errorf("%w: %w", protocol.ErrStandby, err)
	}
	return n.Failure("waiting for its standbys", err)
}

// Evict ends the calls that a move's mover has left open, if the store can.
func (n *Node) Evict(ctx context.Context, epoch uint64) error {
	if n.evictor == nil {
		return nil
	}
	return n.Call(ctx, "ending what the mover left open", func(ctx context.Context) error { return n.evictor.Evict(ctx, epoch) })
}

// Stream calls fn with each item that the store yields. The store has BatchTimeout
// for each, and the time spent in fn does not count.
func Stream[T any](ctx context.Context, n *Node, doing string, stream func(context.Context) iter.Seq2[T, error], fn func(T) error) error {
	var fnErr error
	err := calls.Watched(ctx, n.patience(n.BatchTimeout()), func(ctx context.Context, dog calls.Watchdog) error {
		for item, err := range stream(ctx) {
			if err != nil {
				return err
			}
			if fnErr = dog.Pause(func() error { return fn(item) }); fnErr != nil {
				break
			}
		}
		return nil
	})
	return cmp.Or(fnErr, n.Failure(doing, err))
}

// Export calls fn with each batch of the rows in scope.
func (n *Node) Export(ctx context.Context, scope protocol.Scope, fn func(protocol.Batch) error) error {
	return Stream(ctx, n, "exporting", func(ctx context.Context) iter.Seq2[protocol.Batch, error] { return n.Store.Export(ctx, scope) }, fn)
}

// Keys calls fn with each page of the keys in scope.
func (n *Node) Keys(ctx context.Context, scope protocol.Scope, fn func([]string) error) error {
	return Stream(ctx, n, "listing its keys", func(ctx context.Context) iter.Seq2[[]string, error] { return n.Store.Keys(ctx, scope) }, fn)
}

// Holds reports whether there are any rows in scope.
func (n *Node) Holds(ctx context.Context, scope protocol.Scope) (bool, error) {
	errFound := errors.New("found")
	err := n.Keys(ctx, scope, func(keys []string) error {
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

// Purge deletes the rows in scope. A store that is not Versioned may never call pace,
// and so gets longer for its one step.
func (n *Node) Purge(ctx context.Context, scope protocol.Scope, epoch uint64, pace Pacer) error {
	limit := n.Timeout
	if n.versioned == nil {
		limit = n.BatchTimeout()
	}
	return n.Failure("purging", n.paced(ctx, limit, pace, func(ctx context.Context, pace Pacer) error {
		scope.Pace = pace
		return n.Store.Purge(ctx, scope, epoch)
	}))
}

// Recut has the store follow a cut.
func (n *Node) Recut(ctx context.Context, cut protocol.Cut, pace Pacer) error {
	if n.Cutter == nil {
		return cluster.Blame(n.ID, ErrCannotCut)
	}
	err := n.paced(ctx, n.BatchTimeout(), pace, func(ctx context.Context, pace Pacer) error {
		cut.Pace = pace
		return n.Cutter.Recut(ctx, cut)
	})
	if errors.Is(err, protocol.ErrFenced) {
		err = fmt.Errorf("%w: %w; %s", protocol.ErrUnprepared, err, diagnosis.RestoreOrWriteOff)
	}
	return n.Failure("following the cut", err)
}

// ErrCannotCut means that a plan needs a cut, and a store is no Cutter.
var ErrCannotCut = fmt.Errorf("%w plan: its store cannot change pins, ranges or the slot count", protocol.ErrInvalid)

// Readdressed reports whether c has the node at another address than it was opened at.
func (n *Node) Readdressed(c *cluster.State) bool {
	member, _ := c.Table.Node(n.ID)
	return member.Addr != n.addr
}

// A Pacer hears of each step of a long operation, and may make it wait.
type Pacer = func(ctx context.Context, rows int) error

// Unpaced is the pacer that never waits.
func Unpaced(context.Context, int) error { return nil }

// paced retries a long operation whose every step must take less than limit. op is
// to call its pacer after each, and the time spent in pace does not count.
func (n *Node) paced(ctx context.Context, limit time.Duration, pace Pacer, op func(context.Context, Pacer) error) error {
	return calls.Watched(ctx, n.patience(limit), func(ctx context.Context, dog calls.Watchdog) error {
		paused := func(ctx context.Context, rows int) error { return dog.Pause(func() error { return pace(ctx, rows) }) }
		return calls.Retry(ctx, func() error { return op(ctx, paused) })
	})
}
