package sqldriver

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
)

type transaction struct {
	Tx
	ctx      context.Context // that began it
	conn     *conn
	admitted destination
	claimed  bool  // it has written values that are unique across nodes
	doomed   error // why it could not claim one
}

func (t *transaction) accept(r Request) error {
	if a := t.admitted.admission; r.Key != "" && r.Key != a.Key && len(a.Slots) == 0 {
		return fmt.Errorf("%w: %q is not %q", ErrOtherKey, r.Key, a.Key)
	}
	return t.doomed
}

func (t *transaction) exec(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	result, err := t.ExecContext(ctx, query, args)
	if err != nil {
		return nil, err
	}
	return result, t.claim(ctx)
}

func (t *transaction) query(ctx context.Context, query string, args []driver.NamedValue) (*rows, error) {
	source, err := t.QueryContext(ctx, query, args)
	if err != nil {
		return nil, err
	}
	r := newRows(source, nil, nil)
	r.closed = func() error { return t.claim(ctx) }
	return r, nil
}

func (t *transaction) Commit() error {
	defer t.end()
	err := t.doomed
	for err == nil {
		if err = t.Tx.Commit(); !errors.Is(err, ErrUnclaimed) {
			return err
		}
		err = t.claim(t.ctx)
	}
	_ = t.Tx.Rollback() // if that fails, the session is closed
	return err
}

func (t *transaction) Rollback() error {
	defer t.end()
	return t.Tx.Rollback()
}

func (t *transaction) end() {
	t.conn.tx = nil
	t.conn.finish()
}
