package admin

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

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

func (db database) CopyReference(ctx context.Context, from sqladmin.Database, tables []string) error {
	return from.(database).Transact(ctx, exclusive(pgdb.Reading), func(source pgx.Tx) error {
		d, err := catalog.Read(ctx, source)
		if err != nil {
			return err
		}
		chosen := slices.DeleteFunc(d.OfKind(sqlschema.Reference), func(r *catalog.Relation) bool { return !slices.Contains(tables, r.String()) })
		return pgdb.AlterWaiting(ctx, db.Pool, exclusive(pgdb.Loading), longLockWait, func(target pgx.Tx) error { return copyReference(ctx, source, target, chosen) })
	})
}

// copyReference gives the target the rows that the source has in these tables of its.
func copyReference(ctx context.Context, source, target pgx.Tx, tables []*catalog.Relation) error {
	want, err := catalog.DigestRows(ctx, source, tables)
	if err != nil {
		return err
	}
	d, err := catalog.Read(ctx, target)
	if err != nil {
		return err
	}
	var own []*catalog.Relation
	for _, r := range tables {
		switch other := d.ByName[r.String()]; {
		case other == nil || other.Kind != r.Kind || !slices.Equal(r.Stored(), other.Stored()):
			return migrate.RemedySetup.Errorf("%w: the target has no reference table %s with the source's columns; create it, and declare it", sqlschema.ErrSchema, r)
		case !r.Readable() || !other.Readable():
			return fmt.Errorf("%w: the role cannot read all of reference table %s", sqlschema.ErrSettings, r)
		default:
			own = append(own, other)
		}
	}
	stale, err := differing(ctx, target, own, want)
	if err == nil && len(stale) > 0 {
		err = replaceRows(ctx, d, source, target, stale)
	}
	if err == nil {
		stale, err = differing(ctx, target, stale, want)
	}
	if err != nil {
		return err
	}
	if len(stale) > 0 {
		return fmt.Errorf("%w: reference table %s holds other values than it was given; are its columns' types alike?", sqlschema.ErrSchema, stale[0])
	}
	return copySequences(ctx, d, source, target, own)
}

func differing(ctx context.Context, tx pgx.Tx, tables []*catalog.Relation, want map[string]string) ([]*catalog.Relation, error) {
	got, err := catalog.DigestRows(ctx, tx, tables)
	return slices.DeleteFunc(slices.Clone(tables), func(r *catalog.Relation) bool { return got[r.String()] == want[r.String()] }), err
}

// replaceRows changes only the rows that differ. It is one statement, so that
// foreign keys between the tables are checked when all is in place.
func replaceRows(ctx context.Context, d *catalog.Schema, source, target pgx.Tx, tables []*catalog.Relation) error {
	var steps []string
	var orphans []pgdb.Probe
	var orphaned error
	for n, r := range tables {
		copied := fmt.Sprint("pg_temp.sharding_copy_", n)
		if err := stage(ctx, source, target, r, copied); err != nil {
			return err
		}
		steps = append(steps, replacement(r, n, copied))
		for _, child := range d.Relations {
			for f, parent := range d.Parents(child) {
				if parent != r || slices.Contains(tables, child) {
					continue
				}
				orphans = append(orphans, pgdb.Probe{
					Query: fmt.Sprintf(`SELECT ARRAY[ROW(%s)::text] COLLATE "default" FROM %s p WHERE NOT EXISTS (SELECT FROM %s n WHERE %s AND %s) AND EXISTS (SELECT FROM %s c WHERE %s)`,
						pgdb.List("p.", f.ParentColumns), r, copied, sameRow(r), pgdb.Equal("p.", f.ParentColumns, "n.", f.ParentColumns), f.From, f.Join()),
					Found: func(row []string) {
						orphaned = fmt.Errorf("%w: rows of %s refer to %s in reference table %s, which the source lacks", sqlschema.ErrSchema, child, row[0], r)
					},
				})
			}
		}
	}
	if _, err := target.Exec(ctx, `LOCK `+pgdb.Joined(tables, ", ", (*catalog.Relation).String)+` IN EXCLUSIVE MODE`); err != nil {
		return err
	}
	if err := pgdb.Search(orphans).Run(ctx, target); err != nil || orphaned != nil {
		return cmp.Or(err, orphaned)
	}
	if slices.ContainsFunc(tables, func(r *catalog.Relation) bool {
		return r.ReactsTo(catalog.OnInsert | catalog.OnUpdate | catalog.OnDelete)
	}) {
		if err := pgdb.SilenceTriggers(ctx, target); err != nil {
			return err
		}
	}
	_, err := target.Exec(ctx, `WITH `+strings.Join(steps, ",\n")+` SELECT`)
	return err
}

// stage streams the source's rows of a table into a temporary one.
func stage(ctx context.Context, source, target pgx.Tx, r *catalog.Relation, copied string) error {
	all := `SELECT ` + pgdb.Joined(r.Columns, ", ", func(a catalog.Column) string { return pgdb.Quote(a.Name) }) + ` FROM ` + r.String()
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
func sameRow(r *catalog.Relation) string {
	columns, ok := r.Identity()
	if !ok {
		return `false`
	}
	for _, a := range r.Columns {
		if a.Identity == "a" { // it cannot be updated
			columns = append(slices.Clip(columns), a.Name)
		}
	}
	return pgdb.Equal("p.", columns, "n.", columns)
}

// replacement returns WITH queries that delete, update and insert. Each waits for
// the one before, so that a unique value can pass from one row to another.
func replacement(r *catalog.Relation, n int, copied string) string {
	update := fmt.Sprintf(`SELECT FROM deleted_%d`, n)
	if columns := slices.DeleteFunc(r.Stored(), func(name string) bool { return r.Column(name).Identity == "a" }); len(columns) > 0 {
		update = fmt.Sprintf(`UPDATE %[1]s p SET (%[2]s) = ROW(%[3]s) FROM %[4]s n
			WHERE %[5]s AND ROW(%[6]s)::text <> ROW(%[3]s)::text AND (SELECT count(*) FROM deleted_%[7]d) >= 0 RETURNING 1`,
			r, pgdb.List("", columns), pgdb.List("n.", columns), copied, sameRow(r), pgdb.List("p.", columns), n)
	}
	return fmt.Sprintf(`deleted_%[1]d AS (DELETE FROM %[2]s p WHERE NOT EXISTS (SELECT FROM %[3]s n WHERE %[4]s) RETURNING 1),
		updated_%[1]d AS (%[5]s),
		inserted_%[1]d AS (INSERT INTO %[2]s (%[6]s) OVERRIDING SYSTEM VALUE SELECT %[6]s FROM %[3]s n
			WHERE NOT EXISTS (SELECT FROM %[2]s p WHERE %[4]s) AND (SELECT count(*) FROM deleted_%[1]d) + (SELECT count(*) FROM updated_%[1]d) >= 0)`,
		n, r, copied, sameRow(r), update, pgdb.List("", r.Stored()))
}

// copySequences brings along the sequences that fill only these tables.
func copySequences(ctx context.Context, d *catalog.Schema, source, target pgx.Tx, tables []*catalog.Relation) error {
	theirs, err := catalog.ReadSequences(ctx, source)
	if err != nil {
		return err
	}
	ours, err := catalog.ReadSequences(ctx, target)
	if err != nil {
		return err
	}
	behind := map[string]*catalog.Sequence{}
	for _, c := range ours {
		if len(c.Fills) > 0 && !slices.ContainsFunc(c.Fills, func(p catalog.ColumnRef) bool { return !slices.Contains(tables, d.ByOID[p.Table]) }) {
			behind[c.Name] = c
		}
	}
	return setSequences(ctx, target, slices.DeleteFunc(theirs, func(c *catalog.Sequence) bool {
		own := behind[c.Name]
		return own == nil || own.Last == c.Last && own.Called == c.Called
	}))
}
