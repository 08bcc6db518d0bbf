package otel_test

import (
	"context"
	"log"
	"time"

	"github.com/sharding/sharding"
	shardotel "github.com/sharding/sharding/adapters/otel"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/topology"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	topo := topology.NewMemory()
	open := func(sharding.Node) (*migrate.Memory, error) { return migrate.NewMemory(), nil }

	observer, err := shardotel.New(shardotel.Config{}) // uses the global providers
	must(err)

	// In every instance.
	follower, err := topology.NewFollower(ctx, topo, topology.FollowerConfig[*migrate.Memory]{
		Open: open, OnChange: observer.TopologyChange, OnError: observer.TopologyError,
	})
	must(err)
	client := migrate.NewClient(follower).WithEvents(observer.Call)

	// In one or two.
	mover, err := migrate.NewMover(topo, open, migrate.Config{Events: observer.Move})
	must(err)
	go func() { must(observer.WatchCluster(ctx, mover, 15*time.Second)) }()

	defer follower.Close()
	must(client.Do(ctx, "user:7", func(tx *migrate.MemoryTx) error { return tx.Put("user:7", "Ada") }))
}

func ExampleObserver_Member() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	observer, err := shardotel.New(shardotel.Config{})
	must(err)
	store := ownership.NewMemory()

	member, err := ownership.Join(ctx, store, ownership.Config[int]{
		Self:    sharding.Node{ID: "a"},
		Open:    func(context.Context, ownership.Grant) (int, error) { return 0, nil },
		OnEvent: observer.Member,
	})
	must(err)
	go func() { must(observer.WatchMember(ctx, member)) }()
	go func() { must(observer.WatchGroup(ctx, store, 15*time.Second)) }()
	must(member.Leave(ctx))
}
