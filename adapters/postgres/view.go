package postgres

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

// A view follows the statements of a read across shards, so that it can fail one
// whose rows were not those of its slots. It fails no other, since the first
// release let them all through. A nil view is any other kind of call.
type view struct {
	slots     []int
	unadopted bool // some table may have rows without a slot
	filtered  bool // some statement kept to the slots
	lenient   bool // some statement took the rows without a slot too
}

// newView returns nil for a read by keys, which is right wherever else there are rows.
func newView(slots []int, keys []string) *view {
	if len(slots) == 0 || len(keys) > 0 {
		return nil
	}
	return &view{slots: slots}
}

// slotColumns finds the sharded tables through the triggers, as keyTypesSQL does.
const slotColumns = ` FROM pg_trigger JOIN pg_attribute ON attrelid = tgrelid AND attname = 'sharding_slot' WHERE tgname = 'sharding_new'`

// opening returns what is to travel with the admission.
func (v *view) opening() []*pgx.QueuedQuery {
	if v == nil {
		return nil
	}
	probe := &pgx.QueuedQuery{SQL: `SELECT EXISTS (SELECT` + slotColumns + ` AND NOT attnotnull)`}
	probe.QueryRow(func(row pgx.Row) error { return row.Scan(&v.unadopted) })
	return []*pgx.QueuedQuery{probe}
}

var slotIsNull = regexp.MustCompile(`sharding_slot"?\s+is\s*null`)

// note also takes it for a filter if the slots are passed on, as to a function.
func (v *view) note(sql string, args []any) {
	if v == nil {
		return
	}
	sql = strings.ToLower(sql)
	v.lenient = v.lenient || slotIsNull.MatchString(sql)
	v.filtered = v.filtered || strings.Contains(sql, slotColumn) || slices.ContainsFunc(args, func(arg any) bool {
		given, _ := arg.([]int)
		return slices.Equal(given, v.slots)
	})
}

// doubtful reports whether the call must be audited before it commits.
func (v *view) doubtful() bool { return v != nil && (!v.filtered || v.unadopted && !v.lenient) }

// audit looks for rows outside the slots in the tables that the call has locked,
// which are those that it has read. A filter misses them in a table that is not
// adopted. In one that is they are another node's, and only a filter does.
func (v *view) audit(ctx context.Context, conn *pgx.Conn) error {
	var tables []string
	err := conn.QueryRow(ctx, `SELECT ARRAY(SELECT tgrelid::regclass::text`+slotColumns+`
		AND attnotnull <> $1 AND has_column_privilege(attrelid, attnum, 'SELECT')
		AND has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = attrelid), 'USAGE')
		AND tgrelid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()))`, v.filtered).Scan(&tables)
	if err != nil {
		return wrap(err)
	}
	for _, name := range tables {
		if v.filtered {
			err = v.requireLabels(ctx, conn, name)
		} else {
			err = v.requireNoOthers(ctx, conn, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (v *view) requireLabels(ctx context.Context, conn *pgx.Conn, table string) error {
	var missed bool
	err := conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM `+table+` WHERE sharding_slot IN (SELECT unnest($1::integer[])) IS NOT true)`,
		pgx.QueryExecModeExec, v.slots).Scan(&missed)
	if missed {
		return fmt.Errorf("%w: table %s has rows that are yet to get their slots, which a read across shards would miss; call Store.Adopt", ErrSchema, table)
	}
	return wrap(err)
}

// requireNoOthers asks the index once for each gap between the slots.
func (v *view) requireNoOthers(ctx context.Context, conn *pgx.Conn, table string) error {
	var after, before []int
	last := -1
	for _, slot := range append(slices.Clip(v.slots), math.MaxInt32) {
		if slot > last+1 {
			after, before = append(after, last), append(before, slot)
		}
		last = slot
	}
	var found bool
	err := conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM unnest($1::integer[], $2::integer[]) gap (after, before)
		WHERE (SELECT min(t.sharding_slot) FROM `+table+` t WHERE t.sharding_slot > gap.after) < gap.before)`,
		pgx.QueryExecModeExec, after, before).Scan(&found)
	if found {
		return fmt.Errorf("postgres: %w read across shards: table %s also has rows of other slots here, which would be seen twice; "+
			"keep to the slots, with sharding_slot = ANY ($1)", migrate.ErrInvalid, table)
	}
	return wrap(err)
}
