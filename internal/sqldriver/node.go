package sqldriver

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// A node is a primary with its standbys. It is the [migrate.Guard] of the cluster's client.
type node struct {
	id       string
	cluster  *Connector
	primary  *pool
	readers  *pool // on the primary too, but only ever given snapshots, which makes those cheaper
	claims   *pool // on the primary too, for what transactions wait for
	standbys []*standby
	turn     atomic.Uint32 // spreads reads over the standbys
	history  history
}

const claimConns = 4

func (c *Connector) openNode(member sharding.Node) (*node, error) {
	primary, err := c.newPool(func() string { return c.cfg.DSN(member) })
	if err != nil {
		return nil, err
	}
	readers := &pool{server: primary.server, permits: semaphore.NewWeighted(int64(c.cfg.MaxConns)), connect: primary.connect}
	claims := &pool{server: primary.server.aside, permits: semaphore.NewWeighted(claimConns), connect: primary.connect}
	n := &node{id: member.ID, cluster: c, primary: primary, readers: readers, claims: claims}
	if c.cfg.Standbys == nil {
		return n, nil
	}
	for i, first := range c.cfg.Standbys(member) {
		p, err := c.newPool(func() string {
			if dsns := c.cfg.Standbys(member); i < len(dsns) {
				return dsns[i] // the password may have changed
			}
			return first
		})
		if err != nil {
			return nil, fmt.Errorf("standby %d: %w", i+1, err)
		}
		n.standbys = append(n.standbys, &standby{pool: p})
	}
	return n, nil
}

func (n *node) close() {
	n.primary.close()
	n.readers.close()
	n.claims.close()
	for _, s := range n.standbys {
		s.pool.close()
	}
}

// A destination is where a statement or a transaction is to be tried.
type destination struct {
	node      *node
	admission Admission
}

// A destinationKey holds the destination of a transaction that the client has routed already.
type destinationKey struct{}

// route calls attempt with the key's owner, or with no key that of the global tables,
// and again after each refusal. report may be nil.
func (c *Connector) route(ctx context.Context, key string, report func(context.Context, migrate.CallEvent), attempt func(destination) error) error {
	return c.router.Do(ctx, cmp.Or(key, migrate.GlobalKey), report, func(n *node, call migrate.Call) error {
		call.Key = key
		return attempt(destination{n, Admission{Call: call, Sole: key == "" && len(c.router.Current().Table.Members()) == 1}})
	})
}

// Do implements [migrate.Guard].
func (n *node) Do(ctx context.Context, call migrate.Call, fn func(*sql.Tx) error) error {
	return destination{n, Admission{Call: call}}.transact(ctx, fn)
}

// View implements [migrate.Guard].
func (n *node) View(ctx context.Context, scope migrate.Scope, fn func(*sql.Tx) error) error {
	to := destination{n, Admission{Call: migrate.Call{Keyspace: scope.Keyspace}, Slots: scope.Slots, Keys: scope.Keys, Covered: scope.Covered}}
	return to.transact(readOnly(ctx), fn)
}

// in returns a context whose statement or transaction goes to the destination.
func (to destination) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, destinationKey{}, to)
}

func (to destination) transact(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := to.node.cluster.db.BeginTx(to.in(ctx), nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err = fn(tx); errors.Is(err, migrate.ErrFenced) {
		// A call nested in fn was refused. This one was not, and must not be run again.
		return fmt.Errorf("shardsql: in a guarded call: %s", err.Error())
	} else if err != nil {
		return err
	}
	if err = tx.Commit(); errors.Is(err, sql.ErrTxDone) && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// hedge is how long a question for any node waits for one before it asks the next.
const hedge = 250 * time.Millisecond

// askAny returns the answer of the first node that can be reached, so that one
// which is down or hangs does not keep a service from starting.
func askAny[T any](ctx context.Context, c *Connector, ask func(context.Context, *session) (T, error)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	routes := c.follower.Snapshot().Routes
	unasked := routes.Layout().Nodes()
	answers := make(chan answer, len(unasked))
	var failures []error
	for waiting := 0; waiting > 0 || len(unasked) > 0; {
		var next <-chan time.Time
		if len(unasked) > 0 {
			n, _ := routes.Client(unasked[0].ID)
			unasked, waiting, next = unasked[1:], waiting+1, time.After(hedge)
			go func() {
				var a answer
				once := conn{cluster: c}
				a.err = once.borrow(ctx, n.primary, func(s *session) (err error) {
					a.value, err = ask(ctx, s)
					return err
				})
				once.releaseSession()
				if isClusterError(a.err) {
					a.err = fmt.Errorf("shardsql: node %q: %w", n.id, a.err)
				}
				answers <- a
			}()
		}
		select {
		case a := <-answers:
			if !isClusterError(a.err) {
				return a.value, a.err
			}
			failures, waiting = append(failures, a.err), waiting-1
		case <-next:
		}
	}
	var none T
	return none, errors.Join(failures...)
}
