package transfer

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

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A payload is the data of a batch. Its SQL is written by the source, and means the
// same on a target whose tables have the same shapes.
type payload struct {
	Shapes  []string
	Steps   []step
	Parents []ParentRow
}

// A step does one thing to a table: whichever of its fields is set.
type step struct {
	Table  string
	Delete *Selection
	Insert []byte // the list after VALUES
	Verify *Selection
	Total  total // of the rows to verify
}

type total struct {
	Rows int
	Sum  uint64
}

// A Selection is some rows of a table, and the way to find them.
type Selection struct {
	Where string
	By    access
}

type access uint8

const (
	anyhow access = iota
	bySlot
	byIdentity
)

// Of returns what follows FROM. It names the index, so that a statement's time and
// locks do not depend on statistics, which are stale after a bulk copy or purge.
func (s Selection) Of(t *catalog.Table) string {
	hint := ""
	switch s.By {
	case bySlot:
		hint = " FORCE INDEX (" + mydb.SlotColumn + ")"
	case byIdentity:
		hint = " FORCE INDEX (" + mydb.Quote(t.Identity().Index) + ")"
	}
	return t.String() + hint + " WHERE " + s.Where
}

func InSlots(slots []int) Selection { return Selection{Where: mydb.Among(mydb.SlotColumn, slots)} }

// selectKeys selects the rows of keys, which must be in the scope.
func selectKeys(t *catalog.Table, scope migrate.Scope, keys []string) (Selection, error) {
	terms := make([]string, len(keys))
	for i, key := range keys {
		slot := scope.Keyspace.Slot(key)
		if _, ok := slices.BinarySearch(scope.Slots, slot); !ok {
			return Selection{}, fmt.Errorf("%w: %q is not in the move", migrate.ErrWrongSlot, key)
		}
		terms[i] = fmt.Sprintf("%s = %d AND %s", mydb.SlotColumn, slot, t.WithKey(key))
	}
	return Selection{"(" + strings.Join(terms, " OR ") + ")", bySlot}, nil
}

// Export implements [migrate.Store]. It reads one snapshot.
func (s *Store) Export(ctx context.Context, scope migrate.Scope) iter.Seq2[migrate.Batch, error] {
	return func(yield func(migrate.Batch, error) bool) {
		out := newBatcher(scope, func(batch migrate.Batch) bool { return yield(batch, nil) })
		err := s.db.Session(ctx, scope.Mover, func(c *mydb.Session) error {
			found, err := s.catalogOf(c, scope.Mover)
			if err != nil {
				return err
			}
			out.Shapes = found.Shapes()
			tables := found.Of(sqlschema.Sharded)
			return snapshot(s.db, c, tables, func() error { return export(c, tables, scope, out) })
		})
		if err == nil {
			err = out.flush()
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(migrate.Batch{}, err)
		}
	}
}

func export(c *mydb.Session, tables []*catalog.Table, scope migrate.Scope, out *batcher) (err error) {
	for _, t := range tables {
		rows := InSlots(scope.Slots)
		if len(scope.Keys) > 0 {
			if rows, err = selectKeys(t, scope, scope.Keys); err != nil {
				return err
			}
		}
		if _, err := send(c, t, rows, out); err != nil {
			return err
		}
	}
	return nil
}

// send adds the selected rows to the batches, with what they refer to.
func send(c *mydb.Session, t *catalog.Table, rows Selection, out *batcher) (total, error) {
	sent, err := readRows(c, t, rows, func(tuple []byte, hash uint64) error { return out.insert(t, tuple, hash) })
	if err != nil || sent.Rows == 0 {
		return sent, err
	}
	if err := checkReferences(c, t, rows); err != nil {
		return sent, err
	}
	return sent, ParentRows(c, t, rows, out.addParent)
}

// readRows yields each selected row as a tuple of literals, unless yield is nil.
func readRows(c *mydb.Session, t *catalog.Table, rows Selection, yield func(tuple []byte, hash uint64) error) (read total, err error) {
	columns := t.Copied()
	query := "SELECT " + mydb.JoinEach(columns, ", ", func(c *catalog.Column) string { return c.Read("") }) +
		mydb.JoinEach(t.JsonColumns(), "", func(c *catalog.Column) string { return ", " + t.MemberTypes(c) })
	values, dest := mydb.RawRow(len(columns) + len(t.JsonColumns()))
	// Equal rows of different tables must sum differently. An odd factor loses no bit.
	factor := xxhash.Sum64String(t.Name) | 1
	var tuple []byte
	err = c.Stream(query+" FROM "+rows.Of(t), dest, func() (err error) {
		if tuple, err = appendTuple(t, tuple[:0], columns, values); err != nil {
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
func appendTuple(t *catalog.Table, dst []byte, columns []*catalog.Column, values []sql.RawBytes) (_ []byte, err error) {
	dst, types := append(dst, '('), values[len(columns):]
	for i, column := range columns {
		switch document := len(types) > 0 && column.Family() == catalog.BinaryJSON; {
		case !document:
			dst = column.AppendLiteral(dst, values[i])
		case values[i] == nil:
			dst, types = append(dst, "NULL"...), types[1:]
		case bytes.IndexByte(types[0], catalog.TypedMember) >= 0:
			return nil, sqlschema.Refusal(t.TypedJSONProblem())
		default:
			if dst, err = catalog.AppendJSON(dst, values[i], types[0]); err != nil {
				return nil, fmt.Errorf("%w: table %s: %w", sqlschema.ErrSchema, t, err)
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

func (b *batcher) insert(t *catalog.Table, tuple []byte, hash uint64) error {
	if err := b.reserve(len(tuple) + 1); err != nil {
		return err
	}
	if n := len(b.Steps); n > 0 && b.Steps[n-1].Table == t.Name && b.Steps[n-1].Insert != nil {
		b.Steps[n-1].Insert = append(append(b.Steps[n-1].Insert, ','), tuple...)
	} else {
		b.Steps = append(b.Steps, step{Table: t.Name, Insert: bytes.Clone(tuple)})
	}
	b.batch.Rows++
	b.batch.Sum += hash
	return nil
}

func (b *batcher) add(s step, rows Selection) error {
	err := b.reserve(len(rows.Where))
	b.Steps = append(b.Steps, s)
	return err
}

func (b *batcher) addParent(n ParentRow) error {
	err := b.reserve(len(n.Parent) + len(n.Where))
	b.Parents = append(b.Parents, n)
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
	b.Steps, b.Parents, b.size, b.batch = nil, nil, 0, migrate.Batch{}
	if !b.yield(batch) {
		return errStopped
	}
	return nil
}

// Keys implements [migrate.Store].
func (s *Store) Keys(ctx context.Context, scope migrate.Scope) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		found, err := catalog.ReadDB(ctx, s.db)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, t := range found.Of(sqlschema.Sharded) {
			for page, err := range labels(ctx, s.db, t, mydb.Among(mydb.SlotColumn, scope.Slots)) {
				keys := make([]string, len(page))
				for i, label := range page {
					keys[i] = label.Key
				}
				if !yield(keys, err) || err != nil {
					return
				}
			}
		}
	}
}

var EveryRow = Selection{Where: "true"}

var errStopped = errors.New("the caller stopped iterating")
