// Package frequent counts the most frequent keys of a stream in fixed memory.
//
// It is Space-Saving (Metwally, Agrawal and El Abbadi, 2005) in small buckets,
// so that finding a key and finding the one to evict are the same short scan.
package frequent

import (
	"hash/maphash"
	"iter"
)

const (
	// Capacity is the number of keys that a Table holds.
	Capacity = buckets * bucketSize

	buckets    = 48
	bucketSize = 16
)

type entry struct {
	hash uint64
	// claim is the count plus the claim of the entry it evicted. Inheriting it
	// lets a newcomer stay long enough to prove itself.
	claim             uint64
	current, previous uint64
	length            int
}

// A Table counts over two periods, the current and the previous. It is not safe
// for concurrent use.
type Table struct {
	seed              maphash.Seed
	current, previous uint64
	entries           []entry
	keys              []byte // maxKeyLength bytes for each entry
	maxKeyLength      int
}

// New returns a table that holds keys of up to maxKeyLength bytes.
func New(maxKeyLength int) *Table {
	return &Table{
		seed:         maphash.MakeSeed(),
		entries:      make([]entry, Capacity),
		keys:         make([]byte, Capacity*maxKeyLength),
		maxKeyLength: maxKeyLength,
	}
}

// Add counts key n times. A key that is too long adds only to the total.
func (t *Table) Add(key string, n uint64) {
	t.current += n
	if len(key) > t.maxKeyLength {
		return
	}
	hash := maphash.String(t.seed, key)
	first := int(hash%buckets) * bucketSize
	bucket := t.entries[first : first+bucketSize]
	weakest, weakestClaim := 0, bucket[0].claim
	for i := range bucket {
		e := &bucket[i]
		if e.hash == hash {
			e.claim += n
			e.current += n
			return
		}
		if e.claim < weakestClaim {
			weakest, weakestClaim = i, e.claim
		}
	}
	bucket[weakest] = entry{hash: hash, claim: weakestClaim + n, current: n, length: len(key)}
	copy(t.keys[(first+weakest)*t.maxKeyLength:], key)
}

// Rotate forgets the previous period and begins a new one.
func (t *Table) Rotate() {
	t.previous, t.current = t.current, 0
	for i := range t.entries {
		e := &t.entries[i]
		e.claim, e.previous, e.current = e.current, e.current, 0
	}
}

// Total returns all that was added in the two periods.
func (t *Table) Total() uint64 { return t.current + t.previous }

// All yields each key held, and its count since it was last admitted, which is
// never too high. The bytes are valid until the next Add.
func (t *Table) All() iter.Seq2[[]byte, uint64] {
	return func(yield func([]byte, uint64) bool) {
		for i, e := range t.entries {
			count := e.current + e.previous
			if count > 0 && !yield(t.keys[i*t.maxKeyLength:][:e.length], count) {
				return
			}
		}
	}
}
