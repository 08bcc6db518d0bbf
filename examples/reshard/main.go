// Reshard grows a cluster of in-memory stores from four nodes to six and shrinks
// it again, while ten clients write, delete and read. The first mover is cut off
// part-way and another takes over. It exits with status 1 if a write is lost.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/reshard"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/topology"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := newDemo(100_000).Run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "reshard:", err)
		os.Exit(1)
	}
}

func newDemo(keys int) reshard.Demo[*migrate.Memory, *migrate.MemoryTx] {
	return reshard.Demo[*migrate.Memory, *migrate.MemoryTx]{
		Topology: topology.NewMemory(),
		Nodes:    sharding.Nodes("db1", "db2", "db3", "db4", "db5", "db6"),
		Open:     func(sharding.Node) (*migrate.Memory, error) { return migrate.NewMemory(), nil },
		Keys:     keys,
		Put: func(_ context.Context, tx *migrate.MemoryTx, key, value string) error {
			return tx.Put(key, value)
		},
		Get: func(_ context.Context, tx *migrate.MemoryTx, key string) (string, bool, error) {
			return tx.Get(key)
		},
		Delete: func(_ context.Context, tx *migrate.MemoryTx, key string) error {
			return tx.Delete(key)
		},
		List: func(_ context.Context, tx *migrate.MemoryTx, _ []int) (keys []string, _ error) {
			for key := range tx.All() {
				keys = append(keys, key)
			}
			return keys, nil
		},
	}
}
