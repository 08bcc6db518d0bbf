package sqladmin

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/shardsql"
)

// Suggest drafts a manifest, and changes nothing. root is the table of tenants, as TABLE or TABLE:COLUMN.
func Suggest(ctx context.Context, db Database, root string) (draft shardsql.Draft, err error) {
	err = db.Read(ctx, nil, func(s Snapshot) error {
		name, key, _ := strings.Cut(root, ":")
		schema := s.Survey().Schema
		suggestions, err := schema.Suggest(name, key, func(query string) (bool, error) { return s.Exists(ctx, query) })
		if err != nil {
			return err
		}
		draft = shardsql.Draft{}
		for _, suggestion := range suggestions {
			if suggestion.Undecided {
				draft.Undecided = append(draft.Undecided, label(suggestion))
			}
			if suggestion.NewKey != nil {
				draft.SQL += s.AddKey(*suggestion.NewKey) + "\n"
			}
		}
		draft.Manifest = manifestOf(suggestions, draft.SQL)
		return nil
	})
	return draft, err
}

func label(s sqlschema.Suggestion) string {
	return sqlschema.Table{Schema: s.Schema, Name: s.Name}.Label()
}

func manifestOf(suggestions []sqlschema.Suggestion, sql string) string {
	var text strings.Builder
	text.WriteString(`# Where each table's rows live. Read it through, and give it to shardctl init --schema.
#   {key: COLUMN}  on the node of that column's value; unique lists the indexes that must hold across nodes
#   reference      on every node, for all statements to read
#   global         on one node, for statements with no key
#   local          each node's own, and never moved
tables:
`)
	for _, s := range suggestions {
		if s.Why != "" {
			fmt.Fprintf(&text, "  # %s\n", strings.Join(strings.Fields(s.Why), " "))
		}
		fmt.Fprintf(&text, "  %s: %s\n", scalar(label(s)), declaration(s))
	}
	if sql != "" {
		text.WriteString("\n# Run this first; shardctl suggest --sql prints it alone. It works in small steps while the service runs.\n" +
			"# Each of these tables gains a column, so first make any SELECT * on it name its columns.\nsql: |\n")
		for line := range strings.Lines(strings.TrimSpace(sql) + "\n") {
			text.WriteString(strings.TrimRight("  "+line, " \n") + "\n")
		}
	}
	return text.String()
}

func declaration(s sqlschema.Suggestion) string {
	switch {
	case s.Undecided:
		return "undecided"
	case s.Versions:
		return "versions"
	case s.Kind != sqlschema.Sharded:
		return s.Kind.String()
	case len(s.Unique) == 0:
		return fmt.Sprintf("{key: %s}", scalar(s.Key))
	}
	names := make([]string, len(s.Unique))
	for i, name := range s.Unique {
		names[i] = scalar(name)
	}
	return fmt.Sprintf("{key: %s, unique: [%s]}", scalar(s.Key), strings.Join(names, ", "))
}

var plainName = regexp.MustCompile(`^[A-Za-z_][\w.]*$`)

// scalar quotes a name that YAML would read as anything else.
func scalar(name string) string {
	if plainName.MatchString(name) && !strings.EqualFold(name, "null") {
		return name
	}
	return strconv.Quote(name)
}
