package sqlsuite

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

func (c *cluster) writePlans(name, statement string, args ...any) error {
	return c.writeReference(c.Context(), c.mover, name, c.dialect.Replace(statement), args...)
}

func (c *cluster) assertEqualEverywhere(query string, rows int) {
	c.Helper()
	want := c.on("a").rows(query)
	assert.Len(c, want, rows)
	assert.ElementsMatch(c, want, c.on("b").rows(query))
}

func TestReferenceRowsComeOutEqual(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop(`CREATE TABLE codes (id {serial} PRIMARY KEY, code varchar(40), made timestamp(6) NULL DEFAULT CURRENT_TIMESTAMP(6))`,
			shardsql.Table{Name: "codes", Kind: shardsql.Reference})
		const insert = `INSERT INTO codes (code) VALUES ({?}), ({random})`
		for range 2 {
			require.NoError(h, c.writePlans("codes", insert, "it's"))
		}
		assert.ErrorIs(h, c.writePlans("codes", insert, "another"), migrate.ErrInvalid)
		require.NoError(h, c.change("more", `INSERT INTO codes (code) VALUES ({random}); UPDATE plans SET name = {random}`))
		c.assertEqualEverywhere(`SELECT * FROM codes`, 3)
		c.assertEqualEverywhere(`SELECT * FROM plans`, 1)
		c.assertSound()
	})
}

func TestNoNodeCommitsAReferenceWriteThatAnotherRefuses(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop(`INSERT INTO plans VALUES (2, 'paid')`)
		_, _, far := c.trio()
		c.do(far, `UPDATE orgs SET plan = 2 WHERE id = `+far)
		assert.ErrorContains(h, c.writePlans("remove", `DELETE FROM plans WHERE id = 2`), `node "b"`)
		c.assertEqualEverywhere(`SELECT * FROM plans`, 2)
		c.assertSound()
	})
}

// What a statement has touched cannot be told from its text.
func TestAReferenceTableIsFoundHoweverItIsReached(t *testing.T) {
	folding := mariaDB
	folding.name, folding.volatile = "MariaDB folding names", append([]string{"--lower-case-table-names=1"}, mysqlVolatile...)
	on(t, func(h host) {
		c := h.shop(`CREATE VIEW offers AS SELECT id, name FROM plans`)
		require.NoError(h, c.writePlans("capital", `INSERT INTO Plans VALUES (2, {random})`))
		require.NoError(h, c.writePlans("view", `INSERT INTO offers VALUES (3, {random})`))
		require.NoError(h, c.change("script", `INSERT INTO Offers VALUES (4, {random})`))
		c.assertEqualEverywhere(`SELECT * FROM plans`, 4)
	}, postgreSQL, folding)
}

func TestCopyReferenceMendsANodeThatHasDrifted(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop("")
		_, _, far := c.trio()
		require.NoError(h, c.on("b").byHand(`INSERT INTO plans VALUES (2, 'stray')`))
		require.NoError(h, c.on("b").byHand(`UPDATE plans SET name = 'renamed' WHERE id = 1`))
		assert.Equal(h, migrate.KindDiverged, h.obstacle(c.problems(), "plans").Kind)

		c.do(far, `UPDATE orgs SET plan = 2 WHERE id = `+far)
		assert.ErrorContains(h, h.copyReference(h.Context(), c.store("a"), c.store("b")), "orgs")
		assert.Equal(h, "renamed, stray", c.on("b").value(`SELECT name FROM plans ORDER BY id`))

		c.do(far, `UPDATE orgs SET plan = 1 WHERE id = `+far)
		require.NoError(h, h.copyReference(h.Context(), c.store("a"), c.store("b")))
		assert.Equal(h, "free", c.on("b").value(`SELECT name FROM plans`))
		c.assertSound()
	})
}

func TestRowsThatEachNodeMakesFromItsOwnAreNeverDropped(t *testing.T) {
	onBoth(t, func(h host) {
		for _, kind := range []shardsql.Kind{shardsql.Reference, shardsql.Global} {
			c := h.shop(`CREATE TABLE names (name varchar(40) PRIMARY KEY)`, shardsql.Table{Name: "names", Kind: kind})
			require.NoError(h, c.change("seed", `INSERT INTO names VALUES ('first')`))
			c.assertSound()
			assert.ErrorIs(h, c.change("derive", `INSERT INTO names SELECT concat(id, '') FROM orgs`), h.errSchema, kind)
			assert.Subset(h, append(c.on("a").rows(`SELECT * FROM names`), c.on("b").rows(`SELECT * FROM names`)...), tenants, kind)
		}
	})
}
