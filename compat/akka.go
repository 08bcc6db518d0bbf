package compat

import (
	"math/bits"

	"github.com/sharding/sharding/internal/hashing"
)

// Akka returns the shard that the hash-code message extractors of Akka and Pekko
// give an entity; its name is the number in decimal. As there, the shard is
// negative for an ID whose hash code is -2³¹, unless shards is a power of two.
func Akka(entityID string, shards int) int {
	var hashCode int32
	b := hashing.Bytes(entityID)
	for ; startsASCII(b); b = b[8:] {
		const p2, p4 = 31 * 31, 31 * 31 * 31 * 31
		pair := func(i int) int32 { return 31*int32(b[i]) + int32(b[i+1]) }
		hashCode = (hashCode*p4+pair(0)*p2+pair(2))*p4 + (pair(4)*p2 + pair(6))
	}
	for unit := range codeUnits(entityID[len(entityID)-len(b):]) {
		hashCode = 31*hashCode + int32(unit)
	}
	return int(max(hashCode, -hashCode) % int32(count(shards)))
}

const scalaStringSeed = 0xf7ca7fd2

// ScalaMurmurHash3 is scala.util.hashing.MurmurHash3.stringHash.
func ScalaMurmurHash3(s string) int32 {
	h, units := murmur3Units(s, scalaStringSeed, firstUnitHigh)
	return int32(hashing.Murmur3Avalanche(h ^ units))
}

// ScalaMurmurHash is the older scala.util.MurmurHash.stringHash, which Pekko's
// consistent-hashing router uses.
func ScalaMurmurHash(s string) int32 {
	ascii := 0
	for startsASCII(hashing.Bytes(s[ascii:])) {
		ascii += 8
	}
	length := uint32(ascii)
	for range codeUnits(s[ascii:]) {
		length++
	}
	h, a, b := length*scalaStringSeed^0x971e137b, uint32(0x95543787), uint32(0x2ad7eb25)
	step := func(word uint32) {
		h = (h^bits.RotateLeft32(word*a, 11)*b)*3 + 0x52dce729
		a, b = 5*a+0x7b7d159c, 5*b+0x6bce6396
	}
	for i := 1; i < ascii; i += 2 {
		step(uint32(s[i-1])<<16 | uint32(s[i]))
	}
	word, seen := uint32(0), uint32(ascii)
	for unit := range codeUnits(s[ascii:]) {
		word = word<<16 | unit
		if seen++; seen%2 == 0 || seen == length {
			step(word)
			word = 0
		}
	}
	return int32(hashing.Murmur3Avalanche(h))
}
