package shardsql

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"

	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
)

// QueryAll runs a query on one node after another, and streams all their rows. It reads
// each row of a sharded table exactly once, even if that moves meanwhile.
//
// ORDER BY, LIMIT, DISTINCT and totals apply to each node's part alone, and during a move a
// node may give more than one part. So count(*) gives several rows, which you add up.
// The parts are not of one instant.
func QueryAll(ctx context.Context, db *sql.DB, query string, args ...any) (*sql.Rows, error) {
	r := sqldriver.RequestOf(ctx)
	r.Key, r.All = "", true
	return db.QueryContext(sqldriver.WithRequest(ctx, r), query, args...)
}

// ExecAll applies a statement to every row of the sharded tables exactly once, even to one
// that moves meanwhile. It runs on one node after another; on a node that is in a move, and if the
// statement inserts rows, it runs once for each key. A LIMIT applies to each of those runs.
//
// It is not atomic. After an error, the rows that it counts stay changed, and the others do not.
func ExecAll(ctx context.Context, db *sql.DB, query string, args ...any) (rowsAffected int64, err error) {
	if sqldriver.RequestOf(ctx).ReadOnly {
		return 0, fmt.Errorf("%w context: it only reads, and ExecAll writes", migrate.ErrInvalid)
	}
	r := sqldriver.Request{All: true, Affected: new(atomic.Int64)}
	_, err = db.ExecContext(sqldriver.WithRequest(ctx, r), query, args...)
	return r.Affected.Load(), err
}
