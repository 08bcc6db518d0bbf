package sharding

import (
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/internal/batch"
)

// A locator gives a key's owner by its index, which spares its caller a map.
type locator interface{ owner(key string) int }

type builtInLocator interface {
	locator
	membership() *members
}

// asBuiltIn returns nil for another package's layout. It is not an assertion to
// the interface: a type that embeds a layout would pass that, and its own Locate
// would be bypassed.
func asBuiltIn(layout batch.Layout) builtInLocator {
	switch layout.(type) {
	case *HashMod, *Jump, *Rendezvous, *Ring, *Slots, *KeyRange, *Pinned:
		return layout.(builtInLocator)
	}
	return nil
}

func newLocator(layout Partitioner, indexOf map[string]int) locator {
	if builtIn := asBuiltIn(layout); builtIn != nil {
		return builtIn
	}
	return &foreignLocator{layout, indexOf}
}

type foreignLocator struct {
	layout  Partitioner
	indexOf map[string]int
}

func (f *foreignLocator) owner(key string) int {
	id := f.layout.Locate(key)
	node, ok := f.indexOf[id]
	if !ok {
		// Any other node would take the key's writes in silence.
		panic(fmt.Errorf("%w: %T located a key on %q, outside its Nodes", ErrUnknownNode, f.layout, id))
	}
	return node
}

func init() { batch.BuiltIn = locateBatch }

func locateBatch(layout batch.Layout, keys []string, owners []uint32, hashes []uint64) (ids []string, hashed bool) {
	if r, ok := layout.(*Ring); ok && r.plainXXHash {
		// Apart from the hashing, a ring's reads of memory overlap.
		for i, key := range keys {
			hashes[i] = xxhash.Sum64String(key)
			owners[i] = uint32(hashes[i] >> 32)
		}
		r.circle.ReplaceByOwners(owners)
		return r.ids, true
	}
	builtIn := asBuiltIn(layout)
	if builtIn == nil {
		return nil, false
	}
	for i, key := range keys {
		owners[i] = uint32(builtIn.owner(key))
	}
	return builtIn.membership().ids, false
}
