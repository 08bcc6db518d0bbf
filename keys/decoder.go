package keys

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"time"
)

// A Decoder reads the fields of a key from left to right. It accepts only what
// the encoders write. After a malformed field every method returns a zero
// value, so it is enough to check [Decoder.Finish] at the end.
type Decoder struct {
	key    string
	offset int
	err    error
}

// NewDecoder returns a decoder at the first field of key.
func NewDecoder(key string) *Decoder { return &Decoder{key: key} }

// Uint reads a field written by [Uint].
func (d *Decoder) Uint() uint64 {
	var field [wordSize]byte
	d.read(field[:], "unsigned integer")
	return binary.BigEndian.Uint64(field[:])
}

// Int reads a field written by [Int].
func (d *Decoder) Int() int64 {
	var field [wordSize]byte
	if !d.read(field[:], "integer") {
		return 0
	}
	return signed(field[:])
}

// Float reads a field written by [Float].
func (d *Decoder) Float() float64 {
	var field [wordSize]byte
	if !d.read(field[:], "float") {
		return 0
	}
	word := binary.BigEndian.Uint64(field[:])
	v := math.Float64frombits(^word)
	if word&signBit != 0 {
		v = math.Float64frombits(word &^ signBit)
	}
	if floatWord(v) != word {
		d.fail(d.offset-wordSize, "float is a negative zero or a NaN with a payload")
		return 0
	}
	return v
}

// Time reads a field written by [Time], and returns it in UTC.
func (d *Decoder) Time() time.Time {
	var field [timeSize]byte
	if !d.read(field[:], "time") {
		return time.Time{}
	}
	nanoseconds := binary.BigEndian.Uint32(field[wordSize:])
	if time.Duration(nanoseconds) >= time.Second {
		d.fail(d.offset-timeSize, fmt.Sprintf("time has %d nanoseconds", nanoseconds))
		return time.Time{}
	}
	return time.Unix(signed(field[:]), int64(nanoseconds)).UTC()
}

// UUID reads a field written by [UUID].
func (d *Decoder) UUID() [16]byte {
	var field [uuidSize]byte
	d.read(field[:], "UUID")
	return field
}

// Text reads a field written by [Text].
func (d *Decoder) Text() string {
	if d.err != nil {
		return ""
	}
	field, _, found := strings.Cut(d.key[d.offset:], terminator)
	if !found {
		d.fail(d.offset, "text has no terminator")
		return ""
	}
	if strings.Count(field, "\x00") != strings.Count(field, escapedZero) {
		d.fail(d.offset, "text has an unescaped zero byte")
		return ""
	}
	d.offset += len(field) + len(terminator)
	return strings.ReplaceAll(field, escapedZero, "\x00")
}

// Rest reads all that is left, as it stands.
func (d *Decoder) Rest() string {
	if d.err != nil {
		return ""
	}
	rest := d.key[d.offset:]
	d.offset = len(d.key)
	return rest
}

// Finish returns [ErrMalformed] if a field could not be read or if any of the
// key is left over.
func (d *Decoder) Finish() error {
	if d.err == nil && d.offset < len(d.key) {
		d.fail(d.offset, "bytes follow the last field")
	}
	return d.err
}

// read fills field from the key, or leaves it alone and reports false.
func (d *Decoder) read(field []byte, kind string) bool {
	if d.err != nil {
		return false
	}
	if left := len(d.key) - d.offset; left < len(field) {
		d.fail(d.offset, fmt.Sprintf("%s has %d of its %d bytes", kind, left, len(field)))
		return false
	}
	d.offset += copy(field, d.key[d.offset:])
	return true
}

func (d *Decoder) fail(offset int, reason string) {
	d.err = fmt.Errorf("%w: %s at offset %d (%.16x)", ErrMalformed, reason, offset, d.key[offset:])
}

func signed(word []byte) int64 { return int64(binary.BigEndian.Uint64(word) ^ signBit) }
