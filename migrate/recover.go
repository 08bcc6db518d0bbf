package migrate

import (
	"context"
	"fmt"
	"time"

	"github.com/sharding/sharding/topology"
)

// Recover ends every move in the topology: it aborts those still being copied
// and finishes the rest, and any cut. Each slot is then served by its owner
// alone, and Recover fails with [ErrUnprepared] if it sees otherwise.
//
// It is safe at any time, from any process. If the mover of an aborted move is
// still alive, its Run fails with [ErrAborted]. A move whose store is down or
// hangs stays in the topology for the next call, and does not delay the others.
func (m *Mover) Recover(ctx context.Context) error {
	if err := m.recoverAll(ctx); err != nil {
		return err
	}
	c, err := m.load(ctx)
	if err != nil {
		return err
	}
	return m.requireNoContradiction(ctx, c, c.Layout.Nodes())
}

func (m *Mover) recoverAll(ctx context.Context) error {
	c, err := m.load(ctx)
	if err != nil {
		return err
	}
	if c.cut() != nil {
		return m.settleCut(ctx, c, newMeter(m))
	}
	return independently(c.Moves, func(_ int, move topology.Move) error { return m.settle(ctx, move) })
}

// settle ends a move, whoever began it.
func (m *Mover) settle(ctx context.Context, move topology.Move) error {
	start := time.Now()
	o, err := m.decide(ctx, move)
	if err == nil {
		g := newMeter(m).gauge(move)
		err = m.finish(ctx, o, g, g.paceRows)
	}
	if err != nil {
		err = fmt.Errorf("migrate: recovering %s: %w", describe(move), err)
	}
	event := eventOf(StepRecovered, move)
	event.Elapsed, event.Err = time.Since(start), err
	m.emit(event)
	return err
}
