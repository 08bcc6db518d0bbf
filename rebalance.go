package sharding

import (
	"fmt"
	"iter"
)

// A Plan says what must move to get from one layout to another. Get one from
// [Diff] or Rebalance. Printed, it is a table of what each node gains and loses.
// Neither it nor a [Move] can be saved: save From and To, and Diff them again.
//
// A Plan written as a literal calls Diff on each use, and panics if that fails.
type Plan struct {
	From, To Rebalancer
	change   func() change
}

// A change is what the diff of one strategy works out.
type change struct {
	moves   iter.Seq[Move] // lazy: modulo between long lists has a move per pair of nodes
	summary summary
}

// Diff compares two layouts of the same strategy and hash, with or without
// pins. Otherwise it fails with [ErrIncompatible], except that [HashMod.ToSlots]
// gives a plan with no moves. [Compare] takes any two layouts.
//
// Two [Slots] may differ in their slot counts. The plan then counts in the least
// common multiple, which must be a valid count itself: from 101 slots to 1,000,
// its moves cover the slots of From multiplied to 101,000.
func Diff(from, to Rebalancer) (*Plan, error) { return diff(from, to, nil) }

// diff weighs the partitions of from by sizes, unless that is nil.
func diff(from, to Rebalancer, sizes []float64) (*Plan, error) {
	if isBlank(from) || isBlank(to) {
		return nil, errBlankLayout(ErrIncompatible)
	}
	c, err := diffUnpinned(unpinned(from), unpinned(to), sizes)
	if err != nil {
		return nil, err
	}
	c.moves = withPinMoves(c.moves, from, to)
	return &Plan{From: from, To: to, change: func() change { return c }}, nil
}

// Moves yields the moves, those of pinned keys first. With one copy, each key
// that changes owner is in exactly one, a transfer. A table with more copies
// has a move for each copy transferred, added or dropped, and for each
// promotion. Plans of [Ring] and [Rendezvous] describe owners only.
func (p *Plan) Moves() iter.Seq[Move] { return p.workedOut().moves }

// workedOut keeps a Plan that was written as a literal from saying that nothing moves.
func (p *Plan) workedOut() change {
	if p.change != nil {
		return p.change()
	}
	if p.From == nil && p.To == nil {
		return change{moves: func(func(Move) bool) {}}
	}
	plan, err := Diff(p.From, p.To)
	if err != nil {
		panic(err)
	}
	return plan.change()
}

// Fraction returns the share of To's stored copies that must be transferred.
// It is computed, taking hashes as uniform and partitions as equal in size
// (but see [Plan.WithSizes]). Pinned keys count for nothing.
func (p *Plan) Fraction() float64 { return p.workedOut().summary.fraction() }

// WithSizes returns the plan with its Fraction and table weighed by the size,
// in any unit, of each slot or range of From. One that To cuts in pieces
// is taken to be cut evenly. Nil sizes make all equal.
func (p *Plan) WithSizes(sizes []float64) (*Plan, error) {
	if isBlank(p.From) {
		return nil, errBlankLayout(ErrInvalidLoad)
	}
	partitioned, ok := unpinned(p.From).(interface {
		checkAmounts(name string, amounts []float64) error
	})
	if !ok {
		return nil, fmt.Errorf("%w: sizes for a %T, which has no partitions", ErrInvalidLoad, p.From)
	}
	if err := partitioned.checkAmounts("size", sizes); err != nil {
		return nil, err
	}
	return diff(p.From, p.To, sizes)
}

// String returns a table of each node's holding before and after, and what
// comes in and goes out, followed by the pins.
func (p *Plan) String() string {
	return p.workedOut().summary.String() + describePins(p.From, p.To)
}
