package sharding

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"

	"github.com/sharding/sharding/internal/table"
)

// RangeTunerConfig configures a [RangeTuner]. The zero value works.
type RangeTunerConfig struct {
	// A range above MaxLoad or MaxSize, in the units of [Usage], is split.
	// Zero means no limit; if both are zero, the limit is an eighth of what
	// the lightest node should bear.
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
	if isBlank(layout) {
		return nil, nil, errBlankLayout(ErrIncompatible)
	}
	load, err := layout.load(usage, budget)
	if err != nil {
		return nil, nil, err
	}
	fullness, err := t.fullness(usage, load.Amounts, layout.weights)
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
func (t *RangeTuner) fullness(usage Usage, amounts []float64, weights []uint64) ([]float64, error) {
	nodeShare, nodes := 0.0, lightestNodes(weights)
	for _, amount := range amounts {
		nodeShare += amount / nodes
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

// lightestNodes measures the cluster in its lightest node. A node that is all
// but weightless must not shatter the ranges, so none counts as less than a
// sixteenth of the mean.
func lightestNodes(weights []uint64) float64 {
	lightest, count := float64(slices.Min(weights)), 0.0
	for _, weight := range weights {
		count += float64(weight) / lightest
	}
	return min(count, 16*float64(len(weights)))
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

// pieceFullness leaves the pieces of a split some room to grow before the next.
const pieceFullness = 0.8

// A recut is a layout's ranges after splitting and merging, with their estimated load.
type recut struct {
	partitions
	starts []string
	load   table.Load // its Budget is what the merges left
	tooHot []int
}

// recutRanges merges only pairs: three quiet ranges were never seen to be quiet together.
func recutRanges(from *KeyRange, load table.Load, fullness []float64, keys []string, cooled []bool) *recut {
	c := &recut{partitions: from.blank(), load: table.Load{EveryCopy: load.EveryCopy, Budget: load.Budget}}
	keys = slices.Sorted(slices.Values(keys))
	for i := 0; i < from.Len(); i++ {
		if cooled[i] && c.merge(from, load, i) {
			i++
			continue
		}
		c.split(from, load, i, fullness[i], keysWithin(from.rangeAt(i), keys))
	}
	return c
}

func keysWithin(r Range, sorted []string) []string {
	if r.End != "" {
		sorted = sorted[:sort.SearchStrings(sorted, r.End)]
	}
	return sorted[sort.SearchStrings(sorted, r.Start):]
}

func (c *recut) add(start string, owners []uint16, amount, cost float64, fixed bool) {
	c.starts = append(c.starts, start)
	c.table.Append(owners...)
	c.load.Amounts = append(c.load.Amounts, amount)
	c.load.Costs = append(c.load.Costs, cost)
	c.load.Fixed = append(c.load.Fixed, fixed)
}

// merge joins range i and the next on the owners of the larger, if the budget allows.
func (c *recut) merge(from *KeyRange, load table.Load, i int) bool {
	larger, smaller := i, i+1
	if load.Costs[smaller] > load.Costs[larger] {
		larger, smaller = smaller, larger
	}
	owners, others := from.table.Owners(larger), from.table.Owners(smaller)
	cost := 0.0
	for _, owner := range owners {
		if !slices.Contains(others, owner) {
			cost += load.Costs[smaller]
		}
	}
	// Extra followers were given to one range on purpose.
	if cost > c.load.Budget || len(owners) != len(others) {
		return false
	}
	c.load.Budget -= cost
	c.add(from.rangeAt(i).Start, owners, load.Amounts[i]+load.Amounts[i+1], load.Costs[i]+load.Costs[i+1], true)
	return true
}

// split cuts range i into pieces that are within the limits. keys is its sorted sample.
func (c *recut) split(from *KeyRange, load table.Load, i int, fullness float64, keys []string) {
	pieces := [][]string{keys}
	if fullness > 1 && len(keys) > 0 {
		room := maxPartitions - c.table.Len() - (from.Len() - i - 1)
		pieces = cutSample(keys, int(min(fullness/pieceFullness+1, float64(len(keys)), float64(room))))
	}
	for n, piece := range pieces {
		start, share := from.rangeAt(i).Start, 1.0
		if n > 0 {
			start = piece[0]
		}
		if len(pieces) > 1 {
			share = float64(len(piece)) / float64(len(keys))
		}
		if fullness*share > 1 && (len(piece) == 0 || piece[0] == piece[len(piece)-1]) {
			c.tooHot = append(c.tooHot, c.table.Len())
		}
		// A plan takes pieces to be equal in size, and so must the budget.
		c.add(start, from.table.Owners(i), load.Amounts[i]*share, load.Costs[i]/float64(len(pieces)), false)
	}
}

// cutSample cuts sorted keys into at most n nearly equal pieces, never between
// equal keys. Unlike SplitPoints, it also cuts after a key that fills a piece.
func cutSample(keys []string, n int) [][]string {
	var pieces [][]string
	for ; n > 1 && keys[0] != keys[len(keys)-1]; n-- {
		key := keys[len(keys)/n]
		cut, _ := slices.BinarySearch(keys, key)
		if cut == 0 {
			cut = sort.Search(len(keys), func(i int) bool { return keys[i] > key })
		}
		pieces, keys = append(pieces, keys[:cut]), keys[cut:]
	}
	return append(pieces, keys)
}
