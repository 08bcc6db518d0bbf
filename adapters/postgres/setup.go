package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A Table names one of your tables and the column that it is sharded by. Names
// are exact, as if in double quotes.
type Table struct {
	Schema string // empty means the search path
	Name   string
	// Key is a column of a text, integer, numeric or uuid type. A row's key is
	// that column cast to text: "42", or a UUID in lower case.
	Key string
}

// Setup prepares a database: it creates the schema "sharding", and gives each
// table the column sharding_slot and two triggers. If any of them has rows, the
// database then needs [Store.Adopt]. It remembers its tables, so Setup may be
// repeated, or called later with more. It changes all or nothing.
func Setup(ctx context.Context, pool *pgxpool.Pool, tables ...Table) error {
	if len(tables) == 0 {
		return fmt.Errorf("%w: no tables given", ErrSchema)
	}
	return alter(ctx, pool, func(tx pgx.Tx) error {
		if err := install(ctx, tx); err != nil {
			return err
		}
		for _, t := range tables {
			if err := register(ctx, tx, t); err != nil {
				return err
			}
		}
		return adoptEmpty(ctx, tx)
	})
}

// alter runs DDL. Every query on a table queues behind a waiting ALTER TABLE,
// so it waits for locks only briefly, and tries again until ctx ends.
func alter(ctx context.Context, pool *pgxpool.Pool, fn func(pgx.Tx) error) error {
	const lockNotAvailable = "55P03"
	brief := pgx.TxOptions{BeginQuery: writing.BeginQuery + `; SET LOCAL lock_timeout = '50ms'`}
	for {
		err := pgx.BeginTxFunc(ctx, pool, brief, fn)
		if sqlState(err) != lockNotAvailable {
			return wrap(err)
		}
		if ended := sleep(ctx, 250*time.Millisecond); ended != nil {
			return fmt.Errorf("postgres: %w, after %w", ended, err)
		}
	}
}

func register(ctx context.Context, tx pgx.Tx, given Table) error {
	name := quote(given.Name)
	if given.Schema != "" {
		name = quote(given.Schema, given.Name)
	}
	// A domain has its base type's output function. These depend on no setting.
	const describe = `
		SELECT c.oid, n.nspname, c.relname, c.relkind IN ('r', 'p') AND NOT c.relispartition, t.key, format_type(a.atttypid, NULL),
			coalesce(y.typoutput::text ~ '\m(text|varchar|bpchar|citext|int2|int4|int8|numeric_|uuid_)out$', false)
		FROM pg_class c
		JOIN pg_namespace n ON n.oid = c.relnamespace
		LEFT JOIN sharding.tables t ON t.name = c.oid
		LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname::text = $2 AND a.attnum > 0
		LEFT JOIN pg_type y ON y.oid = a.atttypid
		WHERE c.oid = to_regclass($1)`
	t := &table{Key: given.Key}
	var whole, stable bool
	var knownKey, keyType *string
	err := tx.QueryRow(ctx, describe, name, given.Key).Scan(&t.OID, &t.Schema, &t.Name, &whole, &knownKey, &keyType, &stable)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return fmt.Errorf("%w: there is no table %s (names are exact, and the schema goes in Table.Schema)", ErrSchema, name)
	case err != nil:
		return err
	case !whole:
		return fmt.Errorf("%w: %s is not a table, or is a partition of one", ErrSchema, t)
	case keyType == nil:
		return fmt.Errorf("%w: table %s has no column %s", ErrSchema, t, quote(t.Key))
	case !stable:
		return fmt.Errorf("%w: key %s of %s has type %s, not a text, integer, numeric or uuid type", ErrSchema, quote(t.Key), t, *keyType)
	case knownKey != nil && *knownKey != t.Key:
		return fmt.Errorf("%w: table %s is sharded by %s, not %s", ErrSchema, t, quote(*knownKey), quote(t.Key))
	}
	return t.equip(ctx, tx)
}

// adoptEmpty adopts the tables that await it if they are all empty. Otherwise
// unguarded writers are still at work, and must be able to insert into any.
func adoptEmpty(ctx context.Context, tx pgx.Tx) error {
	c, err := readCatalog(ctx, tx)
	if err != nil {
		return err
	}
	var ddl string
	for _, t := range c.tables {
		if t.Adopted {
			continue
		}
		var filled bool
		if err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM `+t.String()+`)`).Scan(&filled); err != nil || filled {
			return err
		}
		ddl += `CREATE INDEX ` + t.indexDefinition() + `; ALTER TABLE ` + t.String() + ` ALTER sharding_slot SET NOT NULL;`
	}
	_, err = tx.Exec(ctx, ddl)
	return err
}

func (t *table) indexDefinition() string {
	return fmt.Sprintf(`ON %s (sharding_slot, %s)`, t, t.key(""))
}
