package fleet

import (
	"context"
	"errors"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// ErrUnchanged is how an edit says that there is nothing to save.
var ErrUnchanged = errors.New("unchanged")

// Load returns the topology as it is now.
func (fl *Fleet) Load(ctx context.Context) (*cluster.State, error) {
	return fl.Update(ctx, func(*cluster.State) error { return ErrUnchanged })
}

// Update saves an edit, and returns the result. A swap whose reply is lost is tried
// again from a fresh load, so edit must recognise its own work. [topology.Update]
// will not do, because it refuses edits of owners and moves.
func (fl *Fleet) Update(ctx context.Context, edit func(*cluster.State) error) (c *cluster.State, err error) {
	ctx, cancel := context.WithTimeout(ctx, fl.Config.CallTimeout)
	defer cancel()
	err = calls.Retry(ctx, func() error {
		for {
			if c, err = fl.tryUpdate(ctx, edit); !errors.Is(err, topology.ErrConflict) {
				return err
			}
		}
	})
	return c, err
}

func (fl *Fleet) tryUpdate(ctx context.Context, edit func(*cluster.State) error) (*cluster.State, error) {
	doc, err := fl.Topology.Load(ctx)
	if errors.Is(err, topology.ErrNotFound) {
		return nil, protocol.RemedyInit.Errorf("migrate: %w", err)
	} else if err != nil {
		return nil, err
	}
	c, err := cluster.Of(doc)
	if err != nil {
		return nil, err
	}
	switch err := edit(c); {
	case errors.Is(err, ErrUnchanged):
		return c, nil
	case err != nil:
		return nil, err
	}
	c.Version++
	return c, fl.Topology.CompareAndSwap(ctx, c.Document)
}
