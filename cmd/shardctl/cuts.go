package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sharding/sharding"
)

// keyIn returns the routed form of a key that a layout accepts.
func (k *keyType) keyIn(layout sharding.Rebalancer, typed string) (string, error) {
	key, err := k.routed(typed, isRanged(layout))
	if slots, ok := baseOf(layout).(*sharding.Slots); ok && err == nil {
		if err = slots.CheckKey(key); err != nil {
			err = usageError{err}
		}
	}
	return key, err
}

func (k *keyType) isolate(_ context.Context, _ *cluster, from sharding.Rebalancer, args []string) (sharding.Rebalancer, error) {
	key, err := k.keyIn(from, args[0])
	if err != nil {
		return nil, err
	}
	nodes, err := parseNodes(args[1:], from.Nodes())
	if err != nil {
		return nil, err
	}
	return sharding.NewPinned(from).Dedicate(key, nodes[0])
}

func (k *keyType) rejoin(_ context.Context, _ *cluster, from sharding.Rebalancer, args []string) (sharding.Rebalancer, error) {
	key, err := k.keyIn(from, args[0])
	if err != nil {
		return nil, err
	}
	pinned := sharding.NewPinned(from)
	pin, ok := pinned.PinOf(key)
	if !ok {
		return nil, then(fmt.Errorf("key %s is not isolated", name(key)), "shardctl status lists those that are.")
	}
	pins, base := maps.Collect(pinned.Pins()), pinned.Base()
	delete(pins, pin)
	if len(pins) == 0 {
		return base, nil
	}
	holders, shared := slices.Collect(maps.Values(pins)), base.Nodes()
	dedicated := slices.DeleteFunc(from.Nodes(), func(n sharding.Node) bool { return indexOf(shared, n.ID) >= 0 || !slices.Contains(holders, n.ID) })
	return sharding.NewPinnedFrom(base, dedicated, pins)
}

func (k *keyType) split(_ context.Context, _ *cluster, from sharding.Rebalancer, args []string) (sharding.Rebalancer, error) {
	return editBase(from, "key ranges", func(ranges *sharding.KeyRange) (sharding.Rebalancer, error) {
		key, err := k.keyIn(from, args[0])
		if err != nil {
			return nil, err
		}
		nodes, err := parseNodes(args[1:], from.Nodes())
		if err != nil {
			return nil, err
		}
		if ranges, err = ranges.Split(key); err != nil || len(nodes) == 0 {
			return ranges, err
		}
		if indexOf(ranges.Nodes(), nodes[0].ID) < 0 {
			if ranges, err = ranges.WithNodes(append(ranges.Nodes(), nodes[0])); err != nil {
				return nil, err
			}
		}
		return ranges.Assign(ranges.Index(key), nodes[0].ID)
	})
}

func (k *keyType) merge(_ context.Context, _ *cluster, from sharding.Rebalancer, args []string) (sharding.Rebalancer, error) {
	return editBase(from, "key ranges", func(ranges *sharding.KeyRange) (sharding.Rebalancer, error) {
		key, err := k.keyIn(from, args[0])
		if err != nil {
			return nil, err
		}
		return ranges.Merge(key)
	})
}
