package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

func (a *app) suggestCommand() *cobra.Command {
	var root string
	var onlySQL bool
	cmd := command("suggest ID=ADDR --root TABLE", `Work out how to declare each table, and print a manifest for init

It follows foreign keys from the table of tenants, and reads rows to see whether any
joins two. It changes nothing. It exits with 3 if a table needs your choice.`, cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		e, err := a.openEngine()
		if err != nil {
			return err
		}
		nodes, err := parseNodes(args, nil)
		if err == nil && e.sql == nil {
			err = errNoTables
		}
		if err != nil {
			return err
		}
		draft, err := e.sql.suggest(ctx, nodes[0], root)
		if err != nil {
			return err
		}
		a.result = map[string]any{"manifest": draft.Manifest, "sql": draft.SQL, "undecided": append([]string{}, draft.Undecided...)}
		if onlySQL {
			draft.Manifest = draft.SQL
		}
		if fmt.Fprint(a.text(), draft.Manifest); len(draft.Undecided) > 0 {
			return then(fmt.Errorf("%w: %s", errProblems, count(len(draft.Undecided), "table")),
				"Decide "+name(strings.Join(draft.Undecided, ", "))+". The manifest has a question above each.")
		}
		return nil
	})
	cmd.Example = `  shardctl suggest a=db1:5432/shop --root users >shards.yaml
  shardctl suggest a=db1:5432/shop --root users --sql | psql shop`
	cmd.Flags().StringVar(&root, "root", "", "the `TABLE` that has a row for each tenant; TABLE:COLUMN if the key is not its primary key")
	cmd.Flags().BoolVar(&onlySQL, "sql", false, "print only the SQL that adds missing keys")
	_ = cmd.MarkFlagRequired("root") // it fails only for a flag that does not exist
	return cmd
}
