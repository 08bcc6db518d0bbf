package transfer

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/migrate"
)

// Export implements [migrate.Store]. It reads one snapshot, so that no row comes
// without its parent. It fails with [migrate.ErrSchemaChanged] rather than keep
// an ALTER TABLE waiting, since every query on the table would queue behind that.
func (s *Store) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		out := newBatcher(scope, func(batch migrate.Batch) bool { return yield(batch, nil) })
		err := s.list(ctx, scope)
		if err == nil {
			err = s.readSnapshot(ctx, scope, func(tx pgx.Tx) error { return s.export(ctx, tx, scope, out) })
		}
		if err == nil {
			err = out.finish()
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(migrate.Batch{}, err)
		}
	}
}

func (s *Store) export(ctx context.Context, tx pgx.Tx, scope migrate.Scope, out *batcher) error {
	c, err := s.movableCatalog(ctx, tx)
	if err != nil {
		return err
	}
	out.Catalog, out.Keys, out.ByKeys = c.summary, scope.Keys, len(scope.Keys) > 0
	tables, err := c.occupied(ctx, tx)
	if err == nil {
		err = checkUnrewritten(ctx, tx)
	}
	if err == nil {
		out.Sequences, err = readSequenceValues(ctx, tx)
	}
	if err == nil && !out.ByKeys {
		err = out.addList(ctx, tx, scope)
		out.due = out.Listed != 0 && len(out.Sequences) > 0
	}
	// The target must learn which changes the copy already has, even if that is empty.
	if err == nil && !out.ByKeys && c.find(func(t *table) bool { return t.identity == nil }) != nil {
		out.due = out.Listed != 0
		err = tx.QueryRow(ctx, `SELECT pg_current_snapshot()::text`).Scan(&out.Snapshot)
	}
	if err != nil {
		return err
	}
	for _, t := range c.tables { // a table that is empty now vouches for its foreign keys too
		for _, l := range t.parents() {
			out.Orphans[l.signature(t)] = 0
		}
	}
	for _, t := range tables {
		if err := c.exportTable(ctx, tx, t, scope, out); err != nil {
			return err
		}
	}
	return nil
}

func (c *tableSet) exportTable(ctx context.Context, tx pgx.Tx, t *table, scope migrate.Scope, out *batcher) error {
	rows, found, err := selectScope(ctx, tx, t, scope)
	if err != nil || !found {
		return err
	}
	// A target has no statistics yet, and each move would scan all that came before it.
	if rows.sparse {
		_, err = tx.Exec(ctx, `SET LOCAL enable_seqscan = off`)
	} else {
		_, err = tx.Exec(ctx, `SET LOCAL enable_seqscan = on`)
	}
	if err == nil {
		err = c.checkSource(ctx, tx, t, rows, out.Orphans)
	}
	if err == nil {
		err = c.checkChildren(ctx, tx, t, rows)
	}
	if err != nil {
		return err
	}
	return out.addRows(ctx, tx, t, rows)
}

// checkUnrewritten fails if a table was rewritten between the snapshot and its
// lock, since it would look empty. pg_relation_filenode ignores the snapshot.
func checkUnrewritten(ctx context.Context, tx pgx.Tx) error {
	var name *string
	err := tx.QueryRow(ctx, `SELECT min(oid::regclass::text) FROM pg_class WHERE relfilenode <> pg_relation_filenode(oid)
		AND oid = ANY (ARRAY(SELECT coalesce(relid, found)::oid FROM sharding.carried() LEFT JOIN pg_partition_tree(found) ON true))`).Scan(&name)
	if err == nil && name != nil {
		return fmt.Errorf("%w: table %s was rewritten", migrate.ErrSchemaChanged, *name)
	}
	return err
}

func (b *batcher) addRows(ctx context.Context, tx pgx.Tx, t *table, rows selection) error {
	head := section{Table: t.String(), Columns: t.columnList()}
	query := `SELECT ` + head.Columns
	var choose func(values [][]byte) [][]byte
	if rows.keep != nil {
		at := slices.Index(t.Columns, t.Key)
		if at < 0 || !t.Column.Verbatim() {
			at, query = len(t.Columns), query+`, `+t.key("")
		}
		choose = func(values [][]byte) [][]byte {
			if values[at] == nil || !rows.keep(string(values[at])) {
				return nil
			}
			return values[:len(t.Columns)]
		}
	}
	return b.addLines(ctx, tx, head, choose, query+` FROM `+rows.from+` t`, rows.args)
}

// addLines streams a query's rows. choose, if there is one, returns the values of a row that are to be sent, or nil.
func (b *batcher) addLines(ctx context.Context, tx pgx.Tx, head section, choose func([][]byte) [][]byte, query string, args []any) error {
	ctx, cancel := context.WithCancel(ctx)
	rows, _ := tx.Query(ctx, query, unprepared(args)...)
	defer rows.Close()
	defer cancel() // or Close would read every remaining row

	for factor := head.factor(); rows.Next(); {
		values := rows.RawValues()
		if choose != nil {
			if values = choose(values); values == nil {
				continue
			}
		}
		if err := b.add(head, factor, values); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Keys implements [migrate.Store].
func (s *Store) Keys(ctx context.Context, scope migrate.Scope) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		var tables []*table
		err := s.db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
			c, err := s.currentCatalog(ctx, tx)
			if err == nil {
				tables, err = c.occupied(ctx, tx)
			}
			return err
		})
		inScope := slotsOf(scope)
		for _, t := range tables {
			for walk := t.walk(); err == nil && !walk.Done; {
				var keys []string
				err = s.db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) (err error) {
					keys, err = walk.Next(ctx, tx)
					return err
				})
				// A page with no key of the slots shows that the store is still at work.
				if err == nil && !yield(filter(keys, inScope), nil) {
					return
				}
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}
