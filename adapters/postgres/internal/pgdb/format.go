package pgdb

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Format is the version of the schema "sharding".
const Format = 3

// A Header is the one row of sharding.store, whose columns are described there.
type Header struct {
	Format, Version int
	Scheme          string // empty until the first fence is set
	Adopted         bool
	Strict          *bool `json:"strict_mode"`
	Principals      []string
	Profile         int
	Served          int64
	Held            int
	Remainder       *int // nil until the node has a series of IDs
}

// Shared reports whether clients of an older format may still be at work.
func (h Header) Shared() bool { return h.Format < h.Version }

// StrictOnceAdopted reports whether the database refuses unguarded writes, or will from its first move.
func (h Header) StrictOnceAdopted() bool { return h.Strict == nil || *h.Strict }

// Gate returns what lets a call through a serving fence without sharding.enter, or nil if nothing may.
func (h Header) Gate() *string {
	if h.Shared() {
		return nil
	}
	gate := Gate(h.Profile, h.Scheme)
	return &gate
}

// Gate is what a call shows to a fence.
func Gate(profile int, scheme string) string { return strconv.Itoa(profile) + " " + scheme }

// ReadHeader fails unless the database is in today's format.
func ReadHeader(ctx context.Context, db Querier) (Header, error) { return LockHeader(ctx, db, ``) }

// LockHeader is [ReadHeader] with a locking clause.
func LockHeader(ctx context.Context, db Querier, locking string) (h Header, err error) {
	switch err := db.QueryRow(ctx, `SELECT to_json(store) FROM sharding.store `+locking).Scan(&h); {
	case errors.Is(err, pgx.ErrNoRows):
		return h, sqlschema.ErrNotSetUp
	case err != nil:
		return h, err
	case h.Format < 1 || max(h.Format, h.Version) > Format:
		return h, fmt.Errorf("%w: the fence tables have format %d, and the newest that this release knows is %d", sqlschema.ErrFormat, max(h.Format, h.Version), Format)
	case h.Version < Format:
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
