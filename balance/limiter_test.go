package balance_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/balance"
)

func TestLimiterAdmitsExactlyItsLimit(t *testing.T) {
	limiter := must(balance.NewLimiter(balance.LimiterConfig{}))
	outcomes := tally(1000, func() string {
		if _, err := limiter.Acquire("a"); err != nil {
			return "shed"
		}
		return "admitted"
	})
	assert.Equal(t, map[string]int{"admitted": 256, "shed": 744}, outcomes)
	assert.Equal(t, 256, limiter.Load("a"))
	assert.Zero(t, limiter.Load("b"))
}

func TestLimiterFreesOnePlaceForEachLease(t *testing.T) {
	limiter := must(balance.NewLimiter(balance.LimiterConfig{MaxInFlight: 1}))
	first := must(limiter.Acquire("a"))
	first.Release()
	must(limiter.Acquire("a"))
	first.Release()

	_, err := limiter.Acquire("a")
	require.ErrorIs(t, err, balance.ErrOverloaded)
	assert.Equal(t, &balance.OverloadError{Node: "a", Limit: 1}, err)
	assert.Equal(t, "b", must(limiter.Acquire("b")).Node())
}
