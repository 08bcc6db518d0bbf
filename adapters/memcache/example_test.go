package memcache_test

import (
	"context"
	"fmt"
	"log"
	"time"

	gomemcache "github.com/bradfitz/gomemcache/memcache"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/memcache"
	"github.com/sharding/sharding/cache"
)

func ExampleNewCache() {
	c, err := memcache.NewCache(sharding.Nodes("mc1:11211", "mc2:11211", "mc3:11211"), memcache.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx := context.Background()
	err = c.Set(ctx, "user:42", []byte("Ada"), time.Hour)
	if err != nil {
		log.Print(err)
	}
	value, found, err := c.Get(ctx, "user:42")
	fmt.Println(string(value), found, err)

	err = c.Update(sharding.Nodes("mc1:11211", "mc2:11211", "mc3:11211", "mc4:11211"))
	if err != nil {
		log.Print(err)
	}
}

// A fleet that has used gomemcache's own placement takes its values along.
func ExampleNewCache_from() {
	var old gomemcache.ServerList
	if err := old.SetServers("mc1:11211", "mc2:11211", "mc3:11211"); err != nil {
		log.Fatal(err)
	}
	oldAddr := func(key string) string {
		addr, _ := old.PickServer(key) // fails only without servers
		return addr.String()
	}
	nodes := sharding.Nodes("mc1:11211", "mc2:11211", "mc3:11211")

	c, err := memcache.NewCache(nodes, memcache.Config{Config: cache.Config{From: oldAddr, Move: true}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
}

func ExampleNewSelector() {
	ring, err := sharding.NewRing(sharding.Nodes("mc1:11211", "mc2:11211", "mc3:11211"))
	if err != nil {
		log.Fatal(err)
	}

	selector, err := memcache.NewSelector(ring)
	if err != nil {
		log.Fatal(err)
	}
	client := gomemcache.NewFromSelector(selector)
	defer func() { _ = client.Close() }()

	addr, err := selector.PickServer("user:42")
	fmt.Println(addr.String() == ring.Locate("user:42"), err)
	// Output: true <nil>
}
