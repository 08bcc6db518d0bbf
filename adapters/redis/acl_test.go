package redis_test

import (
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

func (n *node) acl(rules string) {
	n.t.Helper()
	args := []any{"ACL", "SETUSER"}
	for word := range strings.FieldsSeq(rules) {
		args = append(args, strings.Trim(word, `"`))
	}
	n.must(args...)
}

func (n *node) checkedStore(user string) *redis.Store {
	store, err := redis.NewStore(n.t.Context(), &goredis.Options{Addr: n.server.Addr, Username: user, Password: "PASSWORD"}, redis.Config{SkipDurabilityCheck: true})
	require.NoError(n.t, err)
	n.t.Cleanup(func() { _ = store.Close() })
	return store
}

func TestNoKeyMovesWhileAnOldClientMayWrite(t *testing.T) {
	t.Parallel()
	ctx, nodes := t.Context(), map[string]*node{"a": newNode(t), "b": newNode(t)}
	nodes["a"].must("SET", "key", "first")
	topo := topology.NewMemory()
	moverAs := func(user string) *migrate.Mover {
		mover, err := migrate.NewMover(topo, func(n sharding.Node) (*redis.Store, error) { return nodes[n.ID].checkedStore(user), nil }, migrate.Config{})
		require.NoError(t, err)
		return mover
	}
	require.NoError(t, moverAs("default").Init(ctx, layout))
	plan, err := layout.Rebalance(sharding.Nodes("b"))
	require.NoError(t, err)
	nodes["a"].must("PING") // so that its last command is no write
	require.ErrorIs(t, moverAs("default").Run(ctx, plan), migrate.ErrUnprepared)

	problems, err := moverAs("default").Check(ctx, plan)
	require.NoError(t, err)
	for _, p := range problems {
		for line := range strings.Lines(p.SQL) {
			if rules, ok := strings.CutPrefix(line, "ACL SETUSER"); ok {
				nodes[p.Node].acl(rules)
			}
		}
	}
	require.ErrorIs(t, moverAs("sharding").Run(ctx, plan), migrate.ErrUnprepared, "old clients are still connected")
	old := nodes["a"].raw
	for _, n := range nodes {
		n.raw = goredis.NewClient(&goredis.Options{Addr: n.server.Addr, Username: "sharding", Password: "PASSWORD"})
		n.must("CLIENT", "KILL", "USER", "default")
	}
	require.NoError(t, moverAs("sharding").Run(ctx, plan))
	assert.ErrorContains(t, old.Set(ctx, "key", "lost", 0).Err(), "NOAUTH")
	assert.Equal(t, "first", nodes["b"].must("GET", "key"))
}

func TestWhichUsersMayWrite(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.acl("mover on nopass ~* &* +@all")
	n.acl("default -@write")
	store := n.checkedStore("mover")
	cures := func() (cures []string) {
		found, err := store.Inspect(t.Context(), migrate.Inspection{Keyspace: layout})
		require.NoError(t, err)
		for _, p := range found.Problems {
			assert.False(t, p.Warning)
			cures = append(cures, p.SQL+string(p.Remedy))
		}
		return cures
	}
	for rules, writes := range map[string]bool{
		"on ~* +@read": false, "off ~* +@all": false, "on ~* +@all -@write": false, "on ~* +set -@string": false,
		"on ~app:* ~__sharding__:* +@all": false, "on ~* +@all (~__sharding__:*)": false,
		"on ~* +@all": true, "on ~* +@all -@write +hset": true, "on ~* +@list": true, "on +flushall": true,
	} {
		n.acl("other reset " + rules)
		if writes {
			assert.Equal(t, []string{"ACL SETUSER other -@write"}, cures(), rules)
		} else {
			assert.Empty(t, cures(), rules)
		}
	}
	n.acl("other reset on ~* +get (~jobs:* +lpush)")
	assert.Len(t, cures(), 1)
	n.must("ACL", "SETUSER", "other", "-@write", "clearselectors", "(~jobs:* +lpush -@write)")
	assert.Empty(t, cures())

	n.acl("mover -acl")
	assert.Equal(t, []string{string(migrate.RemedySkipACL)}, cures())
}

func TestADefaultUserWithFewRightsIsNotDurable(t *testing.T) {
	t.Parallel()
	n := newNode(t, durable...)
	n.acl("default -@write")
	store, err := redis.NewStore(t.Context(), &goredis.Options{Addr: n.server.Addr}, redis.Config{})
	require.NoError(t, err)
	defer func() { _ = store.Close() }()
	found, err := store.Inspect(t.Context(), migrate.Inspection{Keyspace: layout})
	require.NoError(t, err)
	require.Len(t, found.Problems, 1)
	assert.ErrorIs(t, found.Problems[0].Err, redis.ErrSettings)
}
