package inspect

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
)

// spelledOnce returns an expression that prints equal values alike.
func spelledOnce(a catalog.Column) string {
	switch a.Base {
	case "citext":
		return `lower(` + pgdb.Quote(a.Name) + `::text)`
	case "numeric":
		return `trim_scale(` + pgdb.Quote(a.Name) + `)`
	}
	return pgdb.Quote(a.Name)
}

// UniqueValues does the work of [sqladmin.Database]'s method, for rows of any slot: no two nodes may
// have one value, whether or not the rows are to meet. It passes over an index that is partial or on an expression.
func UniqueValues(ctx context.Context, tx pgx.Tx, table, index string, limit int, yield func(identity, shown string)) error {
	d, err := catalog.Read(ctx, tx)
	if err != nil || d.ByName[table] == nil {
		return err
	}
	r := d.ByName[table]
	at := slices.IndexFunc(r.Indexes, func(x catalog.Index) bool { return x.Name == index && x.Plain })
	if at < 0 {
		return nil
	}
	columns := r.Indexes[at].Columns
	query := fmt.Sprintf(`SELECT ROW(%s)::text, ROW(%s)::text FROM %s WHERE num_nulls(%[2]s) = 0 LIMIT %[4]d`,
		pgdb.Joined(columns, ", ", func(name string) string { return spelledOnce(r.Column(name)) }), pgdb.List("", columns), r, limit)
	var identity, shown string
	rows, _ := tx.Query(ctx, query, pgx.QueryExecModeExec)
	_, err = pgx.ForEachRow(rows, []any{&identity, &shown}, func() error {
		yield(identity, shown)
		return nil
	})
	return err
}
