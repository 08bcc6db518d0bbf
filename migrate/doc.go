// Package migrate moves slots between stores while they are in use.
//
// The application reaches its data through a [Client], and the operator carries
// out a plan with a [Mover]. Safety rests on a [Fence] that each store checks
// with every operation, and on one compare-and-swap in the topology store. No
// timer decides who owns a slot, so clients may be stale and movers may crash.
//
// The layout must be a [sharding.Slots] with one owner per slot.
package migrate
