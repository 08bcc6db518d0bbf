package sqldriver

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/internal/sqlview"
	"github.com/sharding/sharding/migrate"
)

// A sweep visits every key once, a node at a time. Unlike [migrate.Gather] it cannot
// drop a result and start again, so it remembers what it has visited through moves and cuts.
type sweep struct {
	cluster *Connector
	table   *keyspace.Table // that numbers the slots of left
	left    []int           // ascending
	begun   bool            // some of table's slots have been visited
	// skip, if not nil, reports whether a key was visited under an earlier table.
	skip func(key string) bool
}

// next calls visit with a node and the slots that it has left, again after each refusal.
// It reports false once every key has been visited.
func (s *sweep) next(ctx context.Context, visit func(destination) error) (bool, error) {
	var waiting time.Time
	for s.table == nil || len(s.left) > 0 {
		r := s.cluster.router.Current()
		if r.Err != nil {
			return false, r.Err
		}
		s.follow(r.Table)
		owner := r.Table.Owner(s.left[0])
		var slots, rest []int
		for _, slot := range s.left {
			if r.Table.Owner(slot) == owner {
				slots = append(slots, slot)
			} else {
				rest = append(rest, slot)
			}
		}
		try := func(t *keyspace.Table, slots []int) error {
			return visit(destination{r.Store(owner), Admission{Call: migrate.Call{Keyspace: sqlview.Without(t, s.skip)}, Slots: slots}})
		}
		err := try(r.Table, slots)
		if r.Before != nil && errors.Is(err, migrate.ErrFenced) { // it is yet to follow the cut, and so has all its slots left
			err = try(r.Before, r.Before.OwnedBy(owner))
		}
		switch {
		case err == nil:
			s.left, s.begun = rest, true
			return true, nil
		case errors.Is(err, migrate.ErrUnreachable):
			return false, cluster.Blame(owner, err)
		case !errors.Is(err, migrate.ErrFenced):
			return false, err
		}
		if err := s.cluster.router.Await(ctx, &waiting, r.Version, cluster.Blame(owner, err)); err != nil {
			return false, err
		}
	}
	return false, nil
}

// follow starts on a table's slots afresh if a cut has numbered them anew.
func (s *sweep) follow(t *keyspace.Table) {
	if s.table != nil && s.table.Scheme() == t.Scheme() {
		return
	}
	if earlier, left, skip := s.table, s.left, s.skip; s.begun {
		s.skip = func(key string) bool {
			_, pending := slices.BinarySearch(left, earlier.Slot(key))
			return !pending || skip != nil && skip(key)
		}
	}
	s.table, s.left, s.begun = t, slices.Sorted(slices.Values(t.Slots())), false
}
