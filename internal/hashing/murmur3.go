package hashing

import (
	"encoding/binary"
	"math/bits"
)

// Murmur3x32 is MurmurHash3 x86_32. It is written here because Sum32 of
// spaolacci/murmur3 v1.1.0 dies of a checkptr error under the race detector.
func Murmur3x32(key string, seed uint32) uint32 {
	h, rest := seed, Bytes(key)
	for ; len(rest) >= 4; rest = rest[4:] {
		h = Murmur3Word(h, binary.LittleEndian.Uint32(rest))
	}
	var tail uint32
	for i, b := range rest {
		tail |= uint32(b) << (8 * i)
	}
	return Murmur3Avalanche(Murmur3Tail(h, tail) ^ uint32(len(key)))
}

// Murmur3Word mixes one whole word into the state h.
func Murmur3Word(h, word uint32) uint32 {
	return bits.RotateLeft32(Murmur3Tail(h, word), 13)*5 + 0xe6546b64
}

// Murmur3Tail mixes in the last, partial word. A zero word changes nothing.
func Murmur3Tail(h, word uint32) uint32 {
	return h ^ bits.RotateLeft32(word*0xcc9e2d51, 15)*0x1b873593
}

// Murmur3Avalanche is the final step, after the length has been xored in.
func Murmur3Avalanche(h uint32) uint32 {
	h = (h ^ h>>16) * 0x85ebca6b
	h = (h ^ h>>13) * 0xc2b2ae35
	return h ^ h>>16
}
