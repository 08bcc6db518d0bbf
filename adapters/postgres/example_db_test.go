package postgres_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/query"
	"github.com/sharding/sharding/shardsql"
)

func ExampleOpenDB() {
	ctx, tenant := context.Background(), "42"

	topo, err := postgres.OpenTopology(os.Getenv("SHARDCTL_TOPOLOGY"), shardsql.TopologyConfig{})
	if err != nil {
		log.Fatal(err)
	}
	dsn := func(node sharding.Node) string { return "postgres://app@" + node.Addr }
	db, err := postgres.OpenDB(ctx, topo, postgres.DBConfig{DSN: dsn})
	if err != nil {
		log.Fatal(err)
	}

	ctx = shardsql.WithKey(ctx, tenant)
	_, err = db.ExecContext(ctx, `INSERT INTO events (org, kind) VALUES ($1, 'login')`, tenant)
	fmt.Println(err)

	var events int
	recent := shardsql.WithStandby(ctx, 5*time.Second)
	err = db.QueryRowContext(recent, `SELECT count(*) FROM events WHERE org = $1`, tenant).Scan(&events)
	fmt.Println(events, err)
}

func ExampleOpenDB_acrossShards() {
	ctx := context.Background()
	var db *sql.DB // from OpenDB

	cluster, err := shardsql.Client(db)
	if err != nil {
		log.Fatal(err)
	}
	count := func(ctx context.Context, tx *sql.Tx, _ []int) (n int, err error) {
		err = tx.QueryRowContext(ctx, `SELECT count(*) FROM events`).Scan(&n)
		return n, err
	}
	counts, err := migrate.Gather(ctx, cluster, query.Config{Partial: true}, count)
	var partial *query.PartialError
	if errors.As(err, &partial) {
		fmt.Println("missing:", partial.Failed)
	} else if err != nil {
		log.Fatal(err)
	}
	fmt.Println(counts)

	fetchNames := func(ctx context.Context, tx *sql.Tx, keys []string) (map[string]string, error) {
		rows, err := tx.QueryContext(ctx, `SELECT id, name FROM orgs WHERE id = ANY ($1)`, keys)
		if err != nil {
			return nil, err
		}
		defer func() { _ = rows.Close() }()
		names := map[string]string{}
		for rows.Next() {
			var id, name string
			if err := rows.Scan(&id, &name); err != nil {
				return nil, err
			}
			names[id] = name
		}
		return names, rows.Err()
	}
	names, err := migrate.MultiGet(ctx, cluster, query.Config{}, []string{"7", "42"}, fetchNames)
	fmt.Println(names, err)
}
