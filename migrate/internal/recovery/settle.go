package recovery

import (
	"context"
	"fmt"
	"time"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/internal/progress"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// All ends every move, or the cut, that is under way.
func All(ctx context.Context, fl *fleet.Fleet) error {
	c, err := fl.Load(ctx)
	if err != nil {
		return err
	}
	if c.Cut() != nil {
		return SettleCut(ctx, fl, c, progress.NewMeter(fl))
	}
	return calls.Parallel(c.Moves, func(_ int, move topology.Move) error { return Settle(ctx, fl, move) })
}

// Settle ends a move, whoever began it.
func Settle(ctx context.Context, fl *fleet.Fleet, move topology.Move) error {
	start := time.Now()
	o, err := Decide(ctx, fl, move)
	if err == nil {
		g := progress.NewMeter(fl).Gauge(move)
		err = Finish(ctx, fl, o, g, g.PaceRows)
	}
	if err != nil {
		err = fmt.Errorf("migrate: recovering %s: %w", cluster.Describe(move), err)
	}
	event := fleet.EventOf(protocol.StepRecovered, move)
	event.Elapsed, event.Err = time.Since(start), err
	fl.Emit(event)
	return err
}
