// This program is built with the first release's code. It makes the suite's shop a cluster of one node.
//
//	program TOPOLOGY_FILE ADDR
package main

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

func main() {
	ctx, node := context.Background(), sharding.Node{ID: "a", Addr: os.Args[2]}
	pool := must(pgxpool.New(ctx, "postgres://postgres@"+node.Addr+"?sslmode=disable"))
	check(postgres.Setup(ctx, pool, postgres.Table{Name: "orgs", Key: "id"}, postgres.Table{Name: "events", Key: "org"}))
	store := must(postgres.NewStore(ctx, pool, postgres.Config{SkipDurabilityCheck: true}))
	topo := must(topology.NewFile(os.Args[1], topology.FileConfig{}))
	mover := must(migrate.NewMover(topo, func(sharding.Node) (*postgres.Store, error) { return store, nil }, migrate.Config{}))
	layout := must(sharding.NewSlots([]sharding.Node{node}, sharding.WithSlotCount(16), sharding.WithHashTags()))
	check(mover.Init(ctx, layout))
	check(store.Adopt(ctx, layout))
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
