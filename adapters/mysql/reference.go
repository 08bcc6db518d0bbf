package mysql

import (
	"context"
	"fmt"
	"slices"
)

// CopyReference makes the reference tables of one database equal to another's, in
// one transaction. It changes nothing if that would take away a row that is referred to.
func CopyReference(ctx context.Context, from, to *Store) error {
	return copyReference(ctx, from, to, func(*table) bool { return true })
}

func copyReference(ctx context.Context, from, to *Store, chosen func(*table) bool) error {
	return from.session(ctx, 0, func(source *session) error {
		found, err := source.readCatalog()
		if err != nil {
			return err
		}
		tables := slices.DeleteFunc(found.of(Reference), func(t *table) bool { return !chosen(t) })
		if len(tables) == 0 {
			return nil
		}
		return from.snapshot(source, tables, func() error {
			return to.session(ctx, 0, func(target *session) error {
				there, err := target.readCatalog()
				if err != nil {
					return err
				}
				return target.write(func() error { return replaceTables(source, target, tables, there) })
			})
		})
	})
}

func replaceTables(source, target *session, tables []*table, there *catalog) error {
	var keys []*reference
	for _, t := range tables {
		other := there.table(t.name)
		if other == nil || other.kind != Reference || other.shape() != t.shape() {
			return fmt.Errorf("%w: reference table %s differs; %s", ErrSchema, t, defineAlike)
		}
		keys = append(keys, other.children...)
	}
	before, err := target.orphans(keys)
	if err != nil {
		return err
	}
	for _, t := range tables {
		if err := replaceTable(source, target, t, there.table(t.name)); err != nil {
			return err
		}
	}
	after, err := target.orphans(keys)
	for i, count := range after {
		if r := keys[i]; count > before[i] {
			return fmt.Errorf("%w: through %s, rows of %s refer to rows of %s that the source lacks", ErrSchema, r.Name, r.child, r.parent)
		}
	}
	return err
}

func replaceTable(source, target *session, t, other *table) error {
	wanted, err := source.readRows(t, everyRow, nil)
	if err != nil {
		return err
	}
	if held, err := target.readRows(other, everyRow, nil); err != nil || held == wanted {
		return err
	}
	if err := refusal(slices.Concat(t.storageProblems(), other.triggerProblems("INSERT", "DELETE"))); err != nil {
		return err
	}
	if err := target.delete(other, everyRow); err != nil {
		return err
	}
	var tuples []byte
	flush := func() (err error) {
		if len(tuples) > 0 {
			err = target.insert(other, tuples[1:])
		}
		tuples = tuples[:0]
		return err
	}
	_, err = source.readRows(t, everyRow, func(tuple []byte, _ uint64) error {
		if tuples = append(append(tuples, ','), tuple...); len(tuples) < 1<<20 {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	if err != nil {
		return err
	}
	return target.applyStep(other, step{Verify: &everyRow, Total: wanted})
}

// orphans counts, for each foreign key, the values that refer to no row.
func (c *session) orphans(keys []*reference) ([]int, error) {
	counts := make([]int, len(keys))
	for i, r := range keys {
		set := joinEach(r.Columns, " AND ", func(name string) string { return quote(name) + " IS NOT NULL" })
		err := c.scan(fmt.Sprintf("SELECT count(*) FROM (SELECT DISTINCT %s FROM %s WHERE %s) c WHERE NOT EXISTS (SELECT 1 FROM %s p WHERE %s)",
			joinEach(r.Columns, ", ", quote), r.child, set, r.parent, r.join("c", "p")), &counts[i])
		if err != nil {
			return nil, err
		}
	}
	return counts, nil
}
