package guard

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A ReadAudit follows the statements of a read across shards, so that it can fail one
// whose rows were not those of its slots.
// A nil view is any other kind of call.
type ReadAudit struct {
	slots     []int
	unadopted bool // some table may have rows without a slot
	filtered  bool // some statement kept to the slots
	totalled  bool // some statement added rows up, so that the caller cannot keep to them afterwards
	lenient   bool // some statement took the rows without a slot too

	// A Tx's statement may keep to the slots by one table, and join another that awaits adoption.
	mayJoin bool
	filters []string // the statements, in lower case, if there is such a table
}

// NewReadAudit returns nil for a read by keys, which is right wherever else there are rows.
func NewReadAudit(slots []int, keys []string, mayJoin bool) *ReadAudit {
	if len(slots) == 0 || len(keys) > 0 {
		return nil
	}
	return &ReadAudit{slots: slots, mayJoin: mayJoin}
}

// slotColumns finds the sharded tables through the triggers, as keyTypesSQL does.
const slotColumns = ` FROM pg_trigger JOIN pg_attribute ON attrelid = tgrelid AND attname = 'sharding_slot' WHERE tgname = 'sharding_new'`

// Opening returns what is to travel with the admission.
func (v *ReadAudit) Opening() []*pgx.QueuedQuery {
	if v == nil {
		return nil
	}
	probe := &pgx.QueuedQuery{SQL: `SELECT EXISTS (SELECT` + slotColumns + ` AND NOT attnotnull)`}
	probe.QueryRow(func(row pgx.Row) error { return row.Scan(&v.unadopted) })
	return []*pgx.QueuedQuery{probe}
}

var (
	slotIsNull = regexp.MustCompile(`sharding_slot"?\s+is\s*null|coalesce\s*\(\s*[\w."]*sharding_slot`)
	total      = regexp.MustCompile(`^\s*select\s+(coalesce\s*\(\s*)?(count|sum|avg)\s*\(`)
	narrowed   = regexp.MustCompile(`\b(group\s+by|over)\b|\$\d|@\w`) // perhaps by key
)

// Note also takes it for a filter if the slots are passed on, as to a function.
func (v *ReadAudit) Note(sql string, args []any) {
	if v == nil {
		return
	}
	sql = strings.ToLower(sql)
	v.lenient = v.lenient || slotIsNull.MatchString(sql)
	v.totalled = v.totalled || total.MatchString(sql) && !narrowed.MatchString(sql)
	if strings.Contains(sql, pgdb.SlotColumn) || slices.ContainsFunc(args, v.isSlots) {
		// The first statement is noted before the opening has been answered.
		if v.mayJoin && (v.unadopted || !v.filtered) {
			v.filters = append(v.filters, sql)
		}
		v.filtered = true
	}
}

// isSlots takes any list of integers that starts as they do and is as long, since pgx takes many types for one.
func (v *ReadAudit) isSlots(arg any) bool {
	switch value := reflect.ValueOf(arg); value.Kind() {
	case reflect.Slice:
		return value.Len() == len(v.slots) && value.Index(0).CanInt() && value.Index(0).Int() == int64(v.slots[0])
	case reflect.Map: // of named arguments
		for _, named := range value.Seq2() {
			if v.isSlots(named.Interface()) {
				return true
			}
		}
	}
	return false
}

// Needed reports whether the call must be audited before it commits.
func (v *ReadAudit) Needed() bool {
	return v != nil && (v.totalled && !v.filtered || v.filtered && v.unadopted && !v.lenient)
}

// Run looks for rows outside the slots in the tables that the call has locked,
// which are those that it has read. A filter misses them in a table that is not
// adopted. In one that is they are another node's, and only a filter does.
func (v *ReadAudit) Run(ctx context.Context, conn *pgx.Conn) error {
	rows, _ := conn.Query(ctx, `SELECT tgrelid::regclass::text, (SELECT lower(relname) FROM pg_class WHERE oid = tgrelid), attnotnull`+slotColumns+`
		AND has_column_privilege(attrelid, attnum, 'SELECT')
		AND has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = attrelid), 'USAGE') AND `+locked)
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[readTable])
	err = pgdb.Wrap(err)
	for _, t := range tables {
		switch {
		case err != nil:
		case !v.filtered && t.Adopted:
			err = v.requireNoOthers(ctx, conn, t.Quoted)
		case v.filtered && !t.Adopted && !v.onlyJoins(t, tables):
			err = v.requireLabels(ctx, conn, t.Quoted)
		}
	}
	return err
}

// locked is true of the triggers of the tables that the transaction has used.
const locked = `tgrelid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())`

type readTable struct {
	Quoted, Name string
	Adopted      bool
}

func (t readTable) namedIn(sql string) bool {
	return regexp.MustCompile(`(^|\W)` + regexp.QuoteMeta(t.Name) + `($|\W)`).MatchString(sql)
}

// onlyJoins reports whether each filter that could be t's could be an adopted table's instead.
func (v *ReadAudit) onlyJoins(t readTable, tables []readTable) bool {
	for _, sql := range v.filters {
		named := slices.ContainsFunc(tables, func(other readTable) bool { return other.Adopted && other.namedIn(sql) })
		hidden := !t.namedIn(sql) && slices.ContainsFunc(tables, func(other readTable) bool { return other.Adopted })
		if !named && !hidden {
			return false
		}
	}
	return v.mayJoin
}

func (v *ReadAudit) requireLabels(ctx context.Context, conn *pgx.Conn, table string) error {
	var missed bool
	err := conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM `+table+` WHERE sharding_slot IN (SELECT unnest($1::integer[])) IS NOT true)`,
		pgx.QueryExecModeExec, v.slots).Scan(&missed)
	if missed {
		return migrate.RemedyAdopt.Errorf("%w: table %s has rows that are yet to get their slots, which a read across shards would miss", sqlschema.ErrSchema, table)
	}
	return pgdb.Wrap(err)
}

// requireNoOthers asks the index once for each gap between the slots.
func (v *ReadAudit) requireNoOthers(ctx context.Context, conn *pgx.Conn, table string) error {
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
	return pgdb.Wrap(err)
}
