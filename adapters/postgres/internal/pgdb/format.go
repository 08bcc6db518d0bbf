package pgdb

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Format is the version of the schema "sharding".
const Format = 2

// A Header is the one row of sharding.store.
type Header struct {
	Format int
	Scheme string // empty until the first fence is set
	Strict bool   `json:"is_strict"`
}

// ReadHeader fails unless the database is in today's format.
func ReadHeader(ctx context.Context, db Querier) (Header, error) { return LockHeader(ctx, db, ``) }

// LockHeader is [ReadHeader] with a locking clause.
func LockHeader(ctx context.Context, db Querier, locking string) (h Header, err error) {
	switch err := db.QueryRow(ctx, `SELECT to_json(store) FROM sharding.store `+locking).Scan(&h); {
	case errors.Is(err, pgx.ErrNoRows):
		return h, sqlschema.ErrNotSetUp
	case err != nil:
		return h, err
	case h.Format < 1 || h.Format > Format:
		return h, fmt.Errorf("%w: the fence tables have format %d, and the newest that this release knows is %d", sqlschema.ErrFormat, h.Format, Format)
	case h.Format < Format:
		return h, migrate.ErrNeedsUpgrade
	}
	return h, nil
}

// CheckScheme fails if the database has a scheme, and it is another.
func (h Header) CheckScheme(keyspace migrate.Keyspace) error {
	if h.Scheme == "" || h.Scheme == keyspace.Scheme() {
		return nil
	}
	return sqlschema.OtherScheme(h.Scheme, keyspace.Scheme())
}

// States are the values that sharding.fences allows.
var States = map[string]migrate.State{
	"unfenced": migrate.Unfenced, "importing": migrate.Importing, "tracking": migrate.Tracking,
	"frozen": migrate.Frozen, "serving": migrate.Serving, "gone": migrate.Gone,
}
