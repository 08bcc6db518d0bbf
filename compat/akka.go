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
	for unit := range codeUnits(entityID) {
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
	var length uint32
	for range codeUnits(s) {
		length++
	}
	h, a, b := length*scalaStringSeed^0x971e137b, uint32(0x95543787), uint32(0x2ad7eb25)
	var word, seen uint32
	for unit := range codeUnits(s) {
		word = word<<16 | unit
		if seen++; seen%2 == 0 || seen == length {
			h = (h^bits.RotateLeft32(word*a, 11)*b)*3 + 0x52dce729
			word, a, b = 0, 5*a+0x7b7d159c, 5*b+0x6bce6396
		}
	}
	return int32(hashing.Murmur3Avalanche(h))
}
