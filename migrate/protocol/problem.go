package protocol

import (
	"fmt"
	"strings"

	"github.com/sharding/sharding/internal/runs"
)

// A Problem is something wrong with a cluster, or in the way of a plan.
type Problem struct {
	Kind   ProblemKind `json:"kind"`
	Node   string      `json:"node,omitempty"`
	Slots  []int       `json:"slots,omitempty"`
	Detail string      `json:"detail"`           // what was found
	Cure   string      `json:"cure"`             // what to do about it, in words that name no call or command
	Remedy Remedy      `json:"remedy,omitempty"` // the call or setting that does it, if there is one
	SQL    string      `json:"sql,omitempty"`    // statements that do it, to be run on Node
	// Warning marks a problem that is worth knowing, and stops no move.
	Warning bool `json:"warning,omitempty"`
	// Err, if set, is what errors.Is finds in the error of a run that the problem stops.
	Err error `json:"-"`
}

// A ProblemKind classifies a [Problem]. The names are stable, and more may be added.
type ProblemKind string

// The kinds of problem in a cluster.
const (
	KindUnreachable ProblemKind = "unreachable" // a node does not answer
	KindEmptied     ProblemKind = "emptied"     // an owner has no fences
	KindRewound     ProblemKind = "rewound"     // a node has forgotten a move
	KindForeign     ProblemKind = "foreign"     // a node has fences that this topology did not set
	KindNoOwner     ProblemKind = "no-owner"    // slots are served by no node
	KindTwoOwners   ProblemKind = "two-owners"  // slots are served by a node that does not own them
	KindStuck       ProblemKind = "stuck"       // a move or a cut has no live mover
	KindMisplaced   ProblemKind = "misplaced"   // rows are not on their owner, or not in their slot
	KindDiverged    ProblemKind = "diverged"    // something that all nodes share differs between them
)

// The kinds of problem that an [Inspector] finds.
const (
	KindUnready    ProblemKind = "unready"    // the store, or a table, has not been set up or adopted
	KindSettings   ProblemKind = "settings"   // a setting or privilege is unsafe or missing
	KindSchema     ProblemKind = "schema"     // a definition that a move cannot honour
	KindUndeclared ProblemKind = "undeclared" // a table is neither sharded, reference nor local
	KindCollision  ProblemKind = "collision"  // two nodes have, or will give out, one unique value
	KindOversized  ProblemKind = "oversized"  // a value has to be copied whole
	KindUnmovable  ProblemKind = "unmovable"  // something that works where it is, and would not after a move
)

// OnlyStopsMoves reports whether a kind of problem does no harm while no key moves.
func (k ProblemKind) OnlyStopsMoves() bool {
	return k == KindUndeclared || k == KindCollision || k == KindOversized || k == KindUnmovable
}

// String returns the problem and its cure on one line, without the SQL.
func (p Problem) String() string { return p.Describe(inGo) }

// With returns the problem with a remedy.
func (p Problem) With(r Remedy) Problem {
	p.Remedy = r
	return p
}

// Describe is [Problem.String] in another wording.
func (p Problem) Describe(w Wording) string {
	var text strings.Builder
	text.WriteString(string(p.Kind))
	if p.Node != "" {
		fmt.Fprintf(&text, ": node %q", p.Node)
	}
	if len(p.Slots) > 0 {
		fmt.Fprintf(&text, ": %s", runs.Describe(p.Slots))
	}
	fmt.Fprintf(&text, ": %s; %s", p.Detail, w.Advise(p.Cure, p.Remedy))
	return text.String()
}
