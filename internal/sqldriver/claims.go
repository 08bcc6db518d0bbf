package sqldriver

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"

	"github.com/sharding/sharding/internal/sqlclaim"
	"github.com/sharding/sharding/migrate"
)

// ErrNeedsTx is how [Session.Exec] and [Session.Query] refuse a statement that writes a claimed
// value. It has had no effect, and is sent again in a transaction.
var ErrNeedsTx = errors.New("shardsql: the statement writes a value that is unique across nodes")

// ErrUnclaimed is how [Tx.Commit] says that there are values left to claim, as after a
// deferred trigger. The transaction is still open.
var ErrUnclaimed = errors.New("shardsql: the transaction has values to claim")

// An Aborter is a [Tx] that can fail as it does after any error, so that a savepoint recovers it.
type Aborter interface {
	// Abort reports whether the last statement can no longer be committed.
	Abort(ctx context.Context) bool
}

// A Value is one that a transaction has written, and must claim before it commits.
type Value struct {
	sqlclaim.Claim
	Duplicate error // the driver's own error for it, as the server would have given it
}

// Claims is a session's part in keeping values unique. Each call is a transaction of its own.
type Claims interface {
	// Take is [sqlclaim.Registry.Take], under an admission with no key.
	Take(ctx context.Context, a Admission, claims []sqlclaim.Claim) (others []sqlclaim.Claim, err error)
	// Holds is [sqlclaim.Registry.Holds], under the admission of the claim's key. It takes no
	// lock, and a frozen slot admits it too: the caller's own transaction may be what the freeze waits for.
	Holds(ctx context.Context, a Admission, claim sqlclaim.Claim) (sqlclaim.Holding, error)
	// Find looks a value up in a claimed index, which is given as TABLE.NAME, under an admission with no key.
	Find(ctx context.Context, a Admission, index string, value any) (Found, error)
}

// Found is where a value may be.
type Found struct {
	Query   string // takes the value, and selects the key of the row that has it, as text
	Key     string // that has the claim, if any has
	Partial bool   // not every value has been claimed yet, so Key tells nothing
}

// aside calls use with a session that is apart from those of the application's
// statements. They might all be waiting for it.
func (to destination) aside(ctx context.Context, use func(*session) error) error {
	once := conn{cluster: to.node.cluster}
	defer once.releaseSession()
	return once.borrow(ctx, to.node.claims, use)
}

// A registry implements [sqlclaim.Registry] for one open transaction.
type registry struct{ open destination }

func (r registry) Take(ctx context.Context, claims []sqlclaim.Claim) (others []sqlclaim.Claim, err error) {
	take := func(to destination) error {
		return to.aside(ctx, func(s *session) (err error) {
			others, err = s.Take(ctx, to.admission, claims)
			return err
		})
	}
	if call := r.open.admission.Call; call.Keyspace.Slot(migrate.GlobalKey) == call.Slot {
		call.Key = ""
		err = take(destination{r.open.node, Admission{Call: call, Escorted: true}})
	} else {
		err = r.open.node.cluster.route(ctx, "", nil, take)
	}
	return others, err
}

func (r registry) Holds(ctx context.Context, claim sqlclaim.Claim) (holding sqlclaim.Holding, err error) {
	c := r.open.node.cluster
	// A node that is still frozen may have given the key away, so only the latest owner will do.
	if err := c.follower.Refresh(ctx); err != nil {
		return 0, err
	}
	err = c.route(ctx, claim.Key, nil, func(to destination) error {
		return to.aside(ctx, func(s *session) (err error) {
			holding, err = s.Holds(ctx, to.admission, claim)
			return err
		})
	})
	return holding, err
}

// claim follows each statement. If it fails, the transaction has rows that must not be committed.
func (t *transaction) claim(ctx context.Context) error {
	values, err := t.Written(ctx)
	if err == nil && len(values) > 0 {
		claims := make([]sqlclaim.Claim, len(values))
		for i, v := range values {
			claims[i] = v.Claim
		}
		var lost int
		if lost, err = sqlclaim.Acquire(ctx, registry{t.admitted}, claims, t.claimed); err == nil && lost >= 0 {
			err = values[lost].Duplicate
		}
		t.claimed = true
	}
	if server, can := t.Tx.(Aborter); err != nil && (!can || !server.Abort(ctx)) {
		t.doomed = err
	}
	return err
}

// inTransaction runs a lone statement that writes claimed values.
func (c *conn) inTransaction(ctx context.Context, run func() error) error {
	tx, err := c.BeginTx(ctx, driver.TxOptions{})
	if err != nil {
		return err
	}
	if err := run(); err != nil {
		_ = tx.Rollback() // the statement's error says more
		return err
	}
	return tx.Commit()
}

// readWhole returns rows that no longer need their session.
func readWhole(source *rows) (driver.Rows, error) {
	whole := &heldRows{columns: source.Columns()}
	for {
		row := make([]driver.Value, len(whole.columns))
		if err := source.Next(row); errors.Is(err, io.EOF) {
			return whole, source.Close()
		} else if err != nil {
			_ = source.Close() // it would repeat the error
			return nil, err
		}
		for i, value := range row {
			if data, ok := value.([]byte); ok { // the driver uses its buffer again
				row[i] = append([]byte{}, data...)
			}
		}
		whole.left = append(whole.left, row)
	}
}
