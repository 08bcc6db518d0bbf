package mydriver

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/guard"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A session is one of OpenDB's connections.
type session struct {
	DriverConn
	several, interpolates bool // the DSN's multiStatements and interpolateParams
	mariaDB               bool
	forms                 catalog.KeyForms
	admitted              bool // and not known to have ended
}

func (l *session) readSettings(ctx context.Context) error {
	answer, err := Text(ctx, l.DriverConn, `SELECT concat_ws(' ', max(format), @@autocommit + 0, version() LIKE '%MariaDB%', (`+catalog.SelectKeyForms+`)) FROM sharding_store`)
	if err != nil {
		return mydb.Wrap(err)
	}
	found, rest, _ := strings.Cut(answer, " ")
	if found != fmt.Sprint(mydb.Format) {
		return fmt.Errorf("%w: the fence tables do not have format %d", sqlschema.ErrFormat, mydb.Format)
	}
	autocommit, rest, _ := strings.Cut(rest, " ")
	if autocommit != "1" { // the first call would see the database as it is now, however late it came
		return fmt.Errorf("%w: autocommit is off; connect with autocommit=1", sqlschema.ErrSettings)
	}
	flag, forms, _ := strings.Cut(rest, " ")
	l.mariaDB, l.forms = flag == "1", catalog.ParseKeyForms(forms)
	return nil
}

func (l *session) IsValid() bool { return !l.admitted && l.DriverConn.IsValid() }

func (l *session) Describe(ctx context.Context, query string) (int, error) {
	statement, err := l.PrepareContext(ctx, query)
	if err != nil {
		return 0, err
	}
	return statement.NumInput(), statement.Close()
}

func (l *session) Exec(ctx context.Context, a sqldriver.Admission, query string, args []driver.NamedValue) (driver.Result, error) {
	result, err := sendAlone(ctx, l, a, query, args, executor(query))
	if err == nil {
		err = l.end(ctx, guard.CommitSingle)
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (l *session) Query(ctx context.Context, a sqldriver.Admission, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := sendAlone(ctx, l, a, query, args, fetch)
	if err != nil {
		return nil, err
	}
	rows.finish = func(failure error) error {
		if failure != nil {
			return l.abandon(ctx, a, failure)
		}
		return l.end(ctx, guard.CommitSingle)
	}
	return rows, nil
}

// sendAlone admits and sends one statement, and leaves its transaction open if it succeeds.
func sendAlone[R any](ctx context.Context, l *session, a sqldriver.Admission, query string, args []driver.NamedValue, how sender[R]) (result R, err error) {
	if err := l.check(a); err != nil {
		return result, err
	}
	if args, err = convert(l, args); err != nil {
		return result, err
	}
	if l.several && !how.alone && (l.interpolates || len(args) == 0) && strings.Trim(query, "; \t\r\n") != "" {
		l.admitted = true
		result, err = how.direct(ctx, l, guard.Admit(a, 0, false)+";"+query, args)
		switch {
		case err == nil:
			return result, nil
		case errors.Is(err, driver.ErrSkip): // nothing was sent
		case errors.Is(err, driver.ErrBadConn):
			return result, err
		case guard.Refused(err) || mydb.SQLState(err) == mydb.ReadOnly:
			l.admitted = false
			return result, guard.AdmissionError(err, a.Keyspace)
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

func (l *session) check(a sqldriver.Admission) error {
	if len(a.Slots) > 0 {
		return l.forms.Check(a.Keys...)
	}
	return l.forms.Check(a.Key)
}

func (l *session) admit(ctx context.Context, a sqldriver.Admission, level int, readOnly bool) error {
	_, err := l.ExecContext(ctx, guard.Admit(a, level, readOnly), nil)
	switch l.admitted = !guard.Refused(err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case mydb.Disconnected(err):
		return driver.ErrBadConn
	}
	return guard.AdmissionError(err, a.Keyspace)
}

func (l *session) end(ctx context.Context, statement string) error {
	_, err := l.ExecContext(ctx, statement, nil)
	l.admitted = err != nil
	return broken(ctx, err)
}

// abandon rolls back after a statement has failed, and returns that failure.
func (l *session) abandon(ctx context.Context, a sqldriver.Admission, failure error) error {
	_ = l.end(ctx, guard.Rollback) // the link is closed if this fails
	return broken(ctx, guard.StatementError(failure, a.Key))
}

// broken keeps only the text of a connection's failure, lest the statement be sent again.
func broken(ctx context.Context, err error) error {
	switch {
	case !mydb.Disconnected(err):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fmt.Errorf("%w: %s", migrate.ErrUnreachable, err.Error())
}

var levels = map[sql.IsolationLevel]int{
	sql.LevelDefault: 0, sql.LevelReadUncommitted: 1, sql.LevelReadCommitted: 2, sql.LevelRepeatableRead: 3, sql.LevelSerializable: 4,
}

func (l *session) Begin(ctx context.Context, a sqldriver.Admission, opts driver.TxOptions) (sqldriver.Tx, error) {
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
		served, err := Text(ctx, l.DriverConn, guard.CountServed(a))
		if err == nil {
			err = guard.CheckServed(served, a.Slots)
		}
		if err != nil {
			return nil, l.abandon(ctx, a, err)
		}
	}
	return &transaction{link: l, key: a.Key}, nil
}

// Position needs GTIDs. Without them every read goes to the primary.
func (l *session) Position(ctx context.Context) (string, error) {
	query := "SELECT if(@@gtid_mode = 'ON', @@global.gtid_executed, '')"
	if l.mariaDB {
		query = "SELECT @@gtid_binlog_pos"
	}
	position, err := Text(ctx, l.DriverConn, query)
	if err == nil && position == "" {
		err = fmt.Errorf("%w: the server logs no GTIDs, so a standby's staleness is unknown", sqlschema.ErrSettings)
	}
	return position, err
}

func (l *session) Reached(ctx context.Context, position string) (bool, error) {
	query := "SELECT concat(gtid_subset(_ascii %s, @@global.gtid_executed))"
	if l.mariaDB {
		query = "SELECT concat(master_gtid_wait(_ascii %s, 0) = 0)"
	}
	reached, err := Text(ctx, l.DriverConn, fmt.Sprintf(query, mydb.HexLiteral(position)))
	return reached == "1", err
}

type transaction struct {
	link *session
	key  string
	lost error // the deadlock that rolled it back
}

func (tx *transaction) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return within(ctx, tx, query, args, executor(query))
}

func (tx *transaction) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := within(ctx, tx, query, args, fetch)
	if err != nil {
		return nil, err
	}
	rows.finish = func(failure error) error { return tx.note(ctx, failure) }
	return rows, nil
}

func within[R any](ctx context.Context, tx *transaction, query string, args []driver.NamedValue, how sender[R]) (result R, err error) {
	if tx.lost != nil {
		return result, tx.lost
	}
	if args, err = convert(tx.link, args); err != nil {
		return result, err
	}
	result, err = how.send(ctx, tx.link, query, args)
	return result, tx.note(ctx, err)
}

func (tx *transaction) note(ctx context.Context, err error) error {
	if mydb.HasNumber(err, mydb.Deadlock) {
		tx.lost = err
	}
	return broken(ctx, guard.StatementError(err, tx.key))
}

func (tx *transaction) Commit() error {
	if tx.lost != nil {
		_ = tx.Rollback()
		return tx.lost
	}
	return tx.link.end(context.Background(), guard.Commit)
}

func (tx *transaction) Rollback() error { return tx.link.end(context.Background(), guard.Rollback) }
