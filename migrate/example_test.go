package migrate_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()

	// Stand-ins for three databases, and for a topology that all instances share.
	stores := map[string]*migrate.Memory{"a": migrate.NewMemory(), "b": migrate.NewMemory(), "c": migrate.NewMemory()}
	open := func(node sharding.Node) (*migrate.Memory, error) { return stores[node.ID], nil }
	topo := topology.NewMemory()

	// Once, or whenever an instance starts.
	mover, err := migrate.NewMover(topo, open, migrate.Config{})
	must(err)
	layout, err := sharding.NewSlots(sharding.Nodes("a", "b"))
	must(err)
	must(mover.Init(ctx, layout))

	// In each instance of the service.
	follower, err := topology.NewFollower(ctx, topo, topology.FollowerConfig[*migrate.Memory]{Open: open})
	must(err)
	defer follower.Close()
	client := migrate.NewClient(follower)

	err = client.Do(ctx, "user:7", func(tx *migrate.MemoryTx) error {
		return tx.Put("user:7", "Ada")
	})
	must(err)

	// In the operator's tool, while the service runs.
	doc, err := topo.Load(ctx)
	must(err)
	plan, err := doc.Layout.Rebalance(sharding.Nodes("b", "c"))
	must(err)
	must(mover.TryRun(ctx, plan))

	must(client.Do(ctx, "user:7", func(tx *migrate.MemoryTx) error {
		name, _, err := tx.Get("user:7")
		fmt.Println(name)
		return err
	}))
	// Output: Ada
}

// exampleCluster returns 1,000 keys on nodes a and b, and an empty node c.
func exampleCluster(ctx context.Context) (topology.Store, func(sharding.Node) (*migrate.Memory, error), *topology.Follower[*migrate.Memory]) {
	stores := map[string]*migrate.Memory{"a": migrate.NewMemory(), "b": migrate.NewMemory(), "c": migrate.NewMemory()}
	open := func(node sharding.Node) (*migrate.Memory, error) { return stores[node.ID], nil }
	topo := topology.NewMemory()
	mover, err := migrate.NewMover(topo, open, migrate.Config{})
	must(err)
	layout, err := sharding.NewSlots(sharding.Nodes("a", "b"))
	must(err)
	must(mover.Init(ctx, layout))
	follower, err := topology.NewFollower(ctx, topo, topology.FollowerConfig[*migrate.Memory]{Open: open})
	must(err)
	client := migrate.NewClient(follower)
	for i := range 1000 {
		key := fmt.Sprint("user:", i)
		must(client.Do(ctx, key, func(tx *migrate.MemoryTx) error { return tx.Put(key, "0") }))
	}
	return topo, open, follower
}

func ExampleClient_Do() {
	ctx := context.Background()
	_, _, follower := exampleCluster(ctx)
	defer follower.Close()
	client := migrate.NewClient(follower)

	// The hash tag puts both keys in one slot, so one call may change both.
	err := client.Do(ctx, "{user:7}", func(tx *migrate.MemoryTx) error {
		if err := tx.Put("{user:7}:order:1", "tea"); err != nil {
			return err
		}
		return tx.Delete("{user:7}:basket")
	})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleScatter() {
	ctx := context.Background()
	_, _, follower := exampleCluster(ctx)
	defer follower.Close()
	client := migrate.NewClient(follower)

	counts, err := migrate.Scatter(ctx, client, func(_ context.Context, tx *migrate.MemoryTx, _ []int) (n int, _ error) {
		for range tx.All() { // the rows of the given slots, and no others
			n++
		}
		return n, nil
	})
	must(err)
	fmt.Println(counts[0] + counts[1])
	// Output: 1000
}

func ExampleMover() {
	ctx := context.Background()
	topo, open, follower := exampleCluster(ctx)
	defer follower.Close()

	var latest migrate.Progress
	mover, err := migrate.NewMover(topo, open, migrate.Config{
		Concurrency:    2,
		BytesPerSecond: 50 << 20,
		Progress:       func(p migrate.Progress) { latest = p },
	})
	must(err)
	doc, err := topo.Load(ctx)
	must(err)
	plan, err := doc.Layout.Rebalance(sharding.Nodes("a", "b", "c"))
	must(err)
	must(mover.Run(ctx, plan))

	fmt.Printf("%d of %d slots\n", latest.Slots, latest.TotalSlots)
	// Output: 5461 of 5461 slots
}

func ExampleMover_Run_pin() {
	ctx := context.Background()
	topo, open, follower := exampleCluster(ctx)
	defer follower.Close()
	mover, err := migrate.NewMover(topo, open, migrate.Config{})
	must(err)
	doc, err := topo.Load(ctx)
	must(err)

	alone, err := sharding.NewPinned(doc.Layout).Dedicate("user:7", sharding.Node{ID: "c"})
	must(err)
	plan, err := sharding.Diff(doc.Layout, alone)
	must(err)
	must(mover.TryRun(ctx, plan))

	status, err := mover.Status(ctx)
	must(err)
	fmt.Println(status.Nodes[2].ID, status.Nodes[2].Rows)
	// Output: c 1
}

func ExampleMover_WriteOff() {
	ctx := context.Background()
	topo, open, follower := exampleCluster(ctx)
	defer follower.Close()
	empty := migrate.NewMemory() // what is now at a's address
	mover, err := migrate.NewMover(topo, func(node sharding.Node) (*migrate.Memory, error) {
		if node.ID == "a" {
			return empty, nil
		}
		return open(node)
	}, migrate.Config{})
	must(err)

	problems, err := mover.Check(ctx, nil)
	must(err)
	for _, problem := range problems {
		fmt.Println(problem.Kind, problem.Node, len(problem.Slots))
	}

	must(mover.WriteOff(ctx, "a"))
	fmt.Println(mover.Check(ctx, nil))
	// Output:
	// emptied a 8192
	// [] <nil>
}

func ExampleMover_Supervise() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	topo, open, follower := exampleCluster(ctx)
	defer follower.Close()
	mover, err := migrate.NewMover(topo, open, migrate.Config{})
	must(err)

	go func() {
		err := mover.Supervise(ctx, 5*time.Second, func(err error) { log.Print(err) })
		log.Print("supervisor stopped: ", err)
	}()
}
