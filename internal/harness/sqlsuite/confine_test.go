package sqlsuite

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

const everyEvent = `SELECT * FROM events`

func TestACallSeesOnlyItsKeysRows(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop(`CREATE VIEW recent AS SELECT id, org FROM events; CREATE VIEW total AS SELECT count(*) AS n FROM recent`)
		own, near, far := c.trio()
		before := c.all(everyEvent)
		for _, key := range []string{own, far} {
			for _, query := range []string{
				`SELECT count(*) FROM events`,
				`SELECT count(*) FROM events, orgs, plans`,
				`SELECT count(*) FROM events WHERE org = 0 OR note = 'first'`,
				`SELECT (SELECT count(*) FROM events) FROM plans`,
				`WITH e AS (SELECT org FROM events UNION SELECT id FROM orgs) SELECT count(*) FROM e`,
				`SELECT count(*) FROM recent`,
				`SELECT n FROM total`,
			} {
				c.expect("1", key, query)
			}
			c.expect(key, key, `SELECT id FROM events FOR UPDATE`)
			c.expect("0", "999", `SELECT count(*) FROM events`)
			assert.Equal(h, []string{key}, must(send(shardsql.WithReadOnly(shardsql.WithKey(h.Context(), key)), c.open(""), `SELECT org FROM events`)))
		}
		for _, other := range []string{near, far} {
			c.expect("", own, `SELECT note FROM events WHERE id = `+other)
			c.expect("0", own, `UPDATE events SET hits = 1 WHERE org = `+other)
			c.expect("0", own, `DELETE FROM events WHERE id = `+other)
			c.expect("0", own, `DELETE FROM recent WHERE id = `+other)
			c.refuse(migrate.ErrWrongSlot, own, `INSERT INTO events (org) VALUES (`+other+`)`)
			c.refuse(migrate.ErrWrongSlot, own, `INSERT INTO events (org) VALUES (`+own+`), (`+other+`)`)
			c.refuse(migrate.ErrWrongSlot, own, `INSERT INTO orgs VALUES (`+other+`, 1)`)
			c.refuse(migrate.ErrWrongSlot, own, `UPDATE events SET org = `+other)
		}
		assert.Equal(h, before, c.all(everyEvent))
		assert.Equal(h, "1, 1", c.do(own, `UPDATE events SET hits = 1`, `DELETE FROM events`))
		assert.Len(h, c.all(everyEvent), len(tenants)-1)
	})
}

func TestWhatWouldReachOneNodeIsRefused(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop("")
		require.NoError(h, c.change("undeclared", `CREATE TABLE countries (code int)`))
		own, _, far := c.trio()
		objects, events := c.on("a").list(), c.all(everyEvent)
		for _, statement := range []string{
			`UPDATE plans SET name = 'mine'`,
			`INSERT INTO plans VALUES (2, 'mine')`,
			`DELETE FROM plans WHERE id = 9`,
			`SELECT count(*) FROM countries`,
			`INSERT INTO countries VALUES (1)`,
			`TRUNCATE events`,
			`ALTER TABLE events ADD extra int`,
			`CREATE INDEX by_note ON events (note)`,
			`CREATE TABLE goose_db_version (id int)`,
			`CREATE VIEW mine AS SELECT 1 AS n`,
			`DROP TABLE events`,
		} {
			c.refuse(shardsql.ErrConfined, own, statement)
			c.refuse(shardsql.ErrConfined, far, statement)
		}
		assert.Equal(h, objects, c.on("a").list())
		assert.Equal(h, events, c.all(everyEvent))
		c.expect("free", own, `SELECT name FROM plans`)
	})
}

func TestACallUsesItsNodesLocalTables(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop(`CREATE TABLE outbox (id {serial} PRIMARY KEY, body varchar(40))`, shardsql.Table{Name: "outbox", Kind: shardsql.Local})
		_, _, far := c.trio()
		c.expect("1", far, `INSERT INTO outbox (body) SELECT note FROM events`)
		assert.Len(h, c.on("b").rows(`SELECT body FROM outbox`), len(c.routes()))
		c.on("b").exec(`DELETE FROM outbox`)
	})
}

func TestAnUnconfinedTableStillChecksWrites(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop(`CREATE TABLE docs (org bigint PRIMARY KEY, n int); INSERT INTO docs SELECT id, 0 FROM orgs`,
			shardsql.Table{Name: "docs", Key: "org", Unconfined: true})
		own, near, far := c.trio()
		c.expect("0", own, `SELECT n FROM docs WHERE org = `+near)
		c.expect("1", own, `SELECT count(*) FROM events`)
		c.expect("1", own, `UPDATE docs SET n = n + 1 WHERE org = `+own)
		for _, write := range []string{
			`UPDATE docs SET n = 9`, `DELETE FROM docs WHERE org = ` + near, `INSERT INTO docs VALUES (` + far + `, 0)`, `UPDATE docs SET org = 99 WHERE org = ` + own,
		} {
			c.refuse(migrate.ErrWrongSlot, own, write)
		}
		c.refuse(shardsql.ErrConfined, own, `TRUNCATE docs`)

		c.expectAcross(tenants, `SELECT org FROM docs`)
		c.during(func() { c.spread("a", "b", "c") }, func(s step) {
			for _, r := range c.routes() {
				if rows, err := c.read(r, `SELECT org FROM docs`); err == nil {
					assert.ElementsMatch(h, tenants, rows, "%s: %s", s, r.name)
				}
			}
		})
		c.expectAcross(tenants, `SELECT org FROM docs`)
	})
}

func TestAConnFailsOnceItsKeyHasMoved(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop("")
		own, _, _ := c.trio()
		set, show := `SET time_zone = '+09:00'`, `SELECT @@time_zone`
		if h.isPostgres() {
			set, show = `SET TIME ZONE 'Asia/Tokyo'`, `SELECT current_setting('TimeZone')`
		}
		ctx := shardsql.WithKey(h.Context(), own)
		conn := must(c.open("").Conn(ctx))
		usual := must(send(ctx, conn, show))
		must(send(ctx, conn, set))
		require.NotEqual(h, usual, must(send(ctx, conn, show)))
		c.spread("b")
		assert.ErrorIs(h, second(send(ctx, conn, show)), sql.ErrConnDone)
	})
}
