package mysql

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding/migrate"
)

// outwaitLongCalls waits for the calls that are open on tracking slots, so that one
// which is already long uses up the mover's time while the slots still serve.
func (c *session) outwaitLongCalls(slots []int, epoch uint64) error {
	if tracking, err := c.countFences(slots, epoch, migrate.Tracking); tracking == 0 {
		return err
	}
	return c.outwaitCalls(slots)
}

// outwaitCalls gives the slots new gates, and waits for the calls at the old ones.
func (c *session) outwaitCalls(slots []int) error {
	err := c.write(func() error {
		rows, err := c.lockFences(slots)
		if err != nil {
			return err
		}
		return c.saveFences(rows)
	})
	if err != nil {
		return err
	}
	return c.closeOldGates(slots, true)
}

// closeOldGates deletes the gates of earlier fences, and brings the doors up to
// date. With wait, no transaction that passed an old one is still open when it returns.
func (c *session) closeOldGates(slots []int, wait bool) error {
	for page := range slices.Chunk(slots, pageSize) {
		if err := c.closePage(page, wait); err != nil {
			return err
		}
	}
	return nil
}

func (c *session) closePage(slots []int, wait bool) error {
	staleDoor := "d.state <> f.state"
	if wait {
		staleDoor = "d.gate < f.gate"
	}
	stale := " JOIN sharding_fences f USING (slot) WHERE " + among("slot", slots) + " AND "
	var held error // what the last pass found in its way
	var culprits string
	named := time.Now()
	for pause := time.Duration(0); ; pause = min(pause*5/4+200*time.Microsecond, 50*time.Millisecond) {
		var gates, doors int
		err := sleep(c.ctx, pause)
		if err == nil {
			err = c.write(func() error {
				// A door that refuses may stay as it is for as long as its fence does too.
				old, err := list[int](c, "SELECT slot FROM sharding_doors d"+stale+staleDoor+" AND (d.state IN (2, 4) OR f.state IN (2, 4))")
				if err == nil {
					doors, err = c.updateDoors(old, held != nil)
				}
				if err != nil {
					return err
				}
				closing, err := c.listSlotted("SELECT slot, g.gate FROM sharding_gates g" + stale + "g.gate < f.gate")
				if err == nil {
					gates, err = c.deleteUnlocked("sharding_gates", "gate", closing)
				}
				return err
			})
		}
		switch {
		case err != nil && held != nil:
			return fmt.Errorf("%w%s: %w", held, culprits, err)
		case err != nil:
			return err
		case doors > 0:
			held = fmt.Errorf("waiting for transactions that wrote to %d slots outside guarded calls", doors)
		case gates > 0 && wait:
			held = fmt.Errorf("waiting for the guarded transactions that are open on %d slots", gates)
		default:
			return nil
		}
		// Once the time is up, the session can ask nothing more.
		if time.Since(named) > 100*time.Millisecond {
			culprits, named = cmp.Or(c.oldestTransactions(), culprits), time.Now()
		}
	}
}

// oldestTransactions names the connections that are likeliest to be in the way, if it can.
func (c *session) oldestTransactions() string {
	ids, _ := list[string](c, `SELECT concat(p.ID, ' (', p.USER, ', ', p.HOST, ')') FROM information_schema.INNODB_TRX t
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
func (c *session) updateDoors(slots []int, queue bool) (left int, err error) {
	if len(slots) == 0 {
		return 0, nil
	}
	const lock = "SELECT slot FROM sharding_doors FORCE INDEX (PRIMARY) WHERE "
	if queue {
		if _, err := list[int](c, lock+exactly("slot", slots[:1])+" FOR UPDATE"); err != nil {
			return 0, err
		}
	}
	free, err := list[int](c, lock+exactly("slot", slots)+" FOR UPDATE SKIP LOCKED")
	if err != nil || len(free) == 0 {
		return len(slots), err
	}
	// The fences are read under the locks, so a slow mover cannot put back an old one.
	var values []byte
	var row fenceRow
	err = c.each("SELECT slot, state, gate FROM sharding_fences WHERE "+among("slot", free), []any{&row.slot, &row.State, &row.gate},
		func() { values = fmt.Appendf(values, ",(%d,%d,%d)", row.slot, row.State, row.gate) })
	if err != nil {
		return 0, err
	}
	return len(slots) - len(free), c.exec("INSERT INTO sharding_doors VALUES " + string(values[1:]) +
		" ON DUPLICATE KEY UPDATE state = VALUES(state), gate = VALUES(gate)")
}

// A slotted is the primary key of a gate or a mark.
type slotted struct {
	slot   int
	number uint64
}

func (c *session) listSlotted(query string) (rows []slotted, err error) {
	var row slotted
	err = c.each(query, []any{&row.slot, &row.number}, func() { rows = append(rows, row) })
	return rows, err
}

// deleteUnlocked deletes those of the rows that nobody holds, and returns how many
// it did not. It names each by its whole key, so that it touches no other.
func (c *session) deleteUnlocked(table, column string, rows []slotted) (left int, err error) {
	from := func(rows []slotted) string {
		keys := listed("0 AS slot, CAST(0 AS UNSIGNED) AS number", rows, func(row slotted) string { return fmt.Sprint(row.slot, ",", row.number) })
		return " FROM " + keys + " k STRAIGHT_JOIN " + table + " FORCE INDEX (PRIMARY) ON " + table + ".slot = k.slot AND " + column + " = k.number"
	}
	for page := range slices.Chunk(rows, pageSize) {
		free, err := c.listSlotted("SELECT k.slot, " + column + from(page) + " FOR UPDATE SKIP LOCKED")
		if err == nil && len(free) > 0 {
			err = c.exec("DELETE " + table + from(free))
		}
		if err != nil {
			return 0, err
		}
		left += len(page) - len(free)
	}
	return left, nil
}
