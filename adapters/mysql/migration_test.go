package mysql_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/migrate"
)

const shop = `CREATE TABLE plans (id int AUTO_INCREMENT PRIMARY KEY, name varchar(40) UNIQUE);
	CREATE TABLE orders (org bigint, id bigint AUTO_INCREMENT PRIMARY KEY, plan int, total int DEFAULT 0, FOREIGN KEY (plan) REFERENCES plans (id))`

var shopTables = []mysql.Table{{Name: "orders", Key: "org"}, {Name: "plans", Kind: mysql.Reference}}

// shop is two nodes that each have some of 20 tenants' orders.
func (h host) shop() *cluster {
	c := h.join(h.create(shop).setup(shopTables...), h.create(shop).setup(shopTables...)).init(layoutOf("a", "b"))
	require.NoError(h, mysql.InterleaveIDs(h.Context(), c.mover))
	for org := range 20 {
		c.do(fmt.Sprint(org), fmt.Sprintf(`INSERT INTO orders (org) VALUES (%d)`, org))
	}
	return c
}

func TestMigrateResumes(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop()
		require.ErrorContains(h, mysql.Migrate(h.Context(), c.mover, "typo", `ALTER TABEL orders`), `node "a": mysql: statement 1`)
		assert.Empty(h, details(must(c.mover.Check(h.Context(), nil))))

		require.NoError(h, c.a.store.SetStrict(h.Context(), true))
		require.NoError(h, c.b.store.SetStrict(h.Context(), true))
		c.b.exec(`CREATE TABLE extra (id int)`)
		const script = "\ufeff-- a comment; with a semicolon\r\nSET @step = 5;\r\nUPDATE orders SET total = total + @step; CREATE TABLE extra (id int);\n" +
			"UPDATE orders SET total = total + @step;\nDELIMITER $$\nCREATE PROCEDURE p() BEGIN SELECT ';'; END$$\nDELIMITER ;\n" +
			"ALTER TABLE orders MODIFY org varchar(20), DROP PRIMARY KEY, ADD PRIMARY KEY (id, total); INSERT INTO plans (name) VALUES (uuid()); # the end"
		require.ErrorContains(h, mysql.Migrate(h.Context(), c.mover, "one", script), `node "b": mysql: statement 3`)
		require.ErrorContains(h, c.moveTo("b"), `migration "one" has not reached every node`)
		c.b.exec(`DROP TABLE extra`)
		for range 2 {
			require.NoError(h, mysql.Migrate(h.Context(), c.mover, "one", script))
		}
		require.NoError(h, mysql.Migrate(h.Context(), c.mover, "one", strings.ReplaceAll(script, "\r\n", "\n")))
		require.ErrorIs(h, mysql.Migrate(h.Context(), c.mover, "one", script+"\nDO 1"), migrate.ErrInvalid)
		assert.Empty(h, details(must(c.mover.Verify(h.Context()))))
		require.NoError(h, c.moveTo("b"))
		assert.Equal(h, "20 10 10", c.b.value(`SELECT count(*), min(total), max(total) FROM orders`))

		c.b.exec(`INSERT INTO sharding_migrations VALUES ('two', '', 0, true, false)`)
		require.ErrorContains(h, mysql.Migrate(h.Context(), c.mover, "two", `DROP TABLE extra`), "its result never came")
	})
}

func TestAScriptIsRefusedWhole(t *testing.T) {
	for script, want := range map[string]string{
		"": "no statement", "-- only this": "no statement", "DO 1;\nSELECT 'open": "line 2", "DO 1; /* open": "line 1",
		"\xff\xfeD\x00O\x00": "UTF-16", "BEGIN; DO 1; COMMIT": "leave out BEGIN", "use shop; DO 1": "leave out use",
	} {
		err := mysql.Migrate(t.Context(), nil, "name", script)
		require.ErrorIs(t, err, migrate.ErrInvalid)
		require.ErrorContains(t, err, want)
	}
	require.ErrorContains(t, mysql.Backfill(t.Context(), nil, "name", `UPDATE t SET a = '?'`), "IN (?)")
	require.ErrorContains(t, mysql.WriteReference(t.Context(), nil, "name", `DROP TABLE plans`), "one INSERT")
}

func TestBackfillTouchesEachRowOnce(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop()
		c.b.exec(`ALTER TABLE orders ADD CONSTRAINT low CHECK (total < 1)`)
		const backfill = `UPDATE orders SET total = total + length('?') WHERE sharding_slot IN (?)`
		require.ErrorContains(h, mysql.Backfill(h.Context(), c.mover, "fill", backfill), "low")
		c.b.exec(`ALTER TABLE orders DROP CONSTRAINT low`)
		require.NoError(h, mysql.Backfill(h.Context(), c.mover, "fill", backfill))
		require.NoError(h, c.moveTo("b"))
		require.NoError(h, mysql.Backfill(h.Context(), c.mover, "fill", backfill))
		assert.Equal(h, "20 1 1", c.b.value(`SELECT count(*), min(total), max(total) FROM orders`))
	})
}

func TestReferenceTablesEndEqual(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop()
		for range 2 {
			require.NoError(h, mysql.WriteReference(h.Context(), c.mover, "add", `INSERT INTO plans (name) VALUES (?), (uuid())`, "free"))
		}
		require.Len(h, c.a.contents("plans"), 2)
		require.Equal(h, c.a.contents("plans"), c.b.contents("plans"))

		c.b.exec(`UPDATE orders SET plan = (SELECT id FROM plans WHERE name = 'free')`)
		require.ErrorContains(h, mysql.WriteReference(h.Context(), c.mover, "remove", `DELETE FROM plans`), `node "b"`)
		require.Len(h, c.a.contents("plans"), 2)
		c.a.exec(`DELETE FROM plans`)
		require.ErrorContains(h, mysql.CopyReference(h.Context(), c.a.store, c.b.store), "that the source lacks")
		require.NoError(h, mysql.CopyReference(h.Context(), c.b.store, c.a.store))
		require.Len(h, c.a.contents("plans"), 2)
	})
}

func TestANewNodeIsPreparedAndGivesOutItsOwnIDs(t *testing.T) {
	onBoth(t, func(h host) {
		a := h.create(shop, `INSERT INTO plans VALUES (1, 'free'); INSERT INTO orders (org, id, plan) VALUES (1, 100000, 1), (2, 2, 1), (3, 3, 1);
			CREATE VIEW z AS SELECT * FROM orders; CREATE VIEW y AS SELECT count(*) n FROM z; CREATE FUNCTION unit() RETURNS int DETERMINISTIC RETURN 1;
			CREATE TRIGGER stamp BEFORE INSERT ON orders FOR EACH ROW IF @sharding_mover IS NULL THEN SET NEW.total = unit(); END IF`).setup(shopTables...)
		c := h.join(a, h.create(), h.create()).init(layoutOf("a"))
		require.NoError(h, a.store.Adopt(h.Context(), layoutOf("a")))
		require.NoError(h, mysql.Migrate(h.Context(), c.mover, "early", `ALTER TABLE orders ADD note text`))
		dsn := func(node sharding.Node) string { return c.nodes[node.ID].dsn() }

		c.b.exec(`CREATE TABLE mine (id int); INSERT INTO mine VALUES (1)`)
		require.ErrorContains(h, mysql.CheckNewNodes(h.Context(), c.mover, dsn, sharding.Node{ID: "b"}), "must be an empty database")
		require.ErrorContains(h, mysql.PrepareNodes(h.Context(), c.mover, dsn, sharding.Node{ID: "b"}), "must be an empty database")
		a.exec(`DROP DATABASE ` + c.b.name)
		c.b.db = h.connect(c.b.dsn())
		require.NoError(h, mysql.CheckNewNodes(h.Context(), c.mover, dsn, sharding.Node{ID: "b"}))
		for _, ids := range [][]string{{"b", "c", "a", "b"}, {"b"}} {
			require.NoError(h, mysql.PrepareNodes(h.Context(), c.mover, dsn, sharding.Nodes(ids...)...))
		}
		require.NoError(h, c.moveTo("a", "b", "c"))
		require.NoError(h, mysql.Migrate(h.Context(), c.mover, "early", `ALTER TABLE orders ADD note text`))
		for org := range 30 {
			c.do(fmt.Sprint(org), fmt.Sprintf(`INSERT INTO orders (org) VALUES (%d)`, org))
		}
		require.NoError(h, c.moveTo("c"))
		last := c.nodes["c"]
		assert.Equal(h, "33", last.value(`SELECT n FROM y`))
		assert.Equal(h, "30 3", last.value(`SELECT count(*), count(DISTINCT id % 4096) FROM orders WHERE id > 100000 AND total = 1`))
		c.do("1", `INSERT INTO orders (org, total, note) VALUES (1, 0, 'newest')`)
		assert.Equal(h, "newest", last.value(`SELECT note FROM orders ORDER BY id DESC LIMIT 1`))

		require.NoError(h, mysql.Migrate(h.Context(), c.mover, "late", `ALTER TABLE orders DROP note`))
		require.ErrorContains(h, mysql.CheckNewNodes(h.Context(), c.mover, dsn, sharding.Node{ID: "b"}), `has missed migration "late"`)
		require.ErrorContains(h, mysql.PrepareNodes(h.Context(), c.mover, dsn, sharding.Node{ID: "b"}), `has missed migration "late"`)
	})
}

func TestValuesThatWouldMeetOnATargetAreFoundBeforehand(t *testing.T) {
	onBoth(t, func(h host) {
		create := func() *database {
			return h.create(`CREATE TABLE t (org int, name varchar(9) COLLATE utf8mb4_general_ci, n int, UNIQUE KEY named (name, n))`).setup(byOrg("t")...)
		}
		c := h.join(create(), create(), create()).init(layoutOf("a", "b"))
		for org := range 20 {
			c.do(fmt.Sprint(org), fmt.Sprintf(`INSERT INTO t VALUES (%d, 'ada', %[1]d), (%[1]d, 'bob', NULL)`, org))
		}
		require.NotContains(h, details(must(c.mover.Check(h.Context(), c.plan("c")))), "both have")
		c.b.exec(`UPDATE t SET name = 'ADA', n = ` + c.a.value(`SELECT max(n) FROM t`) + ` WHERE name = 'ada' LIMIT 1`)
		require.ErrorContains(h, c.moveTo("c"), `node "a" and node "b" that are to meet here both have (ADA, `)
		assert.Empty(h, c.nodes["c"].contents("t"))
	})
}

func TestNarrowIDsAreWidened(t *testing.T) {
	const ddl = `CREATE TABLE orders (org int, id int unsigned AUTO_INCREMENT PRIMARY KEY COMMENT 'it''s,\nthe ID', border_id int);
		CREATE TABLE items (org int, n int, order_id int unsigned NOT NULL DEFAULT 7, PRIMARY KEY (org, n))`
	const link = `ALTER TABLE items ADD FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE`
	onBoth(t, func(h host) {
		for _, definitions := range [][]string{{ddl}, {ddl, link}} {
			tables := []mysql.Table{{Name: "orders", Key: "org"}, {Name: "items", Key: "org"}}
			c := h.join(h.create(definitions...).setup(tables...), h.create(definitions...).setup(tables...)).init(layoutOf("a", "b"))
			c.do("1", `INSERT INTO orders (org, id) VALUES (1, 4294967000)`)
			c.do("1", `INSERT INTO items VALUES (1, 1, 4294967000)`)
			if err := mysql.InterleaveIDs(h.Context(), c.mover); len(definitions) > 1 {
				require.ErrorIs(h, err, mysql.ErrSchema)
				_, script, _ := strings.Cut(err.Error(), "\n")
				require.NoError(h, mysql.Migrate(h.Context(), c.mover, "widen", script))
			}
			require.NoError(h, mysql.InterleaveIDs(h.Context(), c.mover))
			require.NoError(h, c.moveTo("b"))
			c.do("1", `INSERT INTO orders (org) VALUES (1)`)
			c.do("1", `INSERT INTO items SELECT 1, 2, max(id) FROM orders`)
			assert.Equal(h, "2 1", c.b.value(`SELECT count(*), max(id) > 4294967296 FROM items JOIN orders ON id = order_id`))
			assert.Equal(h, []string{"id 1 none it's,\nthe ID", "order_id 1 7 "}, c.b.rows(`SELECT concat_ws(' ', COLUMN_NAME, COLUMN_TYPE LIKE '%unsigned',
				coalesce(COLUMN_DEFAULT, 'none'), COLUMN_COMMENT) FROM information_schema.COLUMNS
				WHERE TABLE_SCHEMA = database() AND DATA_TYPE = 'bigint' AND TABLE_NAME IN ('orders', 'items') ORDER BY 1`))
			assert.Equal(h, fmt.Sprint(len(definitions)-1), c.b.value(`SELECT count(*) FROM information_schema.REFERENTIAL_CONSTRAINTS
				WHERE CONSTRAINT_SCHEMA = database() AND DELETE_RULE = 'CASCADE'`))
			assert.Empty(h, details(must(c.mover.Verify(h.Context()))))
		}
	})
}

func TestANodeThatLostItsDatabaseIsPreparedAgain(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop()
		c.b.exec(`DROP DATABASE ` + c.a.name)
		c.mover = c.moverWith(func(d *database) migrate.Store {
			return must(mysql.NewStore(h.Context(), h.connect(d.dsn()), mysql.Config{SkipDurabilityCheck: true, Lazy: true}))
		})
		assert.Contains(h, details(must(c.mover.Check(h.Context(), nil))), "emptied")
		require.NoError(h, mysql.PrepareNodes(h.Context(), c.mover, func(node sharding.Node) string { return c.nodes[node.ID].dsn() }, sharding.Node{ID: "a"}))
		require.NoError(h, c.mover.WriteOff(h.Context(), "a"))
		assert.Empty(h, details(must(c.mover.Verify(h.Context()))))
	})
}
