package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/runs"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

type conflictJSON struct {
	Slots   string   `json:"slots"`
	Missing bool     `json:"missing"`
	Owner   string   `json:"owner"`
	Others  []string `json:"others"`
}

func (a *app) rebuildCommand() *cobra.Command {
	var b layoutFlags
	var from string
	cmd := command("rebuild [ID[=ADDR]...]", `Make the topology again, from the nodes' fences

It is for nodes that were restored to different moments, and for a topology that is
old or lost. It lists the slots that are missing or doubled, and asks. Name all the
nodes, unless they are the topology's. If that is lost, give --from, or the flags
that init had for placing keys.`, cobra.ArbitraryArgs, func(ctx context.Context, args []string) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		doc, err := load(ctx, c.topology)
		switch lost := errors.Is(err, topology.ErrNotFound); {
		case err != nil && !lost:
		case from != "":
			doc, err = readTopology(from)
		case lost && len(args) > 0:
			if doc.Layout, err = b.layout(args, c.engine); err != nil {
				err = usageError{err}
			}
		case lost:
			err = usagef("there is no topology, so name every node, as in a=db1:5432/shop")
		}
		if err != nil {
			return err
		}
		nodes, err := nodesNow(args, doc.Layout.Nodes())
		if err != nil {
			return err
		}
		return a.rebuild(ctx, c, doc, nodes)
	})
	b.register(cmd)
	for _, flag := range []string{"schema", "table", "reference", "global", "local", "unconfined", "unconfined-all", "unique", "distinct", "from-layout"} {
		_ = cmd.Flags().MarkHidden(flag) // they are accepted, so that init's command line can be repeated
	}
	cmd.Flags().StringVar(&from, "from", "", "start from the topology in a `FILE`, such as a backup's topology.json")
	a.acceptNodeFile(cmd)
	return cmd
}

func readTopology(path string) (topology.Document, error) {
	data, err := readFile(path)
	if err != nil {
		return topology.Document{}, err
	}
	if layout, err := sharding.Unmarshal(data); err == nil {
		return topology.Document{Layout: layout}, nil
	}
	doc, err := topology.Unmarshal(data)
	return doc, then(err, "Check that it is the right file.")
}

// nodesNow returns the nodes that args name, or else the members. A member may have a new address.
func nodesNow(args []string, members []sharding.Node) ([]sharding.Node, error) {
	if len(args) == 0 {
		return members, nil
	}
	nodes, err := parseNodes(args, nil)
	for i, node := range nodes {
		if at := indexOf(members, node.ID); at >= 0 {
			if nodes[i] = members[at]; node.Addr != "" {
				nodes[i].Addr = node.Addr
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return nodes, requireAddresses(nodes)
}

func (a *app) rebuild(ctx context.Context, c *cluster, from topology.Document, nodes []sharding.Node) error {
	err := c.Rebuild(ctx, from, nodes, func(conflicts []migrate.Conflict) error {
		a.showAddresses(nodes)
		list := []conflictJSON{}
		for _, conflict := range conflicts {
			list = append(list, conflictJSON{runs.Of(conflict.Slots).String(), conflict.Missing, conflict.Owner, conflict.Others})
			a.say("%s", describeConflict(conflict))
		}
		a.result = map[string]any{"dry_run": a.dryRun, "conflicts": list}
		if len(conflicts) == 0 {
			a.say("Every slot is whole on exactly one node.")
		} else if slices.ContainsFunc(conflicts, func(c migrate.Conflict) bool { return c.Missing }) {
			a.say("If the cluster has a node that is not listed, the missing slots may be there: name it too.")
		}
		return a.consent(ctx, "Accept that, and replace the topology?")
	})
	switch {
	case err == nil:
		err = c.settleCopies(ctx, nodes)
	case errors.Is(err, errDryRun):
		return nil
	case errors.Is(err, migrate.ErrScheme):
		return then(err, "Check the addresses. If they are right, give --from, or the flags that init had for placing keys.")
	case errors.Is(err, migrate.ErrUnprepared), errors.Is(err, migrate.ErrUnreachable):
		return then(err, "Name just the nodes that the cluster has now, at their addresses. --from gives another topology to start from.")
	}
	return a.finish(err, "The topology is rebuilt. Run shardctl verify.")
}

// settleCopies gives MySQL nodes the databases of views that a dump lacks, and claims
// the unique values that are later than the claims.
func (c *cluster) settleCopies(ctx context.Context, nodes []sharding.Node) error {
	err := onEach(nodes, func(node sharding.Node) error {
		store, err := c.engine.open(node)
		if withViews, ok := store.(*mysql.Store); ok {
			return withViews.Mend(ctx)
		}
		return err
	})
	if err == nil && c.engine.sql != nil {
		err = c.engine.sql.claimUnique(ctx, c.Mover)
	}
	return then(err, "The topology is saved. Mend that, and run shardctl rebuild.")
}

func describeConflict(c migrate.Conflict) string {
	text := fmt.Sprintf("Doubled: %s (%v). Node %s has the latest copy, and keeps it.", count(len(c.Slots), "slot"), runs.Of(c.Slots), name(c.Owner))
	if c.Missing {
		text = fmt.Sprintf("Missing: %s (%v). Node %s will serve them, with any rows that it has.", count(len(c.Slots), "slot"), runs.Of(c.Slots), name(c.Owner))
	}
	others := make([]string, len(c.Others))
	for i, id := range c.Others {
		others[i] = name(id)
	}
	if len(others) > 0 {
		text += fmt.Sprintf(" Their rows on %s will be deleted.", strings.Join(others, ", "))
	}
	return text
}

func (a *app) identifyCommand() *cobra.Command {
	cmd := command("identify original | copy ID=ADDR...", `Say what a topology is that was copied to another database

Until then it refuses to route. The original has only moved, and keeps its nodes.
A copy, as for staging, needs the address of every node's copy.`, cobra.MinimumNArgs(1), func(ctx context.Context, args []string) error {
		nodes, err := parseNodes(args[1:], nil)
		if err != nil {
			return err
		}
		if args[0] != "original" && args[0] != "copy" || (args[0] == "copy") != (len(nodes) > 0) {
			return usagef("write identify original, or identify copy with every node, as in a=db7:5432/shop")
		}
		store, err := a.openTopology()
		if err != nil {
			return err
		}
		table, inSQL := store.(*shardsql.Topology)
		if !inSQL {
			return usagef("only a topology in PostgreSQL or MySQL can tell that it was copied; give any other its nodes with shardctl rebuild ID=ADDR")
		}
		if _, err := load(ctx, store); err == nil {
			return then(errors.New("the topology is not known to be a copy"), "Check --topology. If it is a copy after all, give it its own nodes with shardctl rebuild ID=ADDR...")
		} else if !errors.Is(err, topology.ErrCopied) {
			return err
		}
		if len(nodes) == 0 {
			return a.ifConfirmed(ctx, "It will lead to the original's nodes. Has every instance stopped using the old topology?", func() error {
				return a.finish(table.MarkOriginal(ctx), "This is now the cluster's topology.")
			})
		}
		c, err := a.connect()
		if err != nil {
			return err
		}
		return a.unlessDry(func() error {
			if err := table.MarkCopy(ctx, nodes); err != nil {
				return then(err, "Give each node the address of its copy.")
			}
			return a.finish(c.settleCopies(ctx, nodes), "This is now a cluster of its own. Run shardctl verify.")
		})
	})
	cmd.ValidArgs = []string{"original", "copy"}
	return cmd
}
