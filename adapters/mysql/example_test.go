package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func dsn(node sharding.Node) string {
	server, database, _ := strings.Cut(node.Addr, "/")
	return "app@tcp(" + server + ")/" + database + "?interpolateParams=true&multiStatements=true"
}

func ExampleSetup() {
	ctx := context.Background()
	db, err := sql.Open("mysql", "owner@tcp(host0)/shop000")
	check(err)
	err = mysql.Setup(ctx, db,
		mysql.Table{Name: "users", Key: "id"},
		mysql.Table{Name: "orders", Key: "user_id"},
		mysql.Table{Name: "plans", Kind: mysql.Reference}, // whole on every node
	)
	check(err)
}

// Databases that are routed by id % 101 are adopted, and become id % 1000.
func Example() {
	ctx := context.Background()
	nodes := make([]sharding.Node, 1000)
	for i := range nodes {
		nodes[i] = sharding.Node{ID: fmt.Sprintf("shop%03d", i), Addr: fmt.Sprintf("host%d:3306/shop%03d", i%3, i)}
	}
	topo, err := mysql.OpenTopology(dsn(nodes[0]), shardsql.TopologyConfig{})
	check(err)
	open := mysql.Opener(dsn, mysql.Config{})
	mover, err := migrate.NewMover(topo, open, migrate.Config{})
	check(err)

	rule, err := sharding.NewHashMod(nodes[:101], sharding.WithHash(sharding.Decimal))
	check(err)
	layout, err := rule.ToSlots(101)
	check(err)
	check(mover.Init(ctx, layout))

	// Once every writer is guarded:
	for _, node := range nodes[:101] {
		store, err := open(node)
		check(err)
		check(store.Adopt(ctx, layout))
		store.Close()
	}

	check(mysql.PrepareNodes(ctx, mover, dsn, nodes[101:]...))
	for _, n := range []int{100, 1000} {
		rule, err = sharding.NewHashMod(nodes[:n], sharding.WithHash(sharding.Decimal))
		check(err)
		next, err := rule.ToSlots(n)
		check(err)
		plan, err := sharding.Diff(layout, next)
		check(err)
		check(mover.TryRun(ctx, plan))
		layout = next
	}
}

func ExampleOpenDB() {
	ctx := context.Background()
	var topo topology.Store // as from OpenTopology

	db, err := mysql.OpenDB(ctx, topo, mysql.DBConfig{DSN: dsn})
	check(err)
	ctx = shardsql.WithKey(ctx, "42")
	_, err = db.ExecContext(ctx, `INSERT INTO orders (user_id, total) VALUES (?, ?)`, 42, 30)
	check(err)

	client, err := shardsql.Client(db)
	check(err)
	counts, err := migrate.Scatter(ctx, client, func(ctx context.Context, tx *sql.Tx, _ []int) (n int, err error) {
		err = tx.QueryRowContext(ctx, `SELECT count(*) FROM orders`).Scan(&n)
		return n, err
	})
	check(err)
	fmt.Println(counts)
}

func ExampleMigrate() {
	ctx := context.Background()
	var mover *migrate.Mover // whose stores are this package's

	check(mysql.Migrate(ctx, mover, "0042", `ALTER TABLE orders ADD cents bigint`))
	check(mysql.Backfill(ctx, mover, "0043", `UPDATE orders SET cents = total * 100`))
	check(mysql.WriteReference(ctx, mover, "0044", `INSERT INTO plans (name) VALUES (?)`, "pro"))
}
