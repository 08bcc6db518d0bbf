package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/calls"
)

// Measure estimates, from the stores, the size and load of every slot, and lists
// the top largest and busiest keys. top must be at least 1. It fails with
// errors.ErrUnsupported unless each store is a [Measurer].
func (m *Mover) Measure(ctx context.Context, top int) (Measurement, error) {
	return m.measureAll(ctx, top, false)
}

func (m *Mover) measureAll(ctx context.Context, top int, passive bool) (Measurement, error) {
	if top < 1 {
		return Measurement{}, fmt.Errorf("%w: top is %d; it must be at least 1", ErrInvalid, top)
	}
	c, err := m.fleet.Load(ctx)
	if err != nil {
		return Measurement{}, err
	}
	members, owned := c.Layout.Nodes(), c.Table.Owned()
	usages := make([]Usage, len(members))
	err = calls.Parallel(members, func(i int, member sharding.Node) (err error) {
		usages[i], err = m.measure(ctx, c, member, owned[member.ID], top, passive)
		return err
	})
	if err != nil {
		return Measurement{}, fmt.Errorf("migrate: %w", err)
	}

	var total Measurement
	for _, usage := range usages {
		total.Slots = append(total.Slots, usage.Slots...)
		total.Largest = append(total.Largest, usage.Largest...)
		total.Busiest = append(total.Busiest, usage.Busiest...)
	}
	slices.SortFunc(total.Slots, func(a, b SlotUsage) int { return a.Slot - b.Slot })
	slices.SortStableFunc(total.Largest, func(a, b KeyUsage) int { return cmp.Compare(b.Bytes, a.Bytes) })
	slices.SortStableFunc(total.Busiest, func(a, b KeyUsage) int { return cmp.Compare(b.Load, a.Load) })
	total.Largest, total.Busiest = total.Largest[:min(top, len(total.Largest))], total.Busiest[:min(top, len(total.Busiest))]

	total.Layout = c.Layout
	for _, slot := range c.Table.Slots()[:c.Table.Bases()] {
		var usage SlotUsage
		if i, found := slices.BinarySearchFunc(total.Slots, slot, func(u SlotUsage, slot int) int { return u.Slot - slot }); found {
			usage = total.Slots[i]
		}
		total.Sizes, total.Loads = append(total.Sizes, float64(usage.Bytes)), append(total.Loads, usage.Load)
	}
	return total, nil
}

// A Measurement is the [Usage] of a whole cluster.
type Measurement struct {
	Usage
	Layout sharding.Rebalancer // that was measured
	// Sizes, in bytes, and Loads are by slot or range of Layout, or of its base if
	// it has pins, as RebalanceByLoad and [sharding.Plan.WithSizes] take them.
	Sizes, Loads []float64
}

func (m *Mover) measure(ctx context.Context, c *cluster.State, member sharding.Node, slots []int, top int, passive bool) (usage Usage, err error) {
	if len(slots) == 0 {
		return usage, nil
	}
	n, err := m.fleet.Node(ctx, member)
	if err != nil {
		return usage, err
	}
	if n.Measurer == nil {
		return usage, n.Failure("measuring", errors.ErrUnsupported)
	}
	err = n.LongCall(ctx, "measuring", func(ctx context.Context) (err error) {
		usage, err = n.Measurer.Measure(ctx, Scope{Keyspace: c.Table, Slots: slots, Passive: passive}, top)
		return err
	})
	for _, keys := range [][]KeyUsage{usage.Largest, usage.Busiest} {
		for i := range keys {
			keys[i].Node = n.ID
		}
	}
	return usage, err
}
