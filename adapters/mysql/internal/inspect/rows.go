package inspect

import (
	"context"
	"errors"
	"fmt"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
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
		if found, err := s.Session.Exists(name); err != nil {
			return nil, err
		} else if found {
			filled = append(filled, name)
		}
	}
	return filled, nil
}

// Exists implements [sqladmin.Snapshot].
func (s *Snapshot) Exists(_ context.Context, query string) (bool, error) {
	return s.Find(query+" LIMIT 1", new(int))
}

// CountKeys implements [sqladmin.Snapshot].
func (s *Snapshot) CountKeys(_ context.Context, yield func(sqladmin.KeyCount)) error {
	for _, t := range s.readable() {
		if err := CountKeys(s.Session, t, yield); err != nil {
			return err
		}
	}
	return nil
}

// CountKeys counts each key's rows in a table. It groups by the column itself, so that
// an index can serve, but that would take a misspelt key for the one that it resembles.
func CountKeys(c *mydb.Session, t *catalog.Table, yield func(sqladmin.KeyCount)) error {
	column := mydb.Quote(t.KeyName)
	query := fmt.Sprintf("SELECT %s, count(*) FROM %s", t.Key(""), t)
	queries := []string{query + " GROUP BY " + column}
	if t.Global() {
		queries = []string{query}
	} else if misspelt := t.Form.Misspelt(column); misspelt != "" {
		queries = []string{query + " WHERE (" + misspelt + ") IS NOT TRUE GROUP BY " + column, query + " WHERE " + misspelt + " GROUP BY 1"}
	}
	rows := sqladmin.KeyCount{Table: t.String(), Global: t.Global()}
	for _, query := range queries {
		err := c.Each(query, []any{&rows.Key, &rows.Rows}, func() {
			if rows.Misspelt = ""; t.Sharded() && !t.Form.Takes(rows.Key.String) {
				rows.Misspelt = "is not " + t.Form.Rule()
			}
			yield(rows)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// UniqueValues does the work of [sqladmin.Database]'s method.
func UniqueValues(c *mydb.Session, table, index string, scope migrate.Scope, limit int, yield func(identity, shown string)) error {
	found, err := catalog.Read(c)
	if err != nil || found.Quoted(table) == nil {
		return err
	}
	t := found.Quoted(table)
	unique := mydb.First(t.Indexes, func(i *catalog.Index) bool { return i.Name == index })
	if unique == nil || !t.Sharded() {
		return nil
	}
	list := func(separator string, text func(*catalog.Column) string) string {
		return mydb.JoinEach(unique.Columns, separator, func(name string) string { return text(t.Column(name)) })
	}
	query := fmt.Sprintf("SELECT concat_ws(',', %s), concat_ws(', ', %s) FROM ",
		list(", ", (*catalog.Column).Weight), list(", ", func(c *catalog.Column) string { return catalog.TextKey.Expression(mydb.Quote(c.Name)) }))
	set := list(" AND ", func(c *catalog.Column) string { return mydb.Quote(c.Name) + " IS NOT NULL" })
	var identity, shown string
	err = transfer.EachSelection(c, t, scope, func(rows transfer.Selection) error {
		if limit == 0 {
			return errEnough
		}
		return c.Each(fmt.Sprintf("%s%s AND %s LIMIT %d", query, rows.Of(t), set, limit), []any{&identity, &shown}, func() {
			limit--
			yield(identity, "("+shown+")")
		})
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return unlessForeign(err)
}

var errEnough = errors.New("enough rows have been read")
