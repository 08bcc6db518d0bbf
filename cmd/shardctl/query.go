package main

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding/internal/sqlrows"
	"github.com/sharding/sharding/shardsql"
)

func (a *app) sqlCommand() *cobra.Command {
	var typed string
	var all, global, write bool
	var keyType keyType
	cmd := command("sql --key KEY | --all | --global STATEMENT", `Run a statement for one key, on all nodes, or on the global tables

A terminal gets a table, and a pipe CSV. With --all each node answers for its own rows,
so a count, an order or a limit is for each node apart. It only reads, without --write.`, cobra.ExactArgs(1), a.onTables(func(ctx context.Context, c *cluster, args []string) (err error) {
		statement, key := args[0], ""
		if !all && !global {
			if key, err = c.keyOf(typed, keyType); err != nil {
				return err
			}
		}
		db, err := c.engine.sql.openDB(ctx, c.topology)
		if err != nil {
			return err
		}
		a.closeAtExit(db.Close)
		if write {
			return a.ifConfirmed(ctx, "Run it, and keep its changes?", func() error {
				return then(withoutPasswords(a.change(ctx, db, key, all, statement), statement), "Correct the statement. To change the schema or a reference table, run shardctl exec.")
			})
		}
		var rows *sql.Rows
		if ctx = shardsql.WithReadOnly(ctx); all {
			rows, err = shardsql.QueryAll(ctx, db, statement)
		} else {
			rows, err = shardsql.For(db, key).QueryContext(ctx, statement)
		}
		if err == nil {
			err = a.showRows(rows)
		}
		if knownAdvice(err) != "" {
			return err
		}
		return then(withoutPasswords(err, statement), "Correct the statement. To change rows, give --write.")
	}))
	cmd.Flags().StringVar(&typed, "key", "", "run it as a call for this `KEY`, which sees only that key's rows")
	cmd.Flags().BoolVar(&all, "all", false, "run it over the rows of every key")
	cmd.Flags().BoolVar(&global, "global", false, "run it as a call with no key, which sees the global tables")
	cmd.Flags().BoolVar(&write, "write", false, "let it change rows, and print how many")
	cmd.MarkFlagsOneRequired("key", "all", "global")
	cmd.MarkFlagsMutuallyExclusive("key", "all", "global")
	keyType.register(cmd)
	return cmd
}

func (a *app) change(ctx context.Context, db *sql.DB, key string, all bool, statement string) (err error) {
	var changed int64
	var result sql.Result
	if all {
		if changed, err = shardsql.ExecAll(ctx, db, statement); err != nil && changed > 0 {
			err = fmt.Errorf("it stopped after changing %s, which stay so: %w", count(changed, "row"), err)
		}
	} else if result, err = shardsql.For(db, key).ExecContext(ctx, statement); err == nil {
		changed, err = result.RowsAffected()
	}
	a.result = map[string]any{"dry_run": false, "rows_affected": changed}
	return a.finish(err, "Changed %s.", count(changed, "row"))
}

func (a *app) showRows(rows *sql.Rows) error {
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	header := make([]any, len(columns))
	for i, column := range columns {
		header[i] = column
	}
	if !a.json && a.columns == 0 {
		out := bufio.NewWriter(a.stdout)
		line := func(row []any) error {
			_, err := fmt.Fprintln(out, strings.Join(cells(row, csvCell), ","))
			return err
		}
		if err = line(header); err == nil {
			err = sqlrows.Each(rows, line)
		}
		if err != nil {
			return err
		}
		return out.Flush()
	}
	list := [][]any{}
	if err := sqlrows.Each(rows, func(row []any) error { list = append(list, row); return nil }); err != nil {
		return err
	}
	if a.result = (map[string]any{"columns": columns, "rows": list}); a.json {
		return nil
	}
	lines := make([][]string, len(list))
	for i, row := range list {
		lines[i] = cells(row, tableCell)
	}
	a.table(strings.Join(cells(header, tableCell), "\t"), lines)
	return a.finish(nil, "(%s)", count(len(list), "row"))
}

func cells(row []any, format func(any) string) []string {
	texts := make([]string, len(row))
	for i, value := range row {
		texts[i] = format(value)
	}
	return texts
}

var oneLine = strings.NewReplacer("\n", `\n`, "\t", `\t`)

func tableCell(value any) string {
	if value == nil {
		return "NULL"
	}
	return oneLine.Replace(printable(fmt.Sprint(value)))
}

// formula matches text that a spreadsheet could run. A signed number or a telephone number is none.
var formula = regexp.MustCompile(`^\s*([=@]|[-+](?s:.*)[^-+\d\s().:])`)

// csvCell leaves NULL empty and quotes the empty string, which encoding/csv would make alike.
func csvCell(value any) string {
	text, isText := value.(string)
	switch {
	case value == nil:
		return ""
	case !isText:
		return fmt.Sprint(value)
	case formula.MatchString(text):
		text = "'" + text
	}
	if text == "" || strings.ContainsAny(text, "\",;\t\r\n") {
		return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
	}
	return text
}
