package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

// firstFence is below the fence of any move, so a late Init can undo nothing.
var firstFence = Fence{Epoch: 1, State: Serving}

// Init prepares a new cluster: it saves layout as the topology's first document
// and fences each store to serve its slots. Rows already there must be on their
// owners.
//
// It is safe to repeat, after a crash or whenever an instance starts. Once there
// is a document, its layout counts, and the argument need only have the same
// slot scheme. Init then only checks: it fails with [ErrUnprepared] if a store
// has lost its fences, or if the stores have fences and the document is lost.
func (m *Mover) Init(ctx context.Context, layout *sharding.Slots) error {
	if _, err := slotsOf(layout); err != nil {
		return err
	}
	if _, err := ownersOf(layout); err != nil {
		return err
	}
	doc, current, err := m.load(ctx)
	if errors.Is(err, topology.ErrNotFound) {
		doc, current, err = m.create(ctx, layout)
	}
	if err != nil {
		return err
	}
	if current.Scheme() != layout.Scheme() {
		return fmt.Errorf("%w layout: its slot scheme is %q, and the topology's %q", ErrInvalid, layout.Scheme(), current.Scheme())
	}

	missing, fenced, err := m.survey(ctx, current)
	if err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(missing)) {
		if doc.Version > 1 && fenced != "" {
			return fmt.Errorf("%w: node %q has no fence for its slot %d; has it lost its data?", ErrUnprepared, id, missing[id][0])
		}
		if err := m.fence(ctx, current, id, missing[id]); err != nil {
			return err
		}
	}
	// A second version records that the stores were fenced.
	_, _, err = m.update(ctx, func(doc *topology.Document, _ *sharding.Slots) error {
		if doc.Version > 1 {
			return errUnchanged
		}
		return nil
	})
	return err
}

// create saves the first document, unless another instance is quicker. It tries
// the stores first, so that a mistyped address is not saved.
func (m *Mover) create(ctx context.Context, layout *sharding.Slots) (topology.Document, *sharding.Slots, error) {
	_, fenced, err := m.survey(ctx, layout)
	if err == nil && fenced == "" {
		err = retry(ctx, func() error {
			err := m.topology.CompareAndSwap(ctx, topology.Document{Version: 1, Layout: layout})
			if errors.Is(err, topology.ErrConflict) {
				return nil
			}
			return err
		})
	}
	if err != nil {
		return topology.Document{}, nil, err
	}
	doc, current, err := m.load(ctx)
	if errors.Is(err, topology.ErrNotFound) {
		err = fmt.Errorf("%w: node %q has fences, but there is no document; has the topology been lost?", ErrUnprepared, fenced)
	}
	return doc, current, err
}

// survey returns the slots that their owners have no fence for, and a node that
// has any fence at all.
func (m *Mover) survey(ctx context.Context, layout *sharding.Slots) (missing map[string][]int, fenced string, err error) {
	missing = slotsByOwner(layout)
	for _, node := range layout.Nodes() {
		fences, err := m.fences(ctx, layout, node.ID)
		if err != nil {
			return nil, "", err
		}
		if slices.ContainsFunc(fences, func(f Fence) bool { return f.State != Unfenced }) {
			fenced = node.ID
		}
		missing[node.ID] = slices.DeleteFunc(missing[node.ID], func(slot int) bool { return fences[slot].State != Unfenced })
		if len(missing[node.ID]) == 0 {
			delete(missing, node.ID)
		}
	}
	return missing, fenced, nil
}

func (m *Mover) fence(ctx context.Context, layout *sharding.Slots, id string, slots []int) error {
	store, err := m.store(layout, id)
	if err != nil {
		return err
	}
	err = retry(ctx, func() error { return store.Advance(ctx, Scope{Keyspace: layout, Slots: slots}, firstFence) })
	if err != nil && !errors.Is(err, ErrFenced) { // a refusal means that others have finished, and begun moving slots
		return fmt.Errorf("migrate: fencing node %q: %w", id, err)
	}
	return nil
}

func (m *Mover) fences(ctx context.Context, layout *sharding.Slots, id string) (fences []Fence, err error) {
	store, err := m.store(layout, id)
	if err != nil {
		return nil, err
	}
	err = retry(ctx, func() (err error) {
		fences, err = store.Fences(ctx, layout)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("migrate: reading the fences of node %q: %w", id, err)
	}
	return fences, nil
}

// checkStores refuses a plan that would harm data because an address is wrong:
// an empty source would be copied as if it were the data, a target's old and new
// slots would end up on two servers, and an abort would purge whatever the
// target held before. next is current with the plan's new and edited nodes.
func (m *Mover) checkStores(ctx context.Context, version uint64, current, next *sharding.Slots, moves []topology.Move) error {
	affected, arriving := map[string]bool{}, map[string][]int{}
	for _, move := range moves {
		affected[move.From], affected[move.To] = true, true
		arriving[move.To] = append(arriving[move.To], move.Slots...)
	}
	before, owned := nodesByID(current), slotsByOwner(current)
	for _, node := range next.Nodes() {
		if old, existed := before[node.ID]; existed && old.Addr == node.Addr && !affected[node.ID] {
			continue
		}
		fences, err := m.fences(ctx, next, node.ID)
		if err != nil {
			return err
		}
		slots := slices.Sorted(slices.Values(arriving[node.ID]))
		if err := checkFences(fences, version, owned[node.ID], slots); err != nil {
			return fmt.Errorf("%w: node %q: %w", ErrUnprepared, node.ID, err)
		}
		if len(slots) > 0 {
			if err := m.requireEmpty(ctx, next, node.ID, slots); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkFences requires a node to serve the slots it owns and none that it is to
// receive, with no fence from beyond the document's version.
func checkFences(fences []Fence, version uint64, owned, arriving []int) error {
	for _, slot := range owned {
		if fences[slot].State != Serving {
			return fmt.Errorf("its slot %d is %v, not serving", slot, fences[slot])
		}
	}
	for _, slot := range arriving {
		if state := fences[slot].State; state != Gone && state != Unfenced {
			return fmt.Errorf("slot %d, which it is to receive, is already %v", slot, fences[slot])
		}
	}
	if slot := slices.IndexFunc(fences, func(f Fence) bool { return f.Epoch > version }); slot >= 0 {
		return fmt.Errorf("slot %d is %v, but the topology is at version %d; is the store from another cluster?", slot, fences[slot], version)
	}
	return nil
}

func (m *Mover) requireEmpty(ctx context.Context, layout *sharding.Slots, id string, slots []int) error {
	store, err := m.store(layout, id)
	if err != nil {
		return err
	}
	for keys, err := range store.Keys(ctx, Scope{Keyspace: layout, Slots: slots}) {
		if err != nil {
			return fmt.Errorf("migrate: listing the keys of node %q: %w", id, err)
		}
		if len(keys) > 0 {
			return fmt.Errorf("%w: node %q already holds key %q, of a slot that it is to receive", ErrUnprepared, id, keys[0])
		}
	}
	return nil
}
