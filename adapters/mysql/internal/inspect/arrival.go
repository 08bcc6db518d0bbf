package inspect

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// An arrival is what one target would make of the rows that leave for it. A plan may
// have a thousand, so each is asked a single question.
type arrival struct {
	*inspection
	migrate.Departure
	target *mydb.DB
	// Only the first target's definitions are looked into, for the sake of an
	// exact message. Findings.Shared shows whether the others' are the same.
	first bool
}

// An idSource is what keeps a node's generated IDs from another's.
type idSource struct {
	series       sql.Null[int] // once the counters are in its blocks
	step, offset int           // the server's own, with which an operator may have done so instead
	sequences    []int64       // the remainder of each one's values
	packet       int64
}

func readIDSource(ctx context.Context, db mydb.Querier, found *catalog.Catalog) (s idSource, err error) {
	query := "SELECT if(id_raised, id_series, NULL), @@auto_increment_increment, @@auto_increment_offset, @@max_allowed_packet"
	dest := []any{&s.series, &s.step, &s.offset, &s.packet}
	s.sequences = make([]int64, len(found.Sequences))
	for i, name := range found.Sequences {
		query, dest = query+", (SELECT if(increment = 0, @@auto_increment_offset, start_value % increment) FROM "+mydb.Quote(name)+")", append(dest, &s.sequences[i])
	}
	return s, db.QueryRowContext(ctx, query+" FROM sharding_store").Scan(dest...)
}

func (s idSource) apartFrom(other idSource) bool {
	if s.series.Valid || other.series.Valid {
		return s.series.Valid && other.series.Valid && s.series != other.series
	}
	return s.step == other.step && s.offset%s.step != other.offset%s.step
}

func (a arrival) check(largest map[*catalog.Table]int64, own idSource) error {
	if a.first {
		if found, err := catalog.ReadDB(a.Ctx, a.target); err == nil { // or its own inspection says why not
			if detail := catalog.Differences(a.catalog.Shapes(), found.Shapes()); detail != "" {
				a.add(catalog.SchemaProblem(fmt.Sprintf("for node %q, %s", a.Node, detail), catalog.DefineAlike, ""))
			}
		}
	}
	tables := a.readable()
	if len(own.sequences) == 0 && !slices.ContainsFunc(tables, func(t *catalog.Table) bool { return t.NeedsOwnIDs() || largest[t] >= 1<<20 }) {
		return nil
	}
	other, err := readIDSource(a.Ctx, a.target.Pool, a.catalog)
	if err != nil {
		return err
	}
	collide := func(where string) {
		a.add(sqlschema.RepeatedIDs("this node and %q will give out the same values %s", a.Node, where))
	}
	for _, t := range tables {
		if largest[t] > other.packet {
			a.add(migrate.Problem{Kind: migrate.KindOversized, Err: sqlschema.ErrSchema, Cure: "raise max_allowed_packet on its server",
				Detail: fmt.Sprintf("table %s has a value of %d bytes, which is more than node %q takes", t, largest[t], a.Node)})
		}
		if t.NeedsOwnIDs() && !own.apartFrom(other) {
			collide(fmt.Sprintf("in column %s of %s", mydb.Quote(t.ID().Name), t))
		}
	}
	for i, name := range a.catalog.Sequences {
		if own.sequences[i] == other.sequences[i] {
			collide("from sequence " + mydb.Quote(name))
		}
	}
	return nil
}
