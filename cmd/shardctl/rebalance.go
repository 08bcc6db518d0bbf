package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
)

// A balancer is the flags of rebalance.
type balancer struct {
	app        *app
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
		to, err := target(from.Rebalance(members))
		if err != nil {
			return nil, err
		}
		return to, unlessStuck(from, to, slices.Repeat([]float64{1}, len(ownersOf(to))), howToDivide(from, len(members)))
	case b.by != "size" && b.by != "load", len(b.weights) > 0:
		return nil, usagef("give --by count, perhaps with --weight; or --by size or load, perhaps with --budget")
	case c == nil:
		return nil, usagef("a saved layout has no %s; that takes a cluster", b.by)
	case b.by == "load" && c.engine.sql == nil && b.app.dryRun:
		return nil, usagef("Redis counts its load in keys that expire, and a dry run writes nothing: leave out --dry-run and --yes, and answer no")
	}
	b.app.sizesOnly = b.by == "size"
	measured, err := c.Measure(ctx, 1)
	if err != nil {
		return nil, err
	}
	usage, amounts := sharding.Usage{Sizes: measured.Sizes}, measured.Sizes
	if b.by == "load" {
		if usage.Loads, amounts = measured.Loads, measured.Loads; slices.Max(amounts) == 0 {
			return nil, then(errors.New("the nodes showed no load"), "Run it while the service is busy, or use --by size.")
		}
	}
	type table interface {
		RebalanceByLoad(sharding.Usage, float64) (*sharding.Plan, []int, error)
	}
	to, err := editBase(from, "slots or key ranges", func(base table) (sharding.Rebalancer, error) {
		plan, _, err := base.RebalanceByLoad(usage, budget)
		return target(plan, err)
	})
	if err != nil {
		return nil, err
	}
	return to, unlessStuck(from, to, amounts, "Raise --budget, or give a key from shardctl top a node with shardctl isolate. "+howToDivide(from, len(from.Nodes())))
}

// unlessStuck fails if a plan moves nothing although the amounts, by slot or range, are far from even.
func unlessStuck(from, to sharding.Rebalancer, amounts []float64, cure string) error {
	const tolerated = 1.25
	owners := ownersOf(to)
	if len(owners) == 0 || !slices.Equal(ownersOf(from), owners) {
		return nil
	}
	held := map[string]float64{}
	var total, capacity float64
	for i, id := range owners {
		held[id], total = held[id]+amounts[i], total+amounts[i]
	}
	nodes := baseOf(to).Nodes()
	for _, node := range nodes {
		capacity += cmp.Or(node.Weight, 1)
	}
	excess := func(n sharding.Node) float64 { return held[n.ID] / total * capacity / cmp.Or(n.Weight, 1) }
	if worst := slices.MaxFunc(nodes, func(a, b sharding.Node) int { return cmp.Compare(excess(a), excess(b)) }); excess(worst) > tolerated {
		return then(fmt.Errorf("node %s has %.1f times its share, but nothing that it can give up would help", name(worst.ID), excess(worst)), "Nothing was changed. "+cure)
	}
	return nil
}
