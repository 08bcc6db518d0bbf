package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding/migrate"
)

// departuresInTime leaves the caller time to hear of what was found. A move checks its own rows again.
func (i *inspection) departuresInTime() error {
	deadline, limited := i.ctx.Deadline()
	if !limited {
		return i.departures()
	}
	ctx, cancel := context.WithTimeout(i.ctx, time.Until(deadline)*3/4)
	defer cancel()
	i.session = &session{i.server, ctx, i.conn}
	if err := i.departures(); ctx.Err() == nil {
		return err
	}
	i.add(migrate.Problem{Kind: migrate.KindSchema, Warning: true,
		Detail: "there was no time to check all the leaving rows beforehand", Cure: "raise Config.CallTimeout, or let the move find any that are in its way"})
	return nil
}

// departures looks for what would stop the rows that are about to leave.
func (i *inspection) departures() error {
	var leaving []int
	for _, d := range i.Leaving {
		leaving = append(leaving, d.Slots...)
	}
	tables := slices.DeleteFunc(i.sound(), func(t *table) bool { return t.column(slotColumn) == nil })
	if len(leaving) == 0 || len(tables) == 0 {
		return nil
	}
	slices.Sort(leaving)
	rows := inSlots(slices.Compact(leaving))
	if err := i.strandedTables(tables, rows); err != nil {
		return err
	}
	for _, d := range i.Leaving {
		if target, ok := d.Store.(*Store); ok {
			if found, err := target.catalog(i.ctx); err == nil { // or its own inspection says why not
				if detail := differences(i.catalog.shapes(), found.shapes()); detail != "" {
					i.add(schemaProblem(fmt.Sprintf("for node %q, %s", d.Node, detail), defineAlike, ""))
				}
			}
		}
	}
	for _, t := range tables {
		if err := i.obstructingRows(t, rows); err != nil {
			return err
		}
		largest, err := i.largestRow(t, rows)
		if err != nil {
			return err
		}
		for _, d := range i.Leaving {
			if err := i.arrival(t, d, largest); err != nil {
				return err
			}
		}
	}
	return nil
}

// strandedTables finds undeclared tables that plainly hold the leaving keys' rows.
func (i *inspection) strandedTables(tables []*table, rows selection) error {
	described := i.catalog.describe()
	for _, suspect := range described.Suspects() {
		for _, t := range tables {
			own, other := t.String()+"."+quote(t.keyName), "sharding_other."+quote(suspect.Column)
			var key string
			found, err := i.find(fmt.Sprintf("SELECT %s FROM %s AND %s IN (SELECT %s FROM %s sharding_other) LIMIT 1",
				t.key(""), rows.of(t), textKey.expression(own), textKey.expression(other), suspect.Table), &key)
			if err != nil {
				return err
			}
			if found {
				i.add(described.Stranded(suspect, key))
				break
			}
		}
	}
	return nil
}

// largestRow returns the size of the selected rows' long values, in the row that has most.
func (i *inspection) largestRow(t *table, rows selection) (size int64, err error) {
	long := slices.DeleteFunc(t.copied(), func(c *column) bool {
		return !strings.HasPrefix(c.dataType, "long") && (!strings.HasPrefix(c.dataType, "medium") || c.integer()) && c.family() != binaryJSON
	})
	if len(long) == 0 {
		return 0, nil
	}
	sum := joinEach(long, " + ", func(c *column) string { return "coalesce(length(" + quote(c.name) + "), 0)" })
	err = i.scan("SELECT coalesce(max("+sum+"), 0) FROM "+rows.of(t), &size)
	return size, err
}

// driverPacket is the most that go-sql-driver/mysql sends unless it is told otherwise.
const driverPacket = 64 << 20

// arrival asks the target what it would make of a table's leaving rows. If that is
// not set up, or has other tables, its own inspection says so.
func (i *inspection) arrival(t *table, d migrate.Departure, largest int64) error {
	const unknownColumn = 1054
	target, ok := d.Store.(*Store)
	unique, outward := t.sharedIndexes(), slices.ContainsFunc(t.parents, func(r *reference) bool { return !r.parent.sharded() })
	if !ok || len(unique) == 0 && !outward && largest < 1<<20 {
		return nil
	}
	rows := inSlots(d.Slots)
	err := target.borrow(i.ctx, 0, func(there *session) error {
		var packet int64
		if err := there.exec("SET wait_timeout = 86400"); err != nil {
			return err
		}
		if err := there.scan("SELECT @@max_allowed_packet", &packet); err != nil {
			return err
		}
		if escaped := largest + largest/64; escaped > packet || escaped > driverPacket {
			i.add(migrate.Problem{
				Kind: migrate.KindOversized, Warning: escaped <= packet, Err: ErrSchema,
				Detail: fmt.Sprintf("table %s has a row of %d bytes, which node %q must take in one packet", t, largest, d.Node),
				Cure:   "raise max_allowed_packet on its server, and maxAllowedPacket in the mover's data source name",
			})
		}
		if err := i.missingParents(t, rows, there, d.Node); err != nil {
			return err
		}
		return i.collisions(t, unique, rows, there, d)
	})
	if hasNumber(err, unknownDatabase, unknownTable, unknownColumn) || disconnected(err) {
		return nil
	}
	return err
}

func (i *inspection) missingParents(t *table, rows selection, there *session, node string) error {
	var needs []need
	check := func() error {
		missing, err := there.unmet(needs, "")
		if needs = needs[:0]; missing != nil {
			known := fmt.Sprintf("rows of %s refer to rows of %s that node %q lacks", t, missing.Parent, node)
			i.add(schemaProblem(known, "declare that a reference table, and copy it there with CopyReference", ""))
		}
		return err
	}
	err := i.needs(t, rows, func(n need) error {
		if needs = append(needs, n); len(needs) < pageSize {
			return nil
		}
		return check()
	})
	if err != nil {
		return err
	}
	return check()
}

// sharedIndexes returns the unique indexes in which rows of different keys can meet.
func (t *table) sharedIndexes() []*index {
	return slices.DeleteFunc(slices.Clone(t.indexes), func(i *index) bool {
		return !i.unique || slices.Contains(i.columns, t.keyName) || slices.Contains(i.columns, "")
	})
}

func (i *inspection) collisions(t *table, unique []*index, rows selection, there *session, d migrate.Departure) error {
	if len(unique) == 0 {
		return nil
	}
	if id := t.generatedID(); id != nil {
		here, err := i.idSeries()
		if err != nil {
			return err
		}
		other, err := there.idSeries()
		if err != nil {
			return err
		}
		if here.step != other.step || here.offset%here.step == other.offset%other.step {
			i.add(migrate.Problem{Kind: migrate.KindCollision, Err: ErrSchema, Cure: "call InterleaveIDs",
				Detail: fmt.Sprintf("this node and %q will give out the same values in column %s of %s", d.Node, quote(id.name), t)})
		}
	}
	// An aborted move may have left copies, which are purged before the next.
	others := t.String() + " WHERE " + rows.Where + " IS NOT TRUE"
	if filled, err := there.exists(others); err != nil || !filled {
		return err
	}
	for _, index := range unique {
		shared, err := i.sharedValue(t, index, rows, there, others)
		if err != nil {
			return err
		}
		if shared != "" {
			i.add(migrate.Problem{Kind: migrate.KindCollision, Err: ErrSchema, Cure: fmt.Sprintf("change one of them, or add %s to the index", quote(t.keyName)),
				Detail: fmt.Sprintf("a leaving row of %s and one on node %q both have (%s) in unique index %s", t, d.Node, shared, index.name)})
		}
	}
	return nil
}

// sharedValue returns one of the selected rows' values that the other rows have too.
func (i *inspection) sharedValue(t *table, index *index, rows selection, there *session, others string) (shared string, err error) {
	var terms []string
	probe := func() (err error) {
		if len(terms) > 0 && shared == "" {
			_, err = there.find("SELECT concat_ws(', ', "+joinEach(index.columns, ", ", func(name string) string { return textKey.expression(quote(name)) })+
				") FROM "+others+" AND ("+strings.Join(terms, " OR ")+") LIMIT 1", &shared)
		}
		terms = terms[:0]
		return err
	}
	err = i.eachEquality(t, index.columns, index.columns, rows.of(t), func(term string) error {
		if terms = append(terms, term); len(terms) < pageSize {
			return nil
		}
		return probe()
	})
	if err == nil {
		err = probe()
	}
	return shared, err
}
