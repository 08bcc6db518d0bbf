package transfer

import (
	"sync"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// A catalogCache keeps the catalogs of the latest moves, since reading one takes
// too long for a freeze. A move during which the definitions change never commits.
type catalogCache struct {
	mu      sync.Mutex
	byEpoch map[uint64]*catalog.Catalog
}

func (cache *catalogCache) get(epoch uint64) *catalog.Catalog {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	return cache.byEpoch[epoch]
}

func (cache *catalogCache) put(epoch uint64, found *catalog.Catalog) {
	const kept = 16
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if len(cache.byEpoch) == 0 || len(cache.byEpoch) == kept {
		cache.byEpoch = map[uint64]*catalog.Catalog{}
	}
	cache.byEpoch[epoch] = found
}

// movable reads the catalog for a move, unless moving its tables could lose rows.
func (s *Store) movable(c *mydb.Session, epoch uint64) (*catalog.Catalog, error) {
	found, err := catalog.Read(c)
	if err != nil {
		return nil, err
	}
	if err := sqlschema.Refusal(found.MoveProblems()); err != nil {
		return nil, err
	}
	if epoch != 0 {
		s.catalogs.put(epoch, found)
	}
	return found, nil
}

// catalogOf is movable for a move that may have read it already.
func (s *Store) catalogOf(c *mydb.Session, epoch uint64) (*catalog.Catalog, error) {
	if found := s.catalogs.get(epoch); found != nil {
		return found, nil
	}
	return s.movable(c, epoch)
}
