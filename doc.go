// Package sharding places keys on nodes, and plans what moves when the nodes
// change.
//
// A layout is an immutable value built by one of six strategies: [HashMod],
// [Jump], [Rendezvous], [Ring], [Slots] or [KeyRange]. Its lookups take no
// lock, allocate nothing and cannot fail. An edit returns a new layout, and a
// [Router] swaps layouts under running requests. The zero value of a layout is
// not usable.
//
// The same nodes, options and key give the same owner on every architecture
// and in every release. A rebalanced [Slots] or [KeyRange] table differs from
// a new one of the same nodes, so after a change the saved layout is the only
// truth: write it with encoding/json and read it with [Unmarshal].
//
// A [Plan] says what must move between two layouts. [Pinned] sends chosen keys
// to chosen nodes. A [Detector] finds hot keys, [Salts] spreads them, and a
// [SaltController] joins the two. Failover and other choices that depend on
// health or load are in [github.com/sharding/sharding/balance].
//
// The package does no I/O and starts no goroutine.
package sharding
