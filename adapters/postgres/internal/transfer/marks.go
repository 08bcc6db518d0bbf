package transfer

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/migrate"
)

// Marks implements [migrate.Store]. Each write appends a row, and rows commit
// out of order, so the newest version cannot stand for the rest. A key's rows
// are replaced by one with a fresh version, which no earlier Unmark can match.
func (s *Store) Marks(ctx context.Context, scope migrate.Scope, epoch uint64, limit int) ([]migrate.Mark, error) {
	among, slots := amongSlots(scope.Slots)
	collapse := `
		WITH chosen AS (
			SELECT slot, key, array_agg(version) AS versions FROM sharding.marks
			WHERE ` + among + ` AND (coalesce(cardinality($2::text[]), 0) = 0 OR key = ANY ($2))
			GROUP BY slot, key LIMIT $3
		), removed AS (
			DELETE FROM sharding.marks WHERE (slot, version) IN (
				SELECT slot, unnest(versions) FROM chosen WHERE cardinality(versions) > 1)
		), added AS (
			INSERT INTO sharding.marks (slot, key) SELECT slot, key FROM chosen WHERE cardinality(versions) > 1
			RETURNING key, version
		)
		SELECT key, versions[1] FROM chosen WHERE cardinality(versions) = 1
		UNION ALL SELECT key, version FROM added`
	var marks []migrate.Mark
	err := s.db.Transact(ctx, evictable(pgdb.WritingByIndex, scope), func(tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, collapse, slots, scope.Keys, limit)
		marks, err = pgx.CollectRows(rows, pgx.RowToStructByPos[migrate.Mark])
		if err != nil {
			return err
		}
		return checkFences(ctx, tx, scope.Slots, epoch, migrate.Tracking, migrate.Frozen) // last, since an abort drops the marks
	})
	return marks, err
}

// Unmark implements [migrate.Store]. It needs no lock on the fences, because a
// later move has no mark with these versions.
func (s *Store) Unmark(ctx context.Context, scope migrate.Scope, epoch uint64, marks []migrate.Mark) error {
	slots, versions := make([]int, len(marks)), make([]uint64, len(marks))
	for i, mark := range marks {
		slots[i], versions[i] = scope.Keyspace.Slot(mark.Key), mark.Version
	}
	return s.clearMarks(ctx, scope, epoch, `DELETE FROM sharding.marks
		WHERE (slot, version) IN (SELECT * FROM unnest($1::integer[], $2::bigint[]))`, slots, versions)
}

func (s *Store) clearMarks(ctx context.Context, scope migrate.Scope, epoch uint64, deletion string, args ...any) error {
	kind := evictable(pgdb.WritingByIndex, scope)
	kind.BeginQuery += `; SET LOCAL synchronous_commit = off` // a mark that a crash brings back does no harm
	return s.db.Transact(ctx, kind, func(tx pgx.Tx) error {
		if err := checkFences(ctx, tx, scope.Slots, epoch, migrate.Tracking, migrate.Frozen); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, deletion, args...)
		return err
	})
}
