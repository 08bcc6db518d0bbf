// Tenants is an HTTP service that keeps each organization's users on one of
// several PostgreSQL databases, and goes on serving while they move.
//
//	createdb shop1 && psql shop1 -f schema.sql
//	export SHARDCTL_TOPOLOGY=postgres://localhost/shop1 SHARDCTL_DSN='postgres://{addr}'
//	shardctl init a=localhost/shop1 --table users:org --unique users.email
//	shardctl adopt
//	go run . &
//	curl localhost:8080/orgs/acme/users -d '{"email": "ann@acme.example", "name": "Ann"}'
//	createdb shop2 && shardctl add b=localhost/shop2 --yes
//	curl localhost:8080/emails/ann@acme.example
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/shardsql"
)

func main() {
	listen := flag.String("listen", "localhost:8080", "where to serve")
	flag.Parse()
	log.Fatal(run(context.Background(), os.Getenv("SHARDCTL_TOPOLOGY"), os.Getenv("SHARDCTL_DSN"), func(handler http.Handler) error {
		server := http.Server{Addr: *listen, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
		return server.ListenAndServe()
	}))
}

func run(ctx context.Context, catalog, template string, serve func(http.Handler) error) error {
	if catalog == "" || !strings.Contains(template, "{addr}") {
		return errors.New("set SHARDCTL_TOPOLOGY to a database's URL, and SHARDCTL_DSN to one such as postgres://app@{addr}")
	}
	topo, err := postgres.OpenTopology(catalog, shardsql.TopologyConfig{})
	if err != nil {
		return err
	}
	defer func() { _ = topo.Close() }()

	dsn := func(node sharding.Node) string { return strings.ReplaceAll(template, "{addr}", node.Addr) }
	db, err := postgres.OpenDB(ctx, topo, postgres.DBConfig{DSN: dsn, Logger: slog.Default()})
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()

	cluster, err := shardsql.Client(db)
	if err != nil {
		return err
	}
	return serve(routes(store{db, cluster}))
}
