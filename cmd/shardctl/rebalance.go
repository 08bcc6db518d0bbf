package main

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
)

// A balancer is the flags of rebalance.
type balancer struct {
	by, budget string
	weights    weights
}

func (b *balancer) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&b.by, "by", "count", "`WHAT` to even out: count (of slots), size or load")
	cmd.Flags().StringVar(&b.budget, "budget", "", "with size or load, the largest `SHARE` of the data to move (default 10%)")
	b.weights.register(cmd)
}

func (b *balancer) plan(ctx context.Context, c *cluster, from sharding.Rebalancer, _ []string) (sharding.Rebalancer, error) {
	budget, err := parseShare(cmp.Or(b.budget, "10%"))
	switch {
	case err != nil:
		return nil, err
	case b.by == "count" && b.budget == "":
		members := from.Nodes()
		if err := b.weights.apply(members); err != nil {
			return nil, err
		}
		return target(from.Rebalance(members))
	case b.by != "size" && b.by != "load", len(b.weights) > 0:
		return nil, usagef("give --by count, perhaps with --weight; or --by size or load, perhaps with --budget")
	case c == nil:
		return nil, usagef("a saved layout has no %s; that takes a cluster", b.by)
	}
	measured, err := c.Measure(ctx, 1)
	if err != nil {
		return nil, err
	}
	usage := sharding.Usage{Sizes: measured.Sizes}
	if b.by == "load" {
		if usage.Loads = measured.Loads; slices.Max(usage.Loads) == 0 {
			return nil, then(errors.New("the nodes showed no load"), "Run it while the service is busy, or use --by size.")
		}
	}
	type table interface {
		RebalanceByLoad(sharding.Usage, float64) (*sharding.Plan, []int, error)
	}
	return editBase(from, "slots or key ranges", func(base table) (sharding.Rebalancer, error) {
		plan, _, err := base.RebalanceByLoad(usage, budget)
		return target(plan, err)
	})
}
