package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
)

// A planner returns the layout that a command leads to. c is nil for a saved layout alone.
type planner func(ctx context.Context, c *cluster, from sharding.Rebalancer, args []string) (sharding.Rebalancer, error)

func (a *app) planCommands() []*cobra.Command {
	var (
		weights weights
		keyType keyType
		balance = balancer{app: a}
	)
	add := a.planCommand("add ID=ADDR...", `Add nodes, and move their share of the keys to them

Each must be empty. A database is given the schema and the reference tables' rows,
and generated IDs of its own. To stay with a rule such as
id % n, use remod.`, cobra.MinimumNArgs(1), weights.add)
	rebalance := a.planCommand("rebalance", "Even out the nodes' slots, bytes or load", cobra.NoArgs, balance.plan)
	isolate := a.planCommand("isolate KEY ID[=ADDR]", `Give a key a node of its own

A new node is prepared as by add. A member gives up all keys but those that are
isolated on it. Later rebalancing leaves the node alone.`, cobra.ExactArgs(2), keyType.isolate)
	rejoin := a.planCommand("rejoin KEY", `Undo isolate

The key returns to the node that has its slot. A node that is left with nothing leaves.`, cobra.ExactArgs(1), keyType.rejoin)
	split := a.planCommand("split KEY [ID[=ADDR]]", "Start a new key range at KEY, and perhaps move it to a node", cobra.RangeArgs(1, 2), keyType.split)
	merge := a.planCommand("merge KEY", "Join the key range that starts at KEY to the one before it", cobra.ExactArgs(1), keyType.merge)
	remod := a.planCommand("remod ID[=ADDR]...", `Go from id % n to id % m, over these m nodes in this order

List all of them: a member that is left out leaves, and a new node is prepared as by
add. Nearly every key moves; slots and then add move far fewer, but end the rule.`, cobra.MinimumNArgs(1), remod)
	remod.Example = `  for i in $(seq 0 999); do echo "s$i=db$((i % 3)):3306/shop_$i"; done > fleet.txt
  shardctl remod --nodes fleet.txt --concurrency 4`

	a.acceptNodeFile(add)
	a.acceptNodeFile(remod)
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
		remod,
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
			if err == nil && a.yes && !a.dryRun { // a script may answer any failure with a rollback
				err = c.Supersede(ctx, nil)
			}
		}
		if err != nil {
			return err
		}
		if indexOf(from.Nodes(), a.listHeader) >= 0 { // it is a member's ID after all
			args = slices.Insert(args, 0, a.listHeader)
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
			return a.showOffline(diff)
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
	return then(err, cmp.Or(knownAdvice(err), "Nothing was changed. Correct the arguments; shardctl status shows the nodes."))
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
	to, err := target(from.Rebalance(members))
	if err != nil {
		return nil, err
	}
	owners := ownersOf(to)
	if idle := slices.DeleteFunc(nodes, func(n sharding.Node) bool { return slices.Contains(owners, n.ID) }); len(owners) > 0 && len(idle) > 0 {
		return nil, then(fmt.Errorf("%s nothing, as there is too little to divide", subject(idle, "would get", "would get")), "Nothing was changed. "+howToDivide(from, len(members)))
	}
	return to, nil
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

// ownersOf returns the node of each slot or range.
func ownersOf(layout sharding.Rebalancer) (ids []string) {
	table, ok := baseOf(layout).(interface {
		Len() int
		Owners(int) []string
	})
	for i := 0; ok && i < table.Len(); i++ {
		ids = append(ids, table.Owners(i)[0])
	}
	return ids
}

// howToDivide advises on a layout that is too coarse for so many nodes.
func howToDivide(layout sharding.Rebalancer, nodes int) string {
	const slotsPerNode = 30
	slots, ok := baseOf(layout).(*sharding.Slots)
	if !ok {
		return "Make more ranges with shardctl split."
	}
	factor := 2 // a power of two suits every hash
	for factor*slots.Len() < slotsPerNode*nodes {
		factor *= 2
	}
	finer := fmt.Sprintf("first run shardctl slots %d.", factor*slots.Len())
	if rule := remainderRule(layout); rule != nil && len(rule) != nodes {
		return fmt.Sprintf("To go from %% %d to %% %d, give all %[2]d nodes to shardctl remod. To move fewer keys, and give up that rule, %s", len(rule), nodes, finer)
	}
	return "To divide it more finely, " + finer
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

func multiply(_ context.Context, _ *cluster, from sharding.Rebalancer, args []string) (sharding.Rebalancer, error) {
	return editBase(from, "slots", func(slots *sharding.Slots) (sharding.Rebalancer, error) {
		n, err := strconv.Atoi(args[0])
		if err != nil || n < slots.Len() || n%slots.Len() != 0 {
			return nil, usagef("the count must be a multiple of the present %d in plain digits, such as %d", slots.Len(), 2*slots.Len())
		}
		return slots.Multiply(n / slots.Len())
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
