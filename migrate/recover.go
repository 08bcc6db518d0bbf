package migrate

import (
	"context"
	"fmt"
	"time"

	"github.com/sharding/sharding/migrate/internal/heartbeat"
	"github.com/sharding/sharding/migrate/internal/recovery"
)

// Recover ends every move in the topology: it aborts those still being copied
// and finishes the rest, and any cut. Each slot is then served by its owner
// alone, and Recover fails with [ErrUnprepared] if it sees otherwise.
//
// It is safe at any time, from any process. If the mover of an aborted move is
// still alive, its Run fails with [ErrAborted]. A move whose store is down or
// hangs stays in the topology for the next call, and does not delay the others.
func (m *Mover) Recover(ctx context.Context) error {
	if err := recovery.All(ctx, m.fleet); err != nil {
		return err
	}
	c, err := m.fleet.Load(ctx)
	if err != nil {
		return err
	}
	return m.fleet.RequireNoContradiction(ctx, c, c.Layout.Nodes())
}

// WriteOff accepts that a node has lost data for good, and makes its store agree
// with the topology again. The store must answer, and may be empty or old.
//
// The node serves its slots with whatever rows it has. Rows that it holds of
// other nodes' slots are deleted, if their owners serve them. Where another
// node has a whole copy of slots that this one has lost, that node keeps them.
// WriteOff fails with [ErrBusy] beside a live mover, and may be repeated.
func (m *Mover) WriteOff(ctx context.Context, id string) error {
	return heartbeat.Hold(ctx, m.fleet, heartbeat.Exclusive, nil, func(ctx context.Context) error {
		if err := recovery.WriteOff(ctx, m.fleet, id); err != nil {
			return fmt.Errorf("migrate: writing off %q: %w", id, err)
		}
		return nil
	})
}

// Supervise recovers stuck moves until ctx ends, so that a mover's death does
// not leave slots frozen until someone notices. Any number of instances may run
// it beside a live mover.
//
// It looks once every interval, which should exceed Config.FreezeTimeout. A move
// is stuck if two looks in a row find it frozen, committed or aborted, and so is
// a cut. A move that is being copied, or purged by a live mover, is left alone.
// It also ends a migration whose process is dead or paused, and so frees its tables.
// Each is looked after by itself, so a node that hangs delays only its own.
// Failures go to report, which may be nil, one at a time, and are tried again.
func (m *Mover) Supervise(ctx context.Context, interval time.Duration, report func(error)) error {
	if interval <= 0 {
		return fmt.Errorf("%w config: the interval is %v; it must be positive", ErrInvalid, interval)
	}
	return recovery.Supervise(ctx, m.fleet, interval, report)
}

// Stop ends the run of a mover in any process, which fails with [ErrStopped],
// and waits for it. It then recovers, in case the mover was dead. What was
// committed stays so, and [Mover.Resume] takes up the rest.
func (m *Mover) Stop(ctx context.Context) error {
	return heartbeat.Stop(ctx, m.fleet, m.Recover)
}
