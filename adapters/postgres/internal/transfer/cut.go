package transfer

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Recut implements [migrate.Cutter]. It changes only fences.
func (s *Store) Recut(ctx context.Context, cut migrate.Cut) error {
	if err := s.db.Transact(ctx, pgdb.Writing, func(tx pgx.Tx) error { return switchScheme(ctx, tx, cut) }); err != nil {
		return err
	}
	return s.awaitAdmitted(ctx, cut.Old)
}

func switchScheme(ctx context.Context, tx pgx.Tx, cut migrate.Cut) error {
	h, err := pgdb.LockHeader(ctx, tx, `FOR UPDATE`) // which also makes a repeat wait for synchronous standbys
	if err != nil || h.Scheme == cut.To.Scheme() {
		return err
	}
	if err := sqlschema.CheckCut(h.Scheme, cut); err != nil {
		return err
	}
	h.Scheme = cut.To.Scheme()

	var batch pgx.Batch
	batch.Queue(`UPDATE sharding.store SET scheme = $1`, h.Scheme)
	batch.Queue(`INSERT INTO sharding.fences AS f (slot, epoch, state, holds, gate)
		SELECT slot, $3, 'serving', true, $4 FROM (SELECT unnest($1::integer[]) EXCEPT SELECT unnest($2::integer[]) ORDER BY 1) added (slot)
		ON CONFLICT (slot) DO UPDATE SET epoch = $3, state = 'serving', holds = true, batch = 0, gate = $4 WHERE f.epoch < $3`,
		cut.New, cut.Old, cut.Epoch, h.Gate())
	// The fences in use come last, because a call with a snapshot of its own waits for them.
	batch.Queue(`UPDATE sharding.fences SET gate = $1 WHERE state = 'serving' AND gate IS DISTINCT FROM $1`, h.Gate())
	var unserved int
	batch.Queue(`SELECT count(*) FROM (SELECT unnest($1::integer[]) EXCEPT SELECT slot FROM sharding.fences WHERE state = 'serving') unserved`,
		cut.Old).QueryRow(func(row pgx.Row) error { return row.Scan(&unserved) })
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	if unserved > 0 {
		return fmt.Errorf("%w: %d of %d slots are not serving", migrate.ErrFenced, unserved, len(cut.Old))
	}
	return Recount(ctx, tx, cut.To)
}
