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
func readHeader(ctx context.Context, db querier) (header, error) { return lockHeader(ctx, db, ``) }

func lockHeader(ctx context.Context, db querier, locking string) (h header, err error) {
	switch err := db.QueryRow(ctx, `SELECT to_json(store) FROM sharding.store `+locking).Scan(&h); {
	case errors.Is(err, pgx.ErrNoRows):
		return h, errNotSetUp
	case err != nil:
		return h, err
	case h.Format < 1 || h.Format > latestFormat:
		return h, fmt.Errorf("%w: the fence tables have format %d, and this release knows only 1 and 2", ErrFormat, h.Format)
	case h.Format == latestFormat && h.Upgraded == nil:
		return h, fmt.Errorf("%w: the fence tables claim format 2, but no upgrade raised them", ErrFormat)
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
	if migrate.RelatedSchemes(*h.Scheme, keyspace.Scheme()) {
		kind = migrate.ErrFenced
	}
	return fmt.Errorf("%w: the database has scheme %s, not %s", kind, *h.Scheme, keyspace.Scheme())
}

// Features implements [migrate.Versioned]. With foreign keys, catching up by row
// needs the rights to set session_replication_role and to read the tables that they refer to.
func (s *Store) Features(ctx context.Context) (f migrate.Features, err error) {
	err = s.transact(ctx, reading, func(tx pgx.Tx) error {
		h, err := readHeader(ctx, tx)
		latest := h.Format == latestFormat
		f = migrate.Features{Patches: latest}
		if err != nil || !latest {
			return err
		}
		c, err := s.currentCatalog(ctx, tx)
		if err != nil || !c.linked() {
			return err
		}
		var parents []uint32
		for _, t := range c.tables {
			for _, l := range t.parents() {
				parents = append(parents, l.Parent)
			}
		}
		err = tx.QueryRow(ctx, `SELECT bool_and(has_table_privilege(parent, 'SELECT')) IS NOT false FROM unnest($1::oid[]) parent`, parents).Scan(&f.Patches)
		if err == nil && f.Patches {
			f.Patches, err = trySilencing(ctx, tx)
		}
		return err
	})
	return f, err
}

// Upgrade implements [migrate.Versioned]. After this release's [Setup] it needs
// only the mover's rights, and otherwise those of Setup.
func (s *Store) Upgrade(ctx context.Context) error {
	if _, err := s.check(ctx); err != nil {
		return err
	}
	err := alter(ctx, s.pool, func(tx pgx.Tx) error {
		if h, err := readHeader(ctx, tx); err != nil || h.Format == latestFormat {
			return err
		}
		if err := install(ctx, tx); err != nil {
			return err
		}
		c, err := readCatalog(ctx, tx)
		for i := 0; err == nil && i < len(c.tables); i++ {
			err = c.tables[i].equip(ctx, tx)
		}
		if err == nil {
			_, err = tx.Exec(ctx, `UPDATE sharding.store SET format = 2, upgraded = now() WHERE format = 1`)
		}
		return err
	})
	if err != nil {
		return err
	}
	// The first release's fences lack the scheme, and would all take the slower guard.
	err = s.transact(ctx, writing, func(tx pgx.Tx) error {
		h, err := lockHeader(ctx, tx, `FOR SHARE`)
		if err == nil {
			_, err = tx.Exec(ctx, `UPDATE sharding.fences SET scheme = $1 WHERE scheme IS NULL AND state = 'serving'`, h.Scheme)
		}
		return err
	})
	if err == nil {
		_, err = s.recheck(ctx)
	}
	return err
}

// SetStrict makes the database refuse every change to a sharded table that is
// made outside a guarded call, or allows them again. It needs format 2.
func (s *Store) SetStrict(ctx context.Context, strict bool) error {
	return s.transact(ctx, writing, func(tx pgx.Tx) error {
		h, err := readHeader(ctx, tx)
		if err == nil {
			err = h.requireLatest()
		}
		if err == nil {
			_, err = tx.Exec(ctx, `UPDATE sharding.store SET is_strict = $1`, strict)
		}
		return err
	})
}

// Stamp implements [migrate.Stamper].
func (s *Store) Stamp(ctx context.Context, schema bool) (stamp migrate.Stamp, err error) {
	err = s.transact(ctx, reading, func(tx pgx.Tx) error {
		if schema {
			version, err := readCatalogVersion(ctx, tx)
			if err != nil {
				return err
			}
			stamp.Schema = version.definitions
		}
		// A dump that is restored into the running server gives one of these another OID.
		return tx.QueryRow(ctx, `SELECT concat_ws(' ', pg_postmaster_start_time(), oid, 'sharding.fences'::regclass::oid)
			FROM pg_database WHERE datname = current_database()`).Scan(&stamp.Life)
	})
	return stamp, err
}
