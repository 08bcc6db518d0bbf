package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/keys"
)

// parseNode reads ID=ADDR, or ID alone.
func parseNode(arg string) (sharding.Node, error) {
	id, addr, _ := strings.Cut(strings.TrimSpace(arg), "=")
	odd := func(r rune) bool { return r == ' ' || r == utf8.RuneError || !unicode.IsPrint(r) }
	switch {
	case strings.Contains(arg, "://") || strings.ContainsAny(arg, "@?#") || strings.Contains(addr, "="): // not shown, as it may be a password
		return sharding.Node{}, usagef("a node is ID=HOST:PORT/DATABASE, and is saved for all to read; the scheme, user, password and options go in --dsn")
	case id == "" || strings.ContainsFunc(id+addr, odd) || strings.Contains(id, ",") || strings.HasSuffix(addr, ","):
		return sharding.Node{}, usagef("%s is not ID=ADDR: give each node as an argument of its own, without spaces, commas or control characters", name(arg))
	}
	return sharding.Node{ID: id, Addr: addr}, nil
}

// parseNodes reads nodes that are among the members, or are to join them.
func parseNodes(args []string, members []sharding.Node) ([]sharding.Node, error) {
	byID, byAddr := map[string]sharding.Node{}, map[string]string{}
	for _, member := range members {
		byID[member.ID], byAddr[member.Addr] = member, member.ID
	}
	var nodes []sharding.Node
	given := map[string]bool{}
	for _, arg := range args {
		node, err := parseNode(arg)
		member, known := byID[node.ID]
		switch {
		case err != nil:
			return nil, err
		case given[node.ID]:
			return nil, usagef("node %s is given twice", name(node.ID))
		case known && node.Addr != "" && node.Addr != member.Addr:
			return nil, usagef("node %s is at %s; shardctl readdress changes that", name(node.ID), address(member))
		case known:
			node = member
		case node.Addr != "" && byAddr[node.Addr] != "":
			return nil, usagef("nodes %s and %s have one address", name(byAddr[node.Addr]), name(node.ID))
		}
		nodes, given[node.ID], byAddr[node.Addr] = append(nodes, node), true, node.ID
	}
	return nodes, nil
}

func requireAddresses(nodes []sharding.Node) error {
	for _, node := range nodes {
		if node.Addr == "" {
			return usagef("node %s needs an address: write ID=ADDR, as in b=db2:5432/shop", name(node.ID))
		}
	}
	return nil
}

// address is a node's, as it may be shown. A program may have saved a whole DSN there.
func address(node sharding.Node) string {
	if node.Addr == "" {
		return "-"
	}
	return name(redact(node.Addr))
}

func indexOf(nodes []sharding.Node, id string) int {
	return slices.IndexFunc(nodes, func(n sharding.Node) bool { return n.ID == id })
}

func findNode(nodes []sharding.Node, id string) (sharding.Node, error) {
	if i := indexOf(nodes, id); i >= 0 {
		return nodes[i], nil
	}
	return sharding.Node{}, fmt.Errorf("%w: %s", sharding.ErrUnknownNode, name(id))
}

// weights are the values of --weight.
type weights []string

func (w *weights) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar((*[]string)(w), "weight", nil, "a node's capacity relative to 1, as `ID=WEIGHT`")
}

func (w weights) apply(nodes []sharding.Node) error {
	for _, arg := range w {
		id, text, _ := strings.Cut(arg, "=")
		weight, err := strconv.ParseFloat(text, 64)
		i := indexOf(nodes, id)
		if err != nil || !(weight > 0) || i < 0 {
			return usagef("--weight %s is not a node's ID and a positive number, as in b=1.5", name(arg))
		}
		nodes[i].Weight = weight
	}
	return nil
}

// A keyType says how a typed key becomes one that sorts. It is "" if it was not given.
type keyType string

func (k *keyType) register(cmd *cobra.Command) {
	cmd.Flags().Var(k, "key-type", "what the keys of key ranges are: int, time or text")
}

func (k *keyType) String() string { return string(*k) }
func (*keyType) Type() string     { return "TYPE" }

func (k *keyType) Set(text string) error {
	if *k = keyType(text); text != "text" && !k.ordered() {
		return errors.New("it must be int, time or text")
	}
	return nil
}

func (k keyType) ordered() bool { return k == "int" || k == "time" }

// routed returns the key that the application routes by. Where the keys of ranges
// could be numbers or text, a guess would name the wrong node.
func (k keyType) routed(typed string, ranged bool) (string, error) {
	sortable := map[keyType]string{}
	if n, err := strconv.ParseInt(typed, 10, 64); err == nil {
		sortable["int"] = keys.IntText(n)
	}
	for _, form := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if t, err := time.Parse(form, typed); err == nil {
			sortable["time"] = keys.TimeText(t)
		}
	}
	for kind, key := range sortable {
		if kind == k && ranged {
			return key, nil
		} else if k == "" && ranged && key != typed {
			return "", usagef("%s sorts one way as text and another as %s: give --key-type %[2]s or --key-type text", name(typed), kind)
		}
	}
	switch {
	case k.ordered() && !ranged:
		return "", usagef("--key-type %s is for key ranges, and this layout hashes its keys", k)
	case k.ordered():
		return "", usagef("%s is not of --key-type %s, as %s is", name(typed), k, map[keyType]string{"int": "-42", "time": "2026-03-01T12:00:00Z"}[k])
	}
	return typed, nil
}

// A byteRate is a flag such as 50MB.
type byteRate float64

func (r *byteRate) String() string { return strconv.FormatFloat(float64(*r), 'f', -1, 64) }
func (*byteRate) Type() string     { return "SIZE" }

func (r *byteRate) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	if err != nil || strings.Contains(text, ",") { // 1,5MB would be read as 15
		return errors.New("write it as in 50MB or 1.5GiB")
	}
	*r = byteRate(bytes)
	return nil
}

// parseShare reads 0.1 or 10%.
func parseShare(text string) (float64, error) {
	digits, percent := strings.CutSuffix(text, "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if percent {
		share /= 100
	}
	if err != nil || math.IsNaN(share) || share <= 0 || share > 1 {
		return 0, usagef("%s is not a share of the data, such as 10%% or 0.1", name(text))
	}
	return share, nil
}

const maxFileSize = 64 << 20

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, then(err, "Check the file's name.")
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(data) > maxFileSize {
		err = fmt.Errorf("%s is larger than %s", name(path), size(maxFileSize))
	}
	return data, then(err, "Check that it is the right file.")
}

func readLayout(path string) (sharding.Rebalancer, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	layout, err := sharding.Unmarshal(data)
	if err != nil {
		return nil, then(fmt.Errorf("%s: %w", name(path), err), "Correct the file. If it is a whole topology, give it as --topology.")
	}
	return layout, nil
}
