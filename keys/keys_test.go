package keys_test

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/keys"
)

// These bytes are in users' databases. They must never change.
func TestGoldenEncodings(t *testing.T) {
	for _, c := range []struct{ want, key string }{
		{"0000000000000000", keys.Uint(0)},
		{"0000000000000102", keys.Uint(258)},
		{"ffffffffffffffff", keys.Uint(math.MaxUint64)},
		{"0000000000000000", keys.Int(math.MinInt64)},
		{"7fffffffffffffff", keys.Int(-1)},
		{"8000000000000000", keys.Int(0)},
		{"ffffffffffffffff", keys.Int(math.MaxInt64)},
		{"0000000000000000", keys.Float(math.NaN())},
		{"0000000000000000", keys.Float(math.Float64frombits(0xfff8000000000123))},
		{"000fffffffffffff", keys.Float(math.Inf(-1))},
		{"4007ffffffffffff", keys.Float(-1.5)},
		{"8000000000000000", keys.Float(math.Copysign(0, -1))},
		{"8000000000000000", keys.Float(0)},
		{"bff8000000000000", keys.Float(1.5)},
		{"fff0000000000000", keys.Float(math.Inf(1))},
		{"7ffffff1886e090000000000", keys.Time(time.Time{})},
		{"7fffffffffffffff3b9ac9ff", keys.Time(time.Unix(0, -1))},
		{"800000006553f10000000005", keys.Time(time.Unix(1700000000, 5))},
		{"800000006553f10000000005", keys.Time(time.Unix(1700000000, 5).In(time.FixedZone("", 3600)))},
		{"010200000000000000000000000000ff", keys.UUID([16]byte{1, 2, 15: 0xff})},
		{"0001", keys.Text("")},
		{"6100ff01ff0001", keys.Text("a\x00\x01\xff")},
		{"6100ff00016200", keys.Compound{Partition: "a\x00", Sort: "b\x00"}.Key()},
	} {
		assert.Equal(t, c.want, hex.EncodeToString([]byte(c.key)))
	}
}

// A codec gathers the three functions of one type with its natural order.
type codec[T any] struct {
	encode  func(T) string
	append  func([]byte, T) []byte
	decode  func(*keys.Decoder) T
	compare func(a, b T) int
}

// check compares every pair of the edge values and of some random ones, each
// followed by a field that would reverse the order if it had any influence.
func (c codec[T]) check(t *testing.T, random func() T, values ...T) {
	t.Helper()
	for range 200 {
		values = append(values, random())
	}
	for _, a := range values {
		key := c.encode(a)
		require.Equal(t, "x"+key, string(c.append([]byte("x"), a)))
		d := keys.NewDecoder(key + key)
		require.Zero(t, c.compare(a, c.decode(d)), "round trip of %v", a)
		require.Equal(t, key, d.Rest())
		require.NoError(t, d.Finish())
		for _, b := range values {
			order := c.compare(a, b)
			if strings.Compare(key, c.encode(b)) != order || order < 0 && key+"\xff\xff" >= c.encode(b)+"\x00" {
				require.Failf(t, "keys out of order", "%#v and %#v", a, b)
			}
		}
	}
}

// awkwardText is short and made of the bytes that escaping and prefixes trip on.
func awkwardText(r *rand.Rand) string {
	text := make([]byte, r.IntN(5))
	for i := range text {
		text[i] = "\x00\x01a\x7f\xfe\xff"[r.IntN(6)]
	}
	return string(text)
}

func TestKeysSortAsTheirValuesAndDecodeToThem(t *testing.T) {
	r := seeded.Rand(t)
	randomInt := func() int64 { return int64(r.Uint64()) >> r.IntN(64) }

	codec[uint64]{keys.Uint, keys.AppendUint, (*keys.Decoder).Uint, cmp.Compare[uint64]}.
		check(t, func() uint64 { return r.Uint64() >> r.IntN(64) }, 0, math.MaxUint64)
	codec[int64]{keys.Int, keys.AppendInt, (*keys.Decoder).Int, cmp.Compare[int64]}.
		check(t, randomInt, math.MinInt64, -1, 0, math.MaxInt64)
	codec[float64]{keys.Float, keys.AppendFloat, (*keys.Decoder).Float, cmp.Compare[float64]}.
		check(t, func() float64 { return math.Float64frombits(r.Uint64()) },
			math.NaN(), math.Inf(-1), math.Inf(1), 0, math.Copysign(0, -1),
			math.MaxFloat64, -math.MaxFloat64, math.SmallestNonzeroFloat64, -math.SmallestNonzeroFloat64)
	codec[time.Time]{keys.Time, keys.AppendTime, (*keys.Decoder).Time, time.Time.Compare}.
		check(t, func() time.Time { return time.Unix(randomInt()/2, r.Int64N(1e9)) },
			time.Time{}, time.Now(), time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC))
	codec[[16]byte]{keys.UUID, keys.AppendUUID, (*keys.Decoder).UUID, func(a, b [16]byte) int { return bytes.Compare(a[:], b[:]) }}.
		check(t, func() [16]byte { return [16]byte{byte(r.IntN(4)), 15: byte(r.Uint32())} })
	codec[string]{keys.Text, keys.AppendText, (*keys.Decoder).Text, strings.Compare}.
		check(t, func() string { return awkwardText(r) })
}

func TestCompoundKeysSortByPartitionThenSort(t *testing.T) {
	r := seeded.Rand(t)
	for range 5000 {
		a := keys.Compound{Partition: awkwardText(r), Sort: awkwardText(r)}
		b := keys.Compound{Partition: awkwardText(r), Sort: awkwardText(r)}
		want := cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Sort, b.Sort))
		require.Equal(t, want, cmp.Compare(a.Key(), b.Key()), "%q and %q", a, b)
		require.Equal(t, a.Partition == b.Partition, strings.HasPrefix(b.Key(), keys.Compound{Partition: a.Partition}.Key()))
		require.Equal(t, "x"+a.Key(), string(a.AppendKey([]byte("x"))))

		decoded, err := keys.DecodeCompound(a.Key())
		require.NoError(t, err)
		require.Equal(t, a, decoded)
	}
}

func TestPrefixRangeHoldsExactlyTheKeysWithThePrefix(t *testing.T) {
	r := seeded.Rand(t)
	for range 20000 {
		prefix, key := awkwardText(r), awkwardText(r)
		start, end := keys.PrefixRange(prefix)
		require.Equal(t, strings.HasPrefix(key, prefix), start <= key && (end == "" || key < end), "%q in %q", key, prefix)
	}
}

func TestAppendingAndDecodingDoNotAllocate(t *testing.T) {
	buckets, now, buf := newBuckets(t, 16), time.Now(), make([]byte, 0, 256)
	key := keys.Text("a") + keys.Int(1) + keys.Float(1) + keys.Time(now)
	var err error
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		buf = keys.AppendText(keys.AppendUUID(keys.AppendFloat(buf[:0], 1), [16]byte{}), "a\x00")
		buf = buckets.AppendKey(keys.Compound{Partition: "a", Sort: "b"}.AppendKey(buf), now, "id")

		d := keys.NewDecoder(key)
		_, _, _, _, err = d.Text(), d.Int(), d.Float(), d.Time(), d.Finish()
	}))
	assert.NoError(t, err)
}
