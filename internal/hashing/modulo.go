package hashing

import (
	"hash/crc32"
	"math"

	"github.com/cespare/xxhash/v2"
)

// Decimal reads a key of ASCII digits alone that fits in 64 bits. Unlike
// strconv.ParseUint, it allocates nothing on refusing one.
func Decimal(key string) (n uint64, ok bool) {
	for i := range len(key) {
		digit := uint64(key[i] - '0')
		if digit > 9 || n > math.MaxUint64/10 || n*10+digit < digit {
			return 0, false
		}
		n = n*10 + digit
	}
	return n, key != ""
}

// DecimalOrXXHash spreads the keys that are not numbers, so that they overload no node.
func DecimalOrXXHash(key string) uint64 {
	if n, ok := Decimal(key); ok {
		return n
	}
	return xxhash.Sum64String(key)
}

// CRC32 is the IEEE CRC-32.
func CRC32(key string) uint64 { return uint64(crc32.ChecksumIEEE(Bytes(key))) }

// FNV1a32 is hash/fnv's New32a without its state.
func FNV1a32(key string) uint64 { return uint64(fnv1a[uint32](key, 0x811c9dc5, 0x01000193)) }

// FNV1a64 is hash/fnv's New64a without its state.
func FNV1a64(key string) uint64 { return fnv1a[uint64](key, 0xcbf29ce484222325, 0x100000001b3) }

func fnv1a[T uint32 | uint64](key string, sum, prime T) T {
	for i := range len(key) {
		sum = (sum ^ T(key[i])) * prime
	}
	return sum
}
