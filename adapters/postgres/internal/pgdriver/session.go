// Package pgdriver is the connection behind OpenDB: pgx's own, with each statement's admission ahead of it.
package pgdriver

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
)

var errBeginAsSQL = errors.New("postgres: a transaction was begun as SQL, and has been rolled back; use BeginTx")

// Dialect connects with the options of pgx's own driver.
type Dialect struct{ Options []stdlib.OptionOpenDB }

// Server implements [sqldriver.Dialect].
func (Dialect) Server(dsn string) (string, error) {
	config, err := pgdb.ParseDSN(dsn)
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(config.ConnConfig.Host, strconv.Itoa(int(config.ConnConfig.Port))), nil
}

// Connect implements [sqldriver.Dialect].
func (d Dialect) Connect(ctx context.Context, dsn string) (sqldriver.Session, error) {
	parsed, err := pgdb.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	config, w := parsed.ConnConfig, &wire{names: map[string]string{}}
	config.BuildFrontend = w.frontend
	opened, err := stdlib.GetConnector(*config, d.Options...).Connect(ctx)
	if err != nil {
		return nil, pgdb.Wrap(err)
	}
	s := &session{Conn: opened.(*stdlib.Conn), wire: w, lookups: map[string]*lookup{}}
	s.pgx = s.Conn.Conn()
	if s.pgx.Config().DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		w.prepared = map[string]bool{}
	}
	if w.in == nil {
		err = fmt.Errorf("%w config: an option replaced BuildFrontend, which the guard needs", migrate.ErrInvalid)
	} else {
		// Durability is for the mover to insist on: it is the one who relies on a fence.
		s.server, err = pgdb.ReadServer(ctx, s.pgx, true)
	}
	if err == nil {
		s.profile, err = guard.ReadProfile(ctx, s.pgx)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// A session is pgx's own database/sql connection, with admission.
type session struct {
	*stdlib.Conn
	pgx      *pgx.Conn
	wire     *wire
	server   *pgdb.Server
	profile  *guard.Profile
	audit    guard.Audit // of the statement or transaction that is under way
	load     guard.LoadSample
	lookups  map[string]*lookup
	retired  bool
	enclosed bool // the guard has begun a transaction for the statement, and must end it
	// Every transaction is a read-only snapshot if reader is true. That is decided once.
	reader, decided bool
}

func (s *session) idle() bool { return s.pgx.PgConn().TxStatus() == 'I' }

func (s *session) IsValid() bool { return !s.retired && !s.pgx.IsClosed() && s.idle() }

// check refuses what the server need not be asked about.
func (s *session) check(ctx context.Context, a sqldriver.Admission, transaction bool) (err error) {
	if s.server.Standby && !a.Standby {
		s.retired = true // it may yet be promoted
		return pgdb.ErrStandby
	}
	if len(a.Slots) > 0 {
		return nil
	}
	screen := func() (guard.Audit, error) {
		if keyless(a) {
			return s.profile.ScreenKeyless(a.Sole, transaction)
		}
		return s.profile.Screen(a.Call)
	}
	if s.audit, err = screen(); errors.Is(err, migrate.ErrWrongSlot) || errors.Is(err, sqldriver.ErrNoKey) { // other tables may have been declared since
		if err = s.refresh(ctx); err == nil {
			s.audit, err = screen()
		}
	}
	if err == nil && !s.server.Standby && !keyless(a) {
		s.load.Count(a.Key)
	}
	return err
}

func keyless(a sqldriver.Admission) bool {
	return a.Key == "" && a.Slot == a.Keyspace.Slot(migrate.GlobalKey)
}

func (s *session) admit(a sqldriver.Admission, traits guard.Traits) *pgx.QueuedQuery {
	if a.Snapshot {
		traits |= guard.Snapshot
	}
	if keyless(a) {
		traits |= guard.Keyless
	}
	return s.profile.Admit(a.Call, traits)
}

func (s *session) refresh(ctx context.Context) error {
	profile, err := guard.ReadProfile(ctx, s.pgx)
	if err == nil {
		s.profile = profile
	}
	return s.harmless(ctx, err)
}

// renewing calls try, and again if that was refused before it began because the tables
// have changed. The session's prepared statements may be stale too, so a new one is better.
func (s *session) renewing(ctx context.Context, a sqldriver.Admission, try func() error) error {
	err := try()
	switch {
	case pgdb.SQLState(err) != pgdb.Outdated || !errors.Is(err, migrate.ErrFenced):
		return err
	case !a.Kept:
		return driver.ErrBadConn
	}
	if err := s.refresh(ctx); err != nil {
		return err
	}
	return try()
}

// ResetSession also hands the server a sample of recent keys, when one is due.
func (s *session) ResetSession(ctx context.Context) error {
	if report := s.load.Report(); report != nil {
		var batch pgx.Batch
		batch.Queue(`SET transaction_read_only = off`)
		batch.Queue(report.SQL, report.Arguments...)
		_ = s.pgx.SendBatch(ctx, &batch).Close() // a lost sample is no reason to fail a call
	}
	return s.Conn.ResetSession(ctx)
}

// These are SET TRANSACTION in the spelling that an implicit transaction takes
// without a warning. They last for that transaction alone.
var (
	oneSnapshot = &pgx.QueuedQuery{SQL: `SET transaction_isolation = 'repeatable read'`}
	readOnly    = &pgx.QueuedQuery{SQL: `SET transaction_read_only = on`}
)

// admitted calls send, which sends one statement, with the admission ahead of it. If the
// statement was prepared before its table changed, the server refuses to run it and pgx
// forgets it, so it is sent again.
func (s *session) admitted(ctx context.Context, a sqldriver.Admission, query string, send func() error) error {
	return s.renewing(ctx, a, func() error {
		err := s.admitOnce(ctx, a, query, send)
		var failure *pgconn.PgError
		if errors.As(err, &failure) && failure.Routine == "RevalidateCachedQuery" {
			_ = s.end(ctx, err) // which returns err
			err = s.admitOnce(ctx, a, query, send)
		}
		return err
	})
}

func (s *session) admitOnce(ctx context.Context, a sqldriver.Admission, query string, send func() error) error {
	if err := cmp.Or(ctx.Err(), s.check(ctx, a, false), new(guard.EndDetector).Read(query), s.profile.Refuse(query)); err != nil {
		return err
	}
	if a.Reader && !s.decided {
		if err := s.becomeReader(ctx); err != nil {
			return err
		}
	}
	preamble := make([]*pgx.QueuedQuery, 0, 4)
	// The server reports the setting, which a RESET ALL of the application's would undo.
	if a.Snapshot && (!s.reader || s.pgx.PgConn().ParameterStatus("default_transaction_read_only") != "on") {
		preamble = append(preamble, oneSnapshot, readOnly)
	}
	preamble = append(preamble, s.admit(a, 0))
	if s.enclosed = guard.MayCommitWithin(query) || s.audit.Needed(); s.enclosed {
		preamble = append(preamble, &pgx.QueuedQuery{SQL: `BEGIN`})
	}
	got, err := s.wire.with(send, preamble...)
	if err != nil {
		return s.explain(ctx, got, err)
	}
	return nil
}

// end follows a statement, which failed with err or else is to be committed.
func (s *session) end(ctx context.Context, err error) error {
	if !s.enclosed {
		return err
	}
	s.enclosed = false
	tx := sqlTx{ctx: ctx, session: s}
	if err != nil {
		err = s.audit.Run(ctx, s.pgx, err)
		_ = tx.Rollback() // if this fails, the session is not valid
	} else if !s.idle() {
		err = tx.Commit()
	}
	return err
}

// becomeReader spares each statement two settings, which cost as much as its
// admission. Behind a pooler, which makes up process IDs, the server's session is
// not this one's to change.
func (s *session) becomeReader(ctx context.Context) error {
	tag, err := s.pgx.Exec(ctx, `SELECT set_config('default_transaction_isolation', 'repeatable read', false),
		set_config('default_transaction_read_only', 'on', false) WHERE pg_backend_pid() = $1::bigint`, s.pgx.PgConn().PID())
	s.reader, s.decided = tag.RowsAffected() == 1, err == nil
	return s.harmless(ctx, err)
}

// explain gives a statement's error the meaning that [sqldriver.Session] asks for.
func (s *session) explain(ctx context.Context, got progress, err error) error {
	var failure *pgconn.PgError
	if errors.As(err, &failure) && int(failure.Position) > got.inserted {
		failure.Position -= int32(got.inserted)
	}
	switch code := pgdb.SQLState(err); {
	case got.failed && (strings.HasPrefix(code, "SH") || pgdb.Emptied(err)):
		return pgdb.Wrap(err)
	case got.failed && code == pgdb.Denied: // the login's own rights fall short
		return err
	case ctx.Err() != nil && errors.Is(err, driver.ErrBadConn):
		return ctx.Err()
	case ctx.Err() != nil || !s.pgx.IsClosed():
		return s.profile.Name(err)
	case !got.sent:
		return driver.ErrBadConn
	case errors.Is(err, driver.ErrBadConn): // pgx takes a closed connection for one that sent nothing
		err = pgconn.ErrConnClosed
	}
	return fmt.Errorf("%w: %w", migrate.ErrUnreachable, err)
}

func (s *session) Exec(ctx context.Context, a sqldriver.Admission, query string, args []driver.NamedValue) (result driver.Result, err error) {
	err = s.admitted(ctx, a, query, func() (err error) {
		result, err = s.ExecContext(ctx, query, args)
		return err
	})
	if err = s.end(ctx, err); err == nil && !s.idle() {
		return nil, errBeginAsSQL
	}
	return result, err
}

func (s *session) Query(ctx context.Context, a sqldriver.Admission, query string, args []driver.NamedValue) (rows driver.Rows, err error) {
	err = s.admitted(ctx, a, query, func() (err error) {
		rows, err = s.QueryContext(ctx, query, args)
		return err
	})
	if err != nil {
		return nil, s.end(ctx, err)
	}
	if s.enclosed {
		return enclosedRows{guardedRows{rows.(*stdlib.Rows), s.profile}, func(err error) error { return s.end(ctx, err) }}, nil
	}
	if !s.pgx.PgConn().IsBusy() && !s.idle() {
		return nil, errBeginAsSQL
	}
	return guardedRows{rows.(*stdlib.Rows), s.profile}, nil
}

// Describe leaves nothing prepared, so it is safe behind a transaction pooler.
func (s *session) Describe(ctx context.Context, query string) (int, error) {
	description, err := s.pgx.PgConn().Prepare(ctx, "", query, nil)
	if err != nil {
		return 0, s.harmless(ctx, err)
	}
	return len(description.ParamOIDs), nil
}

func (s *session) Ping(ctx context.Context) error { return s.harmless(ctx, s.pgx.Ping(ctx)) }

// Position names the log's history too, by its system and timeline. It counts
// commits that did not wait for the disk, if the role's do not.
func (s *session) Position(ctx context.Context) (position string, err error) {
	err = s.pgx.QueryRow(ctx, `SELECT concat_ws(' ', system_identifier, ('x' || left(pg_walfile_name(lsn), 8))::bit(32)::integer, lsn)
		FROM pg_control_system(), (SELECT CASE current_setting('synchronous_commit')
			WHEN 'off' THEN pg_current_wal_insert_lsn() ELSE pg_current_wal_flush_lsn() END OFFSET 0) log (lsn)`).Scan(&position)
	return position, s.harmless(ctx, err)
}

// Reached is false of a server that has been promoted, or follows another history. Without
// pg_read_all_stats, a standby's new timeline shows only once it has written a page.
func (s *session) Reached(ctx context.Context, position string) (reached bool, err error) {
	err = s.pgx.QueryRow(ctx, `SELECT pg_is_in_recovery() AND pg_last_wal_replay_lsn() >= wanted[3]::pg_lsn AND system_identifier::text = wanted[1]
			AND greatest(timeline_id, min_recovery_end_timeline, (SELECT received_tli FROM pg_stat_wal_receiver)) = wanted[2]::integer
		FROM pg_control_system(), pg_control_checkpoint(), pg_control_recovery(), string_to_array($1, ' ') wanted`, position).Scan(&reached)
	return reached, s.harmless(ctx, err)
}

// harmless lets a request that changes nothing be sent again if the session broke.
func (s *session) harmless(ctx context.Context, err error) error {
	if err != nil && s.pgx.IsClosed() && ctx.Err() == nil {
		return driver.ErrBadConn
	}
	return err
}

// NeedsNoKey implements [sqldriver.Dialect].
func (Dialect) NeedsNoKey(string) bool { return false }

func (s *session) Text(ctx context.Context, query string) (text string, err error) {
	err = s.pgx.QueryRow(ctx, query).Scan(&text)
	return text, s.harmless(ctx, err)
}
