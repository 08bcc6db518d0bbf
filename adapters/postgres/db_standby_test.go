package postgres_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

func TestStandbyReads(t *testing.T) {
	server := testserver.Postgres(t, "fsync=off")
	c := newSQLCluster(t, server, 2, itemsDDL, items)
	standby := server.PostgresStandby(t, "fsync=off")
	control := connect(t, standby.PostgresURL("postgres"))
	db := c.open(postgres.DBConfig{Standbys: func(node sharding.Node) []string { return []string{standby.PostgresURL(node.Addr)} }})
	read := func(staleness time.Duration) string {
		const query = `SELECT value || CASE WHEN pg_is_in_recovery() THEN ' from the standby' ELSE '' END FROM items`
		return must(scalar[string](shardsql.WithStandby(c.as("k"), staleness), db, query))
	}
	eventually := func(want string, staleness time.Duration) {
		require.Eventually(t, func() bool { return read(staleness) == want }, time.Minute, 5*time.Millisecond)
	}
	pause := func() {
		must(control.Exec(t.Context(), `SELECT pg_wal_replay_pause()`))
		for state := ""; state != "paused"; {
			require.NoError(t, control.QueryRow(t.Context(), `SELECT pg_get_wal_replay_pause_state()`).Scan(&state))
		}
	}

	must(db.ExecContext(c.as("k"), upsert, "k", "old"))
	eventually("old from the standby", 0)
	tx := must(db.BeginTx(shardsql.WithStandby(c.as("k"), time.Hour), nil))
	require.True(t, must(scalar[bool](t.Context(), tx, `SELECT pg_is_in_recovery()`)))
	require.NoError(t, tx.Commit())
	client := must(shardsql.Client(db))
	require.Equal(t, []bool{true}, must(migrate.Scatter(shardsql.WithStandby(t.Context(), time.Hour), client,
		func(ctx context.Context, tx *sql.Tx, _ []int) (bool, error) {
			return scalar[bool](ctx, tx, `SELECT pg_is_in_recovery()`)
		})))

	// Reading a key of each node shows both standbys to be within an hour of their primaries.
	stale := shardsql.WithStandby(c.as("k"), time.Hour)
	require.NoError(t, c.mover.Run(t.Context(), must(c.layout().Rebalance(c.nodes))))
	var neighbour string
	for i := 0; c.layout().Locate(neighbour) == c.layout().Locate("k") || neighbour == ""; i++ {
		neighbour = fmt.Sprint(i)
	}
	require.Eventually(t, func() bool {
		return must(scalar[bool](shardsql.WithKey(stale, neighbour), db, `SELECT pg_is_in_recovery()`))
	}, time.Minute, 5*time.Millisecond)
	eventually("old from the standby", 0)
	pause()
	must(db.ExecContext(c.as("k"), upsert, "k", "new"))
	require.Equal(t, "old from the standby", read(time.Hour))
	require.Equal(t, "new", read(0))

	// The new owner's standby is still within the bound, but has not heard of the move.
	other := c.nodes[0]
	if c.layout().Locate("k") == other.ID {
		other = c.nodes[1]
	}
	c.spread(other)
	eventually("new", time.Hour) // the first reads may go by the old topology
	must(control.Exec(t.Context(), `SELECT pg_wal_replay_resume()`))
	eventually("new from the standby", time.Hour)

	misled := c.open(postgres.DBConfig{DSN: func(node sharding.Node) string { return standby.PostgresURL(node.Addr) }})
	_, err := scalar[string](shardsql.WithReadOnly(c.as("k")), misled, selectValue, "k")
	require.ErrorIs(t, err, postgres.ErrSettings)
	_, err = openTopology(t, standby.PostgresURL("postgres"), shardsql.TopologyConfig{}).Load(t.Context())
	require.ErrorContains(t, err, "standby")

	standby.Stop()
	require.Equal(t, "new", read(time.Hour))
}

func TestAStandbyOfAnotherHistoryIsNotRead(t *testing.T) {
	old := testserver.Postgres(t, "fsync=off")
	c := newSQLCluster(t, old, 1, itemsDDL, items)
	must(c.open(postgres.DBConfig{}).ExecContext(c.as("k"), upsert, "k", "old"))
	ahead, promoted := old.PostgresStandby(t, "fsync=off"), old.PostgresStandby(t, "fsync=off")
	promoted.Promote()
	must(connect(t, old.PostgresURL("postgres")).Exec(t.Context(), `CREATE TABLE filler AS SELECT generate_series(1, 50000)`))
	var end string
	require.NoError(t, connect(t, old.PostgresURL("postgres")).QueryRow(t.Context(), `SELECT pg_current_wal_flush_lsn()::text`).Scan(&end))
	behind := &database{t: t, pool: connect(t, ahead.PostgresURL("postgres"))}
	require.Eventually(t, func() bool {
		return behind.text(`SELECT (pg_last_wal_replay_lsn() >= $1::text::pg_lsn)::text`, end) == "true"
	}, time.Minute, 10*time.Millisecond)

	db := c.open(postgres.DBConfig{
		DSN:      func(node sharding.Node) string { return promoted.PostgresURL(node.Addr) },
		Standbys: func(node sharding.Node) []string { return []string{ahead.PostgresURL(node.Addr)} },
	})
	must(db.ExecContext(c.as("k"), upsert, "k", "new"))
	for range 5 {
		require.Equal(t, "new", must(scalar[string](shardsql.WithStandby(c.as("k"), 0), db, selectValue, "k")))
	}
}
