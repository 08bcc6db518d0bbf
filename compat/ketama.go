package compat

import (
	"crypto/md5"
	"encoding/binary"
	"errors"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/hashing"
	"github.com/sharding/sharding/internal/ring"
)

const (
	memcachedPort         = 11211
	ketamaPointsPerServer = 160
	ketamaPointsPerDigest = md5.Size / 4
)

// Ketama is the ring of libmemcached with MEMCACHED_BEHAVIOR_KETAMA_WEIGHTED.
type Ketama struct {
	nodes members
	ring  *ring.Ring[uint32]
}

// NewKetama returns the ring of these servers. Each Addr is host:port, with the
// host spelled as the other clients spell it, for it is hashed and never
// resolved. Weights are whole numbers below 2³². Where two servers have the same
// point, the earlier one wins.
func NewKetama(nodes []sharding.Node) (*Ketama, error) {
	members, err := newMembers(nodes, math.MaxUint32)
	if err != nil {
		return nil, err
	}
	labels, err := members.labels(ketamaLabel)
	if err != nil {
		return nil, err
	}
	tokens, count := make([][]uint32, len(members)), 0
	total := members.totalWeight()
	for node, label := range labels {
		prefix := []byte(label + "-")
		for i := range ketamaDigests(members.weight(node), total, len(members)) {
			digest := md5.Sum(strconv.AppendInt(prefix, i, 10))
			for word := range slices.Chunk(digest[:], 4) {
				tokens[node] = append(tokens[node], binary.LittleEndian.Uint32(word))
				count++
			}
		}
	}
	return &Ketama{nodes: members, ring: ring.New(count, slices.All(tokens))}, nil
}

// Locate returns the ID of the key's owner.
func (k *Ketama) Locate(key string) string {
	digest := md5.Sum(hashing.Bytes(key))
	return k.nodes[k.ring.Owner(binary.LittleEndian.Uint32(digest[:]))].ID
}

// Nodes returns the nodes in the order given.
func (k *Ketama) Nodes() []sharding.Node { return slices.Clone(k.nodes) }

func ketamaLabel(addr string) (string, error) {
	host, digits, splitErr := net.SplitHostPort(addr)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	switch {
	case splitErr != nil || portErr != nil || host == "" || strings.ContainsAny(host, whiteSpace) || port == 0:
		return "", errors.New("want host:port")
	case port == memcachedPort:
		return host, nil
	default:
		return host + ":" + strconv.FormatUint(port, 10), nil
	}
}

// ketamaDigests repeats libmemcached's rounding, which leaves each of 25 equal
// servers 39 digests and not 40. The conversions keep the compiler from fusing
// or widening any step.
func ketamaDigests(weight, totalWeight uint64, servers int) int64 {
	share := float32(float32(weight) / float32(totalWeight))
	digests := float32(float32(share*ketamaPointsPerServer) / ketamaPointsPerDigest)
	return int64(float32(digests * float32(servers)))
}
