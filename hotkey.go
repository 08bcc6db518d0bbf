package sharding

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/cespare/xxhash/v2"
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
	spelled int // bytes, towards maxSpelledBytes
}

var _ HotKeySplitter = (*Salts)(nil)

// NewSalts returns the empty table, at version 0.
func NewSalts() *Salts { return &Salts{} }

// Version counts the edits that led to this table.
func (s *Salts) Version() uint64 { return s.version }

// WriteKey returns one of key's salted keys at random, or [EscapeKey] of it if it is
// not split. Locate the key returned, and call WriteKey once for each write.
func (s *Salts) WriteKey(key string) string {
	k := s.find(key)
	if k == nil || len(k.writeKeys) == 0 {
		return EscapeKey(key)
	}
	return k.writeKeys[rand.IntN(len(k.writeKeys))]
}

// AppendReadKeys appends key, then every salted key that may hold a part of it.
func (s *Salts) AppendReadKeys(dst []string, key string) []string {
	if k := s.find(key); k != nil {
		return append(dst, k.readKeys...)
	}
	return append(dst, EscapeKey(key))
}

// ItemKey returns the stored key to which one item of a collection is written:
// one comment, say, of the post called key. Unlike [Salts.WriteKey], it gives
// the same answer until key is split anew or cooled.
func (s *Salts) ItemKey(key, item string) string {
	k := s.find(key)
	if k == nil || len(k.writeKeys) == 0 {
		return EscapeKey(key)
	}
	return k.writeKeys[saltIndex(item, len(k.writeKeys))]
}

// AppendItemKeys appends the few stored keys that may hold item: first
// [Salts.ItemKey], then where other versions of the table put it.
func (s *Salts) AppendItemKeys(dst []string, key, item string) []string {
	k := s.find(key)
	if k == nil {
		return append(dst, EscapeKey(key))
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
func (s *Salts) AppendCopyKeys(dst []string, key string) []string { return s.AppendReadKeys(dst, key) }

// CopyKey returns the stored key that one read of a read-hot value should use.
// A copy is missing until the value is next written: on a miss, read [EscapeKey] of key.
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
	return s.edited(func(draft *Salts) error { return draft.prepare(key, ways, newSpreader(p)) })
}

func (s *Salts) prepare(key string, ways int, over *spreader) error {
	old := s.history(key)
	salts, err := over.chooseSalts(key, ways, old.readable())
	if err != nil {
		return err
	}
	return s.set(key, old.moveTo(old.Write, salts))
}

// Split spreads key's writes over ways salted keys, from 2 to 1,024, and widens
// its reads to match. Whatever was readable stays readable.
//
// If key was prepared for as many ways, Split takes those salts. Otherwise it
// chooses salts that p places on different nodes, as far as there are nodes,
// and beyond that in proportion to weight. It fails with [ErrCannotSpread] if
// p keeps them all on one node, and with [ErrReservedKey] if key holds
// [SaltMarker].
//
// Salted keys leave their key's pin, so a key that p pins fails with [ErrPinned].
// To spread it over the shared nodes on purpose, pass [Pinned.Base].
func (s *Salts) Split(key string, ways int, p Partitioner) (*Salts, error) {
	return s.edited(func(draft *Salts) error { return draft.split(key, ways, newSpreader(p)) })
}

func (s *Salts) split(key string, ways int, over *spreader) (err error) {
	old := s.history(key)
	salts := old.Prepared
	if ways > 0 && ways == len(salts) {
		err = over.checkUnpinned(key)
	} else {
		salts, err = over.chooseSalts(key, ways, old.readable())
	}
	if err != nil {
		return err
	}
	return s.set(key, old.moveTo(salts, nil))
}

// Cool sends key's writes back to key itself and calls off a prepared split.
// Reads stay wide. It fails with [ErrNotSplit] if key has no salts.
func (s *Salts) Cool(key string) (*Salts, error) {
	return s.edited(func(draft *Salts) error { return draft.cool(key) })
}

func (s *Salts) cool(key string) error {
	if s.keys[key] == nil {
		return fmt.Errorf("%w: %q", ErrNotSplit, key)
	}
	return s.set(key, s.history(key).moveTo(nil, nil))
}

// Retire forgets a cooled key's salts, which narrows its reads. Whatever is
// still stored under them is hidden, so call it only after every write made
// with an earlier table has finished and the data has been folded into key itself.
//
// The keys to fold are those of [Salts.AppendReadKeys] after the first, which
// is key. docs/reference/hot-keys.md has a fold that survives a crash.
func (s *Salts) Retire(key string) (*Salts, error) {
	switch k := s.find(key); {
	case k == nil:
		return nil, fmt.Errorf("%w: %q", ErrNotSplit, key)
	case !k.cooled():
		return nil, fmt.Errorf("%w: %q", ErrNotCooled, key)
	}
	draft := s.draft()
	draft.spelled -= s.history(key).spelledBytes(key)
	delete(draft.keys, key)
	draft.version++
	return draft.finished(), nil
}

func (s *Salts) history(key string) saltHistory {
	if k := s.keys[key]; k != nil {
		return k.saltHistory
	}
	return saltHistory{}
}

// draft returns a copy that may be edited in place, and has no lookups until it is finished.
func (s *Salts) draft() *Salts {
	draft := &Salts{version: s.version, keys: make(map[string]*saltedKey, len(s.keys)+1), spelled: s.spelled}
	maps.Copy(draft.keys, s.keys)
	return draft
}

func (s *Salts) finished() *Salts {
	s.filter = newSaltFilter(s.keys)
	return s
}

func (s *Salts) edited(edit func(draft *Salts) error) (*Salts, error) {
	draft := s.draft()
	if err := edit(draft); err != nil {
		return nil, err
	}
	return draft.finished(), nil
}

// set edits a draft, or on failure leaves it as it was.
func (s *Salts) set(key string, h saltHistory) error {
	if err := h.checkSets(key); err != nil {
		return err
	}
	spelled := s.spelled - s.history(key).spelledBytes(key) + h.spelledBytes(key)
	if spelled > maxSpelledBytes {
		return fmt.Errorf("%w: with %.80q, the lengths of the table's keys times their salts pass %d MiB; retire some",
			ErrLimit, key, maxSpelledBytes>>20)
	}
	s.keys[key], s.spelled = newSaltedKey(key, h), spelled
	s.version++
	return nil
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
