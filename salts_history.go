package sharding

import (
	"fmt"
	"slices"
)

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

func newSaltedKey(key string, h saltHistory) (*saltedKey, error) {
	sets := h.sets()
	// Counting the set in use only once lets Split follow any Prepare, and Cool anything.
	count := len(sets)
	if len(h.Write) > 0 && slices.Equal(h.Write, h.Prepared) {
		count--
	}
	if count > maxSaltSets {
		return nil, fmt.Errorf("%w: key %q has more than %d sets of salts; retire it first", ErrLimit, key, maxSaltSets)
	}

	k := &saltedKey{saltHistory: h, readKeys: []string{key}}
	spelled := make(map[uint32]string)
	for _, salt := range h.readable() {
		spelled[salt] = saltKey(key, salt)
		k.readKeys = append(k.readKeys, spelled[salt])
	}
	for _, set := range sets {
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
	return k, nil
}
