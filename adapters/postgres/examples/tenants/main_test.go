package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

const addresses = 50

func address(i int) string { return fmt.Sprintf("user%02d@site%d.example", i, i%2) }

func TestTheServiceRunsThroughMoves(t *testing.T) {
	server := testserver.Postgres(t, "fsync=off")
	spread := newCluster(t, server)
	template := "postgres://postgres@" + server.Addr + "/{addr}?sslmode=disable"
	require.NoError(t, run(t.Context(), server.PostgresURL("postgres"), template, func(handler http.Handler) error {
		call := func(method, path, body string, result any) int {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(body)))
			if w.Code == http.StatusOK {
				assert.NoError(t, json.Unmarshal(w.Body.Bytes(), result))
			}
			return w.Code
		}

		// Three organizations race for each address while the cluster grows.
		var winners [addresses]atomic.Pointer[user]
		var group errgroup.Group
		group.Go(func() error { return spread("a", "b", "c") })
		for rival := range 3 {
			group.Go(func() error {
				for i := range addresses {
					var u user
					body := fmt.Sprintf(`{"email": %q, "name": "N"}`, strings.ToUpper(address(i)))
					if code := call("POST", fmt.Sprintf("/orgs/org%d/users", (i+rival)%7), body, &u); code != http.StatusConflict {
						assert.Equal(t, http.StatusOK, code)
						assert.Nil(t, winners[i].Swap(&u), "two have %s", u.Email)
					}
				}
				return nil
			})
		}
		require.NoError(t, group.Wait())

		var want, listed []user
		for i := range addresses {
			var found user
			var colleagues []user
			require.Equal(t, http.StatusOK, call("GET", "/emails/"+address(i), "", &found))
			require.Equal(t, winners[i].Load(), &found)
			call("GET", "/orgs/"+found.Org+"/users", "", &colleagues)
			assert.Contains(t, colleagues, found)
			want = append(want, found)
		}
		for cursor, nodes := "", [][]string{{"b", "c"}, {"a"}, nil}; ; nodes = nodes[1:] {
			var p page
			require.Equal(t, http.StatusOK, call("GET", "/users?cursor="+cursor, "", &p))
			if listed, cursor = append(listed, p.Users...), p.Next; cursor == "" {
				break
			}
			require.NoError(t, spread(nodes[0]...))
		}
		assert.Equal(t, want, listed)

		var domains map[string]int
		call("GET", "/domains", "", &domains)
		assert.Equal(t, map[string]int{"site0.example": addresses / 2, "site1.example": addresses / 2}, domains)
		assert.Equal(t, http.StatusNotFound, call("GET", "/emails/nobody@site0.example", "", nil))
		assert.Equal(t, http.StatusBadRequest, call("GET", "/users?cursor=x", "", nil))
		assert.Equal(t, http.StatusBadRequest, call("POST", "/orgs/org0/users", `{"email": "ann"}`, nil))
		return nil
	}))
}

// newCluster does what shardctl would, and returns the function that moves the slots.
func newCluster(t *testing.T, server *testserver.Server) (spread func(ids ...string) error) {
	ctx := t.Context()
	connect := func(database string) *pgxpool.Pool {
		pool, err := pgxpool.New(ctx, server.PostgresURL(database))
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		return pool
	}
	schema, err := os.ReadFile("schema.sql")
	require.NoError(t, err)
	stores := map[string]*postgres.Store{}
	for _, id := range []string{"a", "b", "c"} {
		_, err := connect("postgres").Exec(ctx, `CREATE DATABASE `+id)
		require.NoError(t, err)
		pool := connect(id)
		_, err = pool.Exec(ctx, string(schema))
		require.NoError(t, err)
		require.NoError(t, postgres.Setup(ctx, pool, postgres.Table{Name: "users", Key: "org", Unique: []string{"email"}}))
		stores[id], err = postgres.NewStore(ctx, pool, postgres.Config{SkipDurabilityCheck: true})
		require.NoError(t, err)
	}
	topo, err := postgres.OpenTopology(server.PostgresURL("postgres"), shardsql.TopologyConfig{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, topo.Close()) })
	mover, err := migrate.NewMover(topo, func(node sharding.Node) (*postgres.Store, error) { return stores[node.ID], nil }, migrate.Config{})
	require.NoError(t, err)
	layout, err := sharding.NewSlots([]sharding.Node{{ID: "a", Addr: "a"}}, sharding.WithSlotCount(32))
	require.NoError(t, err)
	require.NoError(t, mover.Init(ctx, layout))
	require.NoError(t, stores["a"].Adopt(ctx, layout))

	return func(ids ...string) error {
		var nodes []sharding.Node
		for _, id := range ids {
			nodes = append(nodes, sharding.Node{ID: id, Addr: id})
		}
		plan, err := layout.Rebalance(nodes)
		if err != nil {
			return err
		}
		layout = plan.To.(*sharding.Slots)
		return mover.Run(ctx, plan)
	}
}
