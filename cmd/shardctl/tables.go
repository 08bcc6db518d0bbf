package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// A sqlStore is a store of either SQL adapter.
type sqlStore interface {
	migrate.Store
	Adopt(context.Context, migrate.Keyspace) error
	SetStrict(context.Context, bool) error
}

var errNoTables = usagef("this command is for SQL tables, which Redis does not have")

// onTables is onCluster for a command that Redis has no use for.
func (a *app) onTables(run func(context.Context, *cluster, []string) error) func(context.Context, []string) error {
	return a.onCluster(func(ctx context.Context, c *cluster, args []string) error {
		if c.engine.sql == nil {
			return errNoTables
		}
		return run(ctx, c, args)
	})
}

// onEveryNode calls fn for each SQL node, while no keys move.
func (c *cluster) onEveryNode(ctx context.Context, fn func(context.Context, sharding.Node, sqlStore) error) error {
	return c.Exclusively(ctx, func(ctx context.Context, nodes []sharding.Node, stores []migrate.Store) error {
		return onEach(nodes, func(node sharding.Node) error { return fn(ctx, node, stores[indexOf(nodes, node.ID)].(sqlStore)) })
	})
}

func (a *app) adoptCommand() *cobra.Command {
	var undo bool
	cmd := command("adopt", `Check that each node has only its own keys, and confine every call to its key

Run it once every writer goes through the library: from then on, other writes fail.
It changes no row, and may be interrupted and repeated.`, cobra.NoArgs, a.onCluster(func(ctx context.Context, c *cluster, _ []string) error {
		return a.unlessDry(func() error {
			switch {
			case c.engine.sql == nil:
				return a.finish(nil, "Redis has nothing to adopt.")
			case undo:
				return a.finish(c.engine.sql.undoAdopt(ctx, c.Mover), "Calls are no longer confined, and any client may write. %s", adoptNext)
			}
			if err := c.onEveryNode(ctx, c.adopt); err != nil {
				return err
			}
			if err := c.engine.sql.claimUnique(ctx, c.Mover); err != nil {
				return err
			}
			return a.finish(c.Exclusively(ctx, keepIDsApart), "All rows are ready to move.")
		})
	}))
	cmd.Flags().BoolVar(&undo, "undo", false, "take it back, while there is one node")
	return cmd
}

func (c *cluster) adopt(ctx context.Context, _ sharding.Node, store sqlStore) error {
	doc, err := load(ctx, c.topology) // under the lock, so that no cut comes between
	if err != nil {
		return err
	}
	keyspace, err := doc.Table()
	if err != nil {
		return err
	}
	return store.Adopt(ctx, keyspace)
}

// keepIDsApart does for an adopted fleet what init does for empty databases.
func keepIDsApart(ctx context.Context, nodes []sharding.Node, stores []migrate.Store) error {
	return stores[0].(migrate.Founder).Found(ctx, nodes, stores)
}

func (a *app) declareCommand() *cobra.Command {
	var d declarations
	cmd := command("declare", `Declare more tables, on every node

Create them first, with exec. Declaring a table again mends its triggers.`, cobra.NoArgs, a.onTables(func(ctx context.Context, c *cluster, _ []string) error {
		tables, err := d.tables(c.engine, c.doc.Layout)
		if err != nil {
			return err
		}
		return a.unlessDry(func() error {
			return a.finish(c.onEveryNode(ctx, func(ctx context.Context, node sharding.Node, _ sqlStore) error {
				return c.engine.sql.setup(ctx, node, tables)
			}), "Declared %s. %s", count(len(tables), "table"), adoptNext)
		})
	}))
	d.register(cmd)
	return cmd
}

func (a *app) strictCommand() *cobra.Command {
	cmd := command("strict on|off", `Make the nodes refuse, or allow, writes that bypass the library

When it is off, they refuse only those that a move could lose.`, cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs), a.onTables(func(ctx context.Context, c *cluster, args []string) error {
		a.say("This turns strictness %s for the sharded tables of %s.", args[0], count(len(c.doc.Layout.Nodes()), "node"))
		return a.ifConfirmed(ctx, "Go ahead?", func() error {
			return a.finish(c.onEveryNode(ctx, func(ctx context.Context, _ sharding.Node, store sqlStore) error {
				return store.SetStrict(ctx, args[0] == "on")
			}), "Strictness is %s.", args[0])
		})
	}))
	cmd.ValidArgs = []string{"on", "off"}
	return cmd
}

func (a *app) copyReferenceCommand() *cobra.Command {
	return command("copy-reference ID", "Make every node's reference tables equal to this one's", cobra.ExactArgs(1), a.onTables(func(ctx context.Context, c *cluster, args []string) error {
		model, err := findNode(c.doc.Layout.Nodes(), args[0])
		if err != nil {
			return err
		}
		from, err := c.engine.open(model)
		if err != nil {
			return err
		}
		a.say("This replaces the rows of every other node's reference tables with those of node %s.", name(model.ID))
		return a.ifConfirmed(ctx, "Go ahead?", func() error {
			return a.finish(c.onEveryNode(ctx, func(ctx context.Context, node sharding.Node, to sqlStore) error {
				if node.ID == model.ID {
					return nil
				}
				return c.engine.sql.copyReference(ctx, from, to)
			}), "The reference tables are equal.")
		})
	}))
}
