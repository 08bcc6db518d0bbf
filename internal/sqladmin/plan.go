package sqladmin

import (
	"context"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// Run is [migrate.Mover.TryRun] after the steps that an SQL cluster needs first:
// it interleaves IDs if nodes join or would repeat each other's, and prepares the new nodes.
func Run(ctx context.Context, e Engine, mover *migrate.Mover, dsn func(sharding.Node) string, plan *sharding.Plan) error {
	status, err := mover.Status(ctx)
	if err != nil {
		return err
	}
	joining := slices.DeleteFunc(plan.To.Nodes(), func(node sharding.Node) bool {
		return slices.ContainsFunc(status.Nodes, func(member migrate.NodeStatus) bool { return member.ID == node.ID })
	})
	interleaving := len(joining) > 0
	if interleaving { // before any table is rewritten for their sake
		err = CheckNewNodes(ctx, e, mover, dsn, joining)
	} else {
		var problems []migrate.Problem
		problems, err = mover.Check(ctx, plan)
		interleaving = slices.ContainsFunc(problems, MendedByRun)
	}
	if err == nil && interleaving {
		err = InterleaveIDs(ctx, e, mover)
	}
	if err == nil && len(joining) > 0 {
		err = PrepareNodes(ctx, e, mover, dsn, joining)
	}
	if err != nil {
		return err
	}
	return mover.TryRun(ctx, plan)
}

// MendedByRun reports whether a problem is an obstacle that [Run] removes by itself.
func MendedByRun(p migrate.Problem) bool {
	return !p.Warning && p.Remedy == migrate.RemedyInterleaveIDs
}
