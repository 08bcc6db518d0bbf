package postgres_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/schemagen"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
)

func (s *Suite) TestGeneratedSchemasMove() {
	seed := seeded.Seed(s.T())
	for n := range uint64(3) {
		s.Run(fmt.Sprint(n), func() {
			random := rand.New(rand.NewPCG(seed, n))
			generated := schemagen.New(random, true)
			ddl, tables := strings.Join(generated.DDL, ";\n"), []postgres.Table{reference(schemagen.Reference)}
			for _, name := range generated.Tables() {
				tables = append(tables, postgres.Table{Name: name, Key: schemagen.Key})
			}
			f, a, b := s.fleetOfTwo(ddl, tables...)
			plain := s.database(s.T(), ddl)
			w := &schemagen.Twins{Schema: generated, T: s.T()}
			w.Plain = schemagen.Twin{Run: plain.runUnguarded, Rows: plain.column}
			w.Cluster.Rows = func(query string) []string { return slices.Concat(a.column(query), b.column(query)) }
			w.Cluster.Run = func(key string, statements []string) (changed int64, err error) {
				owner, sql := a, strings.Join(statements, "; ")
				if a.tryWrite(key, `SELECT`) != nil {
					owner = b
				}
				if !strings.Contains(sql, "INSERT") && random.IntN(4) == 0 && owner.tryWrite(key, `SELECT`) == nil { // as from psql
					return owner.runUnguarded(key, statements)
				}
				err = owner.do(key, func(tx *postgres.Tx) error {
					tag, err := tx.Exec(s.T().Context(), sql)
					changed = tag.RowsAffected()
					return err
				})
				return changed, err
			}
			open := func(node sharding.Node) (meddled, error) { return meddled{f.dbs[node.ID].store, w, n == 2}, nil }
			f.mover = must(migrate.NewMover(f.topo, open, migrate.Config{FreezeTimeout: time.Minute, CallTimeout: time.Minute}))
			w.Move(f.run)
			f.requireSound()
		})
	}
}

func (d *database) runUnguarded(_ string, statements []string) (int64, error) {
	tag, err := d.pool.Exec(d.t.Context(), strings.Join(statements, "; "))
	return tag.RowsAffected(), err
}

func (d *database) column(query string) []string {
	rows, _ := d.pool.Query(d.t.Context(), query)
	return must(pgx.CollectRows(rows, pgx.RowTo[string]))
}

// A meddled store has writes made before the steps of a move.
type meddled struct {
	*postgres.Store
	twins *schemagen.Twins
	byKey bool // moves catch up by whole keys
}

func (m meddled) Features(ctx context.Context) (migrate.Features, error) {
	features, err := m.Store.Features(ctx)
	features.Patches = features.Patches && !m.byKey
	return features, err
}

func (m meddled) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	m.twins.Importing(seq)
	return m.Store.Import(ctx, scope, epoch, seq, batch)
}

func (m meddled) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	return m.twins.Advance(to, func() error { return m.Store.Advance(ctx, scope, to) })
}
