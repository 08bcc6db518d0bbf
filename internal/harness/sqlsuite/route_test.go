package sqlsuite

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// patience bounds every wait that a sound library ends by itself.
const patience = time.Minute

// A route is one of the ways in which an application reaches a cluster.
type route struct {
	name string
	// keyed runs statements as one transaction, and returns their lines.
	keyed func(ctx context.Context, key string, statements ...string) ([]string, error)
	// across returns a query's rows from all the shards.
	across func(ctx context.Context, query string) ([]string, error)
}

type sender[Tx any] func(ctx context.Context, tx Tx, statement string) ([]string, error)

func (c *cluster) open(options string) *sql.DB {
	db := must(c.openDB(c.Context(), c.topo, func(node sharding.Node) string { return c.dsnOf(node) + options }))
	c.Cleanup(func() { require.NoError(c, db.Close()) })
	return db
}

// routes opens them at first use.
func (c *cluster) routes() []route {
	c.opening.Do(func() {
		prepared, text := c.open(""), c.open(c.textProtocol)
		c.opened = []route{
			dbRoute("OpenDB", prepared, true),
			dbRoute("OpenDB without prepared statements", text, true),
			dbRoute("a transaction of OpenDB", prepared, false),
			c.ownTx(c),
		}
	})
	return c.opened
}

// dbRoute sends a single statement outside a transaction, if bare.
func dbRoute(name string, db *sql.DB, bare bool) route {
	return route{name, func(ctx context.Context, key string, statements ...string) ([]string, error) {
		if ctx = shardsql.WithKey(ctx, key); bare && len(statements) == 1 {
			return send(ctx, db, statements[0])
		}
		return transact(ctx, db, statements...)
	}, scatter(must(shardsql.Client(db)), send)}
}

func txRoute[Tx any, S interface {
	migrate.Guard[Tx]
	Close()
}](c *cluster, open func(sharding.Node) (S, error), send sender[Tx]) route {
	follower := must(topology.NewFollower(c.Context(), c.topo, topology.FollowerConfig[S]{Open: open, Discard: S.Close}))
	c.Cleanup(follower.Close)
	client := migrate.NewClient[Tx](follower)
	return route{"the adapter's Tx", func(ctx context.Context, key string, statements ...string) (lines []string, err error) {
		err = client.Do(ctx, key, func(tx Tx) error {
			lines, err = sendAll(ctx, tx, send, statements)
			return err
		})
		return lines, err
	}, scatter(client, send)}
}

func scatter[Tx any](client *migrate.Client[Tx], send sender[Tx]) func(context.Context, string) ([]string, error) {
	return func(ctx context.Context, query string) ([]string, error) {
		parts, err := migrate.Scatter(ctx, client, func(ctx context.Context, tx Tx, _ []int) ([]string, error) { return send(ctx, tx, query) })
		return slices.Concat(parts...), err
	}
}

// call returns the lines of a transaction by one route, joined with commas.
func (c *cluster) call(r route, key string, statements ...string) (string, error) {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	defer cancel()
	spelt := make([]string, len(statements))
	for i, statement := range statements {
		spelt[i] = c.dialect.Replace(statement)
	}
	lines, err := r.keyed(ctx, key, spelt...)
	return strings.Join(lines, ", "), err
}

// do is a call that must succeed. Like the checks below, it may run beside the test's goroutine.
func (c *cluster) do(key string, statements ...string) string {
	c.Helper()
	result, err := c.call(c.routes()[0], key, statements...)
	assert.NoError(c, err, "key %q: %s", key, statements)
	return result
}

// expect checks a statement's result by every route.
func (c *cluster) expect(want, key, statement string) {
	c.Helper()
	for _, r := range c.routes() {
		if got, err := c.call(r, key, statement); assert.NoError(c, err, "%s, key %q: %s", r.name, key, statement) {
			assert.Equal(c, want, got, "%s, key %q: %s", r.name, key, statement)
		}
	}
}

// refuse checks a statement's error by every route.
func (c *cluster) refuse(want error, key, statement string) {
	c.Helper()
	for _, r := range c.routes() {
		assert.ErrorIs(c, second(c.call(r, key, statement)), want, "%s, key %q: %s", r.name, key, statement)
	}
}

func (c *cluster) read(r route, query string) ([]string, error) {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	defer cancel()
	return r.across(ctx, query)
}

// all returns a query's rows from all the shards, sorted.
func (c *cluster) all(query string) []string {
	c.Helper()
	rows, err := c.read(c.routes()[0], query)
	assert.NoError(c, err, query)
	return slices.Sorted(slices.Values(rows))
}

// expectAcross checks a query's rows from all the shards by every route.
func (c *cluster) expectAcross(want []string, query string) {
	c.Helper()
	for _, r := range c.routes() {
		if got, err := c.read(r, query); assert.NoError(c, err, "%s: %s", r.name, query) {
			assert.ElementsMatch(c, want, got, "%s: %s", r.name, query)
		}
	}
}
