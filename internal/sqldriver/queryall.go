package sqldriver

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sharding/sharding/migrate"
)

// allRows are the rows of one node after another, each read in a snapshot of its own.
type allRows struct {
	*rows // of the node that is being read
	conn  conn
	open  func() (bool, error) // the next node's
}

func (c *Connector) queryAll(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	all, s := &allRows{conn: conn{cluster: c}}, &sweep{cluster: c}
	all.open = func() (bool, error) {
		return s.next(ctx, func(to destination) error {
			tx, err := all.conn.BeginTx(to.in(readOnly(ctx)), driver.TxOptions{})
			if err != nil {
				return err
			}
			source, err := all.conn.tx.QueryContext(ctx, query, args)
			if err != nil {
				_ = tx.Rollback() // the query's error says more
				return err
			}
			all.rows = newRows(source, nil, nil)
			return nil
		})
	}
	if _, err := all.open(); err != nil {
		return nil, err
	}
	return all, nil
}

func (a *allRows) Next(dest []driver.Value) error {
	for {
		if err := a.rows.Next(dest); !errors.Is(err, io.EOF) {
			return err
		}
		columns := a.Columns()
		if err := a.Close(); err != nil {
			return err
		}
		switch more, err := a.open(); {
		case err != nil:
			return err
		case !more:
			return io.EOF
		case !slices.Equal(columns, a.Columns()):
			return fmt.Errorf("%w: one node gave the columns %q, and the next %q", migrate.ErrSchemaChanged, columns, a.Columns())
		}
	}
}

func (a *allRows) Close() error {
	if a.conn.tx == nil {
		return nil
	}
	if err := a.rows.Close(); err != nil {
		_ = a.conn.tx.Rollback() // the query's error says more
		return err
	}
	return a.conn.tx.Commit() // which may refuse the tables that were read
}

func (*allRows) HasNextResultSet() bool { return false }
