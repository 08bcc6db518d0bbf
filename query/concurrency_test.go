//go:build go1.25

package query_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/query"
)

// A bubble fails if a goroutine is left behind, so this checks for leaks too.
func TestConcurrencyIsBounded(t *testing.T) {
	nodes := make([]string, 64)
	for i := range nodes {
		nodes[i] = strconv.Itoa(i)
	}
	for concurrency, rounds := range map[int]time.Duration{0: 2, 1: 64, 9: 8, 100: 1} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			_, err := query.Scatter(t.Context(), query.Config{Concurrency: concurrency}, nodes,
				func(context.Context, string) (int, error) {
					time.Sleep(time.Second)
					return 0, nil
				})
			require.NoError(t, err)
			assert.Equal(t, rounds*time.Second, time.Since(start))
		})
	}
}
