package sqlsuite

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

func TestAdoptComesAfterInitAndBeforeAnyMove(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.join(h.create(shop, shopRows).declare(shopTables...))
		assert.Equal(h, migrate.RemedyInit, migrate.RemedyOf(c.store("a").Adopt(h.Context(), c.slots("a"))))

		c.init(c.slots("a"))
		assert.Equal(h, migrate.RemedyAdopt, migrate.RemedyOf(c.trySpread("a", "b")))
		assert.Equal(h, "20", c.on("a").value(`SELECT count(*) FROM events`))

		c.adopt().adopt().spread("b").assertSound()
		assert.Equal(h, "20", c.on("b").value(`SELECT count(*) FROM events`))
	})
}

func TestAFleetIsAdoptedOnceItsRowsAreInPlace(t *testing.T) {
	onBoth(t, func(h host) {
		const ddl = `CREATE TABLE notes (org bigint NOT NULL, n int, PRIMARY KEY (org, n))`
		notes := shardsql.Table{Name: "notes", Key: "org"}
		c := h.join(h.create(ddl, `INSERT INTO notes VALUES (2, 1), (3, 1), (3, 2), (-4, 1)`), h.create(ddl, `INSERT INTO notes VALUES (1, 1)`))
		a, rule := c.on("a"), c.remainders("a", "b")
		const misplaced, unplaceable = `whose key belongs to another node, such as "3"`, `the layout cannot place, such as "-4"`

		found := must(h.inspect(h.Context(), a.url(), migrate.Inspection{Keyspace: rule, Owned: []int{0}, Thorough: true}, notes))
		assert.Equal(h, migrate.KindMisplaced, h.obstacle(found.Problems, misplaced).Kind)
		h.obstacle(found.Problems, unplaceable)

		a.declare(notes)
		c.on("b").declare(notes)
		c.init(rule)
		require.NoError(h, c.tryAdopt("b"))
		err := c.tryAdopt("a")
		assert.ErrorIs(h, err, h.errSchema)
		assert.ErrorContains(h, err, misplaced)
		assert.Equal(h, "a", h.obstacle(must(c.mover.Verify(h.Context())), misplaced).Node)
		require.Error(h, c.trySpread("b"))
		assert.Equal(h, "4", a.value(`SELECT count(*) FROM notes`))

		a.exec(`DELETE FROM notes WHERE org <> 2`)
		c.adopt().spread("b").assertSound()
		assert.Equal(h, "1, 2", c.on("b").value(`SELECT org FROM notes ORDER BY org`))
	})
}

func TestARunningApplicationDoesNotNoticeInit(t *testing.T) {
	onAll(t, func(h host) {
		for name, rows := range map[string]string{"with rows": shopRows, "with no rows yet": `DELETE FROM orgs`} {
			h.run(name, func(h host) {
				d := h.create(shop, rows)
				conn := must(d.db.Conn(h.Context()))
				defer func() { require.NoError(h, conn.Close()) }()
				prepared := must(conn.PrepareContext(h.Context(), `SELECT * FROM orgs WHERE id = 99`))
				use := func() {
					d.exec(`INSERT INTO orgs VALUES (99, NULL); INSERT INTO events (org) VALUES (99); INSERT INTO plans VALUES (9, 'trial')`)
					var id, plan any
					require.NoError(h, prepared.QueryRow().Scan(&id, &plan))
					if !h.isPostgres() && rows == shopRows { // a database with none has triggers at once, which hide this ID
						assert.EqualValues(h, 1, must(must(d.db.Exec(`UPDATE events SET hits = LAST_INSERT_ID(hits + 1) WHERE org = 99`)).LastInsertId()))
					}
					d.exec(`INSERT INTO orgs VALUES (98, NULL); UPDATE events SET org = 98 WHERE org = 99`,
						`TRUNCATE events`, `DELETE FROM orgs WHERE id > 90; DELETE FROM plans WHERE id = 9`)
				}
				use()
				before := d.shape("orgs", "events", "plans")
				d.found(shopTables...)
				use()
				assert.ElementsMatch(h, before, d.shape("orgs", "events", "plans"))
			})
		}
	})
}

func TestAdoptChangesNoTableAndFailsNoRequest(t *testing.T) {
	onAll(t, func(h host) {
		d := h.create(shop, shopRows)
		versions := `SELECT * FROM orgs ORDER BY id`
		if h.isPostgres() {
			versions = `SELECT pg_relation_filenode('orgs'), ctid, xmin, * FROM orgs ORDER BY id`
		}
		shape, rows := d.shape("orgs", "events"), d.rows(versions)
		c := d.found(shopTables...)
		stop := c.traffic()
		c.adopt()
		c.expect("1", "3", `SELECT count(*) FROM orgs`)
		c.assertTraffic(stop())
		assert.ElementsMatch(h, shape, d.shape("orgs", "events"))
		assert.Equal(h, rows, d.rows(versions))
	})
}

func TestBeforeAdoptAWriteToAnotherKeyIsLoud(t *testing.T) {
	on(t, func(h host) {
		c := h.create(shop, shopRows).found(shopTables...)
		c.refuse(migrate.ErrWrongSlot, "1", `UPDATE events SET hits = 1 WHERE id = 2`)
		c.refuse(migrate.ErrWrongSlot, "1", `DELETE FROM events`)
		c.refuse(migrate.ErrWrongSlot, "1", `INSERT INTO events (org) VALUES (2)`)
		assert.Equal(h, "20 0", c.on("a").value(`SELECT count(*), sum(hits) FROM events`))
	}, postgreSQL)
}

func TestAfterAdoptAWriteThatBypassesTheLibraryIsRefused(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop("")
		own, _, moved := c.trio()
		for id, key := range map[string]string{"a": own, "b": moved} {
			d := c.on(id)
			for _, write := range []string{`UPDATE events SET hits = 1`, `DELETE FROM events WHERE org = ` + key, `INSERT INTO events (org) VALUES (` + key + `)`} {
				assert.Error(h, d.try(write), "node %s: %s", id, write)
			}
			assert.ElementsMatch(h, c.keysOn(id), d.rows(`SELECT org FROM events WHERE hits = 0`), "reads go on")
			require.NoError(h, d.byHand(`UPDATE events SET note = 'mended' WHERE org = `+key))
			c.expect("mended", key, `SELECT note FROM events`)
		}
		if h.isPostgres() { // MySQL has no trigger for a statement
			assert.Error(h, c.on("a").try(`DELETE FROM events WHERE org = `+moved), "an old job, after its tenant has moved")
			assert.Error(h, c.on("a").try(`TRUNCATE events`))
		}

		require.NoError(h, c.store("a").SetStrict(h.Context(), false))
		c.on("a").exec(`UPDATE events SET hits = 1 WHERE org = ` + own)
		h.obstacle(c.problems(), "strict")
	})
}

func TestAFixByHandIsNotLostInAMove(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop("")
		own, _, _ := c.trio()
		a, fixed := c.on("a"), make(chan error, 1)
		c.midCopy(func() { c.spread("b") }, func() {
			go func() { fixed <- a.byHand(`INSERT INTO events (org, note) VALUES (` + own + `, 'by hand')`) }()
			select {
			case err := <-fixed:
				fixed <- err
			case <-time.After(300 * time.Millisecond): // it waits for the move
			}
		})
		if err := <-fixed; err == nil {
			c.expect("first, by hand", own, `SELECT note FROM events ORDER BY note DESC`)
		} else {
			c.expect("first", own, `SELECT note FROM events`)
		}
		assert.Equal(h, "0", a.value(`SELECT count(*) FROM events`))
	})
}
