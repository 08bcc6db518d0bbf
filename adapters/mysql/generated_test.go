package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/schemagen"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
)

func TestGeneratedSchemasMove(t *testing.T) {
	seed := seeded.Seed(t)
	onBoth(t, func(h host) {
		for n := range uint64(3) {
			random := rand.New(rand.NewPCG(seed, n))
			generated := schemagen.New(random, false)
			tables := []mysql.Table{{Name: schemagen.Reference, Kind: mysql.Reference}}
			for _, name := range generated.Tables() {
				tables = append(tables, mysql.Table{Name: name, Key: schemagen.Key})
			}
			c := h.join(h.create(generated.DDL...).setup(tables...), h.create(generated.DDL...).setup(tables...)).init(layoutOf("a"))
			plain := h.create(generated.DDL...)
			w := &schemagen.Twins{Schema: generated, T: h.T}
			w.Plain = schemagen.Twin{Run: plain.runUnguarded, Rows: plain.rows}
			w.Cluster.Rows = func(query string) []string { return slices.Concat(c.a.rows(query), c.b.rows(query)) }
			w.Cluster.Run = func(key string, statements []string) (changed int64, err error) {
				call := migrate.Call{Keyspace: layoutOf("a"), Slot: layoutOf("a").Slot(key), Key: key}
				run := func(tx *mysql.Tx) (err error) {
					changed, err = runAll(h.Context(), tx.ExecContext, statements)
					return err
				}
				if err = c.a.store.Do(h.Context(), call, run); errors.Is(err, migrate.ErrFenced) {
					err = c.b.store.Do(h.Context(), call, run)
				}
				return changed, err
			}
			c.mover = c.moverWith(func(d *database) migrate.Store { return meddled{d.store, w, n == 2} })
			w.Move(c.moveTo)
		}
	})
}

func runAll(ctx context.Context, exec func(context.Context, string, ...any) (sql.Result, error), statements []string) (changed int64, err error) {
	for _, statement := range statements {
		result, err := exec(ctx, statement)
		if err != nil {
			return 0, err
		}
		changed += must(result.RowsAffected())
	}
	return changed, nil
}

func (d *database) runUnguarded(_ string, statements []string) (int64, error) {
	tx := must(d.db.Begin())
	changed, err := runAll(d.Context(), tx.ExecContext, statements)
	if err != nil {
		return 0, errors.Join(err, tx.Rollback())
	}
	return changed, tx.Commit()
}

// A meddled store has writes made between the steps of a move.
type meddled struct {
	*mysql.Store
	twins *schemagen.Twins
	byKey bool // moves use no patches
}

func (m meddled) Features(context.Context) (migrate.Features, error) {
	return migrate.Features{Patches: !m.byKey}, nil
}

func (m meddled) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	m.twins.Importing(seq)
	return m.Store.Import(ctx, scope, epoch, seq, batch)
}

func (m meddled) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	return m.twins.Advance(to, func() error { return m.Store.Advance(ctx, scope, to) })
}
