package keys_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/keys"
)

// recode reads one field for each letter of shape and encodes them all again.
func recode(shape, key string) (string, error) {
	d := keys.NewDecoder(key)
	var again string
	for _, kind := range shape {
		switch kind {
		case 'u':
			again += keys.Uint(d.Uint())
		case 'i':
			again += keys.Int(d.Int())
		case 'f':
			again += keys.Float(d.Float())
		case 'T':
			again += keys.Time(d.Time())
		case 'U':
			again += keys.UUID(d.UUID())
		case 't':
			again += keys.Text(d.Text())
		case 'r':
			again += d.Rest()
		}
	}
	return again, d.Finish()
}

var malformedKeys = []struct{ shape, key, message string }{
	{"u", "", "unsigned integer has 0 of its 8 bytes at offset 0"},
	{"ti", "a\x00\x01\x80\x00", "integer has 2 of its 8 bytes at offset 3 (8000)"},
	{"f", "1234567", "float has 7 of its 8 bytes"},
	{"f", keys.Uint(1<<63 - 1), "negative zero"},
	{"f", keys.Uint(1), "NaN with a payload"},
	{"f", keys.Uint(0xfff8 << 48), "NaN with a payload"},
	{"T", keys.Int(0), "time has 8 of its 12 bytes"},
	{"T", keys.Int(0) + "\x3b\x9a\xca\x00", "time has 1000000000 nanoseconds at offset 0"},
	{"U", keys.Int(0), "UUID has 8 of its 16 bytes"},
	{"t", "abc", "no terminator"},
	{"t", "abc\x00", "no terminator"},
	{"t", "a\x00b\x00\x01", "unescaped zero"},
	{"t", "a\x00\x00\x01", "unescaped zero"},
	{"i", keys.Int(0) + "z", "bytes follow the last field at offset 8 (7a)"},
}

func TestDecoderNamesWhatIsMalformed(t *testing.T) {
	for _, c := range malformedKeys {
		_, err := recode(c.shape, c.key)
		require.ErrorIs(t, err, keys.ErrMalformed, "%q", c.key)
		assert.ErrorContains(t, err, c.message)
	}
}

func TestDecoderKeepsItsFirstErrorAndReturnsZeros(t *testing.T) {
	d := keys.NewDecoder(strings.Repeat("x", 1<<20))
	for _, field := range []any{d.Text(), d.Uint(), d.Int(), d.Float(), d.Time(), d.UUID(), d.Text(), d.Rest()} {
		assert.Zero(t, field)
	}
	assert.EqualError(t, d.Finish(), "keys: malformed key: text has no terminator at offset 0 ("+strings.Repeat("78", 16)+")")
}

func TestDecodeCompoundRefusesAPlainKey(t *testing.T) {
	c, err := keys.DecodeCompound("user:1")
	assert.ErrorIs(t, err, keys.ErrMalformed)
	assert.Zero(t, c)
}

// Whatever a decoder accepts must be the one encoding of what it returns.
func FuzzDecoder(f *testing.F) {
	for _, c := range malformedKeys {
		f.Add(c.shape, c.key)
	}
	f.Add("uifTUtr", keys.Uint(1)+keys.Int(-1)+keys.Float(-2)+keys.Time(time.Time{})+keys.UUID([16]byte{})+keys.Text("\x00")+"z")
	f.Fuzz(func(t *testing.T, shape, key string) {
		if again, err := recode(shape, key); err != nil {
			require.ErrorIs(t, err, keys.ErrMalformed)
		} else {
			require.Equal(t, key, again)
		}
	})
}
