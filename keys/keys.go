// Package keys encodes values as strings that sort as the values do, so that
// numbers and times can be sharded by range and scanned in order.
//
// No encoding is a prefix of another of its type, so a tuple is its fields
// joined together, and sorts by its first field, then its second, and so on:
//
//	key := keys.Text(city) + keys.Int(age)
//
// A key does not record the types of its fields. Compare only keys of one
// shape, and read them back with a [Decoder] in the order they were written.
//
// Every encoding is a stored format, specified in docs/reference/keys.md.
package keys

import (
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"time"
)

// Every error of this package wraps one of these.
var (
	ErrInvalid   = errors.New("keys: invalid argument")
	ErrMalformed = errors.New("keys: malformed key")
)

const (
	wordSize = 8
	timeSize = wordSize + 4
	uuidSize = 16
	signBit  = 1 << 63

	// The terminator sorts below every other byte and below an escaped zero,
	// so a string sorts before its extensions whatever field follows it.
	terminator  = "\x00\x01"
	escapedZero = "\x00\xff"
)

// Uint encodes v in 8 bytes.
func Uint(v uint64) string { return string(AppendUint(make([]byte, 0, wordSize), v)) }

// AppendUint appends [Uint](v) to dst.
func AppendUint(dst []byte, v uint64) []byte { return binary.BigEndian.AppendUint64(dst, v) }

// Int encodes v in 8 bytes.
func Int(v int64) string { return string(AppendInt(make([]byte, 0, wordSize), v)) }

// AppendInt appends [Int](v) to dst.
func AppendInt(dst []byte, v int64) []byte { return AppendUint(dst, uint64(v)^signBit) }

// Float encodes v in 8 bytes, in the order of [cmp.Compare]: the two zeros
// share one key, and all NaNs share another, which sorts first.
func Float(v float64) string { return string(AppendFloat(make([]byte, 0, wordSize), v)) }

// AppendFloat appends [Float](v) to dst.
func AppendFloat(dst []byte, v float64) []byte { return AppendUint(dst, floatWord(v)) }

func floatWord(v float64) uint64 {
	switch {
	case math.IsNaN(v):
		return 0
	case v < 0:
		return ^math.Float64bits(v)
	default:
		return math.Float64bits(v) | signBit
	}
}

// Time encodes the instant t, to the nanosecond, in 12 bytes. The location and
// the monotonic clock reading play no part.
func Time(t time.Time) string { return string(AppendTime(make([]byte, 0, timeSize), t)) }

// AppendTime appends [Time](t) to dst.
func AppendTime(dst []byte, t time.Time) []byte {
	return binary.BigEndian.AppendUint32(AppendInt(dst, t.Unix()), uint32(t.Nanosecond()))
}

// UUID encodes id as its 16 bytes, so version 7 UUIDs sort by time.
func UUID(id [16]byte) string { return string(id[:]) }

// AppendUUID appends [UUID](id) to dst.
func AppendUUID(dst []byte, id [16]byte) []byte { return append(dst, id[:]...) }

// Text encodes any bytes as a field that others can follow. It adds two
// bytes, and one more for each zero byte in s. Keys sort by bytes, not by a collation.
func Text(s string) string { return escaped(s) + terminator }

func escaped(s string) string { return strings.ReplaceAll(s, "\x00", escapedZero) }

// AppendText appends [Text](s) to dst.
func AppendText(dst []byte, s string) []byte {
	for {
		before, after, found := strings.Cut(s, "\x00")
		dst = append(dst, before...)
		if !found {
			return append(dst, terminator...)
		}
		dst, s = append(dst, escapedZero...), after
	}
}

// PrefixRange returns the half-open range of the keys that begin with prefix.
// As in KeyRange.Scan, an empty end is unbounded.
func PrefixRange(prefix string) (start, end string) {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			return prefix, prefix[:i] + string([]byte{prefix[i] + 1})
		}
	}
	return prefix, ""
}
