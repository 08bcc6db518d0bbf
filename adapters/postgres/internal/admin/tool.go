package admin

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
)

// This file has the steps around a migration tool of the user's.

func (database) ToolDSN(_ context.Context, dsn string, readOnly bool) (string, error) {
	config, err := pgconn.ParseConfig(dsn)
	if err != nil {
		return "", err
	}
	// No space is added: golang-migrate would encode it as a plus, which libpq and pgx read as itself.
	setting := "--sharding.maintenance=on"
	if readOnly {
		setting = "--default_transaction_read_only=on"
	}
	options := strings.TrimSpace(config.RuntimeParams["options"] + "\t" + setting)
	if !strings.HasPrefix(dsn, "postgres://") && !strings.HasPrefix(dsn, "postgresql://") { // the last of a keyword counts
		return dsn + " options='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(options) + "'", nil
	}
	address, query, _ := strings.Cut(dsn, "?")
	pairs := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool { return pair == "" || strings.HasPrefix(pair, "options=") })
	escaped := strings.ReplaceAll(url.QueryEscape(options), "+", "%20") // libpq reads a plus as itself
	return address + "?" + strings.Join(append(pairs, "options="+escaped), "&"), nil
}

func (db database) BeginMigration(ctx context.Context, name string) error {
	return db.write(ctx, `INSERT INTO sharding.migrations (name, digest, state) VALUES ($1, '', $2) ON CONFLICT DO NOTHING`, name, started)
}

func (db database) Texts(ctx context.Context, table string, columns []string, yield func(string)) error {
	return db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
		var text string
		rows, _ := tx.Query(ctx, `SELECT ROW(`+strings.Join(columns, ", ")+`)::text FROM `+table) // the rows have its error
		_, err := pgx.ForEachRow(rows, []any{&text}, func() error {
			yield(text)
			return nil
		})
		return err
	})
}

// Empty is one statement, so that the foreign keys between the tables are checked when all are empty.
func (db database) Empty(ctx context.Context, tables []string) error {
	steps := make([]string, len(tables))
	for i, table := range tables {
		steps[i] = fmt.Sprintf(`emptied_%d AS (DELETE FROM %s)`, i, table)
	}
	return db.write(ctx, `WITH `+strings.Join(steps, ", ")+` SELECT`)
}
