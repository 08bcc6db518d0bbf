package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/migrate/internal/calls"
	"github.com/sharding/sharding/migrate/internal/diagnosis"
	"github.com/sharding/sharding/migrate/internal/fleet"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// TakeInventory reads each node's fences, and all its keys. It changes nothing.
func TakeInventory(ctx context.Context, fl *fleet.Fleet, c *cluster.State, members []sharding.Node) ([]diagnosis.Inventory, error) {
	found := make([]diagnosis.Inventory, len(members))
	err := fl.OnEach(ctx, members, func(i int, n *fleet.Node) (err error) {
		found[i], err = inventoryOf(ctx, c, n)
		return err
	})
	if err != nil {
		return nil, err
	}
	for i, node := range found {
		twin := slices.IndexFunc(found[:i], func(other diagnosis.Inventory) bool { return other.Fences.Equal(node.Fences) })
		if twin >= 0 && slices.ContainsFunc(node.Fences.List, protocol.Fence.Whole) { // purging one would empty the other
			return nil, fmt.Errorf("%w: nodes %q and %q have the very same fences; check their addresses", protocol.ErrUnprepared, found[twin].ID, node.ID)
		}
	}
	return found, nil
}

// An olderScheme reads a store that has not followed every cut. A slot keeps its number through them.
type olderScheme struct {
	*keyspace.Table
	scheme string
}

func (o olderScheme) Scheme() string { return o.scheme }

func inventoryOf(ctx context.Context, c *cluster.State, n *fleet.Node) (found diagnosis.Inventory, err error) {
	found = diagnosis.Inventory{ID: n.ID, Keys: map[int]int{}}
	scope := c.Scope(everySlot(c))
	found.Fences, err = n.Fences(ctx, scope.Keyspace)
	for epoch := keyspace.CutEpoch(c.Table.Scheme()); epoch > 0 && errors.Is(err, protocol.ErrFenced); {
		older := olderScheme{c.Table, keyspace.Origin(c.Table.Scheme())}
		if epoch--; epoch > 0 {
			older.scheme = fmt.Sprint(older.scheme, "#", epoch)
		}
		scope.Keyspace, found.Uncut = older, true
		found.Fences, err = n.Fences(ctx, older)
	}
	if errors.Is(err, protocol.ErrFenced) {
		return found, fmt.Errorf("%w: node %q has had a change of pins, ranges or the slot count that the topology lacks, "+
			"and that fences do not describe; start from a later topology, such as a backup's", protocol.ErrUnprepared, n.ID)
	} else if err != nil {
		return found, err
	}
	return found, n.Keys(ctx, scope, func(keys []string) error {
		for _, key := range keys {
			found.Keys[c.Table.Slot(key)]++
		}
		return ctx.Err()
	})
}

// versionMargin allows for the versions that a lost topology had after its last fence. Running
// instances ignore a version that is not above theirs.
const versionMargin = 64

// Rebuild saves c, which has no moves, as the topology, and makes the nodes agree with it.
func Rebuild(ctx context.Context, fl *fleet.Fleet, c *cluster.State, found []diagnosis.Inventory) error {
	latest := c.Version
	for _, node := range found {
		latest = max(latest, node.Fences.Latest())
	}
	if err := saveAbove(ctx, fl, c, latest+versionMargin); err != nil {
		return err
	}
	for _, node := range found { // in turn, since each edits the topology
		n, err := fl.NodeOf(ctx, c, node.ID)
		if err == nil && node.Uncut {
			err = takeScheme(ctx, c, n)
		}
		if err != nil {
			return err
		}
		if err := serveAtNewEpoch(ctx, fl, n); err != nil {
			return err
		}
	}
	// Nothing is purged until every owner serves.
	return calls.Parallel(found, func(_ int, node diagnosis.Inventory) error {
		foreign := func(slot int) bool {
			owner := c.Table.Owner(slot)
			return owner != "" && owner != node.ID && (node.Keys[slot] > 0 || !node.Fences.At(slot).Vacant())
		}
		if !slices.ContainsFunc(everySlot(c), foreign) {
			return nil
		}
		n, err := fl.NodeOf(ctx, c, node.ID)
		if err != nil {
			return err
		}
		return dropForeignSlots(ctx, fl, n)
	})
}

// saveAbove swaps c in until its version is above floor, since a store takes only the next one.
func saveAbove(ctx context.Context, fl *fleet.Fleet, c *cluster.State, floor uint64) error {
	for c.Version = 0; c.Version <= floor; {
		err := calls.RetryWithin(ctx, fl.Config.CallTimeout, func(ctx context.Context) error {
			stored, err := fl.Topology.Load(ctx)
			if err != nil && !errors.Is(err, topology.ErrNotFound) {
				return err
			}
			c.Version = stored.Version + 1
			return fl.Topology.CompareAndSwap(ctx, c.Document)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
