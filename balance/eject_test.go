//go:build go1.25

package balance_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/balance"
)

func TestTrialsBackOffUntilTheNodeReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := must(balance.NewPool(numbered(3), balance.PoolConfig{}))
		owner := faults{}.servedBy(pool, "k")
		var trials []int
		for second := range 31 {
			for range 3 {
				if tried := must(faults{owner: errRefused}.do(pool, "k")); tried[0] == owner {
					trials = append(trials, second)
				}
			}
			time.Sleep(time.Second)
		}
		assert.Equal(t, []int{0, 1, 3, 7, 15, 23}, trials)
		assert.Equal(t, owner, faults{}.servedBy(pool, "k"))
		assert.Empty(t, downIn(pool))

		faults{owner: errRefused}.servedBy(pool, "k")
		time.Sleep(time.Second)
		assert.Equal(t, owner, faults{}.servedBy(pool, "k"), "the cooldown starts again")
	})
}

func TestOnlyATrialsAnswerBringsANodeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := must(balance.NewPool(numbered(3), balance.PoolConfig{}))
		owner := faults{}.servedBy(pool, "k")
		early := must(pool.Start(t.Context(), "k", succeed))
		faults{owner: errRefused}.servedBy(pool, "k")
		early.Report(nil)
		require.Equal(t, []string{owner}, downIn(pool))

		time.Sleep(time.Second)
		trial := must(pool.Start(t.Context(), "k", succeed))
		assert.NotEqual(t, owner, faults{}.servedBy(pool, "k"), "one trial at a time")
		trial.Report(errAnswer)
		assert.Empty(t, downIn(pool))
	})
}

func TestANodeThatIsMarkedDownGetsNoTrial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := must(balance.NewPool(numbered(3), balance.PoolConfig{}))
		owner := faults{}.servedBy(pool, "k")
		faults{owner: errRefused}.servedBy(pool, "k")
		pool.MarkDown(owner)
		time.Sleep(time.Hour)
		assert.NotEqual(t, owner, faults{}.servedBy(pool, "k"))
	})
}
