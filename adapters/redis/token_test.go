package redis_test

import (
	"context"
	"errors"
	"log"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/ownership"
)

func ExampleCheckToken() {
	ctx, client, grant := context.Background(), goredis.NewClient(&goredis.Options{Addr: "redis.example:6379"}), ownership.Grant{}
	err := redis.CheckToken(ctx, client, "{room7}:tokens", grant, func(pipe goredis.Pipeliner) error {
		return pipe.HSet(ctx, "{room7}:state", "turn", "ada").Err()
	})
	if errors.Is(err, ownership.ErrStaleToken) {
		log.Print("another instance runs this room now")
	}
}

func TestWriteWithAnOldTokenIsRefused(t *testing.T) {
	t.Parallel()
	a, b, ctx := newNode(t), newNode(t), t.Context()
	c := newCluster(t, layout, a, b)
	client, plain := c.client(), goredis.NewClient(&goredis.Options{Addr: a.server.Addr, DB: 1})
	defer func() { require.NoError(t, plain.Close()) }()
	old, next := ownership.Grant{Slot: 7, Token: 1<<53 - 1}, ownership.Grant{Slot: 7, Token: 1 << 53}

	for name, with := range map[string]func(func(goredis.Cmdable) error) error{
		"a plain client": func(fn func(goredis.Cmdable) error) error { return fn(plain) },
		"a guarded call": func(fn func(goredis.Cmdable) error) error {
			return client.Do(ctx, "room", func(tx redis.Tx) error { return fn(tx) })
		},
	} {
		var state *goredis.MapStringStringCmd
		write := func(g ownership.Grant) error {
			return with(func(to goredis.Cmdable) error {
				return redis.CheckToken(ctx, to, "{room}:tokens", g, func(pipe goredis.Pipeliner) error {
					pipe.HIncrBy(ctx, "{room}:state", "moves", 1)
					state = pipe.HGetAll(ctx, "{room}:state")
					return nil
				})
			})
		}
		open := func() {
			assert.NoError(t, with(func(to goredis.Cmdable) error { return redis.CheckToken(ctx, to, "{room}:tokens", next, nil) }), name)
		}
		require.NoError(t, write(old), name)
		if name == "a guarded call" {
			require.NoError(t, c.run(at(migrate.StepCatchingUp, open), "b"), "the token moves with its data")
		} else {
			open()
		}

		assert.ErrorIs(t, write(old), ownership.ErrStaleToken, name)
		assert.ErrorIs(t, state.Err(), ownership.ErrStaleToken, name)
		assert.ErrorIs(t, write(ownership.Grant{}), ownership.ErrInvalid, name)
		require.NoError(t, write(next), name)
		require.NoError(t, write(ownership.Grant{Slot: 8, Token: 1}), "each slot has its own")
		assert.Equal(t, map[string]string{"moves": "3"}, state.Val(), name)
	}
}
