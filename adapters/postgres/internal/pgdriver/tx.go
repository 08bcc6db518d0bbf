package pgdriver

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
)

var errEndAsSQL = fmt.Errorf("postgres: the transaction was ended as SQL, and its guard with it: %w", pgx.ErrTxClosed)

var isolationLevels = map[sql.IsolationLevel]string{
	sql.LevelDefault:         ``,
	sql.LevelReadUncommitted: ` ISOLATION LEVEL READ UNCOMMITTED`,
	sql.LevelReadCommitted:   ` ISOLATION LEVEL READ COMMITTED`,
	sql.LevelRepeatableRead:  ` ISOLATION LEVEL REPEATABLE READ`,
	sql.LevelSnapshot:        ` ISOLATION LEVEL REPEATABLE READ`,
	sql.LevelSerializable:    ` ISOLATION LEVEL SERIALIZABLE`,
}

func (s *session) Begin(ctx context.Context, a sqldriver.Admission, opts driver.TxOptions) (sqldriver.Tx, error) {
	level, ok := isolationLevels[sql.IsolationLevel(opts.Isolation)]
	if !ok {
		return nil, fmt.Errorf("unsupported isolation: %v", opts.Isolation)
	}
	if err := s.check(a); err != nil {
		return nil, err
	}
	var opening pgx.Batch
	v := guard.NewReadAudit(a.Slots, a.Keys, false)
	switch {
	case len(a.Slots) > 0:
		opening.QueuedQueries = append([]*pgx.QueuedQuery{{SQL: pgdb.BeginSnapshot}, guard.AdmitSnapshot(a.Keyspace, a.Slots)}, v.Opening()...)
	case a.Snapshot:
		opening.QueuedQueries = []*pgx.QueuedQuery{{SQL: pgdb.BeginSnapshot}, guard.AdmitSnapshot(a.Keyspace, []int{a.Slot})}
	default:
		opening.QueuedQueries = []*pgx.QueuedQuery{{SQL: `BEGIN` + level}, guard.Admit(a.Call)}
		if opts.ReadOnly { // only now, because admission may have to lock a row
			opening.Queue(`SET TRANSACTION READ ONLY`)
		}
	}
	err := s.pgx.SendBatch(ctx, &opening).Close()
	if err == nil {
		return &sqlTx{ctx, s, v}, nil
	}
	if !s.pgx.IsClosed() && !s.idle() {
		_, _ = s.pgx.Exec(ctx, `ROLLBACK`) // if this fails, the session is not valid
	}
	if s.pgx.IsClosed() && ctx.Err() == nil {
		return nil, driver.ErrBadConn // nothing of the application's was sent
	}
	return nil, pgdb.Wrap(err)
}

// An sqlTx ends under the context that began it, as pgx's own does.
type sqlTx struct {
	ctx context.Context
	*session
	view *guard.ReadAudit
}

func (tx *sqlTx) send(ctx context.Context, query string, send func() error) error {
	if tx.idle() {
		return errEndAsSQL
	}
	if err := new(guard.EndDetector).Read(query); err != nil {
		return err
	}
	tx.view.Note(query, nil)
	err := send()
	if err != nil && tx.pgx.IsClosed() && ctx.Err() == nil {
		if errors.Is(err, driver.ErrBadConn) {
			err = pgconn.ErrConnClosed
		}
		return fmt.Errorf("%w: %w", migrate.ErrUnreachable, err)
	}
	return nameWrongSlot(err)
}

func (tx *sqlTx) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	err = tx.send(ctx, query, func() (err error) {
		result, err = tx.session.ExecContext(ctx, query, args)
		return err
	})
	return result, err
}

func (tx *sqlTx) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (rows driver.Rows, err error) {
	err = tx.send(ctx, query, func() (err error) {
		rows, err = tx.session.QueryContext(ctx, query, args)
		return err
	})
	if err != nil {
		return nil, err
	}
	return guardedRows{rows.(*stdlib.Rows)}, nil
}

func (tx *sqlTx) Commit() error {
	return tx.send(tx.ctx, `COMMIT`, func() error {
		if tx.view.Needed() {
			if err := tx.view.Run(tx.ctx, tx.pgx); err != nil {
				_ = tx.Rollback() // if this fails, the session is not valid
				return err
			}
		}
		tag, err := tx.pgx.Exec(tx.ctx, `COMMIT`)
		if err == nil && tag.String() == "ROLLBACK" {
			return pgx.ErrTxCommitRollback
		}
		return err
	})
}

func (tx *sqlTx) Rollback() error {
	_, err := tx.pgx.Exec(tx.ctx, `ROLLBACK`)
	return err
}
