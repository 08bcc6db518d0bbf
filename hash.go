package sharding

import (
	"encoding/binary"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
	"github.com/spaolacci/murmur3"

	"github.com/sharding/sharding/internal/hashing"
)

// A Hash turns keys into numbers of a declared width. The zero Hash is invalid.
type Hash struct {
	name   string
	bits   int
	sum    func(key string) uint64
	custom bool
	// moduloOnly marks a hash whose high bits are too poor for a ring or a score.
	moduloOnly bool
}

// The built-in hashes.
var (
	// XXHash is XXH64 with seed 0.
	XXHash = Hash{name: "xxhash", bits: 64, sum: xxhash.Sum64String}
	// Murmur3 is the first half of MurmurHash3 x64_128 with seed 0. It is
	// refused on big-endian machines, where its implementation gives other answers.
	Murmur3 = Hash{name: "murmur3", bits: 64, sum: func(key string) uint64 { return murmur3.Sum64(hashing.Bytes(key)) }}
	// Murmur3x32 is MurmurHash3 x86_32 with seed 0.
	Murmur3x32 = Hash{name: "murmur3x32", bits: 32, sum: func(key string) uint64 { return uint64(hashing.Murmur3x32(key, 0)) }}
	// CRC16 is the CRC-16/XMODEM of Redis Cluster. It serves only [Slots] whose
	// count is a power of two up to 65,536.
	CRC16 = Hash{name: "crc16", bits: 16, sum: func(key string) uint64 { return uint64(hashing.CRC16(key)) }}
)

// The hashes of fleets that were sharded by hand, as hash(key) % n. They serve
// only [HashMod] and [Slots].
var (
	// Decimal is the key read as an unsigned decimal number, so that a layout
	// can be id % n. A number is ASCII digits alone, leading zeros allowed, up to
	// 2^64-1. Any other key, such as "-1", "+1" or "", is placed by [XXHash], as
	// a lookup cannot fail, and [Slots.CheckKey] refuses it.
	Decimal = Hash{name: "decimal", bits: 64, sum: hashing.DecimalOrXXHash, moduloOnly: true}
	// CRC32 is the IEEE CRC-32 of zlib, PHP's crc32 and MySQL's CRC32, unsigned.
	CRC32 = Hash{name: "crc32", bits: 32, sum: hashing.CRC32, moduloOnly: true}
	// FNV1a32 is 32-bit FNV-1a, unsigned.
	FNV1a32 = Hash{name: "fnv1a32", bits: 32, sum: hashing.FNV1a32, moduloOnly: true}
	// FNV1a64 is 64-bit FNV-1a, unsigned.
	FNV1a64 = Hash{name: "fnv1a64", bits: 64, sum: hashing.FNV1a64, moduloOnly: true}
)

// NewHash names a function of your own, of whose result the low bits, 1 to 64
// of them, are used. Layouts save the name alone, so the function must never
// change, and [Unmarshal] must be given it. It must be safe for concurrent use
// and must not keep key. A [Ring] uses the top bits, so those must be well mixed.
func NewHash(name string, bits int, sum func(key string) uint64) Hash {
	h := Hash{name: name, bits: bits, sum: sum, custom: true}
	if sum != nil && bits > 0 && bits < 64 {
		h.sum = func(key string) uint64 { return sum(key) & (1<<bits - 1) }
	}
	return h
}

// String returns the name under which the hash is saved.
func (h Hash) String() string { return h.name }

func builtinHash(name string) (Hash, bool) {
	for _, h := range []Hash{XXHash, Murmur3, Murmur3x32, CRC16, Decimal, CRC32, FNV1a32, FNV1a64} {
		if strings.EqualFold(h.name, name) {
			return h, true
		}
	}
	return Hash{}, false
}

// reservedName reports whether no custom hash may have the name. Those of the
// modulo hashes are free, as saved layouts use them for custom hashes, which
// they tell apart by hashBits.
func reservedName(name string) bool {
	h, builtin := builtinHash(name)
	return builtin && !h.moduloOnly
}

func (h Hash) check() error {
	switch {
	case h.name == "" || !utf8.ValidString(h.name) || h.sum == nil:
		return fmt.Errorf("%w: hash %q needs a name in UTF-8 and a function", ErrInvalidOption, h.name)
	case h.custom && reservedName(h.name):
		return fmt.Errorf("%w: %q is the name of a built-in hash", ErrInvalidOption, h.name)
	case h.bits < 1 || h.bits > 64:
		return fmt.Errorf("%w: hash %q is %d bits wide, outside 1 to 64", ErrInvalidOption, h.name, h.bits)
	case h.name == Murmur3.name && binary.NativeEndian.Uint16([]byte{1, 0}) != 1:
		return fmt.Errorf("%w: %s would misplace keys on this big-endian machine", ErrInvalidOption, h.name)
	}
	return nil
}

// A hasher is the first step of a lookup, from key to number.
type hasher struct {
	sum  func(key string) uint64 // with hash tags applied
	hash Hash
	tags bool
	// plainXXHash lets the quickest lookups skip the indirect call, a tenth of their time.
	plainXXHash bool
	decimal     bool
}

func newHasher(hash Hash, tags bool) hasher {
	h := hasher{sum: hash.sum, hash: hash, tags: tags, decimal: hash.name == Decimal.name && !hash.custom}
	switch {
	case !tags:
		h.plainXXHash = hash.name == XXHash.name
	case hash.name == CRC16.name:
		h.sum = hashing.CRC16OfTag
	default:
		h.sum = func(key string) uint64 { return hash.sum(hashing.Tag(key)) }
	}
	return h
}

func (h *hasher) keyHasher() *hasher { return h }

func (h *hasher) label() string {
	if h.tags {
		return h.hash.name + "+tags"
	}
	return h.hash.name
}

func (h *hasher) checkSame(other *hasher) error {
	if h.hash.name != other.hash.name || h.hash.bits != other.hash.bits || h.tags != other.tags {
		return fmt.Errorf("%w: hashes %s (%d bits) and %s (%d bits)", ErrIncompatible, h.label(), h.hash.bits, other.label(), other.hash.bits)
	}
	if h.hash.custom != other.hash.custom {
		return fmt.Errorf("%w: the built-in hash %s and a custom one of that name", ErrIncompatible, h.hash)
	}
	return nil
}

func (h *hasher) checkNumber(key string) error {
	digits := key
	if h.tags {
		digits = hashing.Tag(key)
	}
	if _, ok := hashing.Decimal(digits); !ok {
		return fmt.Errorf("%w: the hash %s takes a number from 0 to 2^64-1 in digits alone, not %.80q", ErrInvalidKey, h.hash, digits)
	}
	return nil
}

// checkReaches refuses a hash with too few values for each of n buckets to get one.
func (h *hasher) checkReaches(n int, buckets string) error {
	if h.hash.bits < 32 && int64(n) > int64(1)<<h.hash.bits {
		return fmt.Errorf("%w: the %d bits of %s cannot reach %d %s", ErrInvalidOption, h.hash.bits, h.hash, n, buckets)
	}
	return nil
}
