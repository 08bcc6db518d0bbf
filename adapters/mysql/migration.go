package mysql

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

// Migrate runs a script on every node, while no keys move. A node remembers the
// name, so a repeat takes up what is left. The mover must open [Store]s.
//
// MySQL cannot undo DDL, so each statement is a step of its own; those that no
// node has run yet may be corrected. Afterwards the triggers are brought up to
// date, and the reference tables that the script names are made equal to the first node's.
func Migrate(ctx context.Context, mover *migrate.Mover, name, sql string) error {
	script, err := statements(name, sql)
	if err != nil {
		return fmt.Errorf("mysql: %w", err)
	}
	return exclusively(ctx, mover, func(ctx context.Context, nodes []member) error {
		return scripted(name, script, nil).run(ctx, nodes)
	})
}

// WriteReference is [Migrate] for one statement that changes a reference table. It
// is first tried and undone on every node, so that it does not reach only some.
func WriteReference(ctx context.Context, mover *migrate.Mover, name, sql string, args ...any) error {
	statement, err := oneStatement(name, sql)
	if err != nil {
		return fmt.Errorf("mysql: %w", err)
	}
	m := scripted(name, []string{statement}, args)
	m.rehearse = func(c *session) error {
		if err := c.exec("START TRANSACTION"); err != nil {
			return err
		}
		_, err := c.conn.ExecContext(c.ctx, statement, args...)
		return errors.Join(err, c.exec("ROLLBACK"))
	}
	return exclusively(ctx, mover, m.run)
}

// Backfill runs one statement on every node for a few slots at a time, each a
// transaction, while no keys move. A question mark stands for the slots, as in
// "WHERE sharding_slot IN (?)". A repeat under the same name takes up what is left.
func Backfill(ctx context.Context, mover *migrate.Mover, name, sql string) error {
	const slotsPerStep = 16
	statement, err := oneStatement(name, sql)
	if err != nil {
		return fmt.Errorf("mysql: %w", err)
	}
	parts := aroundMarks(statement)
	if len(parts) == 1 {
		return fmt.Errorf("mysql: %w SQL: it needs a condition such as sharding_slot IN (?)", migrate.ErrInvalid)
	}
	m := migration{name: name, rowsOnly: true, digest: func(int) string { return schema.Digest([]string{statement}) }}
	m.steps = func(c *session, m migration, next int) error {
		slots, err := list[int](c, fmt.Sprintf("SELECT slot FROM sharding_fences WHERE state = 4 AND slot >= %d ORDER BY slot", next))
		for page := range slices.Chunk(slots, slotsPerStep) {
			if err == nil {
				err = m.step(c, page[len(page)-1]+1, strings.Join(parts, joinEach(page, ",", strconv.Itoa)))
			}
		}
		return err
	}
	return exclusively(ctx, mover, m.run)
}

// A member is a node of the cluster.
type member struct {
	id string
	*Store
}

func (n member) failure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("node %q: %w", n.id, err)
}

func exclusively(ctx context.Context, mover *migrate.Mover, fn func(context.Context, []member) error) error {
	return mover.Exclusively(ctx, func(ctx context.Context, nodes []sharding.Node, stores []migrate.Store) error {
		members := make([]member, len(nodes))
		for i, node := range nodes {
			store, ok := stores[i].(*Store)
			if !ok {
				return fmt.Errorf("mysql: %w mover: it opens node %q as a %T, not a *mysql.Store", migrate.ErrInvalid, node.ID, stores[i])
			}
			members[i] = member{node.ID, store}
		}
		return fn(ctx, members)
	})
}

// onEach runs fn on the nodes in turn, until it fails.
func onEach(ctx context.Context, nodes []member, fn func(i int, c *session) error) error {
	for i, n := range nodes {
		if err := n.session(ctx, 0, func(c *session) error { return fn(i, c) }); err != nil {
			return n.failure(err)
		}
	}
	return nil
}

// A migration is steps that each node takes once, and counts in sharding_migrations.
// While any node has begun and not finished, Inspect keeps moves out.
type migration struct {
	name     string
	script   string // in which to look for the names of reference tables
	rowsOnly bool   // its effects move with the rows, so a later node need not run it
	digest   func(progress int) string
	rehearse func(*session) error // may be nil
	steps    func(c *session, m migration, progress int) error
}

func scripted(name string, script []string, args []any) migration {
	return migration{
		name: name, script: strings.Join(script, "\n"),
		digest: func(progress int) string {
			return schema.Digest(script[:min(progress, len(script))], args...)
		},
		steps: func(c *session, m migration, progress int) (err error) {
			for i, statement := range script {
				switch {
				case i >= progress:
					err = m.step(c, i+1, statement, args...)
				case strings.EqualFold(strings.Fields(statement)[0], "SET"): // the session that ran it has gone
					err = c.exec(statement)
				}
				if err != nil {
					return fmt.Errorf("statement %d: %w", i+1, err)
				}
			}
			return nil
		},
	}
}

type record struct {
	digest         string
	progress       int
	doubtful, done bool
	found          bool
}

func (m migration) where() string { return " WHERE name = " + hexLiteral(m.name) }

func (m migration) run(ctx context.Context, nodes []member) error {
	records, err := m.read(ctx, nodes)
	if err != nil {
		return err
	}
	pending := func(r record) bool { return !r.done && (r.found || !m.rowsOnly) }
	if slices.ContainsFunc(records, func(r record) bool { return r.done }) && !slices.ContainsFunc(records, pending) {
		return nil
	}
	if err := m.begin(ctx, nodes, records); err != nil {
		return err
	}
	for i, n := range nodes {
		if records[i].done {
			continue
		}
		err := n.asUser(ctx, func(c *session) error { return m.steps(c, m, records[i].progress) })
		err = errors.Join(err, n.define(ctx, func(c *session) error { return c.setup(nil) }))
		if err != nil {
			m.forgetIfUntouched(ctx, nodes)
			return n.failure(err)
		}
	}
	for _, n := range nodes[1:] {
		if err := copyReference(ctx, nodes[0].Store, n.Store, func(t *table) bool { return strings.Contains(m.script, t.name) }); err != nil {
			return n.failure(err)
		}
	}
	return onEach(ctx, nodes, func(_ int, c *session) error { return c.exec("UPDATE sharding_migrations SET done = true" + m.where()) })
}

func (m migration) read(ctx context.Context, nodes []member) ([]record, error) {
	records := make([]record, len(nodes))
	return records, onEach(ctx, nodes, func(i int, c *session) (err error) {
		r := &records[i]
		r.found, err = c.find("SELECT digest, progress, doubtful, done FROM sharding_migrations"+m.where(), &r.digest, &r.progress, &r.doubtful, &r.done)
		switch {
		case err != nil:
			return err
		case r.progress > 0 && r.digest != m.digest(r.progress), r.done && r.digest != m.digest(math.MaxInt):
			return fmt.Errorf("%w migration: %q has run here with other SQL; give this one a new name", migrate.ErrInvalid, m.name)
		case r.doubtful:
			return fmt.Errorf("%w: statement %d of %q was sent, and its result never came. If it took no effect, run "+
				"UPDATE sharding_migrations SET doubtful = false%s. If it did, also set progress = %[2]d and digest = '%[5]s'",
				ErrSchema, r.progress+1, m.name, m.where(), m.digest(r.progress+1))
		}
		return nil
	})
}

func (m migration) begin(ctx context.Context, nodes []member, records []record) error {
	for i, n := range nodes {
		if m.rehearse != nil && records[i].progress == 0 {
			if err := n.asUser(ctx, m.rehearse); err != nil {
				return n.failure(err)
			}
		}
	}
	return onEach(ctx, nodes, func(_ int, c *session) error {
		return c.exec("INSERT INTO sharding_migrations VALUES (" + hexLiteral(m.name) + ", '', 0, false, false) ON DUPLICATE KEY UPDATE name = name")
	})
}

// step commits a statement with its count. DDL commits the doubt first, and by itself.
func (m migration) step(c *session, progress int, statement string, args ...any) error {
	return c.patiently(time.Second, func() error {
		var failure error
		err := c.transact("START TRANSACTION", func() error {
			if err := c.exec("UPDATE sharding_migrations SET doubtful = true" + m.where()); err != nil {
				return err
			}
			if _, failure = c.conn.ExecContext(c.ctx, statement, args...); failure != nil {
				return failure
			}
			return c.exec(fmt.Sprintf("UPDATE sharding_migrations SET doubtful = false, progress = %d, digest = '%s'%s", progress, m.digest(progress), m.where()))
		})
		if serverError(failure).Number != 0 {
			_ = c.exec("UPDATE sharding_migrations SET doubtful = false" + m.where()) // or the doubt stays
		}
		return err
	})
}

// forgetIfUntouched keeps a mistyped first statement from standing in the way of moves.
func (m migration) forgetIfUntouched(ctx context.Context, nodes []member) {
	if records, err := m.read(ctx, nodes); err == nil && !slices.ContainsFunc(records, func(r record) bool { return r.progress > 0 || r.done }) {
		_ = onEach(ctx, nodes, func(_ int, c *session) error { return c.exec("DELETE FROM sharding_migrations" + m.where()) })
	}
}

// asUser runs the user's own SQL, under their settings, on a connection that is then closed.
func (s *Store) asUser(ctx context.Context, fn func(*session) error) error {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return wrap(err)
	}
	defer release(conn, false)
	c := &session{s.server.Load(), ctx, conn}
	if err := c.exec("SET @sharding_migrating = 1, lock_wait_timeout = 1, completion_type = 0"); err != nil {
		return wrap(err)
	}
	return wrap(fn(c))
}
