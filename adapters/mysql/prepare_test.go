package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/testserver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// alone makes the database an adopted cluster, beside an empty one named b.
func (d *database) alone(tables ...mysql.Table) *cluster {
	d.Helper()
	c := d.join(d.setup(tables...), d.create()).init(layoutOf("a"))
	require.NoError(d, d.store.Adopt(d.Context(), layoutOf("a")))
	return c
}

func (c *cluster) prepare(id string) error {
	return mysql.PrepareNodes(c.Context(), c.mover, func(node sharding.Node) string { return c.nodes[node.ID].dsn() }, sharding.Node{ID: id})
}

func (c *cluster) growTo(ids ...string) *cluster {
	c.Helper()
	require.NoError(c, c.prepare("b"))
	require.NoError(c, c.moveTo(ids...))
	return c
}

func (c *cluster) answer(db *sql.DB, key any, query string, args ...any) (text string) {
	c.Helper()
	require.NoError(c, db.QueryRowContext(c.as(key), query, args...).Scan(&text), query)
	return text
}

func TestCopiedDefinitionsMeanTheSame(t *testing.T) {
	onBoth(t, func(h host) {
		a := h.create()
		a.exec(`ALTER DATABASE ` + a.name + ` CHARACTER SET latin1 COLLATE latin1_german2_ci`)
		a.db = h.connect(a.dsn() + "?multiStatements=true")
		a.exec(strings.ReplaceAll(`CREATE TABLE bills (org bigint PRIMARY KEY, v int, note varchar(9), CHECK (note <> 'no'));
			CREATE VIEW states AS SELECT org, if(v > 0, 'Paid', 'Open') AS state FROM shop.bills;
			CREATE FUNCTION alike(x varchar(9), y varchar(9)) RETURNS int DETERMINISTIC RETURN x = y;
			CREATE FUNCTION billed() RETURNS int READS SQL DATA RETURN (SELECT count(*) FROM shop.bills);
			SET @mode = @@sql_mode, sql_mode = 'PIPES_AS_CONCAT';
			CREATE TRIGGER shop.noted BEFORE INSERT ON shop.bills FOR EACH ROW IF @sharding_mover IS NULL THEN SET NEW.note = 'é' || 'b'; END IF;
			SET sql_mode = @mode;
			INSERT INTO bills (org, v) VALUES (1, 5), (2, 5)`, "shop", a.name))
		c := a.alone(byOrg("bills")...)
		db := c.open("", mysql.DBConfig{})
		const query = `SELECT concat_ws(' ', (SELECT count(*) FROM states WHERE state = 'paid'), alike('ä', 'AE'), billed(), (SELECT note FROM bills))`
		assert.Equal(h, "1 1 1 éb", c.answer(db, 1, query))

		c.growTo("b").do("3", `INSERT INTO bills (org, v) VALUES (3, 5)`)
		assert.Empty(h, details(must(c.mover.Verify(h.Context()))))
		a.exec(`DROP TABLE bills`)
		for _, key := range []int{1, 3} {
			assert.Equal(h, "1 1 1 éb", c.answer(db, key, query))
		}
	})
}

func TestSQLThatNamesTheFirstDatabaseFollowsItsKey(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.create(shop, `INSERT INTO orders (org) SELECT n FROM `+series(20)).alone(shopTables...).growTo("a", "b")
		named := func(statement string) string { return strings.ReplaceAll(statement, "shop", c.a.name) }
		require.NoError(h, mysql.Migrate(h.Context(), c.mover, "column", named("ALTER TABLE `shop`.orders ADD note text; UPDATE shop.orders SET total = total + 1")))
		require.NoError(h, mysql.Backfill(h.Context(), c.mover, "fill", named(`UPDATE shop.orders SET total = total + 1`)))
		require.NoError(h, mysql.WriteReference(h.Context(), c.mover, "plan", named(`INSERT INTO shop.plans VALUES (1, 'free')`)))
		plain, quick := c.open("", mysql.DBConfig{}), c.open(oneTrip, mysql.DBConfig{})
		for org := range 20 {
			c.do(fmt.Sprint(org), named(fmt.Sprintf(`INSERT INTO shop.orders (org, total) VALUES (%d, 10)`, org)))
			assert.Equal(h, "12", c.answer(plain, org, named(`SELECT sum(shop.orders.total) FROM shop.orders WHERE id > ?`), 0))
			assert.Equal(h, "12", c.answer(quick, org, named(`SELECT sum(shop.total) FROM shop.orders AS shop JOIN shop.plans`)))
		}
		assert.Equal(h, named("shop.orders"), c.answer(quick, 1, named(`SELECT 'shop.orders'`)))
		assert.Empty(h, details(must(c.mover.Verify(h.Context()))))
	})
}

func TestEachNodeHasSequencesOfItsOwn(t *testing.T) {
	onBoth(t, func(h host) {
		if !h.mariaDB() {
			h.Skip("MySQL has no sequences")
		}
		c := h.create(`CREATE SEQUENCE ids; CREATE SEQUENCE invoice;
			CREATE TABLE bills (id bigint DEFAULT nextval(ids) PRIMARY KEY, org bigint NOT NULL, code varchar(40) DEFAULT concat('INV-', nextval(invoice)) UNIQUE, KEY (org))`,
			`INSERT INTO bills (org) SELECT n FROM `+series(20)).alone(byOrg("bills")...).growTo("a", "b")
		for org := range 20 {
			c.do(fmt.Sprint(org), fmt.Sprintf(`INSERT INTO bills (org) VALUES (%d)`, org), fmt.Sprintf(`INSERT INTO bills (id, org) VALUES (nextval(ids), %d)`, org))
		}
		require.NoError(h, c.moveTo("b"))
		c.a.exec(`DROP SEQUENCE ids, invoice`)
		c.do("1", `INSERT INTO bills (org) VALUES (1)`)
		assert.Equal(h, "61 61", c.b.value(`SELECT count(*), count(DISTINCT code) FROM bills`))
	})
}

func TestNarrowIDsAreKnownBeforeSetupAndNeverClamped(t *testing.T) {
	onBoth(t, func(h host) {
		const threads = `CREATE TABLE posts (id bigint AUTO_INCREMENT PRIMARY KEY, org bigint NOT NULL, parent_id int, KEY (org));
			CREATE TABLE carts (id int AUTO_INCREMENT PRIMARY KEY, org bigint NOT NULL, KEY (org));
			CREATE TABLE items (org bigint NOT NULL, cart int NOT NULL, PRIMARY KEY (org, cart), FOREIGN KEY (cart) REFERENCES carts (id));
			INSERT INTO posts (org) VALUES (1); INSERT INTO carts (org) VALUES (1)`
		tables := byOrg("posts", "carts", "items")
		c := h.create(threads).alone(tables...).growTo("b")
		c.do("1", `INSERT INTO posts (org) VALUES (1)`, `INSERT IGNORE INTO posts (org, parent_id) VALUES (1, last_insert_id())`,
			`INSERT INTO carts (org) VALUES (1)`, `INSERT INTO items VALUES (1, last_insert_id())`)
		assert.Equal(h, "1", c.b.value(`SELECT count(*) FROM posts p JOIN posts child ON child.parent_id = p.id`))

		full := h.create(threads, `INSERT INTO posts (id, org) VALUES (2100000000, 1); INSERT INTO carts VALUES (2100000000, 1)`)
		inspect := func() []migrate.Problem {
			return must(mysql.Inspect(h.Context(), full.db, volatileStore, migrate.Inspection{}, tables...)).Problems
		}
		problems := inspect()
		for _, column := range []string{"`posts`.`parent_id`", "`carts`.`id`", "`items`.`cart`"} {
			assert.Contains(h, details(problems), column)
		}
		for _, p := range problems {
			full.exec(p.SQL)
		}
		assert.Empty(h, inspect())
		require.ErrorContains(h, full.try(`INSERT INTO items VALUES (1, 77)`), "foreign key", "the cure puts it back")
	})
}

func TestATableThatNeverHadARowGetsIDsOfItsNodesOwn(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.create(shop).alone(shopTables...).growTo("b")
		c.do("1", `INSERT INTO orders (org) VALUES (1)`)
		assert.Equal(h, "1", c.b.value(`SELECT id >> 23 FROM orders`))
	})
}

func TestNoLoneReadFailsForAMigration(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop()
		var stopped atomic.Bool
		var readers errgroup.Group
		for _, parameters := range []string{"", oneTrip} {
			db := c.open(parameters, mysql.DBConfig{})
			readers.Go(func() (err error) {
				for ; err == nil && !stopped.Load(); time.Sleep(time.Millisecond) {
					err = db.QueryRowContext(h.as(1), `SELECT total FROM orders`).Scan(new(int))
				}
				return err
			})
		}
		var script string
		for i := range 10 {
			script += fmt.Sprintf("ALTER TABLE orders ADD c%d int;", i)
		}
		assert.NoError(h, mysql.Migrate(h.Context(), c.mover, "columns", script))
		stopped.Store(true)
		require.NoError(h, readers.Wait())
	})
}

func TestANodeGoesOnToItsNextBlockOfIDs(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.create(shop, `INSERT INTO orders (org) VALUES (1)`).alone(shopTables...)
		require.NoError(h, c.prepare("b"))
		db := c.open("", mysql.DBConfig{})
		must(db.ExecContext(h.as(1), `INSERT INTO orders (org, id) VALUES (1, (1 << 23) - 2)`))
		first := must(must(db.ExecContext(h.as(1), `INSERT INTO orders (org) VALUES (1), (1), (1)`)).LastInsertId())
		assert.Equal(h, fmt.Sprint(first, first+2), c.a.value(`SELECT min(id), max(id) FROM orders WHERE id > (1 << 23) - 2`))
		assert.Greater(h, first, int64(2<<23), "the second block is the other node's")
	})
}

func TestReferenceRowsThatAreStampedComeOutEqual(t *testing.T) {
	onBoth(t, func(h host) {
		const rates = notes + `; CREATE TABLE rates (id int PRIMARY KEY, v int, added datetime(6), changed datetime(6) DEFAULT now(6) ON UPDATE now(6));
			CREATE TRIGGER added BEFORE INSERT ON rates FOR EACH ROW SET NEW.added = now(6)`
		tables := []mysql.Table{notesByOrg, {Name: "rates", Kind: mysql.Reference}}
		a, b := h.create(rates), h.create(rates)
		assert.Contains(h, details(must(mysql.Inspect(h.Context(), a.db, volatileStore, migrate.Inspection{}, tables...)).Problems), "trigger `added`")
		c := h.join(a.setup(tables...), b.setup(tables...)).init(layoutOf("a", "b"))
		require.NoError(h, mysql.WriteReference(h.Context(), c.mover, "one", `INSERT INTO rates (id, v) VALUES (1, 1)`))
		require.NoError(h, mysql.Migrate(h.Context(), c.mover, "two", "UPDATE rates SET v = length('a\r\nb')"))
		assert.Equal(h, "4 1", a.value(`SELECT v, changed > added FROM rates`))
		assert.Equal(h, a.contents("rates"), b.contents("rates"))
	})
}

func TestSlowAndLargeRowsAreCopied(t *testing.T) {
	onBoth(t, func(h host) {
		// The trigger keeps the source waiting for longer than the mover's sessions may otherwise idle.
		c := h.create(`CREATE TABLE files (org bigint PRIMARY KEY, body longtext); CREATE TABLE icons (id int PRIMARY KEY, body longblob);
			INSERT INTO files VALUES (1, repeat('\\', 9000000)); INSERT INTO icons SELECT * FROM files`).
			alone(mysql.Table{Name: "files", Key: "org"}, mysql.Table{Name: "icons", Kind: mysql.Reference}).growTo("b")
		require.NoError(h, c.b.fix(`DELETE FROM icons`))
		c.b.exec(`CREATE TRIGGER slow AFTER INSERT ON icons FOR EACH ROW IF @sharding_mover THEN DO sleep(5.5); END IF`)
		require.NoError(h, mysql.CopyReference(h.Context(), c.a.store, c.b.store))
		assert.Equal(h, "1 1", c.b.value(`SELECT f.body = repeat('\\', 9000000), i.body = CAST(f.body AS BINARY) FROM files f, icons i`))
	})
}

func TestAStalledMigrationIsEvicted(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.shop()
		stalled := background(func() error {
			return mysql.Migrate(h.Context(), c.mover, "stall", `UPDATE orders SET total = 1 + sleep(600)`)
		})
		h.await("the migration", c.a.running("UPDATE orders"))
		require.NoError(h, c.a.store.Evict(h.Context(), migrate.ExclusiveWork))
		require.Error(h, <-stalled)
		for org := range 20 {
			c.do(fmt.Sprint(org), `UPDATE orders SET total = total + 5`)
		}
		assert.Equal(h, "5", c.a.value(`SELECT DISTINCT total FROM orders`))
	})
}

func TestAServerThatWouldAnswerOtherwiseIsRefused(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.create(notes).alone(notesByOrg)
		other := host{h.T, h.flavour, h.start(h, append(slices.Clone(volatile), "--default-time-zone=+09:00", "--transaction-isolation=READ-COMMITTED")...)}
		c.nodes["b"] = other.create()
		c.a.exec(`CREATE USER service; GRANT SELECT ON ` + c.a.name + `.* TO service`)
		err := c.prepare("b")
		require.ErrorIs(h, err, mysql.ErrSettings)
		for _, want := range []string{"time_zone", "isolation level", "account `service`"} {
			require.ErrorContains(h, err, want)
		}
		assert.Empty(h, c.nodes["b"].rows(`SHOW TABLES`))

		c.nodes["b"].exec(`SET GLOBAL time_zone = 'SYSTEM'; SET GLOBAL TRANSACTION ISOLATION LEVEL REPEATABLE READ; CREATE USER service`)
		c.growTo("a", "b")
		assert.Empty(h, must(c.mover.Status(h.Context())).Problems)
		c.nodes["b"].exec(`SET GLOBAL sql_mode = ''`)
		assert.Contains(h, details(must(c.mover.Status(h.Context())).Problems), "sql_mode")
		require.ErrorContains(h, c.moveTo("b"), "sql_mode")
	})
}

func TestNamesInAnyCaseReachTheSameTable(t *testing.T) {
	t.Parallel()
	h := host{t, flavours[0], testserver.MariaDB(t, append(slices.Clone(volatile), "--lower-case-table-names=1")...)}
	c := h.shop()
	require.NoError(h, mysql.WriteReference(h.Context(), c.mover, "plan", `INSERT INTO Plans (name) VALUES (uuid())`))
	assert.Equal(h, c.a.contents("plans"), c.b.contents("plans"))
	db := c.open("", mysql.DBConfig{})
	assert.Equal(h, "1", c.answer(db, 1, `SELECT count(*) FROM Orders`))
	require.NoError(h, c.moveTo("b"))
	assert.Equal(h, []int{20}, must(migrate.Scatter(h.Context(), must(shardsql.Client(db)), func(ctx context.Context, tx *sql.Tx, _ []int) (n int, err error) {
		return n, tx.QueryRowContext(ctx, `SELECT count(*) FROM ORDERS`).Scan(&n)
	})))
}
