// This program is a service and its operator as they were written for the second release,
// and is built with that release's code. Its database is the suite's shop.
//
//	program DRIVER ADDR_A ADDR_B COMMAND...
//
// Node a keeps the topology, unless the command file=PATH comes first.
// It prints a line for each request that is acknowledged, and panics if anything fails.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

const tenants = 20

var (
	ctx     = context.Background()
	patient = migrate.Config{FreezeTimeout: time.Minute, CallTimeout: time.Minute}
)

type store interface {
	migrate.Store
	migrate.Versioned
	migrate.Stamper
	migrate.Patcher
	migrate.Cutter
	Adopt(context.Context, migrate.Keyspace) error
}

type cluster struct {
	nodes   []sharding.Node
	topo    topology.Store
	open    func(sharding.Node) (store, error)
	setup   func() error
	prepare func(*migrate.Mover) error
	openDB  func(topology.Store) (*sql.DB, error)
	inSlots func(slots []int) (condition string, args []any)
}

func main() {
	nodes := []sharding.Node{{ID: "a", Addr: os.Args[2]}, {ID: "b", Addr: os.Args[3]}}
	c := map[string]func([]sharding.Node) *cluster{"pgx": onPostgres, "mysql": onMySQL}[os.Args[1]](nodes)
	layout := must(sharding.NewSlots(nodes[:1], sharding.WithSlotCount(16), sharding.WithHashTags()))
	for _, command := range os.Args[4:] {
		mover := must(migrate.NewMover(c.topo, c.open, patient))
		switch command, argument, _ := strings.Cut(command, "="); command {
		case "file":
			c.topo = must(topology.NewFile(argument, topology.FileConfig{}))
		case "init":
			check(c.setup())
			check(mover.Init(ctx, layout))
		case "adopt":
			check(must(c.open(nodes[0])).Adopt(ctx, layout))
		case "add":
			check(c.prepare(mover))
			check(mover.Run(ctx, must(layout.Rebalance(nodes))))
		case "serve":
			c.serve()
		case "die":
			c.dieAt(argument)
		default:
			log.Panicf("no command %q", command)
		}
	}
}

func onPostgres(nodes []sharding.Node) *cluster {
	dsn := func(node sharding.Node) string { return "postgres://postgres@" + node.Addr + "?sslmode=disable" }
	topo, open := must(postgres.OpenTopology(dsn(nodes[0]), shardsql.TopologyConfig{})), postgres.Opener(dsn, postgres.Config{SkipDurabilityCheck: true})
	return &cluster{
		nodes: nodes, topo: topo,
		open: func(node sharding.Node) (store, error) { return open(node) },
		setup: func() error {
			return postgres.Setup(ctx, must(pgxpool.New(ctx, dsn(nodes[0]))),
				postgres.Table{Name: "orgs", Key: "id"}, postgres.Table{Name: "events", Key: "org"}, postgres.Table{Name: "plans", Kind: postgres.Reference})
		},
		prepare: func(mover *migrate.Mover) error {
			check(postgres.InterleaveIDs(ctx, mover))
			return postgres.PrepareNodes(ctx, mover, dsn, nodes[1])
		},
		openDB: func(topo topology.Store) (*sql.DB, error) {
			return postgres.OpenDB(ctx, topo, postgres.DBConfig{DSN: dsn})
		},
		inSlots: func(slots []int) (string, []any) { return "sharding_slot = ANY ($1)", []any{slots} },
	}
}

func onMySQL(nodes []sharding.Node) *cluster {
	dsn := func(node sharding.Node) string {
		server, database, _ := strings.Cut(node.Addr, "/")
		return "root@tcp(" + server + ")/" + database + "?interpolateParams=true&multiStatements=true"
	}
	topo, open := must(mysql.OpenTopology(dsn(nodes[0]), shardsql.TopologyConfig{})), mysql.Opener(dsn, mysql.Config{SkipDurabilityCheck: true})
	return &cluster{
		nodes: nodes, topo: topo,
		open: func(node sharding.Node) (store, error) { return open(node) },
		setup: func() error {
			return mysql.Setup(ctx, must(sql.Open("mysql", dsn(nodes[0]))),
				mysql.Table{Name: "orgs", Key: "id"}, mysql.Table{Name: "events", Key: "org"}, mysql.Table{Name: "plans", Kind: mysql.Reference})
		},
		prepare: func(mover *migrate.Mover) error {
			check(mysql.InterleaveIDs(ctx, mover))
			return mysql.PrepareNodes(ctx, mover, dsn, nodes[1])
		},
		openDB:  func(topo topology.Store) (*sql.DB, error) { return mysql.OpenDB(ctx, topo, mysql.DBConfig{DSN: dsn}) },
		inSlots: func(slots []int) (string, []any) { return mysql.SlotsIn("", slots), nil },
	}
}

// serve makes requests until its input ends. It reconnects now and then, as instances that restart do.
func (c *cluster) serve() {
	var stopped atomic.Bool
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		stopped.Store(true)
	}()
	lasting := must(c.openDB(c.topo))
	for !stopped.Load() {
		fresh := must(c.openDB(c.topo))
		for org := 1; org <= tenants; org++ {
			db := []*sql.DB{lasting, fresh}[org%2]
			c.read(db, org)
			write(db, org)
			time.Sleep(5 * time.Millisecond)
		}
		check(fresh.Close())
	}
}

func (c *cluster) read(db *sql.DB, org int) {
	var note string
	check(db.QueryRowContext(shardsql.WithKey(ctx, strconv.Itoa(org)), fmt.Sprintf(`SELECT note FROM events WHERE org = %d AND note = 'first'`, org)).Scan(&note))
	total := 0
	for _, n := range must(migrate.Scatter(ctx, must(shardsql.Client(db)), func(ctx context.Context, tx *sql.Tx, slots []int) (n int, err error) {
		condition, args := c.inSlots(slots)
		err = tx.QueryRowContext(ctx, `SELECT count(*) FROM orgs WHERE `+condition, args...).Scan(&n)
		return n, err
	})) {
		total += n
	}
	if total != tenants {
		log.Panicf("a read across shards saw %d tenants of %d", total, tenants)
	}
}

func write(db *sql.DB, org int) {
	ctx := shardsql.WithKey(ctx, strconv.Itoa(org))
	tx := must(db.BeginTx(ctx, nil))
	must(tx.Exec(fmt.Sprintf(`INSERT INTO events (org, note) VALUES (%d, 'more')`, org)))
	must(tx.Exec(fmt.Sprintf(`UPDATE events SET hits = hits + 1 WHERE id = %d`, org)))
	check(tx.Commit())
	fmt.Println(org)
}

// dieAt drains node a, or multiplies the slots, and exits at a step.
func (c *cluster) dieAt(step string) {
	layout := must(c.topo.Load(ctx)).Layout.(*sharding.Slots)
	plan := must(layout.Rebalance(c.nodes[1:]))
	if step == "cut" {
		plan = must(sharding.Diff(layout, must(layout.Multiply(2))))
	}
	db := must(c.openDB(c.topo))
	check(must(migrate.NewMover(c.topo, func(node sharding.Node) (dying, error) {
		s, err := c.open(node)
		return dying{s, node.ID, step, db}, err
	}, patient)).Run(ctx, plan))
	log.Panicf("the mover never came to step %q", step)
}

type dying struct {
	store
	node, step string
	db         *sql.DB
}

func (d dying) reach(step string) {
	if step == d.step {
		os.Exit(0)
	}
}

// Import leaves the source with changes that the copy lacks.
func (d dying) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	check(d.store.Import(ctx, scope, epoch, seq, batch))
	for org := 1; seq == 1 && org <= tenants; org++ {
		write(d.db, org)
	}
	d.reach("copying")
	return nil
}

func (d dying) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	if to.State == migrate.Serving || to.State == migrate.Gone {
		d.reach("committed")
	}
	check(d.store.Advance(ctx, scope, to))
	if to.State == migrate.Frozen {
		d.reach("frozen")
	}
	return nil
}

func (d dying) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	d.reach("purging")
	return d.store.Purge(ctx, scope, epoch)
}

// Recut changes the scheme of node a alone, and relabels none of its rows.
func (d dying) Recut(ctx context.Context, cut migrate.Cut) error {
	if d.node == "a" {
		cut.Split = nil
		check(d.store.Recut(ctx, cut))
		d.reach("cut")
	}
	<-ctx.Done()
	return ctx.Err()
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
