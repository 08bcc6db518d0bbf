package sqlsuite

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/query"
	"github.com/sharding/sharding/shardsql"
)

const recentView = `CREATE VIEW recent AS SELECT id, org FROM events`

func (c *cluster) expectEachTenantOnce() {
	c.Helper()
	c.expectAcross(tenants, `SELECT org FROM events WHERE hits = 1 AND note = 'none' OR note = 'first'`)
	c.expectAcross(tenants, `SELECT orgs.id FROM orgs JOIN plans ON plan = plans.id LEFT JOIN recent ON org = orgs.id`)
	c.expectAcross(tenants, `SELECT org FROM recent`)
}

func TestAReadAcrossShardsSeesEachRowOnceAtEveryStep(t *testing.T) {
	onAll(t, func(h host) {
		c := h.create(shop, shopRows, recentView).found(shopTables...)
		c.expectEachTenantOnce()
		c.adopt().expectEachTenantOnce()

		client := must(shardsql.Client(c.open("")))
		c.during(func() {
			c.spread("a", "b")
			c.become(must(c.layout().(*sharding.Slots).Multiply(2)))
			c.become(must(sharding.NewPinned(c.layout()).Dedicate("7", c.members("c")[0])))
			c.become(c.slots("b"))
		}, func(s step) {
			c.expectEachTenantOnce()
			found, err := migrate.MultiGet(h.Context(), client, query.Config{}, tenants, fetchNotes)
			assert.NoError(h, err, s)
			assert.Equal(h, slices.Repeat([]query.Result[string]{{Value: "first", Found: true}}, len(tenants)), found, s)
		})
		c.expectEachTenantOnce()
		c.assertSound()
	})
}

func fetchNotes(ctx context.Context, tx *sql.Tx, keys []string) (map[string]string, error) {
	lines, err := send(ctx, tx, `SELECT org, note FROM events WHERE org IN (`+each(keys, "#")+`)`)
	notes := map[string]string{}
	for _, line := range lines {
		key, note, _ := strings.Cut(line, " ")
		notes[key] = note
	}
	return notes, err
}

func TestAReadAcrossShardsSeesNoRowThatAwaitsItsPurge(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.create(shop, shopRows, recentView).found(shopTables...).adopt()
		c.interruptPurge("a", "b")
		require.Equal(h, "20", c.on("a").value(`SELECT count(*) FROM events`))
		c.expectEachTenantOnce()

		_, _, far := c.trio()
		c.do(far, `DELETE FROM events`)
		c.expectAcross(nil, `SELECT id FROM events WHERE org = `+far)
	})
}

// A key's first row may be written after the mover has listed the keys.
func TestKeysThatAppearDuringAMoveAreSeenOnceAndCarriedOver(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop("")
		want := slices.Clone(tenants)
		c.during(func() { c.spread("a", "b", "c").spread("c") }, func(step) {
			for _, key := range numbers(len(want)+1, len(want)+4) {
				c.do(key, `INSERT INTO orgs VALUES (`+key+`, 1)`)
				want = append(want, key)
			}
			c.expectAcross(want, `SELECT id FROM orgs`)
		})
		assert.ElementsMatch(h, want, c.on("c").rows(`SELECT id FROM orgs`))
		assert.Empty(h, slices.Concat(c.on("a").rows(`SELECT id FROM orgs`), c.on("b").rows(`SELECT id FROM orgs`)))
	})
}

func TestAReadAcrossShardsCannotWrite(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop("")
		for _, r := range c.routes() {
			assert.Error(h, second(c.read(r, `DELETE FROM events`)), r.name)
		}
		c.expectAcross(tenants, `SELECT org FROM events`)
	})
}
