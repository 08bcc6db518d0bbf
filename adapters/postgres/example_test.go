package postgres_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/query"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// These examples need databases, so they are compiled and not run. For one that
// runs, see examples/reshard.
var (
	ctx    context.Context
	pool   *pgxpool.Pool
	topo   topology.Store
	store  *postgres.Store
	mover  *migrate.Mover
	client *migrate.Client[*postgres.Tx]
)

func ExampleSetup() {
	tables := []postgres.Table{
		{Name: "users", Key: "id"},
		{Name: "orders", Key: "user_id"},
		{Name: "plans", Kind: postgres.Reference}, // every node has all the rows
		{Name: "audit", Kind: postgres.Local},     // each node keeps its own
	}
	found, err := postgres.Inspect(ctx, pool, postgres.Config{}, migrate.Inspection{Thorough: true}, tables...)
	if err != nil {
		log.Fatal(err)
	}
	for _, problem := range found.Problems {
		fmt.Println(problem, problem.SQL)
	}
	err = postgres.Setup(ctx, pool, tables...)
	fmt.Println(err)
}

func ExamplePrepareNodes() {
	dsn := func(node sharding.Node) string { return "postgres://" + node.Addr }
	err := postgres.PrepareNodes(ctx, mover, dsn, sharding.Node{ID: "db2", Addr: "app@db2.internal/shop"})
	fmt.Println(err)
}

func ExampleMigrate() {
	err := postgres.Migrate(ctx, mover, "0042", `ALTER TABLE orders ADD cents bigint`)
	if err == nil {
		err = postgres.Backfill(ctx, mover, "0043", `UPDATE orders SET cents = total * 100`)
	}
	if err == nil {
		err = postgres.WriteReference(ctx, mover, "gold plan", `INSERT INTO plans (name) VALUES ($1)`, "gold")
	}
	fmt.Println(err)
}

func ExampleTeardown() {
	err := postgres.Teardown(ctx, pool)
	fmt.Println(err)
}

func ExampleStore() {
	open := func(node sharding.Node) (*postgres.Store, error) {
		pool, err := pgxpool.New(context.Background(), "postgres://"+node.Addr) // the password comes from PGPASSWORD or .pgpass
		if err != nil {
			return nil, err
		}
		return postgres.NewStore(ctx, pool, postgres.Config{Lazy: true}) // a node may be down for now
	}
	follower, err := topology.NewFollower(ctx, topo, topology.FollowerConfig[*postgres.Store]{
		Open:    open,
		Discard: (*postgres.Store).Close,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer follower.Close()
	client = migrate.NewClient(follower)
}

func ExampleTx() {
	err := client.Do(ctx, "42", func(tx *postgres.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO orders (user_id, total) VALUES ($1, $2)`, 42, 30); err != nil {
			return err
		}
		_, err := tx.ExecCommit(ctx, `UPDATE users SET credit = credit - $2 WHERE id = $1`, 42, 30)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

// A new row's key is needed before the row can be routed.
func ExampleTx_newKey() {
	var db *sql.DB // from OpenDB
	id, err := shardsql.NextID(ctx, db, "users")
	if err != nil {
		log.Fatal(err)
	}
	err = client.Do(ctx, strconv.FormatInt(id, 10), func(tx *postgres.Tx) error {
		_, err := tx.ExecCommit(ctx, `INSERT INTO users (id, name) OVERRIDING SYSTEM VALUE VALUES ($1, $2)`, id, "Ada")
		return err
	})
	fmt.Println(id, err)
}

func ExampleTx_CommitBatch() {
	var credit int
	err := client.Do(ctx, "42", func(tx *postgres.Tx) error {
		var batch pgx.Batch
		batch.Queue(`SELECT credit FROM users WHERE id = $1`, 42).QueryRow(func(row pgx.Row) error {
			return row.Scan(&credit)
		})
		return tx.CommitBatch(ctx, &batch)
	})
	fmt.Println(credit, err)
}

func ExampleStore_View() {
	counts, err := migrate.Gather(ctx, client, query.Config{}, func(ctx context.Context, tx *postgres.Tx, _ []int) (n int, err error) {
		err = tx.QueryRow(ctx, `SELECT count(*) FROM orders`).Scan(&n)
		return n, err
	})
	fmt.Println(counts, err)
}

func ExampleStore_Adopt() {
	layout, err := sharding.NewSlots([]sharding.Node{{ID: "db1", Addr: "app@db1.internal/shop"}})
	if err != nil {
		log.Fatal(err)
	}
	if err := mover.Init(ctx, layout); err != nil {
		log.Fatal(err)
	}
	// Once every writer makes guarded calls:
	if err := store.Adopt(ctx, layout); err != nil {
		log.Fatal(err)
	}
}
