package sharding

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sharding/sharding/internal/hashing"
)

// SaltMarker and a decimal number make a salted key. They go at the end of the
// key's hash tag if it has one, else at the end of the key: "likes~salt-3",
// "{ada~salt-3}:likes". The application's own keys must not hold the marker.
const SaltMarker = "~salt-"

const (
	maxSaltWays       = 1024
	maxSaltedKeyBytes = 4096
	maxSaltSets       = 64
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

// Unsalt returns the key from which a salted key was made. Any other key comes
// back as it is, with false.
func Unsalt(stored string) (key string, salted bool) {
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

// chooseSalts returns ways salts, in order, that p spreads as evenly as it can.
// It prefers those already readable, to keep reads narrow.
func chooseSalts(key string, ways int, p Partitioner, readable []uint32) ([]uint32, error) {
	switch {
	case ways < 2:
		return nil, fmt.Errorf("%w: %d ways for key %q, want at least 2", ErrInvalidOption, ways, key)
	case ways > maxSaltWays:
		return nil, fmt.Errorf("%w: %d ways for key %q, want at most %d", ErrLimit, ways, key, maxSaltWays)
	case p == nil:
		return nil, fmt.Errorf("%w: no layout to spread key %q over", ErrNoNodes, key)
	}
	if err := checkSaltable(key); err != nil {
		return nil, err
	}
	weights := make(map[string]float64)
	for _, node := range p.Nodes() {
		weights[node.ID] = node.Weight
	}

	// A candidate's crowding is the load that its node has from earlier ones.
	// Taking the least crowded gives each node one before any has two.
	type candidate struct {
		salt     uint32
		crowding float64
	}
	var candidates []candidate
	taken := make(map[string]float64)
	for _, salt := range saltCandidates(readable, ways) {
		id := p.Locate(saltKey(key, salt))
		if taken[id] < float64(ways) {
			candidates = append(candidates, candidate{salt, taken[id] / cmp.Or(weights[id], 1)})
			taken[id]++
		}
	}
	if len(taken) < 2 {
		return nil, fmt.Errorf("%w: every salted key of %q, such as %q, belongs to node %q",
			ErrCannotSpread, key, saltKey(key, 1), p.Locate(saltKey(key, 1)))
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.crowding, b.crowding) })
	salts := make([]uint32, ways)
	for i := range salts {
		salts[i] = candidates[i].salt
	}
	slices.Sort(salts)
	return salts, nil
}

// saltCandidates lists the readable salts, then enough new ones that a node of
// ordinary weight is all but certain to own its share.
func saltCandidates(readable []uint32, ways int) []uint32 {
	salts := slices.Clone(readable)
	for salt := uint32(1); salt <= uint32(max(2048, 64*ways)); salt++ {
		if _, found := slices.BinarySearch(readable, salt); !found {
			salts = append(salts, salt)
		}
	}
	return salts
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
