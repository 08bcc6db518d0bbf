package compat

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"unicode/utf16"

	"github.com/sharding/sharding/internal/hashing"
)

// codeUnits yields the chars of the Java string that holds text.
func codeUnits(text string) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for _, r := range text {
			if utf16.RuneLen(r) == 2 {
				var high rune
				if high, r = utf16.EncodeRune(r); !yield(uint32(high)) {
					return
				}
			}
			if !yield(uint32(r)) {
				return
			}
		}
	}
}

// startsASCII reports whether text begins with eight bytes that are each a code
// unit. The hashes take such bytes in one step, and decode only what follows.
func startsASCII(text []byte) bool {
	return len(text) >= 8 && binary.LittleEndian.Uint64(text)&0x8080808080808080 == 0
}

// Where the first code unit of a pair goes in a 32-bit word, as a rotation.
const (
	firstUnitLow  = 0
	firstUnitHigh = 16
)

// murmur3Units runs Murmur3 over pairs of code units. It stops before the
// length is mixed in, because the systems disagree on what that counts.
func murmur3Units(text string, seed uint32, rotation int) (h, units uint32) {
	h = seed
	for b := hashing.Bytes(text); startsASCII(b); b, units = b[8:], units+8 {
		h = hashing.Murmur3Word(h, bits.RotateLeft32(uint32(b[1])<<16|uint32(b[0]), rotation))
		h = hashing.Murmur3Word(h, bits.RotateLeft32(uint32(b[3])<<16|uint32(b[2]), rotation))
		h = hashing.Murmur3Word(h, bits.RotateLeft32(uint32(b[5])<<16|uint32(b[4]), rotation))
		h = hashing.Murmur3Word(h, bits.RotateLeft32(uint32(b[7])<<16|uint32(b[6]), rotation))
	}
	var first uint32
	for unit := range codeUnits(text[units:]) {
		if units++; units%2 == 1 {
			first = unit
		} else {
			h = hashing.Murmur3Word(h, bits.RotateLeft32(unit<<16|first, rotation))
		}
	}
	if units%2 == 1 {
		h = hashing.Murmur3Tail(h, first)
	}
	return h, units
}
