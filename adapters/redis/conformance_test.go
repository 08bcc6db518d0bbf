package redis_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate/migratetest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	migratetest.Run(t, migratetest.Config[*redis.Store, redis.Tx]{
		Expect: []migratetest.Ability{
			migratetest.Versioned, migratetest.Stamper, migratetest.Replicated, migratetest.Patcher, migratetest.Cutter, migratetest.Inspector, migratetest.Measurer,
		},
		Open: func(t *testing.T) *redis.Store { return newNode(t).Store },
		Put: func(ctx context.Context, tx redis.Tx, key, value string) error {
			return tx.Set(ctx, key, value, 0).Err()
		},
		Get: func(ctx context.Context, tx redis.Tx, key string) (string, bool, error) {
			value, err := tx.Get(ctx, key).Result()
			if errors.Is(err, goredis.Nil) {
				return "", false, nil
			}
			return value, err == nil, err
		},
		Delete: func(ctx context.Context, tx redis.Tx, key string) error { return tx.Del(ctx, key).Err() },
		List: func(ctx context.Context, tx redis.Tx, _ []int) (keys []string, err error) {
			scan := tx.Scan(ctx, 0, "", 1000).Iterator()
			for scan.Next(ctx) {
				keys = append(keys, scan.Val())
			}
			slices.Sort(keys)
			return slices.Compact(keys), scan.Err()
		},
	})
}
