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
	return awaitCalls(c, slots)
}

// awaitCalls gives the slots new gates, and waits for the calls at the old ones.
func awaitCalls(c *mydb.Session, slots []int) error {
	err := c.Write(func() error {
		if err := lockStore(c); err != nil {
			return err
		}
		admitting := " WHERE state IN (2, 4) AND " + mydb.Among("slot", slots)
		if err := c.Exec("UPDATE sharding_fences SET gate = gate + 1" + admitting); err != nil {
			return err
		}
		return c.Exec("INSERT INTO sharding_gates SELECT slot, gate FROM sharding_fences" + admitting)
	})
	if err != nil {
		return err
	}
	return closeOldGates(c, slots, true)
}

// lockStore keeps out any other change of fences until the transaction ends.
func lockStore(c *mydb.Session) error {
	return c.Scan("SELECT 1 FROM sharding_store FOR UPDATE", new(int))
}

// closeOldGates deletes the gates of earlier fences. With wait, no transaction
// that passed an old one is still open when it returns.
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
		gates, err := closeOnce(c, slots)
		if err != nil || gates == 0 || !wait {
			return true, err
		}
		held = fmt.Errorf("waiting for the guarded transactions that are open on %d slots", gates)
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

// closeOnce returns how many old gates other transactions still hold.
func closeOnce(c *mydb.Session, slots []int) (held int, err error) {
	closing, err := listSlotRows(c, "SELECT slot, g.gate FROM sharding_gates g JOIN sharding_fences f USING (slot) WHERE "+mydb.Among("slot", slots)+" AND g.gate < f.gate")
	if err != nil || len(closing) == 0 {
		return 0, err
	}
	err = c.Write(func() (err error) {
		held, err = deleteUnlocked(c, "sharding_gates", "gate", closing)
		return err
	})
	return held, err
}

// oldestTransactions names the connections that are likeliest to be in the way, if it can.
func oldestTransactions(c *mydb.Session) string {
	ids, _ := mydb.List[string](c, `SELECT concat(p.ID, ' (', p.USER, ', ', p.HOST, ')') FROM information_schema.INNODB_TRX t
		JOIN information_schema.PROCESSLIST p ON p.ID = t.trx_mysql_thread_id
		WHERE `+c.UsesNode()+` AND p.ID <> connection_id() AND t.trx_lock_structs > 0 ORDER BY t.trx_started LIMIT 3`)
	if len(ids) == 0 {
		return ""
	}
	return "; the database's oldest are on connections " + strings.Join(ids, ", ") + ", which KILL would end"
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
	from := func(rows []slotRow) string { return fromRows(table, column, rows) }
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

func fromRows(table, column string, rows []slotRow) string {
	keys := mydb.Listed("0 AS slot, CAST(0 AS UNSIGNED) AS number", rows, func(row slotRow) string { return fmt.Sprint(row.slot, ",", row.number) })
	return " FROM " + keys + " k STRAIGHT_JOIN " + table + " FORCE INDEX (PRIMARY) ON " + table + ".slot = k.slot AND " + column + " = k.number"
}
