package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding/migrate"
)

// departuresInTime leaves the caller time to hear of what was found. A move checks its own rows again.
func (i *inspection) departuresInTime() error {
	deadline, limited := i.ctx.Deadline()
	check := func() error {
		if err := i.departures(); err != nil {
			return err
		}
		return i.meetings()
	}
	if !limited {
		return check()
	}
	ctx, cancel := context.WithTimeout(i.ctx, time.Until(deadline)*3/4)
	defer cancel()
	i.session = &session{i.server, ctx, i.conn}
	if err := check(); ctx.Err() == nil {
		return err
	}
	i.add(migrate.Problem{Kind: migrate.KindSchema, Warning: true,
		Detail: "there was no time to check all the moving rows beforehand", Cure: "allow more time, or let the move find any that are in its way"}.With(migrate.RemedyCallTimeout))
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
	largest := map[*table]int64{}
	for _, t := range tables {
		err := i.obstructingRows(t, rows)
		if err == nil {
			largest[t], err = i.largestRow(t, rows)
		}
		if err != nil {
			return err
		}
	}
	series, err := i.idSeries()
	if err != nil {
		return unlessForeign(err)
	}
	first := true
	for _, d := range i.Leaving {
		if target, ok := d.Store.(*Store); ok {
			a := arrival{inspection: i, Departure: d, target: target, first: first}
			if err := unlessForeign(a.check(tables, largest, series)); err != nil {
				return err
			}
			first = false
		}
	}
	return nil
}

// unlessForeign drops the error of a node that is not set up, has other tables or
// is down. Its own inspection says so.
func unlessForeign(err error) error {
	const unknownColumn = 1054
	if hasNumber(err, unknownDatabase, unknownTable, unknownColumn) || disconnected(err) || errors.Is(err, migrate.ErrUnreachable) {
		return nil
	}
	return err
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
