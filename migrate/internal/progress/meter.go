// Package progress counts and reports the work of a run, and slows it to its limits.
package progress

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// A Meter counts and paces the moves of one run.
type Meter struct {
	fleet    *fleet.Fleet
	throttle *throttle
	Start    time.Time

	mu       sync.Mutex // never held through a callback, so that a slow one cannot hold up a frozen move
	progress protocol.Progress
	expected time.Duration // the whole run, at the pace up to the last finished move
	gauges   []*Gauge
	paidAt   time.Time // when the limits allow for all the work paced so far
}

// NewMeter starts the clock of a run.
func NewMeter(fl *fleet.Fleet) *Meter {
	now := time.Now()
	return &Meter{fleet: fl, throttle: &throttle{cfg: fl.Config}, Start: now, paidAt: now}
}

// Watch starts the throttle's probing of the nodes, which lasts until stop is called.
func (m *Meter) Watch(ctx context.Context, members []sharding.Node) (stop func()) {
	return m.throttle.watch(ctx, m.fleet, members)
}

// Begin adds the moves to the run's total.
func (m *Meter) Begin(moves []topology.Move) {
	m.mu.Lock()
	for _, move := range moves {
		m.progress.TotalSlots += len(move.Slots)
	}
	m.mu.Unlock()
	m.Report()
}

// Snapshot returns the run's progress, and that of each move under way.
func (m *Meter) Snapshot() (progress protocol.Progress, moves []protocol.MoveStatus) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, g := range m.gauges {
		moves = append(moves, g.current())
	}
	progress = m.progress
	progress.Elapsed = time.Since(m.Start)
	progress.Remaining = max(m.expected-progress.Elapsed, 0)
	return progress, moves
}

// Report tells the user of the progress so far.
func (m *Meter) Report() {
	m.fleet.ReportProgress(func() protocol.Progress {
		progress, _ := m.Snapshot()
		return progress
	})
}

// allow waits until the rate limits allow for some work. Idle time pays for one
// piece at most.
func (m *Meter) allow(ctx context.Context, rows, bytes float64) error {
	var seconds float64
	if limit := m.fleet.Config.RowsPerSecond; limit > 0 {
		seconds = rows / limit
	}
	if limit := m.fleet.Config.BytesPerSecond; limit > 0 {
		seconds = max(seconds, bytes/limit)
	}
	const longest = 1e9 // seconds; keeps a tiny limit from overflowing a Duration

	m.mu.Lock()
	due := m.paidAt.Add(time.Duration(min(seconds, longest) * float64(time.Second)))
	if now := time.Now(); due.Before(now) {
		due = now
	}
	m.paidAt = due
	m.mu.Unlock()
	return retry.Sleep(ctx, time.Until(due))
}

// A Gauge is one move's part of a meter, whose lock covers it.
type Gauge struct {
	*Meter
	status   protocol.MoveStatus
	began    time.Time
	frozenAt time.Time // zero unless it is frozen now
	restedAt time.Time
}

// Gauge adds a move to those under way, until it is closed.
func (m *Meter) Gauge(move topology.Move) *Gauge {
	g := &Gauge{Meter: m, status: fleet.EventOf("", move).MoveStatus, began: time.Now(), restedAt: time.Now()}
	g.change(func() { m.gauges = append(m.gauges, g) })
	return g
}

func (g *Gauge) change(fn func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	fn()
}

// Close removes the move from those under way.
func (g *Gauge) Close() {
	g.change(func() { g.gauges = slices.DeleteFunc(g.gauges, func(other *Gauge) bool { return other == g }) })
}

// current needs the lock.
func (g *Gauge) current() protocol.MoveStatus {
	status := g.status
	if !g.frozenAt.IsZero() {
		status.Frozen = time.Since(g.frozenAt)
	}
	return status
}

// Step reports that the move has reached a step.
func (g *Gauge) Step(step protocol.Step) { g.stepWith(step, nil) }

func (g *Gauge) stepWith(step protocol.Step, err error) {
	event := protocol.Event{Elapsed: time.Since(g.began), Err: err}
	g.change(func() {
		g.status.Step, g.restedAt = step, time.Now()
		event.MoveStatus = g.current()
	})
	g.fleet.Emit(event)
}

// Freeze starts the clock of the freeze.
func (g *Gauge) Freeze() {
	g.Step(protocol.StepFreezing)
	g.change(func() { g.frozenAt = time.Now() })
}

// Unfreeze stops that clock, and reports that the purge begins.
func (g *Gauge) Unfreeze() {
	g.change(func() { g.status, g.frozenAt = g.current(), time.Time{} })
	g.Step(protocol.StepPurging)
}

// SetLag records how long the last round of catching up took.
func (g *Gauge) SetLag(lag time.Duration) { g.change(func() { g.status.Lag = lag }) }

// Fail reports that the move has failed.
func (g *Gauge) Fail(err error) { g.stepWith(protocol.StepFailed, err) }

// Succeed reports that the move's slots have moved.
func (g *Gauge) Succeed() {
	g.change(func() {
		g.progress.Slots += g.status.Slots
		g.expected = time.Duration(float64(time.Since(g.Start)) / g.progress.Fraction())
	})
	g.Step(protocol.StepMoved)
	g.Report()
}

// Count adds a batch to what has been sent.
func (g *Gauge) Count(batch protocol.Batch) {
	g.change(func() {
		g.status.Rows += int64(batch.Rows)
		g.status.Bytes += int64(len(batch.Data))
		g.progress.Rows += int64(batch.Rows)
		g.progress.Bytes += int64(len(batch.Data))
	})
}

// Pace waits for as long as the limits and the throttle ask after a batch.
func (g *Gauge) Pace(ctx context.Context, batch protocol.Batch) error {
	return g.wait(ctx, float64(batch.Rows), float64(len(batch.Data)))
}

// PaceRows takes rows to be as large as those that the move has sent.
func (g *Gauge) PaceRows(ctx context.Context, rows int) error {
	var size float64
	g.change(func() { size = float64(g.status.Bytes) / max(float64(g.status.Rows), 1) })
	return g.wait(ctx, float64(rows), float64(rows)*size)
}

// Relabelled counts and paces a step of a cut.
func (g *Gauge) Relabelled(ctx context.Context, rows int) error {
	g.change(func() { g.status.Rows += int64(rows) })
	return g.wait(ctx, float64(rows), 0)
}

func (g *Gauge) wait(ctx context.Context, rows, bytes float64) error {
	var worked time.Duration
	g.change(func() { worked = time.Since(g.restedAt) })
	defer g.change(func() { g.restedAt = time.Now() })
	if err := g.throttle.rest(ctx, worked); err != nil {
		return err
	}
	return g.allow(ctx, rows, bytes)
}
