package postgres

import (
	"context"
	_ "embed"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

//go:embed sequences.sql
var sequencesSQL string

// A counter is one of the user's sequences.
type counter struct {
	Name               string // quoted by the server
	Step, Min, Max     int64
	Cycles             bool
	Readable, Writable bool
	Fills              []place // the columns that own it, or whose default calls it

	last   int64 // known if it is readable
	called bool  // last has been given out
}

// A place is a column of a table.
type place struct {
	Table  uint32
	Column string
}

// readCounters takes the same few queries for any number of sequences.
func readCounters(ctx context.Context, tx pgx.Tx) ([]*counter, error) {
	counters, err := readQualified[*counter](ctx, tx, sequencesSQL)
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
		counters[i].last, counters[i].called = last, called
		return nil
	})
	return counters, err
}

// ids returns the columns that a counter fills in sharded tables. It leaves out
// key columns: a key has one owner, which refuses it a second time.
func (d *description) ids(c *counter) []place {
	return slices.DeleteFunc(slices.Clone(c.Fills), func(p place) bool {
		r := d.byOID[p.Table]
		return r == nil || r.kind != Sharded || r.key == p.Column
	})
}

// makesIDs reports whether each node needs values of its own from a counter.
// One that cycles is not meant to be unique.
func (d *description) makesIDs(c *counter) bool { return c.Step > 0 && !c.Cycles && len(d.ids(c)) > 0 }

func (c *counter) interleaved(remainder int64) bool {
	return c.Step == idStep && c.Max == math.MaxInt64 && c.last%idStep == remainder
}

// willGive returns the SQL condition that the counter has yet to give out a value.
func (c *counter) willGive(value string) string {
	beyond := fmt.Sprintf(`%[1]s > %[2]d AND %[1]s <= %[3]d`, value, c.last, c.Max)
	if c.Step < 0 {
		beyond = fmt.Sprintf(`%[1]s < %[2]d AND %[1]s >= %[3]d`, value, c.last, c.Min)
	}
	return fmt.Sprintf(`(%[1]s = %[2]d AND %[3]t OR %[4]s AND mod(%[1]s::numeric - (%[2]d), %[5]d) = 0)`, value, c.last, !c.called, beyond, c.Step)
}

// setCounters gives the sequences the values that they have elsewhere.
func setCounters(ctx context.Context, tx pgx.Tx, counters []*counter) error {
	var batch pgx.Batch
	for _, c := range counters {
		if !c.Readable {
			return fmt.Errorf("%w: the role needs GRANT SELECT ON SEQUENCE %s", ErrSettings, c.Name)
		}
		batch.Queue(`SELECT setval($1::text::regclass, $2::bigint, $3::boolean)`, c.Name, c.last, c.called)
	}
	return tx.SendBatch(ctx, &batch).Close()
}

func (a attribute) integer() bool { return a.narrow() || a.Base == "int8" }

func (a attribute) narrow() bool { return a.Base == "int2" || a.Base == "int4" }
