package mydb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/internal/retry"
)

// PageSize is the most slots, keys or rows that one statement names.
const PageSize = 1000

// A Session is a connection of the user's pool, on loan for one operation with
// settings of the adapter's own.
type Session struct {
	*Server
	Ctx  context.Context
	Conn *sql.Conn
	// Altering says that calls have been told to take their metadata locks first.
	Altering bool

	pool *sql.DB
}

// settings make every server print and parse a value alike. The mode is not
// strict, so that values which an older mode let in are kept. Foreign keys are off
// so that replacing a row cascades nowhere; the mover checks them instead.
func (s *Server) settings() [][2]string {
	common := [][2]string{
		{"sql_mode", "'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION'"}, {"time_zone", "'+00:00'"}, {"sql_quote_show_create", "1"},
		{"character_set_client", "'utf8mb4'"}, {"collation_connection", "'utf8mb4_bin'"}, {"character_set_results", "NULL"},
		{"foreign_key_checks", "0"}, {"unique_checks", "1"}, {"completion_type", "0"}, {"sql_safe_updates", "0"},
		{"sql_select_limit", "18446744073709551615"}, {s.IsolationVariable(), "'READ-COMMITTED'"},
		// A statement goes on waiting after its client has left, so it waits as little as the server allows.
		{"innodb_lock_wait_timeout", "1"}, {"lock_wait_timeout", "1"},
		// A paused mover must not keep its locks, but a rate limit may leave its rows unread for long.
		{"wait_timeout", "5"}, {"net_write_timeout", "86400"},
	}
	if s.MariaDB {
		return append(common, [][2]string{{"max_statement_time", "0"}, {"in_predicate_conversion_threshold", "0"}}...)
	}
	return append(common, [][2]string{{"max_execution_time", "0"}, {"range_optimizer_max_mem_size", "0"},
		{"information_schema_stats_expiry", "0"}, {"group_concat_max_len", "1073741824"}}...)
}

// IsolationVariable names the variable that holds a session's isolation level.
func (s *Server) IsolationVariable() string {
	if s.MariaDB {
		return "tx_isolation"
	}
	return "transaction_isolation"
}

// Session runs fn on a database that has been set up. mover is as in a scope.
func (db *DB) Session(ctx context.Context, mover uint64, fn func(*Session) error) error {
	if err := db.Check(ctx); err != nil {
		return err
	}
	return db.Borrow(ctx, mover, fn)
}

// Borrow is [DB.Session] for any database.
func (db *DB) Borrow(ctx context.Context, mover uint64, fn func(*Session) error) error {
	server, err := db.Identify(ctx)
	if err != nil {
		return err
	}
	conn, err := db.Pool.Conn(ctx)
	if err != nil {
		return Wrap(err)
	}
	c, clean := &Session{Server: server, Ctx: ctx, Conn: conn, pool: db.Pool}, false
	defer func() { Release(conn, clean) }()

	// The triggers, the user's among them, know the adapter by @sharding_mover.
	apply, restore := "SET @sharding_mover = 1", "SET @sharding_mover = NULL"
	for i, setting := range server.settings() {
		apply += fmt.Sprintf(", @sharding_saved%d = @@%s, %[2]s = %s", i, setting[0], setting[1])
		restore += fmt.Sprintf(", %s = @sharding_saved%d", setting[0], i)
	}
	if mover != 0 {
		apply += ", " + c.TakeSeat(mover)
	}
	if err := c.Exec(apply); err != nil {
		return Wrap(err)
	}
	err = fn(c)
	clean = c.Exec(restore) == nil && (mover == 0 || c.releaseMoverLock(mover))
	return Wrap(err)
}

// Release returns a connection to its pool, or closes one that may have state of ours.
func Release(conn *sql.Conn, clean bool) {
	if !clean {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	_ = conn.Close() // fails only if that has closed it
}

// Exec runs a statement that has no arguments.
func (c *Session) Exec(statement string) error {
	_, err := c.Conn.ExecContext(c.Ctx, statement)
	return err
}

// Change returns how many rows a statement has changed.
func (c *Session) Change(statement string) (int, error) {
	result, err := c.Conn.ExecContext(c.Ctx, statement)
	if err != nil {
		return 0, err
	}
	rows, err := result.RowsAffected()
	return int(rows), err
}

// Scan reads a query's first row.
func (c *Session) Scan(query string, dest ...any) error {
	return c.Conn.QueryRowContext(c.Ctx, query).Scan(dest...)
}

// Find is Scan for a row that may not be there.
func (c *Session) Find(query string, dest ...any) (bool, error) {
	err := c.Scan(query, dest...)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

// Each scans every row into dest, and calls fn for it.
func (c *Session) Each(query string, dest []any, fn func()) error {
	return c.Stream(query, dest, func() error {
		fn()
		return nil
	})
}

// Stream is Each for a function that can fail, which closes the connection
// rather than read the remaining rows.
func (c *Session) Stream(query string, dest []any, fn func() error) error {
	ctx, cancel := context.WithCancel(c.Ctx)
	defer cancel()
	rows, err := c.Conn.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err = rows.Scan(dest...); err == nil {
			err = fn()
		}
		if err != nil {
			cancel()
			return err
		}
	}
	return rows.Err()
}

// List returns a query's only column.
func List[T any](c *Session, query string) (values []T, err error) {
	var value T
	err = c.Each(query, []any{&value}, func() { values = append(values, value) })
	return values, err
}

// RetryLocks repeats fn for as long as it fails for want of a lock.
func (c *Session) RetryLocks(pause time.Duration, fn func() error) error {
	return retry.Backoff{First: pause}.Do(c.Ctx, func(err error) bool { return HasNumber(err, LockWaitTimeout, Deadlock) }, fn)
}

// Write runs fn as one transaction, perhaps several times. It is READ COMMITTED,
// or it would lock the gaps in which neighbouring slots insert their rows.
func (c *Session) Write(fn func() error) error {
	return c.RetryLocks(time.Millisecond, func() error { return c.Transact("START TRANSACTION", fn) })
}

// Transact commits if fn succeeds, and otherwise rolls back.
func (c *Session) Transact(begin string, fn func() error) error {
	if err := c.Exec(begin); err != nil {
		return err
	}
	err := fn()
	if err == nil {
		return c.Exec("COMMIT")
	}
	if c.Exec("ROLLBACK") != nil {
		Release(c.Conn, false)
	}
	return err
}

// MoverLocks is how many named locks a mover has. Each of its sessions holds one,
// its seat, by which another process can find its connection.
const MoverLocks = 8

// LockName names a lock of this database, in the namespace of the whole server.
func (s *Server) LockName(parts ...any) string {
	return fmt.Sprintf("'sharding.%x.%s'", xxhash.Sum64String(s.Database), JoinEach(parts, ".", func(part any) string { return fmt.Sprint(part) }))
}

// TakeSeat returns an assignment for SET, after which an evictor can find the session.
func (s *Server) TakeSeat(mover uint64) string {
	var cases strings.Builder
	for seat := range MoverLocks {
		fmt.Fprintf(&cases, " WHEN get_lock(%s, 0) THEN %[1]s", s.LockName(mover, seat))
	}
	return "@sharding_seat = CASE" + cases.String() + " END"
}

// releaseMoverLock reports whether the connection may serve another call: an evictor
// that has seen it in its seat is yet to kill it, or has done so already.
func (c *Session) releaseMoverLock(mover uint64) bool {
	var free bool
	return c.Scan(`SELECT CASE WHEN @sharding_seat IS NULL THEN true WHEN release_lock(@sharding_seat) THEN is_free_lock(`+
		c.LockName(mover, "evict")+`) END`, &free) == nil && free
}

// WithLock runs fn under a named lock.
func (c *Session) WithLock(name string, fn func() error) error {
	for taken := false; !taken; {
		if err := c.Scan("SELECT get_lock("+name+", 1) IS TRUE", &taken); err != nil {
			return err
		}
	}
	err := fn()
	if c.Exec("DO release_lock("+name+")") != nil {
		Release(c.Conn, false)
	}
	return err
}

// RawRow returns destinations for a row's bytes, which last until the next row is read.
func RawRow(columns int) (values []sql.RawBytes, dest []any) {
	values, dest = make([]sql.RawBytes, columns), make([]any, columns)
	for i := range values {
		dest[i] = &values[i]
	}
	return values, dest
}

// Exists reports whether what follows FROM selects any row.
func (c *Session) Exists(from string) (found bool, err error) {
	err = c.Scan("SELECT EXISTS (SELECT 1 FROM "+from+")", &found)
	return found, err
}

// Within runs fn with another database as the session's default.
func (c *Session) Within(database string, fn func() error) error {
	if err := c.Exec("USE " + Quote(database)); err != nil {
		return err
	}
	err := fn()
	if c.Exec("USE "+Quote(c.Database)) != nil {
		Release(c.Conn, false)
	}
	return err
}

// Patient keeps the server from closing the session while it waits for another node.
func (c *Session) Patient() error { return c.Exec("SET wait_timeout = 86400") }
