package sharding

import (
	"fmt"
	"math"
	"slices"

	"github.com/sharding/sharding/internal/table"
)

// Usage is what was measured of a [Slots] or [KeyRange] layout. Loads and Sizes
// have one entry per slot or range, in any unit, and one of them may be nil.
type Usage struct {
	// Loads, such as requests per second, fall on each partition's leader.
	Loads []float64
	// Sizes are what a transfer costs; nil makes all equal. Without Loads they
	// are also what is evened, and fall on every copy.
	Sizes []float64
	// Keys is a sample, with repeats, that tells a [RangeTuner] where to split:
	// of requests to split by load, and of stored keys to split by size.
	Keys []string
}

// RebalanceByLoad lowers the highest load per unit of weight, and stops when no
// affordable move lowers it further. The plan's Fraction is at most budget,
// from 0 to 1; promotions are free. tooHot lists the slots that alone exceed
// every node's fair share, which no placement can even out.
func (s *Slots) RebalanceByLoad(usage Usage, budget float64) (plan *Plan, tooHot []int, err error) {
	return s.lowerPeak(s, usage, budget, func(p partitions) Rebalancer { return s.with(p) })
}

// RebalanceByLoad is [Slots.RebalanceByLoad] for ranges. It keeps the
// boundaries; a [RangeTuner] also changes them.
func (k *KeyRange) RebalanceByLoad(usage Usage, budget float64) (plan *Plan, tooHot []int, err error) {
	return k.lowerPeak(k, usage, budget, func(p partitions) Rebalancer { return newKeyRange(k.splits, p) })
}

func (p *partitions) lowerPeak(from Rebalancer, usage Usage, budget float64, layout func(partitions) Rebalancer) (*Plan, []int, error) {
	load, err := p.load(usage, budget)
	if err != nil {
		return nil, nil, err
	}
	lowered, tooHot := table.LowerPeak(p.tableNodes(), &p.table, load)
	to := p.blank()
	to.table = *lowered
	plan, err := diff(from, layout(to), usage.Sizes)
	return plan, tooHot, err
}

// load checks a measurement of p.
func (p *partitions) load(usage Usage, budget float64) (table.Load, error) {
	if !(budget >= 0 && budget <= 1) {
		return table.Load{}, fmt.Errorf("%w: budget %v is not a fraction from 0 to 1", ErrInvalidOption, budget)
	}
	if err := p.checkAmounts("load", usage.Loads); err != nil {
		return table.Load{}, err
	}
	if err := p.checkAmounts("size", usage.Sizes); err != nil {
		return table.Load{}, err
	}
	load := table.Load{Amounts: usage.Loads, Costs: usage.Sizes}
	switch {
	case usage.Loads == nil && usage.Sizes == nil:
		return table.Load{}, fmt.Errorf("%w: neither Loads nor Sizes", ErrInvalidLoad)
	case usage.Loads == nil:
		load.Amounts, load.EveryCopy = usage.Sizes, true
	case usage.Sizes == nil:
		load.Costs = slices.Repeat([]float64{1}, p.table.Len())
	}
	for i, cost := range load.Costs {
		load.Budget += cost * float64(len(p.table.Owners(i)))
	}
	load.Budget *= budget
	return load, nil
}

// checkAmounts accepts nil, or an amount for each partition that can be summed over all copies.
func (p *partitions) checkAmounts(name string, amounts []float64) error {
	if amounts != nil && len(amounts) != p.table.Len() {
		return fmt.Errorf("%w: %d %ss for %d partitions", ErrInvalidLoad, len(amounts), name, p.table.Len())
	}
	const largest = math.MaxFloat64 / maxPartitions / maxCopies
	for i, amount := range amounts {
		if !(amount >= 0 && amount <= largest) {
			return fmt.Errorf("%w: partition %d has %s %v", ErrInvalidLoad, i, name, amount)
		}
	}
	return nil
}
