package main

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/spf13/cobra"
)

func (a *app) execCommand() *cobra.Command {
	var file, label string
	var backfill, reference bool
	cmd := command("exec --file FILE", `Run a schema change on every node, while no keys move

Each node records the change's name, and runs it once. If some fail, mend the cause
and run the command again.`, cobra.NoArgs, a.onTables(func(ctx context.Context, c *cluster, _ []string) error {
		sql := c.engine.sql
		text, err := readSQL(file)
		if err != nil {
			return err
		}
		label, nodes := cmp.Or(label, filepath.Base(file)), count(len(c.doc.Layout.Nodes()), "node")
		a.say("To run as %s on those of %s that have not had it:\n\n    %s\n", name(label), nodes, indented(excerpt(text)))
		return a.ifConfirmed(ctx, "Go ahead?", func() error {
			switch {
			case backfill:
				err = sql.backfill(ctx, c.Mover, label, text)
			case reference:
				err = sql.writeReference(ctx, c.Mover, label, text)
			default:
				err = sql.migrate(ctx, c.Mover, label, text)
			}
			next := cmp.Or(knownAdvice(err), "Mend the cause and run the command again: nodes that have had it are passed over. A different change needs a different name.")
			return a.finish(then(withoutPasswords(err, text), next), "%s is on all of %s.", name(label), nodes)
		})
	}))
	flags := cmd.Flags()
	flags.StringVarP(&file, "file", "f", "", "the `FILE` of SQL")
	flags.StringVar(&label, "name", "", "the `NAME` to record (default the file's, without its folder)")
	flags.BoolVar(&backfill, "backfill", false, "run one statement for a few keys at a time")
	flags.BoolVar(&reference, "write-reference", false, "write reference tables, rehearsing on every node first")
	cmd.MarkFlagsMutuallyExclusive("backfill", "write-reference")
	_ = cmd.MarkFlagRequired("file") // it fails only for a flag that does not exist
	return cmd
}

func (a *app) giveUpCommand() *cobra.Command {
	return command("give-up NAME", `Forget an exec that cannot finish

Nodes that had it keep what it did. No key moves until another exec has made them equal.`, cobra.ExactArgs(1), a.onTables(func(ctx context.Context, c *cluster, args []string) error {
		a.say("This forgets %s. It undoes nothing on the nodes that have had it.", name(args[0]))
		return a.ifConfirmed(ctx, "Go ahead?", func() error {
			return a.finish(c.engine.sql.forgetMigration(ctx, c.Mover, args[0]), "%s is forgotten. shardctl status tells whether the nodes now differ.", name(args[0]))
		})
	}))
}
