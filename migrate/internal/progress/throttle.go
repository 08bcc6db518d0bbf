package progress

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/fleet"
)

// A throttle makes a mover rest after each piece of work, for longer when its nodes
// answer slowly or their standbys lag. One probe, StandbyLag, measures both.
type throttle struct {
	cfg fleet.Config

	mu        sync.Mutex
	pressures map[string]pressure // by node
}

type pressure struct {
	rest    float64 // for each unit of work
	lagging bool
}

const (
	probeInterval = 10 * time.Millisecond
	probeWindow   = 20
	firstRest     = 3
	longestRest   = 24 // so that a move ends even on a server that others keep busy
)

func (t *throttle) gentle() bool { return t.cfg.MaxSlowdown > 0 }

// watch learns how fast the nodes answer when left alone, and then goes on
// probing them until stop is called.
func (t *throttle) watch(ctx context.Context, fl *fleet.Fleet, members []sharding.Node) (stop func()) {
	if !t.gentle() && t.cfg.MaxStandbyLag == 0 {
		return func() {}
	}
	t.pressures = map[string]pressure{}
	ctx, cancel := context.WithCancel(ctx)
	var ready, probing sync.WaitGroup
	for _, member := range members {
		n, err := fl.Node(ctx, member)
		if err != nil {
			continue // its moves will say so
		}
		if n.Replicated == nil {
			fl.Config.Logger.Warn("the throttle cannot probe this store", "node", n.ID)
			continue
		}
		ready.Add(1)
		probing.Add(1)
		go func() {
			defer probing.Done()
			t.probe(ctx, n, ready.Done)
		}()
	}
	ready.Wait()
	return func() {
		cancel()
		probing.Wait()
	}
}

func (t *throttle) probe(ctx context.Context, n *fleet.Node, ready func()) {
	usual, lag := sample(ctx, n)
	var s pressure
	if t.gentle() {
		s.rest = firstRest
	}
	for ready = sync.OnceFunc(ready); ; {
		s.lagging = t.cfg.MaxStandbyLag > 0 && lag > t.cfg.MaxStandbyLag
		t.mu.Lock()
		t.pressures[n.ID] = s
		t.mu.Unlock()
		if ready(); ctx.Err() != nil {
			return
		}

		var latency time.Duration
		if latency, lag = sample(ctx, n); t.gentle() && float64(latency) > t.cfg.MaxSlowdown*float64(usual) {
			s.rest = min(2*s.rest+0.5, longestRest)
		} else {
			s.rest *= 0.85
		}
	}
}

// sample returns the second slowest of some probes, and the last lag that they saw.
func sample(ctx context.Context, n *fleet.Node) (latency, lag time.Duration) {
	var times [probeWindow]time.Duration
	for i := 0; i < probeWindow && retry.Sleep(ctx, probeInterval) == nil; i++ {
		start := time.Now()
		// A node that fails is the move's to report, and must not leave it waiting.
		err := calls.Within(ctx, n.Timeout, func(ctx context.Context) (err error) {
			lag, err = n.Replicated.StandbyLag(ctx)
			return err
		})
		if times[i] = time.Since(start); err != nil {
			return times[i], 0
		}
	}
	slices.Sort(times[:])
	return times[probeWindow-2], lag
}

func (t *throttle) worst() (worst pressure) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.pressures {
		worst = pressure{max(worst.rest, s.rest), worst.lagging || s.lagging}
	}
	return worst
}

// rest follows a piece of work that took so long.
func (t *throttle) rest(ctx context.Context, worked time.Duration) error {
	err := retry.Sleep(ctx, time.Duration(t.worst().rest*float64(min(worked, time.Second))))
	for err == nil && t.worst().lagging {
		err = retry.Sleep(ctx, probeInterval*probeWindow)
	}
	return err
}
