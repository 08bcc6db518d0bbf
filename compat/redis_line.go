package compat

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sharding/sharding"
)

// clusterFields are the fields that come before a node's slots. Checking those
// that we do not use is what catches a line whose fields have shifted.
var clusterFields = [...]struct {
	name string
	form *regexp.Regexp
}{
	{"a node id of 40 lower-case letters and digits", regexp.MustCompile(`^[0-9a-z]{40}$`)},
	{"an address", clusterAddress},
	{"a list of flags", regexp.MustCompile(`^[a-z][a-z?_,-]*$`)},
	{"a master's id or -", regexp.MustCompile(`^(-|[0-9a-z]{40})$`)},
	{"a ping time", decimal},
	{"a pong time", decimal},
	{"an epoch", decimal},
	{"a link state", regexp.MustCompile(`^(dis)?connected$`)},
}

var (
	decimal = regexp.MustCompile(`^\d+$`)
	// ip:port@busport,hostname,name=value. An IPv6 address comes without brackets.
	clusterAddress  = regexp.MustCompile(`^\[?([\w.:%-]*)\]?:(\d+)(?:@\d+)?(?:,.*)?$`)
	tlsPort         = regexp.MustCompile(`,tls-port=(\d+)`)
	migrationMarker = regexp.MustCompile(`^\[\d+-[<>]-[0-9a-z]{40}\]$`)
)

// A clusterNode is one line of CLUSTER NODES.
type clusterNode struct {
	sharding.Node
	flags  []string
	ranges []sharding.SlotRange
}

func (n *clusterNode) is(flag string) bool { return slices.Contains(n.flags, flag) }

func parseClusterNode(fields []string) (*clusterNode, error) {
	for i, field := range clusterFields {
		if i == len(fields) {
			return nil, fmt.Errorf("it ends after %d fields, where %s is due", i, field.name)
		}
		if !field.form.MatchString(fields[i]) {
			return nil, fmt.Errorf("%.60q is not %s", fields[i], field.name)
		}
	}
	addr, err := parseClusterAddress(fields[1])
	if err != nil {
		return nil, err
	}
	node := &clusterNode{
		Node:  sharding.Node{ID: strings.Clone(fields[0]), Addr: addr}, // a substring would keep the whole text alive
		flags: strings.Split(fields[2], ","),
	}
	owners := []string{node.ID}
	for _, entry := range fields[len(clusterFields):] {
		if migrationMarker.MatchString(entry) {
			continue
		}
		first, last, err := parseSlots(entry)
		if err != nil {
			return nil, err
		}
		node.ranges = append(node.ranges, sharding.SlotRange{First: first, Last: last, Owners: owners})
	}
	return node, nil
}

// parseClusterAddress returns the address to dial, which is empty for the ":0"
// of a node whose address is lost. The field must match clusterAddress.
func parseClusterAddress(field string) (string, error) {
	match := clusterAddress.FindStringSubmatch(field)
	ip, digits := match[1], match[2]
	if tls := tlsPort.FindStringSubmatch(field); digits == "0" && tls != nil {
		digits = tls[1]
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", fmt.Errorf("%.60q is not a port", digits)
	}
	if ip == "" && port == 0 {
		return "", nil
	}
	return net.JoinHostPort(ip, digits), nil
}

// parseSlots reads N or N-M.
func parseSlots(entry string) (int, int, error) {
	from, to, isRange := strings.Cut(entry, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	if firstErr != nil || lastErr != nil || first > last || last >= redisSlots {
		return 0, 0, fmt.Errorf("%.60q is not a slot or an ascending range of slots from 0 to %d", entry, redisSlots-1)
	}
	return int(first), int(last), nil
}
