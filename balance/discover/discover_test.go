package discover_test

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/balance/discover"
	"github.com/sharding/sharding/topology"
)

// Record types and response codes of RFC 1035, 2782 and 3596.
const (
	typeA, typeAAAA, typeSRV  = 1, 28, 33
	serverFailure, noSuchName = 2, 3
)

type record struct {
	kind uint16
	data []byte
}

func address(text string) record {
	addr := netip.MustParseAddr(text)
	if addr.Is4() {
		return record{typeA, addr.AsSlice()}
	}
	return record{typeAAAA, addr.AsSlice()}
}

func words(to []byte, values ...uint16) []byte {
	for _, v := range values {
		to = binary.BigEndian.AppendUint16(to, v)
	}
	return to
}

func service(priority, weight uint16, target string) record {
	data := words(nil, priority, weight, 8080)
	for label := range strings.FieldsFuncSeq(target, func(r rune) bool { return r == '.' }) {
		data = append(append(data, byte(len(label))), label...)
	}
	return record{typeSRV, append(data, 0)}
}

// A zone is the answer to a question about any name.
type zone struct {
	code    uint16
	records []record
}

func (z *zone) answer(query []byte) []byte {
	const header, recursiveAnswer, nameInQuestion = 12, 0x8180, 0xc00c
	question := query[header : header+slices.Index(query[header:], 0)+5]
	kind := binary.BigEndian.Uint16(question[len(question)-4:])
	records := slices.DeleteFunc(slices.Clone(z.records), func(r record) bool { return r.kind != kind })
	reply := append(words(slices.Clone(query[:2]), recursiveAnswer|z.code, 1, uint16(len(records)), 0, 0), question...)
	for _, r := range records {
		reply = append(words(reply, nameInQuestion, kind, 1, 0, 5, uint16(len(r.data))), r.data...)
	}
	return reply
}

// A server is a name server on loopback, with a config that asks no other.
type server struct {
	zone atomic.Pointer[zone]
	cfg  discover.DNSConfig
}

func startServer(t *testing.T, records ...record) *server {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	s := &server{cfg: discover.DNSConfig{Interval: 5 * time.Millisecond, Resolver: &net.Resolver{
		PreferGo: true,
		Dial: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("udp", conn.LocalAddr().String())
		},
	}}}
	s.zone.Store(&zone{records: records})
	go func() {
		query := make([]byte, 1500)
		for {
			n, client, err := conn.ReadFrom(query)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(s.zone.Load().answer(query[:n]), client)
		}
	}()
	return s
}

func follow(t *testing.T, source balance.Source, cfg balance.PoolConfig) *balance.Pool {
	pool, err := balance.Follow(t.Context(), source, cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func nodesOf(pool *balance.Pool) (nodes []sharding.Node) {
	for _, s := range pool.Status() {
		nodes = append(nodes, s.Node)
	}
	return nodes
}

func at(addrs ...string) (nodes []sharding.Node) {
	for _, addr := range addrs {
		nodes = append(nodes, sharding.Node{ID: addr, Addr: addr})
	}
	return nodes
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, time.Millisecond)
}

func TestAddressesComeAndGo(t *testing.T) {
	s := startServer(t, address("127.0.0.3"), address("127.0.0.2"), address("127.0.0.3"), address("::1"))
	var failures atomic.Int64
	pool := follow(t, discover.DNS("thumbs.test.:80", s.cfg), balance.PoolConfig{
		Layout: func(nodes []sharding.Node) (sharding.Partitioner, error) { return sharding.NewJump(nodes) },
		OnEvent: func(e balance.Event) {
			if e.Kind == balance.EventLookupFailed {
				failures.Add(1)
			}
		},
	})
	require.Equal(t, at("127.0.0.2:80", "127.0.0.3:80"), nodesOf(pool))

	for _, code := range []uint16{serverFailure, noSuchName, 0} {
		s.zone.Store(&zone{code: code})
		before := failures.Load()
		eventually(t, func() bool { return failures.Load() > before+1 })
		require.Equal(t, at("127.0.0.2:80", "127.0.0.3:80"), nodesOf(pool))
	}
	s.zone.Store(&zone{records: []record{address("::1")}})
	eventually(t, func() bool { return slices.Equal(at("[::1]:80"), nodesOf(pool)) })
}

func TestServiceRecords(t *testing.T) {
	s := startServer(t, service(1, 50, "B.test."), service(2, 50, "spare.test."), service(1, 50, "a.test."))
	pool := follow(t, discover.SRV("_http._tcp.thumbs.test.", s.cfg), balance.PoolConfig{})
	want := at("a.test:8080", "b.test:8080", "c.test:8080")
	require.Equal(t, want[:2], nodesOf(pool))

	// Kubernetes shares 100 among the pods, which must not move their keys.
	s.zone.Store(&zone{records: []record{service(0, 33, "a.test."), service(0, 33, "b.test."), service(0, 33, "c.test.")}})
	eventually(t, func() bool { return slices.Equal(want, nodesOf(pool)) })

	s.zone.Store(&zone{records: []record{service(0, 60, "a.test."), service(0, 30, "b.test."), service(0, 0, "c.test.")}})
	want[1].Weight, want[2].Weight = 0.5, 0.001
	eventually(t, func() bool { return slices.Equal(want, nodesOf(pool)) })
}

func TestAFirstLookupThatFailsSaysWhy(t *testing.T) {
	cfg := startServer(t, service(0, 0, ".")).cfg
	for want, source := range map[string]balance.Source{
		"no such host":           discover.DNS("thumbs.test.:80", cfg),
		`not "thumbs.test."`:     discover.DNS("thumbs.test.", cfg),
		`not "http://thumbs"`:    discover.DNS("http://thumbs", cfg),
		"no nodes":               discover.SRV("thumbs.test.", cfg),
		"Interval is -1ns":       discover.SRV("thumbs.test.", discover.DNSConfig{Interval: -1, Resolver: cfg.Resolver}),
		"follower needs a store": discover.Topology(nil),
	} {
		_, err := balance.Follow(t.Context(), source, balance.PoolConfig{})
		assert.ErrorContains(t, err, want)
	}
}

func TestAPoolPlacesKeysAsItsTopologyDoes(t *testing.T) {
	store := topology.NewMemory()
	first, err := sharding.NewSlots(sharding.Nodes("a", "b"))
	require.NoError(t, err)
	require.NoError(t, store.CompareAndSwap(t.Context(), topology.Document{Version: 1, Layout: first}))
	pool := follow(t, discover.Topology(store), balance.PoolConfig{})

	plan, err := first.Rebalance(sharding.Nodes("a", "b", "c"))
	require.NoError(t, err)
	require.NoError(t, store.CompareAndSwap(t.Context(), topology.Document{Version: 2, Layout: plan.To}))
	eventually(t, func() bool { return len(pool.Status()) == 3 })
	for i := range 200 {
		key := strconv.Itoa(i)
		require.NoError(t, pool.Do(t.Context(), key, func(node sharding.Node) error {
			assert.Equal(t, plan.To.Locate(key), node.ID)
			return nil
		}))
	}
}
