// Package backup is PostgreSQL's steps in the workflows of package sqlbackup. A dump is
// plain SQL from pg_dump, which psql loads.
package backup

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/admin"
	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/confine"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlbackup"
)

// An Engine implements [sqlbackup.Engine].
type Engine struct{ sqladmin.Engine }

// Name implements [sqlbackup.Engine].
func (Engine) Name() string { return "PostgreSQL" }

func read(ctx context.Context, dsn string, fn func(pgx.Tx) error) error {
	config, err := pgdb.ParseDSN(dsn)
	if err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return pgdb.Wrap(err)
	}
	defer func() { _ = conn.Close(ctx) }() // it fails only to say goodbye
	return pgdb.Wrap(pgx.BeginTxFunc(ctx, conn, pgdb.Reading, fn))
}

// Dump adds what pg_dump leaves to the server: the library's roles, and the database's settings.
func (Engine) Dump(ctx context.Context, dsn string, w io.Writer) error {
	var principals, settings []string
	err := read(ctx, dsn, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `SELECT principals::text[], (SELECT setconfig FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase
			WHERE setrole = 0 AND datname = current_database()) FROM sharding.store`).Scan(&principals, &settings)
	})
	if err != nil {
		return err
	}
	dump, err := admin.Tool(ctx, "pg_dump", dsn, "--encoding=UTF8", "--quote-all-identifiers", "--load-via-partition-root",
		"--no-publications", "--no-subscriptions", "--exclude-schema=sharding_catalog", "--exclude-table-data=sharding_ownership.*")
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintln(w, "SET client_encoding = 'UTF8';", pgdb.Joined(principals, "", confine.CreateStandIns)); err != nil {
		return err
	}
	dump.Stdout, dump.Env = w, append(dump.Env, "PGTZ=UTC")
	if err := sqlbackup.Run(dump); err != nil {
		return err
	}
	_, err = fmt.Fprintln(w, pgdb.Joined(settings, "\n", setForDatabase))
	return err
}

// setForDatabase takes the value from the session, since ALTER DATABASE would quote a list as one item.
func setForDatabase(setting string) string {
	name, value, _ := strings.Cut(setting, "=")
	return `DO ` + pgdb.Literal(fmt.Sprintf(`DECLARE own text := current_setting(%[1]s, true); BEGIN
		PERFORM set_config(%[1]s, %[2]s, true);
		EXECUTE format('ALTER DATABASE %%I SET %%I FROM CURRENT', current_database(), %[1]s);
		PERFORM set_config(%[1]s, own, true);
	EXCEPTION WHEN insufficient_privilege THEN NULL; END`, pgdb.Literal(name), pgdb.Literal(value))) + `;`
}

// AnyTable implements [sqlbackup.Engine].
func (Engine) AnyTable(ctx context.Context, dsn string) (table string, err error) {
	err = read(ctx, dsn, func(tx pgx.Tx) error {
		schema, err := catalog.Read(ctx, tx)
		if err == nil && len(schema.Relations) > 0 {
			table = schema.Relations[0].String()
		}
		return err
	})
	return table, err
}

// Load changes all or nothing.
func (Engine) Load(ctx context.Context, dsn string, dump io.Reader) error {
	psql, err := admin.Tool(ctx, "psql", dsn, "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse")
	if err != nil {
		return err
	}
	rest := bufio.NewReaderSize(dump, 64<<10)
	start, err := rest.Peek(rest.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	// A newer pg_dump sets this even for a server that does not know it.
	header := bytes.Replace(start, []byte("\nSET transaction_timeout = 0;"), nil, 1)
	_, _ = rest.Discard(len(start)) // they are buffered
	// psql's own transaction would commit if its input broke off.
	psql.Stdin = io.MultiReader(strings.NewReader("BEGIN;\n"), bytes.NewReader(header), rest, strings.NewReader("\nCOMMIT;\n"))
	return sqlbackup.Run(psql)
}
