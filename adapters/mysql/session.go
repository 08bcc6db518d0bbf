package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
)

// pageSize is the most slots, keys or rows that one statement names.
const pageSize = 1000

// A session is a connection of the user's pool, on loan for one operation with
// settings of the adapter's own.
type session struct {
	*server
	ctx  context.Context
	conn *sql.Conn
}

// settings make every server print and parse a value alike. The mode is not
// strict, so that values which an older mode let in are kept. Foreign keys are off
// so that replacing a row cascades nowhere; references.go checks them instead.
func (s *server) settings() [][2]string {
	common := [][2]string{
		{"sql_mode", "'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION'"}, {"time_zone", "'+00:00'"},
		{"character_set_client", "'utf8mb4'"}, {"collation_connection", "'utf8mb4_bin'"}, {"character_set_results", "NULL"},
		{"foreign_key_checks", "0"}, {"unique_checks", "1"}, {"completion_type", "0"}, {"sql_safe_updates", "0"},
		{"sql_select_limit", "18446744073709551615"}, {s.isolation(), "'READ-COMMITTED'"},
		// A statement goes on waiting after its client has left, so it waits as little as the server allows.
		{"innodb_lock_wait_timeout", "1"}, {"lock_wait_timeout", "1"},
		// A paused mover must not keep its locks, but a rate limit may leave its rows unread for long.
		{"wait_timeout", "5"}, {"net_write_timeout", "86400"},
	}
	if s.mariaDB {
		return append(common, [][2]string{{"max_statement_time", "0"}, {"in_predicate_conversion_threshold", "0"}}...)
	}
	return append(common, [][2]string{{"max_execution_time", "0"}, {"range_optimizer_max_mem_size", "0"},
		{"information_schema_stats_expiry", "0"}, {"group_concat_max_len", "1073741824"}}...)
}

// isolation names the variable that holds a session's isolation level.
func (s *server) isolation() string {
	if s.mariaDB {
		return "tx_isolation"
	}
	return "transaction_isolation"
}

// session runs fn on a database that has been set up. mover is as in a scope.
func (s *Store) session(ctx context.Context, mover uint64, fn func(*session) error) error {
	if _, err := s.ready(ctx); err != nil {
		return err
	}
	return s.borrow(ctx, mover, fn)
}

func (s *Store) borrow(ctx context.Context, mover uint64, fn func(*session) error) error {
	server, err := s.identify(ctx)
	if err != nil {
		return err
	}
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return wrap(err)
	}
	c, clean := &session{server, ctx, conn}, false
	defer func() { release(conn, clean) }()

	// The triggers, the user's among them, know the adapter by @sharding_mover.
	apply, restore := "SET @sharding_mover = 1", "SET @sharding_mover = NULL"
	for i, setting := range server.settings() {
		apply += fmt.Sprintf(", @sharding_saved%d = @@%s, %[2]s = %s", i, setting[0], setting[1])
		restore += fmt.Sprintf(", %s = @sharding_saved%d", setting[0], i)
	}
	if mover != 0 {
		apply += ", @sharding_seat = " + c.takeSeat(mover)
	}
	if err := c.exec(apply); err != nil {
		return wrap(err)
	}
	err = fn(c)
	clean = c.exec(restore) == nil && (mover == 0 || c.leaveSeat(mover))
	return wrap(err)
}

// release returns a connection to its pool, or closes one that may have state of ours.
func release(conn *sql.Conn, clean bool) {
	if !clean {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	_ = conn.Close() // fails only if that has closed it
}

func (c *session) exec(statement string) error {
	_, err := c.conn.ExecContext(c.ctx, statement)
	return err
}

// change returns how many rows a statement has changed.
func (c *session) change(statement string) (int, error) {
	result, err := c.conn.ExecContext(c.ctx, statement)
	if err != nil {
		return 0, err
	}
	rows, err := result.RowsAffected()
	return int(rows), err
}

func (c *session) scan(query string, dest ...any) error {
	return c.conn.QueryRowContext(c.ctx, query).Scan(dest...)
}

// find is scan for a row that may not be there.
func (c *session) find(query string, dest ...any) (bool, error) {
	err := c.scan(query, dest...)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

// each scans every row into dest, and calls fn for it.
func (c *session) each(query string, dest []any, fn func()) error {
	return c.stream(query, dest, func() error {
		fn()
		return nil
	})
}

// stream is each for a function that can fail, which closes the connection
// rather than read the remaining rows.
func (c *session) stream(query string, dest []any, fn func() error) error {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	rows, err := c.conn.QueryContext(ctx, query)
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

// list returns a query's only column.
func list[T any](c *session, query string) (values []T, err error) {
	var value T
	err = c.each(query, []any{&value}, func() { values = append(values, value) })
	return values, err
}

// patiently repeats fn for as long as it fails for want of a lock.
func (c *session) patiently(pause time.Duration, fn func() error) error {
	for {
		err := fn()
		if !hasNumber(err, lockWaitTimeout, deadlock) {
			return err
		}
		if ended := sleep(c.ctx, pause); ended != nil {
			return fmt.Errorf("%w, after %w", ended, err)
		}
	}
}

// write runs fn as one transaction, perhaps several times. It is READ COMMITTED,
// or it would lock the gaps in which neighbouring slots insert their rows.
func (c *session) write(fn func() error) error {
	return c.patiently(time.Millisecond, func() error { return c.transact("START TRANSACTION", fn) })
}

func (c *session) transact(begin string, fn func() error) error {
	if err := c.exec(begin); err != nil {
		return err
	}
	err := fn()
	if err == nil {
		return c.exec("COMMIT")
	}
	if c.exec("ROLLBACK") != nil {
		release(c.conn, false)
	}
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// A mover's session holds one of a few named locks, its seat, by which another
// process can find its connection.
const seats = 8

// lockName names a lock of this database, in the namespace of the whole server.
func (s *server) lockName(parts ...any) string {
	return fmt.Sprintf("'sharding.%x.%s'", xxhash.Sum64String(s.database), joinEach(parts, ".", func(part any) string { return fmt.Sprint(part) }))
}

func (s *server) takeSeat(mover uint64) string {
	var cases strings.Builder
	for seat := range seats {
		fmt.Fprintf(&cases, " WHEN get_lock(%s, 0) THEN %[1]s", s.lockName(mover, seat))
	}
	return "CASE" + cases.String() + " END"
}

// leaveSeat reports whether the connection may serve another call: an evictor
// that has seen it in its seat is yet to kill it, or has done so already.
func (c *session) leaveSeat(mover uint64) bool {
	var free bool
	return c.scan(`SELECT CASE WHEN @sharding_seat IS NULL THEN true WHEN release_lock(@sharding_seat) THEN is_free_lock(`+
		c.lockName(mover, "evict")+`) END`, &free) == nil && free
}

// Evict implements [migrate.Evictor]. To end another user's calls takes the
// privilege CONNECTION_ADMIN.
func (s *Store) Evict(ctx context.Context, epoch uint64) error {
	return s.session(ctx, 0, func(c *session) error {
		return c.holding(c.lockName(epoch, "evict"), func() error {
			for seat := range seats {
				var id sql.Null[uint64]
				err := c.scan("SELECT is_used_lock("+c.lockName(epoch, seat)+")", &id)
				if id.Valid {
					err = c.exec(fmt.Sprint("KILL ", id.V))
				}
				if err != nil && !hasNumber(err, unknownThread) {
					return err
				}
			}
			return nil
		})
	})
}

// holding runs fn under a named lock.
func (c *session) holding(name string, fn func() error) error {
	for taken := false; !taken; {
		if err := c.scan("SELECT get_lock("+name+", 1) IS TRUE", &taken); err != nil {
			return err
		}
	}
	err := fn()
	if c.exec("DO release_lock("+name+")") != nil {
		release(c.conn, false)
	}
	return err
}
