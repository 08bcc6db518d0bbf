package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/dialect"
)

// A link is one of OpenDB's connections.
type link struct {
	driverConn
	several, interpolates bool // the DSN's multiStatements and interpolateParams
	mariaDB               bool
	forms                 keyForms
	admitted              bool // and not known to have ended
}

var _ dialect.Replicated = (*link)(nil)

func (l *link) greet(ctx context.Context) error {
	answer, err := text(ctx, l.driverConn, `SELECT concat_ws(' ', max(format), @@autocommit + 0, version() LIKE '%MariaDB%', (`+selectKeyForms+`)) FROM sharding_store`)
	if err != nil {
		return wrap(err)
	}
	found, rest, _ := strings.Cut(answer, " ")
	if found != fmt.Sprint(format) {
		return fmt.Errorf("%w: the fence tables do not have format %d", ErrFormat, format)
	}
	autocommit, rest, _ := strings.Cut(rest, " ")
	if autocommit != "1" { // the first call would see the database as it is now, however late it came
		return fmt.Errorf("%w: autocommit is off; connect with autocommit=1", ErrSettings)
	}
	flag, forms, _ := strings.Cut(rest, " ")
	l.mariaDB, l.forms = flag == "1", parseKeyForms(forms)
	return nil
}

func (l *link) IsValid() bool { return !l.admitted && l.driverConn.IsValid() }

func (l *link) Describe(ctx context.Context, query string) (int, error) {
	statement, err := l.PrepareContext(ctx, query)
	if err != nil {
		return 0, err
	}
	return statement.NumInput(), statement.Close()
}

func (l *link) Exec(ctx context.Context, a dialect.Admission, query string, args []driver.NamedValue) (driver.Result, error) {
	result, err := lone(ctx, l, a, query, args, executor(query))
	if err == nil {
		err = l.end(ctx, commitLone)
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (l *link) Query(ctx context.Context, a dialect.Admission, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := lone(ctx, l, a, query, args, fetch)
	if err != nil {
		return nil, err
	}
	rows.finish = func(failure error) error {
		if failure != nil {
			return l.abandon(ctx, a, failure)
		}
		return l.end(ctx, commitLone)
	}
	return rows, nil
}

// lone admits and sends one statement, and leaves its transaction open if it succeeds.
func lone[R any](ctx context.Context, l *link, a dialect.Admission, query string, args []driver.NamedValue, how sender[R]) (result R, err error) {
	if err := l.check(a); err != nil {
		return result, err
	}
	if args, err = convert(l, args); err != nil {
		return result, err
	}
	if l.several && !how.alone && (l.interpolates || len(args) == 0) && strings.Trim(query, "; \t\r\n") != "" {
		l.admitted = true
		result, err = how.direct(ctx, l, admit(a, 0, false)+";"+query, args)
		switch {
		case err == nil:
			return result, nil
		case errors.Is(err, driver.ErrSkip): // nothing was sent
		case errors.Is(err, driver.ErrBadConn):
			return result, err
		case refused(err) || sqlState(err) == readOnly:
			l.admitted = false
			return result, admissionError(err, a.Keyspace)
		default:
			return result, l.abandon(ctx, a, err)
		}
	}
	if err := l.admit(ctx, a, 0, false); err != nil {
		return result, err
	}
	if result, err = how.send(ctx, l, query, args); err != nil {
		return result, l.abandon(ctx, a, err)
	}
	return result, nil
}

func (l *link) check(a dialect.Admission) error {
	if len(a.Slots) > 0 {
		return l.forms.check(a.Keys...)
	}
	return l.forms.check(a.Key)
}

func (l *link) admit(ctx context.Context, a dialect.Admission, level int, readOnly bool) error {
	_, err := l.ExecContext(ctx, admit(a, level, readOnly), nil)
	switch l.admitted = !refused(err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case disconnected(err):
		return driver.ErrBadConn
	}
	return admissionError(err, a.Keyspace)
}

func (l *link) end(ctx context.Context, statement string) error {
	_, err := l.ExecContext(ctx, statement, nil)
	l.admitted = err != nil
	return broken(ctx, err)
}

// abandon rolls back after a statement has failed, and returns that failure.
func (l *link) abandon(ctx context.Context, a dialect.Admission, failure error) error {
	_ = l.end(ctx, rollback) // the link is closed if this fails
	return broken(ctx, statementError(failure, a.Key))
}

// broken keeps only the text of a connection's failure, lest the statement be sent again.
func broken(ctx context.Context, err error) error {
	switch {
	case !disconnected(err):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fmt.Errorf("%w: %s", migrate.ErrUnreachable, err.Error())
}

var levels = map[sql.IsolationLevel]int{
	sql.LevelDefault: 0, sql.LevelReadUncommitted: 1, sql.LevelReadCommitted: 2, sql.LevelRepeatableRead: 3, sql.LevelSerializable: 4,
}

func (l *link) Begin(ctx context.Context, a dialect.Admission, opts driver.TxOptions) (dialect.Tx, error) {
	level, ok := levels[sql.IsolationLevel(opts.Isolation)]
	if !ok {
		return nil, fmt.Errorf("mysql: unsupported isolation level: %v", opts.Isolation)
	}
	if err := l.check(a); err != nil {
		return nil, err
	}
	if err := l.admit(ctx, a, level, opts.ReadOnly); err != nil {
		return nil, err
	}
	if len(a.Slots) > 0 {
		served, err := text(ctx, l.driverConn, countServed(a))
		if err == nil {
			err = checkServed(served, a.Slots)
		}
		if err != nil {
			return nil, l.abandon(ctx, a, err)
		}
	}
	return &linkTx{link: l, key: a.Key}, nil
}

// Position needs GTIDs. Without them every read goes to the primary.
func (l *link) Position(ctx context.Context) (string, error) {
	query := "SELECT if(@@gtid_mode = 'ON', @@global.gtid_executed, '')"
	if l.mariaDB {
		query = "SELECT @@gtid_binlog_pos"
	}
	position, err := text(ctx, l.driverConn, query)
	if err == nil && position == "" {
		err = fmt.Errorf("%w: the server logs no GTIDs, so a standby's staleness is unknown", ErrSettings)
	}
	return position, err
}

func (l *link) Reached(ctx context.Context, position string) (bool, error) {
	query := "SELECT concat(gtid_subset(_ascii %s, @@global.gtid_executed))"
	if l.mariaDB {
		query = "SELECT concat(master_gtid_wait(_ascii %s, 0) = 0)"
	}
	reached, err := text(ctx, l.driverConn, fmt.Sprintf(query, hexLiteral(position)))
	return reached == "1", err
}

type linkTx struct {
	link *link
	key  string
	lost error // the deadlock that rolled it back
}

func (tx *linkTx) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return within(ctx, tx, query, args, executor(query))
}

func (tx *linkTx) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := within(ctx, tx, query, args, fetch)
	if err != nil {
		return nil, err
	}
	rows.finish = func(failure error) error { return tx.note(ctx, failure) }
	return rows, nil
}

func within[R any](ctx context.Context, tx *linkTx, query string, args []driver.NamedValue, how sender[R]) (result R, err error) {
	if tx.lost != nil {
		return result, tx.lost
	}
	if args, err = convert(tx.link, args); err != nil {
		return result, err
	}
	result, err = how.send(ctx, tx.link, query, args)
	return result, tx.note(ctx, err)
}

func (tx *linkTx) note(ctx context.Context, err error) error {
	if hasNumber(err, deadlock) {
		tx.lost = err
	}
	return broken(ctx, statementError(err, tx.key))
}

func (tx *linkTx) Commit() error {
	if tx.lost != nil {
		_ = tx.Rollback()
		return tx.lost
	}
	return tx.link.end(context.Background(), commit)
}

func (tx *linkTx) Rollback() error { return tx.link.end(context.Background(), rollback) }
