package mydriver

import (
	"context"
	"database/sql/driver"

	"github.com/sharding/sharding/internal/sqlclaim"
	"github.com/sharding/sharding/internal/sqldriver"
)

// A session's own calls may all be repeated, so one that breaks counts as unsent.

func (s *session) NextID(ctx context.Context, a sqldriver.Admission, table string, floor *int64) (int64, error) {
	id, err := s.guard.NextID(ctx, a, table, floor)
	return id, unsent(ctx, err)
}

func (s *session) Take(ctx context.Context, a sqldriver.Admission, claims []sqlclaim.Claim) ([]sqlclaim.Claim, error) {
	others, err := s.guard.Take(ctx, a, claims)
	return others, unsent(ctx, err)
}

func (s *session) Holds(ctx context.Context, a sqldriver.Admission, claim sqlclaim.Claim) (sqlclaim.Holding, error) {
	holding, err := s.guard.Holds(ctx, a, claim)
	return holding, unsent(ctx, err)
}

func (s *session) Find(ctx context.Context, a sqldriver.Admission, index string, value any) (sqldriver.Found, error) {
	args, err := convert(s, []driver.NamedValue{{Ordinal: 1, Value: value}})
	if err != nil {
		return sqldriver.Found{}, err
	}
	found, err := s.guard.Find(ctx, a, index, func(query string) (string, error) {
		rows, err := fetch.send(ctx, s, query, args)
		if err != nil {
			return "", err
		}
		rows.finish = func(failure error) error { return failure }
		row := make([]driver.Value, 1)
		if err := rows.Next(row); err != nil {
			return "", err
		}
		digest, _ := row[0].([]byte)
		return string(digest), rows.Close()
	})
	return found, unsent(ctx, err)
}

func (tx *transaction) Written(ctx context.Context) ([]sqldriver.Value, error) {
	values, err := tx.notes.Written(ctx, &tx.session.guard)
	return values, broken(ctx, err)
}

func (tx *transaction) Keys(ctx context.Context, yield func(key string)) error {
	return broken(ctx, tx.session.guard.Keys(ctx, yield))
}

// Abort implements [sqldriver.Aborter].
func (tx *transaction) Abort(ctx context.Context) bool { return tx.notes.Undo(ctx, &tx.session.guard) }
