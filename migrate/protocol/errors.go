package protocol

import (
	"errors"
	"fmt"
)

// Errors of a store.
var (
	// ErrFenced means that a fence refused an operation and that no part of it
	// took effect. A store must never return it when something may have.
	ErrFenced = errors.New("migrate: refused by a fence")
	// ErrScheme means that a store was fenced for another hash or slot count.
	ErrScheme = errors.New("migrate: store uses another slot scheme")
	// ErrWrongSlot means that a guarded call touched a key outside its slot.
	ErrWrongSlot = errors.New("migrate: key is outside the guarded slot")
	// ErrUnreachable means that a node could not be connected to, or that the
	// connection broke. In the second case a write may have taken effect.
	ErrUnreachable = errors.New("migrate: node unreachable")
	// ErrNeedsUpgrade means that a store or the topology is in an older format,
	// which only migrate.Mover.Upgrade reads. Nothing was changed.
	ErrNeedsUpgrade = RemedyUpgrade.Errorf("migrate: the stored format is an older one")
)

// Errors of a migrate.Client or a migrate.Mover.
var (
	// ErrUnavailable means that a call's context ended while it waited to try
	// again after a refusal. Nothing took effect.
	ErrUnavailable = errors.New("migrate: slot unavailable")
	// ErrInvalid means that a configuration, a layout or a plan cannot be used.
	ErrInvalid = errors.New("migrate: invalid")
	// ErrStalePlan means that the topology has changed in a way that the plan
	// does not account for. Plan again from the current layout.
	ErrStalePlan = errors.New("migrate: stale plan")
	// ErrUnprepared means that a store's fences or rows contradict the topology,
	// or that migrate.Mover.Check has found something else in a plan's way.
	ErrUnprepared = errors.New("migrate: store does not match the topology")
	// ErrAborted means that another mover aborted a move of this one.
	ErrAborted = errors.New("migrate: aborted by another mover")
	// ErrMismatch means that a copy differed from its source.
	ErrMismatch = errors.New("migrate: copy differs from its source")
	// ErrLagging means that keys changed faster than they could be copied.
	// Nothing was frozen.
	ErrLagging = errors.New("migrate: copy cannot catch up")
	// ErrFreezeTimeout means that a move would have held up requests for longer
	// than Config.FreezeTimeout, most often because of a long transaction.
	ErrFreezeTimeout = errors.New("migrate: freeze timed out")
	// ErrSchemaChanged means that a table's definition changed during a move.
	ErrSchemaChanged = errors.New("migrate: schema changed during the move")
	// ErrStandby means that a node's standbys did not catch up within
	// Config.StandbyTimeout. The source keeps its rows.
	ErrStandby = errors.New("migrate: a standby is behind")
	// ErrBusy means that another mover is alive and at work. Nothing was changed.
	ErrBusy = errors.New("migrate: another mover is at work")
	// ErrStopped means that migrate.Mover.Stop ended a run.
	ErrStopped = errors.New("migrate: stopped by an operator")
)

// A NodeError is a failure of one node.
type NodeError struct {
	Node string // its ID
	Err  error
}

func (e *NodeError) Error() string { return fmt.Sprintf("node %q: %v", e.Node, e.Err) }

func (e *NodeError) Unwrap() error { return e.Err }
