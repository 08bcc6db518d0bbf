package protocol

import (
	"context"
	"iter"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
)

// This file has what a Store may offer beyond its required methods. The mover
// works without any of it, and does more with each.

// Versioned is a [Store] that keeps the whole contract, a Scope's Expect and Pace
// included, and whose saved state has a format. A new store is in the newest. On an
// older one every method but Upgrade fails with [ErrNeedsUpgrade], and so does a
// constructor that looks at the server, so an adapter also needs one that does not.
type Versioned interface {
	// Features is asked before each move, since rights and schemas change.
	Features(ctx context.Context) (Features, error)
	// Upgrade raises the format to the newest, if it is not that already. It keeps
	// every fence and mark, even during a move, and may be the store's first call.
	Upgrade(ctx context.Context) error
}

// Features are the abilities of a store that its type alone does not settle.
type Features struct {
	Patches bool // a move may use it as a [Patcher], and its Import takes patches
	// Globals says that it has rows which belong to no key, and move with [GlobalKey]. Calls
	// for other keys may wait for those, so that key's slot is never frozen with another.
	Globals bool
}

// GlobalKey is the key whose node also has the rows that belong to no key. Every layout can place it. It is frozen.
const GlobalKey = "0"

// A Stamper is a [Store] that can tell when it has restarted, failed over or changed its schema.
type Stamper interface {
	// Stamp may leave out the Schema, which can be slow to read, unless it is asked for.
	Stamp(ctx context.Context, schema bool) (Stamp, error)
}

// A Stamp is read from both stores before a move copies, and again before it
// commits. If its Life or Schema has changed, the move aborts.
type Stamp struct {
	// Life changes, never to return, whenever the store may have gone back in
	// time: with a restart, a failover or a restore.
	Life string
	// Boot may stand in for Life at a restart, which mostly loses nothing. If it
	// changes before the freeze, the move goes on provided that the two stores
	// still agree, key by key. After that it counts as Life.
	Boot string
	// Schema changes with any definition that decides what a copy must contain.
	Schema string
}

// Replicated is a [Store] that may have standbys, to which it could fail over.
type Replicated interface {
	// AwaitStandbys returns once each standby holds all that the store had
	// acknowledged before the call. If ctx ends first, the error names the laggard.
	AwaitStandbys(ctx context.Context) error
	// StandbyLag returns how far the slowest is behind, or 0 if there is none.
	// It takes one cheap round trip, which the throttle also times.
	StandbyLag(ctx context.Context) (time.Duration, error)
}

// An Evictor is a [Store] in which a dead or paused mover can leave locks or a snapshot.
type Evictor interface {
	// Evict ends the calls whose Scope.Mover is epoch, whichever process made
	// them, and no others. It waits for none of their locks.
	// Given [ExclusiveWork], it ends those of a migration or the like, whose
	// process has fallen silent.
	Evict(ctx context.Context, epoch uint64) error
}

// ExclusiveWork stands for the work of migrate.Mover.Exclusively where an epoch is wanted. No move has it.
const ExclusiveWork uint64 = 1<<63 - 1

// A TokenKeeper is a [Store] whose server remembers the fencing tokens of package ownership.
// A move raises its target's to its source's, so that an owner who has been shut out
// of some rows stays shut out wherever they go.
type TokenKeeper interface {
	// Tokens returns the highest that each slot has seen, or nil if the server is not set up to keep any.
	Tokens(ctx context.Context) (map[OwnedSlot]int64, error)
	// RaiseTokens lowers none. It sets the server up to keep them, if it must.
	RaiseTokens(ctx context.Context, tokens map[OwnedSlot]int64) error
}

// An OwnedSlot is a slot of an ownership group, which has nothing to do with a store's slots.
type OwnedSlot struct {
	Group string
	Slot  int
}

// A Patcher is a [Store] that knows which parts of a key have changed, so that
// catching up takes no longer for a large key than for a small one. It is used
// if both stores have Features.Patches. Marks and Unmark must work all the same.
type Patcher interface {
	// Patches yields one round of catching up: batches of bounded size which,
	// imported in order, carry over marked changes. It yields none only if nothing
	// is marked. A round may be abandoned at any batch, and the next must make
	// that good. The caller does not call this store until the round ends. It is
	// fenced as Marks is.
	//
	// The mover does not verify a patch. Import does, by reading back what it
	// wrote, and fails with [ErrMismatch].
	Patches(ctx context.Context, scope Scope, epoch uint64) iter.Seq2[Patch, error]
	// Acknowledge clears the marks that a receipt stands for, and no later ones.
	// It is called once the whole round has been imported, and is fenced as Marks is.
	Acknowledge(ctx context.Context, scope Scope, epoch uint64, receipt []byte) error
}

// A Patch is a piece of a round of catching up.
type Patch struct {
	Batch   Batch  // passed to Import as it is; Rows counts changes, deletions included
	Receipt []byte // may be empty; a round's receipts are held together, so keep them small
}

// A Cut changes which slot some keys are in, while every key stays on its node.
// No move is under way meanwhile, and a slot's number is never used again.
type Cut struct {
	Epoch    uint64
	From, To Keyspace
	Old, New []int // the node's slots under From and under To, ascending; both may be empty
	Split    []int // those of Old that have keys which To puts in another slot; if Old is empty, any slots
	// Gentle and Pace are as in a [Scope].
	Gentle bool
	Pace   func(ctx context.Context, rows int) error
}

// A Cutter is a [Store] whose keyspace can change.
//
// Wherever it would fail with [ErrScheme], it fails with [ErrFenced] instead if
// the two schemes stem from one ([RelatedSchemes]), since the caller need only refresh.
type Cutter interface {
	// Recut has three steps, and a repeat takes up those that are left.
	//
	//  1. Atomically, it requires the scheme to be From's and Old to be Serving,
	//     takes To's scheme, and fences the slots of New that are not in Old as
	//     (Epoch, Serving). Those of Old keep their fences. If Old is empty, no
	//     scheme will do too, as will a related one with a lower epoch than To's.
	//     Otherwise it fails with [ErrFenced].
	//  2. It waits for the calls that were admitted under From.
	//  3. If rows carry their slot, it relabels those of Split, in short steps that
	//     each require To's scheme. Until it is done, a guarded call may find its
	//     key's rows under either label, and a View is given both Old and New.
	Recut(ctx context.Context, cut Cut) error
}

// RelatedSchemes reports whether two schemes stem from the same one by cuts.
func RelatedSchemes(scheme, other string) bool {
	return keyspace.Origin(scheme) == keyspace.Origin(other)
}

// A Founder is a [Store] whose nodes must agree on something, such as who gives out which IDs,
// before a cluster of several takes its first call.
type Founder interface {
	// Found is called on one of the stores, within migrate.Mover.Exclusively. It may be repeated.
	Found(ctx context.Context, nodes []sharding.Node, stores []Store) error
}

// An Inspector is a [Store] that can find its own faults for migrate.Mover.Check. It
// changes nothing, and reports every problem rather than the first.
type Inspector interface {
	Inspect(ctx context.Context, in Inspection) (Findings, error)
}

// An Inspection says what a node is, and what it is about to do.
type Inspection struct {
	Keyspace Keyspace
	Owned    []int
	// Leaving is what a plan will move away. If the plan has a cut, its slots
	// are those that now hold any of the keys.
	Leaving []Departure
	// Arriving is what it will move here. Each Node and Store is the source's.
	Arriving []Departure
	// Globals is the store that has [GlobalKey], if that is not moving.
	Globals Store
	// Thorough allows reading every row, as migrate.Mover.Verify does.
	Thorough bool
	// Brief, which a run sets, allows skipping slow work that could find only warnings.
	Brief bool
	// Glance, which Status sets, asks only for Shared and for what a few round trips
	// show to be broken now: a lost guard, a migration half done, IDs running out.
	Glance bool
}

// A Departure is slots that are to go from one node to another.
type Departure struct {
	Slots []int
	Node  string // at the other end
	Store Store  // that node's, which may be of another type, or a wrapper
}

// Findings are the result of an [Inspection].
type Findings struct {
	Problems []Problem // Node is filled in by the caller
	// Shared has a digest of each thing that must be equal on all nodes, by a
	// name for people, such as `reference table "plans"`. Check compares them.
	Shared map[string]string
}

// A Measurer is a [Store] that can estimate its size and load without reading
// a large database whole.
type Measurer interface {
	// Measure covers scope.Slots, and lists at most top keys of each kind. With
	// a top of 0 it must be quick, and may spread a total evenly over the slots.
	Measure(ctx context.Context, scope Scope, top int) (Usage, error)
}

// Usage is an estimate of where data and load lie.
type Usage struct {
	Slots   []SlotUsage `json:"slots"`   // ascending; empty slots may be left out
	Largest []KeyUsage  `json:"largest"` // by Bytes, descending
	Busiest []KeyUsage  `json:"busiest"` // by Load, descending
}

// SlotUsage is one slot's part of a [Usage].
type SlotUsage struct {
	Slot  int     `json:"slot"`
	Rows  int64   `json:"rows"`
	Bytes int64   `json:"bytes"`
	Load  float64 `json:"load"` // in a unit of the adapter's, the same on every node
}

// KeyUsage is one key's part of a [Usage].
type KeyUsage struct {
	Key   string  `json:"key"`
	Node  string  `json:"node"` // filled in by the caller
	Rows  int64   `json:"rows"`
	Bytes int64   `json:"bytes"`
	Load  float64 `json:"load"`
}
