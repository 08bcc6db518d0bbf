package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/migrate"
)

// CopyReference makes the reference tables of one database equal to those of
// another, in one transaction. It is for a node that was prepared by hand, or
// has drifted. It refuses to delete a row that another kind of table refers to.
func CopyReference(ctx context.Context, from, to *Store) error {
	return from.transact(ctx, reading, func(source pgx.Tx) error {
		d, err := describe(ctx, source)
		if err != nil {
			return err
		}
		return insist(ctx, to.pool, loading, patiently, func(target pgx.Tx) error {
			return copyReference(ctx, source, target, d.ofKind(Reference))
		})
	})
}

const mayIdle = `; SET LOCAL idle_in_transaction_session_timeout = 0`

// loading is writing for a transaction that waits while another database is read.
var loading = pgx.TxOptions{BeginQuery: writing.BeginQuery + mayIdle}

// digestRows returns a digest of the rows of each table that the role may read,
// by its name. It does not depend on the order of rows or columns.
func digestRows(ctx context.Context, tx pgx.Tx, tables []*relation) (map[string]string, error) {
	digests := map[string]string{}
	var probes []probe
	for _, r := range tables {
		if r.readable() {
			probes = append(probes, probe{
				fmt.Sprintf(`SELECT ARRAY[count(*) || ' rows, ' || left(encode(sha256(coalesce(sum(('x' || left(encode(
					sha256(convert_to(ROW(%s)::text, 'UTF8')), 'hex'), 16))::bit(64)::bigint), 0)::text::bytea), 'hex'), 16)] FROM %s`, list("", r.stored()), r),
				func(row []string) { digests[r.String()] = row[0] },
			})
		}
	}
	return digests, (search{probes: probes}).run(ctx, tx)
}

// copyReference gives the target the rows that the source has in these tables of its.
func copyReference(ctx context.Context, source, target pgx.Tx, tables []*relation) error {
	want, err := digestRows(ctx, source, tables)
	if err != nil {
		return err
	}
	d, err := describe(ctx, target)
	if err != nil {
		return err
	}
	var own []*relation
	for _, r := range tables {
		switch other := d.byName[r.String()]; {
		case other == nil || other.kind != Reference || !slices.Equal(r.stored(), other.stored()):
			return migrate.RemedySetup.Errorf("%w: the target has no reference table %s with the source's columns; create it, and declare it", ErrSchema, r)
		case !r.readable() || !other.readable():
			return fmt.Errorf("%w: the role cannot read all of reference table %s", ErrSettings, r)
		default:
			own = append(own, other)
		}
	}
	stale, err := differing(ctx, target, own, want)
	if err == nil && len(stale) > 0 {
		err = d.replaceRows(ctx, source, target, stale)
	}
	if err == nil {
		stale, err = differing(ctx, target, stale, want)
	}
	if err != nil {
		return err
	}
	if len(stale) > 0 {
		return fmt.Errorf("%w: reference table %s holds other values than it was given; are its columns' types alike?", ErrSchema, stale[0])
	}
	return d.copyCounters(ctx, source, target, own)
}

func differing(ctx context.Context, tx pgx.Tx, tables []*relation, want map[string]string) ([]*relation, error) {
	got, err := digestRows(ctx, tx, tables)
	return slices.DeleteFunc(slices.Clone(tables), func(r *relation) bool { return got[r.String()] == want[r.String()] }), err
}

// replaceRows changes only the rows that differ. It is one statement, so that
// foreign keys between the tables are checked when all is in place.
func (d *description) replaceRows(ctx context.Context, source, target pgx.Tx, tables []*relation) error {
	var steps []string
	var orphans []probe
	var orphaned error
	for n, r := range tables {
		copied := fmt.Sprint("pg_temp.sharding_copy_", n)
		if err := stage(ctx, source, target, r, copied); err != nil {
			return err
		}
		steps = append(steps, r.replacement(n, copied))
		for _, child := range d.relations {
			for f, parent := range d.parents(child) {
				if parent != r || slices.Contains(tables, child) {
					continue
				}
				orphans = append(orphans, probe{
					fmt.Sprintf(`SELECT ARRAY[ROW(%s)::text] COLLATE "default" FROM %s p WHERE NOT EXISTS (SELECT FROM %s n WHERE %s AND %s) AND EXISTS (SELECT FROM %s c WHERE %s)`,
						list("p.", f.ParentColumns), r, copied, r.sameRow(), equal("p.", f.ParentColumns, "n.", f.ParentColumns), f.From, f.join()),
					func(row []string) {
						orphaned = fmt.Errorf("%w: rows of %s refer to %s in reference table %s, which the source lacks", ErrSchema, child, row[0], r)
					},
				})
			}
		}
	}
	if _, err := target.Exec(ctx, `LOCK `+joined(tables, ", ", (*relation).String)+` IN EXCLUSIVE MODE`); err != nil {
		return err
	}
	if err := (search{probes: orphans}).run(ctx, target); err != nil || orphaned != nil {
		return cmp.Or(err, orphaned)
	}
	if slices.ContainsFunc(tables, func(r *relation) bool { return r.reactsTo(onInsert | onUpdate | onDelete) }) {
		if err := silenceTriggers(ctx, target); err != nil {
			return err
		}
	}
	_, err := target.Exec(ctx, `WITH `+strings.Join(steps, ",\n")+` SELECT`)
	return err
}

// stage streams the source's rows of a table into a temporary one.
func stage(ctx context.Context, source, target pgx.Tx, r *relation, copied string) error {
	all := `SELECT ` + joined(r.Columns, ", ", func(a attribute) string { return quote(a.Name) }) + ` FROM ` + r.String()
	if _, err := target.Exec(ctx, `CREATE TEMPORARY TABLE `+copied+` ON COMMIT DROP AS `+all+` WITH NO DATA`); err != nil {
		return err
	}
	in, out := io.Pipe()
	var reader errgroup.Group
	reader.Go(func() error {
		_, err := source.Conn().PgConn().CopyTo(ctx, out, `COPY (`+all+`) TO STDOUT`)
		return out.CloseWithError(err)
	})
	_, err := target.Conn().PgConn().CopyFrom(ctx, in, `COPY `+copied+` FROM STDIN`)
	return errors.Join(err, in.Close(), reader.Wait())
}

// sameRow returns the condition that a row p may be updated into a row n.
func (r *relation) sameRow() string {
	columns, ok := r.identity()
	if !ok {
		return `false`
	}
	for _, a := range r.Columns {
		if a.Identity == "a" { // it cannot be updated
			columns = append(slices.Clip(columns), a.Name)
		}
	}
	return equal("p.", columns, "n.", columns)
}

// replacement returns WITH queries that delete, update and insert. Each waits for
// the one before, so that a unique value can pass from one row to another.
func (r *relation) replacement(n int, copied string) string {
	update := fmt.Sprintf(`SELECT FROM deleted_%d`, n)
	if columns := slices.DeleteFunc(r.stored(), func(name string) bool { return r.column(name).Identity == "a" }); len(columns) > 0 {
		update = fmt.Sprintf(`UPDATE %[1]s p SET (%[2]s) = ROW(%[3]s) FROM %[4]s n
			WHERE %[5]s AND ROW(%[6]s)::text <> ROW(%[3]s)::text AND (SELECT count(*) FROM deleted_%[7]d) >= 0 RETURNING 1`,
			r, list("", columns), list("n.", columns), copied, r.sameRow(), list("p.", columns), n)
	}
	return fmt.Sprintf(`deleted_%[1]d AS (DELETE FROM %[2]s p WHERE NOT EXISTS (SELECT FROM %[3]s n WHERE %[4]s) RETURNING 1),
		updated_%[1]d AS (%[5]s),
		inserted_%[1]d AS (INSERT INTO %[2]s (%[6]s) OVERRIDING SYSTEM VALUE SELECT %[6]s FROM %[3]s n
			WHERE NOT EXISTS (SELECT FROM %[2]s p WHERE %[4]s) AND (SELECT count(*) FROM deleted_%[1]d) + (SELECT count(*) FROM updated_%[1]d) >= 0)`,
		n, r, copied, r.sameRow(), update, list("", r.stored()))
}

// copyCounters brings along the sequences that fill only these tables.
func (d *description) copyCounters(ctx context.Context, source, target pgx.Tx, tables []*relation) error {
	theirs, err := readCounters(ctx, source)
	if err != nil {
		return err
	}
	ours, err := readCounters(ctx, target)
	if err != nil {
		return err
	}
	behind := map[string]*counter{}
	for _, c := range ours {
		if len(c.Fills) > 0 && !slices.ContainsFunc(c.Fills, func(p place) bool { return !slices.Contains(tables, d.byOID[p.Table]) }) {
			behind[c.Name] = c
		}
	}
	return setCounters(ctx, target, slices.DeleteFunc(theirs, func(c *counter) bool {
		own := behind[c.Name]
		return own == nil || own.last == c.last && own.called == c.called
	}))
}
