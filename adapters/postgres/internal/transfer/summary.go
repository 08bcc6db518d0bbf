package transfer

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlview"
	"github.com/sharding/sharding/migrate"
)

// This file keeps what a read across shards needs to know in step with the fences: the
// summary in sharding.store, whose row the caller has locked, and sharding.moves.

// A standing is what the database has of a slot.
type standing struct {
	migrate.Fence
	holds bool // it may have rows
}

// moving reports whether the slot is part of the move of its epoch.
func (s standing) moving() bool { return s.holds && s.State != migrate.Serving }

// A group is slots that stand alike.
type group struct {
	standing
	slots []int
}

// amongSlots returns the condition that a row is of one of the slots, and its $1. A freeze waits
// for statements on thousands of them, and a run of slots costs only one descent of an index.
func amongSlots(slots []int) (condition string, arg []int) {
	if len(slots) > 0 {
		if first, last := slices.Min(slots), slices.Max(slots); last-first == len(slots)-1 {
			return `slot BETWEEN ($1::integer[])[1] AND ($1::integer[])[2]`, []int{first, last}
		}
	}
	return `slot = ANY ($1::integer[])`, slots
}

// readGroups leaves out the slots that have no row. The condition may use $1.
func readGroups(ctx context.Context, tx pgx.Tx, condition string, args ...any) (groups []group, err error) {
	rows, _ := tx.Query(ctx, `SELECT array_agg(slot), epoch, state, holds FROM sharding.fences WHERE `+condition+` GROUP BY 2, 3, 4`, args...)
	var g group
	var numbers []int32
	var state string
	_, err = pgx.ForEachRow(rows, []any{&numbers, &g.Epoch, &state, &g.holds}, func() error {
		g.State, g.slots = pgdb.States[state], make([]int, len(numbers))
		for i, number := range numbers {
			g.slots[i] = int(number)
		}
		groups = append(groups, g)
		return nil
	})
	return groups, err
}

// summarize counts each slot that may have rows and admits no call as unlisted. A reader finds the listed ones in sharding.moves.
func summarize(count func(migrate.Keyspace, sqlview.Slot), keyspace migrate.Keyspace, slots []int, s standing) {
	slot := sqlview.Slot{State: s.State}
	if s.holds {
		slot.Rows = sqlview.UnlistedRows
	}
	for _, slot.Number = range slots {
		count(keyspace, slot)
	}
}

// Recount makes the summary anew, as a new keyspace needs.
func Recount(ctx context.Context, tx pgx.Tx, keyspace migrate.Keyspace) error {
	if _, err := pgdb.LockHeader(ctx, tx, `FOR UPDATE`); err != nil {
		return err
	}
	groups, err := readGroups(ctx, tx, `true`)
	if err != nil {
		return err
	}
	var summary sqlview.Summary
	for _, g := range groups {
		summarize(summary.Add, keyspace, g.slots, g.standing)
	}
	_, err = tx.Exec(ctx, saveSummarySQL, summary.Served, summary.Unlisted)
	return err
}

const saveSummarySQL = `UPDATE sharding.store SET served = $1, held = $2`

// restand queues the statements that give the groups a new standing each.
func restand(batch *pgx.Batch, h pgdb.Header, keyspace migrate.Keyspace, groups []group, next func(standing) standing) {
	summary := sqlview.Summary{Served: h.Served, Unlisted: h.Held}
	for _, g := range groups {
		to := next(g.standing)
		if to == g.standing {
			continue
		}
		summarize(summary.Remove, keyspace, g.slots, g.standing)
		summarize(summary.Add, keyspace, g.slots, to)
		var gate *string
		if to.State == migrate.Serving {
			gate = h.Gate()
		}
		among, slots := amongSlots(g.slots)
		write := `UPDATE sharding.fences SET epoch = $2, state = $3, holds = $4, gate = $5, batch = 0, copied = NULL WHERE ` + among
		if g.State == migrate.Unfenced { // a slot gets its row with its first fence
			slots, write = g.slots, `INSERT INTO sharding.fences (slot, epoch, state, holds, gate) SELECT unnest($1::integer[]), $2, $3, $4, $5
				ON CONFLICT (slot) DO UPDATE SET epoch = $2, state = $3, holds = $4, gate = $5`
		}
		batch.Queue(write, slots, to.Epoch, to.State.String(), to.holds, gate)

		// A list stands for its move's slots only while they stay together.
		switch stays := to.moving() && to.Epoch == g.Epoch; {
		case g.moving() && stays:
			batch.Queue(`UPDATE sharding.moves SET hidden = $3, listed = listed AND slots = $2 WHERE epoch = $1`, g.Epoch, len(g.slots), !to.State.Admits())
		case g.moving():
			batch.Queue(`UPDATE sharding.moves SET slots = slots - $2, listed = false WHERE epoch = $1`, g.Epoch, len(g.slots))
		}
		if to.State == migrate.Importing || to.State == migrate.Tracking {
			batch.Queue(`INSERT INTO sharding.moves AS m VALUES ($1, $2, $3, $4) ON CONFLICT (epoch) DO UPDATE SET slots = m.slots + $2, listed = m.listed AND $3`,
				to.Epoch, len(g.slots), !g.holds, !to.State.Admits())
		}
	}
	batch.Queue(`DELETE FROM sharding.moves WHERE slots <= 0`)
	// This writes even if nothing has changed. Only such a commit waits for synchronous standbys, which the first attempt may not have.
	batch.Queue(saveSummarySQL, summary.Served, summary.Unlisted)
}
