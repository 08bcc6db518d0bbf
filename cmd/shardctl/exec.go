package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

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
			next := cmp.Or(remedy(err), "Mend the cause and run the command again: nodes that have had it are passed over. A different change needs a different name.")
			return a.finish(then(err, next), "%s is on all of %s.", name(label), nodes)
		})
	}))
	flags := cmd.Flags()
	flags.StringVarP(&file, "file", "f", "", "the `FILE` of SQL")
	flags.StringVar(&label, "name", "", "the `NAME` to record (default the file's, without its folder)")
	flags.BoolVar(&backfill, "backfill", false, "run one statement for a few slots at a time, which are its parameter")
	flags.BoolVar(&reference, "reference", false, "write reference tables, rehearsing on every node first")
	cmd.MarkFlagsMutuallyExclusive("backfill", "reference")
	_ = cmd.MarkFlagRequired("file") // it fails only for a flag that does not exist
	return cmd
}

func readSQL(path string) (string, error) {
	data, err := readFile(path)
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	switch {
	case err != nil:
		return "", err
	case !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		return "", then(fmt.Errorf("%s is not UTF-8 text", name(path)), "Save it as UTF-8.")
	case len(bytes.TrimSpace(data)) == 0:
		return "", then(fmt.Errorf("%s is empty", name(path)), "Check that it was saved.")
	case bytes.IndexByte(bytes.TrimSpace(data), '\n') < 0 && bytes.IndexByte(bytes.TrimSpace(data), '\r') >= 0:
		// To MySQL, a comment would then run to the end of the file.
		return "", then(fmt.Errorf("%s ends its lines with carriage returns alone", name(path)), "Save it with Unix or Windows line endings.")
	}
	return string(data), nil
}

// excerpt returns the first lines of a script, without any password that it sets.
func excerpt(sql string) string {
	const shown = 20
	lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(sql, "\r\n", "\n")), "\n")
	if len(lines) > shown {
		lines = append(lines[:shown], "... and "+count(len(lines)-shown, "more line"))
	}
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%.200s", line)
	}
	return sqlPasswords.ReplaceAllString(redact(strings.Join(lines, "\n")), "${1}'xxxxx'")
}

var sqlPasswords = regexp.MustCompile(`(?i)((?:password|identified\s+(?:with\s+\w+\s+)?by)\s+)'(?:[^']|'')*'?`)
