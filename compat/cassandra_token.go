package compat

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/hashing"
)

// CassandraToken returns the Murmur3Partitioner token of a serialized partition
// key. The empty key has the minimum token, as on the server, and no other key
// has.
func CassandraToken(key string) int64 {
	if key == "" {
		return math.MinInt64
	}
	token := int64(cassandraMurmur3(hashing.Bytes(key)))
	if token == math.MinInt64 {
		return math.MaxInt64
	}
	return token
}

// AppendCassandraKey appends to dst the partition key that has these columns,
// each serialized as the CQL protocol does: text as UTF-8, an int as 4 bytes and
// a bigint as 8, big-endian, a uuid as 16. It returns dst unchanged, with an
// error, if there is no column or one is longer than 65,535 bytes.
func AppendCassandraKey(dst []byte, columns ...[]byte) ([]byte, error) {
	if len(columns) == 0 {
		return dst, fmt.Errorf("%w: a partition key needs a column", ErrInvalid)
	}
	for i, column := range columns {
		if len(column) > math.MaxUint16 {
			return dst, invalid(sharding.ErrLimit, "column %d has %d bytes, at most %d", i, len(column), math.MaxUint16)
		}
	}
	if len(columns) == 1 {
		return append(dst, columns[0]...), nil
	}
	for _, column := range columns {
		dst = binary.BigEndian.AppendUint16(dst, uint16(len(column)))
		dst = append(append(dst, column...), 0)
	}
	return dst, nil
}

// cassandraMurmur3 is the first half of MurmurHash3 x64 128, except that the
// bytes of the tail are sign-extended, which rules out a library.
func cassandraMurmur3(data []byte) uint64 {
	const c1, c2 = 0x87c37b91114253d5, 0x4cf5ad432745937f
	scrambleLow := func(k uint64) uint64 { return bits.RotateLeft64(k*c1, 31) * c2 }
	scrambleHigh := func(k uint64) uint64 { return bits.RotateLeft64(k*c2, 33) * c1 }

	length := uint64(len(data))
	var h1, h2 uint64
	for ; len(data) >= 16; data = data[16:] {
		h1 ^= scrambleLow(binary.LittleEndian.Uint64(data))
		h1 = (bits.RotateLeft64(h1, 27)+h2)*5 + 0x52dce729
		h2 ^= scrambleHigh(binary.LittleEndian.Uint64(data[8:]))
		h2 = (bits.RotateLeft64(h2, 31)+h1)*5 + 0x38495ab5
	}
	var tail [2]uint64
	for i, b := range data {
		tail[i/8] ^= uint64(int8(b)) << (i % 8 * 8)
	}
	h1 ^= scrambleLow(tail[0]) ^ length
	h2 ^= scrambleHigh(tail[1]) ^ length
	return murmur3Avalanche64(h1+h2) + murmur3Avalanche64(h1+2*h2)
}

func murmur3Avalanche64(h uint64) uint64 {
	h = (h ^ h>>33) * 0xff51afd7ed558ccd
	h = (h ^ h>>33) * 0xc4ceb9fe1a85ec53
	return h ^ h>>33
}
