package sqlsuite

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/shardsql"
)

func TestAnOldOwnerStaysShutOutOfRowsThatMove(t *testing.T) {
	onAll(t, func(h host) {
		c := h.create(shop, shopRows).found(shopTables...).adopt()
		require.NoError(h, h.setupTokens(h.Context(), c.on("a").db))
		db := c.open("")
		check := func(token uint64) error {
			tx := must(db.BeginTx(shardsql.WithKey(h.Context(), "7"), nil))
			return errors.Join(h.checkToken(h.Context(), tx, "rooms", ownership.Grant{Slot: 3, Token: token}), tx.Commit())
		}
		require.NoError(h, check(1))
		c.midCopy(func() { c.spread("b") }, func() { assert.NoError(h, check(2)) })
		assert.ErrorIs(h, check(1), ownership.ErrStaleToken)
		assert.NoError(h, check(2))
		c.assertSound()
	})
}
