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
	"github.com/sharding/sharding/shardsql"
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
			"ALTER TABLE orders MODIFY org varchar(20), DROP PRIMARY KEY, ADD PRIMARY KEY (id, total); INSERT INTO plans (name) VALUES ('pro'); # the end"
		require.ErrorContains(h, mysql.Migrate(h.Context(), c.mover, "one", script), `node "b": mysql: statement 3`)
		require.ErrorContains(h, c.moveTo("b"), `migration "one" has not reached every node`)
		c.b.exec(`DROP TABLE extra`)
		for range 2 {
			require.NoError(h, mysql.Migrate(h.Context(), c.mover, "one", script))
		}
		require.NoError(h, mysql.Migrate(h.Context(), c.mover, "one", strings.ReplaceAll(script, "\r\n", "\n")))
		require.ErrorIs(h, mysql.Migrate(h.Context(), c.mover, "one", script+"\nDO 1"), migrate.ErrInvalid)
		for _, d := range c.nodes {
			d.setup(mysql.Table{Name: "extra", Kind: mysql.Local})
		}
		assert.Empty(h, details(must(c.mover.Verify(h.Context()))))
		require.NoError(h, c.moveTo("b"))
		assert.Equal(h, "20 10 10", c.b.value(`SELECT count(*), min(total), max(total) FROM orders`))

		c.b.exec(`INSERT INTO sharding_migrations VALUES ('two', '', 0, true, false, NULL)`)
		require.ErrorContains(h, mysql.Migrate(h.Context(), c.mover, "two", `DROP TABLE extra`), "its result never came")
	})
}

func TestAScriptIsRefusedWhole(t *testing.T) {
	for script, want := range map[string]string{
		"": "no statement", "-- only this": "no statement", "DO 1;\nSELECT 'open": "line 2", "DO 1; /* open": "line 1",
		"\xff\xfeD\x00O\x00": "UTF-16", "BEGIN; DO 1; COMMIT": "leave out BEGIN", "use shop; DO 1": "leave out use", "SELECT 1": "shardctl sql", "DO 1 /*! open": "line 1",
	} {
		err := mysql.Migrate(t.Context(), nil, "name", script)
		require.ErrorIs(t, err, migrate.ErrInvalid)
		require.ErrorContains(t, err, want)
	}
	require.ErrorContains(t, mysql.Backfill(t.Context(), nil, "name", `UPDATE t SET a = 1 WHERE slot IN (?)`), "no parameter")
	require.ErrorContains(t, mysql.WriteReference(t.Context(), nil, "name", `DROP TABLE plans`), "one INSERT")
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
		assert.Equal(h, "30 3", last.value(`SELECT count(*), count(DISTINCT id DIV (1 << 23)) FROM orders WHERE id > 100000 AND total = 1`))
		c.do("1", `INSERT INTO orders (org, total, note) VALUES (1, 0, 'newest')`)
		assert.Equal(h, "newest", last.value(`SELECT note FROM orders ORDER BY id DESC LIMIT 1`))

		require.NoError(h, mysql.Migrate(h.Context(), c.mover, "late", `ALTER TABLE orders DROP note`))
		require.ErrorContains(h, mysql.CheckNewNodes(h.Context(), c.mover, dsn, sharding.Node{ID: "b"}), `has missed migration "late"`)
		require.ErrorContains(h, mysql.PrepareNodes(h.Context(), c.mover, dsn, sharding.Node{ID: "b"}), `has missed migration "late"`)
	})
}

func TestARedefinedViewLeavesNoOldCopy(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(notes+`; CREATE TABLE jobs (id int PRIMARY KEY); CREATE VIEW pending AS SELECT count(*) n FROM notes`,
			notesByOrg, mysql.Table{Name: "jobs", Kind: mysql.Global})
		c.do("1", `SELECT n FROM pending`)
		require.NoError(h, mysql.Migrate(h.Context(), c.mover, "jobs", `CREATE OR REPLACE VIEW pending AS SELECT count(*) n FROM jobs`))
		require.ErrorIs(h, c.try("1", `SELECT n FROM pending`), shardsql.ErrConfined)
	})
}

func TestAProcedureThatHasCommittedIsNotRunAgain(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(shop+`; CREATE PROCEDURE charge() BEGIN
			UPDATE orders SET total = total + 1; COMMIT;
			IF (SELECT max(total) FROM orders) = 1 THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1205, MESSAGE_TEXT = 'a table is busy'; END IF;
		END`, shopTables...)
		c.do("1", `INSERT INTO orders (org) VALUES (1)`)
		require.ErrorContains(h, mysql.Migrate(h.Context(), c.mover, "charge", `CALL charge()`), "a table is busy")
		require.ErrorContains(h, mysql.Migrate(h.Context(), c.mover, "charge", `CALL charge()`), "failed after a commit")
		assert.Equal(h, "1", c.a.value(`SELECT total FROM orders`))
	})
}

func TestAResumedScriptHasItsVariables(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(shop, shopTables...)
		c.do("1", `INSERT INTO orders (org, total) VALUES (1, 10)`)
		script := `SELECT total, _latin1 X'E9', X'FF00', -1.50, NULL INTO @total, @text, @bytes, @price, @none FROM orders;
			SET @most = (SELECT max(total) FROM orders); INSERT INTO plans (name) VALUES ('pro'); UPDATE orders SET total = total + 1;`
		if h.mariaDB() {
			script = strings.Replace(script, "UPDATE", "SET STATEMENT sql_mode = '' FOR UPDATE", 1)
		}
		script += `INSERT INTO seen SELECT concat_ws(' ', @total > '9', @most, last_insert_id(), hex(@text), charset(@text), hex(@bytes), @price, @none IS NULL)`
		require.ErrorContains(h, mysql.Migrate(h.Context(), c.mover, "one", script), "statement 5")
		c.a.exec(`CREATE TABLE seen (line text)`)
		require.NoError(h, mysql.Migrate(h.Context(), c.mover, "one", script))
		assert.Equal(h, "1 10 1 E9 latin1 FF00 -1.50 1", c.a.value(`SELECT line FROM seen`))
		assert.Equal(h, "11", c.a.value(`SELECT total FROM orders`))
	})
}
