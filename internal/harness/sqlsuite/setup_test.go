package sqlsuite

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

func TestSetupRefusesBeforeItChangesAnything(t *testing.T) {
	onBoth(t, func(h host) {
		d := h.create(shop, `CREATE VIEW seen AS SELECT 1 AS org; CREATE TABLE odd (ratio float, org int)`)
		before := d.list()
		for want, table := range map[string]shardsql.Table{
			"absent":     {Name: "absent", Key: "org"},
			"seen":       {Name: "seen", Key: "org"},
			"no column":  {Name: "odd", Key: "owner"},
			"has type":   {Name: "odd", Key: "ratio"},
			"no key":     {Name: "odd", Key: "org", Kind: shardsql.Local},
			"sharded by": {Name: "events", Key: "id"},
		} {
			tables := append(slices.Clone(shopTables[:3]), table)
			err := h.setup(h.Context(), d.url(), tables...)
			assert.ErrorIs(h, err, h.errSchema, want)
			assert.ErrorContains(h, err, want)
			h.obstacle(must(h.inspect(h.Context(), d.url(), migrate.Inspection{}, tables...)).Problems, want)
		}
		assert.ErrorIs(h, h.setup(h.Context(), d.url()), h.errSchema)
		assert.Equal(h, before, d.list())
	})
}

func TestInstancesSetUpTogether(t *testing.T) {
	onBoth(t, func(h host) {
		d := h.create(shop, shopRows)
		var group errgroup.Group
		for range 4 {
			group.Go(func() error { return h.setup(h.Context(), d.url(), shopTables...) })
		}
		require.NoError(h, group.Wait())
		once := d.list()
		c := d.found(shopTables...)
		assert.Subset(h, d.list(), once)
		c.adopt().assertSound()
	})
}

func TestSetupAndAdoptStallNoQueryBehindALongTransaction(t *testing.T) {
	onBoth(t, func(h host) {
		d := h.create(shop, shopRows)
		behind := func(job func() error) {
			long := must(d.db.Begin())
			must(long.Exec(`UPDATE events SET hits = 1 WHERE id = 1`))
			var group errgroup.Group
			group.Go(job)
			for range 10 {
				ctx, cancel := context.WithTimeout(h.Context(), patience/4)
				assert.NoError(h, second(send(ctx, d.db, `SELECT count(*) FROM events`)))
				cancel()
				time.Sleep(50 * time.Millisecond) // gives job the time to queue for a lock
			}
			require.NoError(h, long.Commit())
			require.NoError(h, group.Wait())
		}
		behind(func() error { return h.setup(h.Context(), d.url(), shopTables...) })
		c := d.found(shopTables...)
		behind(func() error { return c.tryAdopt("a") })
	})
}

func TestSetupTakesARebuiltTable(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.create(shop, shopRows).found(shopTables...).adopt()
		c.on("a").exec(`CREATE TABLE fresh (id {serial} PRIMARY KEY, org bigint NOT NULL, note varchar(40)); CREATE INDEX fresh_by_org ON fresh (org);
			INSERT INTO fresh (org, note) SELECT org, note FROM events; DROP TABLE events; ALTER TABLE fresh RENAME TO events`)
		assert.Equal(h, migrate.RemedySetup, h.obstacle(c.problems(), "events").Remedy)

		c.on("a").declare(shopTables...)
		c.adopt().spread("b").assertSound()
		assert.Equal(h, "20", c.on("b").value(`SELECT count(*) FROM events`))
	})
}

func TestNewDatabasesNeedNoAdopt(t *testing.T) {
	onBoth(t, func(h host) {
		create := func() *database { return h.create(shop).declare(shopTables...) }
		c := h.join(create(), create())
		c.init(c.slots("a"))
		for _, key := range tenants {
			c.do(key, `INSERT INTO orgs (id) VALUES (`+key+`)`, `INSERT INTO events (org) VALUES (`+key+`)`)
		}
		c.spread("a", "b")

		c.add(`CREATE TABLE later (org bigint PRIMARY KEY)`, shardsql.Table{Name: "later", Key: "org"})
		for _, key := range tenants {
			c.do(key, `INSERT INTO later VALUES (`+key+`)`)
		}
		c.spread("b").assertSound()
		assert.Equal(h, "20", c.on("b").value(`SELECT count(*) FROM events JOIN later USING (org)`))
	})
}

func TestNewDatabasesAreGuardedBeforeTheirFirstMove(t *testing.T) {
	onAll(t, func(h host) {
		create := func() *database { return h.create(shop).declare(shopTables...) }
		c := h.join(create(), create())
		c.init(c.slots("a", "b"))
		own, near, far := c.trio()
		for _, key := range []string{own, near} { // as a fixture is loaded
			c.on("a").exec(each([]string{key}, `INSERT INTO orgs (id) VALUES (#); INSERT INTO events (id, org) VALUES (#, #)`))
		}
		before := c.on("a").rows(`SELECT * FROM events`)
		upserts := []string{`REPLACE INTO events (id, org) VALUES (#, ` + own + `)`, `INSERT INTO events (id, org) VALUES (#, ` + own + `) ON DUPLICATE KEY UPDATE org = VALUES(org)`}
		if h.isPostgres() {
			upserts = []string{`INSERT INTO events (id, org) VALUES (#, ` + own + `) ON CONFLICT (id) DO UPDATE SET org = excluded.org`}
		}
		for _, upsert := range upserts {
			assert.Error(h, second(c.call(c.routes()[0], own, each([]string{near}, upsert))), upsert)
		}
		assert.Error(h, c.change("seed", `INSERT INTO orgs (id) VALUES (`+far+`)`))
		assert.ElementsMatch(h, before, c.on("a").rows(`SELECT * FROM events`))
		assert.Equal(h, "2", c.on("a").value(`SELECT count(*) FROM orgs`))
	})
}
