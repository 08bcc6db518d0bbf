package inspect

import (
	"context"
	"fmt"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/migrate"
)

// Fences implements [sqladmin.Snapshot].
func (s *Snapshot) Fences(context.Context) (map[int]migrate.State, error) {
	fences := map[int]migrate.State{}
	var slot int
	var state migrate.State
	err := s.Each("SELECT slot, state FROM sharding_fences WHERE state > 0", []any{&slot, &state}, func() { fences[slot] = state })
	if mydb.HasNumber(err, mydb.UnknownTable) {
		err = nil
	}
	return fences, err
}

// Filled implements [sqladmin.Snapshot].
func (s *Snapshot) Filled(_ context.Context, tables []string) (filled []string, _ error) {
	for _, name := range tables {
		if found, err := s.Exists(name); err != nil {
			return nil, err
		} else if found {
			filled = append(filled, name)
		}
	}
	return filled, nil
}

// CountKeys implements [sqladmin.Snapshot].
func (s *Snapshot) CountKeys(_ context.Context, yield func(sqladmin.KeyCount)) error {
	for _, t := range s.readable() {
		if err := CountKeys(s.Session, t, s.catalog.KeyForms(), "true", yield); err != nil {
			return err
		}
	}
	return nil
}

// CountKeys counts those of a table's rows that meet a condition. forms are those of all the tables.
func CountKeys(c *mydb.Session, t *catalog.Table, forms catalog.KeyForms, condition string, yield func(sqladmin.KeyCount)) error {
	slot := mydb.SlotColumn
	if t.Column(slot) == nil {
		slot = "NULL"
	}
	rows := sqladmin.KeyCount{Table: t.String()}
	query := fmt.Sprintf("SELECT %s, %s, count(*) FROM %s WHERE %s GROUP BY 1, 2", slot, t.Key(""), t, condition)
	return c.Each(query, []any{&rows.Slot, &rows.Key, &rows.Rows}, func() {
		rows.Misspelt = Misspelling(t, forms, rows.Key.String)
		yield(rows)
	})
}

// Misspelling returns why no call could use a key of the table's, or "".
func Misspelling(t *catalog.Table, forms catalog.KeyForms, key string) string {
	if _, ok := t.Form.Value(key); !ok {
		return "is not " + t.Form.Rule()
	}
	if forms.Check(key) != nil {
		return "another table's key column would take for a different one"
	}
	return ""
}
