package transfer

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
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
	forms, err := s.keyForms.Get(ctx, s.db)
	if err == nil {
		err = sqlschema.Refusal(forms.OrderProblems(scope.Keyspace))
	}
	if err != nil {
		return err
	}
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
			if err := RecordScheme(c, scope.Keyspace.Scheme()); err != nil {
				return err
			}
			if changed, err = setFences(c, scope.Slots, to, scope.Expect); err != nil {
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
		return dropMarks(c, changed, newest)
	})
}

// RecordScheme also keeps a cut out until the transaction ends.
func RecordScheme(c *mydb.Session, scheme string) error {
	var known sql.NullString
	if err := c.Scan("SELECT scheme FROM sharding_store LOCK IN SHARE MODE", &known); err != nil {
		return err
	}
	switch {
	case !known.Valid:
		return setScheme(c, scheme) // rivals deadlock here, and the loser starts again
	case known.String != scheme:
		return sqlschema.OtherScheme(known.String, scheme)
	}
	return nil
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
}

// lockFences returns the slots' rows, and makes those that are missing.
func lockFences(c *mydb.Session, slots []int) (rows []fenceRow, err error) {
	for page := range slices.Chunk(slots, mydb.PageSize) {
		err := c.Exec("INSERT INTO sharding_fences VALUES " +
			mydb.JoinEach(page, ",", func(slot int) string { return fmt.Sprintf("(%d,0,0,0,0)", slot) }) + " ON DUPLICATE KEY UPDATE slot = slot")
		if err != nil {
			return nil, err
		}
		var row fenceRow
		err = c.Each("SELECT slot, epoch, state, batch, gate FROM sharding_fences WHERE "+mydb.Among("slot", page)+" ORDER BY slot",
			[]any{&row.slot, &row.Epoch, &row.State, &row.batch, &row.gate}, func() { rows = append(rows, row) })
		if err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// setFences returns the slots whose fence was another.
func setFences(c *mydb.Session, slots []int, to migrate.Fence, expect migrate.Expectation) (changed []int, err error) {
	rows, err := lockFences(c, slots)
	if err != nil {
		return nil, err
	}
	if first := rows[0]; first.State == migrate.Importing && first.batch < expect.Batch {
		return nil, forgotten(first.batch, expect.Batch)
	}
	rows = slices.DeleteFunc(rows, func(row fenceRow) bool { return row.Fence == to })
	for i, row := range rows {
		if !row.Before(to) || len(expect.Fences) > 0 && !slices.Contains(expect.Fences, row.Fence) {
			return nil, fmt.Errorf("%w: slot %d is %v, and cannot become %v", migrate.ErrFenced, row.slot, row.Fence, to)
		}
		rows[i].Fence, rows[i].batch, changed = to, 0, append(changed, row.slot)
	}
	return changed, saveFences(c, rows)
}

func forgotten(last, expected uint64) error {
	return fmt.Errorf("%w: the database has batch %d of the copy, and had %d", migrate.ErrFenced, last, expected)
}

// saveFences writes rows that lockFences returned, each with a new gate.
func saveFences(c *mydb.Session, rows []fenceRow) error {
	for page := range slices.Chunk(rows, mydb.PageSize) {
		var fences, gates, doors []byte
		for _, row := range page {
			fences = fmt.Appendf(fences, ",(%d,%d,%d,%d,%d)", row.slot, row.Epoch, row.State, row.batch, row.gate+1)
			if row.State.Admits() {
				gates = fmt.Appendf(gates, ",(%d,%d)", row.slot, row.gate+1)
			}
			if row.gate == 0 {
				doors = fmt.Appendf(doors, ",(%d,%d,1)", row.slot, row.State)
			}
		}
		fences = append(fences, ` ON DUPLICATE KEY UPDATE epoch = VALUES(epoch), state = VALUES(state), batch = VALUES(batch), gate = VALUES(gate)`...)
		for table, values := range map[string][]byte{"sharding_fences": fences, "sharding_gates": gates, "sharding_doors": doors} {
			if len(values) == 0 {
				continue
			}
			if err := c.Exec("INSERT INTO " + table + " VALUES " + string(values[1:])); err != nil {
				return err
			}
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
