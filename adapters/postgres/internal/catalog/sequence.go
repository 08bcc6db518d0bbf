package catalog

import (
	"context"
	_ "embed"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

//go:embed sequences.sql
var sequencesSQL string

// A Sequence is one of the user's sequences.
type Sequence struct {
	Name               string // quoted by the server
	Step, Min, Max     int64
	Cycles             bool
	Readable, Writable bool
	Fills              []ColumnRef // the columns that own it, or whose default calls it

	Last   int64 // known if it is readable
	Called bool  // last has been given out
}

// A ColumnRef is a column of a table.
type ColumnRef struct {
	Table  uint32
	Column string
}

// ReadSequences takes the same few queries for any number of sequences.
func ReadSequences(ctx context.Context, tx pgx.Tx) ([]*Sequence, error) {
	counters, err := pgdb.ReadQualified[*Sequence](ctx, tx, sequencesSQL)
	if err != nil {
		return nil, err
	}
	var reads []string
	for i, c := range counters {
		if c.Readable {
			reads = append(reads, fmt.Sprintf(`SELECT %d, last_value, is_called FROM %s`, i, c.Name))
		}
	}
	if len(reads) == 0 {
		return counters, nil
	}
	var i int
	var last int64
	var called bool
	rows, _ := tx.Query(ctx, strings.Join(reads, ` UNION ALL `), pgx.QueryExecModeExec)
	_, err = pgx.ForEachRow(rows, []any{&i, &last, &called}, func() error {
		counters[i].Last, counters[i].Called = last, called
		return nil
	})
	return counters, err
}

// IDColumns returns the columns that a counter fills in sharded tables. It leaves out
// key columns: a key has one owner, which refuses it a second time.
func (d *Schema) IDColumns(c *Sequence) []ColumnRef {
	return slices.DeleteFunc(slices.Clone(c.Fills), func(p ColumnRef) bool {
		r := d.ByOID[p.Table]
		return r == nil || r.Kind != sqlschema.Sharded || r.Key == p.Column
	})
}

// MakesIDs reports whether each node needs values of its own from a counter.
// One that cycles is not meant to be unique.
func (d *Schema) MakesIDs(c *Sequence) bool {
	return c.Step > 0 && !c.Cycles && len(d.IDColumns(c)) > 0
}

func (c *Sequence) Interleaved(remainder int64) bool {
	return c.Step == IDStep && c.Max == math.MaxInt64 && c.Last%IDStep == remainder
}

// WillGive returns the SQL condition that the counter has yet to give out a value.
func (c *Sequence) WillGive(value string) string {
	beyond := fmt.Sprintf(`%[1]s > %[2]d AND %[1]s <= %[3]d`, value, c.Last, c.Max)
	if c.Step < 0 {
		beyond = fmt.Sprintf(`%[1]s < %[2]d AND %[1]s >= %[3]d`, value, c.Last, c.Min)
	}
	return fmt.Sprintf(`(%[1]s = %[2]d AND %[3]t OR %[4]s AND mod(%[1]s::numeric - (%[2]d), %[5]d) = 0)`, value, c.Last, !c.Called, beyond, c.Step)
}

func (a Column) Integer() bool { return a.narrow() || a.Base == "int8" }

func (a Column) narrow() bool { return a.Base == "int2" || a.Base == "int4" }

// NarrowHolders returns the columns of each table that hold the counters' values in less than a bigint.
func (d *Schema) NarrowHolders(rules sqlschema.Database, counters []*Sequence) map[*Relation][]Column {
	var ids []sqlschema.Place
	for _, c := range counters {
		for _, p := range c.Fills {
			if r := d.ByOID[p.Table]; r != nil {
				ids = append(ids, sqlschema.Place{Table: r.String(), Column: p.Column})
			}
		}
	}
	narrow := map[*Relation][]Column{}
	for _, p := range rules.Holders(ids) {
		if r := d.ByName[p.Table]; r.Column(p.Column).narrow() {
			narrow[r] = append(narrow[r], r.Column(p.Column))
		}
	}
	return narrow
}

// Meets reports whether two ascending counters of one step will give out a common value.
func (c *Sequence) Meets(other *Sequence) bool {
	return c.Readable && other.Readable && c.Step == other.Step && c.Last%c.Step == other.Last%c.Step && c.Last < other.Max && other.Last < c.Max
}

// IDStep is the step of an interleaved sequence, and so the most nodes that can share one.
const IDStep = 1024

// NarrowProblem is that of a table whose columns hold IDs in less than a bigint.
func NarrowProblem(r *Relation, columns []Column) migrate.Problem {
	names := pgdb.Joined(columns, ", ", func(c Column) string { return pgdb.Quote(c.Name) })
	return sqlschema.Problem(migrate.KindCollision, fmt.Sprintf("IDs need bigint in %s to be spread over nodes, and %s will be rewritten for that", names, r),
		"give each node IDs of its own, at a quiet time").With(migrate.RemedyInterleaveIDs)
}
