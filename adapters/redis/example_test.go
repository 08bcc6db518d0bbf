package redis_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

// One server grows to two, and the client follows its keys.
func Example() {
	ctx := context.Background()
	nodes := []sharding.Node{{ID: "a", Addr: "redis-a.example:6379"}, {ID: "b", Addr: "redis-b.example:6379"}}
	summary, err := growAndRead(ctx, topology.NewMemory(), nodes)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(summary)
}

func growAndRead(ctx context.Context, topo topology.Store, nodes []sharding.Node) (string, error) {
	open := func(node sharding.Node) (*redis.Store, error) {
		options := &goredis.Options{Addr: node.Addr, Username: "sharding", Password: os.Getenv("REDIS_PASSWORD")}
		// A node may join long after the start, so this takes no context that ends.
		return redis.NewStore(context.Background(), options, redis.Config{Lazy: true})
	}
	mover, err := migrate.NewMover(topo, open, migrate.Config{})
	if err != nil {
		return "", err
	}
	layout, err := sharding.NewSlots(nodes[:1])
	if err != nil {
		return "", err
	}
	if err := mover.Init(ctx, layout); err != nil {
		return "", err
	}

	follower, err := topology.NewFollower(ctx, topo, topology.FollowerConfig[*redis.Store]{
		Open:    open,
		Discard: func(store *redis.Store) { _ = store.Close() },
	})
	if err != nil {
		return "", err
	}
	defer follower.Close()
	client := migrate.NewClient(follower)
	if err := write(ctx, client); err != nil {
		return "", err
	}

	plan, err := layout.Rebalance(nodes)
	if err != nil {
		return "", err
	}
	if err := mover.Run(ctx, plan); err != nil {
		return "", err
	}
	return read(ctx, client)
}

var spend = goredis.NewScript(`
	if tonumber(redis.call('GET', KEYS[1])) < tonumber(ARGV[1]) then
		return redis.error_reply('too little credit')
	end
	return redis.call('DECRBY', KEYS[1], ARGV[1])`)

func write(ctx context.Context, client *migrate.Client[redis.Tx]) error {
	// A command.
	err := client.Do(ctx, "{ada}:credit", func(tx redis.Tx) error {
		return tx.Set(ctx, "{ada}:credit", 100, 0).Err()
	})
	if err != nil {
		return err
	}

	// A pipeline, whose keys share a slot through their hash tag.
	err = client.Do(ctx, "{ada}:cart", func(tx redis.Tx) error {
		pipe := tx.TxPipeline()
		pipe.RPush(ctx, "{ada}:cart", "tea")
		pipe.Set(ctx, "{ada}:seen", "today", time.Hour)
		_, err := pipe.Exec(ctx)
		return err
	})
	if err != nil {
		return err
	}

	// A script, to read and then write.
	return client.Do(ctx, "{ada}:credit", func(tx redis.Tx) error {
		return spend.Run(ctx, tx, []string{"{ada}:credit"}, 30).Err()
	})
}

func read(ctx context.Context, client *migrate.Client[redis.Tx]) (string, error) {
	var credit int
	err := client.Do(ctx, "{ada}:credit", func(tx redis.Tx) (err error) {
		credit, err = tx.Get(ctx, "{ada}:credit").Int()
		return err
	})
	if err != nil {
		return "", err
	}

	counts, err := migrate.Scatter(ctx, client, func(ctx context.Context, tx redis.Tx, _ []int) (int, error) {
		carts := map[string]bool{} // SCAN may repeat a key
		scan := tx.Scan(ctx, 0, "*:cart", 1000).Iterator()
		for scan.Next(ctx) {
			carts[scan.Val()] = true
		}
		return len(carts), scan.Err()
	})
	total := 0
	for _, count := range counts {
		total += count
	}
	return fmt.Sprintf("credit %d, carts %d", credit, total), err
}

func TestExample(t *testing.T) {
	t.Setenv("REDIS_PASSWORD", "secret")
	nodes := sharding.Nodes("a", "b")
	for i := range nodes {
		nodes[i].Addr = testserver.Redis(t, slices.Concat(durable, testserver.RedisOneWriter)...).Addr
	}
	summary, err := growAndRead(t.Context(), topology.NewMemory(), nodes)
	require.NoError(t, err)
	assert.Equal(t, "credit 70, carts 1", summary)
}
