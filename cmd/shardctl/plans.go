package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
)

// A planner returns the layout that a command leads to. c is nil for a saved layout alone.
type planner func(ctx context.Context, c *cluster, from sharding.Rebalancer, args []string) (sharding.Rebalancer, error)

func (a *app) planCommands() []*cobra.Command {
	var (
		weights weights
		keyType keyType
		balance balancer
	)
	add := a.planCommand("add ID=ADDR...", `Add nodes, and move their share of the keys to them

Each must be empty. A database is given the schema and the reference tables' rows,
and from then on the nodes take turns at generated IDs.`, cobra.MinimumNArgs(1), weights.add)
	rebalance := a.planCommand("rebalance", "Even out the nodes' slots, bytes or load", cobra.NoArgs, balance.plan)
	isolate := a.planCommand("isolate KEY ID[=ADDR]", `Give a key a node of its own

A new node is prepared as by add. A member gives up all keys but those that are
isolated on it. Later rebalancing leaves the node alone.`, cobra.ExactArgs(2), keyType.isolate)
	rejoin := a.planCommand("rejoin KEY", `Undo isolate

The key returns to the node that has its slot. A node that is left with nothing leaves.`, cobra.ExactArgs(1), keyType.rejoin)
	split := a.planCommand("split KEY [ID[=ADDR]]", "Start a new key range at KEY, and perhaps move it to a node", cobra.RangeArgs(1, 2), keyType.split)
	merge := a.planCommand("merge KEY", "Join the key range that starts at KEY to the one before it", cobra.ExactArgs(1), keyType.merge)

	weights.register(add)
	balance.register(rebalance)
	for _, cmd := range []*cobra.Command{isolate, rejoin, split, merge} {
		keyType.register(cmd)
	}
	return []*cobra.Command{
		add,
		a.planCommand("drain ID...", "Move all keys off nodes, and remove them", cobra.MinimumNArgs(1), drain),
		rebalance, isolate, rejoin, split, merge,
		a.planCommand("slots COUNT", `Raise the number of slots to a multiple of what it is

No key changes its node, but later plans can divide the data more finely.`, cobra.ExactArgs(1), multiply),
		a.planCommand("remod ID[=ADDR]...", `Place keys by hash % n over these nodes, in this order

It takes a fleet from id % 101 to id % 1000, say. Nearly every key moves; slots and
then add move far fewer. New nodes are prepared as by add.`, cobra.MinimumNArgs(1), remod),
		a.planCommand("apply FILE", "Move keys until the layout is the one saved in FILE", cobra.ExactArgs(1), apply),
	}
}

func (a *app) planCommand(use, help string, args cobra.PositionalArgs, plan planner) *cobra.Command {
	cmd := command(use, help, args, func(ctx context.Context, args []string) error {
		var c *cluster
		from, err := a.savedLayout()
		if from == nil && err == nil {
			if c, err = a.existing(ctx); err == nil {
				from = c.doc.Layout
			}
		}
		if err != nil {
			return err
		}
		to, err := plan(ctx, c, from, args)
		if err != nil {
			return refused(err)
		}
		diff, err := sharding.Diff(from, to)
		switch {
		case err != nil:
			return refused(err)
		case c == nil:
			return a.showAlone(diff)
		}
		return a.carryOut(ctx, c, diff)
	})
	a.registerLayout(cmd)
	a.registerTuning(cmd)
	return cmd
}

func (a *app) registerLayout(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.layoutFile, "layout", "", "read a saved layout `FILE` in place of a cluster, and change nothing")
}

func refused(err error) error {
	return then(err, cmp.Or(remedy(err), "Nothing was changed. Correct the arguments; shardctl status shows the nodes."))
}

func target(plan *sharding.Plan, err error) (sharding.Rebalancer, error) {
	if err != nil {
		return nil, err
	}
	return plan.To, nil
}

func (w *weights) add(_ context.Context, _ *cluster, from sharding.Rebalancer, args []string) (sharding.Rebalancer, error) {
	members := from.Nodes()
	nodes, err := parseNodes(args, members)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		if indexOf(members, node.ID) >= 0 {
			return nil, then(fmt.Errorf("node %s is already a member", name(node.ID)), "If adding it was cut short, run shardctl resume.")
		}
	}
	members = append(members, nodes...)
	if err := w.apply(members); err != nil {
		return nil, err
	}
	return target(from.Rebalance(members))
}

func drain(_ context.Context, _ *cluster, from sharding.Rebalancer, ids []string) (sharding.Rebalancer, error) {
	members := from.Nodes()
	for _, id := range ids {
		if _, err := findNode(members, id); err != nil {
			return nil, err
		}
	}
	if members = slices.DeleteFunc(members, func(n sharding.Node) bool { return slices.Contains(ids, n.ID) }); len(members) == 0 {
		return nil, then(errors.New("no node would be left"), "First run shardctl add.")
	}
	return target(from.Rebalance(members))
}

func baseOf(layout sharding.Rebalancer) sharding.Rebalancer {
	if pinned, ok := layout.(*sharding.Pinned); ok {
		return pinned.Base()
	}
	return layout
}

func isRanged(layout sharding.Rebalancer) bool {
	_, ok := baseOf(layout).(*sharding.KeyRange)
	return ok
}

// editBase changes what lies under a layout's pins, if it has any.
func editBase[Base any](layout sharding.Rebalancer, needed string, edit func(Base) (sharding.Rebalancer, error)) (sharding.Rebalancer, error) {
	base, ok := baseOf(layout).(Base)
	if !ok {
		return nil, usagef("this takes a layout of %s", needed)
	}
	edited, err := edit(base)
	if pinned, ok := layout.(*sharding.Pinned); ok && err == nil {
		return pinned.WithBase(edited)
	}
	return edited, err
}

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

func multiply(_ context.Context, _ *cluster, from sharding.Rebalancer, args []string) (sharding.Rebalancer, error) {
	return editBase(from, "slots", func(slots *sharding.Slots) (sharding.Rebalancer, error) {
		n, err := strconv.Atoi(args[0])
		if err != nil || n < slots.Len() || n%slots.Len() != 0 {
			return nil, usagef("the count must be a multiple of the present %d in plain digits, such as %d", slots.Len(), 2*slots.Len())
		}
		return slots.Multiply(n / slots.Len())
	})
}

func remod(_ context.Context, _ *cluster, from sharding.Rebalancer, args []string) (sharding.Rebalancer, error) {
	return editBase(from, "slots", func(slots *sharding.Slots) (sharding.Rebalancer, error) {
		nodes, err := parseNodes(args, from.Nodes())
		if err != nil {
			return nil, err
		}
		function, _, _ := strings.Cut(slots.Scheme(), "/") // only a built-in hash could have been loaded
		options, err := hashOptions(strings.CutSuffix(function, "+tags"))
		if err != nil {
			return nil, err
		}
		return modulo(nodes, len(nodes), options)
	})
}

func apply(_ context.Context, _ *cluster, from sharding.Rebalancer, args []string) (sharding.Rebalancer, error) {
	to, err := readAddressedLayout(args[0])
	if err != nil {
		return nil, err
	}
	members := from.Nodes()
	for _, node := range to.Nodes() {
		if member, err := findNode(members, node.ID); err == nil && member.Addr != node.Addr {
			return nil, then(fmt.Errorf("node %s is at %s, but the file has %s", name(node.ID), address(member), address(node)),
				"Correct the file, or first run shardctl readdress.")
		}
	}
	return to, nil
}
