package migrate

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sharding/sharding/topology"
)

// Progress describes one call of [Mover.Run] so far.
type Progress struct {
	Slots, TotalSlots int   // moved, and to move; slots that an earlier run moved are in neither
	Rows, Bytes       int64 // sent, counting a key again each time it is copied
	Elapsed           time.Duration
	Remaining         time.Duration // an estimate; zero until the first move ends
}

// Fraction returns the share of slots moved, which is 1 if there were none.
func (p Progress) Fraction() float64 {
	if p.TotalSlots == 0 {
		return 1
	}
	return float64(p.Slots) / float64(p.TotalSlots)
}

// A meter counts and paces the moves of one run.
type meter struct {
	mover    *Mover
	throttle *throttle
	start    time.Time

	mu       sync.Mutex // never held through a callback, so that a slow one cannot hold up a frozen move
	progress Progress
	expected time.Duration // the whole run, at the pace up to the last finished move
	gauges   []*gauge
	paidAt   time.Time // when the limits allow for all the work paced so far
}

func newMeter(m *Mover) *meter {
	now := time.Now()
	return &meter{mover: m, throttle: &throttle{cfg: m.cfg}, start: now, paidAt: now}
}

func (m *meter) begin(moves []topology.Move) {
	m.mu.Lock()
	for _, move := range moves {
		m.progress.TotalSlots += len(move.Slots)
	}
	m.mu.Unlock()
	m.report()
}

func (m *meter) snapshot() (progress Progress, moves []MoveStatus) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, g := range m.gauges {
		moves = append(moves, g.current())
	}
	progress = m.progress
	progress.Elapsed = time.Since(m.start)
	progress.Remaining = max(m.expected-progress.Elapsed, 0)
	return progress, moves
}

func (m *meter) report() {
	if report := m.mover.cfg.Progress; report != nil {
		m.mover.reporting.Lock()
		defer m.mover.reporting.Unlock()
		progress, _ := m.snapshot()
		report(progress)
	}
}

// allow waits until the rate limits allow for some work. Idle time pays for one
// piece at most.
func (m *meter) allow(ctx context.Context, rows, bytes float64) error {
	var seconds float64
	if limit := m.mover.cfg.RowsPerSecond; limit > 0 {
		seconds = rows / limit
	}
	if limit := m.mover.cfg.BytesPerSecond; limit > 0 {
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
	return sleep(ctx, time.Until(due))
}

// A gauge is one move's part of a meter, whose lock covers it.
type gauge struct {
	*meter
	status   MoveStatus
	began    time.Time
	frozenAt time.Time // zero unless it is frozen now
	restedAt time.Time
}

func (m *meter) gauge(move topology.Move) *gauge {
	g := &gauge{meter: m, status: eventOf("", move).MoveStatus, began: time.Now(), restedAt: time.Now()}
	g.change(func() { m.gauges = append(m.gauges, g) })
	return g
}

func (g *gauge) change(fn func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	fn()
}

func (g *gauge) close() {
	g.change(func() { g.gauges = slices.DeleteFunc(g.gauges, func(other *gauge) bool { return other == g }) })
}

// current needs the lock.
func (g *gauge) current() MoveStatus {
	status := g.status
	if !g.frozenAt.IsZero() {
		status.Frozen = time.Since(g.frozenAt)
	}
	return status
}

func (g *gauge) step(step Step) { g.stepWith(step, nil) }

func (g *gauge) stepWith(step Step, err error) {
	event := Event{Elapsed: time.Since(g.began), Err: err}
	g.change(func() {
		g.status.Step, g.restedAt = step, time.Now()
		event.MoveStatus = g.current()
	})
	g.mover.emit(event)
}

func (g *gauge) freeze() {
	g.step(StepFreezing)
	g.change(func() { g.frozenAt = time.Now() })
}

func (g *gauge) thaw() {
	g.change(func() { g.status, g.frozenAt = g.current(), time.Time{} })
	g.step(StepPurging)
}

func (g *gauge) behind(lag time.Duration) { g.change(func() { g.status.Lag = lag }) }

func (g *gauge) fail(err error) { g.stepWith(StepFailed, err) }

func (g *gauge) succeed() {
	g.change(func() {
		g.progress.Slots += g.status.Slots
		g.expected = time.Duration(float64(time.Since(g.start)) / g.progress.Fraction())
	})
	g.step(StepMoved)
	g.report()
}

func (g *gauge) count(batch Batch) {
	g.change(func() {
		g.status.Rows += int64(batch.Rows)
		g.status.Bytes += int64(len(batch.Data))
		g.progress.Rows += int64(batch.Rows)
		g.progress.Bytes += int64(len(batch.Data))
	})
}

func (g *gauge) pace(ctx context.Context, batch Batch) error {
	return g.wait(ctx, float64(batch.Rows), float64(len(batch.Data)))
}

// paceRows takes rows to be as large as those that the move has sent.
func (g *gauge) paceRows(ctx context.Context, rows int) error {
	var size float64
	g.change(func() { size = float64(g.status.Bytes) / max(float64(g.status.Rows), 1) })
	return g.wait(ctx, float64(rows), float64(rows)*size)
}

func (g *gauge) relabelled(ctx context.Context, rows int) error {
	g.change(func() { g.status.Rows += int64(rows) })
	return g.wait(ctx, float64(rows), 0)
}

func (g *gauge) wait(ctx context.Context, rows, bytes float64) error {
	var worked time.Duration
	g.change(func() { worked = time.Since(g.restedAt) })
	defer g.change(func() { g.restedAt = time.Now() })
	if err := g.throttle.rest(ctx, worked); err != nil {
		return err
	}
	return g.allow(ctx, rows, bytes)
}
