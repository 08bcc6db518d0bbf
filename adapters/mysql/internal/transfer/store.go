// Package transfer is a database as the mover sees it: fences, copying rows,
// catching up with changes, purging and measuring.
package transfer

import (
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/retry"
)

// A Store implements [migrate.Store] and most of its optional interfaces.
type Store struct {
	db       *mydb.DB
	keyForms catalog.KeyFormCache
	catalogs catalogCache
	life     bootWatch
}

// NewStore does no I/O.
func NewStore(db *mydb.DB) *Store { return &Store{db: db} }

// polling asks less and less often.
var polling = retry.Backoff{First: 200 * time.Microsecond, Factor: 1.5, Max: 50 * time.Millisecond}
