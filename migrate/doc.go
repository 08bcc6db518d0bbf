// Package migrate moves keys between stores while they are in use.
//
// The application reaches its data through a [Client], and the operator carries
// out a plan with a [Mover]. Safety rests on a [Fence] that each store checks
// with every operation, and on one compare-and-swap in the topology store. No
// timer decides who owns a slot, so clients may be stale and movers may crash.
//
// The layout is a [sharding.Slots] or a [sharding.KeyRange] with one copy, or a
// [sharding.Pinned] over either. To a store, each slot, range and pin is a slot.
//
// The contract between this package and a store is in
// [github.com/sharding/sharding/migrate/protocol], whose names it repeats.
package migrate
