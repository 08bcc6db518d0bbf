package sqldriver

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/sharding/sharding/migrate"
)

// A conn is what database/sql takes for a connection. Outside a transaction it
// never returns [driver.ErrBadConn], on which database/sql would run a statement again.
type conn struct {
	cluster *Connector
	// keeps is whether held stays between statements, until IsValid is called.
	// That gives a [sql.Conn] one session, and so binds it to one key and one node.
	keeps bool
	key   string
	node  *node
	tried *node // the last that was asked to admit a call
	held  *session
	kept  bool         // an earlier statement ran on held, and may have left state in it
	tx    *transaction // if one is open, on held
}

// borrow calls use with a session of p, which c then holds. If that turns out to
// have broken while it was idle, it takes another.
func (c *conn) borrow(ctx context.Context, p *pool, use func(*session) error) error {
	if c.held != nil && (c.held.pool != p || !c.held.IsValid()) {
		c.releaseSession()
	}
	for range c.cluster.cfg.MaxConns + 1 { // every idle session may be broken
		if c.held == nil {
			var err error
			if c.held, err = p.acquire(ctx); err != nil {
				return err
			}
		}
		err := use(c.held)
		if !errors.Is(err, driver.ErrBadConn) {
			if err != nil && !c.kept && errors.Is(err, migrate.ErrFenced) {
				c.releaseSession() // those who wait for a frozen slot must hold no session
			}
			return err
		}
		c.held.discard()
		c.held = nil
		if c.kept {
			c.kept = false
			break // its state is lost, which the application must hear of
		}
	}
	return fmt.Errorf("%w: the connection broke before the statement was sent", migrate.ErrUnreachable)
}

func (c *conn) releaseSession() {
	if c.held != nil {
		c.held.release()
		c.held, c.kept = nil, false
	}
}

// finish ends a statement or a transaction.
func (c *conn) finish() {
	if !c.keeps && c.tx == nil {
		c.releaseSession()
	}
}

var errMoved = fmt.Errorf("shardsql: the key has moved, and the Conn's session has not; take another Conn: %w", sql.ErrConnDone)

// admit calls run with sessions until one admits it. c then holds that session.
func (c *conn) admit(ctx context.Context, r Request, snapshot bool, run func(*session, Admission) error) error {
	var last error
	// A statement that is to be sent again in a transaction has left no state, and binds c to no node.
	ran := func() bool { return !errors.Is(last, ErrNeedsTx) }
	defer func() { c.kept = c.held != nil && (c.kept || ran()) }()
	attempt := func(to destination) error {
		if c.node != nil && c.node != to.node {
			last = errMoved
			return last
		}
		c.tried, to.admission.Snapshot = to.node, snapshot
		use := func(s *session) error {
			to.admission.Reader, to.admission.Kept = s.pool != to.node.primary, c.kept
			to.admission.Standby = to.admission.Reader && s.pool != to.node.readers
			return run(s, to.admission)
		}
		answered := false
		onPrimary := c.kept && c.held != nil && c.held.pool == to.node.primary // where it may have left state
		if r.Standby && snapshot && !onPrimary {
			answered, last = c.tryStandbys(ctx, to.node, r.Staleness, use)
		}
		switch {
		case answered:
		case snapshot && r.ReadOnly && !onPrimary:
			last = c.borrow(ctx, to.node.readers, use)
		default:
			last = c.borrow(ctx, to.node.primary, use)
		}
		if c.keeps && ran() && !isClusterError(last) {
			c.key, c.node = r.Key, to.node
		}
		return last
	}
	if to, routed := ctx.Value(destinationKey{}).(destination); routed {
		return attempt(to)
	}
	if c.node != nil && r.Key == "" && c.key != "" {
		return ErrNoKey
	}
	if c.node != nil && r.Key != c.key {
		return fmt.Errorf("%w: the Conn is for %q, not %q", ErrOtherKey, c.key, r.Key)
	}
	err := c.cluster.route(ctx, r.Key, c.cluster.cfg.OnCall, attempt)
	if err != nil && last != nil && !isClusterError(last) {
		return last // the driver's own, bare, for those who compare or assert it
	}
	return err
}

// isClusterError reports whether an error is about the cluster rather than the statement.
func isClusterError(err error) bool {
	return errors.Is(err, migrate.ErrFenced) || errors.Is(err, migrate.ErrUnreachable) ||
		errors.Is(err, migrate.ErrScheme) || errors.Is(err, migrate.ErrUnprepared)
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	r := RequestOf(ctx)
	if c.tx != nil {
		if err := c.tx.accept(r); err != nil {
			return nil, err
		}
		return c.tx.exec(ctx, query, args)
	}
	if r.All {
		return driver.ResultNoRows, c.cluster.execAll(ctx, r.Affected, query, args)
	}
	defer c.finish()
	err = c.admit(ctx, r, r.ReadOnly, func(s *session, a Admission) (err error) {
		result, err = s.Exec(ctx, a, query, args)
		return err
	})
	if errors.Is(err, ErrNeedsTx) {
		err = c.inTransaction(ctx, func() (err error) {
			result, err = c.tx.exec(ctx, query, args)
			return err
		})
	}
	return result, err
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	r := RequestOf(ctx)
	if c.tx != nil {
		if err := c.tx.accept(r); err != nil {
			return nil, err
		}
		return c.tx.query(ctx, query, args)
	}
	if r.All {
		return c.cluster.queryAll(ctx, query, args)
	}
	if r.Key == "" && c.cluster.dialect.NeedsNoKey(query) {
		text, err := ask(ctx, c, func(ctx context.Context, s *session) (string, error) { return s.Text(ctx, query) })
		if err != nil {
			return nil, err
		}
		return &heldRows{[]string{""}, [][]driver.Value{{text}}}, nil
	}
	defer c.finish()
	var source driver.Rows
	err := c.admit(ctx, r, r.ReadOnly, func(s *session, a Admission) (err error) {
		source, err = s.Query(ctx, a, query, args)
		return err
	})
	if errors.Is(err, ErrNeedsTx) {
		err = c.inTransaction(ctx, func() error {
			open, err := c.tx.query(ctx, query, args)
			if err == nil {
				source, err = readWhole(open)
			}
			return err
		})
		return source, err
	}
	if err != nil {
		return nil, err
	}
	busy := c.held
	c.held, c.kept = nil, false
	return newRows(source, c, busy), nil
}

// takeBack holds a session again, now that its rows are closed.
func (c *conn) takeBack(s *session) {
	if c.held != nil {
		s.release()
		return
	}
	c.held, c.kept = s, true
	c.finish()
}

func (c *conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if c.tx != nil {
		return nil, errors.New("shardsql: the connection is in a transaction already")
	}
	defer c.finish()
	r := RequestOf(ctx)
	opts.ReadOnly = opts.ReadOnly || r.ReadOnly
	if r.ReadOnly && sql.IsolationLevel(opts.Isolation) == sql.LevelDefault {
		opts.Isolation = driver.IsolationLevel(sql.LevelRepeatableRead)
	}
	snapshot := opts.ReadOnly && sql.IsolationLevel(opts.Isolation) == sql.LevelRepeatableRead
	err := c.admit(ctx, r, snapshot, func(s *session, a Admission) error {
		tx, err := s.Begin(ctx, a, opts)
		if err == nil {
			c.tx = &transaction{Tx: tx, ctx: ctx, conn: c, admitted: destination{c.tried, a}}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return c.tx, nil
}

// ask puts a question that needs no admission: to the key's node, or with no key to any.
func ask[T any](ctx context.Context, c *conn, question func(context.Context, *session) (T, error)) (answer T, err error) {
	key := RequestOf(ctx).Key
	switch {
	case c.tx != nil, c.held != nil && key == "" && c.held.IsValid():
		return question(ctx, c.held)
	case key == "":
		c.releaseSession()
		return askAny(ctx, c.cluster, question)
	}
	defer c.finish()
	n := c.cluster.follower.Route(key)
	err = c.borrow(ctx, n.primary, func(s *session) (err error) {
		answer, err = question(ctx, s)
		return err
	})
	if isClusterError(err) {
		err = fmt.Errorf("shardsql: node %q: %w", n.id, err)
	}
	return answer, err
}

func (c *conn) Ping(ctx context.Context) error {
	_, err := ask(ctx, c, func(ctx context.Context, s *session) (struct{}, error) { return struct{}{}, s.Ping(ctx) })
	return err
}

// CheckNamedValue leaves arguments to the session that they will reach.
func (*conn) CheckNamedValue(*driver.NamedValue) error { return nil }

// IsValid is called when the application has let go of c.
func (c *conn) IsValid() bool {
	c.key, c.node = "", nil
	c.releaseSession()
	return true
}

func (*conn) ResetSession(context.Context) error { return nil }

func (c *conn) Close() error {
	c.tx = nil
	c.releaseSession()
	return nil
}

func (*conn) Begin() (driver.Tx, error) { return nil, ErrNoKey }
