package sharding

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/sharding/sharding/internal/hashing"
)

// SaltMarker and a decimal number make a salted key. They go at the end of the
// key's hash tag if it has one, else at the end of the key: "likes~salt-3",
// "{ada~salt-3}:likes".
// A key of the application's that looks like one is stored as [EscapeKey] says.
const SaltMarker = "~salt-"

const (
	maxSaltWays       = 1024
	maxSaltedKeyBytes = 4096
	maxSaltSets       = 64
	// A table spells out its salted keys, which a short file could make gigabytes of.
	maxSpelledBytes = 64 << 20
)

// saltKey is frozen. No end of the marker is also a start of it, so it occurs
// exactly once in the result, and different keys never share a salted key.
func saltKey(key string, salt uint32) string {
	at := len(key)
	if tag := hashing.Tag(key); len(tag) < len(key) {
		at = strings.IndexByte(key, '{') + 1 + len(tag)
	}
	return key[:at] + SaltMarker + strconv.FormatUint(uint64(salt), 10) + key[at:]
}

// EscapeKey returns the stored key of key itself, which is key unless that looks like
// a salted key. Then its marker is doubled, so that the two cannot be confused:
// "likes~salt-3" is stored as "likes~salt-~salt-3". The lookups of [Salts] all do this.
func EscapeKey(key string) string {
	if strings.IndexByte(key, SaltMarker[0]) < 0 { // as for nearly every key, and quicker than a search for all of it
		return key
	}
	if at, markers := findLookalike(key); markers > 0 {
		return key[:at] + SaltMarker + key[at:]
	}
	return key
}

// findLookalike returns where a key's markers are and how many, if it is a salted key
// but for a repeated marker, and otherwise no markers. Escaped keys are escaped
// again, so that no two keys are stored as one.
func findLookalike(key string) (at, markers int) {
	if at = strings.Index(key, SaltMarker); at < 0 {
		return 0, 0
	}
	rest := key[at:]
	for markers = 1; strings.HasPrefix(rest[len(SaltMarker):], SaltMarker); markers++ {
		rest = rest[len(SaltMarker):]
	}
	if _, salted := parseSalted(key[:at] + rest); !salted {
		return 0, 0
	}
	return at, markers
}

// Unsalt returns the application's key for a stored key, and whether the stored key
// is a salted one. It undoes [EscapeKey] too.
func Unsalt(stored string) (key string, salted bool) {
	if at, markers := findLookalike(stored); markers > 1 {
		return stored[:at] + stored[at+len(SaltMarker):], false
	}
	return parseSalted(stored)
}

func parseSalted(stored string) (key string, salted bool) {
	before, rest, found := strings.Cut(stored, SaltMarker)
	if !found {
		return stored, false
	}
	after := strings.TrimLeft(rest, "0123456789")
	salt, err := strconv.ParseUint(rest[:len(rest)-len(after)], 10, 32)
	key = before + after
	if err != nil || salt == 0 || strings.Contains(key, SaltMarker) || saltKey(key, uint32(salt)) != stored {
		return stored, false
	}
	return key, true
}

func checkSaltable(key string) error {
	if len(key) > maxSaltedKeyBytes {
		return fmt.Errorf("%w: key %.40q... has %d bytes, and at most %d can be salted", ErrLimit, key, len(key), maxSaltedKeyBytes)
	}
	if strings.Contains(key, SaltMarker) {
		return fmt.Errorf("%w %q: %q", ErrReservedKey, SaltMarker, key)
	}
	return nil
}

// A saltHistory holds every set of salts that a key has had since it was last
// retired, each in order. The sets are kept apart because an item's salt
// depends on the set with which it was written.
type saltHistory struct {
	Write    []uint32
	Prepared []uint32
	Earlier  [][]uint32 // the latest first
}

func (h saltHistory) cooled() bool { return len(h.Write) == 0 && len(h.Prepared) == 0 }

func (h saltHistory) sets() [][]uint32 {
	sets := append([][]uint32{h.Write, h.Prepared}, h.Earlier...)
	return slices.DeleteFunc(sets, func(set []uint32) bool { return len(set) == 0 })
}

// readable returns the salts of all sets, in order.
func (h saltHistory) readable() []uint32 {
	salts := slices.Concat(h.sets()...)
	slices.Sort(salts)
	return slices.Compact(salts)
}

func (h saltHistory) spelledBytes(key string) int { return len(key) * len(h.readable()) }

func (h saltHistory) checkSets(key string) error {
	// Counting the set in use only once lets Split follow any Prepare, and Cool anything.
	count := len(h.sets())
	if len(h.Write) > 0 && slices.Equal(h.Write, h.Prepared) {
		count--
	}
	if count > maxSaltSets {
		return fmt.Errorf("%w: key %q has more than %d sets of salts; retire it first", ErrLimit, key, maxSaltSets)
	}
	return nil
}

// moveTo replaces the sets in use, and forgets none.
func (h saltHistory) moveTo(write, prepared []uint32) saltHistory {
	next := saltHistory{Write: write, Prepared: prepared}
	for _, set := range h.sets() {
		if !slices.ContainsFunc(next.sets(), func(kept []uint32) bool { return slices.Equal(kept, set) }) {
			next.Earlier = append(next.Earlier, set)
		}
	}
	return next
}

// A saltedKey has a history's keys spelled out, so that lookups allocate nothing.
type saltedKey struct {
	saltHistory
	writeKeys []string
	readKeys  []string   // the original first
	itemKeys  [][]string // by set, the one being written first; the original is a set of one
}

func newSaltedKey(key string, h saltHistory) *saltedKey {
	k := &saltedKey{saltHistory: h, readKeys: []string{key}}
	spelled := make(map[uint32]string)
	for _, salt := range h.readable() {
		spelled[salt] = saltKey(key, salt)
		k.readKeys = append(k.readKeys, spelled[salt])
	}
	for _, set := range h.sets() {
		keys := make([]string, len(set))
		for i, salt := range set {
			keys[i] = spelled[salt]
		}
		k.itemKeys = append(k.itemKeys, keys)
	}
	if original := []string{key}; len(h.Write) == 0 {
		k.itemKeys = slices.Insert(k.itemKeys, 0, original)
	} else {
		k.writeKeys = k.itemKeys[0]
		k.itemKeys = append(k.itemKeys, original)
	}
	return k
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
