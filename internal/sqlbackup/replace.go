package sqlbackup

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// Erase deletes the rows, and then their claims to unique values. As in a move, it fires none of your triggers.
func (t *Tenant) Erase(ctx context.Context) error {
	return t.with(ctx, func(o *openTenant) error {
		err := o.replace(ctx, shardsql.Preview{}, new(spool))
		if err != nil || !slices.ContainsFunc(o.sharded, func(t sqlschema.Table) bool { return len(t.Claimed) > 0 }) {
			return err
		}
		if err := o.withMover(func(mover *migrate.Mover) error { return sqladmin.ReleaseClaims(ctx, o.cluster.Engine, mover, o.key) }); err != nil {
			return fmt.Errorf("the rows are erased, but their claims remain until it is done again: %w", err)
		}
		return nil
	})
}

// Restore replaces the rows with those in a backup of the same cluster, and fires none of your
// triggers. It fails with [shardsql.ErrBackup] if the backup is damaged, or has none.
func (t *Tenant) Restore(ctx context.Context, dir string) error {
	f, err := openFolder(ctx, t.cluster.Engine, dir, t.cfg.Options)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp("", "tenant")
	if err != nil {
		return err
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()
	return t.with(ctx, func(o *openTenant) error {
		saved := &spool{file: file, out: bufio.NewWriter(file), rows: map[string]int64{}, statements: map[string][]span{}}
		err := f.read(ctx, dumpFile(f.doc.Layout.Locate(t.key)), func(dump io.Reader) error { return o.Find(dump, saved.add) })
		if err = errors.Join(err, saved.out.Flush()); err != nil {
			return err
		}
		if len(saved.rows) == 0 {
			return fmt.Errorf("%w: it has no row of key %q", shardsql.ErrBackup, t.key)
		}
		return o.replace(ctx, shardsql.Preview{Taken: f.Taken}, saved)
	})
}

// A spool keeps INSERT statements in a file, since a dump's order is not that of the foreign keys.
type spool struct {
	file       *os.File
	out        *bufio.Writer
	size       int64
	prefix     string // of the last statement
	rows       map[string]int64
	statements map[string][]span
}

type span struct{ start, end int64 }

func (s *spool) add(table, prefix, tuple string) error {
	const statementSize = 256 << 10
	lead, list := ",", s.statements[table]
	if prefix != s.prefix || s.size+int64(len(tuple))-list[len(list)-1].start > statementSize {
		lead, list = prefix, append(list, span{start: s.size})
	}
	n, err := fmt.Fprint(s.out, lead, tuple)
	s.size, s.prefix = s.size+int64(n), prefix
	list[len(list)-1].end = s.size
	s.statements[table] = list
	s.rows[table]++
	return err
}

func (s *spool) insert(ctx context.Context, tx *sql.Tx, lead, table string) error {
	for _, at := range s.statements[table] {
		statement := make([]byte, at.end-at.start)
		if _, err := s.file.ReadAt(statement, at.start); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, lead+string(statement)); err != nil {
			return err
		}
	}
	return nil
}

func (o *openTenant) replace(ctx context.Context, preview shardsql.Preview, saved *spool) error {
	if err := o.requireSeparable(ctx); err != nil {
		return err
	}
	if err := o.confirm(ctx, preview, saved.rows); err != nil {
		return err
	}
	silent := o.cyclic || o.Triggers
	write := func(ctx context.Context, _ []sharding.Node, _ []migrate.Store) error {
		return o.transact(ctx, nil, func(tx *sql.Tx) error { return o.write(ctx, tx, saved, silent) })
	}
	if !silent {
		return write(ctx, nil, nil)
	}
	// The library's own triggers may fall silent too, and a move would then miss the change.
	return o.withMover(func(mover *migrate.Mover) error { return mover.Exclusively(ctx, write) })
}

func (o *openTenant) withMover(fn func(*migrate.Mover) error) error {
	return sqladmin.WithMover(o.cluster.Topology, o.cluster.OpenStore, fn)
}

// requireSeparable refuses a change that would reach beyond the tenant's rows.
func (o *openTenant) requireSeparable(ctx context.Context) error {
	if o.Unsilenced != "" {
		return migrate.RemedyCheck.Errorf("%w: trigger %s would fire for each row", sqlschema.ErrSchema, o.Unsilenced)
	}
	for _, t := range o.Database.Tables {
		for _, fk := range t.ForeignKeys {
			if referred, err := o.othersRefer(ctx, t, fk); err != nil {
				return err
			} else if referred {
				return migrate.RemedyCheck.Errorf("%w: through foreign key %s, rows of %s that are not the tenant's may refer to its own", sqlschema.ErrSchema, fk.Name, t.Quoted)
			}
		}
	}
	return nil
}

// othersRefer reports whether rows that are not the tenant's may refer to its own through a foreign key.
func (o *openTenant) othersRefer(ctx context.Context, child sqlschema.Table, fk sqlschema.ForeignKey) (bool, error) {
	parent := o.table(fk.ParentName)
	switch {
	case o.Where[parent.Quoted] == "":
		return false, nil
	case child.Kind != sqlschema.Sharded:
		return true, nil
	case fk.Joins(child.Key, parent.Key):
		return false, nil
	}
	// A call for the key would not see such rows. Each condition names the columns of its own FROM.
	rows, err := shardsql.QueryAll(shardsql.WithReadOnly(ctx), o.db, o.Lead+fmt.Sprintf(
		"SELECT 1 FROM %s child WHERE (%s) IS NOT TRUE AND EXISTS (SELECT 1 FROM %s parent WHERE %s AND %s) LIMIT 1",
		o.Qualifier+child.Quoted, o.Where[child.Quoted], o.Qualifier+parent.Quoted, o.Where[parent.Quoted], o.Join(fk, "child", "parent")))
	if err != nil {
		return false, err
	}
	found := rows.Next()
	return found, errors.Join(rows.Err(), rows.Close())
}

func (o *openTenant) write(ctx context.Context, tx *sql.Tx, saved *spool, silent bool) error {
	if silent {
		if _, err := tx.ExecContext(ctx, o.Silence); err != nil {
			return fmt.Errorf("turning off triggers and circular foreign keys, as a move would: %w", err)
		}
	}
	for _, t := range slices.Backward(o.sharded) {
		if _, err := tx.ExecContext(ctx, o.Lead+"DELETE"+o.rowsOf(t)); err != nil {
			return fmt.Errorf("table %s: %w", t.Quoted, err)
		}
	}
	for _, t := range o.sharded {
		if err := saved.insert(ctx, tx, o.Lead, t.Quoted); err != nil {
			return fmt.Errorf("table %s: %w", t.Quoted, err)
		}
	}
	for _, t := range o.sharded {
		var rows int64
		err := tx.QueryRowContext(ctx, o.Lead+"SELECT count(*)"+o.rowsOf(t)).Scan(&rows)
		if err == nil && rows != saved.rows[t.Quoted] {
			err = fmt.Errorf("it would have %d rows, not %d; is the tenant still being written to?", rows, saved.rows[t.Quoted])
		}
		if err == nil && silent {
			err = o.requireParents(ctx, tx, t)
		}
		if err != nil {
			return fmt.Errorf("table %s: %w", t.Quoted, err)
		}
	}
	return nil
}

// requireParents makes the checks that were turned off.
func (o *openTenant) requireParents(ctx context.Context, tx *sql.Tx, t sqlschema.Table) error {
	for _, fk := range t.ForeignKeys {
		var filled []string
		for _, name := range fk.Columns {
			filled = append(filled, "child."+o.Quote(name)+" IS NOT NULL")
		}
		var orphans int64
		err := tx.QueryRowContext(ctx, o.Lead+fmt.Sprintf("SELECT count(*) FROM %s child WHERE %s AND %s AND NOT EXISTS (SELECT 1 FROM %s parent WHERE %s)",
			o.Qualifier+t.Quoted, o.Where[t.Quoted], strings.Join(filled, " AND "), o.Qualifier+fk.ParentName, o.Join(fk, "child", "parent"))).Scan(&orphans)
		if err == nil && orphans > 0 {
			err = fmt.Errorf("%d rows would break foreign key %s", orphans, fk.Name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
