package catalog

import (
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// IDStep is the distance between one node's IDs, and so the most nodes that can ever join.
const IDStep = 4096

// An IDSeries is the values that AUTO_INCREMENT gives out in a database's guarded calls.
type IDSeries struct{ Step, Offset int }

const IDSeriesColumns = "coalesce(id_step, @@auto_increment_increment), coalesce(id_offset, @@auto_increment_offset)"

func ReadIDSeries(c *mydb.Session) (series IDSeries, err error) {
	err = c.Scan("SELECT "+IDSeriesColumns+" FROM sharding_store", &series.Step, &series.Offset)
	return series, err
}

// A widening is the columns of each table that interleaved IDs would soon exhaust.
type widening struct {
	Tables  []*Table
	Columns map[*Table][]*Column
}

// Widening covers every table that a guarded call may insert into, since the step
// is a setting of the session.
func (c *Catalog) Widening() widening {
	w := widening{Columns: map[*Table][]*Column{}}
	if len(c.WithIDs()) == 0 {
		return w
	}
	var ids []sqlschema.Place
	byQuoted := map[string]*Table{}
	for _, t := range c.Tables {
		byQuoted[t.String()] = t
		id := mydb.First(t.Columns, func(c *Column) bool { return c.autoIncrement })
		if id != nil && t.Kind != sqlschema.Reference && id.Name != t.KeyName {
			ids = append(ids, sqlschema.Place{Table: t.String(), Column: id.Name})
		}
	}
	for _, p := range c.Generic().Holders(ids) {
		t := byQuoted[p.Table]
		if held := t.Column(p.Column); held.Integer() && held.DataType != "bigint" {
			w.Tables, w.Columns[t] = append(w.Tables, t), append(w.Columns[t], held)
		}
	}
	w.Tables = slices.Compact(w.Tables)
	return w
}

func (c *Catalog) NarrowIDs() (problems []migrate.Problem) {
	w := c.Widening()
	for _, t := range w.Tables {
		names := mydb.JoinEach(w.Columns[t], ", ", func(c *Column) string { return mydb.Quote(c.Name) })
		problems = append(problems, SchemaProblem(
			fmt.Sprintf("IDs that rise by %d need BIGINT in %s of %s, which will be rewritten for that", IDStep, names, t),
			"have the nodes take turns at IDs, at a quiet time", "").With(migrate.RemedyInterleaveIDs))
	}
	return problems
}

// Links returns the foreign keys that hold the columns' types.
func (w widening) Links() (keys []*ForeignKey) {
	widens := func(t *Table, names []string) bool {
		return slices.ContainsFunc(w.Columns[t], func(c *Column) bool { return slices.Contains(names, c.Name) })
	}
	for _, t := range w.Tables {
		for _, r := range slices.Concat(t.Parents, t.Children) {
			if (widens(r.Child, r.Columns) || widens(r.Parent, r.ParentColumns)) && !slices.Contains(keys, r) {
				keys = append(keys, r)
			}
		}
	}
	return keys
}
