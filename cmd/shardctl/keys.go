package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/secret"
	"github.com/sharding/sharding/migrate"
)

type locationJSON struct {
	Key      string `json:"key"`
	Node     string `json:"node"`
	Addr     string `json:"addr"`
	Slot     *int   `json:"slot"`
	Isolated bool   `json:"isolated"`
}

func (a *app) locateCommand() *cobra.Command {
	var keyType keyType
	cmd := command("locate KEY...", `Print each key's node, with its ID first

It needs no --dsn. Put -- before a key that starts with a dash.`, cobra.MinimumNArgs(1), func(ctx context.Context, args []string) error {
		layout, slotOf, err := a.placement(ctx)
		if err != nil {
			return err
		}
		found := make([]locationJSON, len(args))
		for i, typed := range args {
			if found[i].Key, err = keyType.keyIn(layout, typed); err != nil {
				return err
			}
		}
		nodes := layout.Nodes()
		for i, l := range found {
			node := nodes[indexOf(nodes, layout.Locate(l.Key))]
			l.Node, l.Addr = node.ID, secret.RedactAddress(node.Addr)
			line := fmt.Sprintf("%s %s key %s", name(node.ID), address(node), name(l.Key))
			if slotOf != nil {
				slot := slotOf(l.Key)
				l.Slot, line = &slot, fmt.Sprint(line, " slot ", slot)
			}
			if _, l.Isolated = sharding.NewPinned(layout).PinOf(l.Key); l.Isolated {
				line += " isolated"
			}
			found[i] = l
			a.say("%s", line)
		}
		a.result = map[string]any{"keys": found}
		return nil
	})
	keyType.register(cmd)
	a.registerLayout(cmd)
	return cmd
}

// placement returns the saved layout or the topology's, and its slots if it has any.
func (a *app) placement(ctx context.Context) (layout sharding.Rebalancer, slotOf func(string) int, err error) {
	if layout, err = a.savedLayout(); layout != nil || err != nil {
		if slots, ok := layout.(*sharding.Slots); ok {
			slotOf = slots.Slot
		}
		return layout, slotOf, err
	}
	store, err := a.openTopology()
	if err != nil {
		return nil, nil, err
	}
	doc, err := load(ctx, store)
	if err != nil {
		return nil, nil, err
	}
	if table, err := doc.Table(); err == nil {
		slotOf = table.Slot
	}
	return doc.Layout, slotOf, nil
}

func (a *app) topCommand() *cobra.Command {
	var limit int
	cmd := command("top", `List the largest and the busiest keys

The figures are estimates, from samples. Redis counts a second's calls in keys that
expire; --dry-run leaves that out.`, cobra.NoArgs, a.onCluster(func(ctx context.Context, c *cluster, _ []string) error {
		if limit < 1 || limit > 10_000 {
			return usagef("--limit must be from 1 to 10000")
		}
		measured, err := c.Measure(ctx, limit)
		if err != nil {
			return err
		}
		a.result = map[string]any{"largest": append([]migrate.KeyUsage{}, measured.Largest...), "busiest": append([]migrate.KeyUsage{}, measured.Busiest...)}
		var bytes, load float64
		for _, slot := range measured.Slots {
			bytes, load = bytes+float64(slot.Bytes), load+slot.Load
		}
		share := func(part, whole float64) string { return fmt.Sprintf("%.1f%%", 100*part/max(whole, part, 1e-9)) }
		var largest, busiest [][]string
		for _, k := range measured.Largest {
			largest = append(largest, []string{name(k.Key), name(k.Node), number(k.Rows), size(k.Bytes), share(float64(k.Bytes), bytes), a.bar(float64(k.Bytes), bytes)})
		}
		for _, k := range measured.Busiest {
			busiest = append(busiest, []string{name(k.Key), name(k.Node), share(k.Load, load), a.bar(k.Load, load)})
		}
		if a.table("LARGEST\tNODE\tROWS\tSIZE\tOF ALL\t", largest); len(busiest) > 0 {
			a.table("\nBUSIEST\tNODE\tOF ALL\t", busiest)
		} else if a.dryRun && c.engine.sql == nil {
			a.say("\nA dry run leaves out the load, which Redis counts in keys that expire.")
		} else {
			a.say("\nNo load was seen.")
		}
		return nil
	}))
	cmd.Flags().IntVarP(&limit, "limit", "n", 10, "how many keys of each kind")
	return cmd
}

func (a *app) verifyCommand() *cobra.Command {
	return command("verify", `Read every key, to prove that each row is on its owner alone

It also compares the nodes' schemas and reference tables, and checks their fences.
It is safe while the service and a mover are at work.`, cobra.NoArgs, a.onCluster(func(ctx context.Context, c *cluster, _ []string) error {
		return a.report(c.Verify(ctx))
	}))
}
