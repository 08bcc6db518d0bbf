package sqlsuite

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

func (c *cluster) prepare(ids ...string) error {
	return c.prepareNodes(c.Context(), c.mover, c.dsnOf, c.members(ids...)...)
}

func (c *cluster) checkNew(ids ...string) error {
	return c.checkNewNodes(c.Context(), c.mover, c.dsnOf, c.members(ids...)...)
}

func TestPreparedNodesAreLikeTheFirst(t *testing.T) {
	onAll(t, func(h host) {
		a := h.create(shop, shopRows, `CREATE VIEW z AS SELECT id, name FROM plans; CREATE VIEW y AS SELECT count(*) AS n FROM z`)
		c := a.found(shopTables...).adopt()
		require.NoError(h, c.change("early", `ALTER TABLE events ADD extra int`))
		empty := c.on("b").list()
		require.NoError(h, c.checkNew("b", "c"))
		assert.Equal(h, empty, c.on("b").list())

		require.NoError(h, h.interleaveIDs(h.Context(), c.mover))
		require.NoError(h, c.prepare("b", "c", "a", "b"))
		require.NoError(h, c.prepare("b"))
		assert.ElementsMatch(h, a.shape("orgs", "events", "plans"), c.on("b").shape("orgs", "events", "plans"))
		assert.Equal(h, "1 0", c.on("b").value(`SELECT n, (SELECT count(*) FROM events) FROM y`))

		require.NoError(h, c.mover.TryRun(h.Context(), c.plan("a", "b", "c")))
		for _, key := range tenants {
			c.do(key, `INSERT INTO events (org, note) VALUES (`+key+`, 'second')`)
		}
		c.spread("c").assertSound()
		c.do("1", `INSERT INTO events (org, note) VALUES (1, 'newest')`)
		assert.Equal(h, "41", c.on("c").value(`SELECT count(*) FROM events`))
		assert.Equal(h, "newest", c.on("c").value(`SELECT note FROM events ORDER BY id DESC LIMIT 1`))
	})
}

func TestADatabaseThatIsInUseIsNotPrepared(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop("")
		require.NoError(h, c.prepare("late"))
		require.NoError(h, c.change("index", `CREATE INDEX by_note ON events (note)`))
		for want, d := range map[string]*database{
			"has rows":                     h.create(`CREATE TABLE mine (id int); INSERT INTO mine VALUES (1)`),
			"is a node already":            c.on("b"),
			`has missed migration "index"`: c.on("late"),
		} {
			c.nodes["new"] = d
			before := d.list()
			assert.ErrorContains(h, c.checkNew("new"), want)
			err := c.prepare("new")
			assert.ErrorIs(h, err, h.errSchema)
			assert.ErrorContains(h, err, want)
			assert.Equal(h, before, d.list())
		}
	})
}

func TestANodeThatLostItsDatabaseIsPreparedAgain(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop("")
		kept, _, lost := c.trio()
		c.on("b").empty()
		c.keptIn(c.topo)
		assert.Equal(h, migrate.KindEmptied, h.obstacle(c.problems(), "").Kind)

		require.NoError(h, c.prepare("b"))
		require.NoError(h, c.mover.WriteOff(h.Context(), "b"))
		c.do(lost, `INSERT INTO orgs VALUES (`+lost+`, 1)`, `INSERT INTO events (org) VALUES (`+lost+`)`)
		c.do(kept, `INSERT INTO events (org) VALUES (`+kept+`)`)
		c.spread("a").assertSound()
	})
}

func TestANodeThatHasLeftJoinsAgain(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop("").spread("b")
		require.Equal(h, "0", c.on("a").value(`SELECT count(*) FROM orgs`))
		c.spread("a").assertSound()
		assert.ElementsMatch(h, tenants, c.on("a").rows(`SELECT org FROM events`))
	})
}
