package pgdriver

import (
	"cmp"
	"database/sql/driver"
	"errors"
	"io"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sharding/sharding/adapters/postgres/internal/guard"
)

// guardedRows name a trigger's refusal, which follows the rows of RETURNING.
type guardedRows struct {
	*stdlib.Rows
	profile *guard.Profile
}

func (r guardedRows) Next(dest []driver.Value) error { return r.profile.Name(r.Rows.Next(dest)) }

func (r guardedRows) Close() error { return r.profile.Name(r.Rows.Close()) }

// enclosedRows end their transaction as soon as they are over.
type enclosedRows struct {
	guardedRows
	end func(error) error
}

func (r enclosedRows) Next(dest []driver.Value) error {
	err := r.guardedRows.Next(dest)
	if errors.Is(err, io.EOF) {
		return cmp.Or(r.Close(), err)
	}
	return err
}

func (r enclosedRows) Close() error { return r.end(r.guardedRows.Close()) }
