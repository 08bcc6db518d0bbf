package main

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sharding/sharding"
)

const (
	maxNodes     = 10_000
	maxGenerated = 50_000_000
)

var groupedDigits = regexp.MustCompile(`^\s*\d{1,2}[,.]\d{3}\s*$`)

// parseNodes reads a count, which stands for node1, node2 and so on, or a list of IDs.
func parseNodes(text string) ([]sharding.Node, error) {
	if groupedDigits.MatchString(text) {
		return nil, fmt.Errorf("%q could be a count or a list: write a count in digits alone, or end a list with a comma", text)
	}
	count, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return sharding.Nodes(fields(text, ",")...), nil
	}
	if count < 1 || count > maxNodes {
		return nil, fmt.Errorf("%d nodes, outside 1 to %d", count, maxNodes)
	}
	return sharding.Nodes(numbered("node", count)...), nil
}

// describeNodes says how text was read. Quoting keeps control characters out of the chart.
func describeNodes(text string, nodes []sharding.Node) string {
	if _, err := strconv.Atoi(strings.TrimSpace(text)); err == nil {
		return strconv.Itoa(len(nodes))
	}
	return fmt.Sprintf("%d (named %q)", len(nodes), text)
}

// loadKeys reads the file at path, or generates count keys if there is none.
func loadKeys(path string, count int) ([]string, error) {
	if path == "" {
		if count < 1 || count > maxGenerated {
			return nil, fmt.Errorf("-count: %d keys, outside 1 to %d", count, maxGenerated)
		}
		return numbered("user:", count), nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, fmt.Errorf("%s is not UTF-8 text: save it as UTF-8", path)
	}
	keys := fields(strings.TrimPrefix(string(data), "\ufeff"), "\r\n")
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s holds no keys", path)
	}
	return keys, nil
}

// fields splits text at any of the separators, and drops space and empty fields.
func fields(text, separators string) []string {
	var found []string
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		if field = strings.TrimSpace(field); field != "" {
			found = append(found, field)
		}
	}
	return found
}

func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i+1)
	}
	return names
}
