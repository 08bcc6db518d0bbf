package sqlsuite

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// queryAll returns the one column of a query's rows. It calls each of between after a row.
func queryAll(ctx context.Context, db *sql.DB, query string, between ...func()) (values []string, err error) {
	rows, err := shardsql.QueryAll(ctx, db, query)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			return nil, err
		}
		if values = append(values, value); len(values) <= len(between) {
			between[len(values)-1]()
		}
	}
	return values, rows.Err()
}

func (c *cluster) multiply() { c.become(must(c.layout().(*sharding.Slots).Multiply(2))) }

func TestEveryRowIsReadAndChangedOnceThroughMovesAndCuts(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop("")
		db, rounds := c.open(""), 0
		round := func(s step) {
			changed, err := shardsql.ExecAll(c.Context(), db, `UPDATE events SET hits = hits + 1`)
			assert.NoError(c, err, s)
			assert.EqualValues(c, len(tenants), changed, s)
			rounds++
			orgs, err := queryAll(c.Context(), db, fmt.Sprint(`SELECT org FROM events WHERE hits = `, rounds))
			assert.NoError(c, err, s)
			assert.ElementsMatch(c, tenants, orgs, s)
		}
		round(serving)
		c.during(func() { c.spread("b", "c").multiply() }, round)
		round(purged)
	})
}

func TestQueryAllOutlastsAChangeOfLayout(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop("")
		db := c.open("")
		for _, change := range []func(){c.multiply, func() { c.spread("a", "b", "c") }, func() { c.spread("c") }} {
			require.NoError(c, c.prepareNodes(c.Context(), c.mover, c.dsnOf, c.members("c")...)) // its DDL would wait for the read
			orgs, err := queryAll(c.Context(), db, `SELECT id FROM orgs`, change)
			require.NoError(c, err)
			assert.ElementsMatch(c, tenants, orgs)
		}
	})
}

func TestExecAllIsGuarded(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop("")
		db := c.open("")
		exec := func(statement string) (int64, error) { return shardsql.ExecAll(c.Context(), db, statement) }
		assert.EqualValues(c, len(tenants), must(exec(`INSERT INTO events (org, note) SELECT id, 'news' FROM orgs`)))
		assert.ElementsMatch(c, tenants, c.all(`SELECT org FROM events WHERE note = 'news'`))
		own, near, _ := c.trio()
		assert.ErrorIs(c, second(exec(`UPDATE events SET org = `+near+` WHERE org = `+own)), migrate.ErrWrongSlot)
		for _, statement := range []string{`UPDATE plans SET name = 'paid'`, `TRUNCATE events`, `DROP TABLE events`} {
			assert.ErrorIs(c, second(exec(statement)), shardsql.ErrConfined, statement)
		}
		assert.ErrorIs(c, second(shardsql.ExecAll(shardsql.WithReadOnly(c.Context()), db, `DELETE FROM events`)), migrate.ErrInvalid)
		assert.EqualValues(c, len(tenants), must(exec(`DELETE FROM events WHERE note = 'news'`)))
		c.assertSound()
	})
}
