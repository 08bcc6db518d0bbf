package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// A probe looks for a row. Its query returns a text array about one, or no row.
type probe struct {
	query string
	found func(row []string)
}

// A search is any number of probes, sent as one statement.
type search struct {
	probes []probe
	slots  []int    // $1
	texts  []string // $2
	with   string   // WITH queries that the probes share, each after a comma
}

func (s search) run(ctx context.Context, tx pgx.Tx) error {
	if len(s.probes) == 0 {
		return nil
	}
	values := make([]string, len(s.probes))
	for n, p := range s.probes { // most find nothing, so the planner must not count on an early match
		values[n] = fmt.Sprintf(`(%d, (WITH found AS MATERIALIZED (%s) TABLE found LIMIT 1))`, n, p.query)
	}
	var n int
	var row []string
	rows, _ := tx.Query(ctx, `WITH given AS (SELECT $1::integer[], $2::text[])`+s.with+`
		SELECT * FROM (VALUES `+strings.Join(values, ",\n")+`) probes (number, found) WHERE found IS NOT NULL`, pgx.QueryExecModeExec, s.slots, s.texts)
	_, err := pgx.ForEachRow(rows, []any{&n, &row}, func() error {
		s.probes[n].found(slices.Clone(row))
		return nil
	})
	return err
}

// attempt gives the search a share of the time that ctx has left, so that the
// size of a table cannot keep a whole inspection from ending.
func (s search) attempt(ctx context.Context, tx pgx.Tx) (finished bool, err error) {
	const share, queryCanceled = 4, "57014"
	deadline, limited := ctx.Deadline()
	if !limited || len(s.probes) == 0 {
		return true, s.run(ctx, tx)
	}
	limit := min(max(time.Until(deadline)/share, time.Millisecond), 24*time.Hour)
	nested, err := tx.Begin(ctx)
	if err != nil {
		return false, err
	}
	if _, err = nested.Exec(ctx, fmt.Sprint(`SET LOCAL statement_timeout = `, limit.Milliseconds())); err == nil {
		err = s.run(ctx, nested)
	}
	if sqlState(err) == queryCanceled {
		return false, nested.Rollback(ctx)
	}
	return true, cmp.Or(err, nested.Rollback(ctx))
}
