package transfer

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/migrate"
)

// Patches implements [migrate.Patcher]. A round is one snapshot of the marks and
// the rows. It deletes every marked row before it inserts any, so that two rows can
// swap a unique value.
func (s *Store) Patches(ctx context.Context, scope migrate.Scope, epoch uint64) iter.Seq2[migrate.Patch, error] {
	return func(yield func(migrate.Patch, error) bool) {
		r := &round{scope: scope}
		r.out = newBatcher(scope, func(batch migrate.Batch) bool {
			batch.Rows, r.deleted = max(batch.Rows, r.deleted), 0
			receipt := r.receipt
			r.receipt = nil
			return yield(migrate.Patch{Batch: batch, Receipt: receipt}, nil)
		})
		err := s.db.Session(ctx, scope.Mover, func(c *mydb.Session) (err error) {
			// To lock every table would lengthen the freeze. The move's last stamp tells of a rewritten one.
			return snapshot(s.db, c, nil, func() error {
				if err := checkTracked(c, scope, epoch); err != nil {
					return err
				}
				if r.catalog, err = s.catalogOf(c, epoch); err != nil {
					return err
				}
				r.Session, r.out.Shapes = c, r.catalog.Shapes()
				return r.run()
			})
		})
		if err == nil && len(r.receipt) > 0 {
			err = r.out.emit() // the last page's receipt needs a batch, even an empty one
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(migrate.Patch{}, err)
		}
	}
}

type round struct {
	*mydb.Session
	catalog *catalog.Catalog
	scope   migrate.Scope
	out     *batcher
	receipt []byte
	deleted int
}

// A change is the rows of one table that some marks stand for.
type change struct {
	table *catalog.Table
	rows  Selection
	keys  []string // that they may have
	count int
}

func (r *round) run() error {
	// Each change deletes its own rows again, since another may have inserted some.
	// If no two share a table, as in most rounds, that is the only deletion.
	alone := false
	err := r.eachPage(func(changes []change, _ []slotRow, whole bool) error {
		if alone = whole && len(slices.CompactFunc(slices.Clone(changes), func(a, b change) bool { return a.table == b.table })) == len(changes); alone {
			return nil
		}
		for _, change := range changes {
			if err := r.remove(change); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.eachPage(func(changes []change, marks []slotRow, _ bool) error {
		for _, change := range changes {
			if err := r.replace(change); err != nil {
				return err
			}
		}
		r.receipt = appendReceipt(r.receipt, marks)
		return nil
	})
}

func (r *round) remove(c change) error {
	err := r.out.add(step{Table: c.table.Name, Delete: &c.rows}, c.rows)
	r.deleted += c.count
	return err
}

func (r *round) replace(c change) error {
	if err := r.remove(c); err != nil {
		return err
	}
	if err := r.out.list(c.keys); err != nil {
		return err
	}
	sent, err := send(r.Session, c.table, c.rows, r.out)
	if err != nil {
		return err
	}
	return r.out.add(step{Table: c.table.Name, Verify: &c.rows, Total: sent}, c.rows)
}

// eachPage calls fn with the marks a page at a time, and says if a page has them all.
func (r *round) eachPage(fn func(changes []change, marks []slotRow, whole bool) error) error {
	size := mydb.PageSize
	if r.scope.Gentle {
		size /= 5
	}
	seen := map[[2]string]bool{} // a key that is copied whole is so only once
	for last := (slotRow{slot: -1}); ; {
		var marks []slotRow
		var mark slotRow
		var name, key string
		var id sql.NullString
		keys, ids, owners := map[string][]string{}, map[string][]string{}, map[string][]string{}
		err := r.Each(fmt.Sprintf(`SELECT slot, version, table_name, row_key, row_id FROM sharding_marks
			WHERE %s AND (slot > %d OR slot = %[2]d AND version > %d) ORDER BY slot, version LIMIT %d`,
			mydb.Among("slot", r.scope.Slots), last.slot, last.number, size), []any{&mark.slot, &mark.number, &name, &key, &id}, func() {
			if marks = append(marks, mark); id.Valid {
				ids[name], owners[name] = append(ids[name], id.String), append(owners[name], key)
			} else if !seen[[2]string{name, key}] {
				keys[name], seen[[2]string{name, key}] = append(keys[name], key), true
			}
		})
		if err != nil || len(marks) == 0 {
			return err
		}
		changes, err := r.changes(keys, ids, owners)
		if err == nil {
			err = fn(changes, marks, last.slot < 0 && len(marks) < size)
		}
		if err != nil || len(marks) < size {
			return err
		}
		last = mark
	}
}

// changes selects marked keys, and marked rows with their owners' keys. All are given by the name of their table.
func (r *round) changes(keys, ids, owners map[string][]string) (changes []change, err error) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(keys)), maps.Keys(ids))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		t := r.catalog.Carries(name)
		if t == nil {
			return nil, fmt.Errorf("%w: a row was marked in %s, which was not sharded", migrate.ErrSchemaChanged, mydb.Quote(name))
		}
		if marked := keys[name]; len(marked) > 0 {
			rows, err := selectKeys(t, r.scope, marked)
			if err != nil {
				return nil, err
			}
			changes = append(changes, change{t, rows, marked, len(marked)})
		}
		if marked := slices.Compact(slices.Sorted(slices.Values(ids[name]))); len(marked) > 0 {
			condition, err := t.Identity().Condition(marked)
			if err != nil {
				return nil, err
			}
			// The target may have a row of its own with the same identity.
			own := slices.Compact(slices.Sorted(slices.Values(owners[name])))
			changes = append(changes, change{t, Selection{condition + " AND " + t.KeyColumn().Among(own), byIdentity}, own, len(marked)})
		}
	}
	return changes, nil
}

// appendReceipt appends the count of the marks, and each as a step from the last.
func appendReceipt(receipt []byte, marks []slotRow) []byte {
	receipt = binary.AppendVarint(receipt, int64(len(marks)))
	var last slotRow
	for _, mark := range marks {
		receipt = binary.AppendVarint(binary.AppendVarint(receipt, int64(mark.slot-last.slot)), int64(mark.number-last.number))
		last = mark
	}
	return receipt
}

// Acknowledge implements [migrate.Patcher].
func (s *Store) Acknowledge(ctx context.Context, scope migrate.Scope, epoch uint64, receipt []byte) error {
	var marks []slotRow
	valid := true
	next := func() int64 {
		value, size := binary.Varint(receipt)
		valid, receipt = valid && size > 0, receipt[max(size, 0):]
		return value
	}
	for valid && len(receipt) > 0 {
		var last slotRow
		for count := next(); valid && count > 0; count-- {
			last = slotRow{last.slot + int(next()), last.number + uint64(next())}
			marks = append(marks, last)
		}
	}
	if !valid {
		return fmt.Errorf("%w receipt", migrate.ErrInvalid)
	}
	return s.db.Session(ctx, scope.Mover, func(c *mydb.Session) error { return clearMarks(c, scope, epoch, marks) })
}
