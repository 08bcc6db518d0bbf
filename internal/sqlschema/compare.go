package sqlschema

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/migrate"
)

// Definitions returns a digest of the definition of each table that nodes share,
// for [migrate.Findings.Shared]. The order of columns does not count.
func (d Database) Definitions() map[string]string {
	digests := map[string]string{}
	for _, t := range d.Tables {
		if t.Kind == Local || t.Kind == Undeclared {
			continue
		}
		lines := []string{fmt.Sprintf("%s %q", t.Kind, t.Key)}
		for _, c := range t.Columns {
			lines = append(lines, fmt.Sprintf("column %q %s %t %t", c.Name, c.Type, c.Generated, c.Nullable))
		}
		for _, index := range t.Unique {
			lines = append(lines, fmt.Sprintf("unique %q", index.Columns))
		}
		for _, key := range t.ForeignKeys {
			lines = append(lines, fmt.Sprintf("foreign key %q %s %q", key.Columns, key.ParentName, key.ParentColumns))
		}
		slices.Sort(lines)
		digests["the definition of table "+t.Quoted] = fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(slices.Compact(lines), "\n"))))
	}
	return digests
}

// Compare returns what keeps rows from moving out of d and into target, which is
// that of the node.
func (d Database) Compare(target Database, node string) []migrate.Problem {
	var problems []migrate.Problem
	differ := func(cure, format string, args ...any) {
		problems = append(problems, migrate.Problem{Kind: migrate.KindSchema, Cure: cure, Detail: fmt.Sprintf(format, args...)})
	}
	if here, there := d.shardedBeyond(target), target.shardedBeyond(d); here != there {
		differ(fmt.Sprintf("declare the same tables on node %q as here", node),
			"beyond what both do, the source shards %s but the target %s", here, there)
	}
	alike := fmt.Sprintf("define it on node %q as it is here", node)
	others := target.byName()
	for _, t := range d.Tables {
		other, ok := others[t.Quoted]
		if !ok || t.Kind != Sharded || other.Kind != Sharded {
			continue
		}
		if here, there := t.copied(), other.copied(); here != there {
			differ(alike, "table %s has columns %s on the source but %s on the target", t.Quoted, here, there)
		}
		for _, c := range t.Columns {
			if there, ok := other.column(c.Name); ok && there.Type != c.Type {
				differ(alike, "column %q of table %s is %s on the source but %s on the target", c.Name, t.Quoted, c.Type, there.Type)
			}
		}
	}
	return d.own(problems)
}

// shardedBeyond lists the tables that d shards and other does not, or not alike.
func (d Database) shardedBeyond(other Database) string {
	var names []string
	others := other.byName()
	for _, t := range d.Tables {
		if o, ok := others[t.Quoted]; t.Kind == Sharded && (!ok || o.Kind != Sharded || o.Key != t.Key) {
			names = append(names, fmt.Sprintf("%s by %q", t.Quoted, t.Key))
		}
	}
	if len(names) == 0 {
		return "nothing"
	}
	return strings.Join(names, ", ")
}

func (t Table) copied() string {
	var names []string
	for _, c := range t.Columns {
		if !c.Generated {
			names = append(names, fmt.Sprintf("%q", c.Name))
		}
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}
