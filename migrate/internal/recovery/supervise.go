package recovery

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/panics"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/internal/heartbeat"
	"github.com/sharding/sharding/migrate/internal/progress"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// Supervise ends the moves and cuts that it finds stuck twice in a row, until ctx ends.
func Supervise(ctx context.Context, fl *fleet.Fleet, interval time.Duration, report func(error)) error {
	s := &supervisor{fleet: fl, interval: interval, report: report, suspects: map[cluster.MoveID]*suspect{}}
	defer s.checks.Wait()
	ticks := time.NewTicker(interval)
	defer ticks.Stop()
	for {
		s.fail(ctx, s.round(ctx))
		select {
		case <-ticks.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

type supervisor struct {
	fleet    *fleet.Fleet
	interval time.Duration
	suspects map[cluster.MoveID]*suspect
	beat     uint64 // the version of the heartbeat at the last round
	checks   sync.WaitGroup

	reporting sync.Mutex
	report    func(error)
}

// A suspect is a move or a cut that a supervisor has seen.
type suspect struct {
	busy  sync.Mutex     // held through a check
	phase topology.Phase // in which the last check found it stuck, if it did
}

func (s *supervisor) fail(ctx context.Context, err error) {
	if err == nil || ctx.Err() != nil {
		return
	}
	s.fleet.Config.Logger.Error("supervising failed", "error", err)
	if s.report != nil {
		s.reporting.Lock()
		defer s.reporting.Unlock()
		s.report(err)
	}
}

// round checks each move and cut on a goroutine of its own, unless its last check is still running.
func (s *supervisor) round(ctx context.Context) error {
	c, err := s.fleet.Load(ctx)
	if err != nil {
		return err
	}
	var live heartbeat.Beat
	if c.Busy() {
		live = s.liveMover(ctx)
	}
	suspects := map[cluster.MoveID]*suspect{}
	start := func(id cluster.MoveID, check func(*suspect) error) {
		seen := s.suspects[id]
		if seen == nil {
			seen = &suspect{}
		}
		if suspects[id] = seen; !seen.busy.TryLock() {
			return
		}
		s.checks.Add(1)
		go func() {
			defer s.checks.Done()
			defer seen.busy.Unlock()
			s.fail(ctx, panics.Catch(func() error { return check(seen) }))
		}()
	}
	start(cluster.MoveID{Epoch: protocol.ExclusiveWork}, func(*suspect) error { return heartbeat.EndSilentWork(ctx, s.fleet) })
	for _, move := range c.Moves {
		if !live.Reached(cluster.IDOf(move), protocol.StepPurging) {
			start(cluster.IDOf(move), func(seen *suspect) error { return s.checkMove(ctx, c, move, seen) })
		}
	}
	if cut := c.Cut(); cut != nil && !live.Reached(cluster.MoveID{Epoch: cut.Epoch}, protocol.StepCutting) {
		start(cluster.MoveID{Epoch: cut.Epoch}, func(seen *suspect) error {
			if !seen.stillIn(topology.Committed) {
				return nil
			}
			return SettleCut(ctx, s.fleet, c, progress.NewMeter(s.fleet))
		})
	}
	s.suspects = suspects
	return nil
}

// liveMover returns the heartbeat, if it has changed since the last round.
func (s *supervisor) liveMover(ctx context.Context) (live heartbeat.Beat) {
	ctx, cancel := context.WithTimeout(ctx, s.interval/4)
	defer cancel()
	beat, version, err := heartbeat.Read(ctx, s.fleet)
	if err == nil && version != s.beat {
		s.beat, live = version, beat
	}
	return live
}

// stillIn records the phase, and reports whether the last check saw the same.
func (seen *suspect) stillIn(phase topology.Phase) bool {
	was := seen.phase
	seen.phase = phase
	return was == phase
}

func (s *supervisor) checkMove(ctx context.Context, c *cluster.State, move topology.Move, seen *suspect) error {
	if move.Phase == topology.Copying {
		var frozen bool
		err := calls.Within(ctx, max(s.interval, calls.ShortTimeout), func(ctx context.Context) error {
			source, err := s.fleet.NodeOf(ctx, c, move.From)
			if err != nil {
				return err
			}
			fences, err := source.Fences(ctx, c.Table)
			frozen = err == nil && fences.At(move.Slots[0]).State == protocol.Frozen
			return err
		})
		if err != nil {
			return fmt.Errorf("migrate: looking at %s: %w", cluster.Describe(move), err)
		}
		if !frozen {
			return nil
		}
	}
	if !seen.stillIn(move.Phase) {
		return nil
	}
	return Settle(ctx, s.fleet, move)
}
