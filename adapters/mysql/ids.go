package mysql

import (
	"context"
	"fmt"
	"slices"

	"github.com/sharding/sharding/migrate"
)

// idStep is the distance between one node's IDs, and so the most nodes that can ever join.
const idStep = 4096

// InterleaveIDs gives every node AUTO_INCREMENT values of its own, above all that
// are in use, so that rows can keep their IDs when they move. It applies to guarded
// calls, changes no setting of a server, and may be repeated.
//
// First those columns, and the ones that are named for them, become BIGINT. That
// rewrites their tables, whose writes wait meanwhile. If a foreign key has such a column,
// it changes nothing, and its error has the script for [Migrate]. The mover must open [Store]s.
func InterleaveIDs(ctx context.Context, mover *migrate.Mover) error {
	return exclusively(ctx, mover, func(ctx context.Context, nodes []member) error {
		// No node may give out a large ID while another could not take it.
		if err := widen(ctx, nodes); err != nil {
			return err
		}
		return interleave(ctx, nodes)
	})
}

// An idState is a database's part of sharding_store that is about IDs.
type idState struct {
	offset, given int
	raised        bool
}

// interleave does nothing if no table has such IDs. A node's offset is recorded
// on the first before it is used, so that the next is another even if this one has not joined.
func interleave(ctx context.Context, nodes []member) error {
	states := make([]idState, len(nodes))
	given, needed := 0, false
	err := onEach(ctx, nodes, func(i int, c *session) error {
		s := &states[i]
		err := c.scan("SELECT coalesce(id_offset, 0), id_given, id_raised FROM sharding_store", &s.offset, &s.given, &s.raised)
		if given = max(given, s.offset, s.given); err != nil || s.offset != 0 && s.raised {
			needed = true
			return err
		}
		found, err := c.readCatalog()
		if err != nil {
			return err
		}
		needed = needed || len(found.withIDs()) > 0
		return refusal(found.narrowIDs())
	})
	if err != nil || !needed {
		return err
	}
	for i, n := range nodes {
		// A node that was made from another's dump has its offset.
		if states[i].offset != 0 && !slices.ContainsFunc(states[:i], func(s idState) bool { return s.offset == states[i].offset }) {
			continue
		}
		if given++; given > idStep {
			return fmt.Errorf("%w: all %d series of IDs have been given out", ErrSchema, idStep)
		}
		states[i] = idState{offset: given}
		if err := nodes[0].set(ctx, fmt.Sprint("id_given = ", given)); err != nil {
			return err
		}
		if err := n.set(ctx, fmt.Sprintf("id_step = %d, id_offset = %d, id_raised = false", idStep, given)); err != nil {
			return err
		}
	}
	return raiseCounters(ctx, nodes, states)
}

func (n member) set(ctx context.Context, assignments string) error {
	return n.failure(n.session(ctx, 0, func(c *session) error { return c.alter("UPDATE sharding_store SET " + assignments) }))
}

// raiseCounters puts those of newly interleaved nodes above every node's.
func raiseCounters(ctx context.Context, nodes []member, states []idState) error {
	if !slices.ContainsFunc(states, func(s idState) bool { return !s.raised }) {
		return nil
	}
	highest := map[string]uint64{}
	counters := make([]map[string]uint64, len(nodes))
	err := onEach(ctx, nodes, func(i int, c *session) error {
		var name string
		var next uint64
		counters[i] = map[string]uint64{}
		return c.each(`SELECT TABLE_NAME, AUTO_INCREMENT FROM information_schema.TABLES WHERE TABLE_SCHEMA = database() AND AUTO_INCREMENT > 0`,
			[]any{&name, &next}, func() { counters[i][name], highest[name] = next, max(highest[name], next) })
	})
	if err != nil {
		return err
	}
	return onEach(ctx, nodes, func(i int, c *session) error {
		if states[i].raised {
			return nil
		}
		found, err := c.readCatalog()
		if err != nil {
			return err
		}
		for _, t := range found.withIDs() {
			if counters[i][t.name] < highest[t.name] {
				raise := func() error { return c.alter(fmt.Sprintf("ALTER TABLE %s AUTO_INCREMENT = %d", t, highest[t.name])) }
				if err := c.cautiously(raise); err != nil {
					return err
				}
			}
		}
		return c.alter("UPDATE sharding_store SET id_raised = true")
	})
}

// generatedID returns the AUTO_INCREMENT column, if two nodes must not fill it alike.
func (t *table) generatedID() *column {
	return first(t.columns, func(c *column) bool {
		return c.autoIncrement && slices.ContainsFunc(t.sharedIndexes(), func(i *index) bool { return slices.Contains(i.columns, c.name) })
	})
}

func (c *catalog) withIDs() []*table {
	return slices.DeleteFunc(c.of(Sharded), func(t *table) bool { return t.generatedID() == nil })
}

// An idSeries is the values that AUTO_INCREMENT gives out in a database's guarded calls.
type idSeries struct{ step, offset int }

const idSeriesColumns = "coalesce(id_step, @@auto_increment_increment), coalesce(id_offset, @@auto_increment_offset)"

func (c *session) idSeries() (series idSeries, err error) {
	err = c.scan("SELECT "+idSeriesColumns+" FROM sharding_store", &series.step, &series.offset)
	return series, err
}
