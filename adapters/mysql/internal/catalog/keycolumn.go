package catalog

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A KeyColumn is all that it takes to list and select a table's keys, also through a view.
type KeyColumn struct {
	From, Name string  // From is the table, with any hint
	Form       KeyForm // empty for a global table
	Indexed    bool
}

// KeyColumn returns that of a table that moves. It names the index, so that a statement's
// time and locks do not depend on statistics, which are stale after a bulk copy or purge.
func (t *Table) KeyColumn() KeyColumn {
	k := KeyColumn{From: t.String(), Name: t.KeyName, Form: t.Form, Indexed: t.KeyIndex() != ""}
	if k.Indexed {
		k.From += " FORCE INDEX (" + mydb.Quote(t.KeyIndex()) + ")"
	}
	return k
}

// Among returns the condition that a row has one of the keys.
func (k KeyColumn) Among(keys []string) string {
	if k.Form == "" {
		return fmt.Sprint(slices.Contains(keys, migrate.GlobalKey))
	}
	var list []string
	for _, key := range keys {
		if value, ok := k.Form.Value(key); ok {
			list = append(list, value)
		}
	}
	if len(list) == 0 {
		return "false"
	}
	return mydb.Quote(k.Name) + " IN (" + strings.Join(list, ",") + ")"
}

// Pages yields the distinct keys in the column's order. list runs a query for one
// column, and nothing is held between its calls. Without an index each page reads the
// whole table, so they are large. A key that no call could use is an error.
func (k KeyColumn) Pages(list func(query string) ([]string, error)) iter.Seq2[[]string, error] {
	if k.Form == "" {
		return func(yield func([]string, error) bool) {
			yield(list("SELECT " + mydb.HexLiteral(migrate.GlobalKey) + " FROM " + k.From + " LIMIT 1"))
		}
	}
	column, size := mydb.Quote(k.Name), 100_000
	if k.Indexed {
		size = 4 * mydb.PageSize
	}
	return func(yield func([]string, error) bool) {
		for after := " IS NOT NULL"; ; {
			page, err := list(fmt.Sprintf("SELECT %s FROM (SELECT %s FROM %s WHERE %[2]s%[4]s GROUP BY %[2]s ORDER BY %[2]s LIMIT %[5]d) page ORDER BY page.%[2]s",
				k.Form.Expression(column), column, k.From, after, size))
			if i := slices.IndexFunc(page, func(key string) bool { return !k.Form.Takes(key) }); i >= 0 {
				table, _, _ := strings.Cut(k.From, " FORCE INDEX")
				page, err = nil, fmt.Errorf("%w: table %s has rows whose key %q is not %s; correct the key", sqlschema.ErrSchema, table, page[i], k.Form.Rule())
			}
			if err == nil && len(page) == 0 {
				return
			}
			var last string
			if err == nil {
				last, _ = k.Form.Value(page[len(page)-1])
			}
			if !yield(page, err) || len(page) < size {
				return
			}
			after = " > " + last
		}
	}
}
