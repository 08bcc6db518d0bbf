package keys

import (
	"strconv"
	"strings"
	"time"
)

const (
	intTextSize = 20
	// A negative number is written as its distance above -negativeBase.
	negativeBase = 10_000_000_000_000_000_000
	timeTextForm = "2006-01-02T15:04:05.000000Z"
)

var (
	firstTextTime = time.Time{}
	lastTextTime  = time.Date(9999, 12, 31, 23, 59, 59, 999_999_000, time.UTC)
)

// UintText writes v as 20 digits, with leading zeros. Like [IntText] and
// [TimeText] it is printable, and SQL can compute it from a column.
func UintText(v uint64) string { return padded(v, '0') }

// IntText is [UintText] from zero up. Below zero it is '-' and then 10^19 + v
// as 19 digits, so that -1 is "-9999999999999999999".
func IntText(v int64) string {
	if v < 0 {
		return padded(negativeBase+uint64(v), '-')
	}
	return UintText(uint64(v))
}

func padded(v uint64, first byte) string {
	text := [intTextSize]byte([]byte("00000000000000000000"))
	putDigits(text[:], v)
	if text[0] == '0' {
		text[0] = first
	}
	return string(text[:])
}

// putDigits writes v over the last of some zeros.
func putDigits(zeros []byte, v uint64) {
	for i := len(zeros) - 1; v > 0; i-- {
		zeros[i], v = '0'+byte(v%10), v/10
	}
}

// TimeText writes t in UTC, rounded down to the microsecond, as in
// "2026-03-01T12:00:00.000000Z". Times before the year 1 share its first key,
// and those after 9999 its last.
//
// A database may round where this truncates, so truncate a time to its
// column's precision before both storing it and routing by it.
func TimeText(t time.Time) string {
	switch {
	case t.Before(firstTextTime):
		t = firstTextTime
	case t.After(lastTextTime):
		t = lastTextTime
	}
	// Package time writes RFC 3339 several times as fast as any other form.
	var buffer [len(timeTextForm)]byte
	text := t.UTC().AppendFormat(buffer[:0], time.RFC3339)
	text = append(text[:len(text)-1], ".000000Z"...)
	putDigits(text[:len(text)-1], uint64(t.Nanosecond()/1000))
	return string(text)
}

// UintText reads a field written by [UintText].
func (d *Decoder) UintText() uint64 {
	return readText(d, intTextSize, "unsigned integer text", UintText, func(field string) (uint64, error) {
		return strconv.ParseUint(field, 10, 64)
	})
}

// IntText reads a field written by [IntText].
func (d *Decoder) IntText() int64 {
	return readText(d, intTextSize, "integer text", IntText, func(field string) (int64, error) {
		digits, negative := strings.CutPrefix(field, "-")
		v, err := strconv.ParseUint(digits, 10, 64)
		if negative {
			v -= negativeBase
		}
		return int64(v), err
	})
}

// TimeText reads a field written by [TimeText], and returns it in UTC.
func (d *Decoder) TimeText() time.Time {
	return readText(d, len(timeTextForm), "time text", TimeText, func(field string) (time.Time, error) {
		return time.Parse(time.RFC3339, field)
	})
}

// readText accepts a field only if what it parses to is written the same way.
func readText[T any](d *Decoder, size int, kind string, write func(T) string, parse func(string) (T, error)) (zero T) {
	var buffer [len(timeTextForm)]byte
	if !d.read(buffer[:size], kind) {
		return zero
	}
	field := d.key[d.offset-size : d.offset]
	v, err := parse(field)
	if err != nil || write(v) != field {
		d.fail(d.offset-size, strconv.Quote(field)+" is not "+kind)
		return zero
	}
	return v
}
