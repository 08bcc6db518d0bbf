package sqldriver

import (
	"cmp"
	"database/sql/driver"
	"io"
	"reflect"
	"slices"
)

// slotColumn is the column that an upgraded cluster's sharded tables have until they are adopted.
const slotColumn = "sharding_slot"

// rows are a node's rows without the slot column. Where the source says nothing
// of a column's type, they answer as database/sql would.
type rows struct {
	source driver.Rows
	conn   *conn // takes the session back; nil in a transaction
	busy   *session
	closed func() error // in a transaction, what follows the statement

	names []string
	shown []int          // the source's index of each column; nil if none is hidden
	whole []driver.Value // a row with its hidden columns
}

func newRows(source driver.Rows, c *conn, busy *session) *rows {
	r := &rows{source: source, conn: c, busy: busy}
	r.findColumns()
	return r
}

func (r *rows) findColumns() {
	all := r.source.Columns()
	r.names, r.shown = all, nil
	if len(all) == 1 || !slices.Contains(all, slotColumn) { // on its own it was asked for by name
		return
	}
	r.names, r.shown, r.whole = make([]string, 0, len(all)), make([]int, 0, len(all)), make([]driver.Value, len(all))
	for i, name := range all {
		if name != slotColumn {
			r.names, r.shown = append(r.names, name), append(r.shown, i)
		}
	}
}

func (r *rows) index(column int) int {
	if r.shown == nil {
		return column
	}
	return r.shown[column]
}

func (r *rows) Columns() []string { return r.names }

func (r *rows) Next(dest []driver.Value) error {
	if r.shown == nil {
		return r.source.Next(dest)
	}
	if err := r.source.Next(r.whole); err != nil {
		return err
	}
	for i, from := range r.shown {
		dest[i] = r.whole[from]
	}
	return nil
}

func (r *rows) Close() error {
	err := r.source.Close()
	if r.busy != nil {
		r.conn.takeBack(r.busy)
		r.busy = nil
	}
	if closed := r.closed; closed != nil {
		r.closed, err = nil, cmp.Or(err, closed())
	}
	return err
}

func (r *rows) HasNextResultSet() bool {
	source, ok := r.source.(driver.RowsNextResultSet)
	return ok && source.HasNextResultSet()
}

func (r *rows) NextResultSet() error {
	source, ok := r.source.(driver.RowsNextResultSet)
	if !ok {
		return io.EOF
	}
	err := source.NextResultSet()
	if err == nil {
		r.findColumns()
	}
	return err
}

func (r *rows) ColumnTypeScanType(column int) reflect.Type {
	if source, ok := r.source.(driver.RowsColumnTypeScanType); ok {
		return source.ColumnTypeScanType(r.index(column))
	}
	return reflect.TypeFor[any]()
}

func (r *rows) ColumnTypeDatabaseTypeName(column int) string {
	if source, ok := r.source.(driver.RowsColumnTypeDatabaseTypeName); ok {
		return source.ColumnTypeDatabaseTypeName(r.index(column))
	}
	return ""
}

func (r *rows) ColumnTypeLength(column int) (length int64, ok bool) {
	if source, ok := r.source.(driver.RowsColumnTypeLength); ok {
		return source.ColumnTypeLength(r.index(column))
	}
	return 0, false
}

func (r *rows) ColumnTypeNullable(column int) (nullable, ok bool) {
	if source, ok := r.source.(driver.RowsColumnTypeNullable); ok {
		return source.ColumnTypeNullable(r.index(column))
	}
	return false, false
}

func (r *rows) ColumnTypePrecisionScale(column int) (precision, scale int64, ok bool) {
	if source, ok := r.source.(driver.RowsColumnTypePrecisionScale); ok {
		return source.ColumnTypePrecisionScale(r.index(column))
	}
	return 0, 0, false
}

// heldRows are rows that are in memory.
type heldRows struct {
	columns []string
	left    [][]driver.Value
}

func (h *heldRows) Columns() []string { return h.columns }
func (*heldRows) Close() error        { return nil }

func (h *heldRows) Next(dest []driver.Value) error {
	if len(h.left) == 0 {
		return io.EOF
	}
	copy(dest, h.left[0])
	h.left = h.left[1:]
	return nil
}
