package transfer

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/migrate"
)

const pageKeys = 1000

// Export implements [migrate.Store]. It reads one snapshot, so that no row comes
// without its parent. It fails with [migrate.ErrSchemaChanged] rather than keep
// an ALTER TABLE waiting, since every query on the table would queue behind that.
func (s *Store) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		out := newBatcher(scope, func(batch migrate.Batch) bool { return yield(batch, nil) })
		err := s.readSnapshot(ctx, scope, func(tx pgx.Tx) error { return s.export(ctx, tx, scope, out) })
		if err == nil {
			err = out.finish()
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(migrate.Batch{}, err)
		}
	}
}

func (s *Store) export(ctx context.Context, tx pgx.Tx, scope migrate.Scope, out *batcher) error {
	selected, err := selectScope(scope)
	if err != nil {
		return err
	}
	c, err := s.movableCatalog(ctx, tx)
	if err != nil {
		return err
	}
	out.Catalog, out.Keys = c.summary, scope.Keys
	tables, err := c.occupiedIn(ctx, tx, scope.Slots)
	if err == nil {
		err = checkUnrewritten(ctx, tx)
	}
	// A target has no statistics yet, and each move would scan all that came before it.
	if err == nil && len(scope.Slots) < scope.Keyspace.Len()/4 {
		_, err = tx.Exec(ctx, `SET LOCAL enable_seqscan = off`)
	}
	switch {
	case err != nil:
	case len(scope.Keys) > 0:
		_, err = tx.Exec(ctx, pgdb.ByIndex)
	case c.find(func(t *table) bool { return t.identity == nil }) != nil:
		// The target must learn which changes the copy already has, even if that is empty.
		err = tx.QueryRow(ctx, `SELECT pg_current_snapshot()::text,
			EXISTS (SELECT FROM sharding.fences WHERE slot = $1 AND state = 'tracking' AND by_row = epoch)`,
			scope.Slots[0]).Scan(&out.Snapshot, &out.due)
	}
	for i := 0; err == nil && i < len(tables); i++ {
		if err = c.checkSource(ctx, tx, tables[i], selected, out.Orphans); err == nil {
			err = c.checkChildren(ctx, tx, tables[i], selected)
		}
	}
	for i := 0; err == nil && i < len(tables); i++ {
		err = out.addRows(ctx, tx, tables[i], selected)
	}
	return err
}

// checkUnrewritten fails if a table was rewritten between the snapshot and its
// lock, since it would look empty. pg_relation_filenode ignores the snapshot.
func checkUnrewritten(ctx context.Context, tx pgx.Tx) error {
	var name *string
	err := tx.QueryRow(ctx, `SELECT min(oid::regclass::text) FROM pg_class WHERE relfilenode <> pg_relation_filenode(oid)
		AND oid = ANY (ARRAY(SELECT name::oid FROM sharding.tables UNION SELECT relid FROM sharding.tables, pg_partition_tree(name)))`).Scan(&name)
	if err == nil && name != nil {
		return fmt.Errorf("%w: table %s was rewritten", migrate.ErrSchemaChanged, *name)
	}
	return err
}

func (b *batcher) addRows(ctx context.Context, tx pgx.Tx, t *table, rows selection) error {
	head := section{Table: t.String(), Columns: t.columnList()}
	return b.addLines(ctx, tx, head, `SELECT `+head.Columns+` FROM `+rows.from(t)+` t`, rows.args)
}

// addLines streams a query's rows, which must be text.
func (b *batcher) addLines(ctx context.Context, tx pgx.Tx, head section, query string, args []any) error {
	ctx, cancel := context.WithCancel(ctx)
	rows, _ := tx.Query(ctx, query, args...)
	defer rows.Close()
	defer cancel() // or Close would read every remaining row

	var line []byte
	for factor := head.factor(); rows.Next(); {
		line = appendLine(line[:0], rows.RawValues())
		if err := b.add(head, line, factor*xxhash.Sum64(line)); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Keys implements [migrate.Store].
func (s *Store) Keys(ctx context.Context, scope migrate.Scope) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		err := s.walkKeys(ctx, scope.Slots, func(_ *table, _ []int, keys []string) error {
			if len(keys) > 0 && !yield(keys, nil) {
				return errStopped
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStopped) {
			yield(nil, err)
		}
	}
}

// walkKeys visits each table's keys with their slots, in pages that may be empty,
// while it holds no connection. It leaps over the rows of a large key.
func (s *Store) walkKeys(ctx context.Context, slots []int, visit func(t *table, slots []int, keys []string) error) error {
	var tables []*table
	err := s.db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
		c, err := s.currentCatalog(ctx, tx)
		if err == nil {
			tables, err = c.occupiedIn(ctx, tx, slots)
		}
		return err
	})
	for _, t := range tables {
		for at := (cursor{slots: slots}); err == nil && len(at.slots) > 0; {
			var labels []int
			var keys []string
			err = s.db.Transact(ctx, pgdb.ReadingByIndex, func(tx pgx.Tx) (err error) {
				labels, keys, at, err = t.keysAt(ctx, tx, at)
				return err
			})
			if err == nil {
				err = visit(t, labels, keys)
			}
		}
	}
	return err
}

func (t *table) keysAt(ctx context.Context, tx pgx.Tx, at cursor) (slots []int, keys []string, next cursor, err error) {
	from, args := at.query(t, pageKeys)
	rows, _ := tx.Query(ctx, `SELECT sharding_slot, `+t.key("")+from, args...)
	var slot int
	var key string
	tag, err := pgx.ForEachRow(rows, []any{&slot, &key}, func() error {
		if n := len(keys); n == 0 || slots[n-1] != slot || keys[n-1] != key {
			slots, keys = append(slots, slot), append(keys, key)
		}
		return nil
	})
	if tag.RowsAffected() < pageKeys {
		return slots, keys, at.past(), err
	}
	next = at.after(slot, key+"\x01") // the least text above key
	next.inside = true
	return slots, keys, next, err
}
