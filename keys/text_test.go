package keys_test

import (
	"cmp"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/keys"
)

func TestTextFormsAreFrozen(t *testing.T) {
	oslo := time.FixedZone("", 3600)
	for _, c := range [][2]string{
		{"00000000000000000042", keys.IntText(42)},
		{"00000000000000000042", keys.UintText(42)},
		{"09223372036854775807", keys.IntText(math.MaxInt64)},
		{"18446744073709551615", keys.UintText(math.MaxUint64)},
		{"-9999999999999999999", keys.IntText(-1)},
		{"-0776627963145224192", keys.IntText(math.MinInt64)},
		{"2026-03-01T11:00:00.000001Z", keys.TimeText(time.Date(2026, 3, 1, 12, 0, 0, 1999, oslo))},
		{"1969-12-31T23:59:59.999999Z", keys.TimeText(time.Unix(0, -1))},
		{"0001-01-01T00:00:00.000000Z", keys.TimeText(time.Date(-44, 3, 15, 0, 0, 0, 0, time.UTC))},
		{"9999-12-31T23:59:59.999999Z", keys.TimeText(time.Date(10000, 1, 2, 0, 0, 0, 0, time.UTC))},
	} {
		assert.Equal(t, c[0], c[1])
	}
}

func TestTextFormsSortAndReadBack(t *testing.T) {
	r := seeded.Rand(t)
	for range 5000 {
		a, b := int64(r.Uint64())>>r.IntN(64), int64(r.Uint64())>>r.IntN(64)
		then, now := time.UnixMicro(a>>8).UTC(), time.UnixMicro(b>>8).UTC()
		require.Equal(t, cmp.Compare(a, b), strings.Compare(keys.IntText(a), keys.IntText(b)))
		require.Equal(t, cmp.Compare(uint64(a), uint64(b)), strings.Compare(keys.UintText(uint64(a)), keys.UintText(uint64(b))))
		require.Equal(t, then.Compare(now), strings.Compare(keys.TimeText(then), keys.TimeText(now)))

		d := keys.NewDecoder(keys.IntText(a) + keys.TimeText(then) + keys.UintText(uint64(b)))
		require.Equal(t, a, d.IntText())
		require.Equal(t, then, d.TimeText())
		require.Equal(t, uint64(b), d.UintText())
		require.NoError(t, d.Finish())
	}
}

func TestOnlyWrittenTextIsRead(t *testing.T) {
	for _, key := range []string{"42", "+0000000000000000042", "-0000000000000000042", "09223372036854775808", "0000000000000000004x"} {
		d := keys.NewDecoder(key)
		assert.Zero(t, d.IntText())
		assert.ErrorIs(t, d.Finish(), keys.ErrMalformed, key)
	}
	for _, key := range []string{"2026-03-01T12:00:00Z", "2026-03-01 12:00:00.000000Z", "2026-03-01T12:00:00,000000Z", "2026-02-30T12:00:00.000000Z", "0000-03-01T12:00:00.000000Z"} {
		d := keys.NewDecoder(key)
		assert.Zero(t, d.TimeText())
		assert.ErrorIs(t, d.Finish(), keys.ErrMalformed, key)
	}
}
