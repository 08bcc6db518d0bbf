// Package batch lets package query ask a layout about many keys at once, by
// node index, without adding that to the public API.
package batch

// A Layout is a sharding.Partitioner, which this package cannot import.
type Layout interface{ Locate(key string) string }

// BuiltIn is Locate for the layouts of package sharding, which sets it. For any
// other it returns no IDs.
var BuiltIn func(layout Layout, keys []string, owners []uint32, hashes []uint64) (ids []string, hashed bool)

// Locate fills in the owner of each key, as an index of the IDs that it returns.
// If it hashes the whole of each key on the way, it fills in hashes too, and says so.
func Locate(layout Layout, keys []string, owners []uint32, hashes []uint64) (ids []string, hashed bool) {
	if ids, hashed = BuiltIn(layout, keys, owners, hashes); ids != nil {
		return ids, hashed
	}
	indexOf := map[string]uint32{}
	for i, key := range keys {
		id := layout.Locate(key)
		index, known := indexOf[id]
		if !known {
			index, ids = uint32(len(ids)), append(ids, id)
			indexOf[id] = index
		}
		owners[i] = index
	}
	return ids, false
}
