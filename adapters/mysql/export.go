package mysql

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/gob"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/migrate"
)

// A payload is the data of a batch. Its SQL is written by the source, and means the
// same on a target whose tables have the same shapes.
type payload struct {
	Shapes []string
	Steps  []step
	Needs  []need
}

// A step does one thing to a table: whichever of its fields is set.
type step struct {
	Table  string
	Delete *selection
	Insert []byte // the list after VALUES
	Verify *selection
	Total  total // of the rows to verify
}

type total struct {
	Rows int
	Sum  uint64
}

// A selection is some rows of a table, and the way to find them.
type selection struct {
	Where string
	By    access
}

type access uint8

const (
	anyhow access = iota
	bySlot
	byIdentity
)

// of returns what follows FROM. It names the index, so that a statement's time and
// locks do not depend on statistics, which are stale after a bulk copy or purge.
func (s selection) of(t *table) string {
	hint := ""
	switch s.By {
	case bySlot:
		hint = " FORCE INDEX (" + slotColumn + ")"
	case byIdentity:
		hint = " FORCE INDEX (" + quote(t.identity().index) + ")"
	}
	return t.String() + hint + " WHERE " + s.Where
}

func inSlots(slots []int) selection { return selection{Where: among(slotColumn, slots)} }

// withKey returns a condition on the key column, or false if no row can have the key.
func (t *table) withKey(key string) string {
	value, ok := t.form.value(key)
	if !ok {
		return "false"
	}
	return fmt.Sprintf("%s = %s AND %s = %s", quote(t.keyName), value, t.key(""), hexLiteral(key))
}

// selectKeys selects the rows of keys, which must be in the scope.
func (t *table) selectKeys(scope migrate.Scope, keys []string) (selection, error) {
	terms := make([]string, len(keys))
	for i, key := range keys {
		slot := scope.Keyspace.Slot(key)
		if _, ok := slices.BinarySearch(scope.Slots, slot); !ok {
			return selection{}, fmt.Errorf("%w: %q is not in the move", migrate.ErrWrongSlot, key)
		}
		terms[i] = fmt.Sprintf("%s = %d AND %s", slotColumn, slot, t.withKey(key))
	}
	return selection{"(" + strings.Join(terms, " OR ") + ")", bySlot}, nil
}

// Export implements [migrate.Store]. It reads one snapshot.
func (s *Store) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		out := newBatcher(scope, func(batch migrate.Batch) bool { return yield(batch, nil) })
		err := s.session(ctx, scope.Mover, func(c *session) error {
			found, err := s.catalogOf(c, scope.Mover)
			if err != nil {
				return err
			}
			out.Shapes = found.shapes()
			tables := found.of(Sharded)
			return s.snapshot(c, tables, func() error { return c.export(tables, scope, out) })
		})
		if err == nil {
			err = out.flush()
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(migrate.Batch{}, err)
		}
	}
}

func (c *session) export(tables []*table, scope migrate.Scope, out *batcher) (err error) {
	for _, t := range tables {
		rows := inSlots(scope.Slots)
		if len(scope.Keys) > 0 {
			if rows, err = t.selectKeys(scope, scope.Keys); err != nil {
				return err
			}
		}
		if _, err := c.send(t, rows, out); err != nil {
			return err
		}
	}
	return nil
}

// send adds the selected rows to the batches, with what they refer to.
func (c *session) send(t *table, rows selection, out *batcher) (total, error) {
	sent, err := c.readRows(t, rows, func(tuple []byte, hash uint64) error { return out.insert(t, tuple, hash) })
	if err != nil || sent.Rows == 0 {
		return sent, err
	}
	if err := c.checkReferences(t, rows); err != nil {
		return sent, err
	}
	return sent, c.needs(t, rows, out.need)
}

func rawRow(columns int) (values []sql.RawBytes, dest []any) {
	values, dest = make([]sql.RawBytes, columns), make([]any, columns)
	for i := range values {
		dest[i] = &values[i]
	}
	return values, dest
}

// readRows yields each selected row as a tuple of literals, unless yield is nil.
func (c *session) readRows(t *table, rows selection, yield func(tuple []byte, hash uint64) error) (read total, err error) {
	columns := t.copied()
	query := "SELECT " + joinEach(columns, ", ", func(c *column) string { return c.read("") }) +
		joinEach(t.jsonColumns(), "", func(c *column) string { return ", " + t.memberTypes(c) })
	values, dest := rawRow(len(columns) + len(t.jsonColumns()))
	// Equal rows of different tables must sum differently. An odd factor loses no bit.
	factor := xxhash.Sum64String(t.name) | 1
	var tuple []byte
	err = c.stream(query+" FROM "+rows.of(t), dest, func() (err error) {
		if tuple, err = t.appendTuple(tuple[:0], columns, values); err != nil {
			return err
		}
		hash := factor * xxhash.Sum64(tuple)
		read.Rows, read.Sum = read.Rows+1, read.Sum+hash
		if yield == nil {
			return nil
		}
		return yield(tuple, hash)
	})
	return read, err
}

// appendTuple takes the columns' values, and after them the types of those that are JSON.
func (t *table) appendTuple(dst []byte, columns []*column, values []sql.RawBytes) (_ []byte, err error) {
	dst, types := append(dst, '('), values[len(columns):]
	for i, column := range columns {
		switch document := len(types) > 0 && column.family() == binaryJSON; {
		case !document:
			dst = column.appendLiteral(dst, values[i])
		case values[i] == nil:
			dst, types = append(dst, "NULL"...), types[1:]
		case bytes.IndexByte(types[0], typedMember) >= 0:
			return nil, refusal(t.typedJSONProblem())
		default:
			if dst, err = appendJSON(dst, values[i], types[0]); err != nil {
				return nil, fmt.Errorf("%w: table %s: %w", ErrSchema, t, err)
			}
			types = types[1:]
		}
		dst = append(dst, ',')
	}
	dst[len(dst)-1] = ')'
	return dst, nil
}

// A batcher gathers steps into batches.
type batcher struct {
	payload
	yield       func(migrate.Batch) bool
	limit, size int
	batch       migrate.Batch
}

func newBatcher(scope migrate.Scope, yield func(migrate.Batch) bool) *batcher {
	if scope.Gentle {
		return &batcher{yield: yield, limit: 32 << 10}
	}
	return &batcher{yield: yield, limit: 1 << 20}
}

// reserve starts a new batch if this one has no room for more bytes.
func (b *batcher) reserve(bytes int) (err error) {
	if b.size+bytes > b.limit {
		err = b.flush()
	}
	b.size += bytes
	return err
}

func (b *batcher) insert(t *table, tuple []byte, hash uint64) error {
	if err := b.reserve(len(tuple) + 1); err != nil {
		return err
	}
	if n := len(b.Steps); n > 0 && b.Steps[n-1].Table == t.name && b.Steps[n-1].Insert != nil {
		b.Steps[n-1].Insert = append(append(b.Steps[n-1].Insert, ','), tuple...)
	} else {
		b.Steps = append(b.Steps, step{Table: t.name, Insert: bytes.Clone(tuple)})
	}
	b.batch.Rows++
	b.batch.Sum += hash
	return nil
}

func (b *batcher) add(s step, rows selection) error {
	err := b.reserve(len(rows.Where))
	b.Steps = append(b.Steps, s)
	return err
}

func (b *batcher) need(n need) error {
	err := b.reserve(len(n.Parent) + len(n.Where))
	b.Needs = append(b.Needs, n)
	return err
}

func (b *batcher) flush() error {
	if b.size == 0 {
		return nil
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(b.payload); err != nil {
		return err
	}
	batch := b.batch
	batch.Data = data.Bytes()
	b.Steps, b.Needs, b.size, b.batch = nil, nil, 0, migrate.Batch{}
	if !b.yield(batch) {
		return errStopped
	}
	return nil
}

// Keys implements [migrate.Store].
func (s *Store) Keys(ctx context.Context, scope migrate.Scope) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		found, err := s.catalog(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, t := range found.of(Sharded) {
			for page, err := range s.labels(ctx, t, among(slotColumn, scope.Slots)) {
				keys := make([]string, len(page))
				for i, label := range page {
					keys[i] = label.key
				}
				if !yield(keys, err) || err != nil {
					return
				}
			}
		}
	}
}

func (s *Store) catalog(ctx context.Context) (found *catalog, err error) {
	err = s.session(ctx, 0, func(c *session) error {
		found, err = c.readCatalog()
		return err
	})
	return found, err
}
