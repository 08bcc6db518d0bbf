package inspect

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/internal/sqlschema"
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
	if len(leaving) == 0 || i.Keyspace == nil {
		return nil
	}
	slices.Sort(leaving)
	scope := migrate.Scope{Keyspace: i.Keyspace, Slots: slices.Compact(leaving)}
	largest := map[*catalog.Table]int64{}
	for _, t := range i.readable() {
		if len(longColumns(t)) == 0 && !slices.ContainsFunc(slices.Concat(t.Parents, t.Children), (*catalog.ForeignKey).MayCross) {
			continue
		}
		err := transfer.EachSelection(i.Session, t, scope, func(rows transfer.Selection) error {
			size, err := i.largestValue(t, rows)
			if largest[t] = max(largest[t], size); err != nil {
				return err
			}
			return i.obstructingRows(t, rows)
		})
		if errors.Is(err, sqlschema.ErrSchema) {
			i.add(catalog.SchemaProblem(strings.TrimPrefix(err.Error(), sqlschema.ErrSchema.Error()+": "), "verify the cluster to find all such rows", ""))
		} else if err != nil {
			return err
		}
	}
	own, err := readIDSource(i.Ctx, i.Conn, i.catalog)
	if err != nil {
		return unlessForeign(err)
	}
	first := true
	for _, d := range i.Leaving {
		if target := i.dbOf(d.Store); target != nil {
			a := arrival{inspection: i, Departure: d, target: target, first: first}
			if err := unlessForeign(a.check(largest, own)); err != nil {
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
	if mydb.HasNumber(err, mydb.UnknownDatabase, mydb.UnknownTable, mydb.UnknownColumn) || mydb.Disconnected(err) || errors.Is(err, migrate.ErrUnreachable) || errors.Is(err, migrate.ErrNeedsUpgrade) {
		return nil
	}
	return err
}

func longColumns(t *catalog.Table) []*catalog.Column {
	return slices.DeleteFunc(t.Copied(), func(c *catalog.Column) bool {
		return !strings.HasPrefix(c.DataType, "long") && (!strings.HasPrefix(c.DataType, "medium") || c.Integer()) && c.Family() != catalog.BinaryJSON
	})
}

// largestValue returns the size of the largest in the selected rows.
func (i *inspection) largestValue(t *catalog.Table, rows transfer.Selection) (size int64, err error) {
	sizes := mydb.JoinEach(longColumns(t), "", func(c *catalog.Column) string { return ", coalesce(length(" + mydb.Quote(c.Name) + "), 0)" })
	if sizes != "" {
		err = i.Scan("SELECT coalesce(max(greatest(0"+sizes+")), 0) FROM "+rows.Of(t), &size)
	}
	return size, err
}
