package migrate

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/internal/secret"
	"github.com/sharding/sharding/migrate/internal/diagnosis"
	"github.com/sharding/sharding/migrate/internal/heartbeat"
	"github.com/sharding/sharding/migrate/internal/recovery"
	"github.com/sharding/sharding/topology"
)

// A Conflict is slots that [Mover.Rebuild] finds whole on no node, or on more than one.
type Conflict struct {
	Slots   []int    // ascending
	Missing bool     // no node has a copy that its fences show to be whole
	Owner   string   // it will serve them, with the rows that it has
	Others  []string // they have rows of them or serve them too, and will be purged
}

// Rebuild replaces the topology with one made from the nodes' fences. It is for nodes that
// were restored to different moments, and for a topology that is lost or old.
//
// nodes is every node that the cluster has, at its present address. from says how keys map to
// slots: any topology since the last change of pins, ranges or the slot count will do, and if
// there has been none, so will a document with only the layout that the cluster began with.
//
// Each slot goes to the node with the latest whole copy. Rebuild reads every key, and calls accept
// before it changes anything; an error from accept ends it. It may be repeated.
func (m *Mover) Rebuild(ctx context.Context, from topology.Document, nodes []sharding.Node, accept func([]Conflict) error) error {
	c, err := startingPoint(from)
	if err != nil {
		return err
	}
	_, invalid := sharding.NewHashMod(nodes)
	if err := cmp.Or(invalid, secret.CheckNodes(nodes, from.Layout.Nodes())); err != nil {
		return fmt.Errorf("%w nodes: %w", ErrInvalid, err)
	}
	found, err := recovery.TakeInventory(ctx, m.fleet, c, nodes)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(found, func(node diagnosis.Inventory) bool { return node.Fences.Latest() > 0 }) {
		return fmt.Errorf("%w: no node has any fences; check their addresses", ErrUnprepared)
	}
	owned, conflicts := diagnosis.Elect(c.Table, found)
	table, err := withOwners(c.Table, nodes, owned)
	if err != nil {
		return fmt.Errorf("%w nodes: %w", ErrInvalid, err)
	}
	var shown []Conflict
	for _, conflict := range conflicts {
		shown = append(shown, Conflict(conflict))
	}
	if err := accept(shown); err != nil {
		return err
	}
	return heartbeat.Hold(ctx, m.fleet, heartbeat.Exclusive, nil, func(ctx context.Context) error {
		found, err := recovery.TakeInventory(ctx, m.fleet, c, nodes)
		if err != nil {
			return err
		}
		if ownedNow, conflictsNow := diagnosis.Elect(c.Table, found); !reflect.DeepEqual(ownedNow, owned) || !reflect.DeepEqual(conflictsNow, conflicts) {
			return fmt.Errorf("%w: the nodes have changed since they were read, and nothing was rebuilt", ErrStalePlan)
		}
		c.SetTable(table)
		c.MarkFenced()
		// The last plan may be another cluster's, and has its addresses.
		version, err := m.fleet.ReadNote(ctx, planNote, new(struct{}))
		if err == nil && version > 0 {
			err = m.fleet.SwapNote(ctx, planNote, version, savedPlan{Done: true})
		}
		if err != nil {
			return err
		}
		return recovery.Rebuild(ctx, m.fleet, c, found)
	})
}

// startingPoint returns the document with no moves or cut.
func startingPoint(from topology.Document) (*cluster.State, error) {
	from = from.Clone()
	if from.Moves = nil; from.Fencing != nil {
		c, err := cluster.Of(from)
		if err == nil {
			c.Record().Cut, c.Before = nil, nil
		}
		return c, err
	}
	table, err := cluster.TableOf(from.Layout)
	if err == nil {
		table, err = table.First()
	}
	if err != nil {
		return nil, err
	}
	from.Fencing = &topology.Fencing{}
	c := &cluster.State{Document: from}
	c.SetTable(table)
	return c, nil
}

// withOwners returns the table with just these nodes, and these owners.
func withOwners(table *keyspace.Table, nodes []sharding.Node, owned map[string][]int) (*keyspace.Table, error) {
	leaving := slices.DeleteFunc(table.Layout().Nodes(), func(old sharding.Node) bool {
		return slices.ContainsFunc(nodes, func(node sharding.Node) bool { return node.ID == old.ID })
	})
	next, err := table.WithNodes(slices.Concat(nodes, leaving), table)
	for id, slots := range owned {
		if err == nil && !slices.Equal(slots, table.OwnedBy(id)) {
			next, err = next.Assign(slots, id)
		}
	}
	if err != nil {
		return nil, err
	}
	return next.WithNodes(nodes, table)
}
