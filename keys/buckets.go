package keys

import (
	"encoding/binary"
	"fmt"
	"iter"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	bucketSize = 2
	maxBuckets = 1 << (8 * bucketSize)
)

// Buckets spreads time-ordered keys, which would otherwise all be written to
// the last range of a layout, by starting each with one of a fixed number of
// prefixes. In return, a query over time reads one range in every bucket.
//
// The count is a part of the stored format: another count gives other keys.
// A Buckets is immutable. Make one with [NewBuckets].
type Buckets struct{ count int }

// NewBuckets returns count buckets, from 1 to 65,536.
func NewBuckets(count int) (*Buckets, error) {
	if count < 1 || count > maxBuckets {
		return nil, fmt.Errorf("%w: bucket count %d is not from 1 to %d", ErrInvalid, count, maxBuckets)
	}
	return &Buckets{count: count}, nil
}

// Key returns the key of the record with this time and ID. The bucket depends
// on both, so a burst at one instant is spread and so is one ID's history, and
// whoever knows both can read the record without a scan.
func (b *Buckets) Key(t time.Time, id string) string {
	var buf [64]byte
	return string(b.AppendKey(buf[:0], t, id))
}

// AppendKey appends [Buckets.Key] to dst.
func (b *Buckets) AppendKey(dst []byte, t time.Time, id string) []byte {
	start := len(dst)
	dst = append(dst, make([]byte, bucketSize)...)
	dst = append(AppendTime(dst, t), id...)
	binary.BigEndian.PutUint16(dst[start:], b.bucket(xxhash.Sum64(dst[start+bucketSize:])))
	return dst
}

// Decode is the inverse of [Buckets.Key]. It refuses a key that is in the wrong
// bucket, which is the sign of a writer with another count.
func (b *Buckets) Decode(key string) (t time.Time, id string, err error) {
	var prefix [bucketSize]byte
	d := NewDecoder(key)
	d.read(prefix[:], "bucket")
	t, id = d.Time(), d.Rest()
	if err := d.Finish(); err != nil {
		return time.Time{}, "", err
	}
	got, want := binary.BigEndian.Uint16(prefix[:]), b.bucket(xxhash.Sum64String(key[bucketSize:]))
	if got != want {
		return time.Time{}, "", fmt.Errorf("%w: %.32x is in bucket %d, but of %d buckets it belongs in %d",
			ErrMalformed, key, got, b.count, want)
	}
	return t, id, nil
}

// Ranges yields the start and end of one half-open range of keys per bucket, in
// order. Together they hold exactly the records with from <= time < to, and each
// is in time order. There are none unless from is before to.
func (b *Buckets) Ranges(from, to time.Time) iter.Seq2[string, string] {
	return func(yield func(start, end string) bool) {
		start, end := Time(from), Time(to)
		if start >= end {
			return
		}
		for bucket := range b.count {
			if prefix := bucketPrefix(bucket); !yield(prefix+start, prefix+end) {
				return
			}
		}
	}
}

// Splits returns the split points that give each bucket a range of its own in
// sharding.NewKeyRange.
func (b *Buckets) Splits() []string {
	splits := make([]string, b.count-1)
	for i := range splits {
		splits[i] = bucketPrefix(i + 1)
	}
	return splits
}

func (b *Buckets) bucket(hash uint64) uint16 { return uint16(hash % uint64(b.count)) }

func bucketPrefix(bucket int) string {
	return string(binary.BigEndian.AppendUint16(nil, uint16(bucket)))
}
