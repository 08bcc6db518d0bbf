package redis_test

import (
	"context"
	"fmt"
	"log"

	goredis "github.com/redis/go-redis/v9"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
)

func ExampleNewCache() {
	c, err := redis.NewCache(sharding.Nodes("r1:6379", "r2:6379", "r3:6379"), redis.CacheConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	found, err := c.GetMany(context.Background(), []string{"user:1", "user:2"})
	fmt.Println(len(found), err)
}

func ExampleRingHash() {
	addrs := map[string]string{"a": "r1:6379", "b": "r2:6379"}

	hash, err := redis.RingHash(sharding.Node{ID: "b", Weight: 2})
	if err != nil {
		log.Fatal(err)
	}
	client := goredis.NewRing(&goredis.RingOptions{Addrs: addrs, NewConsistentHash: hash})
	defer func() { _ = client.Close() }()
}
