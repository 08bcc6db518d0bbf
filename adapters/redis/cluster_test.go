package redis_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// A test waits this long for a condition, looking this often.
const patience, tick = time.Minute, 10 * time.Millisecond

// A cluster is a topology and its nodes, by ID.
type cluster struct {
	t     *testing.T
	topo  topology.Store
	nodes map[string]*node
}

// newCluster names the nodes a, b and so on, and fences them for a first layout.
func newCluster(t *testing.T, first sharding.Rebalancer, nodes ...*node) *cluster {
	t.Helper()
	c := &cluster{t: t, topo: topology.NewMemory(), nodes: map[string]*node{}}
	for i, n := range nodes {
		c.nodes[string(rune('a'+i))] = n
	}
	if first != nil {
		require.NoError(t, c.mover(migrate.Config{}).InitLayout(t.Context(), first))
	}
	return c
}

func (c *cluster) open(n sharding.Node) (*redis.Store, error) { return c.nodes[n.ID].Store, nil }

func (c *cluster) mover(cfg migrate.Config) *migrate.Mover {
	c.t.Helper()
	cfg.FreezeTimeout = patience // a loaded machine is no fault of the store's
	mover, err := migrate.NewMover(c.topo, c.open, cfg)
	require.NoError(c.t, err)
	return mover
}

func (c *cluster) client() *migrate.Client[redis.Tx] {
	c.t.Helper()
	follower, err := topology.NewFollower(c.t.Context(), c.topo, topology.FollowerConfig[*redis.Store]{Open: c.open})
	require.NoError(c.t, err)
	c.t.Cleanup(follower.Close)
	return migrate.NewClient(follower)
}

func (c *cluster) layout() sharding.Rebalancer {
	c.t.Helper()
	doc, err := c.topo.Load(c.t.Context())
	require.NoError(c.t, err)
	return doc.Layout
}

func (c *cluster) plan(ids ...string) *sharding.Plan {
	c.t.Helper()
	plan, err := c.layout().Rebalance(sharding.Nodes(ids...))
	require.NoError(c.t, err)
	return plan
}

func (c *cluster) run(cfg migrate.Config, ids ...string) error {
	c.t.Helper()
	return c.mover(cfg).Run(c.t.Context(), c.plan(ids...))
}

// check returns the problems of a plan for the nodes, or of the cluster if there are none.
func (c *cluster) check(ids ...string) []migrate.Problem {
	c.t.Helper()
	var plan *sharding.Plan
	if len(ids) > 0 {
		plan = c.plan(ids...)
	}
	problems, err := c.mover(migrate.Config{}).Check(c.t.Context(), plan)
	require.NoError(c.t, err)
	return problems
}

// requireSound fails on any problem that Verify finds, but for warnings.
func (c *cluster) requireSound() {
	c.t.Helper()
	problems, err := c.mover(migrate.Config{}).Verify(c.t.Context())
	require.NoError(c.t, err)
	require.Empty(c.t, slices.DeleteFunc(problems, func(p migrate.Problem) bool { return p.Warning }))
}

// at returns a Config that calls fn when a move first reaches a step.
func at(step migrate.Step, fn func()) migrate.Config {
	fn = sync.OnceFunc(fn)
	return migrate.Config{Events: func(e migrate.Event) {
		if e.Step == step {
			fn()
		}
	}}
}

// fillStrings writes the keys k0, k1 and so on, and returns them.
func (n *node) fillStrings(count int) (keys []string) {
	n.t.Helper()
	pairs := []any{"mset"}
	for i := range count {
		keys = append(keys, fmt.Sprint("k", i))
		pairs = append(pairs, keys[i], "v")
	}
	n.must(pairs...)
	return keys
}

// grow gives a collection the elements 1 to count, by a command such as "sadd".
func (n *node) grow(command, key string, count int) {
	n.t.Helper()
	n.must("eval", `for i = 1, ARGV[2] do
		if ARGV[1] == 'hset' or ARGV[1] == 'zadd' then redis.call(ARGV[1], KEYS[1], i, i) else redis.call(ARGV[1], KEYS[1], i) end
	end return 0`, 1, key, command, count)
}

func (n *node) holds(keys ...string) int { return int(n.raw.Exists(n.t.Context(), keys...).Val()) }

func (n *node) has(command string) bool {
	return n.must("command", "info", command).([]any)[0] != nil
}

// as returns a node like n whose store logs in as a new user with the rules.
func (n *node) as(user string, rules ...string) *node {
	n.t.Helper()
	args := []any{"acl", "setuser", user, "on", ">secret"}
	for _, rule := range rules {
		args = append(args, rule)
	}
	n.must(args...)
	limited := *n
	limited.Store = openStore(n.t, &goredis.Options{Addr: n.server.Addr, Username: user, Password: "secret"})
	return &limited
}
