package migrate

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sharding/sharding/internal/panics"
	"github.com/sharding/sharding/topology"
)

// Supervise recovers stuck moves until ctx ends, so that a mover's death does
// not leave slots frozen until someone notices. Any number of instances may run
// it beside a live mover.
//
// It looks once every interval, which should exceed Config.FreezeTimeout. A move
// is stuck if two looks in a row find it frozen, committed or aborted, and so is
// a cut. A move that is being copied, or purged by a live mover, is left alone.
// Each is looked after by itself, so a node that hangs delays only its own.
// Failures go to report, which may be nil, one at a time, and are tried again.
func (m *Mover) Supervise(ctx context.Context, interval time.Duration, report func(error)) error {
	if interval <= 0 {
		return fmt.Errorf("%w config: the interval is %v; it must be positive", ErrInvalid, interval)
	}
	s := &supervisor{mover: m, interval: interval, report: report, wards: map[moveID]*ward{}}
	defer s.looking.Wait()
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
	mover    *Mover
	interval time.Duration
	wards    map[moveID]*ward
	beat     uint64 // the version of the heartbeat at the last round
	looking  sync.WaitGroup

	reporting sync.Mutex
	report    func(error)
}

// A ward is a move or a cut that a supervisor has seen.
type ward struct {
	busy    sync.Mutex     // held through a look
	suspect topology.Phase // in which the last look found it holding something up
}

func (s *supervisor) fail(ctx context.Context, err error) {
	if err == nil || ctx.Err() != nil {
		return
	}
	s.mover.cfg.Logger.Error("supervising failed", "error", err)
	if s.report != nil {
		s.reporting.Lock()
		defer s.reporting.Unlock()
		s.report(err)
	}
}

// round starts a look at everything under way that has none going on.
func (s *supervisor) round(ctx context.Context) error {
	c, err := s.mover.load(ctx)
	if err != nil {
		return err
	}
	var live heartbeat
	if c.busy() {
		live = s.liveMover(ctx)
	}
	wards := map[moveID]*ward{}
	start := func(id moveID, look func(*ward) error) {
		w := s.wards[id]
		if w == nil {
			w = &ward{}
		}
		if wards[id] = w; !w.busy.TryLock() {
			return
		}
		s.looking.Add(1)
		go func() {
			defer s.looking.Done()
			defer w.busy.Unlock()
			s.fail(ctx, panics.Catch(func() error { return look(w) }))
		}()
	}
	for _, move := range c.Moves {
		if !live.at(idOf(move), StepPurging) {
			start(idOf(move), func(w *ward) error { return s.lookAtMove(ctx, c, move, w) })
		}
	}
	if cut := c.cut(); cut != nil && !live.at(moveID{epoch: cut.Epoch}, StepCutting) {
		start(moveID{epoch: cut.Epoch}, func(w *ward) error {
			if !w.stillIn(topology.Committed) {
				return nil
			}
			return s.mover.settleCut(ctx, c, newMeter(s.mover))
		})
	}
	s.wards = wards
	return nil
}

// liveMover returns the heartbeat, if it has changed since the last round.
func (s *supervisor) liveMover(ctx context.Context) (live heartbeat) {
	ctx, cancel := context.WithTimeout(ctx, s.interval/4)
	defer cancel()
	beat, version, err := s.mover.readHeartbeat(ctx)
	if err == nil && version != s.beat {
		s.beat, live = version, beat
	}
	return live
}

func (w *ward) stillIn(phase topology.Phase) bool {
	was := w.suspect
	w.suspect = phase
	return was == phase
}

func (s *supervisor) lookAtMove(ctx context.Context, c *cluster, move topology.Move, w *ward) error {
	if move.Phase == topology.Copying {
		var frozen bool
		err := within(ctx, max(s.interval, glance), func(ctx context.Context) error {
			source, err := s.mover.nodeOf(ctx, c, move.From)
			if err != nil {
				return err
			}
			fences, err := source.fences(ctx, keyspaceOf(c.table))
			frozen = err == nil && fences.at(move.Slots[0]).State == Frozen
			return err
		})
		if err != nil {
			return fmt.Errorf("migrate: looking at %s: %w", describe(move), err)
		}
		if !frozen {
			return nil
		}
	}
	if !w.stillIn(move.Phase) {
		return nil
	}
	return s.mover.settle(ctx, move)
}
