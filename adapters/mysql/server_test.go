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
			control := &database{host: replica, db: replica.connect(replica.server.MySQLDSN("") + "?multiStatements=true")}
			control.exec(fmt.Sprintf(follow, address, port), `START REPLICA`)

			h.run("a move waits for standbys, and reads use them", func(h host) { standbys(h, control) })
			h.run("the manual's privileges are enough", privileges)
			h.run("a crash changes the stamp, and loses nothing", restart)
		})
	}
}

func standbys(h host, control *database) {
	control.exec(`STOP REPLICA`)
	c := h.cluster(notes, notesByOrg)
	late := must(mysql.NewStore(h.Context(), h.connect(c.b.dsn()), mysql.Config{Standbys: []*sql.DB{h.connect(control.server.MySQLDSN(c.b.name))}}))
	caughtUp := background(func() error { return late.AwaitStandbys(h.Context()) }) // which lacks even the database
	h.await("a heartbeat", func() bool { return len(c.b.contents("sharding_pulse")) > 0 })
	control.exec(`START REPLICA`)
	require.NoError(h, <-caughtUp)
	for _, d := range c.nodes {
		copied := control.server.MySQLDSN(d.name)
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
	unaware := c.moverWith(func(d *database) migrate.Store {
		return must(mysql.NewStore(h.Context(), h.connect(d.dsn()), mysql.Config{}))
	})
	require.ErrorContains(h, unaware.Run(h.Context(), c.plan("b")), "1 replicas read the server's log and 0 are listed")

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

	// A standby that is ahead, as one of a former primary may be, is of another history.
	h.await("a fresh read of the standby", func() bool { return read(0) == "new 1" })
	control.exec(`STOP REPLICA`)
	defer control.exec(`START REPLICA`)
	if h.mariaDB() {
		own := control.value(`SELECT @@gtid_slave_pos`)
		control.exec(`SET GLOBAL gtid_slave_pos = '0-1-1000000'`)
		defer control.exec(`SET GLOBAL gtid_slave_pos = '` + own + `'`)
	} else {
		control.exec(`SET gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:1'; BEGIN; COMMIT; SET gtid_next = AUTOMATIC`)
	}
	assert.Equal(h, "new 0", read(0))
}

// privileges runs the manual's own statements.
func privileges(h host) {
	c := h.join(h.create(shop, `INSERT INTO orders (org) VALUES (1)`), h.create())
	c.a.exec(`DROP DATABASE `+c.b.name, `CREATE USER owner, mover, app, viewer`)
	c.b.db = h.connect(c.b.dsn())
	manual := regexp.MustCompile(`(?m)^GRANT .*;`).FindAllString(string(must(os.ReadFile("../../docs/reference/mysql.md"))), -1)
	grant := func(role string, d *database) {
		for _, statement := range manual {
			if strings.Contains(statement, " TO "+role) {
				c.a.exec(strings.ReplaceAll(statement, "shop", d.name))
			}
		}
	}
	as := func(role string, d *database) string { return role + strings.TrimPrefix(d.dsn(), "root") }
	storeAs := func(role string, d *database) *mysql.Store {
		return must(mysql.NewStore(h.Context(), h.connect(as(role, d)), mysql.Config{Lazy: true, SkipDurabilityCheck: true}))
	}
	moverAs := func(role string) *migrate.Mover {
		return c.moverWith(func(d *database) migrate.Store { return storeAs(role, d) })
	}
	grant("mover", c.a)
	grant("app", c.a)

	// With rights on the database alone, it can be set up, and Check says what adopting it takes.
	c.a.exec(`GRANT ALL ON ` + c.a.name + `.* TO owner`)
	require.NoError(h, mysql.Setup(h.Context(), h.connect(as("owner", c.a)), shopTables...))
	require.NoError(h, moverAs("mover").Init(h.Context(), layoutOf("a")))
	problems := details(must(moverAs("owner").Check(h.Context(), nil)))
	for _, want := range []string{"log_bin_trust_function_creators", "may not create the databases", "cannot see which others", "PROCESS"} {
		assert.Contains(h, problems, want)
	}
	require.ErrorIs(h, storeAs("owner", c.a).Adopt(h.Context(), layoutOf("a")), mysql.ErrSettings)

	c.a.exec(`SET GLOBAL log_bin_trust_function_creators = 1`)
	grant("owner", c.a)
	grant("owner", c.b)
	owner := moverAs("owner")
	require.NoError(h, mysql.Setup(h.Context(), h.connect(as("owner", c.a)), shopTables...))
	require.NoError(h, storeAs("owner", c.a).Adopt(h.Context(), layoutOf("a")))
	require.NoError(h, mysql.WriteReference(h.Context(), owner, "plans", `INSERT INTO plans VALUES (1, 'free')`))
	require.NoError(h, mysql.Backfill(h.Context(), owner, "fill", `UPDATE orders SET plan = 1`))

	// An account that has rights on the views alone cannot bypass the guard, even with a statement that matches no row.
	c.a.exec(`GRANT SELECT, DELETE ON ` + c.a.name + `.orders TO viewer`)
	assert.Contains(h, fmt.Sprint(must(owner.Check(h.Context(), nil))), "TO `viewer`")
	require.NoError(h, mysql.Setup(h.Context(), h.connect(as("owner", c.a)), shopTables...))
	c.a.exec(`GRANT REFERENCES ON `+c.a.name+`.sharding_gates TO viewer`, `REVOKE SELECT, DELETE ON `+c.a.name+`.orders FROM viewer`)
	require.NoError(h, mysql.Setup(h.Context(), h.connect(as("owner", c.a)), shopTables...))
	require.NoError(h, mysql.PrepareNodes(h.Context(), owner, func(node sharding.Node) string { return as("owner", c.nodes[node.ID]) }, sharding.Node{ID: "b"}))

	open := func(role string) *sql.DB {
		db := must(mysql.OpenDB(h.Context(), c.topo, mysql.DBConfig{DSN: func(node sharding.Node) string { return as(role, c.nodes[node.ID]) }}))
		h.Cleanup(func() { require.NoError(h, db.Close()) })
		return db
	}
	db := open("app")
	order := func() { must(db.ExecContext(h.as(1), `INSERT INTO orders (org, plan) VALUES (1, 1)`)) }
	order()
	var once sync.Once
	require.NoError(h, c.moverWith(func(d *database) migrate.Store {
		return afterExport{storeAs("mover", d), func() { once.Do(order) }}
	}).Run(h.Context(), c.plan("b")))
	order()
	assert.Equal(h, []int{4}, must(migrate.Scatter(h.Context(), must(shardsql.Client(db)), func(ctx context.Context, tx *sql.Tx, _ []int) (n int, err error) {
		return n, tx.QueryRowContext(ctx, `SELECT count(*) FROM orders`).Scan(&n)
	})))
	require.ErrorContains(h, db.QueryRowContext(h.as(1), `SELECT count(*) FROM plans`).Scan(new(int)), "denied", "the views give no more than it had")
	assert.Equal(h, int64(4), must(must(open("viewer").ExecContext(h.as(1), `DELETE FROM orders`)).RowsAffected()))
	_, err := h.connect(as("viewer", c.a)).Exec(`DELETE FROM orders WHERE org = 1`)
	require.ErrorContains(h, err, "denied")

	assert.Empty(h, details(must(moverAs("mover").Verify(h.Context()))))
	must(moverAs("mover").Measure(h.Context(), 1))
	require.NoError(h, mysql.Teardown(h.Context(), h.connect(as("owner", c.a))))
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
