package migrate

import "github.com/sharding/sharding/migrate/protocol"

// These names are defined, and described in full, in package protocol, where the
// packages under internal can reach them.

// A Problem is something wrong with a cluster, or in the way of a plan: what was found, and its cure.
type Problem = protocol.Problem

// A ProblemKind classifies a [Problem].
type ProblemKind = protocol.ProblemKind

// A Remedy is the call or setting that mends a [Problem] or an error.
type Remedy = protocol.Remedy

// A Wording says how one kind of caller, such as a shell, applies each [Remedy].
type Wording = protocol.Wording

// A NodeError is a failure of one node, and names it.
type NodeError = protocol.NodeError

// A CallEvent describes one call of [Client.Do] that has returned.
type CallEvent = protocol.CallEvent

// An Event is a [Step] that a mover has reached.
type Event = protocol.Event

// A Step is something that a mover does.
type Step = protocol.Step

// A Progress describes one call of [Mover.Run] so far.
type Progress = protocol.Progress

// A MoveStatus is one move's part of a [Status].
type MoveStatus = protocol.MoveStatus

// A Store is one node's data as a [Mover] sees it.
type Store = protocol.Store

// A Guard is one node's data as a [Client] sees it.
type Guard[Tx any] = protocol.Guard[Tx]

type (
	// Versioned is a [Store] with a stored format, which it can upgrade.
	Versioned = protocol.Versioned
	// Stamper is a [Store] that can tell when it has restarted or changed its schema.
	Stamper = protocol.Stamper
	// Replicated is a [Store] that may have standbys.
	Replicated = protocol.Replicated
	// Evictor is a [Store] that can end a dead mover's transactions.
	Evictor = protocol.Evictor
	// TokenKeeper is a [Store] whose server remembers fencing tokens, which a move takes along.
	TokenKeeper = protocol.TokenKeeper
	// OwnedSlot is a slot of an ownership group.
	OwnedSlot = protocol.OwnedSlot
	// Patcher is a [Store] that can copy only the changed parts of a key.
	Patcher = protocol.Patcher
	// Cutter is a [Store] whose pins, ranges and slot count can change.
	Cutter = protocol.Cutter
	// Founder is a [Store] whose nodes must agree on something before a new cluster takes calls.
	Founder = protocol.Founder
	// Inspector is a [Store] that can find its own problems.
	Inspector = protocol.Inspector
	// Measurer is a [Store] that can estimate its size and load.
	Measurer = protocol.Measurer
)

type (
	// Keyspace maps keys to slots.
	Keyspace = protocol.Keyspace
	// Call is the key and slot that a [Guard] is asked to admit.
	Call = protocol.Call
	// Scope is the part of a store that an operation covers.
	Scope = protocol.Scope
	// Expectation is what the mover last knew a store to hold.
	Expectation = protocol.Expectation
	// Fence is a store's durable record of what it may do with one slot.
	Fence = protocol.Fence
	// State is what a store may do with a slot.
	State = protocol.State
	// Batch is a piece of a copy.
	Batch = protocol.Batch
	// Mark records that a key was changed during a move.
	Mark = protocol.Mark
	// Features are the abilities of a store that its type alone does not settle.
	Features = protocol.Features
	// Stamp changes when a store restarts, is restored or changes its schema.
	Stamp = protocol.Stamp
	// Patch is a piece of a round of catching up.
	Patch = protocol.Patch
	// Cut changes which slot some keys are in, and moves none.
	Cut = protocol.Cut
	// Inspection tells an [Inspector] what its node owns, and what is to move.
	Inspection = protocol.Inspection
	// Departure is slots that are to go from one node to another.
	Departure = protocol.Departure
	// Findings are the result of an [Inspection].
	Findings = protocol.Findings
	// Usage is an estimate of where data and load lie.
	Usage = protocol.Usage
	// SlotUsage is one slot's part of a [Usage].
	SlotUsage = protocol.SlotUsage
	// KeyUsage is one key's part of a [Usage].
	KeyUsage = protocol.KeyUsage
)

// The errors of a store, a [Client] and a [Mover]. Package protocol says what each means.
var (
	ErrFenced        = protocol.ErrFenced
	ErrScheme        = protocol.ErrScheme
	ErrWrongSlot     = protocol.ErrWrongSlot
	ErrUnreachable   = protocol.ErrUnreachable
	ErrNeedsUpgrade  = protocol.ErrNeedsUpgrade
	ErrUnavailable   = protocol.ErrUnavailable
	ErrInvalid       = protocol.ErrInvalid
	ErrStalePlan     = protocol.ErrStalePlan
	ErrUnprepared    = protocol.ErrUnprepared
	ErrAborted       = protocol.ErrAborted
	ErrMismatch      = protocol.ErrMismatch
	ErrLagging       = protocol.ErrLagging
	ErrFreezeTimeout = protocol.ErrFreezeTimeout
	ErrSchemaChanged = protocol.ErrSchemaChanged
	ErrStandby       = protocol.ErrStandby
	ErrBusy          = protocol.ErrBusy
	ErrStopped       = protocol.ErrStopped
)

// The states of a slot in one store.
const (
	Unfenced  = protocol.Unfenced
	Importing = protocol.Importing
	Tracking  = protocol.Tracking
	Frozen    = protocol.Frozen
	Serving   = protocol.Serving
	Gone      = protocol.Gone
)

// The steps that a mover reports.
const (
	StepCopying    = protocol.StepCopying
	StepVerifying  = protocol.StepVerifying
	StepCatchingUp = protocol.StepCatchingUp
	StepFreezing   = protocol.StepFreezing
	StepPurging    = protocol.StepPurging
	StepMoved      = protocol.StepMoved
	StepFailed     = protocol.StepFailed
	StepCutting    = protocol.StepCutting
	StepRecovered  = protocol.StepRecovered
	StepEnded      = protocol.StepEnded
)

// The kinds of [Problem].
const (
	KindUnreachable = protocol.KindUnreachable
	KindEmptied     = protocol.KindEmptied
	KindRewound     = protocol.KindRewound
	KindForeign     = protocol.KindForeign
	KindNoOwner     = protocol.KindNoOwner
	KindTwoOwners   = protocol.KindTwoOwners
	KindStuck       = protocol.KindStuck
	KindMisplaced   = protocol.KindMisplaced
	KindDiverged    = protocol.KindDiverged
	KindUnready     = protocol.KindUnready
	KindSettings    = protocol.KindSettings
	KindSchema      = protocol.KindSchema
	KindUndeclared  = protocol.KindUndeclared
	KindCollision   = protocol.KindCollision
	KindOversized   = protocol.KindOversized
	KindUnmovable   = protocol.KindUnmovable
)

// The remedies.
const (
	RemedySetup          = protocol.RemedySetup
	RemedyInit           = protocol.RemedyInit
	RemedyAdopt          = protocol.RemedyAdopt
	RemedyClaim          = protocol.RemedyClaim
	RemedyUpgrade        = protocol.RemedyUpgrade
	RemedyInterleaveIDs  = protocol.RemedyInterleaveIDs
	RemedyCopyReference  = protocol.RemedyCopyReference
	RemedyCheck          = protocol.RemedyCheck
	RemedyRecover        = protocol.RemedyRecover
	RemedyStop           = protocol.RemedyStop
	RemedyResume         = protocol.RemedyResume
	RemedyReaddress      = protocol.RemedyReaddress
	RemedyWriteOff       = protocol.RemedyWriteOff
	RemedyRebuild        = protocol.RemedyRebuild
	RemedyMigrate        = protocol.RemedyMigrate
	RemedyDeduplicate    = protocol.RemedyDeduplicate
	RemedySkipDurability = protocol.RemedySkipDurability
	RemedyStandbys       = protocol.RemedyStandbys
	RemedySkipACL        = protocol.RemedySkipACL
	RemedyDistinct       = protocol.RemedyDistinct
	RemedyUnconfined     = protocol.RemedyUnconfined
	RemedyOrdered        = protocol.RemedyOrdered
	RemedyTableSchema    = protocol.RemedyTableSchema
	RemedyCallTimeout    = protocol.RemedyCallTimeout
	RemedyFreezeTimeout  = protocol.RemedyFreezeTimeout
	RemedyMaxLag         = protocol.RemedyMaxLag
)

// GlobalKey is the key whose node also has the rows that belong to no key.
const GlobalKey = protocol.GlobalKey

// ExclusiveWork stands, in a call of an [Evictor], for the work of [Mover.Exclusively].
const ExclusiveWork = protocol.ExclusiveWork

// RemedyOf returns the first remedy in err's tree, or "".
func RemedyOf(err error) Remedy { return protocol.RemedyOf(err) }

// RelatedSchemes reports whether two schemes stem from the same one by cuts.
func RelatedSchemes(scheme, other string) bool { return protocol.RelatedSchemes(scheme, other) }
