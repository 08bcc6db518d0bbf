package guard

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/pgkey"
	"github.com/sharding/sharding/internal/sqlview"
	"github.com/sharding/sharding/migrate"
)

const (
	summarySQL = `SELECT pg_try_advisory_xact_lock_shared(1936224868, -4), coalesce(scheme, ''), profile, served, held FROM sharding.store`
	// As a subquery this would be set up for every read, though only those during a move need it.
	listedSQL = `SELECT coalesce(sum(slots), 0) FROM sharding.moves WHERE hidden AND listed`
)

// BeginView begins a read-only snapshot in which the sharded tables have the rows of the
// scope's slots. At rest that takes one round trip. After a failure, the caller rolls back.
func (p *Profile) BeginView(ctx context.Context, conn *pgx.Conn, scope migrate.Scope) (Audit, error) {
	audit, err := p.Screen(CallsFor(scope.Keyspace, scope.Keys)...)
	if err != nil {
		return audit, err
	}
	audit.across = p.Globals
	mode, err := p.admitView(ctx, conn, scope)
	if err != nil || mode == sqlview.ShowAll || len(scope.Keys) > 0 { // a read of some keys leaves out the others by itself
		return audit, pgdb.Wrap(err)
	}
	audit.hiding = true
	var hide pgx.Batch
	if mode == sqlview.HideListed {
		hide.Queue(`SELECT set_config('sharding.call', sharding.hide_moving(), true) IS NULL`)
	} else {
		filter, err := filterByKeys(ctx, conn, scope)
		if err != nil {
			return audit, pgdb.Wrap(err)
		}
		hide.Queue(`SELECT set_config('sharding.call', $1, true) IS NULL`, filter)
	}
	hide.Queue(`SELECT sharding.stand_in('sharding_read_' || principal) FROM sharding.principal() WHERE principal IS NOT NULL`)
	return audit, pgdb.Wrap(conn.SendBatch(ctx, &hide).Close())
}

// readSummary sends the batch with a query for the summary, and checks that the caller is up to date.
func (p *Profile) readSummary(ctx context.Context, conn *pgx.Conn, scope migrate.Scope, batch *pgx.Batch) (summary sqlview.Summary, _ error) {
	var free bool
	var h pgdb.Header
	batch.Queue(summarySQL).QueryRow(func(row pgx.Row) error {
		return row.Scan(&free, &h.Scheme, &h.Profile, &summary.Served, &h.Held)
	})
	if err := conn.SendBatch(ctx, batch).Close(); err != nil {
		return summary, err
	}
	switch err := h.CheckScheme(scope.Keyspace); {
	case err != nil:
		return summary, err
	case !free:
		return summary, fmt.Errorf("%w: the tables are being altered", migrate.ErrFenced)
	case h.Profile != p.Version:
		return summary, &pgconn.PgError{Severity: "ERROR", Code: pgdb.Outdated, Message: "the tables have changed since the connection read them"}
	}
	if h.Held > 0 {
		if err := conn.QueryRow(ctx, listedSQL).Scan(&summary.Listed); err != nil {
			return summary, err
		}
	}
	summary.Unlisted = max(h.Held-summary.Listed, 0)
	return summary, nil
}

func (p *Profile) admitView(ctx context.Context, conn *pgx.Conn, scope migrate.Scope) (sqlview.Mode, error) {
	var slots []sqlview.Slot
	var batch pgx.Batch
	batch.Queue(pgdb.BeginSnapshot)
	relevant := sqlview.Relevant(scope)
	if relevant != nil {
		queueServed(&batch, &slots, ` AND slot = ANY ($1)`, relevant)
	}
	summary, err := p.readSummary(ctx, conn, scope, &batch)
	if err != nil {
		return 0, err
	}
	if mode, ok := summary.Mode(scope); ok {
		return mode, nil
	}
	if relevant == nil {
		batch = pgx.Batch{}
		queueServed(&batch, &slots, ``)
		if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
			return 0, err
		}
	}
	return sqlview.ModeOf(scope, summary, slots)
}

func queueServed(batch *pgx.Batch, slots *[]sqlview.Slot, condition string, args ...any) {
	batch.Queue(`SELECT array_agg(slot) FROM sharding.fences WHERE state IN ('serving', 'tracking')`+condition, args...).QueryRow(func(row pgx.Row) error {
		var numbers []int32
		err := row.Scan(&numbers)
		for _, number := range numbers {
			*slots = append(*slots, sqlview.Slot{Number: int(number), State: migrate.Serving})
		}
		return err
	})
}

var readableSQL = `SELECT json_agg(json_build_object('Table', found::text, 'HashTags', hash_tags, 'Key', ` + pgkey.DescribeSQL(`found`, `key`, `ordered`) + `))
	FROM sharding.declarations JOIN pg_class c ON c.oid = found
	WHERE kind = 'sharded' AND has_schema_privilege(relnamespace, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')`

type readableTable struct {
	Table    string
	HashTags bool
	Key      pgkey.Column
}

// readableTables returns the sharded tables that the role can read.
func readableTables(ctx context.Context, conn *pgx.Conn) (tables []readableTable, err error) {
	err = conn.QueryRow(ctx, readableSQL).Scan(&tables)
	return tables, err
}

func (t readableTable) eachKey(ctx context.Context, conn *pgx.Conn, yield func(string)) error {
	return pgkey.NewWalk(t.Table, t.Key).Each(ctx, conn, func(keys []string) (bool, error) {
		for _, key := range keys {
			yield(key)
		}
		return true, nil
	})
}

// filterByKeys places every key of the tables that the role can read, and returns the setting that filters them.
func filterByKeys(ctx context.Context, conn *pgx.Conn, scope migrate.Scope) (string, error) {
	var held int
	tables, err := readableTables(ctx, conn)
	if err == nil {
		err = conn.QueryRow(ctx, `SELECT count(*) FROM sharding.fences WHERE holds`).Scan(&held)
	}
	if err != nil {
		return "", err
	}
	filter, err := sqlview.NewFilter(scope, held, func(yield func(string)) (err error) {
		for i := 0; err == nil && i < len(tables); i++ {
			err = tables[i].eachKey(ctx, conn, yield)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	set := make(map[string]int, len(filter.Keys))
	for _, key := range filter.Keys {
		set[key] = 0
	}
	object, err := json.Marshal(set)
	if filter.Only {
		return "f+" + string(object), err
	}
	return "f-" + string(object), err
}
