package main

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding/shardsql"
)

// A tenant is either adapter's.
type tenant interface {
	Export(context.Context, io.Writer) error
	Erase(context.Context) error
	Restore(ctx context.Context, dir string) error
}

// onTenant calls fn, which shows the tenant's row counts and asks.
func (a *app) onTenant(ctx context.Context, typed string, keyType keyType, question, done string, fn func(tenant) error) error {
	return a.onTables(func(ctx context.Context, c *cluster, _ []string) error {
		key, err := c.keyOf(typed, keyType)
		if err != nil {
			return err
		}
		confirm := func(p shardsql.Preview) error {
			a.say("Key %s is on node %s.", name(key), name(c.doc.Layout.Locate(key)))
			heading, columns := "TABLE\tROWS", 2
			if !p.Taken.IsZero() {
				heading, columns = heading+"\tIN THE BACKUP OF "+p.Taken.Format(time.RFC3339), 3
			}
			var rows [][]string
			for _, t := range p.Tables {
				rows = append(rows, []string{name(t.Table), number(t.Rows), number(t.Saved)}[:columns])
			}
			a.table(heading, rows)
			a.result = map[string]any{"dry_run": a.dryRun, "tables": p.Tables}
			return a.consent(ctx, question)
		}
		return unlessDryRun(a.finish(fn(c.engine.sql.tenant(c.topology, key, shardsql.BackupConfig{Confirm: confirm})), "%s", done))
	})(ctx, nil)
}

func (c *cluster) keyOf(typed string, keyType keyType) (string, error) {
	if typed == "" { // as an unset variable gives
		return "", usagef("the key is empty")
	}
	return keyType.keyIn(c.doc.Layout, typed)
}

func (a *app) exportCommand() *cobra.Command {
	var keyType keyType
	cmd := command("export KEY FILE", "Write one tenant's rows to a new file, as JSON", cobra.ExactArgs(2), func(ctx context.Context, args []string) error {
		return a.onTenant(ctx, args[0], keyType, "Export its rows?", "The rows are in "+name(args[1])+".", func(t tenant) error {
			if a.dryRun {
				return t.Export(ctx, io.Discard)
			}
			return createFile(args[1], func(file *os.File) error { return t.Export(ctx, file) })
		})
	})
	keyType.register(cmd)
	return cmd
}

func (a *app) eraseCommand() *cobra.Command {
	var keyType keyType
	cmd := command("erase KEY", `Delete one tenant's rows from every sharded table

It is one transaction. Backups keep their copies.`, cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		return a.onTenant(ctx, args[0], keyType, "Delete its rows for good?", "The rows are erased.", func(t tenant) error { return t.Erase(ctx) })
	})
	keyType.register(cmd)
	return cmd
}
