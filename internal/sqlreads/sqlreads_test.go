package sqlreads

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sharding/sharding/internal/sqlschema"
)

func code(sql string) Code {
	return regexp.MustCompile(`\w+|\S`).FindAllString(strings.ToLower(sql), -1)
}

func TestOnlyAReadThatComparesItsKeyIsKeyed(t *testing.T) {
	refers := func(parent string, columns, parentColumns []string) []sqlschema.ForeignKey {
		return []sqlschema.ForeignKey{{ParentName: parent, Columns: columns, ParentColumns: parentColumns}}
	}
	schema := NewSchema(sqlschema.Database{Tables: []sqlschema.Table{
		{Name: "plans", Quoted: "plans", Kind: sqlschema.Reference},
		{Name: "orgs", Quoted: "orgs", Key: "id", ForeignKeys: refers("plans", []string{"plan"}, []string{"id"})},
		{Name: "Orders", Quoted: "orders", Key: "Org"},
		{Name: "items", Quoted: "items", Key: "org", ForeignKeys: refers("orders", []string{"order_id"}, []string{"ID"})},
		{Name: "notes", Quoted: "notes", Key: "org", ForeignKeys: refers("items", []string{"order_id", "line"}, []string{"order_id", "line"})},
	}})
	for sql, want := range map[string]string{
		`SELECT count(*) FROM orders WHERE org = NEW.org`:                                                      "",
		`SELECT 1 FROM ONLY shop.orders AS o WHERE (NEW.org = o.org)`:                                          "",
		`SELECT 1 FROM orders WHERE shop.orders.org = wanted FOR UPDATE`:                                       "",
		`SELECT 1 FROM items i JOIN orders o ON i.org = o.org JOIN orgs g ON g.id = o.org WHERE g.id = OLD.id`: "",
		`SELECT 1 FROM orders o JOIN items USING (org, id) WHERE o.org = NEW.org`:                              "",
		`UPDATE orders o SET n = (SELECT count(*) FROM items WHERE items.org = o.org) WHERE id = 1`:            "",
		`DELETE FROM orders WHERE id = OLD.id; INSERT INTO items (org, orders) VALUES (NEW.org, 1)`:            "",
		`IF NEW.orders IS DISTINCT FROM OLD.orders THEN`:                                                       "",
		`SELECT 1 FROM plans WHERE f(a, orders) ORDER BY id, items`:                                            "",
		`SELECT p.org FROM orders p WHERE NEW.order_id = p.id`:                                                 "",
		`SELECT sum(n) FROM items WHERE order_id = OLD.order_id`:                                               "",
		`SELECT 1 FROM orders o JOIN items i ON i.order_id = o.id WHERE o.id = NEW.order_id`:                   "",
		`SELECT 1 FROM notes WHERE order_id = NEW.order_id AND line = NEW.line`:                                "",

		`SELECT 1 FROM notes WHERE line = NEW.line`:                                         "notes",
		`SELECT 1 FROM orgs WHERE plan = NEW.plan`:                                          "orgs",
		`SELECT 1 FROM orders WHERE id = NEW.n`:                                             "orders",
		`SELECT 1 FROM orders o JOIN items i ON i.order_id = o.id`:                          "orders items",
		`INSERT INTO items (org, n) SELECT NEW.org, count(*) FROM orders`:                   "orders",
		`SELECT org = NEW.org FROM orders`:                                                  "orders",
		`SELECT 1 FROM orders; UPDATE items SET n = 1 WHERE org = NEW.org`:                  "orders",
		`UPDATE items SET n = (SELECT max(n) FROM orders) WHERE org = NEW.org`:              "orders",
		`SELECT 1 FROM orders WHERE org = NEW.org UNION SELECT 1 FROM items`:                "items",
		`SELECT 1 FROM orders WHERE id IN (SELECT id FROM items WHERE org = NEW.org)`:       "orders",
		`SELECT 1 FROM orders o, items i WHERE o.org = NEW.org`:                             "items",
		`SELECT 1 FROM (orders o JOIN items i ON (i.org = o.org))`:                          "orders items",
		`SELECT 1 FROM orders JOIN items USING (org)`:                                       "orders items",
		`SELECT 1 FROM plans p JOIN orders ON org = p.id`:                                   "orders",
		`SELECT 1 FROM orders WHERE org = 1 OR NEW.org >= org OR org = org`:                 "orders",
		`UPDATE items, orders SET n = 1`:                                                    "orders",
		`DELETE FROM items USING orders WHERE items.org = OLD.org`:                          "orders",
		`FOR r IN SELECT * FROM orders LOOP IF org = NEW.org THEN RETURN; END IF; END LOOP`: "orders",
		`)) FROM orders WHERE org =`:                                                        "orders",
	} {
		var unkeyed []string
		for _, read := range schema.Reads(code(sql)) {
			if schema.keys[read.Table] != "" && !read.Keyed {
				unkeyed = append(unkeyed, read.Table)
			}
		}
		assert.Equal(t, want, strings.Join(unkeyed, " "), sql)
	}
}

func TestReachFollowsProgramsOnce(t *testing.T) {
	programs := map[string][]Code{"f": {code("g()"), code("1")}, "g": {code("f()")}, "unused": {code("2")}}
	assert.Equal(t, []Code{code("f(f())"), code("g()"), code("1"), code("f()")}, code("f(f())").Reach(programs))
}
