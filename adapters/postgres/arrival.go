package postgres

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

// checkArrivals looks for unique values that would arrive twice, or are here already.
// A move would notice too, so it may fail, or run out of its share of the time.
func (i *inspector) checkArrivals(ctx context.Context, own *Store) {
	if len(i.Arriving) == 0 {
		return
	}
	meeting, leaving := i.Arriving, map[int]bool{}
	for _, d := range i.Leaving {
		for _, slot := range d.Slots {
			leaving[slot] = true
		}
	}
	if staying := slices.DeleteFunc(slices.Clone(i.Owned), func(slot int) bool { return leaving[slot] }); len(staying) > 0 {
		meeting = append(slices.Clip(meeting), migrate.Departure{Slots: staying, Store: own})
	}
	if deadline, limited := ctx.Deadline(); limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/4)
		defer cancel()
	}
	problems, err := i.rules.Meetings(meeting, func(from migrate.Departure, t schema.Table, unique schema.Index, limit int, yield func(identity, shown string)) error {
		source, ours := from.Store.(*Store)
		r := i.byName[t.Quoted]
		if !ours || !slices.ContainsFunc(r.Indexes, func(x index) bool { return x.Name == unique.Name && x.Plain }) {
			return nil
		}
		query := fmt.Sprintf(`SELECT ROW(%s)::text, ROW(%s)::text FROM %s WHERE sharding_slot = ANY ($1::integer[]) AND num_nulls(%[2]s) = 0 LIMIT %[4]d`,
			joined(unique.Columns, ", ", func(name string) string { return r.column(name).spelledOnce() }), list("", unique.Columns), r, limit)
		return source.transact(ctx, reading, func(tx pgx.Tx) error {
			var identity, shown string
			rows, _ := tx.Query(ctx, query, pgx.QueryExecModeExec, from.Slots)
			_, err := pgx.ForEachRow(rows, []any{&identity, &shown}, func() error {
				yield(identity, shown)
				return nil
			})
			return err
		})
	})
	if i.problems = append(i.problems, problems...); err != nil {
		i.warn(migrate.KindCollision, "the rows that are to arrive could not be compared: "+err.Error(), "a move that meets a value twice will abort")
	}
}

// spelledOnce returns an expression that prints equal values alike.
func (a attribute) spelledOnce() string {
	switch a.Base {
	case "citext":
		return `lower(` + quote(a.Name) + `::text)`
	case "numeric":
		return `trim_scale(` + quote(a.Name) + `)`
	}
	return quote(a.Name)
}
