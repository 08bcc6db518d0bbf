package sharding

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/internal/hashing"
)

// Errors of [Salts], besides [ErrInvalidOption], [ErrLimit] and [ErrFormat].
var (
	ErrReservedKey  = errors.New("sharding: key holds the salt marker")
	ErrCannotSpread = errors.New("sharding: layout cannot spread the key")
	ErrNotSplit     = errors.New("sharding: key is not split")
	ErrNotCooled    = errors.New("sharding: key is not cooled")
)

// Salts says which keys are spread over several stored keys, and over which.
// It is immutable: an edit returns a new table, which must be saved before any
// write uses it. The zero value is the empty table.
//
// A key goes through [Salts.Prepare], [Salts.Split], [Salts.Cool] and
// [Salts.Retire]. No write is hidden as long as every instance has taken one
// step before the next is published.
//
// Salting gives up per-key order, uniqueness and compare-and-swap.
type Salts struct {
	version uint64
	keys    map[string]*saltedKey
	filter  saltFilter
}

var _ HotKeySplitter = (*Salts)(nil)

// NewSalts returns the empty table, at version 0.
func NewSalts() *Salts { return &Salts{} }

// Version counts the edits that led to this table.
func (s *Salts) Version() uint64 { return s.version }

// WriteKey returns one of key's salted keys at random, or key itself if it is
// not split. Locate the key returned, and call WriteKey once for each write.
func (s *Salts) WriteKey(key string) string {
	k := s.find(key)
	if k == nil || len(k.writeKeys) == 0 {
		return key
	}
	return k.writeKeys[rand.IntN(len(k.writeKeys))]
}

// AppendReadKeys appends key, then every salted key that may hold a part of it.
func (s *Salts) AppendReadKeys(dst []string, key string) []string {
	if k := s.find(key); k != nil {
		return append(dst, k.readKeys...)
	}
	return append(dst, key)
}

// ItemKey returns the stored key to which one item of a collection is written:
// one comment, say, of the post called key. Unlike [Salts.WriteKey], it gives
// the same answer until key is split anew or cooled.
func (s *Salts) ItemKey(key, item string) string {
	k := s.find(key)
	if k == nil || len(k.writeKeys) == 0 {
		return key
	}
	return k.writeKeys[saltIndex(item, len(k.writeKeys))]
}

// AppendItemKeys appends the few stored keys that may hold item: first
// [Salts.ItemKey], then where other versions of the table put it.
func (s *Salts) AppendItemKeys(dst []string, key, item string) []string {
	k := s.find(key)
	if k == nil {
		return append(dst, key)
	}
	start := len(dst)
	for _, keys := range k.itemKeys {
		if stored := keys[saltIndex(item, len(keys))]; !slices.Contains(dst[start:], stored) {
			dst = append(dst, stored)
		}
	}
	return dst
}

// saltIndex is frozen: it decides where items are stored.
func saltIndex(item string, ways int) uint64 {
	return xxhash.Sum64String(item) % uint64(ways)
}

// AppendCopyKeys appends every stored key to which a read-hot value must be
// written, key first.
func (s *Salts) AppendCopyKeys(dst []string, key string) []string {
	return s.AppendReadKeys(dst, key)
}

// CopyKey returns the stored key that one read of a read-hot value should use.
// A copy is missing until the value is next written: on a miss, read key.
func (s *Salts) CopyKey(key string) string { return s.WriteKey(key) }

// Ways returns the number of salted keys that take key's writes, or 0 if they
// go to key itself.
func (s *Salts) Ways(key string) int {
	if k := s.find(key); k != nil {
		return len(k.Write)
	}
	return 0
}

// Keys yields every key that has salts, in order.
func (s *Salts) Keys() iter.Seq[string] {
	return slices.Values(slices.Sorted(maps.Keys(s.keys)))
}

// Cooled yields the keys that wait to be folded and retired, in order.
func (s *Salts) Cooled() iter.Seq[string] {
	return func(yield func(string) bool) {
		for key := range s.Keys() {
			if s.keys[key].cooled() && !yield(key) {
				return
			}
		}
	}
}

// Prepare widens only key's reads, to the salted keys that a later
// [Salts.Split] of as many ways will write. In a fleet, publish it first, so
// that no reader misses what an instance with a newer table writes.
func (s *Salts) Prepare(key string, ways int, p Partitioner) (*Salts, error) {
	old := s.history(key)
	salts, err := chooseSalts(key, ways, p, old.readable())
	if err != nil {
		return nil, err
	}
	return s.with(key, old.moveTo(old.Write, salts))
}

// Split spreads key's writes over ways salted keys, from 2 to 1,024, and widens
// its reads to match. Whatever was readable stays readable.
//
// If key was prepared for as many ways, Split takes those salts. Otherwise it
// chooses salts that p places on different nodes, as far as there are nodes,
// and beyond that in proportion to weight. It fails with [ErrCannotSpread] if
// p keeps them all on one node, and with [ErrReservedKey] if key holds
// [SaltMarker].
func (s *Salts) Split(key string, ways int, p Partitioner) (*Salts, error) {
	old := s.history(key)
	if ways > 0 && ways == len(old.Prepared) {
		return s.with(key, old.moveTo(old.Prepared, nil))
	}
	salts, err := chooseSalts(key, ways, p, old.readable())
	if err != nil {
		return nil, err
	}
	return s.with(key, old.moveTo(salts, nil))
}

// Cool sends key's writes back to key itself and calls off a prepared split.
// Reads stay wide. It fails with [ErrNotSplit] if key has no salts.
func (s *Salts) Cool(key string) (*Salts, error) {
	k := s.find(key)
	if k == nil {
		return nil, fmt.Errorf("%w: %q", ErrNotSplit, key)
	}
	return s.with(key, k.moveTo(nil, nil))
}

// Retire forgets a cooled key's salts, which narrows its reads. Whatever is
// still stored under them is hidden, so call it only after every write made
// with an earlier table has finished and the data has been folded into key itself.
//
// The keys to fold are those of [Salts.AppendReadKeys] after the first, which
// is key. docs/hot-keys.md has a fold that survives a crash.
func (s *Salts) Retire(key string) (*Salts, error) {
	switch k := s.find(key); {
	case k == nil:
		return nil, fmt.Errorf("%w: %q", ErrNotSplit, key)
	case !k.cooled():
		return nil, fmt.Errorf("%w: %q", ErrNotCooled, key)
	}
	keys := maps.Clone(s.keys)
	delete(keys, key)
	return saltsAt(s.version+1, keys), nil
}

func (s *Salts) history(key string) saltHistory {
	if k := s.find(key); k != nil {
		return k.saltHistory
	}
	return saltHistory{}
}

func (s *Salts) with(key string, h saltHistory) (*Salts, error) {
	k, err := newSaltedKey(key, h)
	if err != nil {
		return nil, err
	}
	keys := make(map[string]*saltedKey, len(s.keys)+1)
	maps.Copy(keys, s.keys)
	keys[key] = k
	return saltsAt(s.version+1, keys), nil
}

func saltsAt(version uint64, keys map[string]*saltedKey) *Salts {
	return &Salts{version: version, keys: keys, filter: newSaltFilter(keys)}
}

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
