package apptest

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/shardsql"
)

// twoNodes makes a cluster that has the users 1 to 8.
func (c *cluster) twoNodes(users shardsql.Table) {
	c.script(c.node("a"), `CREATE TABLE users (id bigint PRIMARY KEY, email varchar(20) UNIQUE, nick varchar(20));
		INSERT INTO users (id) VALUES (1), (2), (3), (4), (5), (6), (7), (8)`)
	c.init([]shardsql.Table{users})
	c.adopt()
	c.spread("a", "b")
}

// apply is Each with a tool that only runs the statements.
func (c *cluster) apply(tables []shardsql.Table, statements ...string) error {
	return c.each(c.Context(), c.mover, c.dsn, tables, func(ctx context.Context, _ sharding.Node, dsn string) (err error) {
		db := must(sql.Open(c.driver, dsn))
		for i := 0; err == nil && i < len(statements); i++ {
			_, err = db.ExecContext(ctx, statements[i])
		}
		return errors.Join(err, db.Close())
	})
}

func TestEachDeclaresAUniqueIndexThatNoOlderDeclarationTakesBack(t *testing.T) {
	onEachEngine(t, func(c *cluster) {
		older := []shardsql.Table{{Name: "users", Key: "id", Unique: []string{"email"}}}
		newer := []shardsql.Table{{Name: "users", Key: "id", Unique: []string{"email", "nick"}}}
		c.twoNodes(older[0])
		require.ErrorContains(c, c.apply(older, "CREATE UNIQUE INDEX by_nick ON users (nick)"), "unique only within a node")
		require.NoError(c, c.apply(newer))
		require.NoError(c, c.apply(older), "an old instance starts")
		for _, id := range []string{"a", "b"} {
			require.NoError(c, c.setup(c.Context(), c.dsn(c.node(id)), []shardsql.Table{{Name: "users", Key: "id"}}))
		}

		db := must(c.openDB(c.Context(), c.topo, c.dsn))
		defer func() { _ = db.Close() }()
		for _, column := range []string{"email", "nick"} {
			for i, key := range []string{"1", "2", "3", "4", "5", "6", "7", "8"} {
				_, err := shardsql.For(db, key).Exec("UPDATE users SET " + column + " = 'same' WHERE id = " + key)
				assert.Equal(c, i == 0, err == nil, "%s of user %s: %v", column, key, err)
			}
		}
		c.requireSound()
	})
}

func TestEachKeepsGlobalRowsThatDifferOnlyInTheirIDs(t *testing.T) {
	onEachEngine(t, func(c *cluster) {
		tables := []shardsql.Table{{Name: "users", Key: "id", Unique: []string{"email"}}, {Name: "accounts", Kind: shardsql.Global}}
		c.twoNodes(tables[0])
		err := c.apply(tables, "CREATE TABLE accounts (id serial PRIMARY KEY, plan varchar(20))",
			"INSERT INTO accounts SELECT id, 'free' FROM users ORDER BY id LIMIT 2")
		require.ErrorContains(c, err, "perhaps made from sharded ones")
		for _, id := range []string{"a", "b"} {
			db, rows := must(sql.Open(c.driver, c.dsn(c.node(id)))), 0
			require.NoError(c, errors.Join(db.QueryRow("SELECT count(*) FROM accounts").Scan(&rows), db.Close()))
			assert.Equal(c, 2, rows, id)
		}
	})
}
