// Package postgres shards your own PostgreSQL tables across databases, and moves
// their rows while they are in use.
//
// Call [Setup] once on each database, and give migrate.NewMover a [Store] for each.
// A database that already has rows also needs [Store.Adopt]. The application uses
// [OpenDB], or migrate.NewClient with the same stores.
package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/adapters/postgres/internal/admin"
	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/transfer"
	"github.com/sharding/sharding/migrate"
)

// Config configures a [Store]. The zero value works.
type Config struct {
	// SkipDurabilityCheck accepts settings and unlogged tables with which a
	// crash loses committed writes, and so may give a slot two owners.
	SkipDurabilityCheck bool
	// Lazy puts off the checks of [NewStore] until the store is first used, so
	// that a service can start while one of its nodes is down.
	Lazy bool
	// MaxServerConns is about the most connections that the stores of one [Opener]
	// have to one server. 0 means 32; allow four for each move that runs at once.
	MaxServerConns int
}

// A Store is one database. It is a [migrate.Store] with all the optional abilities,
// and a [migrate.Guard]. It is safe for concurrent use.
type Store struct {
	*moverSide
	db   *pgdb.DB
	load guard.LoadSample
}

type moverSide = transfer.Store

func newStore(pool *pgxpool.Pool, cfg Config) *Store {
	db := &pgdb.DB{Pool: pool, SkipDurabilityCheck: cfg.SkipDurabilityCheck}
	return &Store{moverSide: transfer.NewStore(db), db: db}
}

var (
	_ migrate.Store      = (*Store)(nil)
	_ migrate.Guard[*Tx] = (*Store)(nil)
	_ migrate.Versioned  = (*Store)(nil)
	_ migrate.Stamper    = (*Store)(nil)
	_ migrate.Replicated = (*Store)(nil)
	_ migrate.Evictor    = (*Store)(nil)
	_ migrate.Patcher    = (*Store)(nil)
	_ migrate.Measurer   = (*Store)(nil)
	_ migrate.Founder    = (*Store)(nil)
	_ migrate.Inspector  = (*Store)(nil)
	_ migrate.Cutter     = (*Store)(nil)
)

// NewStore returns the store of a database that [Setup] has prepared. It fails
// with [ErrSettings] if the server is a standby or does not make commits durable.
func NewStore(ctx context.Context, pool *pgxpool.Pool, cfg Config) (*Store, error) {
	s := newStore(pool, cfg)
	if !cfg.Lazy {
		if _, err := s.db.Check(ctx); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Close closes the store's pool.
func (s *Store) Close() { s.db.Pool.Close() }

// SetStrict makes the database refuse every change to a sharded table that is
// made outside a guarded call, as [Store.Adopt] does, or allows them again.
func (s *Store) SetStrict(ctx context.Context, strict bool) error {
	return s.db.Transact(ctx, pgdb.Writing, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `UPDATE sharding.store SET strict_mode = $1`, strict)
		return err
	})
}

// Upgrade implements [migrate.Versioned]. It needs the rights of [Setup].
func (s *Store) Upgrade(ctx context.Context) error { return admin.Upgrade(ctx, s.db) }
