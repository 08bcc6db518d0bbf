package compat

import (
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

// Where the first code unit of a pair goes in a 32-bit word, as a rotation.
const (
	firstUnitLow  = 0
	firstUnitHigh = 16
)

// murmur3Units runs Murmur3 over pairs of code units. It stops before the
// length is mixed in, because the systems disagree on what that counts.
func murmur3Units(text string, seed uint32, rotation int) (h, units uint32) {
	h = seed
	var first uint32
	for unit := range codeUnits(text) {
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
