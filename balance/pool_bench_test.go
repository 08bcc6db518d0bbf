package balance_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
)

// BenchmarkPool's "parallel" rows are to be run with -cpu 1,2.
func BenchmarkPool(b *testing.B) {
	var keys [1 << 15]string
	for i := range keys {
		keys[i] = fmt.Sprint("user:", rand.Uint32())
	}
	ctx := context.Background()
	for _, size := range []int{10, 100} {
		nodes := numbered(size)
		run := func(name string, f func(*testing.B)) { b.Run(fmt.Sprintf("nodes=%d/%s", size, name), f) }
		// busy returns a pool that has calls in flight.
		busy := func(calls int) *balance.Pool {
			pool := must(balance.NewPool(nodes, balance.PoolConfig{}))
			for range calls {
				must(pool.Start(ctx, fmt.Sprint(rand.Uint64()), succeed))
			}
			return pool
		}
		run("Ring.Locate", func(b *testing.B) {
			ring := must(sharding.NewRing(nodes))
			for i := 0; b.Loop(); i++ {
				ring.Locate(keys[i%len(keys)])
			}
		})
		run("Ring.Locate/parallel", func(b *testing.B) { // shows what the machine's cores can give
			ring := must(sharding.NewRing(nodes))
			b.RunParallel(func(pb *testing.PB) {
				for i := 0; pb.Next(); i++ {
					ring.Locate(keys[i%len(keys)])
				}
			})
		})
		for _, load := range []int{0, 10} {
			run(fmt.Sprintf("load=%d/Do", load), func(b *testing.B) {
				pool := busy(load * size)
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					_ = pool.Do(ctx, keys[i%len(keys)], succeed)
				}
			})
			run(fmt.Sprintf("load=%d/parallel", load), func(b *testing.B) {
				pool := busy(load * size)
				b.ResetTimer()
				b.RunParallel(func(pb *testing.PB) {
					for i := rand.IntN(len(keys)); pb.Next(); i++ {
						_ = pool.Do(ctx, keys[i%len(keys)], succeed)
					}
				})
			})
		}
	}
}

func succeed(sharding.Node) error { return nil }
