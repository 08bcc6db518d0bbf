package main

import (
	"cmp"
	"context"
	"database/sql"
	"flag"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/testserver"
)

var shared testserver.Shared

// closing ends the shared servers before testscript.Main exits.
type closing struct{ *testing.M }

func (m closing) Run() int {
	defer shared.Close()
	_ = flag.Set("test.parallel", strconv.Itoa(max(4, runtime.GOMAXPROCS(0)))) // scripts wait much, as for a dead mover's lease
	return m.M.Run()
}

func TestMain(m *testing.M) {
	testscript.Main(closing{m}, map[string]func(){"tool": migrationTool, "shardctl": func() {
		os.Args = append(os.Args[:1], patiently(os.Args[1:])...)
		main()
	}})
}

// patiently keeps a slow machine from timing out a command's freezes.
func patiently(args []string) []string {
	if cmd, _, err := new(app).commands().Find(args); err == nil && cmd.Flags().Lookup("freeze-timeout") != nil {
		return append(args, "--freeze-timeout=1m")
	}
	return args
}

// A kind is one kind of server. Scripts in testdata/sql run on each SQL kind.
type kind struct {
	scheme, user string
	start        func(testing.TB) *testserver.Server
}

var (
	postgresKind = kind{"postgres", "postgres", func(t testing.TB) *testserver.Server { return testserver.Postgres(t, "max_connections=400") }}
	mariaDBKind  = kind{"mysql", "root", func(t testing.TB) *testserver.Server { return testserver.MariaDB(t) }}
	mySQLKind    = kind{"mysql", "root", func(t testing.TB) *testserver.Server { return testserver.MySQL(t) }}
	redisKind    = kind{"redis", "sharding:secret", func(t testing.TB) *testserver.Server {
		return testserver.Redis(t, append([]string{"--appendonly", "yes", "--appendfsync", "always"}, testserver.RedisOneWriter...)...)
	}}
)

func TestOnPostgres(t *testing.T) { runScripts(t, postgresKind, "sql/*", "postgres/*") }
func TestOnMariaDB(t *testing.T)  { runScripts(t, mariaDBKind, "sql/*", "mysql/*") }
func TestOnMySQL(t *testing.T) {
	runScripts(t, mySQLKind, "sql/grow", "sql/fleet", "sql/backup", "sql/support", "sql/claims")
}
func TestOnRedis(t *testing.T)      { runScripts(t, redisKind, "redis/*") }
func TestWithNoServer(t *testing.T) { runScripts(t, kind{}, "alone/*") }

func runScripts(t *testing.T, k kind, patterns ...string) {
	if testing.Short() && k.scheme == "mysql" {
		t.Skip("PostgreSQL runs the same scripts")
	}
	t.Parallel()
	var files []string
	for _, pattern := range patterns {
		found, _ := filepath.Glob("testdata/" + pattern + ".txtar")
		require.NotEmpty(t, found, pattern)
		files = append(files, found...)
	}
	var server *testserver.Server
	if k.scheme != "" && k.scheme != "redis" {
		server = shared.Server(t, t.Name(), k.start)
	}
	testscript.Run(t, testscript.Params{
		Files:     files,
		Condition: func(scheme string) (bool, error) { return scheme == k.scheme, nil },
		Setup: func(env *testscript.Env) error {
			w := &world{t: env.T().(testing.TB), kind: k, shared: server, servers: map[string]*testserver.Server{}, addrs: map[string]string{}}
			env.Values[worldKey{}] = w
			env.Setenv("SHARDING_MYSQLD", os.Getenv("SHARDING_MYSQLD"))
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			shop, err := os.ReadFile("testdata/shop.sql")
			if err != nil {
				return err
			}
			if server != nil {
				vacant := httptest.NewServer(nil) // an address of our own, at which nothing then listens
				vacant.Close()
				env.Setenv("server", server.Addr)
				env.Setenv("vacant", vacant.Listener.Addr().String())
			}
			if k.scheme != "" {
				env.Setenv("SHARDCTL_DSN", w.url("{addr}"))
				env.Setenv("SHARDCTL_TOPOLOGY", filepath.Join(env.WorkDir, "topology.json"))
			}
			return os.WriteFile(filepath.Join(env.WorkDir, "shop.sql"), shop, 0o600)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"nodes": on((*world).nodes), "server": on((*world).server), "topology": on((*world).topology), "member": on((*world).member), "client": on((*world).client),
			"released": on((*world).released), "freeze": on((*world).freeze), "query": on((*world).query), "fill": on((*world).fill), "dump": on((*world).dump), "exits": on((*world).exits), "await": on((*world).await),
			"clone": on((*world).clone), "paying": on((*world).paying),
		},
	})
}

// A world is the servers of one script.
type world struct {
	t testing.TB
	kind
	shared  *testserver.Server
	servers map[string]*testserver.Server // of nodes that have their own
	addrs   map[string]string
	backup  testserver.Backup
}

type worldKey struct{}

func on(command func(*world, *testscript.TestScript, []string) error) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		err := command(ts.Value(worldKey{}).(*world), ts, args)
		if negated && err != nil {
			fmt.Fprintln(ts.Stderr(), err)
		} else if negated || err != nil {
			ts.Fatalf("%v", cmp.Or(err, fmt.Errorf("unexpected success")))
		}
	}
}

func (w *world) url(addr string) string {
	if w.user == "" {
		return w.scheme + "://" + addr
	}
	return w.scheme + "://" + w.user + "@" + addr
}

var databases atomic.Int64

// nodes NAME... makes an empty database for each, and sets $NAME to its address.
// After -own, each has a server to itself, as it always has with Redis.
func (w *world) nodes(ts *testscript.TestScript, names []string) error {
	own := w.shared == nil || names[0] == "-own"
	for _, name := range names {
		if name == "-own" {
			continue
		}
		server := w.shared
		if own {
			server = w.start(w.t)
			w.servers[name] = server
		}
		if w.addrs[name] = server.Addr; w.scheme != "redis" {
			database := fmt.Sprint("db", databases.Add(1))
			w.addrs[name] += "/" + database
			if err := w.execute(ts, server.Addr+map[string]string{"postgres": "/postgres", "mysql": "/mysql"}[w.scheme], "CREATE DATABASE "+database); err != nil {
				return err
			}
		}
		ts.Setenv(name, w.addrs[name])
	}
	return nil
}

// server NAME ACTION does something to a node's own server.
func (w *world) server(ts *testscript.TestScript, args []string) error {
	s := w.servers[args[0]]
	map[string]func(){
		"stop": s.Stop, "start": s.Restart, "pause": s.Pause, "resume": s.Resume, "promote": s.Promote,
		"backup":  func() { w.backup = s.Backup() },
		"empty":   func() { w.backup = s.RestartEmpty() },
		"restore": func() { s.Restore(w.backup) },
		"standby": func() { // NAME standby OTHER
			_, database, _ := strings.Cut(w.addrs[args[0]], "/")
			w.servers[args[2]] = s.PostgresStandby(w.t, "max_connections=400")
			w.addrs[args[2]] = w.servers[args[2]].Addr + "/" + database
			ts.Setenv(args[2], w.addrs[args[2]])
		},
	}[args[1]]()
	return nil
}

// topology sql|etcd|NAME keeps the topology in a new database, in etcd, or in the database of that name.
func (w *world) topology(ts *testscript.TestScript, args []string) error {
	if args[0] == "etcd" {
		ts.Setenv("SHARDCTL_TOPOLOGY", fmt.Sprintf("etcd://%s,%[1]s/shop/topology", testserver.Etcd(w.t).Addr))
		return nil
	}
	if addr, known := w.addrs[args[0]]; known {
		ts.Setenv("SHARDCTL_TOPOLOGY", w.url(addr))
		return nil
	}
	err := w.nodes(ts, []string{"catalog"})
	ts.Setenv("SHARDCTL_TOPOLOGY", w.url(w.addrs["catalog"]))
	return err
}

// query NAME SQL..., or query NAME COMMAND ARG... for Redis, prints the result. An SQL
// argument may name a file of statements that each end a line.
func (w *world) query(ts *testscript.TestScript, args []string) error {
	addr := w.addrs[args[0]]
	if w.scheme == "redis" {
		client := goredis.NewClient(&goredis.Options{Addr: addr, Username: "sharding", Password: "secret"})
		defer func() { _ = client.Close() }()
		var command []any
		for _, arg := range args[1:] {
			command = append(command, arg)
		}
		reply, err := client.Do(w.t.Context(), command...).Result()
		fmt.Fprintln(ts.Stdout(), reply)
		return err
	}
	statements := args[1:]
	if strings.HasSuffix(args[1], ".sql") {
		statements = strings.Split(strings.TrimSpace(ts.ReadFile(args[1])), ";\n")
	}
	return w.execute(ts, addr, statements...)
}

func (w *world) execute(ts *testscript.TestScript, addr string, statements ...string) error {
	driver, dsn := "pgx", w.url(addr)
	if host, database, _ := strings.Cut(addr, "/"); w.scheme == "mysql" {
		driver, dsn = "mysql", fmt.Sprintf("root@tcp(%s)/%s", host, database)
	}
	db, err := sql.Open(driver, dsn)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	db.SetMaxOpenConns(1)
	for _, statement := range statements {
		if err := printRows(w.t.Context(), ts, db, statement); err != nil {
			return err
		}
	}
	return nil
}

func printRows(ctx context.Context, ts *testscript.TestScript, db *sql.DB, statement string) error {
	rows, err := db.QueryContext(ctx, statement)
	if err != nil {
		return err
	}
	for rows.Next() {
		var value sql.NullString
		if err := rows.Scan(&value); err != nil {
			return err
		}
		fmt.Fprintln(ts.Stdout(), value.String)
	}
	return rows.Err()
}

// exits CODE ARG... runs shardctl, which must exit with that code.
func (*world) exits(ts *testscript.TestScript, args []string) error {
	code := 0
	if err := ts.Exec("shardctl", args[1:]...); err != nil {
		exit, ok := err.(*exec.ExitError) //nolint:errorlint // Exec does not wrap it
		if !ok {
			return err
		}
		code = exit.ExitCode()
	}
	if fmt.Sprint(code) != args[0] {
		return fmt.Errorf("the exit code is %d", code)
	}
	return nil
}

// await TEXT ARG... runs shardctl until it prints the text.
func (*world) await(ts *testscript.TestScript, args []string) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if _ = ts.Exec("shardctl", args[1:]...); strings.Contains(ts.ReadFile("stdout"), args[0]) {
			return nil
		}
	}
	return fmt.Errorf("it never printed %s", args[0])
}
