package inspect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// driverPacket is the most that go-sql-driver/mysql sends unless it is told otherwise.
const driverPacket = 64 << 20

// An arrival is what one target would make of the rows that leave for it. A plan may
// have a thousand, so one that is empty is asked a single question.
type arrival struct {
	*inspection
	migrate.Departure
	target *mydb.DB
	// Only the first target's definitions and reference rows are looked into, for the
	// sake of an exact message. Findings.Shared shows whether the others' are the same.
	first bool
}

func (a arrival) check(tables []*catalog.Table, largest map[*catalog.Table]int64, series catalog.IDSeries) error {
	if a.first {
		if found, err := catalog.ReadDB(a.Ctx, a.target); err == nil { // or its own inspection says why not
			if detail := catalog.Differences(a.catalog.Shapes(), found.Shapes()); detail != "" {
				a.add(catalog.SchemaProblem(fmt.Sprintf("for node %q, %s", a.Node, detail), catalog.DefineAlike, ""))
			}
		}
	}
	tables = slices.DeleteFunc(slices.Clone(tables), func(t *catalog.Table) bool {
		return len(t.SharedIndexes()) == 0 && !a.needsParents(t) && largest[t] < 1<<20
	})
	if len(tables) == 0 {
		return nil
	}
	var packet int64
	var other catalog.IDSeries
	filled := make([]bool, len(tables))
	query, dest := "SELECT @@max_allowed_packet, "+catalog.IDSeriesColumns, []any{&packet, &other.Step, &other.Offset}
	for n, t := range tables {
		query, dest = query+", EXISTS (SELECT 1 FROM "+a.ownRows(t)+")", append(dest, &filled[n])
	}
	if err := a.target.Pool.QueryRowContext(a.Ctx, query+" FROM sharding_store").Scan(dest...); err != nil {
		return err
	}
	for n, t := range tables {
		a.checkSize(t, largest[t], packet)
		if id := t.GeneratedID(); id != nil && (series.Step != other.Step || series.Offset%series.Step == other.Offset%other.Step) {
			a.add(migrate.Problem{Kind: migrate.KindCollision, Err: sqlschema.ErrSchema, Cure: "have the nodes take turns at IDs",
				Detail: fmt.Sprintf("this node and %q will give out the same values in column %s of %s", a.Node, mydb.Quote(id.Name), t)}.With(migrate.RemedyInterleaveIDs))
		}
		if err := a.checkRows(t, filled[n] && len(t.SharedIndexes()) > 0); err != nil {
			return err
		}
	}
	return nil
}

func (a arrival) needsParents(t *catalog.Table) bool {
	return slices.ContainsFunc(t.Parents, func(r *catalog.ForeignKey) bool {
		return !r.Parent.Sharded() && (a.first || r.Parent == nil || r.Parent.Kind != sqlschema.Reference)
	})
}

// ownRows selects the target's own rows. An aborted move may have left copies, which are purged before the next.
func (a arrival) ownRows(t *catalog.Table) string {
	return t.String() + " WHERE " + transfer.InSlots(a.Slots).Where + " IS NOT TRUE"
}

func (a arrival) checkSize(t *catalog.Table, largest, packet int64) {
	if escaped := largest + largest/64; escaped > packet || escaped > driverPacket {
		a.add(migrate.Problem{
			Kind: migrate.KindOversized, Warning: escaped <= packet, Err: sqlschema.ErrSchema,
			Detail: fmt.Sprintf("table %s has a row of %d bytes, which node %q must take in one packet", t, largest, a.Node),
			Cure:   "raise max_allowed_packet on its server, and maxAllowedPacket in the mover's data source name",
		})
	}
}

func (a arrival) checkRows(t *catalog.Table, mayCollide bool) error {
	if !mayCollide && !a.needsParents(t) {
		return nil
	}
	return a.target.Borrow(a.Ctx, 0, func(there *mydb.Session) error {
		err := there.Exec("SET wait_timeout = 86400")
		if err == nil && a.needsParents(t) {
			err = a.missingParents(t, transfer.InSlots(a.Slots), there, a.Node)
		}
		if err != nil || !mayCollide {
			return err
		}
		return a.collisions(t, there)
	})
}

func (i *inspection) missingParents(t *catalog.Table, rows transfer.Selection, there *mydb.Session, node string) error {
	var needs []transfer.ParentRow
	check := func() error {
		missing, err := transfer.FirstMissing(there, needs, "")
		if needs = needs[:0]; missing != nil {
			known := fmt.Sprintf("rows of %s refer to rows of %s that node %q lacks", t, missing.Parent, node)
			i.add(catalog.SchemaProblem(known, "declare that a reference table, and copy it there", "").With(migrate.RemedyCopyReference))
		}
		return err
	}
	err := transfer.ParentRows(i.Session, t, rows, func(n transfer.ParentRow) error {
		if needs = append(needs, n); len(needs) < mydb.PageSize {
			return nil
		}
		return check()
	})
	if err != nil {
		return err
	}
	return check()
}

func (a arrival) collisions(t *catalog.Table, there *mydb.Session) error {
	for _, index := range t.SharedIndexes() {
		shared, err := a.sharedValue(t, index, transfer.InSlots(a.Slots), there, a.ownRows(t))
		if err != nil {
			return err
		}
		if shared != "" {
			a.add(migrate.Problem{Kind: migrate.KindCollision, Err: sqlschema.ErrSchema, Cure: fmt.Sprintf("change one of them, or add %s to the index", mydb.Quote(t.KeyName)),
				Detail: fmt.Sprintf("a leaving row of %s and one on node %q both have (%s) in unique index %s", t, a.Node, shared, index.Name)}.With(migrate.RemedyDeduplicate))
		}
	}
	return nil
}

// sharedValue returns one of the selected rows' values that the other rows have too.
func (i *inspection) sharedValue(t *catalog.Table, index *catalog.Index, rows transfer.Selection, there *mydb.Session, others string) (shared string, err error) {
	var terms []string
	probe := func() (err error) {
		if len(terms) > 0 && shared == "" {
			_, err = there.Find("SELECT concat_ws(', ', "+mydb.JoinEach(index.Columns, ", ", func(name string) string { return catalog.TextKey.Expression(mydb.Quote(name)) })+
				") FROM "+others+" AND ("+strings.Join(terms, " OR ")+") LIMIT 1", &shared)
		}
		terms = terms[:0]
		return err
	}
	err = transfer.EachEquality(i.Session, t, index.Columns, index.Columns, rows.Of(t), func(term string) error {
		if terms = append(terms, term); len(terms) < mydb.PageSize {
			return nil
		}
		return probe()
	})
	if err == nil {
		err = probe()
	}
	return shared, err
}

// UniqueValues does the work of [sqladmin.Database]'s method.
func UniqueValues(c *mydb.Session, table, index string, slots []int, limit int, yield func(identity, shown string)) error {
	found, err := catalog.Read(c)
	if err != nil || found.Quoted(table) == nil {
		return err
	}
	t := found.Quoted(table)
	unique := mydb.First(t.Indexes, func(i *catalog.Index) bool { return i.Name == index })
	if unique == nil {
		return nil
	}
	list := func(separator string, text func(*catalog.Column) string) string {
		return mydb.JoinEach(unique.Columns, separator, func(name string) string { return text(t.Column(name)) })
	}
	query := fmt.Sprintf("SELECT concat_ws(',', %s), concat_ws(', ', %s) FROM %s AND %s LIMIT %d",
		list(", ", (*catalog.Column).Weight), list(", ", func(c *catalog.Column) string { return catalog.TextKey.Expression(mydb.Quote(c.Name)) }),
		transfer.InSlots(slots).Of(t), list(" AND ", func(c *catalog.Column) string { return mydb.Quote(c.Name) + " IS NOT NULL" }), limit)
	var identity, shown string
	return unlessForeign(c.Each(query, []any{&identity, &shown}, func() { yield(identity, "("+shown+")") }))
}
