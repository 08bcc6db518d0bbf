package guard

import (
	"context"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/internal/sqlview"
	"github.com/sharding/sharding/migrate"
)

// BeginAll begins a transaction that may change all the node's rows, if those are just the scope's.
// It holds the lock of an unguarded writer, which a move waits for before it copies. After a failure, the caller rolls back.
func (p *Profile) BeginAll(ctx context.Context, conn *pgx.Conn, scope migrate.Scope) (Audit, error) {
	var moving bool
	var batch pgx.Batch
	batch.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
	batch.Queue(`SELECT WHERE pg_advisory_xact_lock_shared($1, $2) IS NULL OR set_config('sharding.call', 'w', true) IS NULL`, pgdb.LockClass, pgdb.UnguardedLock)
	// This comes before the summary, which a move that has ended since would have changed.
	batch.Queue(`SELECT EXISTS (SELECT FROM sharding.moves)`).QueryRow(func(row pgx.Row) error { return row.Scan(&moving) })
	summary, err := p.readSummary(ctx, conn, scope, &batch)
	if err != nil {
		return Audit{}, pgdb.Wrap(err)
	}
	if mode, ok := summary.Mode(scope); moving || !ok || mode != sqlview.ShowAll {
		return Audit{}, sqldriver.ErrByKeys
	}
	return Audit{across: p.Globals}, nil
}

// EachKey yields the keys that have rows in a view of the scope, each once, and a tag in the place of the keys that share it.
func EachKey(ctx context.Context, conn *pgx.Conn, scope migrate.Scope, yield func(key string)) error {
	tables, err := readableTables(ctx, conn)
	seen := map[string]bool{}
	for i := 0; err == nil && i < len(tables); i++ {
		err = tables[i].eachKey(ctx, conn, func(key string) {
			if _, inScope := slices.BinarySearch(scope.Slots, scope.Keyspace.Slot(key)); !inScope {
				return
			}
			if tag := hashTag.FindStringSubmatch(key); tag != nil && tables[i].HashTags {
				key = tag[1]
			}
			if !seen[key] {
				seen[key] = true
				yield(key)
			}
		})
	}
	return pgdb.Wrap(err)
}

var hashTag = regexp.MustCompile(`^[^{]*[{]([^}]+)[}]`) // as in sharding.tag
