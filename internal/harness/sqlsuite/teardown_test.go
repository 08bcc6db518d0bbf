package sqlsuite

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/migrate"
)

func (d *database) tearDown() error { return d.teardown(d.Context(), d.url()) }

func TestTeardownLeavesWhatSetupFound(t *testing.T) {
	onAll(t, func(h host) {
		d := h.create(shop, shopRows, `CREATE VIEW recent AS SELECT * FROM events`)
		before := d.list()
		require.NoError(h, d.declare(shopTables...).tearDown())
		assert.Equal(h, before, d.list())

		d.found(shopTables...).adopt().spread("b").spread("a")
		for range 2 {
			require.NoError(h, d.tearDown())
		}
		assert.Equal(h, before, d.list())
		d.exec(`INSERT INTO events (org) VALUES (1); UPDATE events SET hits = 1`)
		assert.Equal(h, "21", d.value(`SELECT sum(hits) FROM recent`))
	})
}

func TestTeardownRefusesCopiesOfAnotherNodesRows(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop("")
		a, b := c.on("a"), c.on("b")
		c.midCopy(func() { c.spread("a") }, func() {
			assert.ErrorIs(h, a.tearDown(), migrate.ErrBusy, "the target")
			assert.ErrorIs(h, b.tearDown(), migrate.ErrBusy, "the source")
		})

		c.interruptPurge("b")
		require.Equal(h, "20", a.value(`SELECT count(*) FROM events`))
		err := a.tearDown()
		assert.ErrorIs(h, err, migrate.ErrBusy)
		assert.Equal(h, migrate.RemedyRecover, migrate.RemedyOf(err))

		require.NoError(h, c.mover.Recover(h.Context()))
		require.NoError(h, a.tearDown())
		assert.Equal(h, "0", a.value(`SELECT count(*) FROM events`))
	})
}
