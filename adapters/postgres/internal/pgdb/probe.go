package pgdb

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// A Probe looks for a row. Its query returns a text array about one, or no row.
type Probe struct {
	Query string
	Found func(row []string)
}

// A Search is any number of probes, sent as one statement.
type Search []Probe

// Run calls Found for each probe that finds a row.
func (s Search) Run(ctx context.Context, tx pgx.Tx) error {
	if len(s) == 0 {
		return nil
	}
	values := make([]string, len(s))
	for n, p := range s { // most find nothing, so the planner must not count on an early match
		values[n] = fmt.Sprintf(`(%d, (WITH found AS MATERIALIZED (%s) TABLE found LIMIT 1))`, n, p.Query)
	}
	var n int
	var row []string
	rows, _ := tx.Query(ctx, `SELECT * FROM (VALUES `+strings.Join(values, ",\n")+`) probes (number, found) WHERE found IS NOT NULL`, pgx.QueryExecModeExec)
	_, err := pgx.ForEachRow(rows, []any{&n, &row}, func() error {
		s[n].Found(slices.Clone(row))
		return nil
	})
	return err
}

// Attempt gives the search a share of the time that ctx has left, so that the
// size of a table cannot keep a whole inspection from ending.
func (s Search) Attempt(ctx context.Context, tx pgx.Tx) (finished bool, err error) {
	const share, queryCanceled = 4, "57014"
	deadline, limited := ctx.Deadline()
	if !limited || len(s) == 0 {
		return true, s.Run(ctx, tx)
	}
	limit := min(max(time.Until(deadline)/share, time.Millisecond), 24*time.Hour)
	nested, err := tx.Begin(ctx)
	if err != nil {
		return false, err
	}
	if _, err = nested.Exec(ctx, fmt.Sprint(`SET LOCAL statement_timeout = `, limit.Milliseconds())); err == nil {
		err = s.Run(ctx, nested)
	}
	if SQLState(err) == queryCanceled {
		return false, nested.Rollback(ctx)
	}
	return true, cmp.Or(err, nested.Rollback(ctx))
}
