package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/diagnosis"
	"github.com/sharding/sharding/migrate/protocol"
)

// Survey reads the members' fences, each within limit, and then the topology again.
// c is the topology from before the call. If a cut comes between, it starts over.
func (fl *Fleet) Survey(ctx context.Context, c *cluster.State, members []sharding.Node, limit time.Duration) (*diagnosis.Survey, error) {
	for {
		s := &diagnosis.Survey{Before: c, Nodes: make([]diagnosis.NodeState, len(members))}
		err := calls.Parallel(members, func(i int, member sharding.Node) error {
			s.Nodes[i] = fl.ReadNode(ctx, c, member, limit)
			return nil
		})
		if err != nil {
			return nil, err
		}
		if s.After, err = fl.Load(ctx); err != nil || s.After.Table.Scheme() == c.Table.Scheme() {
			return s, err
		}
		c = s.After
	}
}

// RequireSound fails unless the members' fences agree with the topology.
func (fl *Fleet) RequireSound(ctx context.Context, c *cluster.State, members []sharding.Node) error {
	s, err := fl.Survey(ctx, c, c.Present(members), fl.Config.CallTimeout)
	if err != nil {
		return err
	}
	return fl.Refuse(s.Problems())
}

// RequireNoContradiction is RequireSound, but passes over members that do not answer soon.
func (fl *Fleet) RequireNoContradiction(ctx context.Context, c *cluster.State, members []sharding.Node) error {
	if len(members) == 0 {
		return nil
	}
	s, err := fl.Survey(ctx, c, c.Present(members), calls.ShortTimeout)
	if err != nil {
		return err
	}
	problems := s.Problems()
	for i, p := range problems {
		problems[i].Warning = p.Warning || p.Kind == protocol.KindUnreachable
	}
	return fl.Refuse(problems)
}

// ReadNode reads one node's fences.
func (fl *Fleet) ReadNode(ctx context.Context, c *cluster.State, member sharding.Node, limit time.Duration) diagnosis.NodeState {
	s := diagnosis.NodeState{ID: member.ID}
	s.Err = calls.Within(ctx, limit, func(ctx context.Context) (err error) {
		n, err := fl.Node(ctx, member)
		if err != nil {
			return err
		}
		// During a cut a store has either scheme, and may change between two calls.
		for _, s.Table = range []*keyspace.Table{c.Table, c.Before, c.Table} {
			if s.Fences, err = n.Fences(ctx, s.Table); c.Before == nil || !errors.Is(err, protocol.ErrFenced) {
				break
			}
		}
		return err
	})
	return s
}

// Refuse returns an error that lists the problems, unless all are warnings, which it logs.
func (fl *Fleet) Refuse(problems []protocol.Problem) error {
	for _, p := range problems {
		if p.Warning {
			fl.Config.Logger.Warn("the cluster has a problem", "problem", p.String())
		}
	}
	return diagnosis.Refusal(problems)
}
