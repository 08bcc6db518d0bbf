package transfer

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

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
			e := export{c, s.db, scope, out, false}
			if len(scope.Keys) == 0 && scope.Mover != 0 {
				// The mover has waited for the calls that left no marks, so the snapshot has every key that none will mark.
				tracked, err := countFences(c, scope.Slots, scope.Mover, migrate.Tracking)
				if e.lists = tracked == len(scope.Slots); err != nil {
					return err
				}
			}
			tables := found.Carried()
			if err := snapshot(s.db, c, tables, func() error { return e.tables(tables) }); err != nil || !e.lists {
				return err
			}
			return setLeftover(c, scope, migrate.Tracking.At(scope.Mover), listedOrMarked)
		})
		if err == nil {
			err = out.flush()
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(migrate.Batch{}, err)
		}
	}
}

type export struct {
	*mydb.Session
	db    *mydb.DB
	scope migrate.Scope
	out   *batcher
	lists bool // the keys here too, since their rows will be left over
}

func (e export) tables(tables []*catalog.Table) error {
	listed := map[string]bool{} // some of them, since most tables have the same keys
	for _, t := range tables {
		if t.Global() && inScope(e.scope, migrate.GlobalKey) { // even with no rows, it has given out IDs
			if err := sendFloor(e.Session, t, e.out); err != nil {
				return err
			}
		}
		pages := keysIn(t, e.scope, lister(e.Session))
		if len(e.scope.Keys) > 0 {
			pages = func(yield func([]string, error) bool) { yield(e.scope.Keys, nil) }
		}
		for keys, err := range pages {
			if err == nil && len(keys) > 0 {
				err = e.page(t, keys, listed)
			}
			if err == nil {
				err = e.out.showLife()
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (e export) page(t *catalog.Table, keys []string, listed map[string]bool) error {
	const remembered = 100_000
	rows, err := selectKeys(t, e.scope, keys)
	if err != nil {
		return err
	}
	var fresh []string
	for _, key := range keys {
		if !listed[key] {
			if fresh = append(fresh, key); len(listed) < remembered {
				listed[key] = true
			}
		}
	}
	if e.lists && len(fresh) > 0 {
		err = e.db.Session(e.Ctx, e.scope.Mover, func(c *mydb.Session) error {
			return c.Write(func() error { return listKeys(c, e.scope.Keyspace, e.scope.Mover, fresh) })
		})
	}
	if err == nil {
		err = e.out.list(fresh)
	}
	if err == nil {
		_, err = send(e.Session, t, rows, e.out)
	}
	return err
}

// send adds the selected rows to the batches, with what they refer to.
func send(c *mydb.Session, t *catalog.Table, rows Selection, out *batcher) (total, error) {
	if err := sendFloor(c, t, out); err != nil {
		return total{}, err
	}
	sent, err := readRows(c, t, rows, out)
	if err != nil || sent.Rows == 0 {
		return sent, err
	}
	if err := checkReferences(c, t, rows); err != nil {
		return sent, err
	}
	return sent, parentRows(c, t, rows, out.addParent)
}

// readRows sums the selected rows, and adds them to out unless that is nil.
func readRows(c *mydb.Session, t *catalog.Table, rows Selection, out *batcher) (read total, err error) {
	columns := t.Copied()
	query := "SELECT " + mydb.JoinEach(columns, ", ", func(c *catalog.Column) string { return c.Read("") }) +
		mydb.JoinEach(t.JSONColumns(), "", func(c *catalog.Column) string { return ", " + t.MemberTypes(c) })
	values, dest := mydb.RawRow(len(columns) + len(t.JSONColumns()))
	// Equal rows of different tables must sum differently. An odd factor loses no bit.
	factor := xxhash.Sum64String(t.Name) | 1
	var r row
	err = c.Stream(query+" FROM "+rows.Of(t), dest, func() error {
		if err := r.encode(t, columns, values); err != nil {
			return err
		}
		hash := xxhash.Sum64(r.tuple)
		for _, arg := range r.args {
			hash = hash*factor + xxhash.Sum64(arg)
		}
		hash *= factor
		read.Rows, read.Sum = read.Rows+1, read.Sum+hash
		if out == nil {
			return nil
		}
		return out.insert(t, r.tuple, r.args, hash)
	})
	return read, err
}

// A row is a tuple of literals. A long value is an argument instead, since
// escaping could double it, and take it past the target's max_allowed_packet.
type row struct {
	tuple []byte
	args  [][]byte
}

// encode takes the columns' values, and after them the types of those that are JSON.
func (r *row) encode(t *catalog.Table, columns []*catalog.Column, values []sql.RawBytes) (err error) {
	const long = 256 << 10
	r.tuple, r.args = append(r.tuple[:0], '('), r.args[:0]
	dst, types := r.tuple, values[len(columns):]
	for i, column := range columns {
		switch document := len(types) > 0 && column.Family() == catalog.BinaryJSON; {
		case len(values[i]) > long && column.IsBytes():
			dst, r.args = append(dst, "CAST(? AS BINARY)"...), append(r.args, values[i])
		case !document:
			dst = column.AppendLiteral(dst, values[i])
		case values[i] == nil:
			dst, types = append(dst, "NULL"...), types[1:]
		case bytes.IndexByte(types[0], catalog.TypedMember) >= 0:
			return sqlschema.Refusal(t.TypedJSONProblem())
		default:
			if dst, err = catalog.AppendJSON(dst, values[i], types[0]); err != nil {
				return fmt.Errorf("%w: table %s: %w", sqlschema.ErrSchema, t, err)
			}
			types = types[1:]
		}
		dst = append(dst, ',')
	}
	dst[len(dst)-1] = ')'
	r.tuple = dst
	return nil
}
