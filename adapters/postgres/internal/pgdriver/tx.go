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

var errCommitAsSQL = fmt.Errorf("postgres: %w SQL: its COMMIT would come before the guard's last checks; use BeginTx and Commit", migrate.ErrInvalid)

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
		err := s.check(ctx, a, true)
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
	s.wire.written, s.wire.finished = nil, 0
	return &sqlTx{ctx, s, a}, nil
}

func (s *session) open(ctx context.Context, a sqldriver.Admission, level string, readOnly bool) (err error) {
	if forAll(a) {
		s.audit, err = s.profile.BeginAll(ctx, s.pgx, a.Scope())
		return err
	}
	if len(a.Slots) > 0 {
		s.audit, err = s.profile.BeginView(ctx, s.pgx, a.Scope())
		return err
	}
	opening := pgx.Batch{QueuedQueries: []*pgx.QueuedQuery{{SQL: `BEGIN` + level}, s.admit(a, guard.Claiming)}}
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
	admission sqldriver.Admission
}

func forAll(a sqldriver.Admission) bool { return len(a.Slots) > 0 && !a.Snapshot }

func (tx *sqlTx) Keys(ctx context.Context, yield func(key string)) error {
	tx.audit = guard.Audit{} // each key is placed, whatever the policies show
	return guard.EachKey(ctx, tx.pgx, tx.admission.Scope(), yield)
}

func (tx *sqlTx) send(ctx context.Context, query string, send func() error) error {
	if tx.idle() {
		return errEndAsSQL
	}
	refuse := tx.profile.Refuse
	if forAll(tx.admission) {
		refuse = guard.RefuseForAll
	}
	if err := cmp.Or(new(guard.EndDetector).Read(query), refuse(query)); err != nil {
		return err
	}
	if (tx.profile.Claims || tx.audit.Needed()) && guard.Commits(query) {
		return errCommitAsSQL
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
	return tx.send(tx.ctx, "", func() error {
		if err := tx.requireClaimed(); err != nil {
			return err
		}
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
