// Package transfer is a database as the mover sees it: fences, copying rows,
// catching up with changes, purging and measuring.
package transfer

import (
	"sync/atomic"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
)

// A Store implements [migrate.Store] and most of its optional interfaces.
type Store struct {
	db          *pgdb.DB
	lastCatalog atomic.Pointer[tableSet]
}

// NewStore does no I/O.
func NewStore(db *pgdb.DB) *Store { return &Store{db: db} }

// SlotsPerMove asks for few large moves, since each lists all the keys.
// A freeze rewrites each slot's fence three times, so more would hold writes too long.
func (*Store) SlotsPerMove() int { return 1 << 13 }
