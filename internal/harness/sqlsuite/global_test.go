package sqlsuite

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

const jobs = `CREATE TABLE jobs (id {serial} PRIMARY KEY, tries int NOT NULL DEFAULT 0);
	CREATE TABLE job_log (job bigint, FOREIGN KEY (job) REFERENCES jobs (id) ON DELETE CASCADE);
	INSERT INTO jobs (tries) VALUES (0)`

var jobTables = []shardsql.Table{{Name: "jobs", Kind: shardsql.Global}, {Name: "job_log", Kind: shardsql.Global}}

// globalNode returns the node, of a and b, that has the global tables, and the other.
func (c *cluster) globalNode() (owner, other string) {
	if c.layout().Locate(migrate.GlobalKey) == "a" {
		return "a", "b"
	}
	return "b", "a"
}

func (c *cluster) keyless(db *sql.DB, statement string) []string {
	c.Helper()
	lines, err := send(c.Context(), db, statement)
	assert.NoError(c, err, statement)
	return lines
}

func TestGlobalAndShardedTablesAreKeptApart(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop(jobs, jobTables...)
		ctx := c.Context()
		for _, db := range []*sql.DB{c.open(""), c.open(c.textProtocol)} {
			for range 8 { // by when the server keeps a plan
				assert.Equal(c, []string{"1"}, c.keyless(db, `SELECT count(*) FROM jobs`))
				assert.Equal(c, []string{"free"}, c.keyless(db, `SELECT name FROM plans`))
				for _, key := range []string{migrate.GlobalKey, c.keysOn("a")[0], c.keysOn("b")[0]} {
					require.NoError(c, second(send(shardsql.WithKey(ctx, key), db, `SELECT id FROM orgs`)))
					require.ErrorIs(c, second(send(shardsql.WithKey(ctx, key), db, `SELECT count(*) FROM jobs`)), shardsql.ErrConfined)
				}
				require.ErrorIs(c, second(send(ctx, db, `SELECT id FROM orgs`)), shardsql.ErrNoKey)
			}
			assert.Equal(c, []string{"1", "1"}, must(transact(ctx, db, `UPDATE jobs SET tries = tries + 1`, `SELECT count(*) FROM jobs`)))
			assert.ErrorIs(c, second(send(ctx, db, `INSERT INTO orgs VALUES (0, 1)`)), shardsql.ErrNoKey)
			assert.ErrorIs(c, second(send(ctx, db, `DELETE FROM events WHERE id < 0`)), shardsql.ErrNoKey)
			assert.ErrorIs(c, second(send(ctx, db, `DELETE FROM plans`)), shardsql.ErrConfined)
			assert.ErrorIs(c, second(send(ctx, db, `TRUNCATE job_log`)), shardsql.ErrConfined)
			assert.ErrorIs(c, second(shardsql.ExecAll(ctx, db, `DELETE FROM jobs`)), shardsql.ErrConfined)
			assert.ErrorIs(c, second(queryAll(ctx, db, `SELECT id FROM jobs`)), shardsql.ErrConfined)
		}
		for _, key := range []string{migrate.GlobalKey, c.keysOn("a")[0], c.keysOn("b")[0]} {
			c.refuse(shardsql.ErrConfined, key, `SELECT id FROM job_log, jobs`)
			c.refuse(shardsql.ErrConfined, key, `INSERT INTO jobs (tries) VALUES (1)`)
		}
		for _, r := range c.routes() {
			assert.ErrorIs(c, second(c.read(r, `SELECT id FROM jobs`)), shardsql.ErrConfined, r.name)
		}

		assert.NotContains(c, describe(must(c.mover.Verify(ctx))), "misplaced")
		_, other := c.globalNode()
		require.NoError(c, c.on(other).byHand(`INSERT INTO jobs (tries) VALUES (9)`))
		assert.Regexp(c, `node "`+other+`".*jobs.* global`, describe(must(c.mover.Verify(ctx))))
	})
}

func TestStatementsWithNoKeyBeforeAdoption(t *testing.T) {
	onBoth(t, func(h host) {
		ctx := h.Context()
		db := h.create(shop, shopRows, jobs).found(slices.Concat(shopTables, jobTables)...).open("")
		assert.Equal(h, []string{"1"}, must(send(ctx, db, `UPDATE jobs SET tries = 1`)))
		assert.ErrorIs(h, second(send(ctx, db, `DELETE FROM events`)), shardsql.ErrNoKey)

		c := h.create(shop, shopRows).found(shopTables...)
		db = c.open("")
		assert.ErrorIs(h, second(send(ctx, db, `SELECT name FROM plans`)), shardsql.ErrNoKey)
		c.adopt()
		assert.Equal(h, []string{"free"}, c.keyless(db, `SELECT name FROM plans`))
		assert.ErrorIs(h, second(db.BeginTx(ctx, nil)), shardsql.ErrNoKey)
	})
}

func TestGlobalTablesMoveLive(t *testing.T) {
	onAll(t, func(h host) {
		for _, byKey := range []bool{false, true} {
			c := h.shop(jobs, jobTables...)
			c.byKey = byKey
			owner, other := c.globalNode()
			db, added := c.open(""), 0
			work := func(step) {
				_, err := transact(c.Context(), db, `INSERT INTO jobs (tries) VALUES (0)`, `INSERT INTO job_log VALUES (1)`, `UPDATE jobs SET tries = tries + 1 WHERE id = 1`)
				assert.NoError(c, err)
				added++
				assert.Equal(c, []string{fmt.Sprint(added + 1)}, c.keyless(db, `SELECT count(*) FROM jobs`))
			}
			c.during(func() { c.spread(other) }, work)
			work(purged)
			for _, query := range []string{`SELECT tries FROM jobs WHERE id = 1`, `SELECT count(*) FROM job_log`} {
				assert.Equal(c, fmt.Sprint(added), c.on(other).value(query))
			}
			assert.Equal(c, "0", c.on(owner).value(`SELECT count(*) FROM jobs`))
		}
	})
}

func TestNextIDNeverRepeats(t *testing.T) {
	onAll(t, func(h host) {
		d := h.create(shop, shopRows, `CREATE TABLE users (id {serial} PRIMARY KEY, n int); INSERT INTO users (n) VALUES (1), (2)`)
		c := d.found(append([]shardsql.Table{{Name: "users", Key: "id"}}, shopTables...)...)
		db := c.open("")
		var mu sync.Mutex
		given := map[string][]string{"orgs": slices.Clone(tenants)}
		draw := func(step) {
			var group sync.WaitGroup
			for _, table := range []string{"orgs", "users", "orgs", "users"} {
				group.Go(func() {
					id, err := shardsql.NextID(c.Context(), db, table)
					assert.NoError(c, err)
					mu.Lock()
					defer mu.Unlock()
					assert.NotContains(c, given[table], fmt.Sprint(id), table)
					given[table] = append(given[table], fmt.Sprint(id))
				})
			}
			group.Wait()
		}
		for range 3 { // beside an instance that has not been converted
			draw(serving)
			id := d.exec(`INSERT INTO users (n) VALUES (3)`).value(`SELECT max(id) FROM users`)
			assert.NotContains(c, given["users"], id)
			given["users"] = append(given["users"], id)
		}
		c.adopt()
		c.during(func() { c.spread("a", "b").spread("b", "c").spread("c") }, draw)
		draw(purged)
		assert.ErrorIs(c, second(shardsql.NextID(c.Context(), db, "plans")), migrate.ErrInvalid)
	})
}

func TestTheFirstIDIsAboveEveryNodesKeys(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop("")
		_, other := c.globalNode()
		highest := 1000
		for c.layout().Locate(fmt.Sprint(highest)) != other {
			highest++
		}
		c.do(fmt.Sprint(highest), fmt.Sprintf(`INSERT INTO orgs VALUES (%d, 1)`, highest))
		assert.Greater(c, must(shardsql.NextID(c.Context(), c.open(""), "orgs")), int64(highest))
	})
}

func TestAPostgresLoginNeedsNoMoreThanTheManualsGrants(t *testing.T) {
	on(t, func(h host) {
		d := h.create(shop, shopRows, jobs, logins)
		c, role := d.found(slices.Concat(shopTables, jobTables, []shardsql.Table{loginTable})...).adopt(), "app_"+d.database
		d.exec(strings.ReplaceAll(`CREATE ROLE app LOGIN; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app;
			GRANT USAGE ON SCHEMA sharding TO app; GRANT SELECT ON sharding.store, sharding.fences TO app`, "app", role))
		c.spread("a", "b")
		ctx := c.Context()
		db := must(c.openDB(ctx, c.topo, func(node sharding.Node) string { return c.dsn(role, node.Addr) }))
		defer func() { _ = db.Close() }()
		work := func() {
			key := fmt.Sprint(must(shardsql.NextID(ctx, db, "orgs")))
			must(shardsql.For(db, key).Exec(signUp(key, key)))
			assert.Equal(c, key, c.keyOf(db, key))
			assert.Equal(c, []string{"1"}, c.keyless(db, `UPDATE jobs SET tries = 1`))
			assert.EqualValues(c, len(tenants), must(shardsql.ExecAll(ctx, db, `UPDATE events SET hits = 1`)))
			for range 8 { // by when the server keeps a plan
				must(send(ctx, shardsql.For(db, migrate.GlobalKey), `SELECT id FROM events WHERE false`))
				c.keyless(db, `SELECT job FROM job_log`)
			}
			assert.ErrorIs(c, second(send(ctx, db, `SELECT id FROM events WHERE false`)), shardsql.ErrNoKey)
			assert.ErrorIs(c, second(send(ctx, shardsql.For(db, migrate.GlobalKey), `SELECT job FROM job_log`)), shardsql.ErrConfined)
		}
		work()
		_, other := c.globalNode()
		c.midCopy(func() { c.spread(other) }, work)
		work()
	}, postgreSQL)
}

func TestTablesWithNoPolicyStillNeedAKey(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop(jobs+`; CREATE TABLE scratch (n int); CREATE TABLE wide (org bigint PRIMARY KEY)`,
			append([]shardsql.Table{{Name: "scratch", Kind: shardsql.Local}, {Name: "wide", Key: "org", Unconfined: true}}, jobTables...)...)
		db := c.open("")
		assert.Equal(c, []string{"1"}, c.keyless(db, `SELECT id FROM jobs`))
		for _, statement := range []string{`SELECT n FROM scratch`, `INSERT INTO scratch VALUES (1)`, `SELECT org FROM wide`} {
			assert.ErrorIs(c, second(send(c.Context(), db, statement)), shardsql.ErrNoKey, statement)
		}
	})
}
