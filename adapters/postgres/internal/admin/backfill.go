package admin

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// backfill runs the statement once for each key, as a guarded call would, in the order of their
// bytes. Where confinement cannot keep it to a key, or cannot do that by an index, it runs once for all.
func (m *migration) backfill(ctx context.Context, node database) error {
	pool, err := node.ownPool(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	var listing, standIn string
	err = pgdb.AlterWaiting(ctx, pool, migrating, longLockWait, func(tx pgx.Tx) (err error) {
		if listing, standIn, err = m.planBackfill(ctx, tx); err != nil || listing != "" {
			return err
		}
		if e, err := m.claim(ctx, tx); err != nil || e.State == applied || e.State == finished {
			return err
		}
		return m.runOnce(ctx, tx)
	})
	if err != nil || listing == "" {
		return err
	}
	// A held cursor keeps the sorted keys on the server, and no snapshot.
	lister, err := pool.Acquire(ctx)
	if err != nil {
		return pgdb.Wrap(err)
	}
	defer lister.Release()
	if err := pgx.BeginTxFunc(ctx, lister, pgdb.Reading, pgdb.Statement(ctx, `DECLARE sharding_keys NO SCROLL CURSOR WITH HOLD FOR `+listing)); err != nil {
		return pgdb.Wrap(err)
	}
	const aim, mostKeys = 100 * time.Millisecond, 4096
	for size, more := 1, true; more; {
		rows, _ := lister.Query(ctx, `FETCH `+strconv.Itoa(size)+` FROM sharding_keys`, pgx.QueryExecModeExec)
		keys, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil {
			return pgdb.Wrap(err)
		}
		more = len(keys) == size
		began := time.Now()
		if err := pgdb.AlterWaiting(ctx, pool, migrating, longLockWait, func(tx pgx.Tx) error { return m.runKeys(ctx, tx, standIn, keys, more) }); err != nil {
			return err
		}
		if took := time.Since(began); took < aim/2 {
			size = min(2*size, mostKeys)
		} else if took > aim {
			size = max(1, size/2)
		}
	}
	return nil
}

// runOnce records the backfill first, since only a migration that is under way may write a claimed value.
func (m *migration) runOnce(ctx context.Context, tx pgx.Tx) error {
	if err := m.save(ctx, tx, entry{State: applied}); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, m.SQL); err != nil {
		return pgdb.Explain(err)
	}
	d, err := catalog.Read(ctx, tx)
	if err != nil {
		return err
	}
	return m.checkPlacement(ctx, tx, d, d)
}

// planBackfill returns the query for the keys of the tables that the statement uses, or "" if it must run once for all.
func (m *migration) planBackfill(ctx context.Context, tx pgx.Tx) (listing, standIn string, err error) {
	var used []uint32
	if _, err = tx.Conn().PgConn().Prepare(ctx, "", m.SQL, nil); err == nil { // which locks them
		err = tx.QueryRow(ctx, `SELECT ARRAY(SELECT coalesce(pg_partition_root(relation)::oid, relation) FROM pg_locks WHERE pid = pg_backend_pid() AND relation IS NOT NULL)`).Scan(&used)
	}
	if err != nil {
		return "", "", pgdb.Explain(err)
	}
	d, err := catalog.Read(ctx, tx)
	if err != nil {
		return "", "", err
	}
	var tables []*catalog.Relation
	for _, r := range d.Relations {
		switch {
		case !slices.Contains(used, r.OID) || r.Kind == sqlschema.Reference:
		case r.Kind == sqlschema.Sharded && r.Adopted && !r.Unconfined && !r.HashTags && r.KeyColumn.Indexed:
			tables = append(tables, r)
		default:
			return "", "", nil
		}
	}
	if len(tables) == 0 {
		return "", "", fmt.Errorf("%w backfill: it names no sharded table", migrate.ErrInvalid)
	}
	profile, err := guard.ReadProfile(ctx, tx)
	if err != nil {
		return "", "", err
	}
	keys := pgdb.Joined(tables, ` UNION ALL `, func(r *catalog.Relation) string { return `SELECT ` + r.KeyColumn.Text("") + ` FROM ` + r.String() })
	return `SELECT DISTINCT key FROM (` + keys + `) keys (key) WHERE key IS NOT NULL ORDER BY 1`, profile.StandIn(), nil
}

// runKeys reads how far the backfill is under a lock, so that it passes over the keys
// of an earlier try, or of a rival that was taken for dead and is still at it.
func (m *migration) runKeys(ctx context.Context, tx pgx.Tx, standIn string, keys []string, more bool) error {
	e, err := m.claim(ctx, tx)
	if err != nil || e.State == applied || e.State == finished {
		return err
	}
	var batch pgx.Batch
	batch.Queue(`SET LOCAL row_security = on`)
	if standIn != "" {
		batch.Queue(guard.TakeStandIn(standIn))
	}
	for _, key := range keys {
		if e.LastKey == nil || key > *e.LastKey {
			batch.Queue(`SELECT set_config('sharding.call', $1, true)`, guard.CallSetting(0, key)) // no slot is moving, so none matters
			batch.Queue(m.SQL)
			e.LastKey = &key
		}
	}
	if e.State = started; !more {
		e.State = applied
	}
	if err := m.save(ctx, tx, e); err != nil {
		return err
	}
	return pgdb.Explain(tx.SendBatch(ctx, &batch).Close())
}
