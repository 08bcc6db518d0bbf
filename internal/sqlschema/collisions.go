package sqlschema

import (
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/sharding/sharding/migrate"
)

// Collisions looks for unique values that two nodes' rows would both have here, in a
// bounded number of rows. read is to yield the index's columns in up to limit of the
// rows of a node's slots: as a text that is equal if they are, and as one for people.
// A departure with no Node stands for the rows that stay.
func (d Database) Collisions(arriving []migrate.Departure,
	read func(from migrate.Departure, t Table, index Index, limit int, yield func(identity, shown string)) error,
) (problems []migrate.Problem, err error) {
	if !slices.ContainsFunc(arriving, func(from migrate.Departure) bool { return from.Node != arriving[0].Node }) {
		return nil, nil
	}
	// A plan with many sources has as many targets, each of which reads them all.
	limit := max(1<<21/len(arriving)/len(arriving), 1000)
	tables := d.byName()
	for _, t := range d.Tables {
		for _, index := range t.Unique {
			if t.Kind != Sharded || slices.ContainsFunc(index.Columns, func(name string) bool { return name == "" || t.followsKey(name, tables) }) {
				continue
			}
			clash, whole, err := meet(arriving, limit, func(from migrate.Departure, yield func(identity, shown string)) error {
				return read(from, t, index, limit, yield)
			})
			switch where := fmt.Sprintf("in unique index %s of %s", index.Name, t.Quoted); {
			case err != nil:
				return nil, err
			case clash != "":
				problems = append(problems, migrate.Problem{Kind: migrate.KindCollision, Remedy: migrate.RemedyDeduplicate, Detail: clash + " " + where,
					Cure: fmt.Sprintf("change one of them, or add %s to the index", d.Quote(t.Key))})
			case !whole:
				problems = append(problems, migrate.Problem{Kind: migrate.KindCollision, Remedy: migrate.RemedyDeduplicate, Warning: true,
					Detail: fmt.Sprintf("only %d rows from each node were compared %s", limit, where), Cure: "a move that meets a value twice will abort"})
			}
		}
	}
	return d.own(problems), nil
}

// meet describes the first value that two nodes have, and reports whether it read all their rows.
func meet(arriving []migrate.Departure, limit int, read func(migrate.Departure, func(identity, shown string)) error) (clash string, whole bool, err error) {
	name := func(d migrate.Departure) string {
		if d.Node == "" {
			return "this node"
		}
		return fmt.Sprintf("node %q", d.Node)
	}
	seed, bringers := maphash.MakeSeed(), map[uint64]int{}
	whole = true
	for n, from := range arriving {
		rows := 0
		err := read(from, func(identity, shown string) {
			rows++
			hash := maphash.String(seed, identity)
			if other, met := bringers[hash]; !met {
				bringers[hash] = n
			} else if arriving[other].Node != from.Node && clash == "" {
				clash = fmt.Sprintf("rows of %s and %s that are to meet here both have %s", name(arriving[other]), name(from), shown)
			}
		})
		if err != nil {
			return "", false, fmt.Errorf("reading %s: %w", name(from), err)
		}
		if whole = whole && rows < limit; clash != "" {
			break
		}
	}
	return clash, whole, nil
}
