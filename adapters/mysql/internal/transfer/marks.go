package transfer

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/migrate"
)

// Marks implements [migrate.Store]. Each write appends a row, and rows commit
// out of order, so a key's version is a digest of all of them.
func (s *Store) Marks(ctx context.Context, scope migrate.Scope, epoch uint64, limit int) (marks []migrate.Mark, err error) {
	err = s.db.Session(ctx, scope.Mover, func(c *mydb.Session) error {
		keys := scope.Keys
		if len(keys) == 0 {
			keys, err = mydb.List[string](c, fmt.Sprintf("SELECT DISTINCT row_key FROM sharding_marks WHERE %s LIMIT %d", mydb.Among("slot", scope.Slots), limit))
			if err != nil {
				return err
			}
		}
		marked, err := marksOf(c, scope.Slots, keys)
		if err != nil {
			return err
		}
		for key, rows := range marked {
			marks = append(marks, migrate.Mark{Key: key, Version: versionOf(rows)})
		}
		return checkTracked(c, scope, epoch) // last, since an abort drops the marks
	})
	return marks[:min(len(marks), limit)], err
}

// Unmark implements [migrate.Store].
func (s *Store) Unmark(ctx context.Context, scope migrate.Scope, epoch uint64, marks []migrate.Mark) error {
	return s.db.Session(ctx, scope.Mover, func(c *mydb.Session) error {
		keys := make([]string, len(marks))
		for i, mark := range marks {
			keys[i] = mark.Key
		}
		marked, err := marksOf(c, scope.Slots, keys)
		if err != nil {
			return err
		}
		var copied []slotRow
		for _, mark := range marks {
			if rows := marked[mark.Key]; versionOf(rows) == mark.Version {
				copied = append(copied, rows...)
			}
		}
		return clearMarks(c, scope, epoch, copied)
	})
}

func marksOf(c *mydb.Session, slots []int, keys []string) (map[string][]slotRow, error) {
	marked := map[string][]slotRow{}
	for page := range slices.Chunk(keys, mydb.PageSize) {
		var key string
		var row slotRow
		err := c.Each("SELECT row_key, slot, version FROM sharding_marks WHERE "+mydb.Among("slot", slots)+" AND row_key IN ("+mydb.JoinEach(page, ",", mydb.HexLiteral)+")",
			[]any{&key, &row.slot, &row.number}, func() { marked[key] = append(marked[key], row) })
		if err != nil {
			return nil, err
		}
	}
	return marked, nil
}

func versionOf(rows []slotRow) (version uint64) {
	for _, row := range rows {
		version += xxhash.Sum64(binary.BigEndian.AppendUint64(nil, row.number))
	}
	return version
}

func checkTracked(c *mydb.Session, scope migrate.Scope, epoch uint64) error {
	return checkFences(c, scope.Slots, epoch, migrate.Tracking, migrate.Frozen)
}

// clearMarks lists their keys, which may be new. It needs no lock on the fences, because a later move has none of these versions.
func clearMarks(c *mydb.Session, scope migrate.Scope, epoch uint64, rows []slotRow) error {
	return c.Write(func() error {
		if err := checkTracked(c, scope, epoch); err != nil {
			return err
		}
		for page := range slices.Chunk(rows, mydb.PageSize) {
			keys, err := mydb.List[string](c, "SELECT DISTINCT row_key"+fromRows("sharding_marks", "version", page))
			if err == nil {
				err = listKeys(c, scope.Keyspace, epoch, keys)
			}
			if err != nil {
				return err
			}
		}
		_, err := deleteUnlocked(c, "sharding_marks", "version", rows)
		return err
	})
}

// dropMarks deletes the slots' marks up to a version. It passes over those that a
// paused mover has locked: a mark too many does no harm.
func dropMarks(c *mydb.Session, slots []int, newest uint64) error {
	for more := len(slots) > 0; more; {
		rows, err := listSlotRows(c, fmt.Sprintf("SELECT slot, version FROM sharding_marks WHERE %s AND version < %d LIMIT %d", mydb.Among("slot", slots), newest, mydb.PageSize))
		if err != nil || len(rows) == 0 {
			return err
		}
		err = c.Write(func() error {
			left, err := deleteUnlocked(c, "sharding_marks", "version", rows)
			more = left < len(rows)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
