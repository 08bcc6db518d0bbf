package migrate

import (
	"context"
	"sync"
	"sync/atomic"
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
	cfg         Config
	start       time.Time
	totalSlots  int
	rows, bytes atomic.Int64 // not under a lock, so that a slow report cannot hold up a frozen move

	reporting sync.Mutex
	slots     int
	expected  time.Duration // the whole run, at the pace up to the last finished move

	pacing sync.Mutex
	paidAt time.Time // when the limits allow for every batch paced so far
}

func newMeter(cfg Config, moves []topology.Move) *meter {
	now := time.Now()
	m := &meter{cfg: cfg, start: now, paidAt: now}
	for _, move := range moves {
		m.totalSlots += len(move.Slots)
	}
	return m
}

// pace waits until the rate limits allow for batch. Idle time pays for one
// batch at most.
func (m *meter) pace(ctx context.Context, batch Batch) error {
	var seconds float64
	if limit := m.cfg.RowsPerSecond; limit > 0 {
		seconds = float64(batch.Rows) / limit
	}
	if limit := m.cfg.BytesPerSecond; limit > 0 {
		seconds = max(seconds, float64(len(batch.Data))/limit)
	}
	const longest = 1e9 // seconds; keeps a tiny limit from overflowing a Duration

	m.pacing.Lock()
	due := m.paidAt.Add(time.Duration(min(seconds, longest) * float64(time.Second)))
	if now := time.Now(); due.Before(now) {
		due = now
	}
	m.paidAt = due
	m.pacing.Unlock()
	return sleep(ctx, time.Until(due))
}

func (m *meter) count(batch Batch) {
	m.rows.Add(int64(batch.Rows))
	m.bytes.Add(int64(len(batch.Data)))
}

func (m *meter) report() { m.finish(0) }

// finish reports that more slots have moved.
func (m *meter) finish(slots int) {
	if m.cfg.Progress == nil {
		return
	}
	m.reporting.Lock()
	defer m.reporting.Unlock()
	elapsed := time.Since(m.start)
	if slots > 0 {
		m.slots += slots
		m.expected = time.Duration(float64(elapsed) * (float64(m.totalSlots) / float64(m.slots)))
	}
	m.cfg.Progress(Progress{
		Slots: m.slots, TotalSlots: m.totalSlots,
		Rows: m.rows.Load(), Bytes: m.bytes.Load(),
		Elapsed: elapsed, Remaining: max(m.expected-elapsed, 0),
	})
}
