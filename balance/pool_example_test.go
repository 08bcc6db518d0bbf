package balance_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/compat"
)

func ExamplePool() {
	ctx := context.Background()
	fetch := func(_ context.Context, addr string) error {
		fmt.Println("asking", addr)
		if addr == "thumbs-1:8080" {
			return errors.New("out of order")
		}
		return nil
	}

	nodes := []sharding.Node{{ID: "a", Addr: "thumbs-1:8080"}, {ID: "b", Addr: "thumbs-2:8080"}}
	pool, err := balance.NewPool(nodes, balance.PoolConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	err = pool.Do(ctx, "k", func(node sharding.Node) error {
		return balance.Retry(fetch(ctx, node.Addr)) // a read, so it is safe to repeat
	})
	fmt.Println(err)
	// Output:
	// asking thumbs-1:8080
	// asking thumbs-2:8080
	// <nil>
}

func ExamplePool_layout() {
	nodes := []sharding.Node{{ID: "a", Addr: "web-1:80"}, {ID: "b", Addr: "web-2:80"}}
	pool, err := balance.NewPool(nodes, balance.PoolConfig{
		Layout: func(nodes []sharding.Node) (sharding.Partitioner, error) { return compat.NewNginx(nodes) },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	pool.MarkDown("a")
	_ = pool.Do(context.Background(), "/index.html", func(node sharding.Node) error {
		fmt.Println(node.ID)
		return nil
	})
	// Output: b
}
