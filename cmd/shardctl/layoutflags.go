package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/shardsql"
)

// declarations are the flags that say what each table is.
type declarations struct {
	sharded, reference, local []string
	unconfined, distinct      []string
	allUnconfined             bool
	keyType                   keyType
}

func (d *declarations) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&d.sharded, "table", nil, "a sharded table and its key, as `TABLE:COLUMN`")
	flags.StringSliceVar(&d.reference, "reference", nil, "a `TABLE` of which every node has an equal copy")
	flags.StringSliceVar(&d.local, "local", nil, "a `TABLE` whose rows stay on their node")
	flags.StringSliceVar(&d.unconfined, "unconfined", nil, "a sharded `TABLE` in which a call sees all of its node's rows; writes are still checked")
	flags.BoolVar(&d.allUnconfined, "unconfined-all", false, "make every --table unconfined")
	flags.StringSliceVar(&d.distinct, "distinct", nil, "a `TABLE.COLUMN` whose values you keep apart across nodes yourself, such as random tokens")
	d.keyType.register(cmd)
}

func (d *declarations) tables(e engine, layout sharding.Rebalancer) (tables []shardsql.Table, err error) {
	if d.keyType.ordered() && !isRanged(layout) {
		return nil, usagef("--key-type %s is for key ranges", d.keyType)
	}
	for _, arg := range d.sharded {
		tableName, key, _ := strings.Cut(arg, ":")
		t := e.table(tableName, shardsql.Sharded)
		t.Key, t.Ordered, t.HashTags, t.Unconfined = strings.TrimSpace(key), d.keyType.ordered(), hasTags(layout), d.allUnconfined
		if t.Name == "" || t.Key == "" {
			return nil, usagef("--table %s is not TABLE:COLUMN, as events:org is", name(arg))
		}
		tables = append(tables, t)
	}
	if err := d.qualify(e, tables); err != nil {
		return nil, err
	}
	for _, arg := range d.reference {
		tables = append(tables, e.table(arg, shardsql.Reference))
	}
	for _, arg := range d.local {
		tables = append(tables, e.table(arg, shardsql.Local))
	}
	for _, t := range tables {
		if first := tables[slices.IndexFunc(tables, sameTable(t))]; first.Kind != t.Kind || first.Key != t.Key {
			return nil, usagef("table %s is declared in two ways", name(t.Name))
		}
	}
	switch {
	case e.sql == nil && len(tables) > 0:
		return nil, usagef("Redis has no tables to declare")
	case e.sql != nil && len(tables) == 0:
		return nil, usagef("name the tables with --table, --reference or --local")
	}
	return tables, nil
}

// qualify applies the flags that say more about a sharded table.
func (d *declarations) qualify(e engine, sharded []shardsql.Table) error {
	for _, arg := range d.unconfined {
		i := slices.IndexFunc(sharded, sameTable(e.table(arg, shardsql.Sharded)))
		if i < 0 {
			return usagef("--unconfined %s needs --table %[1]s:COLUMN too", name(arg))
		}
		sharded[i].Unconfined = true
	}
	for _, arg := range d.distinct {
		dot := strings.LastIndex(arg, ".")
		if dot < 0 {
			return usagef("--distinct %s is not TABLE.COLUMN, as sessions.token is", name(arg))
		}
		i := slices.IndexFunc(sharded, sameTable(e.table(arg[:dot], shardsql.Sharded)))
		if i < 0 {
			return usagef("--distinct %s needs --table %s:COLUMN too", name(arg), name(arg[:dot]))
		}
		sharded[i].Distinct = append(sharded[i].Distinct, strings.TrimSpace(arg[dot+1:]))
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

// layoutFlags describe a new cluster.
type layoutFlags struct {
	declarations
	file, hash, mod  string
	slots            int
	hashTags, ranges bool
	splits           []string
	weights          weights
}

var hashes = []sharding.Hash{
	sharding.XXHash, sharding.Murmur3, sharding.Murmur3x32, sharding.CRC16, sharding.Decimal, sharding.CRC32, sharding.FNV1a32, sharding.FNV1a64,
}

func hashNamed(text string) (sharding.Hash, error) {
	if i := slices.IndexFunc(hashes, func(h sharding.Hash) bool { return strings.EqualFold(h.String(), text) }); i >= 0 {
		return hashes[i], nil
	}
	return sharding.Hash{}, usagef("there is no hash %s; the hashes are %v", name(text), hashes)
}

func (b *layoutFlags) register(cmd *cobra.Command) {
	b.declarations.register(cmd)
	b.weights.register(cmd)
	flags := cmd.Flags()
	flags.IntVar(&b.slots, "slots", 0, "the number of slots (default 16384; with --mod, the number of nodes)")
	flags.StringVar(&b.hash, "hash", "", fmt.Sprintf("the `HASH` that gives a key its slot, one of %v", hashes))
	flags.BoolVar(&b.hashTags, "hash-tags", false, "hash only a key's {tag}; on Redis this is on anyway, unless --slots, --hash or --mod is given")
	flags.StringVar(&b.mod, "mod", "", "adopt a fleet whose rule is `HASH`(key) % n over the nodes in the order given; decimal is id % n")
	flags.BoolVar(&b.ranges, "ranges", false, "place keys by their order, not by a hash")
	flags.StringArrayVar(&b.splits, "split", nil, "a `KEY` at which a range starts; the nodes take the ranges in turn; implies --ranges")
	flags.StringVar(&b.file, "from-layout", "", "take the nodes and the rule from a saved layout `FILE`")
	cmd.MarkFlagsMutuallyExclusive("mod", "hash")
	cmd.MarkFlagsMutuallyExclusive("mod", "weight")
	for _, ofHashes := range []string{"slots", "hash", "hash-tags", "mod"} {
		cmd.MarkFlagsMutuallyExclusive(ofHashes, "ranges", "from-layout")
		cmd.MarkFlagsMutuallyExclusive(ofHashes, "split")
	}
	cmd.MarkFlagsMutuallyExclusive("from-layout", "split")
	cmd.MarkFlagsMutuallyExclusive("from-layout", "weight")
}

func (b *layoutFlags) build(args []string, e engine) (layout sharding.Rebalancer, tables []shardsql.Table, err error) {
	switch {
	case (b.file == "") == (len(args) == 0):
		return nil, nil, usagef("give either the nodes, as in a=db1:5432/shop, or --nodes, or --from-layout")
	case b.file != "":
		layout, err = readAddressedLayout(b.file)
	default:
		if layout, err = b.layout(args, e); err != nil {
			err = usageError{err}
		}
	}
	if err != nil {
		return nil, nil, err
	}
	if tables, err = b.tables(e, layout); err != nil {
		return nil, nil, err
	}
	return layout, tables, requireAddresses(layout.Nodes())
}

// readAddressedLayout reads a layout whose addresses are to be saved in the topology.
func readAddressedLayout(path string) (sharding.Rebalancer, error) {
	layout, err := readLayout(path)
	if err != nil {
		return nil, err
	}
	for _, node := range layout.Nodes() {
		if _, err := parseNode("id=" + node.Addr); err != nil {
			return nil, usagef("%s: node %s: %w", name(path), name(node.ID), err)
		}
	}
	return layout, nil
}

func (b *layoutFlags) layout(args []string, e engine) (sharding.Rebalancer, error) {
	nodes, err := parseNodes(args, nil)
	if err == nil {
		err = b.weights.apply(nodes)
	}
	if err != nil {
		return nil, err
	}
	if b.ranges || len(b.splits) > 0 {
		splits := make([]string, len(b.splits))
		for i, typed := range b.splits {
			if splits[i], err = b.keyType.routed(typed, true); err != nil {
				return nil, err
			}
		}
		return sharding.NewKeyRange(nodes, splits)
	}
	options, err := hashOptions(cmp.Or(b.mod, b.hash), b.hashTags)
	switch {
	case err != nil:
		return nil, err
	case b.mod != "":
		return modulo(nodes, cmp.Or(b.slots, len(nodes)), options)
	case b.slots != 0:
		options = append(options, sharding.WithSlotCount(b.slots))
	case b.hash == "" && e.sql != nil: // naming the hash turns tags off, under which "shop {7}" would be tenant 7
		options = append(options, sharding.WithHash(sharding.CRC16))
	}
	return sharding.NewSlots(nodes, options...)
}

func hashOptions(hashName string, tags bool) (options []sharding.Option, err error) {
	if hashName != "" {
		hash, err := hashNamed(hashName)
		if err != nil {
			return nil, err
		}
		options = append(options, sharding.WithHash(hash))
	}
	if tags {
		options = append(options, sharding.WithHashTags())
	}
	return options, nil
}
