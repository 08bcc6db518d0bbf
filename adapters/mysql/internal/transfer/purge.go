package transfer

import (
	"context"
	"fmt"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/internal/sqlview"
	"github.com/sharding/sharding/migrate"
)

// Purge implements [migrate.Store].
func (s *Store) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	p := purge{s.db, scope, epoch}
	var found *catalog.Catalog
	err := p.read(ctx, func(c *mydb.Session) (err error) {
		if err = checkFences(c, scope.Slots, epoch, migrate.Gone); err == nil {
			found, err = catalog.Read(c)
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, t := range found.Carried() {
		if err := p.table(ctx, t); err != nil {
			return err
		}
	}
	return s.db.Session(ctx, scope.Mover, func(c *mydb.Session) error {
		if err := setLeftover(c, scope, migrate.Gone.At(epoch), sqlview.NoRows); err != nil {
			return err
		}
		return settle(c)
	})
}

type purge struct {
	db    *mydb.DB
	scope migrate.Scope
	epoch uint64
}

// read runs fn, which locks no row and may take long, and meanwhile shows that the purge is alive.
func (p purge) read(ctx context.Context, fn func(*mydb.Session) error) error {
	reading, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- p.db.Session(reading, p.scope.Mover, fn) }()
	return paceUntil(ctx, p.scope.Pace, done)
}

func (p purge) table(ctx context.Context, t *catalog.Table) error {
	list := func(query string) ([]string, error) {
		var keys []string
		err := p.read(ctx, func(c *mydb.Session) (err error) {
			keys, err = mydb.List[string](c, query)
			return err
		})
		if err != nil {
			return nil, err
		}
		return keys, nil
	}
	for keys, err := range keysIn(t, p.scope, list) {
		if err == nil && len(keys) > 0 {
			err = p.keys(ctx, t, keys)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// keys deletes their rows. It names each row by its identity, and so waits for no neighbour's lock.
func (p purge) keys(ctx context.Context, t *catalog.Table, keys []string) error {
	rows, id, limit := withKeys(t, keys), t.Identity(), stepRows(p.scope.Gentle)
	if err := p.read(ctx, func(c *mydb.Session) error { return checkPurgeable(c, t, rows) }); err != nil {
		return err
	}
	if !id.Unique {
		return p.repeat(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s LIMIT %d", t, rows.Where, limit), limit)
	}
	columns := mydb.JoinEach(id.Columns, ", ", func(c *catalog.Column) string { return mydb.Quote(c.Name) })
	if t.KeyIndex() != "" {
		return p.repeat(ctx, fmt.Sprintf("DELETE %[1]s FROM (SELECT %[2]s FROM %[3]s LIMIT %[4]d) sharding_chosen STRAIGHT_JOIN %[1]s FORCE INDEX (%[5]s) ON %[6]s",
			t, columns, rows.Of(t), limit, mydb.Quote(id.Index), mydb.JoinEach(id.Columns, " AND ", func(c *catalog.Column) string {
				return t.String() + "." + mydb.Quote(c.Name) + " = sharding_chosen." + mydb.Quote(c.Name)
			})), limit)
	}
	// With no index on the key, each step goes on from the last one's place in the table.
	for after := "true"; ; {
		var ids []string
		err := p.read(ctx, func(c *mydb.Session) (err error) {
			ids, err = mydb.List[string](c, fmt.Sprintf("SELECT %s FROM %s ORDER BY %s LIMIT %d", id.Expression(""), Selection{rows.Where + " AND " + after, byIdentity}.Of(t), columns, limit))
			return err
		})
		if err != nil || len(ids) == 0 {
			return err
		}
		chosen, err := id.Condition(ids)
		if err == nil {
			after, err = id.After(ids[len(ids)-1])
		}
		if err == nil {
			_, err = p.step(ctx, "DELETE "+t.String()+" FROM "+Selection{chosen + " AND " + rows.Where, byIdentity}.Of(t))
		}
		if err != nil || len(ids) < limit {
			return err
		}
	}
}

// repeat runs a statement until it deletes fewer rows than its limit.
func (p purge) repeat(ctx context.Context, statement string, limit int) error {
	for {
		if rows, err := p.step(ctx, statement); err != nil || rows < limit {
			return err
		}
	}
}

func (p purge) step(ctx context.Context, statement string) (rows int, err error) {
	err = p.db.Session(ctx, p.scope.Mover, func(c *mydb.Session) error {
		return c.Write(func() error {
			// This only keeps a late purge from locking rows in use. The last check is the one that counts.
			if err := checkFences(c, p.scope.Slots[:1], p.epoch, migrate.Gone); err != nil {
				return err
			}
			if rows, err = c.Change(statement); err != nil {
				return err
			}
			// Fences never go back, so if they still stand, no row that it deleted was a later move's.
			return checkFences(c, p.scope.Slots, p.epoch, migrate.Gone)
		})
	})
	return rows, pace(ctx, p.scope.Pace, rows, err)
}

// checkPurgeable fails if a row that is to stay refers to one of the rows, or a trigger would take the purge for the application.
func checkPurgeable(c *mydb.Session, t *catalog.Table, rows Selection) error {
	if err := sqlschema.Refusal(t.TriggerProblems("DELETE")); err != nil {
		return err
	}
	if r := mydb.First(t.Children, func(r *catalog.ForeignKey) bool { return !r.Child.Moves() }); r != nil {
		return fmt.Errorf("%w: table %s is referred to by %s, which is not sharded; drop %s", sqlschema.ErrSchema, t, r.Child, r.Name)
	}
	return checkReferences(c, t, rows)
}

// stepRows is how many rows a step of a purge deletes.
func stepRows(gentle bool) int {
	if gentle {
		return 200
	}
	return 5000
}

// pace calls fn, if there is one, after a step that did not fail.
func pace(ctx context.Context, fn func(context.Context, int) error, rows int, err error) error {
	if err != nil || fn == nil {
		return err
	}
	return fn(ctx, rows)
}

// paceUntil waits for a read that locks no row and may take long, and meanwhile shows that the purge is alive.
func paceUntil(ctx context.Context, fn func(context.Context, int) error, done <-chan error) error {
	for {
		select {
		case err := <-done:
			return pace(ctx, fn, 0, err)
		case <-time.After(2 * time.Second):
			if err := pace(ctx, fn, 0, nil); err != nil {
				return err
			}
		}
	}
}
