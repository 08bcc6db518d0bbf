package diagnosis

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/protocol"
)

// Combine returns the problems that each member's store found, and those that
// show only in comparing what the members should share.
func Combine(members []sharding.Node, findings []protocol.Findings) (problems []protocol.Problem) {
	names := map[string]bool{}
	for i, found := range findings {
		for _, p := range found.Problems {
			p.Node = cmp.Or(p.Node, members[i].ID)
			problems = append(problems, p)
		}
		for name := range found.Shared {
			names[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		nodes := map[string][]string{} // by digest
		for i, found := range findings {
			if found.Shared != nil {
				nodes[found.Shared[name]] = append(nodes[found.Shared[name]], fmt.Sprintf("%q", members[i].ID))
			}
		}
		if len(nodes) == 1 {
			continue
		}
		var lists []string
		for _, ids := range nodes {
			lists = append(lists, strings.Join(ids, ", "))
		}
		slices.Sort(lists)
		problems = append(problems, protocol.Problem{
			Kind: protocol.KindDiverged, Detail: fmt.Sprintf("%s is one way on %s", name, strings.Join(lists, "; another on ")),
			Cure: "finish the change that reached only some nodes, or copy it from a node that is right", Remedy: protocol.RemedyCopyReference,
		})
	}
	return problems
}

// Stuck returns the moves and the cut that were under way both before and after a
// vain wait for a sign of life. heartbeat says whether any mover had left one.
func Stuck(before, after *cluster.State, heartbeat bool) (problems []protocol.Problem) {
	p := protocol.Problem{Kind: protocol.KindStuck, Cure: "resume the plan, or recover", Remedy: protocol.RemedyResume}
	why := "has no live mover"
	if !heartbeat {
		why = "has no mover that is known to be alive"
	}
	for _, move := range after.Moves {
		if before.Move(move) != nil {
			p.Node, p.Slots, p.Detail = move.From, cluster.Union(move.Slots), fmt.Sprintf("%s is %s, and %s", cluster.Describe(move), move.Phase, why)
			problems = append(problems, p)
		}
	}
	if cut := after.Cut(); cut != nil && before.Cut() != nil && before.Cut().Epoch == cut.Epoch {
		p.Detail = fmt.Sprintf("cut %d %s", cut.Epoch, why)
		problems = append(problems, p)
	}
	return problems
}

// OfFailure is the problem of a store that could not be inspected.
func OfFailure(err error) protocol.Problem {
	p := protocol.Problem{Kind: protocol.KindUnready, Detail: detailOf(err), Cure: "mend that, and check again", Remedy: protocol.RemedyOf(err), Err: err}
	if errors.Is(err, protocol.ErrUnreachable) {
		p.Kind, p.Cure = protocol.KindUnreachable, "start it, or correct its address"
	}
	return p
}

// detailOf leaves out the node's name and the remedy, for which a problem has fields.
func detailOf(err error) string {
	if named := (*protocol.NodeError)(nil); errors.As(err, &named) {
		err = named.Err
	}
	return protocol.Wording(nil).Explain(err)
}

// Refusal returns an error that lists the problems, or nil if all are warnings.
// It wraps ErrUnprepared, unless all that is known is that some calls failed.
func Refusal(problems []protocol.Problem) error {
	var errs []error
	var proven bool
	for _, p := range problems {
		if !p.Warning {
			errs = append(errs, p.Remedy.Errorf("%w", problemError{p}))
			failed := p.Kind == protocol.KindUnreachable || p.Kind == protocol.KindUnready && errors.As(p.Err, new(*protocol.NodeError))
			proven = proven || !failed
		}
	}
	switch {
	case errs == nil:
		return nil
	case proven:
		return fmt.Errorf("%w: %w", protocol.ErrUnprepared, errors.Join(errs...))
	}
	return fmt.Errorf("migrate: %w", errors.Join(errs...))
}

type problemError struct{ protocol.Problem }

func (e problemError) Error() string { return e.Describe(nil) }

func (e problemError) Unwrap() error { return e.Err }
