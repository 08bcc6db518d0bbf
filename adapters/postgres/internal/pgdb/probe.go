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
type Search struct {
	Probes []Probe
	Slots  []int    // $1
	Texts  []string // $2
	With   string   // WITH queries that the probes share, each after a comma
}

func (s Search) Run(ctx context.Context, tx pgx.Tx) error {
	if len(s.Probes) == 0 {
		return nil
	}
	values := make([]string, len(s.Probes))
	for n, p := range s.Probes { // most find nothing, so the planner must not count on an early match
		values[n] = fmt.Sprintf(`(%d, (WITH found AS MATERIALIZED (%s) TABLE found LIMIT 1))`, n, p.Query)
	}
	var n int
	var row []string
	rows, _ := tx.Query(ctx, `WITH given AS (SELECT $1::integer[], $2::text[])`+s.With+`
		SELECT * FROM (VALUES `+strings.Join(values, ",\n")+`) probes (number, found) WHERE found IS NOT NULL`, pgx.QueryExecModeExec, s.Slots, s.Texts)
	_, err := pgx.ForEachRow(rows, []any{&n, &row}, func() error {
		s.Probes[n].Found(slices.Clone(row))
		return nil
	})
	return err
}

// Attempt gives the search a share of the time that ctx has left, so that the
// size of a table cannot keep a whole inspection from ending.
func (s Search) Attempt(ctx context.Context, tx pgx.Tx) (finished bool, err error) {
	const share, queryCanceled = 4, "57014"
	deadline, limited := ctx.Deadline()
	if !limited || len(s.Probes) == 0 {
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
