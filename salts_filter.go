package sharding

import (
	"encoding/binary"
	"math/bits"

	"github.com/sharding/sharding/internal/hashing"
)

// A saltFilter rules out nearly every cold key in a fraction of the time that a
// map takes to miss. It has a word of bits for each key, and one bit set.
type saltFilter []uint64

func newSaltFilter(keys map[string]*saltedKey) saltFilter {
	f := make(saltFilter, 8+len(keys))
	for key := range keys {
		word, bit := f.position(key)
		f[word] |= bit
	}
	return f
}

// position hashes weakly, since a collision costs only the map lookup.
func (f saltFilter) position(key string) (word, bit uint64) {
	b := hashing.Bytes(key)
	h := uint64(len(b))
	if len(b) < 8 {
		for _, c := range b {
			h = h<<8 | uint64(c)
		}
	} else {
		last := binary.LittleEndian.Uint64(b[len(b)-8:])
		for ; len(b) > 8; b = b[8:] {
			h = bits.RotateLeft64((h^binary.LittleEndian.Uint64(b))*hashing.Gamma, 29)
		}
		h ^= last
	}
	word, rest := bits.Mul64(h*hashing.Gamma, uint64(len(f)))
	return word, 1 << (rest >> 58)
}

// find returns nil for a cold key.
func (s *Salts) find(key string) *saltedKey {
	if len(s.keys) == 0 {
		return nil
	}
	if word, bit := s.filter.position(key); s.filter[word]&bit == 0 {
		return nil
	}
	return s.keys[key]
}
