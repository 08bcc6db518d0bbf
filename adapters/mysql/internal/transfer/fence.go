package transfer

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/internal/sqlview"
	"github.com/sharding/sharding/migrate"
)

// Fences implements [migrate.Store].
func (s *Store) Fences(ctx context.Context, keyspace migrate.Keyspace) ([]migrate.Fence, error) {
	if err := s.db.Check(ctx); err != nil {
		return nil, err
	}
	fences, err := readFences(ctx, s.db.Pool, keyspace)
	return fences, mydb.Wrap(err)
}

// readFences takes one statement, so that the scheme and the fences are of one instant.
func readFences(ctx context.Context, db mydb.Querier, keyspace migrate.Keyspace) ([]migrate.Fence, error) {
	rows, err := db.QueryContext(ctx, `SELECT -1, 0, 0, scheme FROM sharding_store
		UNION ALL SELECT slot, epoch, state, NULL FROM sharding_fences LIMIT 2147483647`)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	fences := make([]migrate.Fence, keyspace.Len())
	for rows.Next() {
		var slot int
		var fence migrate.Fence
		var scheme sql.NullString
		switch err := rows.Scan(&slot, &fence.Epoch, &fence.State, &scheme); {
		case err != nil:
			return nil, err
		case scheme.Valid && scheme.String != keyspace.Scheme():
			return nil, sqlschema.OtherScheme(scheme.String, keyspace.Scheme())
		case slot >= 0 && slot < len(fences):
			fences[slot] = fence
		}
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	return fences, nil
}

// Advance implements [migrate.Store]. It sets the fence first and then waits
// for earlier transactions, holding no lock, so that no guarded call queues
// behind it. If ctx ends meanwhile the fence stays set.
func (s *Store) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	return s.db.Session(ctx, scope.Mover, func(c *mydb.Session) (err error) {
		switch to.State {
		case migrate.Importing, migrate.Tracking:
			_, err = s.movable(c, to.Epoch) // what would stop the purge must stop the move now
		case migrate.Frozen:
			err = awaitLongCalls(c, scope.Slots, to.Epoch)
		}
		if err != nil {
			return err
		}

		var changed []int
		var newest uint64 // every mark of an earlier fence is older
		err = c.Write(func() (err error) {
			if err := recordScheme(c, scope.Keyspace); err != nil {
				return err
			}
			if changed, err = setFences(c, scope, to); err != nil {
				return err
			}
			return c.Scan("SELECT uuid_short()", &newest)
		})
		if err != nil {
			return err
		}
		if err := closeOldGates(c, scope.Slots, to.State == migrate.Tracking || to.State == migrate.Frozen); err != nil {
			return err
		}
		if to.State == migrate.Frozen {
			return nil
		}
		if err := dropMarks(c, changed, newest); err != nil {
			return err
		}
		if to.State == migrate.Importing || to.State == migrate.Tracking {
			return closeBypass(c)
		}
		return settle(c)
	})
}

// recordScheme also keeps out any other change of fences until the transaction ends.
func recordScheme(c *mydb.Session, keyspace migrate.Keyspace) error {
	var known sql.NullString
	switch err := c.Scan("SELECT scheme FROM sharding_store FOR UPDATE", &known); {
	case err != nil, known.String == keyspace.Scheme():
		return err
	case known.Valid:
		return sqlschema.OtherScheme(known.String, keyspace.Scheme())
	}
	forms, err := mydb.List[catalog.KeyForm](c, "SELECT key_form FROM sharding_tables")
	if err = cmp.Or(err, sqlschema.Refusal(catalog.KeyForms(forms).OrderProblems(keyspace))); err != nil {
		return err
	}
	return setScheme(c, keyspace.Scheme())
}

func setScheme(c *mydb.Session, scheme string) error {
	const longest = 100
	if len(scheme) > longest {
		return fmt.Errorf("%w scheme %q: it is longer than %d bytes", migrate.ErrInvalid, scheme, longest)
	}
	return c.Exec("UPDATE sharding_store SET scheme = " + mydb.HexLiteral(scheme))
}

// A fenceRow is a row of sharding_fences.
type fenceRow struct {
	slot int
	migrate.Fence
	batch, gate uint64
	leftover    sqlview.Leftover
}

// fencesOf returns a row for each slot. The transaction must hold sharding_store's row, under which fences change.
func fencesOf(c *mydb.Session, slots []int) ([]fenceRow, error) {
	rows := make([]fenceRow, len(slots))
	for i, slot := range slots {
		rows[i].slot = slot
	}
	if len(slots) == 0 {
		return nil, nil
	}
	// An import holds its move's first slot.
	if _, err := mydb.List[int](c, "SELECT slot FROM sharding_fences WHERE "+mydb.Exactly("slot", slots[:1])+" FOR UPDATE"); err != nil {
		return nil, err
	}
	var row fenceRow
	return rows, c.Each("SELECT slot, epoch, state, batch, gate, leftover FROM sharding_fences WHERE "+mydb.Among("slot", slots),
		[]any{&row.slot, &row.Epoch, &row.State, &row.batch, &row.gate, &row.leftover}, func() {
			i, _ := slices.BinarySearch(slots, row.slot)
			rows[i] = row
		})
}

// setFences returns the slots whose fence was another.
func setFences(c *mydb.Session, scope migrate.Scope, to migrate.Fence) (changed []int, err error) {
	slots, expect := scope.Slots, scope.Expect
	rows, err := fencesOf(c, slots)
	if err != nil {
		return nil, err
	}
	if first := rows[0]; first.State == migrate.Importing && first.batch < expect.Batch {
		return nil, forgotten(first.batch, expect.Batch)
	}
	rows = slices.DeleteFunc(rows, func(row fenceRow) bool { return row.Fence == to })
	// The calls that were open at the freeze have ended, and every key that they marked has been listed.
	allListed := false
	if to.State == migrate.Gone && slices.ContainsFunc(rows, func(row fenceRow) bool { return row.leftover == listedOrMarked }) {
		among := mydb.Among("slot", slots)
		err := c.Scan("SELECT NOT EXISTS (SELECT 1 FROM sharding_gates WHERE "+among+")", &allListed)
		if err == nil && allListed {
			err = c.Scan("SELECT NOT EXISTS (SELECT 1 FROM sharding_marks WHERE "+among+")", &allListed)
		}
		if err != nil {
			return nil, err
		}
	}
	var change sqlview.Summary
	for i, row := range rows {
		if !row.Before(to) || len(expect.Fences) > 0 && !slices.Contains(expect.Fences, row.Fence) {
			return nil, fmt.Errorf("%w: slot %d is %v, and cannot become %v", migrate.ErrFenced, row.slot, row.Fence, to)
		}
		rows[i].Fence, rows[i].batch, rows[i].leftover, changed = to, 0, row.leftoverAt(to, allListed), append(changed, row.slot)
		change.Remove(scope.Keyspace, row.summarized())
		change.Add(scope.Keyspace, rows[i].summarized())
	}
	if err := amendSummary(c, change); err != nil {
		return nil, err
	}
	return changed, saveFences(c, rows)
}

func forgotten(last, expected uint64) error {
	return fmt.Errorf("%w: the database has batch %d of the copy, and had %d", migrate.ErrFenced, last, expected)
}

// saveFences writes rows that fencesOf returned, each with a new gate.
func saveFences(c *mydb.Session, rows []fenceRow) error {
	for page := range slices.Chunk(rows, 4*mydb.PageSize) {
		var fences, gates []byte
		for _, row := range page {
			fences = fmt.Appendf(fences, ",(%d,%d,%d,%d,%d,%d)", row.slot, row.Epoch, row.State, row.batch, row.gate+1, row.leftover)
			if row.State.Admits() {
				gates = fmt.Appendf(gates, ",(%d,%d)", row.slot, row.gate+1)
			}
		}
		err := c.Exec("INSERT INTO sharding_fences VALUES " + string(fences[1:]) + ` ON DUPLICATE KEY UPDATE
			epoch = VALUES(epoch), state = VALUES(state), batch = VALUES(batch), gate = VALUES(gate), leftover = VALUES(leftover)`)
		if err == nil && len(gates) > 0 {
			err = c.Exec("INSERT INTO sharding_gates VALUES " + string(gates[1:]))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkFences fails unless every slot is at the epoch, in one of the wanted states.
func checkFences(c *mydb.Session, slots []int, epoch uint64, wanted ...migrate.State) error {
	found, err := countFences(c, slots, epoch, wanted...)
	if err == nil && found != len(slots) {
		return fmt.Errorf("%w: %d of %d slots are not %v at epoch %d", migrate.ErrFenced, len(slots)-found, len(slots), wanted, epoch)
	}
	return err
}

func countFences(c *mydb.Session, slots []int, epoch uint64, wanted ...migrate.State) (found int, err error) {
	states := mydb.JoinEach(wanted, ",", func(state migrate.State) string { return fmt.Sprintf("%d", state) })
	err = c.Scan(fmt.Sprintf("SELECT count(*) FROM sharding_fences WHERE %s AND epoch = %d AND state IN (%s)", mydb.Among("slot", slots), epoch, states), &found)
	return found, err
}
