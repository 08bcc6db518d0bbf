// Package mysql shards your own MySQL or MariaDB tables across databases, and moves
// their rows while they are in use.
//
// Call [Setup] once on each database, and give migrate.NewMover a [Store] for each.
// A database that already has rows also needs [Store.Adopt]. The application uses
// [OpenDB], or migrate.NewClient with the same stores.
package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql/internal/guard"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/adapters/mysql/internal/upgrade"
	"github.com/sharding/sharding/migrate"
)

// Config configures a [Store]. The zero value works.
type Config struct {
	// SkipDurabilityCheck accepts settings with which a crash loses committed
	// writes, and so may give a slot two owners. It also accepts replicas that are not listed.
	SkipDurabilityCheck bool
	// Lazy makes NewStore do no I/O. The server is checked at first use.
	Lazy bool
	// Standbys are this database on the replicas that may replace its server. A
	// move waits for them, and a server cannot tell how far they are behind.
	Standbys []*sql.DB
	// StandbyDSNs takes the place of Standbys for an [Opener], and lists a node's.
	StandbyDSNs func(sharding.Node) []string
	// MaxServerConns is about the most connections that the stores of one [Opener]
	// have to one server. 0 means 32; allow four for each move that runs at once.
	MaxServerConns int
}

// A Store is one database. It is a [migrate.Store] with all the optional abilities,
// and a [migrate.Guard]. It is safe for concurrent use.
type Store struct {
	*moverSide
	db   *mydb.DB
	node atomic.Pointer[guard.Node] // as a call last read it
}

type moverSide = transfer.Store

func newStore(pool *sql.DB, cfg Config) *Store {
	db := &mydb.DB{Pool: pool, Standbys: cfg.Standbys, SkipDurabilityCheck: cfg.SkipDurabilityCheck}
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
	_ migrate.Cutter     = (*Store)(nil)
	_ migrate.Founder    = (*Store)(nil)
	_ migrate.Inspector  = (*Store)(nil)
	_ migrate.Measurer   = (*Store)(nil)
)

// NewStore returns the store of a database that [Setup] has prepared. db comes
// from go-sql-driver/mysql, and names the database. NewStore fails with
// [ErrSettings] if the server is read-only or does not make commits durable.
func NewStore(ctx context.Context, db *sql.DB, cfg Config) (*Store, error) {
	if cfg.StandbyDSNs != nil {
		return nil, fmt.Errorf("mysql: %w config: StandbyDSNs is for an Opener; give NewStore Standbys", migrate.ErrInvalid)
	}
	s := newStore(db, cfg)
	if !cfg.Lazy {
		if err := s.db.Check(ctx); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Close closes the store's database handle and those of its standbys.
func (s *Store) Close() { s.db.Close() }

// SetStrict says whether an adopted database refuses every write outside a guarded
// call, as it does at first. Otherwise it refuses them only while keys are moving.
// TRUNCATE fires no trigger, so only withholding the privilege DROP refuses that.
func (s *Store) SetStrict(ctx context.Context, strict bool) error {
	return engine.SetStrict(ctx, s.db, strict)
}

// Upgrade implements [migrate.Versioned]. Instances of the older release go on working until [Store.Adopt].
func (s *Store) Upgrade(ctx context.Context) error { return upgrade.Run(ctx, s.db) }

// Features implements [migrate.Versioned]. A move asks for them before it begins, which
// is when a database that had no rows at [Setup] is adopted.
func (s *Store) Features(ctx context.Context) (migrate.Features, error) {
	if _, err := engine.Arm(ctx, s.db); err != nil {
		return migrate.Features{}, err
	}
	features := migrate.Features{Patches: true}
	err := s.db.Pool.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM sharding_tables WHERE kind = 'global' OR claimed LIKE '[{%')
		OR EXISTS (SELECT 1 FROM sharding_counters)`).Scan(&features.Globals)
	return features, mydb.Wrap(err)
}

// Advance implements [migrate.Store].
func (s *Store) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	if to.State == migrate.Importing || to.State == migrate.Tracking {
		if _, err := engine.Arm(ctx, s.db); err != nil {
			return err
		}
	}
	return s.moverSide.Advance(ctx, scope, to)
}

// Recut implements [migrate.Cutter].
func (s *Store) Recut(ctx context.Context, cut migrate.Cut) error {
	if err := s.moverSide.Recut(ctx, cut); err != nil {
		return err
	}
	return upgrade.FollowCut(ctx, s.db, cut)
}
