package main

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/testserver"
)

func TestRun(t *testing.T) {
	url := testserver.Postgres(t, "fsync=off").PostgresURL("postgres")
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, url, 500))
	assert.Contains(t, out.String(), "Shrinking to 4 nodes.")
	t.Log(out.String())

	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	defer pool.Close()
	var left int
	require.NoError(t, pool.QueryRow(t.Context(), `SELECT count(*) FROM pg_database WHERE datname LIKE 'reshard%'`).Scan(&left))
	assert.Zero(t, left)
}
