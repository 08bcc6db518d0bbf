package sqldriver

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
)

// ErrByKeys is how a session refuses to change the rows of many slots at once: the node is in a move,
// has other rows, or the statement gives a row a key or a claimed value. It is then run for each key.
var ErrByKeys = errors.New("shardsql: the statement must be run for one key at a time")

// execAll counts in total, since database/sql drops the result that comes with an error.
func (c *Connector) execAll(ctx context.Context, total *atomic.Int64, query string, args []driver.NamedValue) error {
	ctx = WithRequest(ctx, Request{})
	add := func(result driver.Result, err error) error {
		if err == nil {
			rows, _ := result.RowsAffected() // a statement with no count changed none
			total.Add(rows)
		}
		return err
	}
	for s := (&sweep{cluster: c}); ; {
		var keys []string
		more, err := s.next(ctx, func(to destination) error {
			once := conn{cluster: c}
			var result driver.Result
			err := once.inTransaction(to.in(ctx), func() (err error) {
				result, err = once.tx.exec(ctx, query, args)
				return err
			})
			if !errors.Is(err, ErrByKeys) {
				return add(result, err)
			}
			return once.inTransaction(to.in(readOnly(ctx)), func() error {
				keys = nil
				return once.tx.Keys(ctx, func(key string) { keys = append(keys, key) })
			})
		})
		if err == nil {
			err = c.forEach(ctx, keys, func(ctx context.Context, once *conn) error { return add(once.ExecContext(ctx, query, args)) })
		}
		if err != nil || !more {
			return err
		}
	}
}

// forEach follows each key to wherever it has moved.
func (c *Connector) forEach(ctx context.Context, keys []string, run func(context.Context, *conn) error) error {
	var group errgroup.Group // with no context, so that a failure leaves no other statement in doubt
	var failed atomic.Bool
	group.SetLimit(4)
	for i := 0; i < len(keys) && !failed.Load(); i++ {
		group.Go(func() error {
			err := run(WithRequest(ctx, Request{Key: keys[i]}), &conn{cluster: c})
			if errors.Is(err, sharding.ErrInvalidKey) { // it is another table's, and this one can have no row of it
				return nil
			}
			failed.CompareAndSwap(false, err != nil)
			return err
		})
	}
	return group.Wait()
}
