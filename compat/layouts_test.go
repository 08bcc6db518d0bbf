package compat_test

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/compat"
)

type constructor func([]sharding.Node) (sharding.Partitioner, error)

var constructors = map[string]constructor{
	"Ketama":      func(n []sharding.Node) (sharding.Partitioner, error) { return compat.NewKetama(n) },
	"Nginx":       func(n []sharding.Node) (sharding.Partitioner, error) { return compat.NewNginx(n) },
	"GoRedisRing": func(n []sharding.Node) (sharding.Partitioner, error) { return compat.NewGoRedisRing(n) },
	"Func":        func(n []sharding.Node) (sharding.Partitioner, error) { return compat.NewFunc(n, compat.Akka) },
	"Cassandra": func(n []sharding.Node) (sharding.Partitioner, error) {
		tokens := map[string][]int64{}
		for _, node := range n {
			tokens[node.ID] = []int64{compat.CassandraToken(node.ID)}
		}
		return compat.NewCassandra(n, tokens)
	},
}

func servers(count int) []sharding.Node {
	nodes := make([]sharding.Node, count)
	for i := range nodes {
		nodes[i] = sharding.Node{ID: strconv.Itoa(i), Addr: fmt.Sprintf("cache%d.example.com:11211", i)}
	}
	return nodes
}

func build(t *testing.T, name string, nodes []sharding.Node) sharding.Partitioner {
	t.Helper()
	layout, err := constructors[name](nodes)
	require.NoError(t, err, name)
	return layout
}

func TestKetamaVectors(t *testing.T) {
	pools := map[string][]sharding.Node{}
	for _, r := range readRows(t, "ketama-pools.tsv") {
		node := sharding.Node{ID: r["index"], Addr: r["host"] + ":" + r["port"], Weight: float64(atoi(t, r["weight"]))}
		pools[r["pool"]] = append(pools[r["pool"]], node)
	}
	checkPools(t, "Ketama", pools, "ketama-libmemcached.tsv", "weighted:")
}

func TestNginxVectors(t *testing.T) {
	pools := map[string][]sharding.Node{}
	for _, r := range readRows(t, "nginx-upstreams.tsv") {
		if r["down"] == "0" {
			node := sharding.Node{ID: r["index"], Addr: r["server"], Weight: float64(atoi(t, r["weight"]))}
			pools[r["upstream"]] = append(pools[r["upstream"]], node)
		}
	}
	checkPools(t, "Nginx", pools, "nginx.tsv", "consistent:")
}

func checkPools(t *testing.T, name string, pools map[string][]sharding.Node, file, prefix string) {
	t.Helper()
	layouts := map[string]sharding.Partitioner{}
	for pool, nodes := range pools {
		layouts[pool] = build(t, name, nodes)
	}
	checkColumns(t, file, prefix, func(key, pool string) string { return layouts[pool].Locate(key) })
}

func TestSpellingsOfOneAddressHaveTheSamePoints(t *testing.T) {
	for name, addrs := range map[string][2]string{
		"Ketama": {"[2001:db8::1]:11211", "[2001:db8::1]:011211"},
		"Nginx":  {"unix:app.sock", "UNIX:app.sock"},
	} {
		_, err := constructors[name]([]sharding.Node{{ID: "a", Addr: addrs[0]}, {ID: "b", Addr: addrs[1]}})
		assert.ErrorIs(t, err, sharding.ErrDuplicateNode, name)
	}
}

func TestGoRedisRingVectors(t *testing.T) {
	checkColumns(t, "go-redis.tsv", "shards_", func(key, count string) string {
		return build(t, "GoRedisRing", servers(atoi(t, count))).Locate(key)
	})
}

func TestFuncTakesTheFloorModulusOfAnyIndex(t *testing.T) {
	for index, want := range map[int]string{0: "a", 2: "c", 3: "a", -1: "c", -3: "a", math.MinInt: "b", math.MaxInt: "b"} {
		layout, err := compat.NewFunc(sharding.Nodes("a", "b", "c"), func(string, int) int { return index })
		require.NoError(t, err)
		assert.Equal(t, want, layout.Locate("key"), "index %d", index)
	}
	assert.Equal(t, "352", build(t, "Func", servers(1000)).Locate("polygenelubricants"), "Akka's shard -648")

	_, err := compat.NewFunc(servers(1), nil)
	assert.ErrorIs(t, err, compat.ErrInvalid)
}

func TestLayoutsTakeAnyKeyWithoutAllocating(t *testing.T) {
	for name := range constructors {
		layout := build(t, name, servers(3))
		for _, key := range awkwardKeys {
			var owner string
			assert.Zero(t, testing.AllocsPerRun(2, func() { owner = layout.Locate(key) }), name)
			assert.Contains(t, []string{"0", "1", "2"}, owner, name)
		}
	}
}

func TestLayoutsDoNotShareTheirNodes(t *testing.T) {
	for name := range constructors {
		nodes := servers(3)
		layout := build(t, name, nodes)
		clear(nodes)
		clear(layout.Nodes())
		assert.Equal(t, servers(3), layout.Nodes(), name)
	}
}

func TestLayoutsTakeTenThousandNodes(t *testing.T) {
	for name := range constructors {
		assert.Less(t, atoi(t, build(t, name, servers(10_000)).Locate("key")), 10_000, name)
	}
}

func TestBadNodesAreRefusedByName(t *testing.T) {
	with := func(node sharding.Node) []sharding.Node { return append(servers(2), node) }
	weight := func(w float64) []sharding.Node { return with(sharding.Node{ID: "x", Addr: "x:1", Weight: w}) }
	addr := func(addr string) []sharding.Node { return with(sharding.Node{ID: "x", Addr: addr}) }
	ketama, nginx, rings := []string{"Ketama"}, []string{"Nginx"}, []string{"Ketama", "Nginx"}

	for _, c := range []struct {
		only    []string // nil for every layout
		nodes   []sharding.Node
		want    error
		message string
	}{
		{nil, nil, sharding.ErrNoNodes, "compat: "},
		{nil, servers(65536), sharding.ErrLimit, "65536"},
		{nil, with(sharding.Node{Addr: "x:1"}), sharding.ErrInvalidNode, "node 2"},
		{nil, with(sharding.Node{ID: "1", Addr: "x:1"}), sharding.ErrDuplicateNode, `"1"`},
		{nil, weight(math.NaN()), sharding.ErrInvalidWeight, "NaN"},
		{nil, weight(math.Inf(1)), sharding.ErrInvalidWeight, "+Inf"},
		{nil, weight(-1), sharding.ErrInvalidWeight, "-1"},
		{nil, weight(1.5), sharding.ErrInvalidWeight, "1.5"},
		{nil, weight(1 << 32), sharding.ErrInvalidWeight, `"x"`},
		{[]string{"Func", "GoRedisRing", "Cassandra"}, weight(2), sharding.ErrInvalidWeight, "no weights"},
		{nginx, weight(99_999), sharding.ErrLimit, "100001"},
		{rings, addr(""), sharding.ErrInvalidNode, `Addr ""`},
		{rings, addr("cache0.example.com:11211"), sharding.ErrDuplicateNode, `"0" and "x"`},
		{rings, addr("x:1 weight=2"), sharding.ErrInvalidNode, "x:1 weight=2"},
		{rings, addr(" x:1"), sharding.ErrInvalidNode, `" x:1"`},
		{nginx, addr("x:1;"), sharding.ErrInvalidNode, "x:1;"},
		{ketama, addr("x"), sharding.ErrInvalidNode, "host:port"},
		{ketama, addr(":1"), sharding.ErrInvalidNode, `":1"`},
		{ketama, addr("x:0"), sharding.ErrInvalidNode, "x:0"},
		{ketama, addr("x:65536"), sharding.ErrInvalidNode, "x:65536"},
	} {
		for name, construct := range constructors {
			if c.only == nil || slices.Contains(c.only, name) {
				_, err := construct(c.nodes)
				require.ErrorIs(t, err, compat.ErrInvalid)
				require.ErrorIs(t, err, c.want, "%s: %s", name, c.message)
				assert.ErrorContains(t, err, c.message, name)
			}
		}
	}
}
