// Package protocol defines what package migrate and its stores say to each other:
// fences, the [Store] and [Guard] contracts, problems, errors and events. It does no I/O.
//
// Package migrate has the same names, so a program need not import this one. The
// author of an adapter starts at [Store], and tests it with package migratetest.
package protocol

import (
	"context"
	"iter"
)

// A Keyspace maps keys to slots. [*sharding.Slots] is one.
type Keyspace interface {
	// Scheme names the mapping for good. It contains "+tags/" if only a key's
	// hash tag counts, and starts with "ranges" if keys are placed by their
	// order. After a [Cut] it is the first scheme, "#" and the cut's epoch.
	Scheme() string
	Len() int // above every slot; it never falls
	Slot(key string) int
}

// A Scope is the part of a store that an operation covers. A store must not
// change its slices.
type Scope struct {
	Keyspace Keyspace
	Slots    []int // ascending, distinct, never empty
	// Keys, if not empty, narrows Export and Marks to these distinct keys of
	// Slots, at most 1,000. They must be looked up directly, never by a scan,
	// because requests may be waiting. View is given the keys of a migrate.MultiGet,
	// however many, only so that it may refuse one as Do would.
	Keys []string
	// Covered, if not nil, is the ascending slots of a whole read of which a View is
	// a part. The reader keeps to a range of keys, so it ignores rows of any other slot.
	Covered []int

	// The zero values of the remaining fields ask nothing. A store may ignore
	// them, but one that is [Versioned] must honour Expect and Pace.

	// Expect narrows Advance and Import.
	Expect Expectation
	// Mover is the epoch of the move whose copying this call is part of, for
	// [Evictor] to find it by.
	Mover uint64
	// Gentle asks for batches and steps that occupy the server for about a
	// millisecond, because other requests matter more than the move's speed.
	Gentle bool
	// Passive asks [Measurer] to write nothing, even if it must then leave out the load.
	Passive bool
	// Pace is to be called by Purge after each of its steps, even one that
	// deleted nothing, while it holds no lock or connection. It may wait. If it
	// fails, Purge returns its error.
	Pace func(ctx context.Context, rows int) error
}

// An Expectation is what the mover last knew a store to hold. A call fails with
// [ErrFenced], and changes nothing, if the store has since forgotten that.
type Expectation struct {
	// Fences, if not empty, makes Advance refuse a slot whose fence is neither
	// one of these nor already the new one. A refused first Advance records no scheme.
	Fences []Fence
	// Batch makes Import, and an Advance of slots that are Importing, refuse
	// unless the last batch applied in that epoch has this number or a higher one.
	Batch uint64
}

// A Batch is a piece of a copy.
type Batch struct {
	// Delete lists keys whose rows Import removes before it adds Data. The
	// mover sets it; Export leaves it empty. A key that is deleted and not
	// added again is a tombstone.
	Delete []string
	// Data holds Rows rows, encoded as the store likes. It may be empty.
	Data []byte
	Rows int
	// Sum is the wrapping sum of a 64-bit hash of each row: its key, its
	// content and its expiry. Equal rows must hash alike in every store that
	// may exchange them, however they are ordered or divided into batches.
	Sum uint64
}

// A Mark records that a key was written or deleted under [Tracking].
type Mark struct {
	Key string
	// Version changes with every write. A store never gives a key the same
	// version twice, not even after the mark was cleared.
	Version uint64
}

// A Store is one node's data as a migrate.Mover sees it. A key has any number of
// rows. Package migratetest checks an implementation.
//
// Methods are called concurrently, for different slots or by rival movers, and
// any call may be repeated or arrive late. Each checks its fence atomically
// with its effect, and is durable when it returns. Fences and Advance fail with
// [ErrScheme] if the store was fenced under another Keyspace.Scheme.
//
// While slots are Frozen the mover calls only Marks, Unmark, Import, Advance,
// Export with Keys, and the methods of [Patcher], [Stamper] and [Replicated].
// The time these take must not depend on the store's size.
//
// A store may also have a method SlotsPerMove() int, which replaces the default
// of Config.SlotsPerMove for moves out of it. One that has no index by slot asks
// for many, so that it is scanned fewer times. The other things that it may
// offer start at [Versioned].
type Store interface {
	// Fences returns the fence of every slot, indexed by slot.
	Fences(ctx context.Context, keyspace Keyspace) ([]Fence, error)

	// Advance sets the fence of all the slots, or of none: it fails with
	// [ErrFenced] if any has a fence that is neither equal to nor
	// [Fence.Before] to. Setting the same fence again changes nothing. The
	// first call records the scheme.
	//
	// An advance to Tracking or Frozen returns only when every guarded call
	// admitted to these slots under an earlier fence has ended, even if it is a
	// repeat and the fence is already set; it fails when ctx ends. Others should
	// not wait, so that a long transaction cannot hold up an abort. No advance
	// may delay calls to other slots. A slot's marks are dropped when it
	// advances to any state but Frozen.
	//
	// A target is advanced from Importing to Frozen once its copy is whole. That
	// is its last chance to refuse a copy that breaks one of its constraints.
	Advance(ctx context.Context, scope Scope, to Fence) error

	// Export yields the rows in scope, whatever the fence, in batches of about
	// a megabyte at most (a larger row goes alone), in an order in which Import
	// can take them: parents before children. A key may span batches. The
	// caller keeps each batch, and does not call this store until the next.
	//
	// A key that does not change meanwhile must be exported whole. One that
	// does is marked and will be copied again, so it may appear in any state
	// that Import accepts. A row may be repeated if Import overwrites it.
	//
	// The mover verifies a copy by exporting it from the target and comparing
	// the totals of Rows and Sum. If they differ, as they may when rows expire
	// or were repeated, it compares the two stores key by key.
	Export(ctx context.Context, scope Scope) iter.Seq2[Batch, error]

	// Import applies a batch. It fails with [ErrFenced] unless every slot is
	// (epoch, Importing), and otherwise does nothing if seq is not above that
	// of the last batch applied in this epoch. An epoch has one set of slots,
	// and its batches are sent one at a time, numbered from 1. After a failure
	// the same batch may be sent again.
	Import(ctx context.Context, scope Scope, epoch, seq uint64, batch Batch) error

	// Keys yields the keys that have rows in the slots, whatever the fence, in
	// pages of any modest size. Keys may be repeated. The caller uses the store
	// between pages, so no connection or lock may be held while yielding.
	Keys(ctx context.Context, scope Scope) iter.Seq2[[]string, error]

	// Marks returns the marks in scope, one per key, in any order: all of them,
	// or limit if there are more. It fails with [ErrFenced] unless every slot
	// is (epoch, Tracking) or (epoch, Frozen).
	Marks(ctx context.Context, scope Scope, epoch uint64, limit int) ([]Mark, error)

	// Unmark clears each mark whose version is still the one given. It may
	// leave one that an open transaction is changing. It is fenced as Marks is.
	Unmark(ctx context.Context, scope Scope, epoch uint64, marks []Mark) error

	// Purge deletes the rows of the slots, and keeps their fences. It works in
	// steps of bounded size, each of which fails with [ErrFenced] unless every
	// slot is (epoch, Gone).
	Purge(ctx context.Context, scope Scope, epoch uint64) error
}

// A Call is what a guarded call asks to be admitted to.
type Call struct {
	Keyspace Keyspace
	Slot     int
	Key      string // the key that was routed; it is in Slot
}

// A Guard is one node's data as a migrate.Client sees it. Tx is the store's own
// handle on a transaction or script, valid until fn returns. Both methods fail
// with [ErrScheme] if the store was fenced under another scheme.
type Guard[Tx any] interface {
	// Do runs fn as one transaction or script, atomically with a check that
	// the slot's state [State.Admits] it. Under Tracking, every key it changes
	// is marked in that same step; marking others does no harm. A store that
	// can tell refuses keys of other slots with [ErrWrongSlot].
	//
	// To save a round trip, the check may travel with the first thing that fn
	// sends, and fn then sees the refusal as that operation's error. Either way
	// Do returns [ErrFenced] if, and only if, it was refused and nothing took
	// effect, since the client then runs fn again. Otherwise it returns fn's
	// error, or its own.
	Do(ctx context.Context, call Call, fn func(Tx) error) error

	// View runs fn, which only reads, over many slots. It fails with
	// [ErrFenced], if need be after fn has run, unless all that fn read of those
	// slots was read while they admitted it. Checking the fences in fn's
	// snapshot will do, as will finding them admitting and unchanged before and
	// after. View should not hold up Advance.
	//
	// The store may also hold rows of other slots, which fn must leave out
	// unless Tx does that for it.
	View(ctx context.Context, scope Scope, fn func(Tx) error) error
}

// MaxKeys is the most keys that the mover puts in a [Scope].
const MaxKeys = 1000
