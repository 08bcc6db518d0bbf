package main

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/analysis"
	"github.com/sharding/sharding/internal/harness/progress"
	"github.com/sharding/sharding/internal/keyfile"
)

const (
	rangesPerNode = 16
	sampleSize    = 1 << 18 // keys from which KeyRange's splits are chosen
)

type strategy struct {
	name  string
	build func(nodes []sharding.Node, sample []string) (sharding.Rebalancer, error)
}

var strategies = []strategy{
	{"HashMod", hashing(sharding.NewHashMod)},
	{"Jump", hashing(sharding.NewJump)},
	{"Rendezvous", hashing(sharding.NewRendezvous)},
	{"Ring", hashing(sharding.NewRing)},
	{"Slots", hashing(sharding.NewSlots)},
	{"KeyRange", func(nodes []sharding.Node, sample []string) (sharding.Rebalancer, error) {
		splits := sharding.SplitPoints(sample, rangesPerNode*len(nodes))
		for i := range splits {
			splits[i] = strings.Clone(splits[i]) // so that they count as the layout's memory
		}
		return sharding.NewKeyRange(nodes, splits)
	}},
}

func hashing[T sharding.Rebalancer](build func([]sharding.Node, ...sharding.Option) (T, error)) func([]sharding.Node, []string) (sharding.Rebalancer, error) {
	return func(nodes []sharding.Node, _ []string) (sharding.Rebalancer, error) { return build(nodes) }
}

// A comparison is all that is printed or drawn.
type comparison struct {
	config
	*analysis.Report
	input     *input
	results   []result // by strategy
	advised   result
	shardKeys []shardKeyResult
}

type result struct {
	strategy
	analysis.Result
	nanoseconds float64 // of a lookup
	bytes       uint64
}

type shardKeyResult struct {
	name string
	*analysis.Report
	analysis.Result
}

func compare(cfg config, in *input, bar *progress.Bar) (*comparison, error) {
	c, sample := &comparison{config: cfg, input: in}, in.whole.Sample(sampleSize)
	if err := in.whole.Err(); err != nil {
		return nil, err
	}
	runtime.GC() // pools free their contents only at a second collection, which would then lighten the first layout
	var candidates []analysis.Candidate
	for i, s := range strategies {
		bar.Set(float64(i)/float64(len(strategies)), "timing "+s.name)
		layout, bytes, err := buildAndWeigh(s, cfg.from, sample)
		if err != nil {
			return nil, fmt.Errorf("-from: %w", err)
		}
		plan, err := layout.Rebalance(cfg.to)
		if err != nil {
			return nil, fmt.Errorf("-to: %w", err)
		}
		candidates = append(candidates, analysis.Candidate{Layout: layout, Next: plan.To})
		c.results = append(c.results, result{strategy: s, nanoseconds: timeLookups(layout, sample), bytes: bytes})
	}
	var err error
	if c.Report, err = analyze(in.whole, bar, "placing keys", candidates...); err != nil {
		return nil, err
	}
	if c.Traffic == 0 {
		return nil, errors.New("every count is 0: give -weight none to count each row once")
	}
	for i, r := range c.Results {
		c.results[i].Result = r
	}
	if c.advised = c.result(cmp.Or(cfg.strategy, "Slots")); cfg.strategy == "" && len(c.advised.Tags) > 0 {
		c.advised = c.result("Ring")
	}
	return c, c.compareShardKeys(bar)
}

func (c *comparison) result(name string) result {
	return c.results[slices.IndexFunc(c.results, func(r result) bool { return strings.EqualFold(r.name, name) })]
}

func (c *comparison) compareShardKeys(bar *progress.Bar) error {
	for _, k := range c.input.shardKeys {
		if k.optional && !k.found {
			continue
		}
		layout, err := c.advised.build(c.from, k.tally.Sample(sampleSize))
		if err != nil {
			return err
		}
		report, err := analyze(k.tally, bar, "placing by "+k.name, analysis.Candidate{Layout: layout})
		if err != nil {
			return err
		}
		name := k.name
		if !k.found {
			name += ", which no key has"
		}
		c.shardKeys = append(c.shardKeys, shardKeyResult{name, report, report.Results[0]})
	}
	return nil
}

func analyze(tally *keyfile.Tally, bar *progress.Bar, note string, candidates ...analysis.Candidate) (*analysis.Report, error) {
	report, err := analysis.Run(analysis.Workload{Keys: func(yield func(string, float64) bool) {
		done := 0
		for key, count := range tally.All {
			if done++; done%progressEvery == 0 {
				bar.Set(tally.Fraction(), note)
			}
			if !yield(key, count) {
				return
			}
		}
	}}, candidates...)
	return report, cmp.Or(tally.Err(), err)
}

// buildAndWeigh also returns the memory that the layout keeps.
func buildAndWeigh(s strategy, nodes []sharding.Node, sample []string) (sharding.Rebalancer, uint64, error) {
	before := liveBytes()
	layout, err := s.build(nodes, sample)
	bytes := max(liveBytes(), before) - before
	runtime.KeepAlive(sample)
	return layout, bytes, err
}

func liveBytes() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// timeLookups returns the nanoseconds of a lookup in the quickest of a few rounds, the one least disturbed.
func timeLookups(layout sharding.Partitioner, sample []string) float64 {
	const rounds, lookups = 5, 1 << 14
	keys := slices.Repeat(sample[:min(len(sample), lookups)], max(1, lookups/len(sample)))
	quickest := time.Hour
	for range rounds {
		start := time.Now()
		for _, key := range keys {
			layout.Locate(key)
		}
		quickest = min(quickest, time.Since(start))
	}
	return float64(quickest.Nanoseconds()) / float64(len(keys))
}
