package migrate

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sharding/sharding/internal/runs"
)

// A Problem is something wrong with a cluster, or in the way of a plan.
type Problem struct {
	Kind   Kind   `json:"kind"`
	Node   string `json:"node,omitempty"`
	Slots  []int  `json:"slots,omitempty"`
	Detail string `json:"detail"`        // what was found
	Cure   string `json:"cure"`          // what to do about it
	SQL    string `json:"sql,omitempty"` // statements that do it, to be run on Node
	// Warning marks a problem that is worth knowing, and stops no move.
	Warning bool `json:"warning,omitempty"`
	// Err, if set, is what errors.Is finds in the error of a run that the problem stops.
	Err error `json:"-"`
}

// A Kind classifies a [Problem]. The names are stable, and more may be added.
type Kind string

// The kinds of problem in a cluster.
const (
	Unreachable Kind = "unreachable" // a node does not answer
	Emptied     Kind = "emptied"     // an owner has no fences
	Rewound     Kind = "rewound"     // a node has forgotten a move
	Foreign     Kind = "foreign"     // a node has fences that this topology did not set
	NoOwner     Kind = "no-owner"    // slots are served by no node
	TwoOwners   Kind = "two-owners"  // slots are served by a node that does not own them
	Stuck       Kind = "stuck"       // a move or a cut has no live mover
	Misplaced   Kind = "misplaced"   // rows are not on their owner, or not in their slot
	Diverged    Kind = "diverged"    // something that all nodes share differs between them
)

// The kinds of problem that an [Inspector] finds.
const (
	Unready    Kind = "unready"    // the store, or a table, has not been set up or adopted
	Settings   Kind = "settings"   // a setting or privilege is unsafe or missing
	Schema     Kind = "schema"     // a definition that a move cannot honour
	Undeclared Kind = "undeclared" // a table is neither sharded, reference nor local
	Collision  Kind = "collision"  // two nodes have, or will give out, one unique value
	Oversized  Kind = "oversized"  // a value has to be copied whole
)

// String returns the problem and its cure on one line, without the SQL.
func (p Problem) String() string {
	var text strings.Builder
	text.WriteString(string(p.Kind))
	if p.Node != "" {
		fmt.Fprintf(&text, ": node %q", p.Node)
	}
	if len(p.Slots) > 0 {
		fmt.Fprintf(&text, ": %s", describeSlots(p.Slots))
	}
	fmt.Fprintf(&text, ": %s; %s", p.Detail, p.Cure)
	return text.String()
}

func describeSlots(slots []int) string {
	const shown = 4
	switch list := runs.Of(slots); {
	case len(slots) == 1:
		return fmt.Sprint("slot ", slots[0])
	case len(list) > shown:
		return fmt.Sprintf("%d slots (%v,...)", len(slots), list[:shown])
	default:
		return fmt.Sprint("slots ", list)
	}
}

// A problemError is a problem that has stopped something.
type problemError struct{ Problem }

func (e problemError) Error() string { return e.String() }

func (e problemError) Unwrap() error { return e.Err }

// inconclusive reports whether all that is known is that a call failed.
func (p Problem) inconclusive() bool {
	var failed *NodeError
	return p.Kind == Unreachable || p.Kind == Unready && errors.As(p.Err, &failed)
}

// detailOf leaves out the node's name, which a problem has anyway.
func detailOf(err error) string {
	if named := (*NodeError)(nil); errors.As(err, &named) {
		err = named.Err
	}
	return err.Error()
}
