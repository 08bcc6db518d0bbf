package sqlsuite

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

func (c *cluster) upgrade() {
	c.Helper()
	require.NoError(c, c.mover.Upgrade(c.Context()))
}

func (c *cluster) assertNoSlotColumn() {
	c.Helper()
	for _, node := range c.layout().Nodes() {
		assert.NotContains(c, strings.Join(c.on(node.ID).shape("orgs", "events"), "\n"), "sharding_slot")
	}
}

func TestTheUpgradeFailsNoRequestOfEitherRelease(t *testing.T) {
	onAll(t, func(h host) {
		c, _ := h.releasedShop("init", "adopt", "add")
		assert.Equal(h, migrate.RemedyUpgrade, migrate.RemedyOf(c.trySpread("b")))
		old := c.startRelease("serve")
		old.awaitRound()

		c.upgrade()
		old.awaitRound()
		stop := c.traffic()
		c.upgrade()
		assert.Equal(h, migrate.RemedyAdopt, migrate.RemedyOf(c.trySpread("b")), "moves wait")
		c.do("99", `INSERT INTO orgs VALUES (99, 1)`, `DELETE FROM orgs WHERE id = 99`)
		old.awaitRound()
		added := old.stop()

		c.adopt().assertNoSlotColumn()
		c.expect("1", "3", `SELECT count(*) FROM orgs`)
		c.spread("a", "b", "c")
		c.assertTraffic(added + stop())
		c.spread("c").assertSound()
	})
}

func TestFormat1UpgradesUnderTheSecondReleasesTraffic(t *testing.T) {
	on(t, func(h host) {
		c, path := h.join(h.create(shop, shopRows)), filepath.Join(h.TempDir(), "topology.json")
		output, err := exec.Command(firstRelease.program(h), path, c.on("a").addr()).CombinedOutput()
		require.NoError(h, err, "%s", output)
		c.keptIn(must(topology.NewFile(path, topology.FileConfig{})))
		old := c.startRelease("file="+path, "serve")
		old.awaitRound()

		c.upgrade()
		c.on("a").declare(shopTables...) // the first release had no reference tables
		stop := c.traffic()
		old.awaitRound()
		added := old.stop()

		c.adopt().assertNoSlotColumn()
		c.spread("b").assertSound()
		c.assertTraffic(added + stop())
	}, postgreSQL)
}

func TestAHalfFinishedPlanUpgradesAndFinishes(t *testing.T) {
	for step, flavours := range map[string][]flavour{
		"copying":   {postgreSQL, mariaDB},
		"frozen":    {postgreSQL, mariaDB},
		"committed": {postgreSQL, mariaDB, mySQL},
		"purging":   {postgreSQL, mariaDB},
		"cut":       {postgreSQL, mariaDB},
	} {
		t.Run(step, func(t *testing.T) {
			on(t, func(h host) {
				c, added := h.releasedShop("init", "adopt", "add", "die="+step)
				require.NotEmpty(h, must(c.mover.Status(h.Context())).Moves, "nothing is under way")
				c.upgrade()
				c.expectAcross(tenants, `SELECT id FROM orgs`)
				c.assertTraffic(added)

				old := c.startRelease("serve")
				old.awaitRound()
				added += old.stop()

				c.adopt().assertNoSlotColumn()
				require.NoError(h, c.mover.Resume(h.Context()))
				c.spread("b").assertSound()
				c.assertTraffic(added)
				assert.Equal(h, "0", c.on("a").value(`SELECT count(*) FROM orgs`))
			}, flavours...)
		})
	}
}

func TestAClusterThatWasNeverAdoptedUpgrades(t *testing.T) {
	onBoth(t, func(h host) {
		c, _ := h.releasedShop("init")
		c.upgrade()
		c.on("a").exec(`INSERT INTO events (org, note) VALUES (1, 'unconverted'); UPDATE events SET hits = 1 WHERE id = 1`)
		c.expectAcross(tenants, `SELECT id FROM orgs`)
		stop := c.traffic()
		c.adopt().assertNoSlotColumn()
		c.spread("b").assertSound()
		c.assertTraffic(1 + stop())
	})
}

func TestTeardownLeavesNothingOfEitherRelease(t *testing.T) {
	onBoth(t, func(h host) {
		c, _ := h.releasedShop("init", "adopt", "add")
		c.upgrade()
		c.adopt().spread("b") // which does not have the topology's table
		require.NoError(h, c.on("b").tearDown())
		plain := h.create(shop)
		assert.Equal(h, strings.ReplaceAll(strings.Join(plain.list(), "\n"), plain.database, c.on("b").database), strings.Join(c.on("b").list(), "\n"))
	})
}

func TestATableAddedAfterAnUpgradeGetsIDsOfItsNodesOwn(t *testing.T) {
	onAll(t, func(h host) {
		c, _ := h.releasedShop("init", "adopt", "add")
		c.upgrade()
		c.adopt().add(`CREATE TABLE later (id {serial} PRIMARY KEY, org bigint NOT NULL); CREATE INDEX later_by_org ON later (org)`, shardsql.Table{Name: "later", Key: "org"})
		for _, key := range tenants {
			c.do(key, `INSERT INTO later (org) VALUES (`+key+`)`)
		}
		c.assertDistinct(`SELECT id FROM later`, len(tenants))
	})
}
