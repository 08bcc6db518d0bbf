package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sharding/sharding"
)

const maxNodes = 10_000

var groupedDigits = regexp.MustCompile(`^\s*\d{1,2}[,.]\d{3}\s*$`)

// parseNodes reads a count, which stands for node1, node2 and so on, or a list of IDs.
func parseNodes(text string) ([]sharding.Node, error) {
	if groupedDigits.MatchString(text) {
		return nil, fmt.Errorf("%q could be a count or a list: write a count in digits alone, or end a list with a comma", text)
	}
	count, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		// A layout checks the IDs now, before a long file is read.
		nodes := sharding.Nodes(commaList(text)...)
		_, err := sharding.NewHashMod(nodes)
		return nodes, err
	}
	if count < 1 || count > maxNodes {
		return nil, fmt.Errorf("%d nodes, outside 1 to %d", count, maxNodes)
	}
	nodes := make([]sharding.Node, count)
	for i := range nodes {
		nodes[i].ID = "node" + strconv.Itoa(i+1)
	}
	return nodes, nil
}

// describeNodes says how text was read. Quoting keeps control characters out of the chart.
func describeNodes(text string, nodes []sharding.Node) string {
	if _, err := strconv.Atoi(strings.TrimSpace(text)); err == nil || text == "" {
		return strconv.Itoa(len(nodes))
	}
	return fmt.Sprintf("%d (named %s)", len(nodes), brief(text, 40))
}

func commaList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// oneMore returns nodes and a new one.
func oneMore(nodes []sharding.Node) []sharding.Node {
	for i := len(nodes) + 1; ; i++ {
		if joiner := (sharding.Node{ID: "node" + strconv.Itoa(i)}); !slices.Contains(nodes, joiner) {
			return append(slices.Clone(nodes), joiner)
		}
	}
}
