// Reshard grows a cluster of PostgreSQL databases from four to six and shrinks
// it again, while ten clients write, delete and read. The first mover is cut off
// part-way and another takes over. It exits with status 1 if a write is lost.
//
//	go run ./examples/reshard postgres://user@localhost/postgres
//
// It creates six databases with new names on that server, and drops them at the end.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/reshard"
	"github.com/sharding/sharding/topology"
)

func main() {
	if len(os.Args) != 2 || os.Args[1] == "" || os.Args[1][0] == '-' {
		fmt.Fprintln(os.Stderr, "usage: reshard postgres://user@host/database\nThe user must be allowed to create databases.")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, os.Args[1], 10_000)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "reshard:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, url string, keys int) (err error) {
	admin, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer admin.Close()

	nodes := sharding.Nodes("db1", "db2", "db3", "db4", "db5", "db6")
	stores := map[string]*postgres.Store{}
	prefix := "reshard_" + rand.Text()[:8] + "_"
	for _, node := range nodes {
		name := pgx.Identifier{prefix + node.ID}.Sanitize()
		if _, err := admin.Exec(ctx, `CREATE DATABASE `+name); err != nil {
			return err
		}
		defer func() {
			_, dropErr := admin.Exec(context.WithoutCancel(ctx), `DROP DATABASE `+name+` WITH (FORCE)`)
			err = errors.Join(err, dropErr)
		}()

		cfg := admin.Config()
		cfg.ConnConfig.Database, cfg.MaxConns = prefix+node.ID, 8
		var pool *pgxpool.Pool
		if pool, err = pgxpool.NewWithConfig(ctx, cfg); err != nil {
			return err
		}
		defer pool.Close()
		if stores[node.ID], err = prepare(ctx, pool); err != nil {
			return err
		}
	}

	return reshard.Demo[*postgres.Store, *postgres.Tx]{
		Topology: topology.NewMemory(),
		Nodes:    nodes,
		Open:     func(node sharding.Node) (*postgres.Store, error) { return stores[node.ID], nil },
		Keys:     keys,
		Put:      put,
		Get:      get,
		Delete:   remove,
		List:     list,
	}.Run(ctx, out)
}

func prepare(ctx context.Context, pool *pgxpool.Pool) (*postgres.Store, error) {
	if _, err := pool.Exec(ctx, `CREATE TABLE items (key text PRIMARY KEY, value text NOT NULL)`); err != nil {
		return nil, err
	}
	if err := postgres.Setup(ctx, pool, postgres.Table{Name: "items", Key: "key"}); err != nil {
		return nil, err
	}
	// These databases are thrown away, so the server need not be a durable one.
	return postgres.NewStore(ctx, pool, postgres.Config{SkipDurabilityCheck: true})
}

func put(ctx context.Context, tx *postgres.Tx, key, value string) error {
	_, err := tx.ExecCommit(ctx, `INSERT INTO items (key, value) VALUES ($1, $2)
		ON CONFLICT (key) DO UPDATE SET value = excluded.value`, key, value)
	return err
}

func get(ctx context.Context, tx *postgres.Tx, key string) (value string, ok bool, err error) {
	err = tx.QueryRow(ctx, `SELECT value FROM items WHERE key = $1`, key).Scan(&value)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", false, nil
	}
	return value, err == nil, err
}

func remove(ctx context.Context, tx *postgres.Tx, key string) error {
	_, err := tx.ExecCommit(ctx, `DELETE FROM items WHERE key = $1`, key)
	return err
}

func list(ctx context.Context, tx *postgres.Tx, _ []int) ([]string, error) {
	rows, _ := tx.Query(ctx, `SELECT key FROM items`)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
