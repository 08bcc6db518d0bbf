package pgdriver

import (
	"cmp"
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
	err := s.renewing(ctx, a, func() error {
		err := s.check(ctx, a)
		if err == nil {
			err = s.open(ctx, a, level, opts.ReadOnly)
		}
		if err != nil && !s.pgx.IsClosed() && !s.idle() {
			_, _ = s.pgx.Exec(ctx, `ROLLBACK`) // if this fails, the session is not valid
		}
		return s.harmless(ctx, err) // nothing of the application's was sent
	})
	if err != nil {
		return nil, err
	}
	return &sqlTx{ctx, s}, nil
}

func (s *session) open(ctx context.Context, a sqldriver.Admission, level string, readOnly bool) (err error) {
	if len(a.Slots) > 0 {
		s.audit, err = s.profile.BeginView(ctx, s.pgx, a.Scope())
		return err
	}
	opening := pgx.Batch{QueuedQueries: []*pgx.QueuedQuery{{SQL: `BEGIN` + level}, s.profile.Admit(a.Call, a.Snapshot)}}
	if a.Snapshot {
		opening.QueuedQueries[0].SQL = pgdb.BeginSnapshot
	} else if readOnly { // only now, because admission may have to lock a row
		opening.Queue(`SET TRANSACTION READ ONLY`)
	}
	return pgdb.Wrap(s.pgx.SendBatch(ctx, &opening).Close())
}

// An sqlTx ends under the context that began it, as pgx's own does.
type sqlTx struct {
	ctx context.Context
	*session
}

func (tx *sqlTx) send(ctx context.Context, query string, send func() error) error {
	if tx.idle() {
		return errEndAsSQL
	}
	if err := cmp.Or(new(guard.EndDetector).Read(query), tx.profile.Refuse(query)); err != nil {
		return err
	}
	err := send()
	if err != nil && tx.pgx.IsClosed() && ctx.Err() == nil {
		if errors.Is(err, driver.ErrBadConn) {
			err = pgconn.ErrConnClosed
		}
		return fmt.Errorf("%w: %w", migrate.ErrUnreachable, err)
	}
	if err = tx.profile.Name(err); err != nil {
		return tx.audit.Run(ctx, tx.pgx, err)
	}
	return nil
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
	return guardedRows{rows.(*stdlib.Rows), tx.profile}, nil
}

func (tx *sqlTx) Commit() error {
	return tx.send(tx.ctx, `COMMIT`, func() error {
		if err := tx.audit.Run(tx.ctx, tx.pgx, nil); err != nil {
			_ = tx.Rollback() // if this fails, the session is not valid
			return err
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
