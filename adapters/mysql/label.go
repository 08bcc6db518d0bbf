package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"
)

// A label is a key, and the slot that some of its rows carry.
type label struct {
	slot sql.Null[int]
	key  string
}

func (l label) slotLiteral() string {
	if !l.slot.Valid {
		return "NULL"
	}
	return fmt.Sprint(l.slot.V)
}

// labels yields those of the rows that meet a condition on the slot, in pages, and
// holds no connection meanwhile. It leaves out null keys. Of keys that the column
// finds equal it yields one.
func (s *Store) labels(ctx context.Context, t *table, condition string) iter.Seq2[[]label, error] {
	return func(yield func([]label, error) bool) {
		key, after := quote(t.keyName), "true"
		for {
			var page []label
			var row label
			var value sql.RawBytes
			err := s.borrow(ctx, 0, func(c *session) error {
				return c.each(fmt.Sprintf(`SELECT %[1]s, %[2]s, %[3]s FROM (SELECT %[1]s, %[4]s FROM %[5]s AND %[4]s IS NOT NULL AND %[6]s
					GROUP BY %[1]s, %[4]s ORDER BY %[1]s, %[4]s LIMIT %[7]d) page ORDER BY %[1]s, page.%[4]s`,
					slotColumn, t.key(""), t.column(t.keyName).read(""), key, selection{condition, bySlot}.of(t), after, pageSize),
					[]any{&row.slot, &row.key, &value}, func() {
						page = append(page, row)
						if len(page) == pageSize {
							after = fmt.Sprintf("(%[1]s <=> %[2]s AND %[3]s > %[4]s OR %[1]s > coalesce(%[2]s, -1))",
								slotColumn, row.slotLiteral(), key, t.column(t.keyName).literal(value))
						}
					})
			})
			if err != nil {
				yield(nil, err)
				return
			}
			if len(page) == 0 || !yield(page, nil) || len(page) < pageSize {
				return
			}
		}
	}
}

// A relabelling gives rows their key's slot, in short transactions.
type relabelling struct {
	store *Store
	// slotOf returns the slot that a key's rows should carry, or false to leave them.
	slotOf func(t *table, key string) (int, bool)
	check  func(*session) error // runs in each transaction
	rows   int                  // in one
	pace   func(context.Context, int) error
}

// run passes over the rows that meet a condition on the slot until none is left to change.
func (r relabelling) run(ctx context.Context, t *table, condition string) error {
	for pause := time.Duration(0); ; pause = 10 * time.Millisecond {
		if err := sleep(ctx, pause); err != nil {
			return wrap(err)
		}
		finished := true
		for page, err := range r.store.labels(ctx, t, condition) {
			wanted := map[label]int{}
			for _, l := range page {
				if slot, ok := r.slotOf(t, l.key); ok && l.slot != (sql.Null[int]{V: slot, Valid: true}) {
					wanted[l], finished = slot, false
				}
			}
			if err = pace(ctx, r.pace, 0, err); err == nil && len(wanted) > 0 {
				err = r.change(ctx, t, wanted)
			}
			if err != nil {
				return err
			}
		}
		if finished {
			return nil
		}
	}
}

// change relabels some keys, apart from rows that the application has locked.
func (r relabelling) change(ctx context.Context, t *table, wanted map[label]int) (err error) {
	// A step looks through all of its keys again, so they are few.
	const keysPerStep = 100
	for page := range slices.Chunk(slices.SortedFunc(maps.Keys(wanted), func(a, b label) int { return strings.Compare(a.key, b.key) }), keysPerStep) {
		where := "(" + joinEach(page, " OR ", func(l label) string { return slotColumn + " <=> " + l.slotLiteral() + " AND " + t.withKey(l.key) }) + ")"
		set := " SET " + slotColumn + " = CASE " + t.key("") +
			joinEach(page, "", func(l label) string { return fmt.Sprintf(" WHEN %s THEN %d", hexLiteral(l.key), wanted[l]) }) + " END"
		for _, c := range t.columns {
			if c.touched {
				set += ", " + quote(c.name) + " = " + quote(c.name)
			}
		}
		for rows := r.rows; err == nil && rows >= r.rows; {
			err = r.store.session(ctx, 0, func(c *session) error {
				return c.write(func() (err error) {
					if err := r.check(c); err != nil {
						return err
					}
					rows, err = c.updateUnlocked(t, set, where, r.rows)
					return err
				})
			})
			err = pace(ctx, r.pace, rows, err)
		}
	}
	return err
}

// updateUnlocked passes over locked rows, because waiting for one could deadlock
// with the application. In a table that has no key to name them by, it must wait.
func (c *session) updateUnlocked(t *table, set, where string, limit int) (int, error) {
	id := t.identity()
	if !id.unique {
		return c.change(fmt.Sprintf("UPDATE %s FORCE INDEX (%s)%s WHERE %s LIMIT %d", t, slotColumn, set, where, limit))
	}
	ids, err := list[string](c, fmt.Sprintf("SELECT %s FROM %s LIMIT %d FOR UPDATE SKIP LOCKED", id.expression(""), selection{where, bySlot}.of(t), limit))
	if err != nil || len(ids) == 0 {
		return 0, err
	}
	condition, err := id.condition(ids)
	if err != nil {
		return 0, err
	}
	return c.change(fmt.Sprintf("UPDATE %s FORCE INDEX (%s)%s WHERE %s", t, quote(id.index), set, condition))
}
