package sqldriver

import (
	"context"
	"database/sql"
	"errors"
)

// onGlobal calls use with a session of the node that has the global tables.
func onGlobal[T any](ctx context.Context, db *sql.DB, use func(*session, Admission) (T, error)) (result T, err error) {
	c, err := connectorOf(db)
	if err != nil {
		return result, err
	}
	err = c.route(ctx, "", c.cfg.OnCall, func(to destination) error {
		return to.aside(ctx, func(s *session) (err error) {
			result, err = use(s, to.admission)
			return err
		})
	})
	return result, err
}

// NextID is described in package shardsql.
func NextID(ctx context.Context, db *sql.DB, table string) (int64, error) {
	next := func(floor *int64) (int64, error) {
		return onGlobal(ctx, db, func(s *session, a Admission) (int64, error) { return s.NextID(ctx, a, table, floor) })
	}
	id, err := next(nil)
	var first NeedsFloor
	if !errors.As(err, &first) {
		return id, err
	}
	rows, err := db.QueryContext(WithRequest(ctx, Request{All: true}), first.Query)
	if err != nil {
		return 0, err
	}
	defer func() { _ = rows.Close() }()
	var floor int64
	for rows.Next() {
		var highest sql.NullInt64
		if err := rows.Scan(&highest); err != nil {
			return 0, err
		}
		floor = max(floor, highest.Int64)
	}
	if err := rows.Err(); err != nil {
		return 0, err
	}
	return next(&floor)
}

// NeedsFloor says that a table's first ID must be above the keys on every node.
type NeedsFloor struct {
	Query string // selects a node's highest key, or null
}

func (NeedsFloor) Error() string { return "shardsql: the table's highest key is not known" }

// Find looks a value up among the claims.
func Find(ctx context.Context, db *sql.DB, index string, value any) (Found, error) {
	return onGlobal(ctx, db, func(s *session, a Admission) (Found, error) { return s.Find(ctx, a, index, value) })
}
