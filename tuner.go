package sharding

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sharding/sharding/internal/table"
)

// RangeTunerConfig configures a [RangeTuner]. The zero value works.
type RangeTunerConfig struct {
	// A range above MaxLoad or MaxSize, in the units of [Usage], is split.
	// Zero means no limit; if both are zero, the limit is an eighth of what
	// one node should bear.
	MaxLoad, MaxSize float64
	// CoolDown is how long two neighbours must together stay within half the
	// limits before they merge, and how long a moved range stays put. The
	// default is 5 minutes.
	CoolDown time.Duration
	// Now is the clock. The default is time.Now.
	Now func() time.Time
}

// A RangeTuner fits the ranges of a [KeyRange] to their use. It remembers what
// it saw in earlier calls, so keep one per layout. It is safe for concurrent use.
type RangeTuner struct {
	cfg RangeTunerConfig

	mu         sync.Mutex
	quietSince map[neighbours]time.Time
	movedAt    map[placement]time.Time
}

// The tuner's memory is keyed by all that it depends on. An entry so lapses by
// itself when the layout is edited, or when a plan is not carried out.
type (
	neighbours struct{ start, boundary, end string }
	placement  struct{ start, end, owners string }
)

// rangesPerNode sets the limit when the config has none.
const rangesPerNode = 8

// NewRangeTuner returns a tuner that has seen nothing, and so merges nothing
// for one cool-down.
func NewRangeTuner(cfg RangeTunerConfig) (*RangeTuner, error) {
	if !(cfg.MaxLoad >= 0 && cfg.MaxSize >= 0) || math.IsInf(max(cfg.MaxLoad, cfg.MaxSize), 0) {
		return nil, fmt.Errorf("%w: MaxLoad %v and MaxSize %v must be finite and not negative", ErrInvalidOption, cfg.MaxLoad, cfg.MaxSize)
	}
	if cfg.CoolDown < 0 {
		return nil, fmt.Errorf("%w: CoolDown %v is negative", ErrInvalidOption, cfg.CoolDown)
	}
	cfg.CoolDown = cmp.Or(cfg.CoolDown, 5*time.Minute)
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	return &RangeTuner{cfg: cfg}, nil
}

// Plan splits the ranges that are above a limit, merges quiet neighbours, and
// then moves ranges to even the load. Call it with each new measurement. Its
// Fraction is at most budget, from 0 to 1. A plan without moves may still have
// new boundaries. tooHot lists the ranges of the plan's To that remain above a
// limit, because the sample shows nowhere to split them.
func (t *RangeTuner) Plan(layout *KeyRange, usage Usage, budget float64) (plan *Plan, tooHot []int, err error) {
	if layout == nil {
		return nil, nil, fmt.Errorf("%w: the layout is nil", ErrIncompatible)
	}
	load, err := layout.load(usage, budget)
	if err != nil {
		return nil, nil, err
	}
	fullness, err := t.fullness(usage, load.Amounts, len(layout.ids))
	if err != nil {
		return nil, nil, err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.cfg.Now()
	cut := recutRanges(layout, load, fullness, usage.Keys, t.observeQuiet(layout, fullness, now))
	to := t.evened(newKeyRange(cut.starts[1:], cut.partitions), cut.load, now)
	plan, err = diff(layout, to, usage.Sizes)
	return plan, cut.tooHot, err
}

// fullness returns how much of its nearest limit each range uses.
func (t *RangeTuner) fullness(usage Usage, amounts []float64, nodes int) ([]float64, error) {
	nodeShare := 0.0
	for _, amount := range amounts {
		nodeShare += amount / float64(nodes)
	}
	fullness := make([]float64, len(amounts))
	measure := func(amounts []float64, limit float64) {
		if limit > 0 {
			for i, amount := range amounts {
				fullness[i] = max(fullness[i], amount/limit)
			}
		}
	}
	switch {
	case t.cfg.MaxLoad > 0 && usage.Loads == nil:
		return nil, fmt.Errorf("%w: MaxLoad is %v, but there are no Loads", ErrInvalidLoad, t.cfg.MaxLoad)
	case t.cfg.MaxSize > 0 && usage.Sizes == nil:
		return nil, fmt.Errorf("%w: MaxSize is %v, but there are no Sizes", ErrInvalidLoad, t.cfg.MaxSize)
	case t.cfg.MaxLoad > 0 || t.cfg.MaxSize > 0:
		measure(usage.Loads, t.cfg.MaxLoad)
		measure(usage.Sizes, t.cfg.MaxSize)
	case nodeShare > 0:
		measure(amounts, nodeShare/rangesPerNode)
	default: // no limit follows from no load: neither split nor merge
		return slices.Repeat([]float64{1}, len(amounts)), nil
	}
	return fullness, nil
}

// observeQuiet returns, by range, whether it has cooled down together with the next.
func (t *RangeTuner) observeQuiet(layout *KeyRange, fullness []float64, now time.Time) []bool {
	quietSince, cooled := map[neighbours]time.Time{}, make([]bool, layout.Len())
	for i, boundary := range layout.splits {
		if fullness[i]+fullness[i+1] > 0.5 {
			continue
		}
		pair := neighbours{layout.rangeAt(i).Start, boundary, layout.rangeAt(i + 1).End}
		since, known := t.quietSince[pair]
		if !known {
			since = now
		}
		quietSince[pair], cooled[i] = since, now.Sub(since) >= t.cfg.CoolDown
	}
	t.quietSince = quietSince
	return cooled
}

// evened moves the ranges that have not moved within the cool-down.
func (t *RangeTuner) evened(layout *KeyRange, load table.Load, now time.Time) *KeyRange {
	movedAt := map[placement]time.Time{}
	for i := range layout.Len() {
		place := layout.placementAt(i)
		if at, moved := t.movedAt[place]; moved && now.Sub(at) < t.cfg.CoolDown {
			movedAt[place], load.Fixed[i] = at, true
		}
	}
	limit := t.cfg.MaxLoad
	if load.EveryCopy {
		limit = t.cfg.MaxSize
	}
	to := *layout
	to.table = *table.EvenLoad(layout.tableNodes(), &layout.table, load, limit)
	for i := range to.Len() {
		if !slices.Equal(to.table.Owners(i), layout.table.Owners(i)) {
			movedAt[to.placementAt(i)] = now
		}
	}
	t.movedAt = movedAt
	return &to
}

func (k *KeyRange) placementAt(index int) placement {
	r := k.rangeAt(index)
	return placement{r.Start, r.End, strings.Join(k.Owners(index), "\xff")} // no ID holds that byte
}
