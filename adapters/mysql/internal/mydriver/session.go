package mydriver

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/guard"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// A session is one of OpenDB's connections.
type session struct {
	DriverConn
	several, interpolates bool // the DSN's multiStatements and interpolateParams
	guard                 guard.Session
}

func (s *session) IsValid() bool { return !s.guard.Open && s.DriverConn.IsValid() }

// Describe leaves the checking to the statement's use if the server finds fault only with the views.
func (s *session) Describe(ctx context.Context, query string) (int, error) {
	statement, err := s.PrepareContext(ctx, s.guard.Node.Localize(query))
	if mydb.HasNumber(err, mydb.UnknownIndex, mydb.NotPartitioned, mydb.InvalidView, mydb.NotUpdatable, mydb.NotInsertable, mydb.TableDenied) {
		return -1, nil
	} else if err = s.guard.Explain(ctx, err); errors.Is(err, shardsql.ErrNoKey) || errors.Is(err, shardsql.ErrConfined) { // those of the last call
		return -1, nil
	} else if err != nil {
		return 0, err
	}
	return statement.NumInput(), statement.Close()
}

func (s *session) Exec(ctx context.Context, a sqldriver.Admission, query string, args []driver.NamedValue) (driver.Result, error) {
	result, end, err := sendAlone(ctx, s, a, query, args, executor(query))
	if err == nil {
		err = s.end(ctx, end)
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (s *session) Query(ctx context.Context, a sqldriver.Admission, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, end, err := sendAlone(ctx, s, a, query, args, fetchAlone)
	if err != nil {
		return nil, err
	}
	rows.single = end == ""
	rows.finish = func(failure error) error {
		if failure != nil {
			return s.abandon(ctx, s.guard.Explain(ctx, failure))
		}
		return s.end(ctx, end)
	}
	return rows, nil
}

// sendAlone admits and sends one query. If that succeeds, it returns the
// statement that commits it, or "" if that was sent with the query.
func sendAlone[R any](ctx context.Context, s *session, a sqldriver.Admission, query string, args []driver.NamedValue, how sender[R]) (result R, end string, err error) {
	summary, err := guard.Summarize(query)
	if err == nil && a.Key == "" {
		err = s.guard.Node.CheckKeyless(query)
	}
	if err == nil {
		args, err = convert(s, args)
	}
	if err != nil {
		return result, "", err
	}
	if s.guard.Node.InsertsClaimed(query) && !a.Snapshot {
		return result, "", sqldriver.ErrNeedsTx
	}
	effect := summary.Effect
	if !how.fetches {
		effect = max(effect, sqltext.Rows)
	}
	try := func() error {
		return s.guard.WhileStale(ctx, func() (err error) {
			result, end, err = tryAlone(ctx, s, a, effect, query, args, how)
			return err
		})
	}
	// A SELECT may write through a function, and the commit that follows it would show in a syntax error.
	if err = try(); effect == sqltext.Reads && mydb.HasNumber(err, mydb.ReadOnlyTransaction, mydb.SyntaxError) && !s.guard.Open {
		effect = sqltext.Rows
		err = try()
	}
	for tries := 1; err != nil && effect <= sqltext.Rows && !s.guard.Open && tries < triesAfter(err); tries++ {
		err = try()
	}
	if err != nil && mydb.SQLState(err) == mydb.Unclaimed && guard.CanClaim(summary) && !s.guard.Open {
		err = sqldriver.ErrNeedsTx
	}
	return result, end, err
}

// triesAfter is how often in all to send a lone statement whose transaction was rolled back after such a failure.
func triesAfter(err error) int {
	switch {
	case mydb.SQLState(err) == mydb.IDsSpent: // the rollback has taken the next block
		return 2
	case mydb.HasNumber(err, mydb.DefinitionChanged, mydb.Deadlock): // it may have to give way to each statement of a migration
		return 100
	}
	return 1
}

func tryAlone[R any](ctx context.Context, s *session, a sqldriver.Admission, effect sqltext.Effect, query string, args []driver.NamedValue, how sender[R]) (result R, end string, err error) {
	lone, err := s.guard.Alone(ctx, a, effect)
	if err != nil {
		return result, "", unsent(ctx, err)
	}
	if query, err = s.guard.Vet(query); err != nil {
		return result, "", err
	}
	send := func(query string) (R, error) { return how.send(ctx, s, query, args) }
	err = driver.ErrSkip
	if bare := strings.TrimRight(query, "; \t\r\n"); s.several && !how.alone && effect != sqltext.Unknown && (s.interpolates || len(args) == 0) && bare != "" {
		all := lone.Begin + ";" + query
		if end = lone.End; lone.EndsAnyhow {
			all, end = lone.Begin+";"+bare+"\n;"+lone.End, ""
		}
		s.guard.Open = true
		if result, err = how.direct(ctx, s, all, args); err == nil || errors.Is(err, driver.ErrBadConn) {
			return result, end, err
		}
		if refusal := s.guard.Refusal(a, err); refusal != nil {
			return result, "", refusal
		}
		if mydb.ServerError(err).Number != 0 {
			result, err = guard.Mend(ctx, &s.guard, query, err, readmitting(ctx, s, a, lone, send))
		}
	}
	if errors.Is(err, driver.ErrSkip) { // nothing was sent
		if err := s.guard.Admit(ctx, a, lone.Begin); err != nil {
			return result, "", unsent(ctx, err)
		}
		result, err = guard.Send(ctx, &s.guard, query, send)
	}
	if err != nil {
		return result, "", s.abandon(ctx, err)
	}
	return result, lone.End, nil
}

// readmitting makes send begin anew, for a query that failed together with its admission.
// If it was the admission that failed, the session still has the last call's key.
func readmitting[R any](ctx context.Context, s *session, a sqldriver.Admission, lone guard.Lone, send func(string) (R, error)) func(string) (R, error) {
	return func(query string) (none R, _ error) {
		if err := s.guard.End(ctx, guard.Rollback); err != nil {
			return none, err
		}
		if err := s.guard.Admit(ctx, a, lone.Begin); err != nil {
			return none, err
		}
		return send(query)
	}
}

// unsent returns the error of an admission, after which a statement may be sent on another connection.
func unsent(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case mydb.Disconnected(err):
		return driver.ErrBadConn
	}
	return err
}

func (s *session) end(ctx context.Context, statement string) error {
	if s.guard.Open = false; statement == "" {
		return nil
	}
	return broken(ctx, s.guard.EndWith(ctx, statement))
}

// abandon rolls back after a statement has failed, and returns that failure.
func (s *session) abandon(ctx context.Context, failure error) error {
	_ = s.guard.End(ctx, guard.Rollback) // the session is closed if this fails
	return broken(ctx, failure)
}

// broken keeps only the text of a connection's failure, lest the statement be sent again.
func broken(ctx context.Context, err error) error {
	switch {
	case err == nil, !mydb.Disconnected(err):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fmt.Errorf("%w: %s", migrate.ErrUnreachable, err.Error())
}

var levels = map[sql.IsolationLevel]int{
	sql.LevelDefault: 0, sql.LevelReadUncommitted: 1, sql.LevelReadCommitted: 2, sql.LevelRepeatableRead: 3, sql.LevelSerializable: 4,
}

func (s *session) Begin(ctx context.Context, a sqldriver.Admission, opts driver.TxOptions) (sqldriver.Tx, error) {
	level, ok := levels[sql.IsolationLevel(opts.Isolation)]
	if !ok {
		return nil, fmt.Errorf("mysql: unsupported isolation level: %v", opts.Isolation)
	}
	if err := s.guard.Begin(ctx, a, guard.Options{Level: level, ReadOnly: opts.ReadOnly}); err != nil {
		return nil, unsent(ctx, err)
	}
	return &transaction{session: s}, nil
}

type transaction struct {
	session *session
	lost    error // why it cannot commit, such as the deadlock that rolled it back
	notes   guard.Notes
}

func (tx *transaction) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return within(ctx, tx, query, args, executor(query))
}

func (tx *transaction) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := within(ctx, tx, query, args, fetch)
	if err != nil {
		return nil, err
	}
	rows.finish = func(failure error) error { return tx.note(ctx, query, tx.session.guard.Explain(ctx, failure)) }
	return rows, nil
}

func within[R any](ctx context.Context, tx *transaction, query string, args []driver.NamedValue, how sender[R]) (result R, err error) {
	if tx.lost != nil {
		return result, tx.lost
	}
	if args, err = convert(tx.session, args); err != nil {
		return result, err
	}
	result, err = guard.SendNoting(ctx, &tx.session.guard, &tx.notes, query, func(query string) (R, error) { return how.send(ctx, tx.session, query, args) })
	return result, tx.note(ctx, query, err)
}

func (tx *transaction) note(ctx context.Context, query string, err error) error {
	if err != nil && (mydb.HasNumber(err, mydb.Deadlock) || !tx.notes.Discard(ctx, &tx.session.guard, query)) {
		tx.lost = err
	}
	return broken(ctx, err)
}

func (tx *transaction) Commit() error {
	if tx.lost != nil {
		_ = tx.Rollback()
		return tx.lost
	}
	return tx.end(guard.Commit)
}

func (tx *transaction) Rollback() error { return tx.end(guard.Rollback) }

func (tx *transaction) end(e guard.Ending) error {
	return broken(context.Background(), tx.session.guard.End(context.Background(), e))
}
