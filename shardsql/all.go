package shardsql

import (
	"context"
	"database/sql"

	"github.com/sharding/sharding/internal/sqldriver"
)

// QueryAll runs a query on one node after another, and streams all their rows. It reads
// each row of a sharded table exactly once, even if that moves meanwhile.
//
// ORDER BY, LIMIT, DISTINCT and totals apply to each node's part alone, and during a move a
// node may give more than one part. So count(*) gives several rows, which you add up.
// The parts are not of one instant.
func QueryAll(ctx context.Context, db *sql.DB, query string, args ...any) (*sql.Rows, error) {
	return db.QueryContext(everyKey(ctx), query, args...)
}

func everyKey(ctx context.Context) context.Context {
	r := sqldriver.RequestOf(ctx)
	r.Key, r.All = "", true
	return sqldriver.WithRequest(ctx, r)
}
