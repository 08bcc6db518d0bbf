package transfer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/migrate"
)

// awaitLongCalls waits for the calls that are open on tracking slots, so that one
// which is already long uses up the mover's time while the slots still serve.
func awaitLongCalls(c *mydb.Session, slots []int, epoch uint64) error {
	if tracking, err := countFences(c, slots, epoch, migrate.Tracking); tracking == 0 {
		return err
	}
	return AwaitCalls(c, slots)
}

// AwaitCalls gives the slots new gates, and waits for the calls at the old ones.
func AwaitCalls(c *mydb.Session, slots []int) error {
	err := c.Write(func() error {
		rows, err := lockFences(c, slots)
		if err != nil {
			return err
		}
		return saveFences(c, rows)
	})
	if err != nil {
		return err
	}
	return closeOldGates(c, slots, true)
}

// closeOldGates deletes the gates of earlier fences, and brings the doors up to
// date. With wait, no transaction that passed an old one is still open when it returns.
func closeOldGates(c *mydb.Session, slots []int, wait bool) error {
	for page := range slices.Chunk(slots, mydb.PageSize) {
		if err := closePage(c, page, wait); err != nil {
			return err
		}
	}
	return nil
}

func closePage(c *mydb.Session, slots []int, wait bool) error {
	var held error // what the last pass found in its way
	var culprits string
	named := time.Now()
	err := polling.Until(c.Ctx, func() (bool, error) {
		switch gates, copies, err := closeOnce(c, slots, wait, held != nil); {
		case err != nil:
			return false, err
		case copies > 0:
			held = fmt.Errorf("waiting for transactions that wrote to %d slots outside guarded calls", copies)
		case gates > 0 && wait:
			held = fmt.Errorf("waiting for the guarded transactions that are open on %d slots", gates)
		default:
			return true, nil
		}
		// Once the time is up, the session can ask nothing more.
		if time.Since(named) > 100*time.Millisecond {
			culprits, named = cmp.Or(oldestTransactions(c), culprits), time.Now()
		}
		return false, nil
	})
	if err != nil && held != nil {
		return fmt.Errorf("%w%s: %w", held, culprits, err)
	}
	return err
}

// closeOnce returns how many old gates, and old copies of fences, other transactions still hold.
func closeOnce(c *mydb.Session, slots []int, wait, queue bool) (gates, copies int, err error) {
	staleCopy := "d.state <> f.state"
	if wait {
		staleCopy = "d.gate < f.gate"
	}
	stale := " JOIN sharding_fences f USING (slot) WHERE " + mydb.Among("slot", slots) + " AND "
	err = c.Write(func() error {
		// If neither a fence nor its copy admits writers, the copy need not be brought up to date.
		old, err := mydb.List[int](c, "SELECT slot FROM sharding_doors d"+stale+staleCopy+" AND (d.state IN (2, 4) OR f.state IN (2, 4))")
		if err == nil {
			copies, err = updateDoors(c, old, queue)
		}
		if err != nil {
			return err
		}
		closing, err := listSlotRows(c, "SELECT slot, g.gate FROM sharding_gates g"+stale+"g.gate < f.gate")
		if err == nil {
			gates, err = deleteUnlocked(c, "sharding_gates", "gate", closing)
		}
		return err
	})
	return gates, copies, err
}

// oldestTransactions names the connections that are likeliest to be in the way, if it can.
func oldestTransactions(c *mydb.Session) string {
	ids, _ := mydb.List[string](c, `SELECT concat(p.ID, ' (', p.USER, ', ', p.HOST, ')') FROM information_schema.INNODB_TRX t
		JOIN information_schema.PROCESSLIST p ON p.ID = t.trx_mysql_thread_id
		WHERE p.DB = database() AND p.ID <> connection_id() AND t.trx_lock_structs > 0 ORDER BY t.trx_started LIMIT 3`)
	if len(ids) == 0 {
		return ""
	}
	return "; the database's oldest are on connections " + strings.Join(ids, ", ") + ", which KILL would end"
}

// updateDoors copies their fences to the doors that nobody holds, and returns how
// many are left. Writers may keep a door busy for ever, so it can queue for the
// first. It holds nothing then, and so is the victim of any deadlock.
func updateDoors(c *mydb.Session, slots []int, queue bool) (left int, err error) {
	if len(slots) == 0 {
		return 0, nil
	}
	const lock = "SELECT slot FROM sharding_doors FORCE INDEX (PRIMARY) WHERE "
	if queue {
		if _, err := mydb.List[int](c, lock+mydb.Exactly("slot", slots[:1])+" FOR UPDATE"); err != nil {
			return 0, err
		}
	}
	free, err := mydb.List[int](c, lock+mydb.Exactly("slot", slots)+" FOR UPDATE SKIP LOCKED")
	if err != nil || len(free) == 0 {
		return len(slots), err
	}
	// The fences are read under the locks, so a slow mover cannot put back an old one.
	var values []byte
	var row fenceRow
	err = c.Each("SELECT slot, state, gate FROM sharding_fences WHERE "+mydb.Among("slot", free), []any{&row.slot, &row.State, &row.gate},
		func() { values = fmt.Appendf(values, ",(%d,%d,%d)", row.slot, row.State, row.gate) })
	if err != nil {
		return 0, err
	}
	return len(slots) - len(free), c.Exec("INSERT INTO sharding_doors VALUES " + string(values[1:]) +
		" ON DUPLICATE KEY UPDATE state = VALUES(state), gate = VALUES(gate)")
}

// A slotRow is the primary key of a gate or a mark.
type slotRow struct {
	slot   int
	number uint64
}

func listSlotRows(c *mydb.Session, query string) (rows []slotRow, err error) {
	var row slotRow
	err = c.Each(query, []any{&row.slot, &row.number}, func() { rows = append(rows, row) })
	return rows, err
}

// deleteUnlocked deletes those of the rows that nobody holds, and returns how many
// it did not. It names each by its whole key, so that it touches no other.
func deleteUnlocked(c *mydb.Session, table, column string, rows []slotRow) (left int, err error) {
	from := func(rows []slotRow) string {
		keys := mydb.Listed("0 AS slot, CAST(0 AS UNSIGNED) AS number", rows, func(row slotRow) string { return fmt.Sprint(row.slot, ",", row.number) })
		return " FROM " + keys + " k STRAIGHT_JOIN " + table + " FORCE INDEX (PRIMARY) ON " + table + ".slot = k.slot AND " + column + " = k.number"
	}
	for page := range slices.Chunk(rows, mydb.PageSize) {
		free, err := listSlotRows(c, "SELECT k.slot, "+column+from(page)+" FOR UPDATE SKIP LOCKED")
		if err == nil && len(free) > 0 {
			err = c.Exec("DELETE " + table + from(free))
		}
		if err != nil {
			return 0, err
		}
		left += len(page) - len(free)
	}
	return left, nil
}
