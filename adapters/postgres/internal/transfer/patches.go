package transfer

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/migrate"
)

// Patches implements [migrate.Patcher]. A round is one snapshot, which is its receipt. It
// removes every changed row before it adds any, so that rows may swap a unique value.
func (s *Store) Patches(ctx context.Context, scope migrate.Scope, epoch uint64) iter.Seq2[migrate.Patch, error] {
	return func(yield func(migrate.Patch, error) bool) {
		var snapshot string
		var out *batcher
		out = newBatcher(scope, func(batch migrate.Batch) bool {
			patch := migrate.Patch{Batch: batch}
			if out.Last {
				patch.Receipt = []byte(snapshot)
			}
			return yield(patch, nil)
		})
		out.Patch = true
		err := s.readSnapshot(ctx, scope, func(tx pgx.Tx) error {
			c, err := s.movableCatalog(ctx, tx)
			if err != nil {
				return err
			}
			if err := checkFences(ctx, tx, scope.Slots, epoch, migrate.Tracking, migrate.Frozen); err != nil {
				return err
			}
			if _, err := tx.Exec(ctx, pgdb.ByIndex); err != nil {
				return err
			}
			var changed []uint32
			among, slots := amongSlots(scope.Slots)
			err = tx.QueryRow(ctx, `SELECT pg_current_snapshot()::text, EXISTS (SELECT FROM sharding.marks WHERE `+among+`),
				ARRAY(SELECT DISTINCT relation FROM sharding.changes WHERE `+among+` AND epoch = $2)`,
				slots, epoch).Scan(&snapshot, &out.due, &changed)
			if err != nil {
				return err
			}
			out.due = out.due || len(changed) > 0
			return round{tableSet: c, tx: tx, out: out, among: among, args: []any{slots, epoch}, inScope: slotsOf(scope)}.read(ctx, changed)
		})
		if err == nil {
			err = out.finish()
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(migrate.Patch{}, err)
		}
	}
}

// A round reads the changes of one snapshot.
type round struct {
	*tableSet
	tx      pgx.Tx
	out     *batcher
	among   string // the condition on slots
	args    []any  // its argument, and the epoch
	inScope func(key string) bool
}

func (r round) read(ctx context.Context, changed []uint32) (err error) {
	r.out.Catalog = r.summary
	if r.out.Sequences, err = readSequenceValues(ctx, r.tx); err != nil {
		return err
	}
	var tables []*table
	for _, t := range r.tables {
		if !slices.Contains(changed, t.OID) {
			for _, l := range t.parents() {
				r.out.Orphans[l.signature(t)] = 0
			}
			continue
		}
		tables = append(tables, t)
		if err := r.checkSource(ctx, r.tx, t, r.changedRows(t), r.out.Orphans); err != nil {
			return err
		}
	}
	if len(tables) < len(changed) {
		return fmt.Errorf("%w: a table with changed rows is no longer sharded", migrate.ErrSchemaChanged)
	}
	if len(tables) > 0 { // some of the keys may be new
		marked := `SELECT $2::bigint, 0, key, ARRAY[key] FROM sharding.marks WHERE ` + r.among + ` GROUP BY key`
		if err := r.out.addLines(ctx, r.tx, section{Action: listKeys}, nil, marked, r.args); err != nil {
			return err
		}
	}
	for _, pass := range []func(context.Context, *table) error{r.removals, r.additions} {
		for _, t := range tables {
			if err := pass(ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}

// removals include rows that are new, since an abandoned round may have added them.
func (r round) removals(ctx context.Context, t *table) error {
	if t.identity == nil {
		return r.histories(ctx, t, removeCopies)
	}
	head := section{Table: t.String(), Columns: pgdb.QuoteAll(t.identity), Action: removeRows}
	return r.out.addLines(ctx, r.tx, head, nil, `SELECT `+elements(t.identity)+` FROM `+r.identities(t)+` c`, r.args)
}

func (r round) additions(ctx context.Context, t *table) error {
	if t.identity == nil {
		return r.histories(ctx, t, addCopies)
	}
	return r.out.addRows(ctx, r.tx, t, r.changedRows(t))
}

// histories sends each version of a row that cannot be looked up, with the
// changes that added and removed it. The target knows which of those it lacks.
func (r round) histories(ctx context.Context, t *table, what action) error {
	head := section{Table: t.String(), Columns: t.columnList(), Action: what}
	return r.out.addLines(ctx, r.tx, head, nil, fmt.Sprintf(`SELECT history, %s FROM (
		SELECT identity::text[] AS v, string_agg(concat_ws(' ', id, xid, CASE WHEN added THEN 1 ELSE -1 END), ',') AS history
		%s GROUP BY identity HAVING bool_or(added = %t) OFFSET 0) c`, elements(t.Columns), r.changesOf(t), what == addCopies), r.args)
}

// changedRows selects the present versions of the rows that have changed. OFFSET
// makes the planner look each one up, and keeps it from reading the table instead.
func (r round) changedRows(t *table) selection {
	if t.identity == nil {
		values := pgdb.CommaList(t.Columns, func(i int, quoted string) string { return t.typed(t.Columns[i], element(i)) + ` AS ` + quoted })
		if !t.Column.IsGlobal() && !slices.Contains(t.Columns, t.Key) { // it is generated, and no check of such a row needs it
			values += `, NULL::` + t.Types[t.Key] + ` AS ` + pgdb.Quote(t.Key)
		}
		return selection{args: r.args, from: fmt.Sprintf(`(SELECT %d::oid AS tableoid, %s FROM (SELECT identity::text[] AS v %s AND added OFFSET 0) c)`, t.OID, values, r.changesOf(t))}
	}
	// A row of a key that stays may have taken the identity since.
	return selection{args: r.args, keep: r.inScope, from: `(SELECT DISTINCT ON (t.tableoid, t.ctid) t.* FROM ` + r.identities(t) + ` c, ` + t.lookUp(t.identity, element) + ` t)`}
}

func (r round) changesOf(t *table) string {
	return fmt.Sprintf(`FROM sharding.changes WHERE %s AND epoch = $2 AND relation = %d`, r.among, t.OID)
}

// identities is a subquery with an array v for each changed row.
func (r round) identities(t *table) string {
	return `(SELECT identity::text[] AS v ` + r.changesOf(t) + ` GROUP BY identity OFFSET 0)`
}

func element(i int) string { return fmt.Sprintf(`c.v[%d]`, i+1) }

func elements(columns []string) string {
	return pgdb.CommaList(columns, func(i int, _ string) string { return element(i) })
}

// typed reads text as a value of a column. The column's collation prevails over the default.
func (t *table) typed(column, text string) string {
	return `(` + text + ` COLLATE "default")::` + t.Types[column]
}

// lookUp is a lateral subquery for the rows whose columns have the values of some texts.
func (t *table) lookUp(columns []string, text func(i int) string) string {
	conditions := make([]string, len(columns))
	for i, column := range columns {
		conditions[i] = `t.` + pgdb.Quote(column) + ` = ` + t.typed(column, text(i))
	}
	return `LATERAL (SELECT tableoid, ctid, * FROM ` + t.String() + ` t WHERE ` + strings.Join(conditions, ` AND `) + ` OFFSET 0)`
}

// Acknowledge implements [migrate.Patcher]. It needs no lock on the fences,
// because no snapshot of this move sees the marks of a later one.
func (s *Store) Acknowledge(ctx context.Context, scope migrate.Scope, epoch uint64, receipt []byte) error {
	if len(receipt) == 0 {
		return s.Unmark(ctx, scope, epoch, nil)
	}
	among, slots := amongSlots(scope.Slots)
	return s.clearMarks(ctx, scope, epoch, `
		WITH rows AS (DELETE FROM sharding.changes WHERE `+among+` AND epoch = $2 AND pg_visible_in_snapshot(xid, $3::text::pg_snapshot))
		DELETE FROM sharding.marks WHERE `+among+` AND pg_visible_in_snapshot(xid, $3::text::pg_snapshot) IS NOT false`,
		slots, epoch, string(receipt))
}
