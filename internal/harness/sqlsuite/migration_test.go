package sqlsuite

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

func TestAMigrationResumesAndKeepsMovesOutUntilThen(t *testing.T) {
	onAll(t, func(h host) {
		const script = "-- a comment; with a semicolon\nALTER TABLE events ADD visits int DEFAULT 0;\nUPDATE events SET visits = visits + 1;\nCREATE INDEX taken ON events (note);\n"
		c := h.shop("")
		assert.ErrorContains(h, c.change("typo", `ALTER TABEL events`), `node "a"`)
		c.assertSound()

		c.on("b").exec(`CREATE INDEX taken ON events (hits)`)
		assert.ErrorContains(h, c.change("visits", script), `migration "visits": node "b"`)
		assert.ErrorContains(h, c.trySpread("a"), `migration "visits" has not reached every node`)
		assert.ErrorIs(h, c.change("visits", `SELECT 1`), migrate.ErrInvalid)

		c.on("b").exec(map[bool]string{true: `DROP INDEX taken`, false: `DROP INDEX taken ON events`}[h.isPostgres()])
		require.NoError(h, c.change("visits", script))
		require.NoError(h, c.change("visits", "\uFEFF"+strings.ReplaceAll(script, "\n", "\r\n")), "as another editor saves it")
		c.spread("c").assertSound()
		require.NoError(h, c.change("visits", script), "on a node that has joined since")
		assert.Equal(h, "20 1 1", c.on("c").value(`SELECT count(*), min(visits), max(visits) FROM events`))
	})
}

func TestAScriptThatCannotBeRunIsRefusedWhole(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.create(shop, shopRows).found(shopTables...).adopt()
		for _, script := range []string{"", " \n", "UPDATE events SET hits = 1; \x00"} {
			assert.ErrorIs(h, c.change("bad", script), migrate.ErrInvalid, "%q", script)
		}
		assert.ErrorIs(h, c.change("", `UPDATE events SET hits = 1`), migrate.ErrInvalid)
		assert.Equal(h, "0", c.on("a").value(`SELECT sum(hits) FROM events`))

		require.NoError(h, c.change("lines", "UPDATE events SET note = 'a\r\nb'"))
		assert.Equal(h, "a\r\nb", c.on("a").value(`SELECT DISTINCT note FROM events`))
	})
}

func TestAMigrationCannotGiveARowToAnotherNode(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop(`CREATE TABLE notes (org bigint PRIMARY KEY); INSERT INTO notes SELECT id FROM orgs`, shardsql.Table{Name: "notes", Key: "org"})
		assert.Error(h, c.change("renumber", `UPDATE notes SET org = org + 100`))
		c.expectAcross(tenants, `SELECT org FROM notes`)
	})
}

func TestCallsFollowAMigration(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop(`CREATE TABLE notes (org int PRIMARY KEY, old int); INSERT INTO notes SELECT id, 0 FROM orgs`, shardsql.Table{Name: "notes", Key: "org"})
		own, _, far := c.trio()
		widen := map[bool]string{true: `ALTER TABLE notes ALTER org TYPE bigint`, false: `ALTER TABLE notes MODIFY org bigint`}[h.isPostgres()]
		for _, m := range []struct{ script, want string }{
			{`ALTER TABLE notes ADD body varchar(9) DEFAULT 'new'`, "# 0 new"},
			{`ALTER TABLE notes DROP COLUMN old`, "# new"},
			{widen, "# new"},
			{`CREATE TABLE fresh (org bigint PRIMARY KEY, n int); INSERT INTO fresh SELECT org, 7 FROM notes; DROP TABLE notes; ALTER TABLE fresh RENAME TO notes`, "# 7"},
		} {
			require.NoError(h, c.change(m.script[:30], m.script))
			for _, key := range []string{own, far} {
				assert.Equal(h, each([]string{key}, m.want), c.do(key, `SELECT * FROM notes`), m.script)
			}
		}
		const large = "9000000000"
		c.do(large, `INSERT INTO notes VALUES (`+large+`, 1)`)
		c.spread("b").assertSound()
		assert.Equal(h, "21", c.on("b").value(`SELECT count(*) FROM notes`))
	})
}

func TestAMigrationFillsAShardedTable(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop("")
		c.add(`CREATE TABLE totals (org bigint PRIMARY KEY, n bigint)`, shardsql.Table{Name: "totals", Key: "org"})
		require.NoError(h, c.change("fill", `INSERT INTO totals SELECT org, count(*) FROM events GROUP BY org`))
		c.expect("3 1", "3", `SELECT * FROM totals`)
		c.spread("b").assertSound()
		c.expectAcross(tenants, `SELECT org FROM totals`)
	})
}

func TestBackfillDoesEachRowOnce(t *testing.T) {
	onAll(t, func(h host) {
		const statement = `UPDATE events SET hits = hits + 1 WHERE note = 'first' OR note = '?'`
		c := h.shop("")
		keys := c.keysOn("b")
		c.on("b").exec(`ALTER TABLE events ADD CONSTRAINT low CHECK (hits = 0 OR org <> ` + keys[len(keys)/2] + `)`)
		assert.ErrorContains(h, h.backfill(h.Context(), c.mover, "hits", statement), "low")
		assert.ErrorContains(h, c.trySpread("a"), "has not reached every node")

		c.on("b").exec(`ALTER TABLE events DROP CONSTRAINT low`)
		require.NoError(h, h.backfill(h.Context(), c.mover, "hits", statement))
		c.spread("a")
		require.NoError(h, h.backfill(h.Context(), c.mover, "hits", statement))
		assert.Equal(h, "20 1 1", c.on("a").value(`SELECT count(*), min(hits), max(hits) FROM events`))

		require.NoError(h, h.backfill(h.Context(), c.mover, "copies", `INSERT INTO events (org, note) SELECT id, 'copy' FROM orgs`))
		assert.ElementsMatch(h, tenants, c.on("a").rows(`SELECT org FROM events WHERE note = 'copy'`))
	})
}

func TestPostgresBackfillsNoRowOnTheWrongNode(t *testing.T) {
	on(t, func(h host) {
		c := h.shop(`CREATE TABLE unindexed (org bigint NOT NULL)`, shardsql.Table{Name: "unindexed", Key: "org"})
		elsewhere := c.keysOn("b")[0]
		assert.ErrorIs(h, h.backfill(h.Context(), c.mover, "seed", `INSERT INTO unindexed VALUES (`+elsewhere+`)`), migrate.ErrWrongSlot)
		assert.Equal(h, "0", c.on("a").value(`SELECT count(*) FROM unindexed`))
		require.NoError(h, h.backfill(h.Context(), c.mover, "fill", `INSERT INTO unindexed SELECT id FROM orgs`))
		c.expectAcross(tenants, `SELECT org FROM unindexed`)
	}, postgreSQL)
}
