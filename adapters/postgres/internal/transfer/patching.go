package transfer

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// mixedCopy stands for the snapshot of a copy that has parts of several.
const mixedCopy = "mixed"

// given passes lines to a statement, as a table c with a text column for each of theirs.
type given struct {
	values [][]*string
	args   []any
}

func newGiven(lines []byte, columns int) *given {
	return &given{values: splitLines(lines, columns), args: []any{pgx.QueryExecModeExec}}
}

// bind adds an argument, and returns its placeholder.
func (g *given) bind(value any, sqlType string) string {
	g.args = append(g.args, value)
	return fmt.Sprintf(`$%d::%s`, len(g.args)-1, sqlType)
}

func (g *given) table() string {
	var arrays, names []string
	for i, column := range g.values {
		arrays, names = append(arrays, g.bind(column, `text[]`)), append(names, fmt.Sprint("v", i))
	}
	return `unnest(` + strings.Join(arrays, ", ") + `) c (` + strings.Join(names, ", ") + `)`
}

func givenColumn(i int) string { return fmt.Sprint("c.v", i) }

// removeRows keeps to the slots, because a row of the target's own may have the same identity.
func (im *importer) removeRows(ctx context.Context, t *table, lines section) error {
	if lines.Columns != pgdb.QuoteAll(t.identity) {
		return fmt.Errorf("%w: rows of %s are identified by (%s) on the source but (%s) on the target; give both the same primary key",
			sqlschema.ErrSchema, t, lines.Columns, pgdb.QuoteAll(t.identity))
	}
	g := newGiven(lines.lines, len(t.identity))
	var parts, places []string
	var part, place, key string
	inScope := slotsOf(im.scope)
	found, _ := im.tx.Query(ctx, `SELECT t.tableoid::text, t.ctid::text, `+t.key("t.")+` FROM `+g.table()+`, `+t.lookUp(t.identity, givenColumn)+` t
		WHERE `+t.key("t.")+` IS NOT NULL`, g.args...)
	_, err := pgx.ForEachRow(found, []any{&part, &place, &key}, func() error {
		if inScope(key) {
			parts, places = append(parts, part), append(places, place)
		}
		return nil
	})
	if rows := selectVersions(t, parts, places); err == nil && len(parts) > 0 {
		_, err = im.tx.Exec(ctx, deleteVersions(t, rows.from), unprepared(rows.args)...)
	}
	return err
}

// insertChecked adds rows, and checks them as the mover and the constraints would.
func (im *importer) insertChecked(ctx context.Context, t *table, lines []byte) error {
	if err := im.checkSerials(ctx, t, lines); err != nil {
		return err
	}
	var difference uint64
	for line := range bytes.Lines(lines) {
		difference += xxhash.Sum64(line)
	}
	g := newGiven(lines, len(t.Columns))
	values := pgdb.CommaList(t.Columns, func(i int, _ string) string { return t.typed(t.Columns[i], givenColumn(i)) })
	query := fmt.Sprintf(`INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s RETURNING tableoid, ctid, %[2]s`,
		t, t.columnList(), values, g.table())
	rows, _ := im.tx.Query(ctx, query, g.args...)
	var parts, places []string
	var line []byte
	for rows.Next() {
		stored := rows.RawValues()
		parts, places = append(parts, string(stored[0])), append(places, string(stored[1]))
		line = appendLine(line[:0], stored[2:])
		difference -= xxhash.Sum64(line)
	}
	switch err := rows.Err(); {
	case err != nil:
		return err
	case difference != 0:
		return fmt.Errorf("%w: the target's table %s altered a row; compare its column types with the source's", migrate.ErrMismatch, t)
	case im.silenced && im.Patch:
		return im.checkSilenced(ctx, im.tx, t, selectVersions(t, parts, places), im.Orphans)
	}
	return nil
}

// applyHistories adds or removes copies of rows that have no identity. Each
// change must count once, so it skips those that the first copy saw and those
// that it has noted. A row that is to gain copies waits for the additions.
func (im *importer) applyHistories(ctx context.Context, t *table, lines section) error {
	var histories []string
	var versions [][]byte
	for line := range bytes.Lines(lines.lines) {
		history, version, _ := bytes.Cut(line, []byte{'\t'})
		histories, versions = append(histories, string(history)), append(versions, version)
	}
	var copied *string
	if err := im.tx.QueryRow(ctx, `SELECT copied FROM sharding.fences WHERE slot = $1`, im.scope.Slots[0]).Scan(&copied); err != nil {
		return err
	}
	if copied != nil && *copied == mixedCopy {
		return fmt.Errorf("%w: table %s has no primary key, and cannot be patched once keys have been replaced", migrate.ErrMismatch, t)
	}
	rows, _ := im.tx.Query(ctx, `
		WITH change AS (
			SELECT nth, split_part(entry, ' ', 1)::bigint AS id, split_part(entry, ' ', 3)::integer AS sign
			FROM unnest($3::text[]) WITH ORDINALITY line (history, nth), unnest(string_to_array(history, ',')) entry
			WHERE pg_visible_in_snapshot(split_part(entry, ' ', 2)::xid8, $4::text::pg_snapshot) IS NOT true
		), due AS (
			SELECT nth, sum(sign) AS gain, array_agg(id) AS ids FROM change
			WHERE NOT EXISTS (SELECT FROM sharding.changes WHERE slot = $1 AND epoch = $2 AND id = change.id OFFSET 0)
			GROUP BY nth HAVING (sum(sign) > 0) = $5
		), noted AS (
			INSERT INTO sharding.changes (slot, epoch, id) SELECT $1, $2, unnest(ids) FROM due
		)
		SELECT nth, abs(gain) FROM due`, im.scope.Slots[0], im.epoch, histories, copied, lines.Action == addCopies)
	var due []byte
	var nth, copies int
	_, err := pgx.ForEachRow(rows, []any{&nth, &copies}, func() error {
		due = append(due, bytes.Repeat(versions[nth-1], copies)...)
		return nil
	})
	switch {
	case err != nil || len(due) == 0:
		return err
	case lines.Action == addCopies:
		return im.insertChecked(ctx, t, due)
	}
	return im.removeCopies(ctx, t, due)
}

// narrowing are types whose equality is cheap, and which an index may well hold.
var narrowing = []string{
	"smallint", "integer", "bigint", "uuid", "text", "character varying", "date", "timestamp without time zone", "timestamp with time zone",
}

// removeCopies removes one row for each line, comparing all its values as text.
func (im *importer) removeCopies(ctx context.Context, t *table, lines []byte) error {
	g := newGiven(lines, len(t.Columns))
	candidates := `true`
	for i, column := range t.Columns {
		if slices.Contains(narrowing, t.Types[column]) && !slices.Contains(g.values[i], nil) {
			candidates += ` AND ` + pgdb.Quote(column) + ` = ANY (` + g.bind(g.values[i], t.Types[column]+`[]`) + `)`
		}
	}
	stored := pgdb.CommaList(t.Columns, func(_ int, quoted string) string {
		return `CASE num_nulls(` + quoted + `) WHEN 0 THEN concat(` + quoted + `) END COLLATE "C"`
	})
	wanted := pgdb.CommaList(t.Columns, func(i int, _ string) string { return givenColumn(i) + ` COLLATE "C"` })
	// Sorting both sides together takes one pass, whatever the planner believes.
	query := deleteVersions(t, fmt.Sprintf(`(SELECT * FROM (
		SELECT tableoid, ctid, count(ctid) OVER (alike ROWS UNBOUNDED PRECEDING) AS nth, count(*) FILTER (WHERE ctid IS NULL) OVER alike AS wanted
		FROM (SELECT tableoid, ctid, ARRAY[%s] AS version FROM %s WHERE %s UNION ALL SELECT NULL, NULL, ARRAY[%s] FROM %s) versions
		WINDOW alike AS (PARTITION BY version)) counted WHERE ctid IS NOT NULL AND nth <= wanted)`, stored, t, candidates, wanted, g.table()))
	tag, err := im.tx.Exec(ctx, query, g.args...)
	if missing := int64(len(g.values[0])) - tag.RowsAffected(); err == nil && missing != 0 {
		return fmt.Errorf("%w: the target lacks %d rows of %s that the source has since removed", migrate.ErrMismatch, missing, t)
	}
	return err
}
