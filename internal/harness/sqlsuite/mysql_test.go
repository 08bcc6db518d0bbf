package sqlsuite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	driver "github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

var (
	mysqlVolatile = []string{"--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0", "--innodb-flush-method=nosync", "--max-connections=500"}
	mysqlDurable  = []string{"--log-bin=log", "--binlog-format=ROW", "--sync-binlog=1", "--innodb-buffer-pool-size=1G", "--max-allowed-packet=64M"}

	mariaDB = flavour{"MariaDB", mysqlEngine, testserver.MariaDB, mysqlVolatile, append([]string{"--innodb-log-file-size=1G"}, mysqlDurable...)}
	mySQL   = flavour{"MySQL", mysqlEngine, testserver.MySQL, mysqlVolatile, append([]string{"--innodb-redo-log-capacity=1G"}, mysqlDurable...)}
)

var mysqlConfig = mysql.Config{SkipDurabilityCheck: true}

var mysqlEngine = &engine{
	driver:    "mysql",
	superuser: "root",
	dsn: func(user, addr string) string {
		server, database, _ := strings.Cut(addr, "/")
		return user + "@tcp(" + server + ")/" + database + "?parseTime=false"
	},
	textProtocol: "&interpolateParams=true&multiStatements=true",
	dialect: strings.NewReplacer(
		"{serial}", "bigint AUTO_INCREMENT",
		"{serial32}", "int AUTO_INCREMENT",
		"{name}", "varchar(40) COLLATE utf8mb4_bin",
		"{random}", "uuid()",
		"{?}", "?",
		"{schema}", "database()",
		"{force}", "",
		"{maintenance}", "SET @sharding_maintenance = 1",
	),
	objects: []string{
		`SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema = database()`,
		`SELECT table_name, index_name, column_name FROM information_schema.statistics WHERE table_schema = database()`,
		`SELECT event_object_table, trigger_name FROM information_schema.triggers WHERE event_object_schema = database()`,
		`SELECT routine_name FROM information_schema.routines WHERE routine_schema = database()`,
		`SELECT schema_name FROM information_schema.schemata WHERE instr(schema_name, database())`,
	},
	code: func(err error) string {
		if server := new(driver.MySQLError); errors.As(err, &server) {
			return fmt.Sprint(server.Number)
		}
		return ""
	},
	dump: func(h host, from, to *database) (dump, restore *exec.Cmd) {
		client := func(program string, d *database, options ...string) *exec.Cmd {
			if h.name == "MySQL" {
				program = filepath.Join(filepath.Dir(must(exec.LookPath(cmp.Or(os.Getenv("SHARDING_MYSQLD"), "mysqld")))), program)
			}
			ip, port, _ := net.SplitHostPort(d.server.Addr)
			return exec.Command(program, append([]string{"--no-defaults", "--user=" + d.user, "--host=" + ip, "--port=" + port, d.database}, options...)...)
		}
		return client("mysqldump", from, "--single-transaction", "--routines"), client("mysql", to)
	},

	setupTokens: func(ctx context.Context, db *sql.DB) error { return mysql.SetupTokens(ctx, db.ExecContext) },
	checkToken:  mysql.CheckToken,

	errSchema: mysql.ErrSchema,
	setup: func(ctx context.Context, dsn string, tables ...shardsql.Table) error {
		db := must(sql.Open("mysql", dsn))
		return errors.Join(mysql.Setup(ctx, db, tables...), db.Close())
	},
	inspect: func(ctx context.Context, dsn string, in migrate.Inspection, tables ...shardsql.Table) (migrate.Findings, error) {
		db := must(sql.Open("mysql", dsn))
		found, err := mysql.Inspect(ctx, db, mysqlConfig, in, tables...)
		return found, errors.Join(err, db.Close())
	},
	suggest: func(ctx context.Context, dsn, root string) (shardsql.Draft, error) {
		db := must(sql.Open("mysql", dsn))
		draft, err := mysql.Suggest(ctx, db, root)
		return draft, errors.Join(err, db.Close())
	},
	teardown: func(ctx context.Context, dsn string) error {
		db := must(sql.Open("mysql", dsn))
		return errors.Join(mysql.Teardown(ctx, db), db.Close())
	},
	opener: func(dsn dsnFunc) func(sharding.Node) (store, error) {
		open := mysql.Opener(dsn, mysqlConfig)
		return func(node sharding.Node) (store, error) { return open(node) }
	},
	watched:      func(s store, w *watcher) store { return watchedMySQL{s.(*mysql.Store), w} },
	openTopology: mysql.OpenTopology,
	openDB: func(ctx context.Context, topo topology.Store, dsn dsnFunc) (*sql.DB, error) {
		return mysql.OpenDB(ctx, topo, mysql.DBConfig{DSN: dsn})
	},
	ownTx: func(c *cluster) route { return txRoute(c, mysql.Opener(c.dsnOf, mysqlConfig), send[*mysql.Tx]) },

	runTool: mysql.Each, migrate: mysql.Migrate, backfill: mysql.Backfill, writeReference: mysql.WriteReference,
	copyReference: func(ctx context.Context, from, to store) error {
		return mysql.CopyReference(ctx, from.(*mysql.Store), to.(*mysql.Store))
	},
	claimUnique:   mysql.ClaimUnique,
	interleaveIDs: mysql.InterleaveIDs, checkNewNodes: mysql.CheckNewNodes, prepareNodes: mysql.PrepareNodes, runPlan: mysql.Run,
}

type watchedMySQL struct {
	*mysql.Store
	w *watcher
}

func (s watchedMySQL) Features(ctx context.Context) (migrate.Features, error) {
	return s.w.features(s.Store.Features(ctx))
}

func (s watchedMySQL) Advance(ctx context.Context, scope migrate.Scope, to migrate.Fence) error {
	return s.w.advanced(to, s.Store.Advance(ctx, scope, to))
}

func (s watchedMySQL) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	return s.w.imported(seq, s.Store.Import(ctx, scope, epoch, seq, batch))
}

func (s watchedMySQL) Purge(ctx context.Context, scope migrate.Scope, epoch uint64) error {
	return s.w.purge(func() error { return s.Store.Purge(ctx, scope, epoch) })
}

func (s watchedMySQL) Recut(ctx context.Context, cut migrate.Cut) error {
	return s.w.recut(func() error { return s.Store.Recut(ctx, cut) })
}
