package keys_test

import (
	"encoding/hex"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/keys"
)

func newBuckets(t testing.TB, count int) *keys.Buckets {
	t.Helper()
	buckets, err := keys.NewBuckets(count)
	require.NoError(t, err)
	return buckets
}

// The expected keys were computed from the specification with libxxhash 0.8.1.
func TestGoldenBucketKeys(t *testing.T) {
	for _, c := range []struct {
		count    int
		time     time.Time
		id, want string
	}{
		{1, time.Unix(1700000000, 0), "a", "0000800000006553f1000000000061"},
		{16, time.Unix(1700000000, 0), "order-1", "000f800000006553f100000000006f726465722d31"},
		{16, time.Unix(1700000000, 1), "order-1", "000c800000006553f100000000016f726465722d31"},
		{1000, time.Unix(-1, 999999999), "", "00127fffffffffffffff3b9ac9ff"},
		{65536, time.Unix(1700000000, 5), "\x00\xff", "658f800000006553f1000000000500ff"},
	} {
		buckets := newBuckets(t, c.count)
		key := buckets.Key(c.time, c.id)
		assert.Equal(t, c.want, hex.EncodeToString([]byte(key)))
		assert.Equal(t, "x"+key, string(buckets.AppendKey([]byte("x"), c.time, c.id)))

		at, id, err := buckets.Decode(key)
		require.NoError(t, err)
		assert.Equal(t, c.time.UTC(), at)
		assert.Equal(t, c.id, id)
	}
}

func TestBucketsSpreadWritesEvenlyOverTheirSplits(t *testing.T) {
	buckets := newBuckets(t, 8)
	splits := buckets.Splits()
	for name, key := range map[string]func(i int) string{
		"one instant": func(i int) string { return buckets.Key(time.Unix(0, 0), strconv.Itoa(i)) },
		"one ID":      func(i int) string { return buckets.Key(time.Unix(int64(i), 0), "sensor") },
	} {
		counts := make([]int, 8)
		for i := range 16000 {
			index, _ := slices.BinarySearch(splits, key(i))
			counts[index]++
		}
		assert.InEpsilonSlice(t, slices.Repeat([]int{2000}, 8), counts, 0.1, name)
	}
}

func TestRangesHoldExactlyTheRecordsOfAPeriod(t *testing.T) {
	r := seeded.Rand(t)
	randomTime := func() time.Time { return time.Unix(r.Int64N(4)-2, r.Int64N(2)) }
	for _, count := range []int{1, 5, 300} {
		buckets := newBuckets(t, count)
		for range 1000 {
			from, to, at := randomTime(), randomTime(), randomTime()
			key, holders := buckets.Key(at, awkwardText(r)), 0
			for start, end := range buckets.Ranges(from, to) {
				if start <= key && key < end {
					holders++
				}
			}
			require.Equal(t, !at.Before(from) && at.Before(to), holders == 1, "%v in [%v, %v)", at, from, to)
		}
	}
}

func TestRangesStopsEarlyAndIsEmptyForAnEmptyPeriod(t *testing.T) {
	buckets, now := newBuckets(t, 4), time.Now()
	for range buckets.Ranges(now, now) {
		assert.Fail(t, "a range for an empty period")
	}
	for start := range buckets.Ranges(now, now.Add(1)) {
		assert.Equal(t, "\x00\x00"+keys.Time(now), start)
		break
	}
}

func TestBucketsRefuseBadCountsAndForeignKeys(t *testing.T) {
	for _, count := range []int{-1, 0, 65537} {
		_, err := keys.NewBuckets(count)
		require.ErrorIs(t, err, keys.ErrInvalid)
		assert.ErrorContains(t, err, strconv.Itoa(count))
	}
	_, _, err := newBuckets(t, 16).Decode(newBuckets(t, 65536).Key(time.Unix(0, 0), "a"))
	require.ErrorIs(t, err, keys.ErrMalformed)
	assert.ErrorContains(t, err, "of 16 buckets")
}

func FuzzBucketsDecode(f *testing.F) {
	buckets := newBuckets(f, 2)
	f.Add("")
	f.Add("\x00\x00short")
	f.Add(buckets.Key(time.Unix(1, 2), "id"))
	f.Fuzz(func(t *testing.T, key string) {
		if at, id, err := buckets.Decode(key); err != nil {
			require.ErrorIs(t, err, keys.ErrMalformed)
		} else {
			require.Equal(t, key, buckets.Key(at, id))
		}
	})
}
