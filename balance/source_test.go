package balance_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
)

func TestABadLookupKeepsTheLastList(t *testing.T) {
	var (
		report   func(balance.Lookup)
		failures []error
		builds   int
		ended    bool
	)
	ctx, cancel := context.WithCancel(t.Context())
	pool := must(balance.Follow(ctx, func(ctx context.Context, r func(balance.Lookup)) {
		report = r
		r(balance.Lookup{Nodes: numbered(2)})
		<-ctx.Done()
		ended = true
	}, balance.PoolConfig{
		Layout: func(nodes []sharding.Node) (sharding.Partitioner, error) {
			builds++
			return sharding.NewJump(nodes)
		},
		OnEvent: func(e balance.Event) {
			if e.Kind == balance.EventLookupFailed {
				failures = append(failures, e.Err)
			}
		},
	}))
	cancel()
	report(balance.Lookup{Err: errAnswer})
	report(balance.Lookup{})
	report(balance.Lookup{Nodes: numbered(2)})
	require.Len(t, failures, 2)
	assert.ErrorIs(t, failures[0], errAnswer)
	assert.ErrorIs(t, failures[1], sharding.ErrNoNodes)
	assert.Len(t, pool.Status(), 2)
	assert.Equal(t, 1, builds)

	report(balance.Lookup{Nodes: numbered(3)})
	assert.Len(t, pool.Status(), 3)
	assert.False(t, ended)
	pool.Close()
	assert.True(t, ended)
	assert.Len(t, failures, 2)
}

func TestFollowFailsWithItsFirstLookup(t *testing.T) {
	for want, source := range map[string]balance.Source{
		"source is nil":     nil,
		"no such user":      func(_ context.Context, report func(balance.Lookup)) { report(balance.Lookup{Err: errAnswer}) },
		"no nodes":          func(_ context.Context, report func(balance.Lookup)) { report(balance.Lookup{}) },
		"stopped reporting": func(context.Context, func(balance.Lookup)) {},
		"panic: boom":       func(context.Context, func(balance.Lookup)) { panic("boom") },
	} {
		_, err := balance.Follow(t.Context(), source, balance.PoolConfig{})
		assert.ErrorContains(t, err, want)
	}
	ctx, cancel := context.WithCancel(t.Context())
	_, err := balance.Follow(ctx, func(open context.Context, _ func(balance.Lookup)) {
		cancel()
		<-open.Done()
	}, balance.PoolConfig{})
	assert.ErrorIs(t, err, context.Canceled)
}
