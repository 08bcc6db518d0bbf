package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

const latestFormat = 2

// A header is the one row of sharding.store. The first release's has only the
// first two fields, and Setup adds the rest of schema.sql to either format.
type header struct {
	Format   int
	Scheme   *string
	Upgraded *string
	Strict   *bool `json:"is_strict"`
}

// complete reports whether the schema has more than the first release installed.
func (h header) complete() bool { return h.Strict != nil }

// readHeader fails with [ErrFormat] unless this release knows the format.
func readHeader(ctx context.Context, db querier) (h header, err error) {
	switch err := db.QueryRow(ctx, `SELECT to_json(store) FROM sharding.store`).Scan(&h); {
	case errors.Is(err, pgx.ErrNoRows):
		return h, errNotSetUp
	case err != nil:
		return h, err
	case h.Format < 1 || h.Format > latestFormat:
		return h, fmt.Errorf("%w: the fence tables have format %d, and this release knows only 1 and 2", ErrFormat, h.Format)
	case h.Format == latestFormat && h.Upgraded == nil:
		return h, fmt.Errorf("%w: the fence tables claim format 2, but Upgrade did not raise them", ErrFormat)
	}
	return h, nil
}

func (h header) requireLatest() error {
	if h.Format < latestFormat {
		return migrate.ErrNeedsUpgrade
	}
	return nil
}

// checkScheme fails if the database has a scheme, and it is another.
func (h header) checkScheme(keyspace migrate.Keyspace) error {
	if h.Scheme == nil || *h.Scheme == keyspace.Scheme() {
		return nil
	}
	kind := migrate.ErrScheme
	if migrate.Related(*h.Scheme, keyspace.Scheme()) {
		kind = migrate.ErrFenced
	}
	return fmt.Errorf("%w: the database has scheme %s, not %s", kind, *h.Scheme, keyspace.Scheme())
}
