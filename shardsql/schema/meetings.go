package schema

import (
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/sharding/sharding/migrate"
)

// Meetings looks for unique values that two sources would both bring here, in a
// bounded number of rows. read is to yield the index's columns in up to limit of a
// source's leaving rows: as a text that is equal if they are, and as one for people.
func (d Database) Meetings(arriving []migrate.Departure,
	read func(from migrate.Departure, t Table, index Index, limit int, yield func(identity, shown string)) error,
) (problems []migrate.Problem, err error) {
	if !slices.ContainsFunc(arriving, func(from migrate.Departure) bool { return from.Node != arriving[0].Node }) {
		return nil, nil
	}
	// A plan with many sources has as many targets, each of which reads them all.
	limit := max(1<<21/len(arriving)/len(arriving), 1000)
	tables, seed := d.byName(), maphash.MakeSeed()
	for _, t := range d.Tables {
		for _, index := range t.Unique {
			if t.Kind != Sharded || slices.ContainsFunc(index.Columns, func(name string) bool { return name == "" || t.followsKey(name, tables) }) {
				continue
			}
			problem := migrate.Problem{Kind: migrate.KindCollision, Warning: true}
			bringers := map[uint64]int{}
			for n := 0; n < len(arriving) && problem.Warning; n++ {
				from, rows := arriving[n], 0
				err := read(from, t, index, limit, func(identity, shown string) {
					rows++
					hash := maphash.String(seed, identity)
					if other, met := bringers[hash]; !met {
						bringers[hash] = n
					} else if arriving[other].Node != from.Node && problem.Warning {
						problem.Warning, problem.Cure = false, fmt.Sprintf("change one of them, or add %s to the index", d.Quote(t.Key))
						problem.Detail = fmt.Sprintf("rows of %s that are to come from nodes %q and %q both have %s in unique index %s",
							t.Quoted, arriving[other].Node, from.Node, shown, index.Name)
					}
				})
				if err != nil {
					return nil, fmt.Errorf("reading node %q: %w", from.Node, err)
				}
				if rows >= limit && problem.Warning {
					problem.Detail = fmt.Sprintf("only %d rows of %s from each source were compared in unique index %s", limit, t.Quoted, index.Name)
					problem.Cure = "a move that meets a value twice will abort"
				}
			}
			if problem.Detail != "" {
				problems = append(problems, problem)
			}
		}
	}
	return d.own(problems), nil
}
