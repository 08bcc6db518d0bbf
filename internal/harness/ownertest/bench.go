// Package ownertest tries package ownership on a real store, for the adapters'
// tests and benchmarks.
package ownertest

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/ownership"
)

const patience = time.Minute

// An Opener returns a group's store at a server, with connections of its own.
type Opener func(t testing.TB, server, group string) ownership.Store

// Benchmark measures handoffs and takeovers among five members of 256 slots.
func Benchmark(b *testing.B, open Opener, server string) {
	b.Run("handoff", func(b *testing.B) { newGroup(b, open, server, 10*time.Second).handoffs() })
	b.Run("takeover", func(b *testing.B) { newGroup(b, open, server, 2*time.Second).takeovers() })
}

const (
	groupSize  = 5
	groupSlots = 256
)

type group struct {
	b       *testing.B
	open    func() ownership.Store
	ttl     time.Duration
	members []*mortal // the oldest first
	joined  int

	mu          sync.Mutex
	closedAt    [groupSlots]time.Time
	gaps, swaps []time.Duration
}

func newGroup(b *testing.B, open Opener, server string, ttl time.Duration) *group {
	name := rand.Text()
	g := &group{b: b, ttl: ttl, open: func() ownership.Store { return open(b, server, name) }}
	for range groupSize {
		g.join()
	}
	return g
}

// A mortal is a member that can be cut off just after a renewal, which is the
// worst time for a crash.
type mortal struct {
	*ownership.Member[struct{}]
	ownership.Store
	group        *group
	doomed, dead atomic.Bool
	died         chan time.Time
}

var errDead = errors.New("cut off")

func (m *mortal) Get(ctx context.Context, name string, known uint64) (ownership.Record, error) {
	if m.dead.Load() {
		return ownership.Record{}, errDead
	}
	return m.Store.Get(ctx, name, known)
}

func (m *mortal) Swap(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
	if m.dead.Load() {
		return 0, errDead
	}
	began := time.Now()
	version, err := m.Store.Swap(ctx, name, version, data)
	m.group.mu.Lock()
	m.group.swaps = append(m.group.swaps, time.Since(began))
	m.group.mu.Unlock()
	if m.doomed.Load() && !m.dead.Swap(true) {
		m.died <- time.Now()
	}
	return version, err
}

func (g *group) join() {
	g.joined++
	m := &mortal{Store: g.open(), group: g, died: make(chan time.Time, 1)}
	var store ownership.Store = m
	if notifier, ok := m.Store.(ownership.Notifier); ok {
		store = struct {
			ownership.Store
			ownership.Notifier
		}{m, notifier}
	}
	var err error
	m.Member, err = ownership.Join(g.b.Context(), store, ownership.Config[struct{}]{
		Self: sharding.Node{ID: strconv.Itoa(g.joined)}, Slots: groupSlots, TTL: g.ttl,
		Open: func(_ context.Context, grant ownership.Grant) (struct{}, error) {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.gaps = append(g.gaps, time.Since(g.closedAt[grant.Slot]))
			return struct{}{}, nil
		},
		Close: func(_ context.Context, grant ownership.Grant, _ struct{}) error {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.closedAt[grant.Slot] = time.Now()
			return nil
		},
	})
	require.NoError(g.b, err)
	g.b.Cleanup(func() {
		_ = m.Leave(g.b.Context()) // which has ended
		<-m.Done()
	})
	g.members = append(g.members, m)
	g.awaitShares()
}

func (g *group) awaitShares() {
	require.Eventually(g.b, func() bool {
		served := 0
		for _, m := range g.members {
			share := len(m.Grants())
			if served += share; share < groupSlots/len(g.members) {
				return false
			}
		}
		return served == groupSlots
	}, patience, 2*time.Millisecond)
}

// handoffs replaces the oldest member, and times each slot from Close to Open.
func (g *group) handoffs() {
	g.mu.Lock()
	g.gaps, g.swaps = nil, nil
	g.mu.Unlock()
	for g.b.Loop() {
		g.join()
		require.NoError(g.b, g.members[0].Leave(g.b.Context()))
		g.members = g.members[1:]
		g.awaitShares()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for name, times := range map[string][]time.Duration{"gap": g.gaps, "swap": g.swaps} { // a gap includes a swap
		slices.Sort(times)
		g.b.ReportMetric(times[len(times)/2].Seconds()*1000, name+"-p50-ms")
		g.b.ReportMetric(times[len(times)*99/100].Seconds()*1000, name+"-p99-ms")
	}
}

// takeovers cuts off the planner and the youngest in turn, and times how much
// longer than the TTL it takes to serve every slot again.
func (g *group) takeovers() {
	var worst time.Duration
	for turn := 0; g.b.Loop(); turn++ {
		i := turn % 2 * (groupSize - 1)
		g.members[i].doomed.Store(true)
		died := <-g.members[i].died
		g.members = slices.Delete(g.members, i, i+1)
		g.awaitShares()
		worst = max(worst, time.Since(died)-g.ttl)
		g.join()
	}
	g.b.ReportMetric(worst.Seconds()*1000, "max-ms-over-ttl")
}
