package guard

import (
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// A LoadSample keeps an even sample of the keys of calls, for [Store.Measure] to find
// the busiest by. PostgreSQL itself counts nothing by row. The zero value works.
type LoadSample struct {
	mu       sync.Mutex
	sample   [64]string
	calls    int
	previous int // calls in the last report
	since    time.Time
}

// Count takes note of a call.
func (t *LoadSample) Count(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := t.calls
	if t.calls++; i == 0 {
		t.since = time.Now()
	} else if i >= len(t.sample) {
		i = rand.IntN(t.calls)
	}
	if i < len(t.sample) {
		t.sample[i] = strings.Clone(key) // it may be part of a large request
	}
}

// Report returns the statement that hands the sample to a primary,
// or nil if none is due: every five seconds, and sooner while the load is rising.
func (t *LoadSample) Report() *pgx.QueuedQuery {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.calls == 0 || t.calls < max(len(t.sample), 2*t.previous) && time.Since(t.since) < 5*time.Second {
		return nil
	}
	keys := append([]string(nil), t.sample[:min(t.calls, len(t.sample))]...)
	each := float64(t.calls) / float64(len(keys))
	t.previous, t.calls = t.calls, 0
	return &pgx.QueuedQuery{SQL: `SELECT sharding.report($1, $2)`, Arguments: []any{keys, each}}
}
