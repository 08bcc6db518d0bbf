package compat

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"slices"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/hashing"
	"github.com/sharding/sharding/internal/ring"
)

const (
	nginxPointsPerWeight = 160
	nginxMaxTotalWeight  = 100_000
)

// Nginx is the ring of an nginx upstream with `hash KEY consistent`.
type Nginx struct {
	nodes members
	ring  *ring.Ring[uint32]
}

// NewNginx returns the ring of these servers. Each Addr is exactly as its server
// directive has it: "10.0.0.1" and "10.0.0.1:80" have different points. Weights
// are whole numbers that add up to at most 100,000. Leave out the servers that
// are marked down.
func NewNginx(nodes []sharding.Node) (*Nginx, error) {
	members, err := newMembers(nodes, math.MaxUint32)
	if err != nil {
		return nil, err
	}
	total := members.totalWeight()
	if total > nginxMaxTotalWeight {
		return nil, invalid(sharding.ErrLimit, "weights add up to %d, at most %d", total, nginxMaxTotalWeight)
	}
	labels, err := members.labels(nginxLabel)
	if err != nil {
		return nil, err
	}
	tokens := make([][]uint32, len(labels))
	var previous [4]byte
	for node, label := range labels {
		base, token := crc32.ChecksumIEEE(hashing.Bytes(label)), uint32(0)
		for range nginxPointsPerWeight * members.weight(node) {
			binary.LittleEndian.PutUint32(previous[:], token)
			token = crc32.Update(base, crc32.IEEETable, previous[:])
			tokens[node] = append(tokens[node], token)
		}
	}
	return &Nginx{nodes: members, ring: ring.New(nginxPointsPerWeight*int(total), slices.All(tokens))}, nil
}

// Locate returns the ID of the key's owner. The empty key has one here, though
// nginx sends it round robin.
func (n *Nginx) Locate(key string) string {
	return n.nodes[n.ring.Owner(crc32.ChecksumIEEE(hashing.Bytes(key)))].ID
}

// Nodes returns the nodes in the order given.
func (n *Nginx) Nodes() []sharding.Node { return slices.Clone(n.nodes) }

// nginxLabel returns the host, a zero byte and the port, which may be empty.
func nginxLabel(addr string) (string, error) {
	const unix = "unix:"
	if len(addr) >= len(unix) && strings.EqualFold(addr[:len(unix)], unix) {
		return addr[len(unix):] + "\x00", nil
	}
	if addr == "" || strings.ContainsAny(addr, whiteSpace+";") {
		return "", errors.New("want the address alone from a server directive")
	}
	if host, found := strings.CutSuffix(strings.TrimRight(addr, "0123456789"), ":"); found {
		return host + "\x00" + addr[len(host)+1:], nil
	}
	return addr + "\x00", nil
}
