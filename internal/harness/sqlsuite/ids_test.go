package sqlsuite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

func (c *cluster) assertDistinct(query string, want int) {
	c.Helper()
	values := c.all(query)
	assert.Len(c, slices.Compact(slices.Clone(values)), want, "%s: %s", query, values)
}

func TestATableAddedLaterGetsIDsOfItsNodesOwn(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop("")
		for name, id := range map[string]string{"wide": "{serial}", "narrow": "{serial32}"} {
			c.add(`CREATE TABLE `+name+` (id `+id+` PRIMARY KEY, org bigint NOT NULL); CREATE INDEX `+name+`_by_org ON `+name+` (org)`, shardsql.Table{Name: name, Key: "org"})
			for _, key := range tenants {
				c.do(key, `INSERT INTO `+name+` (org) VALUES (`+key+`)`)
			}
			c.assertDistinct(`SELECT id FROM `+name, len(tenants))
		}
		c.spread("b").assertSound()
	})
}

func TestAMigrationThatFillsItsNewTableGivesNoIDTwice(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop("")
		c.add(`CREATE TABLE teams (id {serial} PRIMARY KEY, org bigint NOT NULL); CREATE INDEX teams_by_org ON teams (org); INSERT INTO teams (org) SELECT id FROM orgs`,
			shardsql.Table{Name: "teams", Key: "org"})
		c.assertDistinct(`SELECT id FROM teams`, len(tenants))
		c.adopt().spread("b").assertSound()
	})
}

func TestAToolThatFillsItsNewTableGivesNoIDTwice(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop("")
		run := func(statements ...string) error {
			tables := []shardsql.Table{{Name: "teams", Key: "org"}, {Name: "few", Key: "org"}}
			return h.runTool(h.Context(), c.mover, c.dsnOf, tables, func(_ context.Context, _ sharding.Node, dsn string) (err error) {
				db := must(sql.Open(h.driver, dsn))
				for _, statement := range statements {
					err = errors.Join(err, second(db.Exec(h.dialect.Replace(statement))))
				}
				return errors.Join(err, db.Close())
			})
		}
		const fill = `INSERT INTO teams (org) SELECT id FROM orgs`
		// The nodes of a MySQL cluster may count from different starts already.
		if err := run(`CREATE TABLE teams (id {serial} PRIMARY KEY, org bigint NOT NULL)`, fill); err != nil || h.isPostgres() {
			require.ErrorContains(h, err, "the same IDs")
			require.ErrorContains(h, run(), "the same IDs")
			require.NoError(h, run(`DELETE FROM teams`, fill))
		}
		c.assertDistinct(`SELECT id FROM teams`, len(tenants))

		onA := c.keysOn("a")
		require.NoError(h, run(`CREATE TABLE few (id {serial} PRIMARY KEY, org bigint NOT NULL)`, `INSERT INTO few (org) SELECT id FROM orgs WHERE id IN (`+each(onA, "#")+`)`))
		for _, key := range tenants {
			c.do(key, `INSERT INTO few (org) VALUES (`+key+`)`)
		}
		c.assertDistinct(`SELECT id FROM few`, len(onA)+len(tenants))
	})
}

func TestNoIDIsGivenTwiceAsNodesComeAndGo(t *testing.T) {
	onAll(t, func(h host) {
		c := h.create(shop, shopRows).found(shopTables...).adopt()
		given := slices.Clone(tenants)
		turn := 0
		// The rows are deleted again, so no node can tell from its tables which IDs were used.
		give := func(step) {
			for range 4 {
				turn++
				key := tenants[turn%len(tenants)]
				lines := strings.Split(c.do(key, `INSERT INTO events (org, note) VALUES `+each([]string{key, key, key}, "(#, 'brief')"),
					`SELECT id FROM events WHERE note = 'brief' ORDER BY id`, `DELETE FROM events WHERE note = 'brief'`), ", ")
				if !assert.Len(h, lines, 5) {
					return
				}
				given = append(given, lines[1:4]...)
				var first int
				if must(fmt.Sscan(lines[1], &first)); !h.isPostgres() {
					assert.Equal(h, numbers(first, first+2), lines[1:4], "clients count up from LastInsertId")
				}
			}
		}
		for _, nodes := range [][]string{{"a", "b"}, {"b", "c"}, {"a"}} {
			c.during(func() { c.spread(nodes...) }, give)
			give("")
		}
		assert.Len(h, slices.Compact(slices.Sorted(slices.Values(given))), len(given))
	})
}

func TestNarrowIDsGrowToThreeNodesWithNoFailedRequest(t *testing.T) {
	onAll(t, func(h host) {
		d := h.create(strings.Replace(shop, "{serial}", "{serial32}", 1), shopRows,
			`CREATE TABLE lines_of (org bigint NOT NULL, event int NOT NULL, PRIMARY KEY (org, event), FOREIGN KEY (event) REFERENCES events (id))`)
		shape := d.shape("events", "lines_of")
		c := d.found(append(shopTables[:3:3], shardsql.Table{Name: "lines_of", Key: "org"})...).adopt()
		stop := c.traffic()
		c.spread("a", "b").spread("a", "b", "c")
		added := stop()
		c.assertTraffic(added)
		assert.ElementsMatch(h, shape, d.shape("events", "lines_of"), "no table is rewritten")

		for _, key := range tenants {
			c.do(key, `INSERT INTO lines_of SELECT org, id FROM events`)
		}
		require.NoError(h, c.trySpread("c"))
		assert.Equal(h, fmt.Sprint(len(tenants)+added), c.on("c").value(`SELECT count(*) FROM lines_of`))
	})
}

func TestAClusterThatBeginsWithSeveralNodesGivesNoIDTwice(t *testing.T) {
	onAll(t, func(h host) {
		create := func() *database { return h.create(shop).declare(shopTables...) }
		c := h.join(create(), create())
		var instances errgroup.Group
		for range 3 {
			mover := must(migrate.NewMover(c.topo, c.openStore, migrate.Config{}))
			instances.Go(func() error { return mover.Init(c.Context(), c.slots("a", "b")) })
		}
		require.NoError(h, instances.Wait())
		c.add(`CREATE TABLE later (id {serial} PRIMARY KEY, org bigint NOT NULL); CREATE INDEX later_by_org ON later (org)`, shardsql.Table{Name: "later", Key: "org"})
		for _, key := range tenants {
			c.do(key, `INSERT INTO orgs (id) VALUES (`+key+`)`, `INSERT INTO events (org) VALUES (`+key+`)`, `INSERT INTO later (org) VALUES (`+key+`)`)
		}
		for _, table := range []string{"events", "later"} {
			assert.Len(h, slices.Compact(slices.Sorted(slices.Values(c.all(`SELECT id FROM `+table)))), len(tenants), table)
		}
		c.assertSound()
	})
}

func TestCheckSaysThatAnAdoptedFleetRepeatsIDs(t *testing.T) {
	onBoth(t, func(h host) {
		create := func(key string) *database {
			return h.create(shop, `INSERT INTO orgs (id) VALUES (`+key+`)`).declare(shopTables...)
		}
		c := h.join(create("0"), create("1"))
		c.init(c.remainders("a", "b")).adopt()
		assert.Equal(h, migrate.RemedyInterleaveIDs, c.obstacle(c.problems(), "gives out the same IDs").Remedy)
		c.spread("a").assertSound()
	})
}
