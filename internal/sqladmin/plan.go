package sqladmin

import (
	"context"
	"fmt"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Run is [migrate.Mover.TryRun] after the steps that an SQL cluster needs first:
// it interleaves IDs if nodes join or would repeat each other's, and prepares the new nodes.
func Run(ctx context.Context, e Engine, mover *migrate.Mover, dsn func(sharding.Node) string, plan *sharding.Plan) error {
	doc, err := mover.Topology(ctx)
	if err == nil {
		err = mover.Supersede(ctx, plan)
	}
	if err != nil {
		return err
	}
	members := doc.Layout.Nodes()
	joining := slices.DeleteFunc(plan.To.Nodes(), func(node sharding.Node) bool {
		return slices.ContainsFunc(members, func(member sharding.Node) bool { return member.ID == node.ID })
	})
	var problems []migrate.Problem
	if len(joining) == 0 {
		problems, err = mover.Check(ctx, plan)
	} else if err = requireMovable(ctx, mover); err == nil { // before anything is changed for their sake
		err = CheckNewNodes(ctx, e, mover, dsn, joining)
	}
	if err == nil && (len(joining) > 0 || slices.ContainsFunc(problems, needsClaims)) {
		err = claimIfDue(ctx, e, mover)
	}
	if err == nil && len(joining) > 0 {
		err = PrepareNodes(ctx, e, mover, dsn, joining)
	} else if err == nil && slices.ContainsFunc(problems, MendedByRun) {
		err = InterleaveIDs(ctx, e, mover)
	}
	if err != nil {
		return err
	}
	return mover.TryRun(ctx, plan)
}

func requireMovable(ctx context.Context, mover *migrate.Mover) error {
	problems, err := mover.Check(ctx, nil)
	if err != nil {
		return err
	}
	problems = slices.DeleteFunc(problems, func(p migrate.Problem) bool { return !p.Kind.OnlyStopsMoves() || MendedByRun(p) })
	if err := sqlschema.Refusal(problems); err != nil {
		return fmt.Errorf("%w: %w", migrate.ErrUnprepared, err)
	}
	return nil
}

// MendedByRun reports whether a problem is an obstacle that [Run] removes by itself.
func MendedByRun(p migrate.Problem) bool {
	return !p.Warning && p.Remedy == migrate.RemedyInterleaveIDs || needsClaims(p)
}

func needsClaims(p migrate.Problem) bool { return p.Remedy == migrate.RemedyClaim }

func claimIfDue(ctx context.Context, e Engine, mover *migrate.Mover) error {
	return withRegistry(ctx, e, mover, func(ctx context.Context, r registry) error {
		s, err := survey(ctx, r.owner(migrate.GlobalKey))
		if err != nil || len(s.Unclaimed) == 0 {
			return err
		}
		return r.claimAll(ctx)
	})
}
