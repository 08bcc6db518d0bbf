package transfer

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Import implements [migrate.Store]. It fails with [ErrSchema] if this database
// has other sharded tables or columns than the source, if the rows would break a
// constraint, or if a sequence would later repeat an imported value.
func (s *Store) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	data, err := decodePayload(batch)
	if err != nil {
		return err
	}
	return s.moveRows(ctx, scope, func(tx pgx.Tx) error {
		last, err := lockBatch(ctx, tx, scope, epoch)
		if err == nil && (last == 0 || data.Last) { // in between, the lock has vouched for them
			err = checkFences(ctx, tx, scope.Slots, epoch, migrate.Importing)
		}
		if err != nil || seq <= last {
			return err
		}
		if _, err := tx.Exec(ctx, `UPDATE sharding.fences SET batch = $2 WHERE slot = $1`, scope.Slots[0], seq); err != nil {
			return err
		}
		c, err := s.movableCatalog(ctx, tx)
		if err != nil {
			return err
		}
		im := importer{tableSet: c, payload: data, tx: tx, scope: scope, epoch: epoch}
		return im.apply(ctx, batch.Delete)
	})
}

// lockBatch returns the number of the last batch that the epoch has imported, and
// fails if that is lower than expected. An epoch's slots leave Importing
// together, so locking the first holds them all.
func lockBatch(ctx context.Context, tx pgx.Tx, scope migrate.Scope, epoch uint64) (uint64, error) {
	var last *uint64
	err := tx.QueryRow(ctx, `SELECT (SELECT batch FROM sharding.fences WHERE slot = $1 AND epoch = $2 AND state = 'importing' FOR UPDATE)`,
		scope.Slots[0], epoch).Scan(&last)
	switch {
	case err != nil || last == nil:
		return 0, err
	case *last < scope.Expect.Batch:
		return 0, fmt.Errorf("%w: the database holds %d of the %d batches that it acknowledged", migrate.ErrFenced, *last, scope.Expect.Batch)
	}
	return *last, nil
}

// An importer applies one batch.
type importer struct {
	*tableSet
	payload
	tx       pgx.Tx
	scope    migrate.Scope
	epoch    uint64
	silenced bool
}

func (im *importer) apply(ctx context.Context, staleKeys []string) error {
	if im.Catalog != "" && im.Catalog != im.summary {
		return migrate.RemedySetup.Errorf("%w: the source shards %s but the target %s; declare the same tables in every database",
			sqlschema.ErrSchema, im.Catalog, im.summary)
	}
	// A patch removes parents and adds them again, which must not cascade.
	im.silenced = im.needsSilence() || im.Patch && im.hasForeignKeys()
	for _, count := range im.Orphans {
		im.silenced = im.silenced || count > 0
	}
	if im.silenced {
		if err := pgdb.SilenceTriggers(ctx, im.tx); err != nil {
			return err
		}
	}
	if err := im.noteCopy(ctx, staleKeys); err != nil {
		return err
	}
	if err := im.noteKeys(ctx, staleKeys); err != nil {
		return err
	}
	if err := im.deleteKeys(ctx, staleKeys); err != nil {
		return err
	}
	for _, lines := range im.Sections {
		if err := im.applySection(ctx, lines); err != nil {
			return err
		}
	}
	if im.Last {
		if err := im.Sequences.catchUp(ctx, im.tx); err != nil {
			return err
		}
	}
	if im.Last && im.silenced {
		return im.checkWhole(ctx)
	}
	return nil
}

// noteCopy records which of the source's transactions the copy holds, which is
// no longer one snapshot once keys have been replaced.
func (im *importer) noteCopy(ctx context.Context, staleKeys []string) error {
	copied := im.Snapshot
	if len(staleKeys) > 0 {
		copied = mixedCopy
	}
	if copied == "" {
		return nil
	}
	_, err := im.tx.Exec(ctx, `UPDATE sharding.fences SET copied = $2 WHERE slot = $1 AND copied IS DISTINCT FROM $2`, im.scope.Slots[0], copied)
	return err
}

func (im *importer) deleteKeys(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	if err := requireInScope(im.scope, keys); err != nil {
		return err
	}
	tables, err := im.occupied(ctx, im.tx)
	for i := len(tables) - 1; err == nil && i >= 0; i-- {
		rows := selectKeys(tables[i], keys)
		_, err = im.tx.Exec(ctx, deleteVersions(tables[i], rows.from), unprepared(rows.args)...)
	}
	return err
}

// deleteVersions deletes the rows whose tableoid and ctid a subquery yields.
func deleteVersions(t *table, subquery string) string {
	if !t.Partitioned { // then they can be visited in the order of their pages
		return fmt.Sprintf(`DELETE FROM ONLY %s WHERE ctid = ANY (ARRAY(SELECT ctid FROM %s chosen WHERE tableoid = %d::oid))`, t, subquery, t.OID)
	}
	return `DELETE FROM ` + t.String() + ` t USING (SELECT tableoid, ctid FROM ` + subquery + ` chosen OFFSET 0) chosen
		WHERE t.ctid = chosen.ctid AND t.tableoid = chosen.tableoid`
}

func (im *importer) applySection(ctx context.Context, lines section) error {
	if lines.Action == listKeys {
		return im.addList(ctx, lines.lines)
	}
	t := im.find(func(t *table) bool { return t.String() == lines.Table })
	columns := t.columnList()
	if lines.Action == removeRows {
		return im.removeRows(ctx, t, lines)
	}
	switch {
	case columns != lines.Columns:
		return fmt.Errorf("%w: table %s has columns %s on the source but %s on the target", sqlschema.ErrSchema, t, lines.Columns, columns)
	case lines.Action != addRows:
		return im.applyHistories(ctx, t, lines)
	case im.Patch, t.Bound:
		return im.insertChecked(ctx, t, lines.lines)
	}
	if err := im.checkSerials(ctx, t, lines.lines); err != nil {
		return err
	}
	_, err := im.tx.Conn().PgConn().CopyFrom(ctx, bytes.NewReader(lines.lines), `COPY `+t.String()+` (`+columns+`) FROM STDIN`)
	return err
}

func (im *importer) checkSerials(ctx context.Context, t *table, lines []byte) error {
	for _, s := range t.Serials {
		if err := s.check(ctx, im.tx, t, lines); err != nil {
			return err
		}
	}
	return nil
}

// checkWhole checks the constraints of a copy that is now complete, so that
// none is left for the freeze. A patch's own rows were checked as they came.
func (im *importer) checkWhole(ctx context.Context) error {
	scope := im.scope
	scope.Keys = im.Keys
	for _, t := range slices.Backward(im.tables) {
		links := im.targetOnly(t, im.Orphans)
		if len(links) == 0 && (im.Patch || !im.needsChecking(t, im.Orphans)) {
			continue
		}
		rows, found, err := selectScope(ctx, im.tx, t, scope)
		if err == nil && found && !im.Patch {
			err = im.checkSilenced(ctx, im.tx, t, rows, im.Orphans)
		}
		for i := 0; err == nil && found && i < len(links); i++ {
			err = links[i].check(ctx, im.tx, t, rows, 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
