package recovery

import (
	"context"
	"errors"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/internal/progress"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// SettleCut has every store follow the document's cut, and then removes it.
// It follows a node that fails over meanwhile.
func SettleCut(ctx context.Context, fl *fleet.Fleet, c *cluster.State, meter *progress.Meter) error {
	for {
		failure := settleCut(ctx, fl, c, meter)
		if !errors.Is(failure, protocol.ErrUnreachable) {
			return failure
		}
		now, err := fl.Load(ctx)
		if err != nil || now.Cut() == nil || slices.Equal(now.Layout.Nodes(), c.Layout.Nodes()) {
			return failure
		}
		c = now
	}
}

func settleCut(ctx context.Context, fl *fleet.Fleet, c *cluster.State, meter *progress.Meter) error {
	epoch := c.Cut().Epoch
	g := meter.Gauge(topology.Move{Epoch: epoch})
	defer g.Close()
	g.Step(protocol.StepCutting)
	split, err := c.Before.Split(c.Table)
	if err != nil {
		return err
	}
	splitOn := map[string][]int{}
	for _, slot := range split {
		splitOn[c.Before.Owner(slot)] = append(splitOn[c.Before.Owner(slot)], slot)
	}
	before, after := c.Before.Owned(), c.Table.Owned()
	failure := calls.Parallel(c.Layout.Nodes(), func(_ int, member sharding.Node) error {
		n, err := fl.Node(ctx, member)
		if err != nil {
			return err
		}
		cut := protocol.Cut{
			Epoch: epoch, From: c.Before, To: c.Table,
			Old: before[n.ID], New: after[n.ID], Split: splitOn[n.ID], Gentle: fl.Config.MaxSlowdown > 0,
		}
		if len(cut.Old) == 0 { // it owns nothing, but a restore may have left it rows, which Verify finds only by their new slots
			cut.Split = split
		}
		if err := requireNotRewound(ctx, c, n); err != nil {
			return err
		}
		if err := n.Recut(ctx, cut, g.Relabelled); err != nil {
			return err
		}
		return n.AwaitStandbys(ctx, fl.Config.StandbyTimeout)
	})
	_, err = fl.Update(ctx, func(c *cluster.State) error {
		switch {
		case c.Cut() == nil || c.Cut().Epoch != epoch: // another mover has finished it
			return fleet.ErrUnchanged
		case failure != nil:
			return cluster.ErrOvertaken // Update would retry the failure itself, and does not retry this
		}
		c.Record().Cut, c.Before = nil, nil
		return nil
	})
	if errors.Is(err, cluster.ErrOvertaken) {
		err = failure
	}
	if err != nil {
		return protocol.RemedyRecover.Errorf("migrate: cut %d is left unfinished: %w", epoch, err)
	}
	return nil
}

// requireNotRewound fails if the node has lost fences that it once had. The cut's new
// ones would otherwise hide that.
func requireNotRewound(ctx context.Context, c *cluster.State, n *fleet.Node) error {
	_, err := fencesOf(ctx, Outcome{Cluster: &cluster.State{Document: c.Document, Table: c.Before}}, n)
	if errors.Is(err, protocol.ErrFenced) { // it has begun the cut, or Recut will refuse
		return nil
	}
	return err
}
