package main

import (
	"cmp"
	"context"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/shardsql"
)

func (a *app) eachCommand() *cobra.Command {
	var d declarations
	cmd := command("each -- COMMAND [ARG...]", `Run your migration tool on every node, while no keys move

The command finds the node in SHARDCTL_NODE_DSN, SHARDCTL_NODE_ID and SHARDCTL_NODE_ADDR.
New tables and indexes are declared as --schema says. If it fails on a node, mend the cause
and run it again; moves are refused until then.`, cobra.MinimumNArgs(1), a.onTables(func(ctx context.Context, c *cluster, args []string) (err error) {
		var tables []shardsql.Table
		if d.manifest != "" {
			if tables, err = d.tables(c.engine, c.doc.Layout); err != nil {
				return err
			}
		}
		program, err := exec.LookPath(args[0])
		if err != nil {
			return usageError{err}
		}
		sql, nodes := c.engine.sql, count(len(c.doc.Layout.Nodes()), "node")
		a.say("This runs %s on each of %s.", name(args[0]), nodes)
		return a.ifConfirmed(ctx, "Go ahead?", func() error {
			err := sql.each(ctx, c.Mover, sql.dsn, tables, func(ctx context.Context, node sharding.Node, dsn string) error {
				a.say("Node %s:", name(node.ID))
				tool := exec.CommandContext(ctx, program, args[1:]...)
				tool.Env = append(os.Environ(), "SHARDCTL_NODE_DSN="+dsn, "SHARDCTL_NODE_ID="+node.ID, "SHARDCTL_NODE_ADDR="+node.Addr)
				tool.Stdout, tool.Stderr = a.text(), a.stderr
				return tool.Run()
			})
			return a.finish(then(err, cmp.Or(knownAdvice(err), "Mend the cause, and run the command again.")), "It has run on all of %s.", nodes)
		})
	}))
	cmd.Example = `  shardctl each --schema shards.yaml --yes -- sh -c 'GOOSE_DRIVER=postgres GOOSE_DBSTRING="$SHARDCTL_NODE_DSN" goose up'`
	d.registerManifest(cmd)
	return cmd
}
