package ownertest

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/ownership"
)

// FirstUse tries a SQL store on a database without its table, which the query counts.
func FirstUse(t *testing.T, open Opener, dsn string, db *sql.DB, countTables string) {
	status, err := ownership.ReadStatus(t.Context(), open(t, dsn, "first"))
	require.NoError(t, err)
	assert.Zero(t, status.Slots)
	var tables int
	require.NoError(t, db.QueryRow(countTables).Scan(&tables))
	assert.Zero(t, tables)

	const writers = 4
	errs := make(chan error)
	for i := range writers {
		store := open(t, dsn, "first")
		go func() {
			_, err := store.Swap(t.Context(), strconv.Itoa(i), 0, nil)
			errs <- err
		}()
	}
	for range writers {
		assert.NoError(t, <-errs)
	}
	require.NoError(t, db.QueryRow(countTables).Scan(&tables))
	assert.Equal(t, 1, tables)
}

// Tokens tries a SQL adapter's check of tokens, on a database that setup has not seen.
func Tokens(t *testing.T, db *sql.DB, table string, setup func(context.Context) error, check func(context.Context, *sql.Tx, string, ownership.Grant) error) {
	begin := func() *sql.Tx {
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		return tx
	}
	try := func(group string, slot int, token uint64) error {
		tx := begin()
		if err := check(t.Context(), tx, group, ownership.Grant{Slot: slot, Token: token}); err != nil {
			return errors.Join(err, tx.Rollback())
		}
		return tx.Commit()
	}
	assert.ErrorContains(t, try("rooms", 1, 5), "call SetupTokens")
	require.NoError(t, setup(t.Context()))
	require.NoError(t, setup(t.Context()))

	const token = 1 << 41
	assert.NoError(t, try("rooms", 1, token))
	assert.NoError(t, try("rooms", 1, token))
	assert.ErrorIs(t, try("rooms", 1, token-1), ownership.ErrStaleToken)
	assert.NoError(t, try("rooms", 2, 1))
	assert.NoError(t, try("Rooms", 1, 1))
	assert.ErrorIs(t, try("rooms", 3, 0), ownership.ErrInvalid)
	assert.ErrorIs(t, try("", 3, 1), ownership.ErrInvalid)

	// The next owner waits for a transaction that has passed, and shuts out one
	// that began before but has not.
	passed, begun := begin(), begin()
	require.NoError(t, check(t.Context(), passed, "rooms", ownership.Grant{Slot: 1, Token: token}))
	require.NoError(t, begun.QueryRow("SELECT count(*) FROM "+table).Scan(new(int)), "which may take a snapshot")
	next := make(chan error, 1)
	go func() { next <- try("rooms", 1, token+1) }()
	assert.Never(t, func() bool { return len(next) > 0 }, 200*time.Millisecond, 10*time.Millisecond)
	require.NoError(t, passed.Commit())
	require.NoError(t, <-next)
	assert.ErrorIs(t, check(t.Context(), begun, "rooms", ownership.Grant{Slot: 1, Token: token}), ownership.ErrStaleToken)
	require.NoError(t, begun.Rollback())
}
