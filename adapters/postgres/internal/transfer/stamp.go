package transfer

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/migrate"
)

// Stamp implements [migrate.Stamper].
func (s *Store) Stamp(ctx context.Context, schema bool) (stamp migrate.Stamp, err error) {
	err = s.db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
		if schema {
			version, err := readCatalogVersion(ctx, tx)
			if err != nil {
				return err
			}
			stamp.Schema = version
		}
		// A dump that is restored into the running server gives one of these another OID.
		return tx.QueryRow(ctx, `SELECT concat_ws(' ', pg_postmaster_start_time(), oid, 'sharding.fences'::regclass::oid)
			FROM pg_database WHERE datname = current_database()`).Scan(&stamp.Life)
	})
	return stamp, err
}

// Features implements [migrate.Versioned]. With foreign keys, catching up by row
// needs the rights to set session_replication_role and to read the tables that they refer to.
func (s *Store) Features(ctx context.Context) (migrate.Features, error) {
	f := migrate.Features{Patches: true}
	err := s.db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
		c, err := s.currentCatalog(ctx, tx)
		if err == nil {
			err = tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM sharding.declarations WHERE kind = 'global' OR cardinality(claimed) > 0)
				OR EXISTS (TABLE sharding.counters)`).Scan(&f.Globals)
		}
		if err != nil || !c.hasForeignKeys() {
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
			f.Patches, err = pgdb.TrySilencing(ctx, tx)
		}
		return err
	})
	return f, err
}
