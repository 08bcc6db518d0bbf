package mysql_test

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/migrate"
)

// series selects the numbers below a million as n.
func series(below int) string {
	digits := `(SELECT 0 d UNION ALL SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3 UNION ALL SELECT 4
		UNION ALL SELECT 5 UNION ALL SELECT 6 UNION ALL SELECT 7 UNION ALL SELECT 8 UNION ALL SELECT 9)`
	sum, from := "0", []string{}
	for unit := 1; unit < below; unit *= 10 {
		sum, from = fmt.Sprintf("%s + %d * d%[2]d.d", sum, unit), append(from, fmt.Sprint(digits, " d", unit))
	}
	return fmt.Sprintf("(SELECT %s AS n FROM %s HAVING n < %d) series", sum, strings.Join(from, ", "), below)
}

func (d *database) contents(tables ...string) (rows []string) {
	for _, table := range tables {
		rows = append(rows, d.rows(`SELECT '`+table+`', t.* FROM `+table+` t`)...)
	}
	return rows
}

// requireCarried demands that b ends with what a had after some changes in mid-move.
func (c *cluster) requireCarried(tables []string, meanwhile func()) {
	c.Helper()
	var want []string
	require.NoError(c, c.moveWhile(func() {
		meanwhile()
		want = c.a.contents(tables...)
	}))
	require.Equal(c, want, c.b.contents(tables...))
	require.Empty(c, c.a.contents(tables...))
}

type counting struct {
	*mysql.Store
	rows *int
}

func (s counting) Import(ctx context.Context, scope migrate.Scope, epoch, seq uint64, batch migrate.Batch) error {
	*s.rows += batch.Rows
	return s.Store.Import(ctx, scope, epoch, seq, batch)
}

func TestCatchingUpIsByRow(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.cluster(`CREATE TABLE t (org int, id int, seat int, PRIMARY KEY (org, id), UNIQUE (org, seat));
			CREATE TABLE parts (org int, id int, FOREIGN KEY (org, id) REFERENCES t (org, id) ON DELETE CASCADE, PRIMARY KEY (org, id))`, byOrg("t", "parts")...)
		c.do("1", `INSERT INTO t SELECT 1, n, n FROM `+series(5000), `INSERT INTO parts SELECT org, id FROM t`)
		var want []string
		sent := 0
		mover := c.moverWith(func(d *database) migrate.Store {
			if d == c.b {
				return counting{d.store, &sent}
			}
			return afterExport{d.store, func() {
				c.do("1", `UPDATE t SET seat = -1 WHERE id = 1`, `UPDATE t SET seat = 1 WHERE id = 2`, `UPDATE t SET seat = 2 WHERE id = 1`,
					`DELETE FROM t WHERE id = 3`, `INSERT INTO t VALUES (1, 7000, 3)`, `UPDATE t SET id = 7001 WHERE id = 7000`)
				want = c.a.contents("t", "parts")
			}}
		})
		require.NoError(h, mover.Run(h.Context(), c.plan("b")))
		require.Equal(h, want, c.b.contents("t", "parts"))
		assert.InDelta(h, 10_000, sent, 10)
	})
}

func TestUniqueValuesSwapAcrossBatches(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.cluster(`CREATE TABLE t (org int, id int, seat int, PRIMARY KEY (org, id), UNIQUE (org, seat))`, byOrg("t")...)
		c.do("1", `INSERT INTO t SELECT 1, n, n FROM `+series(1200))
		c.requireCarried([]string{"t"}, func() { c.do("1", `UPDATE t SET seat = -1 - seat`, `UPDATE t SET seat = 1200 + seat`) })
	})
}

func TestCascadesAreCarriedOver(t *testing.T) {
	onBoth(t, func(h host) {
		tables := []string{"orders", "parts", "bolts", "tags", "replies", "log"}
		c := h.cluster(`CREATE TABLE orders (org int, id int PRIMARY KEY);
			CREATE TABLE parts (org int, id int PRIMARY KEY, o int, FOREIGN KEY (o) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE);
			CREATE TABLE bolts (org int, id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES parts (id) ON DELETE CASCADE);
			CREATE TABLE tags (org int, id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES parts (id) ON DELETE SET NULL);
			CREATE TABLE replies (org int, id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES replies (id) ON DELETE CASCADE);
			CREATE TABLE log (org int, o int, FOREIGN KEY (o) REFERENCES orders (id) ON DELETE CASCADE)`, append(byOrgWithOwnIDs(tables[:5]...), byOrg("log")...)...)
		for org := 1; org <= 4; org++ {
			c.do(fmt.Sprint(org), strings.Split(fmt.Sprintf(`INSERT INTO orders VALUES (%[1]d, %[1]d); INSERT INTO parts VALUES (%[1]d, %[1]d, %[1]d);
				INSERT INTO bolts VALUES (%[1]d, %[1]d, %[1]d); INSERT INTO tags VALUES (%[1]d, %[1]d, %[1]d);
				INSERT INTO replies VALUES (%[1]d, %[1]d0, NULL), (%[1]d, %[1]d1, %[1]d0), (%[1]d, %[1]d2, %[1]d1), (%[1]d, %[1]d3, %[1]d2)`, org), ";")...)
		}
		c.do("1", `INSERT INTO log VALUES (1, 1), (1, 1)`)
		c.requireCarried(tables, func() {
			c.do("1", `DELETE FROM orders WHERE id IN (SELECT o FROM parts WHERE org = 1)`, `INSERT INTO orders VALUES (1, 1)`)
			c.do("2", `UPDATE orders SET id = 20 WHERE id = 2`)
			c.do("3", `REPLACE INTO parts VALUES (3, 3, 3)`)
			c.do("4", `DELETE FROM replies WHERE id = 40`)
		})
	})
}

func TestAChangeOfSchemaAbortsAMove(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.cluster(notes+` PARTITION BY HASH (org) PARTITIONS 2`, notesByOrg)
		for _, test := range []struct {
			on        *database
			ddl, cure string
		}{
			{c.a, `ALTER TABLE notes ADD more int DEFAULT 1`, `ALTER TABLE notes DROP more`},
			{c.a, `ALTER TABLE notes ENGINE = InnoDB, ALGORITHM = COPY`, `DO 1`},
			{c.a, `RENAME TABLE notes TO gone`, `RENAME TABLE gone TO notes`},
			{c.a, `TRUNCATE notes`, `DO 1`},
			{c.a, `ALTER TABLE notes TRUNCATE PARTITION p1`, `DO 1`},
		} {
			c.do("1", `REPLACE INTO notes VALUES (1, 1, 'a')`)
			require.ErrorIs(h, c.moveWhile(func() { test.on.exec(test.ddl) }), migrate.ErrSchemaChanged, test.ddl)
			assert.Empty(h, c.b.contents("notes"))
			test.on.exec(test.cure)
		}
	})
}

// exporting starts an export of more than a batch, and stops after the first.
func (c *cluster) exporting(mover uint64) (finish func() error) {
	c.do("1", `INSERT INTO big SELECT 1, n, repeat('x', 100000) FROM `+series(30))
	scope := c.everySlot()
	scope.Mover = mover
	next, stop := iter.Pull2(c.a.store.Export(c.Context(), scope))
	c.Cleanup(stop)
	_, err, _ := next()
	require.NoError(c, err)
	return func() error {
		for {
			if _, err, ok := next(); err != nil || !ok {
				return err
			}
		}
	}
}

const big = `CREATE TABLE big (org int, id int, body mediumtext, PRIMARY KEY (org, id));` + notes

func TestACopyIsOneSnapshot(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(big, byOrg("big", "notes")...)
		c.do("1", `INSERT INTO big SELECT 1, n, repeat('x', 100000) FROM `+series(30), `INSERT INTO notes VALUES (1, 0, 'before')`)
		rows := 0
		for batch, err := range c.a.store.Export(h.Context(), c.everySlot()) {
			require.NoError(h, err)
			rows += batch.Rows
			c.do("1", fmt.Sprintf(`INSERT INTO notes VALUES (1, %d, 'meanwhile')`, rows))
		}
		assert.Equal(h, 31, rows)
	})
}

func TestACopyGivesWayToDDL(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(big, byOrg("big", "notes")...)
		finish := c.exporting(0)
		c.a.exec(`ALTER TABLE big ADD more int`)
		require.ErrorIs(h, finish(), migrate.ErrSchemaChanged)

		// So it does for a table that it has yet to reach, which it might else read in a later state.
		c.do("1", `DELETE FROM big`, `INSERT INTO notes VALUES (1, 1, 'a')`)
		c.a.exec(`ALTER TABLE big DROP more`)
		finish = c.exporting(0)
		c.a.exec(`ALTER TABLE notes MODIFY body text`)
		err := finish()
		require.ErrorIs(h, err, migrate.ErrSchemaChanged)
		require.ErrorContains(h, err, "gave way")
	})
}

func TestEvictEndsOnlyItsMove(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(big, byOrg("big", "notes")...)
		spared := c.exporting(6)
		c.do("1", `DELETE FROM big`)
		evicted := c.exporting(7)
		require.NoError(h, must(mysql.NewStore(h.Context(), c.a.db, volatileStore)).Evict(h.Context(), 7))
		require.ErrorIs(h, evicted(), migrate.ErrUnreachable)
		require.NoError(h, spared())
	})
}

func TestAPurgeLeavesItsNeighboursAlone(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(notes, notesByOrg)
		scope := c.everySlot()
		keys := map[int]string{}
		for org := 0; len(keys) < slotCount; org++ {
			keys[scope.Keyspace.Slot(fmt.Sprint(org))] = fmt.Sprint(org)
		}
		c.do(keys[5], `INSERT INTO notes SELECT `+keys[5]+`, n, '' FROM `+series(500))
		var commits []func() error
		for _, neighbour := range []string{keys[4], keys[6]} {
			commits = append(commits, c.hold(neighbour, `INSERT INTO notes VALUES (`+neighbour+`, 1, 'open')`))
		}
		scope.Slots, scope.Gentle = []int{5}, true
		var steps []int
		scope.Pace = func(_ context.Context, rows int) error { steps = append(steps, rows); return nil }
		require.NoError(h, c.a.store.Advance(h.Context(), scope, migrate.Fence{Epoch: 2, State: migrate.Gone}))
		require.NoError(h, c.a.store.Purge(h.Context(), scope, 2))
		assert.Equal(h, []int{0, 200, 200, 100}, steps[len(steps)-4:])
		for _, commit := range commits {
			require.NoError(h, commit())
		}
		assert.Len(h, c.a.contents("notes"), 2)
	})
}

func TestConstraintsHoldOnTheTarget(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.cluster(`CREATE TABLE currencies (code char(3) PRIMARY KEY);
			CREATE TABLE t (org int, id int PRIMARY KEY, up int, code char(3), FOREIGN KEY (up) REFERENCES t (id), FOREIGN KEY (code) REFERENCES currencies (code))`,
			byOrgWithOwnIDs("t")[0], mysql.Table{Name: "currencies", Kind: mysql.Reference})
		require.NoError(h, mysql.WriteReference(h.Context(), c.mover, "currencies", `INSERT INTO currencies VALUES ('eur'), ('usd')`))
		require.NoError(h, mysql.CopyReference(h.Context(), c.a.store, c.b.store))
		c.do("1", `INSERT INTO t VALUES (1, 1, NULL, 'eur')`, `SET foreign_key_checks = 0`, `INSERT INTO t VALUES (1, 2, 99, 'old')`, `SET foreign_key_checks = 1`)
		require.ErrorContains(h, c.try("2", `INSERT INTO t VALUES (2, 3, 1, NULL)`), "foreign key constraint fails")

		err := c.moveWhile(func() {
			c.do("2", `SET foreign_key_checks = 0`, `INSERT INTO t VALUES (2, 3, 1, NULL)`, `SET foreign_key_checks = 1`)
		})
		require.ErrorIs(h, err, mysql.ErrSchema)
		require.ErrorContains(h, err, `with key "2" refers to a row of `+"`t`"+` with key "1"`)
		require.ErrorIs(h, c.moveTo("b"), mysql.ErrSchema)
		c.do("2", `DELETE FROM t`)

		require.ErrorContains(h, c.moveWhile(func() {
			require.NoError(h, c.b.fix(`DELETE FROM currencies WHERE code = 'usd'`))
			c.do("2", `INSERT INTO t VALUES (2, 3, NULL, 'usd')`)
		}), "which the target lacks")
		require.NoError(h, mysql.CopyReference(h.Context(), c.a.store, c.b.store))
		c.requireCarried([]string{"t"}, func() {}) // a row that was an orphan moves as it is
	})
}

func TestATargetKeepsItsOwnRowOfTheSameID(t *testing.T) {
	onBoth(t, func(h host) {
		const ddl = `CREATE TABLE t (org int, id int PRIMARY KEY)`
		layout := layoutOf("a", "b")
		c := h.join(h.create(ddl).setup(byOrgWithOwnIDs("t")...), h.create(ddl).setup(byOrgWithOwnIDs("t")...)).init(layout)
		keys := map[string]string{}
		for org := 0; len(keys) < 2; org++ {
			keys[layout.Locate(fmt.Sprint(org))] = fmt.Sprint(org)
		}
		c.do(keys["b"], `INSERT INTO t VALUES (`+keys["b"]+`, 1)`)
		err := c.moveWhile(func() { c.do(keys["a"], `INSERT INTO t VALUES (`+keys["a"]+`, 1)`) })
		require.ErrorContains(h, err, "both nodes have a unique value")
		assert.ErrorContains(h, err, "add `org` to the index")
		assert.Contains(h, details(must(c.mover.Check(h.Context(), c.plan("b")))), "both have (1) in unique index PRIMARY")
		c.do(keys["a"], `UPDATE t SET id = 2`)
		require.NoError(h, c.moveWhile(func() { c.do(keys["a"], `UPDATE t SET id = 1`, `UPDATE t SET id = 3`) }))
		assert.ElementsMatch(h, []string{keys["b"] + " 1", keys["a"] + " 3"}, c.b.rows(`SELECT * FROM t`))
	})
}

func TestUsersTriggersMustSpareTheMover(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.cluster(notes+`; CREATE TABLE audit (line int)`, notesByOrg, mysql.Table{Name: "audit", Kind: mysql.Local})
		for _, d := range c.nodes {
			d.exec(`CREATE TRIGGER audited AFTER INSERT ON notes FOR EACH ROW INSERT INTO audit VALUES (NEW.id)`)
		}
		c.do("1", `INSERT INTO notes VALUES (1, 1, 'a')`)
		require.ErrorContains(h, c.moveTo("b"), "IF @sharding_mover IS NULL")
		for _, d := range c.nodes {
			d.exec(`DROP TRIGGER audited`,
				`CREATE TRIGGER audited AFTER INSERT ON notes FOR EACH ROW IF @sharding_mover IS NULL THEN INSERT INTO audit VALUES (NEW.id); END IF`)
		}
		require.NoError(h, c.moveTo("b"))
		c.do("1", `INSERT INTO notes VALUES (1, 2, 'b')`)
		assert.Equal(h, "2", c.b.value(`SELECT * FROM audit`))
	})
}

func TestNamesStayNames(t *testing.T) {
	onBoth(t, func(h host) {
		const table = "`é ``'\\\"; -- ?%`"
		const name = "`é '\\\"; -- ?%`"
		c := h.cluster("CREATE TABLE "+table+" ("+name+" varchar(20), `select` int, sharding_marked int, c1 int, PRIMARY KEY ("+name+", `select`))",
			mysql.Table{Name: "é `'\\\"; -- ?%", Key: "é '\\\"; -- ?%"})
		c.do(`'; --\`, `INSERT INTO `+table+` VALUES ('''; --\\', 1, 1, 1)`)
		require.NoError(h, c.moveWhile(func() { c.do(`'; --\`, `UPDATE `+table+` SET c1 = 2`) }))
		assert.Equal(h, `'; --\ 1 1 2`, c.b.value(`SELECT * FROM `+table))
	})
}

func TestALongMoveIsNotTakenForARestart(t *testing.T) {
	onBoth(t, func(h host) {
		if !h.mariaDB() {
			h.Skip("it is slow to make so many")
		}
		c := h.cluster(notes, notesByOrg)
		c.do("1", `INSERT INTO notes VALUES (1, 1, 'a')`)
		h.await("the server to be older than its UUID_SHORT", func() bool {
			return c.a.value(`SELECT (uuid_short() >> 24 & 0xFFFFFFFF) + 2 < unix_timestamp()`) == "1"
		})
		require.NoError(h, c.moveWhile(func() { c.a.exec(`DO benchmark(1 << 24, uuid_short())`) }))
	})
}
