package main

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/secret"
	"github.com/sharding/sharding/internal/textfile"
)

// acceptNodeFile lets a command take its arguments, which are nodes, from a file.
func (a *app) acceptNodeFile(cmd *cobra.Command) {
	path := cmd.Flags().String("nodes", "", "take the nodes from a `FILE`, one on each line")
	check, run := cmd.Args, cmd.RunE
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case !cmd.Flags().Changed("nodes"):
			return check(cmd, args)
		case len(args) > 0: // their order would be a guess
			return usagef("give the nodes as arguments or with --nodes, not both")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if cmd.Flags().Changed("nodes") {
			if a.listHeader, args, err = readNodes(*path); err != nil {
				return err
			}
		}
		return run(cmd, args)
	}
}

// columnNames matches the header that a spreadsheet or a query puts over a list of nodes.
var columnNames = regexp.MustCompile(`(?i)^"?(?:nodes?|shards?|(?:(?:node|shard)[ _]?)?(?:ids?|names?))"?(?:\s*[=,;\t]\s*"?addr(?:ess)?"?)?$`)

// readNodes returns the lines of a file, but for empty ones, comments and a header.
func readNodes(path string) (header string, args []string, err error) {
	text, err := readText(path)
	if err != nil {
		return "", nil, err
	}
	unix, _ := io.ReadAll(textfile.UnixLines(strings.NewReader(text))) // a string cannot fail
	for i, line := range strings.Split(string(unix), "\n") {
		switch line = strings.TrimSpace(line); {
		case line == "" || line[0] == '#':
		case header == "" && args == nil && columnNames.MatchString(line):
			header = line
		default:
			if _, err := parseNode(line); err != nil {
				return "", nil, usagef("%s, line %d: %w", name(path), i+1, err)
			}
			args = append(args, line)
		}
	}
	if len(args) == 0 {
		return "", nil, usagef("%s lists no node", name(path))
	}
	return header, args, nil
}

// parseNode reads ID=ADDR, or ID alone.
func parseNode(arg string) (sharding.Node, error) {
	id, addr, _ := strings.Cut(strings.TrimSpace(arg), "=")
	_, database, _ := strings.Cut(addr, "/")
	odd := func(r rune) bool { return strings.ContainsRune(" \"'`;\ufffd", r) || !unicode.IsPrint(r) }
	switch {
	case secret.In(arg) || strings.Contains(arg, "://") || strings.ContainsAny(arg, "@?#") || strings.Contains(addr, "="): // not shown, as it may be a password
		return sharding.Node{}, usagef("a node is ID=HOST:PORT/DATABASE, and is saved for all to read; the scheme, user, password and options go in --dsn")
	case id == "" || strings.ContainsFunc(id+addr, odd) || strings.Contains(id, ",") || strings.HasSuffix(addr, ",") || strings.Contains(database, ","):
		return sharding.Node{}, usagef("%s is not ID=ADDR: give each node by itself, without spaces, quotes, commas, semicolons or control characters", name(arg))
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
	return name(secret.RedactAddress(node.Addr))
}

// compareIDs puts s2 before s10.
func compareIDs(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(cmp.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)), len(a)-len(b), cmp.Compare(a, b))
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
