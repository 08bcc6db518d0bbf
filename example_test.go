package sharding_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding"
)

func Example() {
	var layout sharding.Rebalancer = must(sharding.NewRing(sharding.Nodes("a", "b", "c")))
	fmt.Println(layout.Locate("user:42"))

	plan := must(layout.Rebalance(sharding.Nodes("a", "b", "c", "d")))
	fmt.Printf("%.0f%% of the keys move\n", 100*plan.Fraction())

	var salts sharding.HotKeySplitter = must(sharding.NewSalts().Split("likes:7", 4, plan.To))
	node := plan.To.Locate(salts.WriteKey("likes:7")) // any of the four

	readFrom := func(stored string) bool { return plan.To.Locate(stored) == node }
	fmt.Println("a read finds the write:", slices.ContainsFunc(salts.AppendReadKeys(nil, "likes:7"), readFrom))
	// Output:
	// c
	// 26% of the keys move
	// a read finds the write: true
}

func ExampleHashMod() {
	layout := must(sharding.NewHashMod(sharding.Nodes("db0", "db1", "db2")))
	fmt.Println(layout.Locate("user:42"))

	// The same placement as a table, which grows more cheaply.
	table := must(layout.ToSlots(1200))
	fmt.Println(table.Locate("user:42"))
	four := sharding.Nodes("db0", "db1", "db2", "db3")
	fmt.Println(must(layout.Rebalance(four)).Fraction(), must(table.Rebalance(four)).Fraction())
	// Output:
	// db2
	// db2
	// 0.75 0.25
}

func ExampleJump() {
	layout := must(sharding.NewJump(sharding.Nodes("shard0", "shard1", "shard2")))
	fmt.Println(layout.Locate("user:42"))
	// Output:
	// shard2
}

func ExampleRendezvous() {
	layout := must(sharding.NewRendezvous([]sharding.Node{{ID: "small"}, {ID: "large", Weight: 3}}))
	fmt.Println(layout.Locate("user:42"))
	// Output:
	// small
}

func ExampleRendezvous_Subset() {
	fleet := must(sharding.NewRendezvous(sharding.Nodes("a", "b", "c", "d", "e", "f", "g", "h")))
	acme := must(fleet.Subset("acme", 2)) // build once per tenant and keep
	fmt.Println(acme.Nodes()[0].ID, acme.Nodes()[1].ID, acme.Locate("order:1"))
	// Output:
	// a h h
}

func ExampleRing() {
	ring := must(sharding.NewRing([]sharding.Node{
		{ID: "a1", Zone: "a"}, {ID: "a2", Zone: "a"}, {ID: "b1", Zone: "b"}, {ID: "c1", Zone: "c"},
	}))
	buffer := make([]string, 0, 3)
	fmt.Println(ring.Locate("user:42"), ring.AppendReplicas(buffer, "user:42", 3))
	// Output:
	// a1 [a1 b1 c1]
}

func ExampleSlots() {
	layout := must(sharding.NewSlots(sharding.Nodes("a", "b", "c")))
	fmt.Println(layout.Slot("{user:42}:cart"), layout.Slot("{user:42}:orders"))
	for r := range layout.Ranges() {
		fmt.Println(r.First, r.Last, r.Owners)
	}
	// Output:
	// 15880 15880
	// 0 5460 [a]
	// 5461 10922 [b]
	// 10923 16383 [c]
}

func ExampleKeyRange() {
	layout := must(sharding.NewKeyRange(sharding.Nodes("a", "b", "c"), []string{"h", "p"}))
	for r := range layout.Scan("cat", "monkey") {
		fmt.Printf("[%q, %q) on %s\n", r.Start, r.End, r.Owner)
	}
	// Output:
	// ["", "h") on a
	// ["h", "p") on b
}

func ExamplePlan() {
	layout := must(sharding.NewSlots(sharding.Nodes("a", "b", "c"), sharding.WithSlotCount(1000)))
	plan := must(layout.Rebalance(sharding.Nodes("a", "b", "c", "d")))
	fmt.Println(plan)
	for move := range plan.Moves() {
		fmt.Println(move)
	}
	// Output:
	// node  before  after  in   out
	// a     333     250    0    83
	// b     334     250    0    84
	// c     333     250    0    83
	// d     0       250    250  0
	// 250 of 1000 slots move (25.00%)
	// transfer slots 250-332: a -> d
	// transfer slots 333-416: b -> d
	// transfer slots 917-999: c -> d
}

func ExampleCompare() {
	modulo := must(sharding.NewHashMod(sharding.Nodes("a", "b")))
	ranges := must(sharding.NewKeyRange(sharding.Nodes("a", "b"), []string{"m"}))
	c := sharding.Compare(modulo, ranges, slices.Values([]string{"ant", "bee", "cat", "yak"}))
	fmt.Println(c.Moved, c.After.Keys, c.After.PeakToMean)
	// Output:
	// 3 map[a:3 b:1] 1.5
}

func ExamplePinned() {
	base := must(sharding.NewRing(sharding.Nodes("a", "b", "c")))
	layout := must(sharding.NewPinned(base).Dedicate("megacorp", sharding.Node{ID: "solo"}))
	for move := range must(sharding.Diff(base, layout)).Moves() {
		fmt.Println(move)
	}
	// Output:
	// transfer pin "megacorp": a -> solo
}

// Rows whose keys begin with their tenant's ID are placed, and moved, by that ID.
func ExamplePinned_tenants() {
	tenantOf := func(key string) string {
		tenant, _, _ := strings.Cut(key, ":")
		return tenant
	}
	base := must(sharding.NewSlots(sharding.Nodes("a", "b", "c")))
	layout := must(sharding.NewPinned(base).Dedicate("megacorp", sharding.Node{ID: "solo"}))
	fmt.Println(layout.Locate(tenantOf("megacorp:order:7")))

	plan := must(layout.Rebalance(append(layout.Nodes(), sharding.Node{ID: "d"})))
	for move := range plan.Moves() {
		for _, key := range []string{"megacorp:order:7", "acme:order:1", "globex:order:2", "initech:order:3", "hooli:order:4"} {
			if move.Contains(tenantOf(key)) {
				fmt.Println(key, "moves from", move.From, "to", move.To)
			}
		}
	}
	// Output:
	// solo
	// hooli:order:4 moves from a to d
	// initech:order:3 moves from c to d
}

func ExampleUnmarshal() {
	layout := must(sharding.NewSlots(sharding.Nodes("a", "b")))
	data := must(json.Marshal(layout))
	loaded := must(sharding.Unmarshal(data))
	fmt.Println(loaded.Fingerprint() == layout.Fingerprint())
	fmt.Println(string(data))
	// Output:
	// true
	// {"format":1,"strategy":"slots","hash":"crc16","hashTags":true,"slotCount":16384,"replicas":1,"nodes":[{"id":"a","leads":"0-8191"},{"id":"b","leads":"8192-16383"}]}
}

func ExampleRouter() {
	type client struct{ addr string }
	open := func(node sharding.Node) (*client, error) { return &client{node.Addr}, nil }
	nodes := []sharding.Node{{ID: "a", Addr: "10.0.0.1:6379"}, {ID: "b", Addr: "10.0.0.2:6379"}}

	router := must(sharding.NewRouter(must(sharding.NewRing(nodes)), open, nil))
	fmt.Println(router.Route("user:42").addr)

	retired := must(router.Update(must(sharding.NewRing(nodes[:1]))))
	fmt.Println("close when idle:", retired[0].addr)
	// Output:
	// 10.0.0.1:6379
	// close when idle: 10.0.0.2:6379
}

// A fleet that was sharded by hand as id % 3 becomes id % 4.
func ExampleDiff_slotCount() {
	byID := func(ids ...string) *sharding.Slots {
		modulo := must(sharding.NewHashMod(sharding.Nodes(ids...), sharding.WithHash(sharding.Decimal)))
		return must(modulo.ToSlots(len(ids)))
	}
	from, to := byID("db0", "db1", "db2"), byID("db0", "db1", "db2", "db3")
	fmt.Println(from.Locate("43"), to.Locate("43"))       // db1 db3
	fmt.Println(must(sharding.Diff(from, to)).Fraction()) // 0.75
	// Output:
	// db1 db3
	// 0.75
}
