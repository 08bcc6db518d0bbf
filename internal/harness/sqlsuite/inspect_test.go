package sqlsuite

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

func TestASoundClusterHasNoProblemAtAnyStep(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop(`CREATE TABLE log (line varchar(40)); INSERT INTO log VALUES ('mine')`, shardsql.Table{Name: "log", Kind: shardsql.Local})
		c.assertSound()
		assert.Empty(h, describe(must(c.mover.Check(h.Context(), c.plan("b")))))
		assert.Empty(h, describe(must(c.mover.Status(h.Context())).Problems))

		c.during(func() {
			c.become(must(c.layout().(*sharding.Slots).Multiply(2)))
			c.spread("b")
		}, func(s step) {
			problems, err := c.mover.Verify(h.Context())
			assert.NoError(h, err, s)
			for _, p := range problems {
				assert.True(h, p.Warning || p.Kind != migrate.KindMisplaced, "%s: %s", s, p)
			}
		})
		c.assertSound()
		assert.Equal(h, []string{"1", "0"}, []string{c.on("a").value(`SELECT count(*) FROM log`), c.on("b").value(`SELECT count(*) FROM log`)})
	})
}

func TestOneCheckNamesEveryObstacleAndChangesNothing(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop("")
		a, b := c.on("a"), c.on("b")
		a.exec(`CREATE TABLE forgotten (org bigint); INSERT INTO forgotten SELECT id FROM orgs;
			CREATE TABLE pointing (event bigint, FOREIGN KEY (event) REFERENCES events (id))`)
		b.exec(`ALTER TABLE events DROP COLUMN note`)
		require.NoError(h, b.byHand(`INSERT INTO plans VALUES (2, 'stray')`))
		before := a.list()

		problems, err := must(c.mover.Check(h.Context(), c.plan("b"))), c.trySpread("b")
		for _, want := range []string{"forgotten", "pointing", "note", "plans"} {
			assert.NotEmpty(h, h.obstacle(problems, want).Cure)
			assert.ErrorContains(h, err, want)
		}
		assert.Equal(h, before, a.list())
		assert.ElementsMatch(h, c.keysOn("a"), a.rows(`SELECT org FROM events`))
	})
}

func TestValuesThatWouldMeetOnATargetAreFoundBeforehand(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop(`CREATE TABLE badges (org bigint NOT NULL, name varchar(9), n int, PRIMARY KEY (org, name), UNIQUE (name, n))`,
			shardsql.Table{Name: "badges", Key: "org", Distinct: []string{"n"}})
		own, _, far := c.trio()
		for _, key := range []string{own, far} {
			c.do(key, `INSERT INTO badges VALUES (`+key+`, 'ada', 1), (`+key+`, 'bob', NULL)`)
		}
		assert.ErrorContains(h, c.trySpread("a"), "both have (ada,")
		assert.ErrorContains(h, c.trySpread("c"), "both have (ada,")

		c.do(far, `UPDATE badges SET n = 2 WHERE n = 1 AND org = `+far)
		c.spread("a").assertSound()
	})
}
