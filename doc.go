// Package sharding places keys on nodes, and plans what moves when the nodes
// change.
//
// Build a layout from your nodes, and call Locate:
//
//	layout, err := sharding.NewSlots(sharding.Nodes("db1", "db2", "db3"))
//	id := layout.Locate("user:42")
//
// # Three interfaces
//
// A [Partitioner] says which node owns a key, with Locate. The six strategies
// are Partitioners: [HashMod], [Jump], [Rendezvous], [Ring], [Slots] and
// [KeyRange]. So are [Pinned], which sends chosen keys to chosen nodes, the
// layouts of package compat, and any type of yours with its two methods.
//
// A [Rebalancer] is a Partitioner that can be changed and saved. The six
// strategies and Pinned implement it. Its [Plan] says what must move:
//
//	plan, err := layout.Rebalance(sharding.Nodes("db1", "db2", "db3", "db4"))
//	id = plan.To.Locate("user:42")
//
// A [HotKeySplitter] spreads one busy key over several stored keys. [Salts]
// implements it; a [Detector] finds the keys, and a [SaltController] joins the two.
//
//	salts, err := sharding.NewSalts().Split("likes:7", 3, layout)
//	id = layout.Locate(salts.WriteKey("likes:7"))
//
// # Layouts
//
// A layout is an immutable value. Its lookups take no lock, allocate nothing
// and cannot fail. An edit returns a new layout, and a [Router] swaps layouts
// under running requests. The zero value of a layout is not usable.
//
// The same nodes, options and key give the same owner on every architecture
// and in every release. A rebalanced [Slots] or [KeyRange] table differs from
// a new one of the same nodes, so after a change the saved layout is the only
// truth: write it with encoding/json and read it with [Unmarshal].
//
// To see how a layout spreads your own keys, use
// [github.com/sharding/sharding/analysis]. Failover and other choices that
// depend on health or load are in [github.com/sharding/sharding/balance].
//
// The package does no I/O and starts no goroutine.
package sharding
