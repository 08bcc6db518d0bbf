package main

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	goredis "github.com/redis/go-redis/v9"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/redis"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// These commands of the scripts stand for the service whose cluster is operated.

func (w *world) app(ts *testscript.TestScript) *app {
	a := &app{topology: ts.Getenv("SHARDCTL_TOPOLOGY"), dsn: ts.Getenv("SHARDCTL_DSN")}
	ts.Defer(a.close)
	return a
}

// fill FIRST LAST TEXT runs a guarded call for each of those numbers. TEXT, in which #
// stands for the number, is the key for Redis, and otherwise a statement.
func (w *world) fill(ts *testscript.TestScript, args []string) error {
	open := w.sqlWriter
	if w.scheme == "redis" {
		open = w.redisWriter
	}
	write, err := open(ts)
	first, _ := strconv.Atoi(args[0])
	last, _ := strconv.Atoi(args[1])
	for n := first; n <= last && err == nil; n++ {
		err = write(strconv.Itoa(n), strings.ReplaceAll(args[2], "#", strconv.Itoa(n)))
	}
	return err
}

func (w *world) openDB(ts *testscript.TestScript) (db *sql.DB, err error) {
	a := w.app(ts)
	c, err := a.connect()
	if err != nil {
		return nil, err
	}
	if db, err = c.engine.sql.openDB(w.t.Context(), c.topology); err == nil {
		a.closeAtExit(db.Close)
	}
	return db, err
}

func (w *world) sqlWriter(ts *testscript.TestScript) (func(key, statement string) error, error) {
	db, err := w.openDB(ts)
	return func(key, statement string) error {
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Minute)
		defer cancel()
		_, err := db.ExecContext(shardsql.WithKey(ctx, key), statement)
		return err
	}, err
}

func (w *world) redisWriter(ts *testscript.TestScript) (func(_, key string) error, error) {
	ctx := w.t.Context()
	c, err := w.app(ts).connect()
	if err != nil {
		return nil, err
	}
	follower, err := topology.NewFollower(ctx, c.topology, topology.FollowerConfig[*redis.Store]{Open: func(node sharding.Node) (*redis.Store, error) {
		store, err := c.engine.open(node)
		return store.(redisStore).Store, err
	}})
	if err != nil {
		return nil, err
	}
	ts.Defer(follower.Close)
	client := migrate.NewClient(follower)
	return func(_, key string) error {
		return client.Do(ctx, key, func(tx redis.Tx) error { return tx.Set(ctx, key, "value", 0).Err() })
	}, nil
}

// freeze takes the move of a dead mover on to the worst moment at which it could have died.
func (w *world) freeze(ts *testscript.TestScript, _ []string) error {
	c, err := w.app(ts).existing(w.t.Context())
	if err != nil {
		return err
	}
	move, nodes := c.doc.Moves[0], c.doc.Layout.Nodes()
	source, err := c.engine.open(nodes[indexOf(nodes, move.From)])
	if err != nil {
		return err
	}
	scope := migrate.Scope{Keyspace: c.doc.Layout.(*sharding.Slots), Slots: move.Slots}
	return source.Advance(w.t.Context(), scope, migrate.Fence{Epoch: move.Epoch, State: migrate.Frozen})
}

// released loads what a mover of format 1 left when it died while draining a to b.
func (w *world) released(ts *testscript.TestScript, _ []string) error {
	fixture := os.DirFS(map[string]string{"redis": "../../adapters/redis/testdata/move1", "postgres": "../../adapters/postgres/testdata/format1-midmove"}[w.scheme])
	read := func(name string) []byte {
		data, err := fs.ReadFile(fixture, name)
		ts.Check(err)
		return data
	}
	for _, id := range []string{"a", "b"} {
		if w.scheme == "postgres" {
			conn, err := pgx.Connect(w.t.Context(), w.url(w.addrs[id]))
			ts.Check(err)
			_, err = conn.Exec(w.t.Context(), string(read(id+".sql")))
			ts.Check(errors.Join(err, conn.Close(w.t.Context())))
			continue
		}
		for line := range bytes.Lines(read(id + ".jsonl")) {
			var command []string
			ts.Check(json.Unmarshal(line, &command))
			ts.Check(w.query(ts, append([]string{id}, command...)))
		}
	}
	return os.WriteFile(ts.MkAbs("topology.json"), read("topology.json"), 0o600)
}

// member GROUP ID [failing] joins an ownership group.
func (w *world) member(ts *testscript.TestScript, args []string) error {
	store, err := w.app(ts).openGroup(args[0])
	if err != nil {
		return err
	}
	member, err := ownership.Join(w.t.Context(), store, ownership.Config[int]{
		Self: sharding.Node{ID: args[1]}, Slots: 8, TTL: 5 * time.Second, Release: "v1",
		Open: func(context.Context, ownership.Grant) (int, error) {
			if len(args) > 2 {
				return 0, errors.New("no state")
			}
			return 0, nil
		},
	})
	if err == nil {
		ts.Defer(func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_ = member.Leave(ctx) // it may have been evicted
		})
	}
	return err
}

// dump FILE saves all that the nodes and the topology hold, to be compared.
func (w *world) dump(ts *testscript.TestScript, args []string) error {
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(w.addrs)) {
		host, database, _ := strings.Cut(w.addrs[name], "/")
		_, port, _ := strings.Cut(host, ":")
		var cmd *exec.Cmd
		switch w.scheme {
		case "postgres":
			cmd = exec.Command("pg_dump", w.url(w.addrs[name]))
		case "mysql":
			cmd = exec.Command("mariadb-dump", "--no-defaults", "--skip-dump-date", "--hex-blob", "-uroot", "-h127.0.0.1", "-P"+port, database)
		default:
			client := goredis.NewClient(&goredis.Options{Addr: host, Username: "sharding", Password: "secret"})
			changes, err := client.InfoMap(w.t.Context(), "persistence").Result()
			if err = errors.Join(err, client.Close()); err != nil {
				return err
			}
			text = fmt.Appendln(text, name, changes["Persistence"]["rdb_changes_since_last_save"])
			continue
		}
		out, err := cmd.Output()
		if err != nil {
			return err
		}
		text = append(text, regexp.MustCompile(`(?m)^\\(un)?restrict .*`).ReplaceAll(out, nil)...) // whose key is random
	}
	files, _ := filepath.Glob(ts.MkAbs("topology.json*"))
	for _, file := range files {
		text = fmt.Appendln(text, file, ts.ReadFile(file))
	}
	return os.WriteFile(ts.MkAbs(args[0]), text, 0o600)
}
