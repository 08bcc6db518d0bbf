package mysql

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

// driverPacket is the most that go-sql-driver/mysql sends unless it is told otherwise.
const driverPacket = 64 << 20

// An arrival is what one target would make of the rows that leave for it. A plan may
// have a thousand, so one that is empty is asked a single question.
type arrival struct {
	*inspection
	migrate.Departure
	target *Store
	// Only the first target's definitions and reference rows are looked into, for the
	// sake of an exact message. Findings.Shared shows whether the others' are the same.
	first bool
}

func (a arrival) check(tables []*table, largest map[*table]int64, series idSeries) error {
	if a.first {
		if found, err := a.target.catalog(a.ctx); err == nil { // or its own inspection says why not
			if detail := differences(a.catalog.shapes(), found.shapes()); detail != "" {
				a.add(schemaProblem(fmt.Sprintf("for node %q, %s", a.Node, detail), defineAlike, ""))
			}
		}
	}
	tables = slices.DeleteFunc(slices.Clone(tables), func(t *table) bool {
		return len(t.sharedIndexes()) == 0 && !a.needsParents(t) && largest[t] < 1<<20
	})
	if len(tables) == 0 {
		return nil
	}
	var packet int64
	var other idSeries
	filled := make([]bool, len(tables))
	query, dest := "SELECT @@max_allowed_packet, "+idSeriesColumns, []any{&packet, &other.step, &other.offset}
	for n, t := range tables {
		query, dest = query+", EXISTS (SELECT 1 FROM "+a.residents(t)+")", append(dest, &filled[n])
	}
	if err := a.target.db.QueryRowContext(a.ctx, query+" FROM sharding_store").Scan(dest...); err != nil {
		return err
	}
	for n, t := range tables {
		a.checkSize(t, largest[t], packet)
		if id := t.generatedID(); id != nil && (series.step != other.step || series.offset%series.step == other.offset%other.step) {
			a.add(migrate.Problem{Kind: migrate.KindCollision, Err: ErrSchema, Cure: "have the nodes take turns at IDs",
				Detail: fmt.Sprintf("this node and %q will give out the same values in column %s of %s", a.Node, quote(id.name), t)}.With(migrate.RemedyInterleaveIDs))
		}
		if err := a.checkRows(t, filled[n] && len(t.sharedIndexes()) > 0); err != nil {
			return err
		}
	}
	return nil
}

func (a arrival) needsParents(t *table) bool {
	return slices.ContainsFunc(t.parents, func(r *reference) bool {
		return !r.parent.sharded() && (a.first || r.parent == nil || r.parent.kind != Reference)
	})
}

// residents selects the target's own rows. An aborted move may have left copies, which are purged before the next.
func (a arrival) residents(t *table) string {
	return t.String() + " WHERE " + inSlots(a.Slots).Where + " IS NOT TRUE"
}

func (a arrival) checkSize(t *table, largest, packet int64) {
	if escaped := largest + largest/64; escaped > packet || escaped > driverPacket {
		a.add(migrate.Problem{
			Kind: migrate.KindOversized, Warning: escaped <= packet, Err: ErrSchema,
			Detail: fmt.Sprintf("table %s has a row of %d bytes, which node %q must take in one packet", t, largest, a.Node),
			Cure:   "raise max_allowed_packet on its server, and maxAllowedPacket in the mover's data source name",
		})
	}
}

func (a arrival) checkRows(t *table, mayCollide bool) error {
	if !mayCollide && !a.needsParents(t) {
		return nil
	}
	return a.target.borrow(a.ctx, 0, func(there *session) error {
		err := there.exec("SET wait_timeout = 86400")
		if err == nil && a.needsParents(t) {
			err = a.missingParents(t, inSlots(a.Slots), there, a.Node)
		}
		if err != nil || !mayCollide {
			return err
		}
		return a.collisions(t, there)
	})
}

func (i *inspection) missingParents(t *table, rows selection, there *session, node string) error {
	var needs []need
	check := func() error {
		missing, err := there.unmet(needs, "")
		if needs = needs[:0]; missing != nil {
			known := fmt.Sprintf("rows of %s refer to rows of %s that node %q lacks", t, missing.Parent, node)
			i.add(schemaProblem(known, "declare that a reference table, and copy it there", "").With(migrate.RemedyCopyReference))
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

func (a arrival) collisions(t *table, there *session) error {
	for _, index := range t.sharedIndexes() {
		shared, err := a.sharedValue(t, index, inSlots(a.Slots), there, a.residents(t))
		if err != nil {
			return err
		}
		if shared != "" {
			a.add(migrate.Problem{Kind: migrate.KindCollision, Err: ErrSchema, Cure: fmt.Sprintf("change one of them, or add %s to the index", quote(t.keyName)),
				Detail: fmt.Sprintf("a leaving row of %s and one on node %q both have (%s) in unique index %s", t, a.Node, shared, index.name)}.With(migrate.RemedyDeduplicate))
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

// meetings looks for unique values that two sources would both bring here.
func (i *inspection) meetings() error {
	read := func(from migrate.Departure, described schema.Table, index schema.Index, limit int, yield func(identity, shown string)) error {
		source, ok := from.Store.(*Store)
		if !ok {
			return nil
		}
		t := i.catalog.table(described.Name)
		list := func(separator string, text func(*column) string) string {
			return joinEach(index.Columns, separator, func(name string) string { return text(t.column(name)) })
		}
		query := fmt.Sprintf("SELECT concat_ws(',', %s), concat_ws(', ', %s) FROM %s AND %s LIMIT %d",
			list(", ", (*column).weight), list(", ", func(c *column) string { return textKey.expression(quote(c.name)) }),
			inSlots(from.Slots).of(t), list(" AND ", func(c *column) string { return quote(c.name) + " IS NOT NULL" }), limit)
		return unlessForeign(source.borrow(i.ctx, 0, func(there *session) error {
			var identity, shown string
			return there.each(query, []any{&identity, &shown}, func() { yield(identity, "("+shown+")") })
		}))
	}
	problems, err := i.catalog.describe().Meetings(i.Arriving, read)
	i.add(problems...)
	return err
}

// weight returns a text that is equal for values that the column's collation finds so.
func (c *column) weight() string {
	if c.collation != "" && c.family() == raw {
		return "hex(weight_string(" + quote(c.name) + "))"
	}
	return "hex(" + c.read("") + ")"
}
