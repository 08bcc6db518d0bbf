package sqlsuite

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/keys"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

func TestAMisspeltKeyIsAnError(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop("")
		for _, key := range []string{"007", "+7", " 7", "7.0"} {
			for _, statement := range []string{`SELECT note FROM events WHERE org = 7`, `UPDATE events SET hits = 1 WHERE org = 7`, `INSERT INTO events (org) VALUES (7)`} {
				c.refuse(sharding.ErrInvalidKey, key, statement)
				c.refuse(migrate.ErrWrongSlot, key, statement)
			}
		}
		c.expect("1 0", "7", `SELECT count(*), sum(hits) FROM events WHERE org = 7`)
	})
}

func TestRangesOfKeysSplitAndMerge(t *testing.T) {
	onBoth(t, func(h host) {
		d := h.create(`CREATE TABLE readings (n bigint PRIMARY KEY); INSERT INTO readings VALUES (-9223372036854775807), (-1), (9), (10), (100)`)
		c := h.join(d.declare(shardsql.Table{Name: "readings", Key: "n", Ordered: true}))
		whole := must(sharding.NewKeyRange(c.members("a"), nil))
		c.init(whole).adopt()
		c.become(must(sharding.NewKeyRange(c.members("a", "b"), []string{keys.IntText(10)})))
		assert.Equal(h, "10, 100", c.on("b").value(`SELECT n FROM readings ORDER BY n`))
		c.expect("-1", keys.IntText(-1), `SELECT n FROM readings WHERE n = -1`)
		c.refuse(sharding.ErrInvalidKey, "9", `SELECT n FROM readings WHERE n = 9`)

		c.become(whole)
		c.assertSound()
		assert.Equal(h, "5", d.value(`SELECT count(*) FROM readings`))
	})
}

func TestAnyTextIsAKey(t *testing.T) {
	onAll(t, func(h host) {
		c := h.create(`CREATE TABLE shops (name {name} PRIMARY KEY, n int)`).found(shardsql.Table{Name: "shops", Key: "name"}).adopt()
		names := []string{"7", "shop {7}", "{7}", "a", "A", "é", "😀", "it's", `back\slash`, `"`, "%", "_", "a,b", "{}", "NULL", "tab\t.", "$1", "?", " a"}
		db := c.open("")
		for _, name := range names {
			require.NoError(h, second(db.ExecContext(shardsql.WithKey(h.Context(), name), h.dialect.Replace(`INSERT INTO shops VALUES ({?}, 0)`), name)), name)
		}
		c.midCopy(func() { c.spread("a", "b") }, func() {
			c.expectAcross(names, `SELECT name FROM shops`)
			for _, name := range names {
				assert.Equal(h, "1", c.do(name, `UPDATE shops SET n = n + 1`), name)
			}
		})
		for _, name := range names {
			c.expect(name+" 1", name, `SELECT * FROM shops`)
		}
		c.assertSound()
	})
}

func TestAHashTagSharesRowsOnlyWhereThatIsDeclared(t *testing.T) {
	onBoth(t, func(h host) {
		const rows = ` (name {name} PRIMARY KEY, id int)`
		d := h.create(`CREATE TABLE shops`+rows, `CREATE TABLE tagged`+rows,
			`INSERT INTO shops VALUES ('7', 1), ('shop {7}', 2), ('8', 3); INSERT INTO tagged SELECT * FROM shops`)
		c := h.join(d.declare(shardsql.Table{Name: "shops", Key: "name"}, shardsql.Table{Name: "tagged", Key: "name", HashTags: true}))
		c.init(must(sharding.NewSlots(c.members("a"), sharding.WithSlotCount(16), sharding.WithHashTags()))).adopt()
		c.expect("0", "shop {7}", `DELETE FROM shops WHERE id = 1`)
		c.refuse(migrate.ErrWrongSlot, "shop {7}", `INSERT INTO shops VALUES ('{7}:new', 4)`)

		c.midCopy(func() { c.spread("b") }, func() {
			c.do("shop {7}", `INSERT INTO tagged VALUES ('{7}:new', 4)`, `UPDATE tagged SET id = id + 10`)
		})
		c.expect("11, 12, 14", "7", `SELECT id FROM tagged ORDER BY id`)
		c.expect("1", "7", `SELECT id FROM shops`)
		c.refuse(migrate.ErrWrongSlot, "7", `INSERT INTO tagged VALUES ('{8}:new', 5)`)
	})
}

func TestALookupTableByNameWorksBesideIntegerKeys(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop(`CREATE TABLE logins (name {name} PRIMARY KEY, owner bigint)`, shardsql.Table{Name: "logins", Key: "name"})
		for _, name := range []string{"007", "ann", "7"} {
			c.do(name, `INSERT INTO logins VALUES ('`+name+`', 7)`)
		}
		c.spread("b")
		for _, name := range []string{"007", "ann", "7"} {
			c.expect(name+" free", name, `SELECT logins.name, plans.name FROM logins, plans`)
		}
		c.refuse(sharding.ErrInvalidKey, "007", `SELECT count(*) FROM events`)
		for _, r := range c.routes() { // no integer is a spelling of a name, so finding none is right too
			if found, err := c.call(r, "ann", `SELECT id FROM events`); assert.Empty(h, found, r.name) && err != nil {
				assert.ErrorIs(h, err, sharding.ErrInvalidKey, r.name)
			}
		}
	})
}

// A column that ignores case takes Acme and ACME for one key, and a layout does not.
func TestAKeyThatItsColumnFoldsFindsItsRowOrIsRefused(t *testing.T) {
	onAll(t, func(h host) {
		types := map[string]string{"varchar(40)": `DO 1`}
		if h.isPostgres() {
			types = map[string]string{
				"citext":               `CREATE EXTENSION citext`,
				"text COLLATE folding": `CREATE COLLATION folding (provider = icu, locale = 'und-u-ks-level2', deterministic = false)`,
			}
		}
		for folding, preamble := range types {
			d := h.create(preamble, `CREATE TABLE exact (name {name} PRIMARY KEY); CREATE TABLE shops (name `+folding+` PRIMARY KEY); INSERT INTO shops VALUES ('acme')`)
			tables := []shardsql.Table{{Name: "exact", Key: "name"}, {Name: "shops", Key: "name"}}
			if err := h.setup(h.Context(), d.url(), tables...); err != nil {
				assert.ErrorIs(h, err, h.errSchema)
				continue
			}
			c := d.found(tables...).adopt().spread("a", "b")
			c.expect("acme", "acme", `SELECT name FROM shops WHERE name = 'acme'`)
			for _, key := range []string{"Acme", "ACME", "aCme", "acmE"} {
				for _, r := range c.routes() {
					if found, err := c.call(r, key, `SELECT name FROM shops WHERE name = '`+key+`'`); err != nil {
						assert.ErrorIs(h, err, sharding.ErrInvalidKey, "%s, %s", folding, r.name)
					} else {
						assert.Equal(h, "acme", found, "%s, %s, key %s", folding, r.name, key)
					}
				}
			}
		}
	})
}
