package sqlsuite

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// foresee returns what Inspect says of a database before Setup.
func (d *database) foresee(tables ...shardsql.Table) []migrate.Problem {
	return must(d.inspect(d.Context(), d.url(), migrate.Inspection{Thorough: true}, append(tables, shopTables...)...)).Problems
}

func TestAnUndeclaredTableStopsEveryMove(t *testing.T) {
	onBoth(t, func(h host) {
		d := h.create(shop, shopRows, `CREATE TABLE countries (code varchar(2) PRIMARY KEY); INSERT INTO countries VALUES ('pt')`)
		assert.Equal(h, migrate.KindUndeclared, h.obstacle(d.foresee(), "countries").Kind)
		c := d.found(shopTables...).adopt()
		empty := c.on("b").list()
		assert.ErrorContains(h, c.trySpread("a", "b"), "countries")
		assert.Equal(h, empty, c.on("b").list())

		d.declare(shardsql.Table{Name: "countries", Kind: shardsql.Reference})
		c.spread("a", "b").assertSound()
		c.expect("pt", c.keysOn("b")[0], `SELECT code FROM countries`)

		require.NoError(h, c.change("outbox", `CREATE TABLE outbox (body varchar(9))`))
		assert.ErrorContains(h, c.trySpread("b"), "outbox")
	})
}

func TestTheCureForAChildWithNoKeyKeepsItsRows(t *testing.T) {
	onAll(t, func(h host) {
		d := h.create(shop, shopRows, `CREATE TABLE tags (event bigint PRIMARY KEY, FOREIGN KEY (event) REFERENCES events (id)); INSERT INTO tags SELECT id FROM events`)
		d.exec(h.obstacle(d.foresee(), "refers to").SQL)
		c := d.found(append(shopTables[:3:3], shardsql.Table{Name: "tags", Key: "org"})...).adopt().spread("a", "b")
		for _, key := range tenants {
			assert.Equal(h, key, c.do(key, `SELECT event FROM tags`))
		}
	})
}

func TestAUniqueIndexWithoutTheKeyStopsTheSecondNodeUntilItIsDeclared(t *testing.T) {
	onBoth(t, func(h host) {
		d := h.create(shop, shopRows, `CREATE TABLE users (email varchar(40) PRIMARY KEY, org bigint NOT NULL); CREATE INDEX users_by_org ON users (org)`)
		users := shardsql.Table{Name: "users", Key: "org"}
		assert.Equal(h, migrate.RemedyDistinct, h.obstacle(d.foresee(users), "users").Remedy)
		c := d.found(append(shopTables[:3:3], users)...).adopt()
		assert.Equal(h, migrate.RemedyDistinct, migrate.RemedyOf(c.trySpread("a", "b")))

		users.Distinct = []string{"email"}
		d.declare(users)
		c.spread("b").assertSound()
	})
}

func TestAKeyThatAllowsNullIsNamedAtOnce(t *testing.T) {
	onBoth(t, func(h host) {
		d := h.create(shop, `CREATE TABLE notes (id {serial} PRIMARY KEY, org bigint); CREATE INDEX notes_by_org ON notes (org)`)
		assert.Contains(h, describe(d.foresee(shardsql.Table{Name: "notes", Key: "org"})), "allows null")
	})
}

func TestStatusShowsWhereNodesDisagree(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop(recentView)
		b := c.on("b")
		status := func() []migrate.Problem { return must(c.mover.Status(h.Context())).Problems }
		spell := func(postgres, mysql string) string {
			return map[bool]string{true: postgres, false: mysql}[h.isPostgres()]
		}
		for _, drift := range []struct{ named, by, back string }{
			{"events", `ALTER TABLE events ADD extra int`, `ALTER TABLE events DROP COLUMN extra`},
			{"events", `ALTER TABLE events ALTER hits SET DEFAULT 1`, `ALTER TABLE events ALTER hits SET DEFAULT 0`},
			{"events", `ALTER TABLE events ADD CONSTRAINT few CHECK (hits < 9)`, `ALTER TABLE events DROP CONSTRAINT few`},
			{"events", `CREATE UNIQUE INDEX once ON events (org, note)`, spell(`DROP INDEX once`, `DROP INDEX once ON events`)},
			{"recent", `CREATE OR REPLACE VIEW recent AS SELECT id, org FROM events WHERE hits = 0`, `CREATE OR REPLACE VIEW recent AS SELECT id, org FROM events`},
			{"plans", `UPDATE plans SET name = 'other'`, `UPDATE plans SET name = 'free'`},
		} {
			require.NoError(h, b.byHand(drift.by))
			assert.Contains(h, describe(status()), drift.named, drift.by)
			require.NoError(h, b.byHand(drift.back))
			if drift.named == "recent" { // a view that is replaced by hand is no longer confined
				b.declare(shopTables...)
			}
			assert.Empty(h, describe(status()), drift.back)
		}

		b.exec(spell(`ALTER TABLE events DISABLE TRIGGER USER`, `DROP TRIGGER `+
			b.rows(`SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = {schema} AND event_object_table = 'events'`)[0]))
		assert.Equal(h, "b", h.obstacle(status(), "events").Node)
		b.declare(shopTables...)
		c.adopt()
		assert.Empty(h, describe(status()))

		b.exec(`CREATE TABLE taken (id int)`)
		require.Error(h, c.change("half", `CREATE TABLE taken (id int)`))
		h.obstacle(status(), `migration "half"`)
	})
}
