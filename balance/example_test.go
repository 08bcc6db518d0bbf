package balance_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
)

func ExampleRoundRobin() {
	queues, err := balance.NewRoundRobin([]sharding.Node{{ID: "a", Weight: 2}, {ID: "b"}, {ID: "c"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(queues.Next(), queues.Next(), queues.Next(), queues.Next())
	// Output: a b c a
}

func ExampleRandom() {
	proxies, err := balance.NewRandom([]sharding.Node{{ID: "a", Weight: 9}, {ID: "b"}})
	if err != nil {
		log.Fatal(err)
	}
	picks := map[string]float64{}
	for range 100_000 {
		picks[proxies.Next()]++
	}
	fmt.Printf("a gets %.1f of the requests\n", picks["a"]/100_000)
	// Output: a gets 0.9 of the requests
}

func ExampleBounded() {
	ring, err := sharding.NewRing(sharding.Nodes("a", "b", "c"))
	if err != nil {
		log.Fatal(err)
	}
	bounded, err := balance.NewBounded(ring, balance.BoundedConfig{Factor: 1.25})
	if err != nil {
		log.Fatal(err)
	}
	for range 120 {
		lease, err := bounded.Acquire("viral-video")
		if err != nil {
			log.Print(err)
			return
		}
		defer lease.Release() // once lease.Node() has answered
	}
	fmt.Println("the owner has", bounded.Load(ring.Locate("viral-video")))
	// Output: the owner has 50
}

func ExampleHealth_Failover() {
	ring, err := sharding.NewRing(sharding.Nodes("a", "b", "c"))
	if err != nil {
		log.Fatal(err)
	}
	var health balance.Health
	health.MarkDown(ring.Locate("k"))
	node, _, err := health.Failover(ring, "k")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(node, "stands in for", ring.Locate("k"))
	// Output: b stands in for a
}

func ExampleHealth_Failover_router() {
	ring, err := sharding.NewRing(sharding.Nodes("a", "b", "c"))
	if err != nil {
		log.Fatal(err)
	}
	open := func(node sharding.Node) (string, error) { return "client of " + node.ID, nil }
	router, err := sharding.NewRouter(ring, open, nil)
	if err != nil {
		log.Fatal(err)
	}
	var health balance.Health
	health.MarkDown("a")

	routes := router.Snapshot()
	node, _, err := health.Failover(routes.Layout(), "k")
	if err != nil {
		log.Fatal(err)
	}
	client, _ := routes.Client(node) // a member, as both come from one snapshot
	fmt.Println(router.Route("k"), "is down; use", client)
	// Output: client of a is down; use client of b
}

func ExampleReadWriteSplit() {
	nodes := []sharding.Node{{ID: "a", Zone: "east"}, {ID: "b", Zone: "north"}, {ID: "c", Zone: "west"}}
	layout, err := sharding.NewSlots(nodes, sharding.WithReplicas(2))
	if err != nil {
		log.Fatal(err)
	}

	hot := layout.Slot("ada")
	layout, err = layout.Assign(sharding.SlotRange{First: hot, Last: hot, Owners: []string{"a", "b", "c"}})
	if err != nil {
		log.Fatal(err)
	}
	split, err := balance.NewReadWriteSplit(layout, balance.ReadWriteSplitConfig{Zone: "west"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(split.Leader("ada"))
	fmt.Println(split.Reader("ada"))
	// Output:
	// a <nil>
	// c <nil>
}

func ExampleLimiter() {
	limiter, err := balance.NewLimiter(balance.LimiterConfig{MaxInFlight: 2})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		lease, err := limiter.Acquire("a")
		if errors.Is(err, balance.ErrOverloaded) {
			fmt.Println(err)
			return
		}
		defer lease.Release()
	}
	// Output: balance: overloaded: node "a" is at its limit of 2 in flight
}
