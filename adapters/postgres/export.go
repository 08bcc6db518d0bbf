package postgres

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

const (
	batchBytes = 1 << 20
	pageKeys   = 1000
)

// A payload is the data of a batch.
type payload struct {
	Catalog  string // as the source describes it
	Sections []section
}

// A section is the rows of one table in a batch. They are in COPY's text
// format, because the binary one holds type OIDs that differ between databases.
type section struct {
	Table   string
	Columns string
	Lines   []byte
}

var errStopped = errors.New("the caller stopped iterating")

// Export implements [migrate.Store]. It reads one snapshot, so that no row
// comes without its parent.
func (s *Store) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		out := &batcher{yield: yield}
		err := s.transact(ctx, reading, func(tx pgx.Tx) error { return s.export(ctx, tx, scope, out) })
		if err == nil {
			err = out.flush()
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
	c, err := s.prepareToRead(ctx, tx)
	if err != nil {
		return err
	}
	out.catalog = c.describe()
	if len(scope.Keys) > 0 {
		if _, err := tx.Exec(ctx, byIndex); err != nil {
			return err
		}
	}
	if err := c.checkReferences(ctx, tx, selected); err != nil {
		return err
	}
	for _, t := range c.tables {
		if err := exportTable(ctx, tx, t, selected, out); err != nil {
			return err
		}
	}
	return nil
}

func exportTable(ctx context.Context, tx pgx.Tx, t *table, selected selection, out *batcher) error {
	ctx, cancel := context.WithCancel(ctx)
	header := section{Table: t.String(), Columns: t.columnList()}
	// Equal rows of different tables must sum differently. An odd factor loses no bit.
	factor := xxhash.Sum64String(header.Table+header.Columns) | 1
	condition, args := selected.where(t, "")
	rows, _ := tx.Query(ctx, `SELECT `+header.Columns+` FROM `+header.Table+` WHERE `+condition, args...)
	defer rows.Close()
	defer cancel() // or Close would read every remaining row

	var line []byte
	for rows.Next() {
		line = appendLine(line[:0], rows.RawValues())
		if err := out.add(header, line, factor*xxhash.Sum64(line)); err != nil {
			return err
		}
	}
	return rows.Err()
}

var escapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}

// appendLine appends a row in COPY's text format. COPY TO would write the same,
// but takes no parameters.
func appendLine(dst []byte, values [][]byte) []byte {
	for _, value := range values {
		if value == nil {
			dst = append(dst, `\N`...)
		}
		start := 0
		for i, b := range value {
			if escapes[b] != 0 {
				dst = append(append(dst, value[start:i]...), '\\', escapes[b])
				start = i + 1
			}
		}
		dst = append(append(dst, value[start:]...), '\t')
	}
	dst[len(dst)-1] = '\n'
	return dst
}

// A batcher gathers lines into batches.
type batcher struct {
	yield    func(migrate.Batch, error) bool
	catalog  string
	sections []section
	size     int
	batch    migrate.Batch
}

func (b *batcher) add(header section, line []byte, hash uint64) error {
	if b.size+len(line) > batchBytes {
		if err := b.flush(); err != nil {
			return err
		}
	}
	if len(b.sections) == 0 || b.sections[len(b.sections)-1].Table != header.Table {
		b.sections = append(b.sections, header)
	}
	last := &b.sections[len(b.sections)-1]
	last.Lines = append(last.Lines, line...)
	b.size += len(line)
	b.batch.Rows++
	b.batch.Sum += hash
	return nil
}

func (b *batcher) flush() error {
	if b.batch.Rows == 0 {
		return nil
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(payload{b.catalog, b.sections}); err != nil {
		return err
	}
	batch := b.batch
	batch.Data = data.Bytes()
	*b = batcher{yield: b.yield, catalog: b.catalog}
	if !b.yield(batch, nil) {
		return errStopped
	}
	return nil
}

// Keys implements [migrate.Store].
func (s *Store) Keys(ctx context.Context, scope migrate.Scope) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		c, err := s.catalog(ctx)
		for i := 0; err == nil && i < len(c.tables); i++ {
			err = s.tableKeys(ctx, c.tables[i], scope.Slots, yield)
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(nil, err)
		}
	}
}

func (s *Store) tableKeys(ctx context.Context, t *table, slots []int, yield func([]string, error) bool) error {
	query := fmt.Sprintf(`SELECT DISTINCT sharding_slot, %[2]s FROM %[1]s
		WHERE sharding_slot = ANY ($1) AND (sharding_slot, %[2]s) > ($2, $3) ORDER BY 1, 2 LIMIT $4`, t, t.key(""))
	slot, key := -1, ""
	for {
		var page []string
		err := s.transact(ctx, reading, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, byIndex); err != nil {
				return err
			}
			rows, _ := tx.Query(ctx, query, slotsFrom(slots, slot), slot, key, pageKeys)
			_, err := pgx.ForEachRow(rows, []any{&slot, &key}, func() error {
				page = append(page, key)
				return nil
			})
			return err
		})
		if err != nil || len(page) == 0 {
			return err
		}
		if !yield(page, nil) {
			return errStopped
		}
	}
}

// slotsFrom drops the slots below first.
func slotsFrom(slots []int, first int) []int {
	i, _ := slices.BinarySearch(slots, first)
	return slots[i:]
}
