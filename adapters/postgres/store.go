// Package postgres lets package migrate move the rows of your own PostgreSQL
// tables between databases while they are in use.
//
// Call [Setup] once on each database, and give a [Store] for each to
// migrate.NewMover and migrate.NewClient. A database that already has rows also
// needs [Store.Adopt].
package postgres

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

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

// A Store is one database. It is safe for concurrent use.
type Store struct {
	pool *pgxpool.Pool
	cfg  Config

	traits      atomic.Pointer[traits] // nil until the server has passed its checks
	lastCatalog atomic.Pointer[catalog]
	load        tally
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
	_ migrate.Cutter     = (*Store)(nil)
)

// NewStore returns the store of a database that [Setup] has prepared. It fails
// with [ErrSettings] if the server is a standby or does not make commits durable.
func NewStore(ctx context.Context, pool *pgxpool.Pool, cfg Config) (*Store, error) {
	s := &Store{pool: pool, cfg: cfg}
	if !cfg.Lazy {
		if _, err := s.check(ctx); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Close closes the store's pool.
func (s *Store) Close() { s.pool.Close() }

// check examines the server, until it has passed once. Callers do not wait for
// each other, since each has its own deadline.
func (s *Store) check(ctx context.Context) (*traits, error) {
	if known := s.traits.Load(); known != nil {
		return known, nil
	}
	return s.recheck(ctx)
}

func (s *Store) recheck(ctx context.Context) (*traits, error) {
	known, err := readTraits(ctx, s.pool, s.cfg)
	if err != nil {
		return nil, err
	}
	if known.standby {
		return nil, fmt.Errorf("%w: it is a standby, whose fences may be out of date", ErrSettings)
	}
	s.traits.Store(known)
	return known, nil
}

type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}
