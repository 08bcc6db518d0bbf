package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding/migrate"
)

const unlabelled = slotColumn + " IS NULL"

// Adopt indexes and fills in the slots of the rows that a database had before
// [Setup], in short transactions. Call it after Mover.Init has given this
// database their slots, and once every writer uses guarded calls: from then on
// an insert without a slot fails. If it is interrupted, call it again.
//
// Rows that belong on another node, or whose key is null or misspelled, stay as they
// are. Adopt reports them with [ErrSchema], and moves are refused until it succeeds.
func (s *Store) Adopt(ctx context.Context, keyspace migrate.Keyspace) error {
	fences, err := s.Fences(ctx, keyspace)
	if err != nil {
		return err
	}
	place := placement{keyspace: keyspace, owns: func(slot int) bool { return fences[slot].State == migrate.Serving }}
	if !slices.ContainsFunc(fences, func(f migrate.Fence) bool { return f.State != migrate.Unfenced }) {
		return migrate.RemedyInit.Errorf("%w: this database has yet to be given its slots", ErrSchema)
	}
	found, err := s.catalog(ctx)
	if err != nil {
		return err
	}
	place.forms = found.keyForms()
	var failures []error
	for _, t := range found.awaitingAdoption() {
		err := s.adopt(ctx, t, place)
		if failures = append(failures, err); err != nil && !errors.Is(err, ErrSchema) {
			break
		}
	}
	return errors.Join(failures...)
}

func (c *catalog) awaitingAdoption() []*table {
	return slices.DeleteFunc(c.of(Sharded), func(t *table) bool { return t.adoption == adopted && t.indexed() })
}

func (s *Store) adopt(ctx context.Context, t *table, place placement) error {
	if err := refusal(slices.Concat(t.definitionProblems(), t.equipmentProblems(), t.triggerProblems("UPDATE"))); err != nil {
		return err
	}
	if !t.indexed() {
		if err := s.define(ctx, func(c *session) error { return c.cautiously(func() error { return c.addIndex(t) }) }); err != nil {
			return err
		}
	}
	relabel := relabelling{
		store: s, rows: pageSize,
		slotOf: func(t *table, key string) (int, bool) {
			return place.keyspace.Slot(key), place.fault(t, label{key: key}) == ""
		},
		check: func(c *session) error { return c.recordScheme(place.keyspace.Scheme()) },
	}
	// The first pass changes nothing for other writers, so they can mend what it reports.
	for _, next := range []adoption{adopting, adopted} {
		if err := relabel.run(ctx, t, unlabelled); err != nil {
			return err
		}
		err := s.session(ctx, 0, func(c *session) error {
			problems, err := c.misplaced(t, unlabelled, place)
			if err = cmp.Or(err, refusal(problems)); err != nil {
				return err
			}
			return c.setAdoption(t, next)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *session) addIndex(t *table) error {
	if t.indexed() {
		return nil
	}
	drop := ""
	if t.hasSlotIndex() {
		drop = "DROP INDEX " + slotColumn + ", "
	}
	return c.alter(fmt.Sprintf("ALTER TABLE %s %sADD INDEX %s (%[3]s, %s)", t, drop, slotColumn, quote(t.keyName)))
}

// setAdoption waits for the transactions that have inserted a row without a slot,
// since their triggers hold the row that it changes.
func (c *session) setAdoption(t *table, to adoption) error {
	return c.alter(fmt.Sprintf("UPDATE sharding_tables SET adoption = greatest(adoption, %d) WHERE name = %s", to, hexLiteral(t.name)))
}

// A placement says which keys a database should hold.
type placement struct {
	keyspace migrate.Keyspace
	forms    keyForms
	owns     func(slot int) bool
}

// fault says what is wrong with some rows, if anything. Having no slot yet is not.
func (p placement) fault(t *table, l label) string {
	if _, ok := t.form.value(l.key); !ok {
		return "a key that is not " + t.form.rule()
	}
	checked, ok := p.keyspace.(interface{ CheckKey(string) error })
	switch slot := p.keyspace.Slot(l.key); {
	case p.forms.check(l.key) != nil:
		return "a key that another table's key column would take for a different one"
	case ok && checked.CheckKey(l.key) != nil:
		return "a key that the layout's hash does not take"
	case !p.owns(slot):
		return "a key that belongs on another node"
	case l.slot.Valid && l.slot.V != slot:
		return "another slot than its key's"
	}
	return ""
}

// misplaced reads the rows that meet a condition, and returns a problem for each sort of fault.
func (c *session) misplaced(t *table, condition string, place placement) (problems []migrate.Problem, err error) {
	const examples = 5
	type tally struct {
		fault string
		rows  int
		keys  []string
	}
	var tallies []*tally
	slot := slotColumn
	if t.column(slotColumn) == nil {
		slot = "NULL"
	}
	var row label
	var key sql.NullString
	var rows int
	err = c.each(fmt.Sprintf("SELECT %s, %s, count(*) FROM %s WHERE %s GROUP BY 1, 2", slot, t.key(""), t, condition), []any{&row.slot, &key, &rows}, func() {
		fault := "a null key"
		if row.key = key.String; key.Valid {
			fault = place.fault(t, row)
		}
		if fault == "" && !row.slot.Valid && t.adoption == adopted {
			fault = "no slot"
		}
		if fault == "" {
			return
		}
		found := first(tallies, func(t *tally) bool { return t.fault == fault })
		if found == nil {
			found = &tally{fault: fault}
			tallies = append(tallies, found)
		}
		if found.rows += rows; key.Valid && len(found.keys) < examples {
			found.keys = append(found.keys, key.String)
		}
	})
	for _, found := range tallies {
		detail := fmt.Sprintf("table %s has %d rows with %s", t, found.rows, found.fault)
		if len(found.keys) > 0 {
			detail += fmt.Sprintf(", such as %q", found.keys)
		}
		problems = append(problems, migrate.Problem{
			Kind: migrate.KindMisplaced, Detail: detail, Err: ErrSchema,
			Cure: "check the layout against your rule; then correct the rows, or write them to their owner and delete them here",
		})
	}
	return problems, err
}
