package sqldriver

import (
	"context"
	"database/sql/driver"

	"github.com/sharding/sharding/migrate"
)

// A Dialect connects to one kind of database.
type Dialect interface {
	// Server names the server that a DSN leads to, without any I/O. Nodes on one
	// server share a bound on connections. An error must not show a password.
	Server(dsn string) (string, error)
	// Connect opens a session, on a primary or a standby. If the server cannot
	// be reached, the error wraps [migrate.ErrUnreachable].
	Connect(ctx context.Context, dsn string) (Session, error)
	// NeedsNoKey reports whether a query is one with which libraries ask about the server
	// when they start, before there is any key. Any node answers it, through [Session.Text].
	NeedsNoKey(query string) bool
}

// An Admission is what a statement or a transaction asks of a node's fences.
type Admission struct {
	migrate.Call
	// Snapshot asks that nothing can be written, and that all is read at one
	// instant, at which the slots admit it. That needs no lock, and must work on a standby.
	Snapshot bool
	// Reader says that the session will never be given anything but snapshots.
	Reader bool
	// Standby says that the session is meant to be on a standby. Without it, one
	// that is must fail, since its fences may be out of date.
	Standby bool
	// Kept says that the application may have left state in the session, which another would lack.
	Kept bool
	// Sole says that the cluster has one node. A Call with no Key is for global tables, and
	// is in the slot of [migrate.GlobalKey]. Before adoption it is admitted only if Sole.
	Sole bool
	// Escorted says that an open transaction of the caller's is admitted to the same slot, which
	// therefore cannot leave. No fence is checked or locked, but changes are marked if it is moving.
	Escorted bool
	// Slots, if not empty, takes the place of the Call's Slot and Key, as in
	// [migrate.Guard.View]. It is given only to Begin. Without Snapshot it asks to
	// change the rows of all those slots at once, which may fail with [ErrByKeys].
	Slots []int
	// Keys are those that will be read in Slots, if they are known.
	Keys []string
	// Covered is as in a [migrate.Scope].
	Covered []int
}

// Scope returns that of a read across shards.
func (a Admission) Scope() migrate.Scope {
	return migrate.Scope{Keyspace: a.Keyspace, Slots: a.Slots, Keys: a.Keys, Covered: a.Covered}
}

// A Session is one connection to a node, used by one goroutine at a time.
// Arguments are as the application gave them, and no method returns
// [driver.ErrSkip]. Errors are the underlying driver's own, except that:
//
//   - A refusal by a fence wraps [migrate.ErrFenced], and is returned only if
//     the statement had no effect. It is then sent again, maybe to another node.
//   - [driver.ErrBadConn] means that the session broke before the statement was
//     sent. It is then sent again on another.
//   - A session that broke later gives [migrate.ErrUnreachable], unless ctx ended.
//   - [migrate.ErrScheme] and [migrate.ErrWrongSlot] are as for a [migrate.Guard].
type Session interface {
	// Exec runs one statement as an admitted transaction of its own.
	Exec(ctx context.Context, a Admission, query string, args []driver.NamedValue) (driver.Result, error)
	// Query is like Exec. The transaction has ended when the rows' Next returns
	// io.EOF or their Close returns, and these report a commit that failed.
	Query(ctx context.Context, a Admission, query string, args []driver.NamedValue) (driver.Rows, error)
	// Begin returns a transaction that has been admitted. With a.Snapshot, opts
	// asks for a read-only one at the level of repeatable read.
	Begin(ctx context.Context, a Admission, opts driver.TxOptions) (Tx, error)
	// Describe has the server check a statement, and returns the number of its
	// arguments. It needs no admission, and may be called during a transaction.
	Describe(ctx context.Context, query string) (inputs int, err error)

	Claims
	// NextID returns a value for a table's key that no node has given out, or ever will, and that is
	// above floor. If floor is nil and it has never given one, it may fail with a [NeedsFloor].
	NextID(ctx context.Context, a Admission, table string, floor *int64) (int64, error)

	// Position returns a place in a primary's log that follows every commit so far.
	Position(ctx context.Context) (string, error)
	// Reached reports whether a standby has applied the log up to a position.
	Reached(ctx context.Context, position string) (bool, error)
	// Text runs a query that reads no table and returns one text. It needs no admission.
	Text(ctx context.Context, query string) (string, error)

	driver.Pinger
	// ResetSession is called before an idle session is used again, and IsValid
	// after each use. One that fails either is closed, as must be any that is
	// still in a transaction.
	driver.SessionResetter
	driver.Validator
	Close() error
}

// A Tx is an admitted transaction. Its errors never wrap [migrate.ErrFenced].
// Once the server has ended it, as after a deadlock or a COMMIT sent as SQL,
// every statement must fail rather than run unguarded, and so must Commit.
type Tx interface {
	driver.ExecerContext
	driver.QueryerContext
	driver.Tx
	// Written returns the values that statements have put in claimed indexes since it was last
	// called. If there are none, that takes no round trip.
	Written(ctx context.Context) ([]Value, error)
	// Keys yields each key that has a row in a snapshot of slots, once. Of keys that
	// a call would see together, through a hash tag, it yields one.
	Keys(ctx context.Context, yield func(key string)) error
}
