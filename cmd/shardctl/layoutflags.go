package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/shardsql"
)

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
