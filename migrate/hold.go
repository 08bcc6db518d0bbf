package migrate

import (
	"context"
	"fmt"
	"maps"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/heartbeat"
	"github.com/sharding/sharding/topology"
)

// Hold keeps moves and migrations out while fn copies the nodes, as for a backup. Requests are
// served meanwhile. It refuses a cluster whose fences contradict the topology.
//
// The copies belong together only if Hold returns nil: it fails with [ErrAborted] if anyone
// took over, as they may from a process that is paused.
func (m *Mover) Hold(ctx context.Context, fn func(context.Context, topology.Document) error) error {
	return m.Exclusively(ctx, func(ctx context.Context, nodes []sharding.Node, _ []Store) error {
		holder, before, err := m.holding(ctx)
		if err == nil {
			err = m.fleet.RequireSound(ctx, before, nodes)
		}
		if err == nil {
			err = fn(ctx, before.Clone())
		}
		if err != nil {
			return err
		}
		last, after, err := m.holding(ctx)
		if err == nil && (last != holder || after.Busy() || !maps.Equal(after.Record().Epochs, before.Record().Epochs) || !after.Table.SameOwners(before.Table)) {
			err = fmt.Errorf("%w: the cluster did not stay still", ErrAborted)
		}
		return err
	})
}

// holding returns who last took the lock. A holder that has lost it never takes it back.
func (m *Mover) holding(ctx context.Context) (holder string, c *cluster.State, err error) {
	beat, _, err := heartbeat.Read(ctx, m.fleet)
	if err == nil {
		c, err = m.fleet.Load(ctx)
	}
	return beat.ID, c, err
}
