package pgkey

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
)

// A Walk lists a table's keys in pages of bounded size, each of which may be read in a
// transaction of its own. It goes by the key's index if it can, and else by the table's blocks.
// Then a key may come more than once, and outside a snapshot one that is updated may be missed.
type Walk struct {
	table  string // quoted
	column Column
	Done   bool

	after   *string // by the index: the last value
	leaping bool    // keys have many rows each, so it is quicker to look up each next one
	limit   int     // of a page's index entries

	span          int // by blocks: how many make a page, over all partitions
	first, blocks int // of the last page, and in the longest partition
	step, offsets int // blocks of each partition in a page; rows in a block, if the server cannot scan a range
}

const probeRows, mostRows = 1000, 20_000

// NewWalk starts one. It does no I/O.
func NewWalk(table string, column Column) *Walk {
	if !column.Indexed || !column.Exact() { // an index would pass over other spellings
		return NewSweep(table, column, 2048)
	}
	return &Walk{table: table, column: column, limit: probeRows}
}

// NewSweep starts a walk by blocks, about so many at a time.
func NewSweep(table string, column Column, blocks int) *Walk {
	return &Walk{table: table, column: column, span: blocks}
}

// ByBlocks reports whether the walk is a sweep. Otherwise a page is in the column's order.
func (w *Walk) ByBlocks() bool { return w.span > 0 }

// Each calls fn with every page that is left, until that returns false.
func (w *Walk) Each(ctx context.Context, db pgdb.Querier, fn func(keys []string) (bool, error)) error {
	for more := true; more && !w.Done; {
		keys, err := w.Next(ctx, db)
		if err == nil {
			more, err = fn(keys)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Next returns a page, which may be empty.
func (w *Walk) Next(ctx context.Context, db pgdb.Querier) ([]string, error) {
	if w.ByBlocks() {
		return w.nextBlocks(ctx, db)
	}
	column, args := pgdb.Quote(w.column.Name), []any{pgx.QueryExecModeExec}
	from := fmt.Sprintf(`SELECT %[1]s FROM %[2]s WHERE %[1]s IS NOT NULL ORDER BY 1`, column, w.table)
	if w.after != nil {
		from, args = fmt.Sprintf(`SELECT %[1]s FROM %[2]s WHERE %[1]s > $1::%[3]s ORDER BY 1`, column, w.table, w.column.cast()), append(args, *w.after)
	}
	query := fmt.Sprintf(`SELECT %s, count(*) FROM (%s LIMIT %d) page GROUP BY page.%s ORDER BY page.%[4]s`, w.column.Text(""), from, w.limit, column)
	if w.leaping {
		query = fmt.Sprintf(`WITH RECURSIVE leaps AS ((%[1]s LIMIT 1) UNION ALL
				SELECT next.* FROM leaps, LATERAL (SELECT t.%[2]s FROM %[3]s t WHERE t.%[2]s > leaps.%[2]s ORDER BY 1 LIMIT 1) next)
			SELECT %[4]s, 1 FROM leaps LIMIT %[5]d`, from, column, w.table, w.column.Text(""), w.limit)
	}
	var keys []string
	var key string
	var count, entries int
	rows, _ := db.Query(ctx, query, args...)
	_, err := pgx.ForEachRow(rows, []any{&key, &count}, func() error {
		keys, entries = append(keys, key), entries+count
		return nil
	})
	if w.Done = err == nil && entries < w.limit; err != nil || w.Done {
		return keys, err
	}
	last, _ := w.column.value(key)
	const leapCost = 50 // index entries that can be read in the time of one lookup
	switch w.after = &last; {
	case w.leaping:
		w.leaping = false
	case entries > leapCost*len(keys):
		w.leaping, w.limit = true, probeRows
	default:
		w.limit = mostRows
	}
	return keys, nil
}

// Skip takes a sweep to its next page without reading it, and returns the condition that a row is in that.
func (w *Walk) Skip(ctx context.Context, db pgdb.Querier) (condition string, _ error) {
	if w.first += w.step; w.step == 0 {
		var parts int
		err := db.QueryRow(ctx, `SELECT count(*), (max(pg_relation_size(part)) / min(size))::integer,
				CASE WHEN current_setting('server_version_num')::integer < 140000 THEN (min(size) - 24) / 28 ELSE 0 END
			FROM (SELECT $1::text::regclass UNION SELECT relid FROM pg_partition_tree($1::text::regclass)) parts (part),
				(SELECT current_setting('block_size')::integer) block (size)`, w.table).Scan(&parts, &w.blocks, &w.offsets)
		if err != nil {
			return "", err
		}
		w.step = max(min(w.span/parts, w.blocks), 1)
	}
	w.Done = w.first+w.step >= w.blocks
	return w.inBlocks(), nil
}

func (w *Walk) nextBlocks(ctx context.Context, db pgdb.Querier) ([]string, error) {
	page, err := w.Skip(ctx, db)
	if err != nil {
		return nil, err
	}
	query := `SELECT DISTINCT ` + w.column.Text("") + ` FROM ` + w.table + ` WHERE ` + page + ` AND ` + pgdb.Quote(w.column.Name) + ` IS NOT NULL`
	if w.column.IsGlobal() {
		query = `SELECT ` + w.column.Text("") + ` FROM ` + w.table + ` WHERE ` + page + ` LIMIT 1`
	} else if w.column.Exact() { // then only one row of each key need be printed
		query = fmt.Sprintf(`SELECT %s FROM %s t WHERE %s AND %s IS NOT NULL GROUP BY t.%[4]s`, w.column.Text(""), w.table, page, pgdb.Quote(w.column.Name))
	}
	rows, _ := db.Query(ctx, query, pgx.QueryExecModeExec)
	defer rows.Close()
	var keys []string
	for rows.Next() {
		keys = append(keys, string(rows.RawValues()[0]))
	}
	return keys, rows.Err()
}

func (w *Walk) inBlocks() string {
	if w.offsets > 0 {
		return fmt.Sprintf(`ctid = ANY (ARRAY(SELECT ('(' || b || ',' || o || ')')::tid FROM generate_series(%d, %d) b, generate_series(1, %d) o))`,
			w.first, w.first+w.step-1, w.offsets)
	}
	return fmt.Sprintf(`ctid >= '(%d,0)' AND ctid < '(%d,0)'`, w.first, w.first+w.step)
}

// Among is [Column.Among] for keys of the last page. A sweep keeps to that page's blocks.
func (w *Walk) Among(keys []string) (condition string, args []any) {
	if w.ByBlocks() {
		return w.inBlocks() + ` AND ` + w.column.hashedAmong(1), []any{keys}
	}
	return w.column.Among(keys)
}
