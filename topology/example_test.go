package topology_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/topology"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

type client struct{ addr string }

func dial(node sharding.Node) (*client, error) { return &client{node.Addr}, nil }
func (c *client) close()                       {}

func ExampleFollower() {
	ctx := context.Background()
	store := topology.NewMemory()
	nodes := []sharding.Node{{ID: "a", Addr: "cache-a:6379"}}
	if err := store.CompareAndSwap(ctx, topology.Document{Version: 1, Layout: must(sharding.NewRing(nodes))}); err != nil {
		log.Panic(err)
	}

	follower, err := topology.NewFollower(ctx, store, topology.FollowerConfig[*client]{
		Open:    dial,
		Discard: (*client).close,
		OnError: func(err error) { log.Print(err) },
	})
	if err != nil {
		log.Panic(err)
	}
	defer follower.Close()
	fmt.Println(follower.Route("user:42").addr)

	nodes = []sharding.Node{{ID: "b", Addr: "cache-b:6379"}}
	_, err = topology.Update(ctx, store, func(doc topology.Document) (topology.Document, error) {
		plan, err := doc.Layout.Rebalance(nodes)
		if err != nil {
			return doc, err
		}
		doc.Layout = plan.To
		return doc, nil
	})
	if err != nil {
		log.Panic(err)
	}

	// The watch would bring the change in a moment; Refresh waits for it.
	if err := follower.Refresh(ctx); err != nil {
		log.Panic(err)
	}
	fmt.Println(follower.Route("user:42").addr)
	// Output:
	// cache-a:6379
	// cache-b:6379
}

func ExampleFile() {
	ctx := context.Background()
	folder := must(os.MkdirTemp("", "topology"))
	layout := must(sharding.NewSlots(sharding.Nodes("a", "b")))

	store, err := topology.NewFile(filepath.Join(folder, "topology.json"), topology.FileConfig{})
	if err != nil {
		log.Panic(err)
	}
	// Every instance may try this as it starts: only the first succeeds.
	err = store.CompareAndSwap(ctx, topology.Document{Version: 1, Layout: layout})
	if err != nil && !errors.Is(err, topology.ErrConflict) {
		log.Panic(err)
	}

	doc := must(store.Load(ctx))
	fmt.Println(doc.Version, doc.Layout.Locate("foo"))
	_ = os.RemoveAll(folder)
	// Output: 1 b
}
