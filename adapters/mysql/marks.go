package mysql

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/migrate"
)

// Marks implements [migrate.Store]. Each write appends a row, and rows commit
// out of order, so a key's version is a digest of all of them.
func (s *Store) Marks(ctx context.Context, scope migrate.Scope, epoch uint64, limit int) (marks []migrate.Mark, err error) {
	err = s.session(ctx, scope.Mover, func(c *session) error {
		keys := scope.Keys
		if len(keys) == 0 {
			keys, err = list[string](c, fmt.Sprintf("SELECT DISTINCT row_key FROM sharding_marks WHERE %s LIMIT %d", among("slot", scope.Slots), limit))
			if err != nil {
				return err
			}
		}
		marked, err := c.marksOf(scope.Slots, keys)
		if err != nil {
			return err
		}
		for key, rows := range marked {
			marks = append(marks, migrate.Mark{Key: key, Version: versionOf(rows)})
		}
		return c.checkTracked(scope, epoch) // last, since an abort drops the marks
	})
	return marks[:min(len(marks), limit)], err
}

// Unmark implements [migrate.Store].
func (s *Store) Unmark(ctx context.Context, scope migrate.Scope, epoch uint64, marks []migrate.Mark) error {
	return s.session(ctx, scope.Mover, func(c *session) error {
		keys := make([]string, len(marks))
		for i, mark := range marks {
			keys[i] = mark.Key
		}
		marked, err := c.marksOf(scope.Slots, keys)
		if err != nil {
			return err
		}
		var copied []slotted
		for _, mark := range marks {
			if rows := marked[mark.Key]; versionOf(rows) == mark.Version {
				copied = append(copied, rows...)
			}
		}
		return c.clearMarks(scope, epoch, copied)
	})
}

func (c *session) marksOf(slots []int, keys []string) (map[string][]slotted, error) {
	marked := map[string][]slotted{}
	for page := range slices.Chunk(keys, pageSize) {
		var key string
		var row slotted
		err := c.each("SELECT row_key, slot, version FROM sharding_marks WHERE "+among("slot", slots)+" AND row_key IN ("+joinEach(page, ",", hexLiteral)+")",
			[]any{&key, &row.slot, &row.number}, func() { marked[key] = append(marked[key], row) })
		if err != nil {
			return nil, err
		}
	}
	return marked, nil
}

func versionOf(rows []slotted) (version uint64) {
	for _, row := range rows {
		version += xxhash.Sum64(binary.BigEndian.AppendUint64(nil, row.number))
	}
	return version
}

func (c *session) checkTracked(scope migrate.Scope, epoch uint64) error {
	return c.checkFences(scope.Slots, epoch, migrate.Tracking, migrate.Frozen)
}

// clearMarks needs no lock on the fences, because a later move has none of these versions.
func (c *session) clearMarks(scope migrate.Scope, epoch uint64, rows []slotted) error {
	return c.write(func() error {
		if err := c.checkTracked(scope, epoch); err != nil {
			return err
		}
		_, err := c.deleteUnlocked("sharding_marks", "version", rows)
		return err
	})
}

// dropMarks deletes the slots' marks up to a version. It passes over those that a
// paused mover has locked: a mark too many does no harm.
func (c *session) dropMarks(slots []int, newest uint64) error {
	for more := len(slots) > 0; more; {
		rows, err := c.listSlotted(fmt.Sprintf("SELECT slot, version FROM sharding_marks WHERE %s AND version < %d LIMIT %d", among("slot", slots), newest, pageSize))
		if err != nil || len(rows) == 0 {
			return err
		}
		err = c.write(func() error {
			left, err := c.deleteUnlocked("sharding_marks", "version", rows)
			more = left < len(rows)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
