package transfer

import (
	"fmt"
	"slices"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/internal/sqlview"
	"github.com/sharding/sharding/migrate"
)

// A node holds rows of slots that it does not serve while they arrive, and until they are
// purged. Reads across shards must not see those, so their keys are listed in sharding_keys.

// listedOrMarked is the leftover of a source whose keys have been listed once. A key that came later has a mark.
const listedOrMarked = sqlview.UnlistedRows + 1

// leftoverAt returns what will be known of a slot's rows under its next fence.
func (row fenceRow) leftoverAt(to migrate.Fence, allListed bool) sqlview.Leftover {
	switch {
	case to.State.Admits():
		return sqlview.UnlistedRows
	case row.leftover == sqlview.NoRows && to.State == migrate.Importing:
		return sqlview.ListedRows
	case row.leftover == sqlview.NoRows:
		return sqlview.NoRows
	case row.Epoch != to.Epoch:
		return sqlview.UnlistedRows
	case row.leftover == listedOrMarked && to.State == migrate.Gone && row.State == migrate.Frozen && allListed:
		return sqlview.ListedRows
	}
	return row.leftover
}

// Summarize saves the summary of the fences, in the transaction that has changed them.
func Summarize(c *mydb.Session, keyspace migrate.Keyspace) error {
	var summary sqlview.Summary
	var slot sqlview.Slot
	err := c.Each("SELECT slot, state, least(leftover, 2) FROM sharding_fences WHERE leftover > 0", []any{&slot.Number, &slot.State, &slot.Rows},
		func() { summary.Add(keyspace, slot) })
	if err != nil {
		return err
	}
	return saveSummary(c, summary)
}

func saveSummary(c *mydb.Session, s sqlview.Summary) error {
	return c.Exec(fmt.Sprintf("UPDATE sharding_store SET served = %d, listed = %d, unlisted = %d", s.Served, s.Listed, s.Unlisted))
}

// amendSummary is [Summarize] by the difference, so that a freeze reads only its own fences.
func amendSummary(c *mydb.Session, change sqlview.Summary) error {
	var s sqlview.Summary
	if err := c.Scan("SELECT served, listed, unlisted FROM sharding_store", &s.Served, &s.Listed, &s.Unlisted); err != nil {
		return err
	}
	return saveSummary(c, sqlview.Summary{Served: s.Served + change.Served, Listed: s.Listed + change.Listed, Unlisted: s.Unlisted + change.Unlisted})
}

func (row fenceRow) summarized() sqlview.Slot {
	return sqlview.Slot{Number: row.slot, State: row.State, Rows: min(row.leftover, sqlview.UnlistedRows)}
}

// setLeftover changes that of those slots which still have the fence.
func setLeftover(c *mydb.Session, scope migrate.Scope, at migrate.Fence, to sqlview.Leftover) error {
	return c.Write(func() error {
		if err := recordScheme(c, scope.Keyspace); err != nil {
			return err
		}
		err := c.Exec(fmt.Sprintf("UPDATE sharding_fences SET leftover = %d WHERE %s AND epoch = %d AND state = %d", to, mydb.Among("slot", scope.Slots), at.Epoch, at.State))
		if err != nil || at.State.Admits() {
			return err
		}
		return Summarize(c, scope.Keyspace)
	})
}

// listKeys never lets a late mover overwrite what a later one has listed.
func listKeys(c *mydb.Session, keyspace migrate.Keyspace, epoch uint64, keys []string) error {
	for page := range slices.Chunk(keys, 4*mydb.PageSize) {
		err := c.Exec("INSERT INTO sharding_keys VALUES " +
			mydb.JoinEach(page, ",", func(key string) string { return fmt.Sprintf("(X'%x',%d,%d)", key, keyspace.Slot(key), epoch) }) +
			" ON DUPLICATE KEY UPDATE slot = if(VALUES(epoch) >= epoch, VALUES(slot), slot), epoch = greatest(epoch, VALUES(epoch))")
		if err != nil {
			return err
		}
	}
	return nil
}

// Moving is the condition that a node has a move, or rows that one has left.
const Moving = "((SELECT listed + unlisted FROM sharding_store) > 0 OR EXISTS (SELECT 1 FROM sharding_fences WHERE state = 2))"

// closeBypass stops the writes outside guarded calls, whose slots nobody knows, and waits for those that are open.
func closeBypass(c *mydb.Session) error {
	err := c.Write(func() error { return c.Exec("UPDATE sharding_bypass SET moving = true") })
	if err != nil && c.Ctx.Err() != nil {
		return fmt.Errorf("waiting for transactions that wrote outside guarded calls: %w", err)
	}
	return err
}

// settle tidies up after a move. What it cannot do at once is left for the next time.
func settle(c *mydb.Session) error {
	for range 20 { // a writer that was refused holds the row until its transaction ends
		opened := true
		err := c.Write(func() error {
			var closed bool
			if err := c.Scan("SELECT moving AND NOT "+Moving+" FROM sharding_bypass", &closed); err != nil || !closed {
				return err
			}
			var err error
			if opened, err = c.Find("SELECT 1 FROM sharding_bypass FOR UPDATE SKIP LOCKED", new(int)); !opened {
				return err
			}
			if err := c.Scan("SELECT "+Moving, &closed); err != nil || closed { // a move may have begun before the lock
				return err
			}
			return c.Exec("UPDATE sharding_bypass SET moving = false")
		})
		if err != nil {
			return err
		} else if opened {
			break
		}
		if err := retry.Sleep(c.Ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return sweepKeys(c)
}

// sweepKeys deletes listed keys that no longer count, for a part of the caller's time.
func sweepKeys(c *mydb.Session) error {
	const size = 5 * mydb.PageSize
	budget := 2 * time.Second
	if deadline, limited := c.Ctx.Deadline(); limited {
		budget = min(budget, time.Until(deadline)/4)
	}
	stale := `NOT EXISTS (SELECT 1 FROM sharding_fences f WHERE f.slot = sharding_keys.slot AND f.epoch = sharding_keys.epoch AND f.state <> 4 AND f.leftover > 0)`
	for after, stop := "", time.Now().Add(budget); time.Now().Before(stop); {
		var keys []string
		var key string
		var epoch, newest uint64
		err := c.Each(fmt.Sprintf("SELECT row_key, epoch FROM sharding_keys WHERE row_key >= %s AND %s ORDER BY row_key LIMIT %d", mydb.HexLiteral(after), stale, size),
			[]any{&key, &epoch}, func() { keys, newest = append(keys, key), max(newest, epoch) })
		if err != nil || len(keys) == 0 {
			return err
		}
		err = c.Write(func() error {
			return c.Exec(fmt.Sprintf("DELETE sharding_keys FROM sharding_keys FORCE INDEX (PRIMARY) WHERE epoch <= %d AND row_key IN (%s) AND %s",
				newest, mydb.JoinEach(keys, ",", mydb.HexLiteral), stale))
		})
		if after = key; err != nil || len(keys) < size {
			return err
		}
	}
	return nil
}
