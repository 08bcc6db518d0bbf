package compat

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sharding/sharding"
)

const (
	redisSlots = 16384

	maxClusterBytes = 16 << 20
	maxClusterLine  = 1 << 20 // room for a migration marker on every slot
	maxClusterNodes = redisSlots
)

// plainText undoes what editors and terminals add.
var plainText = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n")

// ParseClusterNodes reads the reply to CLUSTER NODES, or a nodes.conf file, of
// Redis or Valkey. It returns a single-copy table of the masters, each with its
// node id as ID and ip:port as Addr, in which Locate agrees with the cluster.
// The port of a node that serves only TLS is its tls-port.
//
// A master without slots is a member, so that a rebalance can fill it, unless it
// is flagged fail or noaddr. A slot that is migrating belongs to its source.
//
// A bad line is [sharding.ErrFormat], with its number. Slots that no master
// serves are [sharding.ErrUnowned]. More than 16,384 nodes, 1 MiB in a line or
// 16 MiB in all is [sharding.ErrLimit].
func ParseClusterNodes(r io.Reader) (*sharding.Slots, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxClusterBytes+1))
	if err != nil {
		return nil, fmt.Errorf("compat: reading cluster nodes: %w", err)
	}
	if len(data) > maxClusterBytes {
		return nil, badText(sharding.ErrLimit, "cluster nodes take more than %d bytes", maxClusterBytes)
	}

	// No reply holds a zero byte, and ASCII in UTF-16 is half zeros.
	if before, _, found := bytes.Cut(data, []byte{0}); found {
		return nil, badText(sharding.ErrFormat, "line %d: the text is not UTF-8 but UTF-16 or binary; save it as UTF-8",
			1+bytes.Count(before, []byte("\n")))
	}

	c := cluster{nodeLines: map[string]int{}, slotLines: make([]int, redisSlots)}
	number := 0
	for line := range strings.Lines(plainText.Replace(string(data))) {
		if number++; len(line) > maxClusterLine {
			return nil, badText(sharding.ErrLimit, "line %d is longer than %d bytes", number, maxClusterLine)
		}
		if err := c.add(number, strings.Fields(line)); err != nil {
			return nil, badText(sharding.ErrFormat, "line %d: %v", number, err)
		}
		if len(c.nodeLines) > maxClusterNodes {
			return nil, badText(sharding.ErrLimit, "line %d: more than %d nodes", number, maxClusterNodes)
		}
	}
	slots, err := sharding.NewSlotsFrom(c.masters, c.ranges)
	if err != nil {
		return nil, fmt.Errorf("compat: masters of the cluster: %w", err)
	}
	return slots, nil
}

// A cluster is what the lines so far have said.
type cluster struct {
	masters   []sharding.Node
	ranges    []sharding.SlotRange
	nodeLines map[string]int // the line of each node id
	slotLines []int          // the line that claims each slot, or 0
}

func (c *cluster) add(line int, fields []string) error {
	// A nodes.conf ends with a line of vars.
	if len(fields) == 0 || fields[0] == "vars" || strings.HasPrefix(fields[0], "#") {
		return nil
	}
	node, err := parseClusterNode(fields)
	if err != nil {
		return err
	}
	if earlier, seen := c.nodeLines[node.ID]; seen {
		return fmt.Errorf("node %s is also on line %d", node.ID, earlier)
	}
	c.nodeLines[node.ID] = line

	if len(node.ranges) > 0 && !node.is("master") {
		return errors.New("a node that is not a master has slots")
	}
	for _, r := range node.ranges {
		for slot := r.First; slot <= r.Last; slot++ {
			if earlier := c.slotLines[slot]; earlier != 0 {
				return fmt.Errorf("slot %d is also claimed on line %d", slot, earlier)
			}
			c.slotLines[slot] = line
		}
	}
	c.ranges = append(c.ranges, node.ranges...)

	gone := node.is("fail") || node.is("noaddr")
	if len(node.ranges) > 0 || node.is("master") && !gone {
		c.masters = append(c.masters, node.Node)
	}
	return nil
}

func badText(sentinel error, format string, args ...any) error {
	return fmt.Errorf("compat: %w: %s", sentinel, fmt.Sprintf(format, args...))
}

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
