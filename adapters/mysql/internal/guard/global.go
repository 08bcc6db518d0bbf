package guard

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/retry"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// requireGlobals refuses a call with no key that could have no use, or that nothing would keep from the sharded tables of one node among several.
func (s *Session) requireGlobals(ctx context.Context, a sqldriver.Admission, lasting bool) error {
	admits := func(n *Node) bool {
		if n.confined {
			return len(n.globals) > 0 || len(n.references) > 0 && !lasting
		}
		return len(n.globals) > 0 && a.Sole
	}
	if admits(s.Node) {
		return nil
	}
	switch err := s.reread(ctx); {
	case err != nil || admits(s.Node):
		return err
	case len(s.Node.globals) > 0:
		return migrate.RemedyAdopt.Errorf("%w; on several nodes, global tables can be used once they are adopted", shardsql.ErrNoKey)
	}
	return shardsql.ErrNoKey
}

// CheckKeyless finds, before there are views to do so, most statements that will need a key.
// One that it misses gets the right answer, since the cluster has only this node.
func (n *Node) CheckKeyless(query string) error {
	if n.confined {
		return nil
	}
	for _, name := range sqltext.Tables(query) {
		if t := n.table(name); t != nil && t.name == name {
			return fmt.Errorf("%w; table %s is sharded", shardsql.ErrNoKey, t.From)
		}
	}
	return nil
}

// keyless returns the arguments that admit a call to the global tables.
func (s *Session) keyless(a sqldriver.Admission) string {
	return fmt.Sprintf("X'%x',%d,%d,X'',NULL,0", a.Keyspace.Scheme(), s.Node.edition, a.Slot)
}

// onGlobal calls one of the procedures that use the adapter's own global tables, as a transaction, and returns what it selects.
func (s *Session) onGlobal(ctx context.Context, a sqldriver.Admission, procedure func() (string, error)) (answer []string, err error) {
	const readCommitted = 2
	deadlock := func(err error) bool { return mydb.HasNumber(err, mydb.Deadlock) && !s.Open }
	err = retry.Backoff{First: time.Millisecond, Jitter: true}.Do(ctx, deadlock, func() error {
		return s.WhileStale(ctx, func() error {
			call, err := procedure()
			switch {
			case err != nil:
			case a.Escorted:
				if err = s.Run(ctx, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"); err == nil {
					err = s.Admit(ctx, a, "START TRANSACTION")
				}
			default:
				err = s.Admit(ctx, a, fmt.Sprintf("CALL %ssharding_begin(%s,%d,false,false)", s.Node.prefix, s.keyless(a), readCommitted))
			}
			if err != nil {
				return err
			}
			if answer, err = s.List(ctx, "CALL "+s.Node.prefix+call); err != nil {
				_ = s.End(ctx, Rollback) // or the connection is closed
				return mydb.Wrap(err)
			}
			return mydb.Wrap(s.EndWith(ctx, commit))
		})
	})
	return answer, err
}

// declared returns what find does, by declarations that are read again if that is nothing.
func declared[T any](ctx context.Context, s *Session, find func(*Node) *T) (*T, error) {
	if found := find(s.Node); found != nil {
		return found, nil
	}
	err := s.reread(ctx)
	return find(s.Node), err
}

// NextID does the work of [sqldriver.Session]'s method.
func (s *Session) NextID(ctx context.Context, a sqldriver.Admission, name string, floor *int64) (int64, error) {
	t, err := declared(ctx, s, func(n *Node) *table { return n.table(name) })
	if err != nil {
		return 0, err
	} else if t == nil || !t.Form.Integer() {
		return 0, fmt.Errorf("%w table: %q is not sharded by an integer", migrate.ErrInvalid, name)
	}
	if floor != nil { // which misses the keys of rows that have been deleted
		highest, err := s.reserve(ctx, t, max(*floor, 0), 0)
		if floor = &highest; err != nil {
			return 0, err
		}
	}
	for reserved := int64(0); ; {
		var reserving bool
		answer, err := s.onGlobal(ctx, a, func() (string, error) {
			if err := s.checkCounting(ctx, a); err != nil {
				return "", err
			}
			given := "NULL"
			if floor != nil {
				given = strconv.FormatInt(*floor, 10)
			}
			// Once the node is adopted, an insert that leaves the key to the server is refused.
			reserving = a.Sole && s.Node.stage != mydb.Adopted
			return fmt.Sprintf("sharding_count(%d,X'%x',%s,%t,%d)", a.Slot, t.name, given, reserving, reserved), nil
		})
		if err != nil {
			return 0, err
		}
		digits, fresh, _ := strings.Cut(strings.Join(answer, ""), " ")
		last, _ := strconv.ParseInt(digits, 10, 64)
		switch {
		case fresh == "1":
			return last, nil
		case fresh == "" || !reserving:
			return 0, sqldriver.NeedsFloor{Query: fmt.Sprintf("SELECT max(%s) FROM %s", mydb.Quote(t.Name), t.From)}
		}
		if last, err = s.reserve(ctx, t, last, reservedKeys); err != nil {
			return 0, err
		}
		floor, reserved = &last, last+reservedKeys
	}
}

// checkCounting refuses to give out keys while inserts on other nodes may still take their own.
func (s *Session) checkCounting(ctx context.Context, a sqldriver.Admission) error {
	if a.Sole || s.Node.stage.Checks() {
		return nil
	}
	if err := s.reread(ctx); err != nil || s.Node.stage.Checks() {
		return err
	}
	return migrate.RemedyAdopt.Errorf("%w: on several nodes, NextID works once they are adopted", sqlschema.ErrSchema)
}

const reservedKeys = 8192

// reserve returns a number, at least floor, such that the table's AUTO_INCREMENT has not given out any above it, and will skip the next size.
func (s *Session) reserve(ctx context.Context, t *table, floor, size int64) (int64, error) {
	var answer string
	var err error
	for range 5 { // each try waits a second, and the caller's own transaction may be what it waits for
		answer, err = text(ctx, s.Conn, fmt.Sprintf("CALL %ssharding_reserve(X'%x',%d,%d)", s.Node.prefix, t.name, floor, size))
		if err == nil {
			return strconv.ParseInt(answer, 10, 64)
		} else if !mydb.HasNumber(err, mydb.LockWaitTimeout, mydb.Deadlock) {
			return 0, mydb.Wrap(err)
		}
	}
	return 0, fmt.Errorf("%w: until the database is adopted, NextID must now and then raise the AUTO_INCREMENT of %s, and a transaction has kept it from that: %w",
		sqlschema.ErrSchema, t.From, err)
}
