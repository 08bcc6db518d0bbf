package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/migrate"
)

// departuresInTime leaves the caller time to hear of what was found. A move checks its own rows again.
func (i *inspection) departuresInTime() error {
	deadline, limited := i.Ctx.Deadline()
	if !limited {
		return i.departures()
	}
	ctx, cancel := context.WithTimeout(i.Ctx, time.Until(deadline)*3/4)
	defer cancel()
	i.Session = &mydb.Session{Server: i.Server, Ctx: ctx, Conn: i.Conn}
	if err := i.departures(); ctx.Err() == nil {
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
	tables := slices.DeleteFunc(i.readable(), func(t *catalog.Table) bool { return t.Column(mydb.SlotColumn) == nil })
	if len(leaving) == 0 || len(tables) == 0 {
		return nil
	}
	slices.Sort(leaving)
	rows := transfer.InSlots(slices.Compact(leaving))
	if err := i.strandedTables(tables, rows); err != nil {
		return err
	}
	largest := map[*catalog.Table]int64{}
	for _, t := range tables {
		err := i.obstructingRows(t, rows)
		if err == nil {
			largest[t], err = i.largestRow(t, rows)
		}
		if err != nil {
			return err
		}
	}
	series, err := catalog.ReadIDSeries(i.Session)
	if err != nil {
		return unlessForeign(err)
	}
	first := true
	for _, d := range i.Leaving {
		if target := i.dbOf(d.Store); target != nil {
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
	if mydb.HasNumber(err, mydb.UnknownDatabase, mydb.UnknownTable, unknownColumn) || mydb.Disconnected(err) || errors.Is(err, migrate.ErrUnreachable) {
		return nil
	}
	return err
}

// strandedTables finds undeclared tables that plainly hold the leaving keys' rows.
func (i *inspection) strandedTables(tables []*catalog.Table, rows transfer.Selection) error {
	described := i.catalog.Generic()
	for _, suspect := range described.Suspects() {
		for _, t := range tables {
			own, other := t.String()+"."+mydb.Quote(t.KeyName), "sharding_other."+mydb.Quote(suspect.Column)
			var key string
			found, err := i.Find(fmt.Sprintf("SELECT %s FROM %s AND %s IN (SELECT %s FROM %s sharding_other) LIMIT 1",
				t.Key(""), rows.Of(t), catalog.TextKey.Expression(own), catalog.TextKey.Expression(other), suspect.Table), &key)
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
func (i *inspection) largestRow(t *catalog.Table, rows transfer.Selection) (size int64, err error) {
	long := slices.DeleteFunc(t.Copied(), func(c *catalog.Column) bool {
		return !strings.HasPrefix(c.DataType, "long") && (!strings.HasPrefix(c.DataType, "medium") || c.Integer()) && c.Family() != catalog.BinaryJSON
	})
	if len(long) == 0 {
		return 0, nil
	}
	sum := mydb.JoinEach(long, " + ", func(c *catalog.Column) string { return "coalesce(length(" + mydb.Quote(c.Name) + "), 0)" })
	err = i.Scan("SELECT coalesce(max("+sum+"), 0) FROM "+rows.Of(t), &size)
	return size, err
}
