package redis_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

func total(usage migrate.Usage) (sum migrate.SlotUsage) {
	for _, slot := range usage.Slots {
		sum.Rows, sum.Bytes, sum.Load = sum.Rows+slot.Rows, sum.Bytes+slot.Bytes, sum.Load+slot.Load
	}
	return sum
}

func TestMeasureFindsTheLargestAndBusiestKeys(t *testing.T) {
	t.Parallel()
	n := fencedNode(t, migrate.Serving)
	n.fillStrings(3000)
	n.must("setrange", "large", 2_000_000, "v")
	n.grow("sadd", "middling", 1000)

	var usage migrate.Usage
	whileWriting(t, func(i int) error {
		key := []string{"quiet", "busy"}[min(i%10, 1)]
		_, err := n.send(key, "exists", key)
		return err
	}, func() {
		for len(usage.Busiest) < 2 || total(usage).Load < 60 { // a loaded machine may send few calls in a second
			var err error
			usage, err = n.Measure(t.Context(), everything(), 2)
			require.NoError(t, err)
		}
	})

	require.Len(t, usage.Largest, 2)
	assert.Equal(t, []string{"large", "middling", "busy"}, []string{usage.Largest[0].Key, usage.Largest[1].Key, usage.Busiest[0].Key})
	assert.InEpsilon(t, 2_000_000, usage.Largest[0].Bytes, 0.01)
	assert.EqualValues(t, 3002, total(usage).Rows)
	assert.Equal(t, usage.Busiest[0].Load+usage.Busiest[1].Load, total(usage).Load)
}

func TestMeasureScalesASample(t *testing.T) {
	t.Parallel()
	const keys = 150_000
	n := fencedNode(t, migrate.Serving, debug...)
	n.must("debug", "populate", keys, "k", 1000)
	half := everything()
	half.Slots = half.Slots[:len(half.Slots)/2]
	for top, tolerance := range []float64{0.2, 0.02} {
		n.must("config", "resetstat")
		usage, err := n.Measure(t.Context(), half, top)
		require.NoError(t, err)
		assert.InEpsilon(t, keys/2, total(usage).Rows, tolerance)
		assert.InEpsilon(t, keys/2*1064, total(usage).Bytes, tolerance)
		assert.Regexp(t, `^calls=([45]\d{4}|\d{3}),`, n.raw.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_type"))
	}
}
