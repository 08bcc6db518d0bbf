package transfer

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/retry"
)

// A Label is a key, and the slot that some of its rows carry.
type Label struct {
	Slot sql.Null[int]
	Key  string
}

func (l Label) slotLiteral() string {
	if !l.Slot.Valid {
		return "NULL"
	}
	return fmt.Sprint(l.Slot.V)
}

// labels yields those of the rows that meet a condition on the slot, in pages, and
// holds no connection meanwhile. It leaves out null keys. Of keys that the column
// finds equal it yields one.
func labels(ctx context.Context, db *mydb.DB, t *catalog.Table, condition string) iter.Seq2[[]Label, error] {
	return func(yield func([]Label, error) bool) {
		key, after := mydb.Quote(t.KeyName), "true"
		for {
			var page []Label
			var row Label
			var value sql.RawBytes
			err := db.Borrow(ctx, 0, func(c *mydb.Session) error {
				return c.Each(fmt.Sprintf(`SELECT %[1]s, %[2]s, %[3]s FROM (SELECT %[1]s, %[4]s FROM %[5]s AND %[4]s IS NOT NULL AND %[6]s
					GROUP BY %[1]s, %[4]s ORDER BY %[1]s, %[4]s LIMIT %[7]d) page ORDER BY %[1]s, page.%[4]s`,
					mydb.SlotColumn, t.Key(""), t.Column(t.KeyName).Read(""), key, Selection{condition, bySlot}.Of(t), after, mydb.PageSize),
					[]any{&row.Slot, &row.Key, &value}, func() {
						page = append(page, row)
						if len(page) == mydb.PageSize {
							after = fmt.Sprintf("(%[1]s <=> %[2]s AND %[3]s > %[4]s OR %[1]s > coalesce(%[2]s, -1))",
								mydb.SlotColumn, row.slotLiteral(), key, t.Column(t.KeyName).Literal(value))
						}
					})
			})
			if err != nil {
				yield(nil, err)
				return
			}
			if len(page) == 0 || !yield(page, nil) || len(page) < mydb.PageSize {
				return
			}
		}
	}
}

// A Relabelling gives rows their key's slot, in short transactions.
type Relabelling struct {
	DB *mydb.DB
	// SlotOf returns the slot that a key's rows should carry, or false to leave them.
	SlotOf func(t *catalog.Table, key string) (int, bool)
	Check  func(*mydb.Session) error // runs in each transaction
	Rows   int                       // in one
	pace   func(context.Context, int) error
}

// Run passes over the rows that meet a condition on the slot until none is left to change.
func (r Relabelling) Run(ctx context.Context, t *catalog.Table, condition string) error {
	return mydb.Wrap(retry.Backoff{First: 10 * time.Millisecond}.Until(ctx, func() (bool, error) {
		finished := true
		for page, err := range labels(ctx, r.DB, t, condition) {
			wanted := map[Label]int{}
			for _, l := range page {
				if slot, ok := r.SlotOf(t, l.Key); ok && l.Slot != (sql.Null[int]{V: slot, Valid: true}) {
					wanted[l], finished = slot, false
				}
			}
			if err = pace(ctx, r.pace, 0, err); err == nil && len(wanted) > 0 {
				err = r.change(ctx, t, wanted)
			}
			if err != nil {
				return false, err
			}
		}
		return finished, nil
	}))
}

// change relabels some keys, apart from rows that the application has locked.
func (r Relabelling) change(ctx context.Context, t *catalog.Table, wanted map[Label]int) (err error) {
	// A step looks through all of its keys again, so they are few.
	const keysPerStep = 100
	for page := range slices.Chunk(slices.SortedFunc(maps.Keys(wanted), func(a, b Label) int { return strings.Compare(a.Key, b.Key) }), keysPerStep) {
		where := "(" + mydb.JoinEach(page, " OR ", func(l Label) string { return mydb.SlotColumn + " <=> " + l.slotLiteral() + " AND " + t.WithKey(l.Key) }) + ")"
		set := " SET " + mydb.SlotColumn + " = CASE " + t.Key("") +
			mydb.JoinEach(page, "", func(l Label) string { return fmt.Sprintf(" WHEN %s THEN %d", mydb.HexLiteral(l.Key), wanted[l]) }) + " END"
		for _, c := range t.Columns {
			if c.Touched {
				set += ", " + mydb.Quote(c.Name) + " = " + mydb.Quote(c.Name)
			}
		}
		for rows := r.Rows; err == nil && rows >= r.Rows; {
			err = r.DB.Session(ctx, 0, func(c *mydb.Session) error {
				return c.Write(func() (err error) {
					if err := r.Check(c); err != nil {
						return err
					}
					rows, err = updateUnlocked(c, t, set, where, r.Rows)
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
func updateUnlocked(c *mydb.Session, t *catalog.Table, set, where string, limit int) (int, error) {
	id := t.Identity()
	if !id.Unique {
		return c.Change(fmt.Sprintf("UPDATE %s FORCE INDEX (%s)%s WHERE %s LIMIT %d", t, mydb.SlotColumn, set, where, limit))
	}
	ids, err := mydb.List[string](c, fmt.Sprintf("SELECT %s FROM %s LIMIT %d FOR UPDATE SKIP LOCKED", id.Expression(""), Selection{where, bySlot}.Of(t), limit))
	if err != nil || len(ids) == 0 {
		return 0, err
	}
	condition, err := id.Condition(ids)
	if err != nil {
		return 0, err
	}
	return c.Change(fmt.Sprintf("UPDATE %s FORCE INDEX (%s)%s WHERE %s", t, mydb.Quote(id.Index), set, condition))
}
