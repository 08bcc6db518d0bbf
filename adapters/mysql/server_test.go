package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// TestServers has what needs servers of its own: a primary with a binary log, and its replica.
func TestServers(t *testing.T) {
	t.Parallel()
	for _, f := range flavours {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			options := []string{"--log-bin=log", "--binlog-format=ROW", "--innodb-flush-method=nosync"}
			follow := `CHANGE MASTER TO MASTER_HOST = '%s', MASTER_PORT = %s, MASTER_USER = 'root', MASTER_USE_GTID = slave_pos`
			if f.name == "MySQL" {
				options = append(options, "--gtid-mode=ON", "--enforce-gtid-consistency")
				follow = `CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1`
			} else {
				options = append(options, "--sync-binlog=1")
			}
			h, replica := host{t, f, f.start(t, options...)}, host{t, f, f.start(t, append(options, "--read-only")...)}
			address, port, _ := net.SplitHostPort(h.server.Addr)
			control := &database{host: replica, db: replica.connect(replica.server.MySQLDSN(""))}
			control.exec(fmt.Sprintf(follow, address, port), `START REPLICA`)

			h.run("a move waits for standbys, and reads use them", func(h host) { standbys(h, control) })
			h.run("the manual's privileges are enough", privileges)
			h.run("a crash changes the stamp, and loses nothing", restart)
		})
	}
}

func standbys(h host, control *database) {
	c := h.cluster(notes, notesByOrg)
	for _, d := range c.nodes {
		copied := control.server.MySQLDSN(d.name)
		h.await("the replica", func() bool { return control.try(`SELECT 1 FROM `+d.name+`.sharding_migrations`) == nil })
		d.store = must(mysql.NewStore(h.Context(), h.connect(d.dsn()), mysql.Config{Standbys: []*sql.DB{h.connect(copied)}}))
		if d == c.a {
			open := mysql.Opener(func(sharding.Node) string { return d.dsn() }, mysql.Config{StandbyDSNs: func(sharding.Node) []string { return []string{copied} }})
			d.store = must(open(sharding.Node{}))
			h.Cleanup(d.store.Close)
		}
		require.NoError(h, d.store.AwaitStandbys(h.Context()))
		_, err := mysql.NewStore(h.Context(), h.connect(copied), mysql.Config{})
		require.ErrorIs(h, err, mysql.ErrSettings)
	}
	_, err := must(mysql.OpenTopology(control.server.MySQLDSN(c.a.name), shardsql.TopologyConfig{})).Load(h.Context())
	require.ErrorIs(h, err, mysql.ErrSettings)
	c.mover = c.moverWith(func(d *database) migrate.Store { return d.store })

	db := c.open("", mysql.DBConfig{Standbys: func(node sharding.Node) []string { return []string{control.server.MySQLDSN(c.nodes[node.ID].name)} }})
	read := func(staleness time.Duration) (answer string) {
		require.NoError(h, db.QueryRowContext(shardsql.WithStandby(h.as(1), staleness), `SELECT concat(body, ' ', @@read_only + 0) FROM notes WHERE org = 1`).Scan(&answer))
		return answer
	}
	c.do("1", `INSERT INTO notes VALUES (1, 1, 'old')`)
	require.NoError(h, c.a.store.AwaitStandbys(h.Context()))
	h.await("a read of the standby", func() bool { return read(time.Hour) == "old 1" })

	control.exec(`STOP REPLICA`)
	c.do("1", `UPDATE notes SET body = 'new'`)
	assert.Equal(h, "new 0", read(0))
	ctx, cancel := context.WithTimeout(h.Context(), 200*time.Millisecond)
	defer cancel()
	require.Error(h, c.a.store.AwaitStandbys(ctx))
	h.await("a lag", func() bool { return must(c.a.store.StandbyLag(h.Context())) > 0 })
	moved := background(func() error { return c.moveTo("b") })
	h.await("the copy", func() bool { return len(c.b.contents("notes")) > 0 })
	assert.Len(h, c.a.contents("notes"), 1)
	control.exec(`START REPLICA`)
	require.NoError(h, <-moved)
	assert.Equal(h, "1 1 new", control.value(`SELECT * FROM `+c.b.name+`.notes`))
	assert.Empty(h, control.rows(`SELECT * FROM `+c.b.name+`.sharding_marks`))
	assert.Contains(h, read(time.Hour), "new")
}

// privileges runs the manual's own statements.
func privileges(h host) {
	c := h.join(h.create(shop), h.create())
	grants := regexp.MustCompile(`(?m)^GRANT .*;`).FindAllString(string(must(os.ReadFile("../../docs/reference/mysql.md"))), -1)
	grant := func(role string, d *database) {
		for _, statement := range grants {
			if strings.HasSuffix(statement, " TO "+role+";") {
				d.exec(strings.ReplaceAll(statement, " shop.", " "+d.name+"."))
			}
		}
	}
	as := func(role string, d *database) string { return role + strings.TrimPrefix(d.dsn(), "root") }
	c.a.exec(`CREATE USER owner, mover, app`)
	moverAs := func(role string) *migrate.Mover {
		return c.moverWith(func(d *database) migrate.Store {
			return must(mysql.NewStore(h.Context(), h.connect(as(role, d)), mysql.Config{Lazy: true}))
		})
	}
	grant("owner", c.a)
	grant("owner", c.b)
	require.ErrorContains(h, mysql.Setup(h.Context(), h.connect(as("owner", c.a)), shopTables...), "log_bin_trust_function_creators")
	c.a.exec(`SET GLOBAL log_bin_trust_function_creators = 1`)
	require.NoError(h, mysql.Setup(h.Context(), h.connect(as("owner", c.a)), shopTables...))
	grant("mover", c.a)
	grant("app", c.a)

	c.mover = moverAs("mover")
	require.NoError(h, c.mover.Init(h.Context(), layoutOf("a")))
	owner := moverAs("owner")
	require.NoError(h, mysql.WriteReference(h.Context(), owner, "plans", `INSERT INTO plans VALUES (1, 'free')`))
	require.NoError(h, mysql.PrepareNodes(h.Context(), owner, func(sharding.Node) string { return as("owner", c.b) }, sharding.Node{ID: "b"}))
	grant("mover", c.b)
	grant("app", c.b)

	db := must(mysql.OpenDB(h.Context(), c.topo, mysql.DBConfig{DSN: func(node sharding.Node) string { return as("app", c.nodes[node.ID]) }}))
	defer func() { require.NoError(h, db.Close()) }()
	order := func() { must(db.ExecContext(h.as(1), `INSERT INTO orders (org, plan) VALUES (1, 1)`)) }
	order()
	var once sync.Once
	require.NoError(h, c.moverWith(func(d *database) migrate.Store {
		return afterExport{must(mysql.NewStore(h.Context(), h.connect(as("mover", d)), mysql.Config{})), func() { once.Do(order) }}
	}).Run(h.Context(), c.plan("b")))
	assert.Equal(h, []int{2}, must(migrate.Scatter(h.Context(), must(shardsql.Client(db)), func(ctx context.Context, tx *sql.Tx, slots []int) (n int, err error) {
		return n, tx.QueryRowContext(ctx, `SELECT count(*) FROM orders WHERE `+mysql.SlotsIn("", slots)).Scan(&n)
	})))
	must(mysql.NewStore(h.Context(), h.connect(as("app", c.b)), mysql.Config{}))
	assert.Empty(h, details(must(c.mover.Verify(h.Context()))))
	must(c.mover.Measure(h.Context(), 1))
	require.NoError(h, mysql.Teardown(h.Context(), h.connect(as("owner", c.a))))

	c.a.exec(`REVOKE PROCESS ON *.* FROM mover`)
	assert.Contains(h, details(must(moverAs("mover").Check(h.Context(), nil))), "PROCESS")
}

func restart(h host) {
	c := h.cluster(notes, notesByOrg)
	c.do("1", `INSERT INTO notes VALUES (1, 1, 'a')`)
	before := must(c.a.store.Stamp(h.Context(), true))
	h.server.Crash()
	lazy := must(mysql.NewStore(h.Context(), h.connect(c.a.dsn()), mysql.Config{Lazy: true}))
	_, err := lazy.Fences(h.Context(), layoutOf("a"))
	require.ErrorIs(h, err, migrate.ErrUnreachable)
	require.ErrorIs(h, c.try("1"), migrate.ErrUnreachable)
	h.server.Restart()

	after := must(lazy.Stamp(h.Context(), true))
	assert.NotEqual(h, before.Life, after.Life)
	assert.NotEqual(h, before.Life, must(c.a.store.Stamp(h.Context(), false)).Life)
	assert.Equal(h, before.Schema, after.Schema)
	c.requireCarried([]string{"notes"}, func() {})
	assert.Len(h, c.b.contents("notes"), 1)
}
