package catalog

import (
	"context"
	_ "embed"
	"fmt"
	"math"
	"math/bits"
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
	Name                      string // quoted by the server
	Step, Min, Max            int64
	Cycles                    bool
	Readable, Writable, Owned bool
	Fills                     []ColumnRef // the columns that own it, or whose default calls it

	Last   int64 // known if it is readable
	Called bool  // last has been given out
}

// A ColumnRef is a column that a sequence fills.
type ColumnRef struct {
	Table    uint32
	Column   string
	Computed bool // its default makes something else of the value
	Lossy    bool // and may make one thing of two values
}

// ReadSequences takes the same few queries for any number of sequences.
func ReadSequences(ctx context.Context, tx pgx.Tx) ([]*Sequence, error) {
	sequences, err := pgdb.ReadQualified[*Sequence](ctx, tx, withUserSchemas(sequencesSQL))
	if err != nil {
		return nil, err
	}
	var reads []string
	for i, c := range sequences {
		if c.Readable {
			reads = append(reads, fmt.Sprintf(`SELECT %d, last_value, is_called FROM %s`, i, c.Name))
		}
	}
	if len(reads) == 0 {
		return sequences, nil
	}
	var i int
	var last int64
	var called bool
	rows, _ := tx.Query(ctx, strings.Join(reads, ` UNION ALL `), pgx.QueryExecModeExec)
	_, err = pgx.ForEachRow(rows, []any{&i, &last, &called}, func() error {
		sequences[i].Last, sequences[i].Called = last, called
		return nil
	})
	return sequences, err
}

// IDColumns returns the columns that a sequence fills in sharded tables. It leaves out those that
// are declared distinct, and key columns: a key has one owner, which refuses it a second time.
func (d *Schema) IDColumns(c *Sequence) []ColumnRef {
	return slices.DeleteFunc(slices.Clone(c.Fills), func(p ColumnRef) bool {
		r := d.ByOID[p.Table]
		return r == nil || !r.Carried() || r.Key == p.Column || slices.Contains(r.Distinct, p.Column)
	})
}

// wantsDistinct reports whether each node needs values of its own from a sequence. One that
// fills no column may be called by anything, and one that cycles is not meant to be unique.
func (d *Schema) wantsDistinct(c *Sequence) bool {
	return !c.Cycles && (len(c.Fills) == 0 || len(d.IDColumns(c)) > 0)
}

// MakesIDs reports whether the library is to give each node values of its own from a sequence.
func (d *Schema) MakesIDs(c *Sequence) bool { return c.Step > 0 && d.wantsDistinct(c) }

// A Series is a node's share of every sequence: the values that leave a remainder when divided by the step.
type Series struct{ Remainder, Step int64 }

// NewSeries returns one of so many. Its step is a power of two, so that when that
// grows, a node keeps a part of its old series and needs no word with the others.
func NewSeries(remainder, count int) Series {
	return Series{int64(remainder), 1 << bits.Len(uint(max(count, 1)-1))}
}

// In reports whether the sequence gives out only values of the series.
func (c *Sequence) In(s Series) bool { return c.Step%s.Step == 0 && c.Last%s.Step == s.Remainder }

// Apart reports whether the sequence is in the series as it was under some smaller step.
func (c *Sequence) Apart(s Series) bool {
	return c.Step > 1 && bits.OnesCount64(uint64(c.Step)) == 1 && c.Last%c.Step == s.Remainder
}

// WillGive returns the SQL condition that the sequence has yet to give out a value.
func (c *Sequence) WillGive(value string) string {
	beyond := fmt.Sprintf(`%[1]s > %[2]d AND %[1]s <= %[3]d`, value, c.Last, c.Max)
	if c.Step < 0 {
		beyond = fmt.Sprintf(`%[1]s < %[2]d AND %[1]s >= %[3]d`, value, c.Last, c.Min)
	}
	return fmt.Sprintf(`(%[1]s = %[2]d AND %[3]t OR %[4]s AND mod(%[1]s::numeric - (%[2]d), %[5]d) = 0)`, value, c.Last, !c.Called, beyond, c.Step)
}

// Meets reports whether two ascending sequences will give out a common value.
func (c *Sequence) Meets(other *Sequence) bool {
	common, rest := c.Step, other.Step
	for rest > 0 {
		common, rest = rest, common%rest
	}
	return c.Readable && other.Readable && other.Step > 0 && (c.Last-other.Last)%common == 0 && c.Last < other.Max && other.Last < c.Max
}

// Integer reports whether the column is of an integer type.
func (a Column) Integer() bool { return largest[a.Base] > 0 }

var largest = map[string]int64{"int2": math.MaxInt16, "int4": math.MaxInt32, "int8": math.MaxInt64}

// Shortage returns what keeps a sequence from being shared out among more nodes, if anything does: each
// doubling of the nodes may double the rate at which it is used up. For one that is shared out
// already, it is a warning that it is running out.
func (d *Schema) Shortage(c *Sequence, growing bool) (p migrate.Problem, short bool) {
	if c.Step < 0 && d.wantsDistinct(c) {
		return sqlschema.Problem(migrate.KindUnmovable, fmt.Sprintf("sequence %s counts down, so nothing keeps its values apart across nodes", c.Name),
			"have it count up, or give each node values of its own and declare its column distinct").With(migrate.RemedyDistinct), growing
	}
	for _, ref := range d.holders(c) {
		r, limit := d.ByOID[ref.Table], largest[d.Column(ref).Base]
		if c.Unbounded() && (limit == 0 || ref.Computed || c.Max < limit) {
			limit = c.Max
		} else if limit == 0 || ref.Computed {
			continue
		}
		const cure = "make it and the columns that refer to it bigint, and its sequence too, in a migration at a quiet time, since that rewrites the table"
		column := fmt.Sprintf("column %s of table %s", pgdb.Quote(ref.Column), r)
		switch {
		case !d.MakesIDs(c):
		case growing && (limit == math.MaxInt16 || c.Last > limit/2):
			return sqlschema.Problem(migrate.KindUnmovable,
				fmt.Sprintf("%s is too narrow for more nodes to share its IDs: they have reached %d of %d", column, c.Last, limit), cure), true
		case c.Last > limit/4*3:
			p = sqlschema.Problem(migrate.KindOversized, fmt.Sprintf("%s is running out of IDs: they have reached %d of %d", column, c.Last, limit), cure)
			p.Warning = true
			return p, true
		}
	}
	return p, false
}

// holders returns the columns that a sequence fills, and those that refer to them.
func (d *Schema) holders(c *Sequence) []ColumnRef {
	ids := d.IDColumns(c)
	holders := slices.Clone(ids)
	for _, id := range ids {
		for _, r := range d.Relations {
			for _, f := range r.ForeignKeys {
				if i := slices.Index(f.ParentColumns, id.Column); f.Parent == id.Table && i >= 0 {
					holders = append(holders, ColumnRef{Table: r.OID, Column: f.Columns[i], Computed: id.Computed})
				}
			}
		}
	}
	return holders
}

// Unbounded reports whether the sequence goes as far as its type, and so has no range that someone has given it.
func (c *Sequence) Unbounded() bool {
	return slices.Contains([]int64{math.MaxInt16, math.MaxInt32, math.MaxInt64}, c.Max)
}
