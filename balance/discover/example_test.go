package discover_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/balance/discover"
	"github.com/sharding/sharding/topology"
)

func ExampleDNS() {
	ctx := context.Background()
	pods := discover.DNS("thumbs.default.svc.cluster.local:8080", discover.DNSConfig{})
	pool, err := balance.Follow(ctx, pods, balance.PoolConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
}

func ExampleSRV() {
	pods := discover.SRV("_http._tcp.thumbs.default.svc.cluster.local", discover.DNSConfig{})
	pool, err := balance.Follow(context.Background(), pods, balance.PoolConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
}

func ExampleTopology() {
	ctx, store := context.Background(), topology.NewMemory()
	layout, err := sharding.NewSlots(sharding.Nodes("a", "b"))
	if err != nil {
		log.Fatal(err)
	}
	if err := store.CompareAndSwap(ctx, topology.Document{Version: 1, Layout: layout}); err != nil {
		log.Fatal(err)
	}

	pool, err := balance.Follow(ctx, discover.Topology(store), balance.PoolConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	fmt.Println(len(pool.Status()), "nodes")
	// Output: 2 nodes
}
