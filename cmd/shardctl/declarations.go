package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/shardsql/manifest"
)

// declarations are the flags that say what each table is.
type declarations struct {
	manifest                          string
	sharded, reference, global, local []string
	unconfined, unique, distinct      []string
	allUnconfined                     bool
	keyType                           keyType
}

func (d *declarations) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	d.registerManifest(cmd)
	flags.StringSliceVar(&d.sharded, "table", nil, "a sharded table and its key, as `TABLE:COLUMN`")
	flags.StringSliceVar(&d.reference, "reference", nil, "a `TABLE` of which every node has an equal copy")
	flags.StringSliceVar(&d.global, "global", nil, "a `TABLE` whose rows belong to no key")
	flags.StringSliceVar(&d.local, "local", nil, "a `TABLE` whose rows stay on their node")
	flags.StringSliceVar(&d.unconfined, "unconfined", nil, "a sharded `TABLE` in which a call sees all of its node's rows; writes are still checked")
	flags.BoolVar(&d.allUnconfined, "unconfined-all", false, "make every --table unconfined")
	flags.StringSliceVar(&d.unique, "unique", nil, "a `TABLE.COLUMN` whose unique index is to hold across nodes")
	flags.StringSliceVar(&d.distinct, "distinct", nil, "a `TABLE.COLUMN` whose values you keep apart across nodes yourself, such as random tokens")
	d.keyType.register(cmd)
}

func (d *declarations) registerManifest(cmd *cobra.Command) {
	cmd.Flags().StringVar(&d.manifest, "schema", "", "a manifest `FILE` that declares tables, as shardctl suggest writes it")
}

func (d *declarations) tables(e engine, layout sharding.Rebalancer) (tables []shardsql.Table, err error) {
	if d.keyType.ordered() && !isRanged(layout) {
		return nil, usagef("--key-type %s is for key ranges", d.keyType)
	}
	if tables, err = d.named(e); err != nil {
		return nil, err
	}
	for i, t := range tables {
		if first := tables[slices.IndexFunc(tables, sameTable(t))]; first.Kind != t.Kind || first.Key != t.Key {
			return nil, usagef("table %s is declared in two ways", name(t.Name))
		}
		if t.Kind == shardsql.Sharded {
			tables[i].Ordered, tables[i].HashTags, tables[i].Unconfined = t.Ordered || d.keyType.ordered(), hasTags(layout), t.Unconfined || d.allUnconfined
		}
	}
	switch {
	case e.sql == nil && len(tables) > 0:
		return nil, usagef("Redis has no tables to declare")
	case e.sql != nil && len(tables) == 0:
		return nil, usagef("name the tables with --schema, --table, --reference, --global or --local")
	}
	return tables, d.qualify(e, tables)
}

func (d *declarations) named(e engine) (tables []shardsql.Table, err error) {
	if d.manifest != "" {
		text, err := readFile(d.manifest)
		if err != nil {
			return nil, err
		}
		if tables, err = manifest.Parse(text); err != nil {
			return nil, then(fmt.Errorf("%s: %w", name(d.manifest), err), "Correct the file.")
		}
	}
	for _, arg := range d.sharded {
		tableName, key, _ := strings.Cut(arg, ":")
		t := e.table(tableName, shardsql.Sharded)
		if t.Key = strings.TrimSpace(key); t.Name == "" || t.Key == "" {
			return nil, usagef("--table %s is not TABLE:COLUMN, as events:org is", name(arg))
		}
		tables = append(tables, t)
	}
	for kind, args := range [...][]string{shardsql.Reference: d.reference, shardsql.Local: d.local, shardsql.Global: d.global} {
		for _, arg := range args {
			tables = append(tables, e.table(arg, shardsql.Kind(kind)))
		}
	}
	return tables, nil
}

// qualify applies the flags that say more about a sharded table.
func (d *declarations) qualify(e engine, tables []shardsql.Table) error {
	for _, flag := range []struct {
		name     string
		args     []string
		ofColumn bool
		apply    func(t *shardsql.Table, column string)
	}{
		{"unconfined", d.unconfined, false, func(t *shardsql.Table, _ string) { t.Unconfined = true }},
		{"unique", d.unique, true, func(t *shardsql.Table, column string) { t.Unique = append(t.Unique, column) }},
		{"distinct", d.distinct, true, func(t *shardsql.Table, column string) { t.Distinct = append(t.Distinct, column) }},
	} {
		for _, arg := range flag.args {
			table, column := arg, ""
			if dot := strings.LastIndex(arg, "."); flag.ofColumn && dot < 0 {
				return usagef("--%s %s is not TABLE.COLUMN, as users.email is", flag.name, name(arg))
			} else if flag.ofColumn {
				table, column = arg[:dot], strings.TrimSpace(arg[dot+1:])
			}
			i := slices.IndexFunc(tables, sameTable(e.table(table, shardsql.Sharded)))
			if i < 0 || tables[i].Kind != shardsql.Sharded {
				return usagef("--%s %s needs --table %s:COLUMN too", flag.name, name(arg), name(table))
			}
			flag.apply(&tables[i], column)
		}
	}
	return nil
}

func (e engine) table(typed string, kind shardsql.Kind) shardsql.Table {
	t := shardsql.Table{Name: strings.TrimSpace(typed), Kind: kind}
	if schema, name, qualified := strings.Cut(t.Name, "."); qualified && e.sql != nil && e.sql.hasSchemas {
		t.Schema, t.Name = schema, name
	}
	return t
}

func sameTable(t shardsql.Table) func(shardsql.Table) bool {
	return func(other shardsql.Table) bool { return other.Schema == t.Schema && other.Name == t.Name }
}

func hasTags(layout sharding.Rebalancer) bool {
	table, err := keyspace.Unnumbered(layout)
	return err == nil && sqlschema.Tagged(table)
}
