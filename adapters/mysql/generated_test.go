package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/schemagen"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
)

// The same writes go to a database that is never sharded, and to a cluster between
// the steps of its moves. Each must have the same outcome, and leave the same rows.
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
			w := &twins{Schema: generated, random: random, cluster: c, plain: h.create(generated.DDL...), byKey: n == 2}
			for i := range 100 {
				w.apply(1+i%3, w.Insert(1+i%3))
			}
			c.mover = c.moverWith(func(d *database) migrate.Store { return meddled{d.store, w} })
			for _, nodes := range [][]string{{"a", "b"}, {"b"}, {"a"}} {
				require.NoError(h, c.moveTo(nodes...), generated.DDL)
				for _, name := range w.Tables() {
					require.ElementsMatch(h, w.plain.rows(w.Dump(name)), slices.Concat(c.a.rows(w.Dump(name)), c.b.rows(w.Dump(name))), "%s of %s", name, w.DDL)
				}
			}
			assert.Greater(h, w.changed, int64(50), "few writes had any effect")
		}
	})
}

type twins struct {
	*schemagen.Schema
	random  *rand.Rand
	cluster *cluster
	plain   *database
	byKey   bool // moves use no patches
	changed int64
}

type executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// apply passes over a key that is frozen.
func (w *twins) apply(key int, statements ...string) {
	ctx, layout := w.plain.Context(), layoutOf("a")
	run := func(tx executor) (changed int64, err error) {
		for _, statement := range statements {
			result, err := tx.ExecContext(ctx, statement)
			if err != nil {
				return 0, err
			}
			changed += must(result.RowsAffected())
		}
		return changed, nil
	}
	for _, d := range w.cluster.nodes {
		var got int64
		call := migrate.Call{Keyspace: layout, Slot: layout.Slot(fmt.Sprint(key)), Key: fmt.Sprint(key)}
		err := d.store.Do(ctx, call, func(tx *mysql.Tx) (err error) {
			got, err = run(tx)
			return err
		})
		if errors.Is(err, migrate.ErrFenced) {
			continue
		}
		tx := must(w.plain.db.Begin())
		want, plainErr := run(tx)
		assert.NoError(w.plain, map[bool]func() error{true: tx.Commit, false: tx.Rollback}[plainErr == nil]())
		assert.Equal(w.plain, []any{want, plainErr == nil}, []any{got, err == nil}, "%s: %v, and without moves %v", statements, err, plainErr)
		w.changed += got
		return
	}
}

// A meddled store has writes made between the steps of a move.
type meddled struct {
	*mysql.Store
	*twins
}

func (m meddled) meddle(now bool) {
	for i := 0; now && i < 12; i++ {
		key := 1 + m.random.IntN(3)
		m.apply(key, m.Write(key)...)
	}
}

func (m meddled) Features(context.Context) (migrate.Features, error) {
	return migrate.Features{Format: 2, Scope: true, Patches: !m.byKey}, nil
}

func (m meddled) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	m.meddle(seq < 5)
	return m.Store.Import(ctx, scope, epoch, seq, batch)
}

func (m meddled) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	m.meddle(to.State == migrate.Frozen)
	defer m.meddle(to.State == migrate.Tracking)
	return m.Store.Advance(ctx, scope, to)
}
