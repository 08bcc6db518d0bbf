//go:build go1.25

package balance

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sharding/sharding"
)

func TestSpreadCallsAreStillBoundedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const goroutines, each = 64, 200
		pool, err := NewPool(sharding.Nodes("a", "b", "c", "d"), PoolConfig{})
		assert.NoError(t, err)
		pool.loads.spread()
		calls := make(chan *Call, goroutines*each)
		var done sync.WaitGroup
		for range goroutines {
			done.Go(func() {
				for range each {
					call, _ := pool.Start(t.Context(), "hot", func(sharding.Node) error { return nil })
					calls <- call
				}
			})
		}
		done.Wait()
		close(calls)
		total := 0
		for _, s := range pool.Status() {
			assert.Less(t, s.InFlight, goroutines*each/4*16/10)
			total += s.InFlight
		}
		assert.Equal(t, goroutines*each, total)

		time.Sleep(2 * spreadFor)
		assert.Zero(t, pool.loads.salt.Load())
		for call := range calls {
			call.Release()
		}
		for i := range pool.loads.all {
			assert.Zero(t, pool.loads.all[i].total.load)
		}
	})
}
