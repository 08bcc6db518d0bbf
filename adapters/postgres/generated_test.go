package postgres_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/schemagen"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
)

// The same writes go to a database that is never sharded, and to a cluster between
// the steps of its moves. Each must have the same outcome, and leave the same rows.
func (s *Suite) TestGeneratedSchemasMove() {
	seed := seeded.Seed(s.T())
	for n := range uint64(3) {
		s.Run(fmt.Sprint(n), func() {
			random := rand.New(rand.NewPCG(seed, n))
			generated := schemagen.New(random, true)
			ddl, tables := strings.Join(generated.DDL, ";\n"), []postgres.Table{reference(schemagen.Reference)}
			s.T().Log(ddl)
			for _, name := range generated.Tables() {
				tables = append(tables, postgres.Table{Name: name, Key: schemagen.Key})
			}
			f, a, b := s.fleetOfTwo(ddl, tables...)
			w := &twins{Schema: generated, random: random, plain: s.database(s.T(), ddl), nodes: []*database{a, b}, byKey: n%3 == 2}
			for range 100 {
				key := w.key()
				w.apply(key, w.Insert(key))
			}
			open := func(node sharding.Node) (meddled, error) { return meddled{f.dbs[node.ID].store, w}, nil }
			f.mover = must(migrate.NewMover(f.topo, open, migrate.Config{FreezeTimeout: time.Minute, CallTimeout: time.Minute}))
			for _, nodes := range [][]string{{"a", "b"}, {"b"}, {"a"}} {
				f.spread(nodes...)
				w.requireSameRows()
			}
			f.requireSound()
			s.Greater(w.changed, 50, "few writes had any effect")
		})
	}
}

type twins struct {
	*schemagen.Schema
	random  *rand.Rand
	plain   *database
	nodes   []*database
	byKey   bool // moves catch up as in format 1
	changed int
}

func (w *twins) key() int { return 1 + w.random.IntN(3) }

// apply passes over a key that is frozen. It may be called from the mover's goroutines.
func (w *twins) apply(key int, statements ...string) {
	ctx, sql := w.plain.t.Context(), strings.Join(statements, "; ")
	var got, want pgconn.CommandTag
	owner := slices.IndexFunc(w.nodes, func(d *database) bool { return d.tryWrite(fmt.Sprint(key), `SELECT`) == nil })
	var err error
	switch {
	case owner < 0:
		return
	case !strings.Contains(sql, "INSERT") && w.random.IntN(4) == 0: // as from psql
		got, err = w.nodes[owner].pool.Exec(ctx, sql)
	default:
		err = w.nodes[owner].do(fmt.Sprint(key), func(tx *postgres.Tx) (err error) {
			got, err = tx.Exec(ctx, sql)
			return err
		})
	}
	want, plainErr := w.plain.pool.Exec(ctx, sql)
	if assert.Equal(w.plain.t, plainErr == nil, err == nil, "%s: %v, and without moves %v", sql, err, plainErr) && err == nil {
		assert.Equal(w.plain.t, want, got, sql)
		w.changed += int(got.RowsAffected())
	}
}

func (w *twins) meddle() {
	for range 12 {
		key := w.key()
		w.apply(key, w.Write(key)...)
	}
}

func (w *twins) requireSameRows() {
	for _, name := range w.Tables() {
		read := func(d *database) []string {
			rows, _ := d.pool.Query(d.t.Context(), w.Dump(name))
			return must(pgx.CollectRows(rows, pgx.RowTo[string]))
		}
		require.ElementsMatch(w.plain.t, read(w.plain), slices.Concat(read(w.nodes[0]), read(w.nodes[1])), name)
	}
}

// A meddled store has writes made before the steps of a move.
type meddled struct {
	*postgres.Store
	twins *twins
}

func (m meddled) Features(ctx context.Context) (migrate.Features, error) {
	features, err := m.Store.Features(ctx)
	features.Patches = features.Patches && !m.twins.byKey
	return features, err
}

func (m meddled) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	if seq < 5 { // then the move may catch up
		m.twins.meddle()
	}
	return m.Store.Import(ctx, scope, epoch, seq, batch)
}

func (m meddled) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	if to.State == migrate.Frozen {
		m.twins.meddle()
	}
	err := m.Store.Advance(ctx, scope, to)
	if to.State == migrate.Tracking {
		m.twins.meddle()
	}
	return err
}
