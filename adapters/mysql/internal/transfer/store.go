// Package transfer is a database as the mover sees it: fences, copying rows,
// catching up with changes, purging and measuring.
package transfer

import (
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/retry"
)

// A Store implements [migrate.Store] and most of its optional interfaces.
type Store struct {
	db       *mydb.DB
	catalogs catalogCache
	life     bootWatch
	schema   schemaWatch
}

// NewStore does no I/O.
func NewStore(db *mydb.DB) *Store { return &Store{db: db} }

// polling asks less and less often.
var polling = retry.Backoff{First: 200 * time.Microsecond, Factor: 1.5, Max: 50 * time.Millisecond}

// SlotsPerMove asks for few moves, since each lists all of the database's keys.
// A larger one would take longer to freeze, which changes the fence of every slot.
func (*Store) SlotsPerMove() int { return 2048 }
