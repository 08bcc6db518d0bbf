// Package migrations is the feed reader's schema, which its conversion leaves as it is.
package migrations

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"io/fs"

	"github.com/pressly/goose/v3"
)

//go:embed postgres mysql
var files embed.FS

// Up applies with goose what a database lacks. driver is pgx or mysql.
func Up(ctx context.Context, driver, dsn string) (err error) {
	db, err := sql.Open(driver, dsn)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	dialect := map[string]goose.Dialect{"pgx": goose.DialectPostgres, "mysql": goose.DialectMySQL}[driver]
	folder, err := fs.Sub(files, string(dialect))
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, db, folder)
	if err == nil {
		_, err = provider.Up(ctx)
	}
	return err
}
