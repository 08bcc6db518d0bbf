package inspect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// ids reports columns that are too narrow. That is broken now only on a node that takes turns at IDs.
func (i *inspection) ids() error {
	if i.Glance && !i.catalog.Node.IDsRaised {
		return nil
	}
	problems, err := NarrowIDs(i.Session, i.catalog, i.catalog.Node.Series.V)
	i.add(problems...)
	return err
}

// NarrowIDs returns a problem for each table whose IDs have no room for a few more blocks of a series.
func NarrowIDs(c *mydb.Session, found *catalog.Catalog, series int) (problems []migrate.Problem, _ error) {
	tables := slices.DeleteFunc(found.WithIDs(), func(t *catalog.Table) bool { return !t.NeedsOwnIDs() })
	if len(tables) == 0 {
		return nil, nil
	}
	counters, err := catalog.ReadCounters(c, "")
	if err != nil {
		return nil, err
	}
	for _, t := range tables {
		if t.HasRoom(series, counters[t.Name]) {
			continue
		}
		holders := t.NarrowHolders(found.Generic())
		script, err := widening(c, found, holders)
		if err != nil {
			return nil, err
		}
		names := mydb.JoinEach(holders, ", ", func(p sqlschema.Place) string { return p.Table + "." + mydb.Quote(p.Column) })
		problems = append(problems, catalog.Unmovable(
			fmt.Sprintf("the IDs of %s are at %d, and are running out of room for each node to have blocks of its own", t, counters[t.Name]),
			"make BIGINT of "+names+" with a migration, which rewrites their tables; stop writes meanwhile to any whose foreign key it drops", script))
	}
	return problems, nil
}

// widening returns the script that makes the columns BIGINT. MySQL cannot change one while a foreign key has it.
func widening(c *mydb.Session, found *catalog.Catalog, columns []sqlschema.Place) (string, error) {
	var drops, changes, adds []string
	var links []*catalog.ForeignKey
	for _, p := range columns {
		t := found.Quoted(p.Table)
		held := t.Column(p.Column)
		rest, err := definitionAfter(c, found, t, mydb.Quote(held.Name)+" "+held.FullType)
		if err != nil {
			return "", err
		}
		_, attributes, _ := strings.Cut(held.FullType, " ") // such as "unsigned"
		changes = append(changes, strings.TrimSpace(fmt.Sprintf("ALTER TABLE %s MODIFY %s bigint %s", t, mydb.Quote(held.Name), attributes))+rest+";")
		for _, r := range t.Parents {
			if slices.Contains(r.Columns, held.Name) && !slices.Contains(links, r) {
				links = append(links, r)
			}
		}
	}
	for _, r := range links {
		rest, err := definitionAfter(c, found, r.Child, "CONSTRAINT "+mydb.Quote(r.Name))
		if err != nil {
			return "", err
		}
		drops = append(drops, fmt.Sprintf("ALTER TABLE %s DROP FOREIGN KEY %s;", r.Child, mydb.Quote(r.Name)))
		adds = append(adds, fmt.Sprintf("ALTER TABLE %s ADD CONSTRAINT %s%s;", r.Child, mydb.Quote(r.Name), rest))
	}
	return strings.Join(slices.Concat(drops, changes, adds), "\n"), nil
}

// definitionAfter returns the rest of the line of a table's definition that has
// this start. ALTER TABLE drops whatever it is not told again, such as a default.
func definitionAfter(c *mydb.Session, found *catalog.Catalog, t *catalog.Table, start string) (string, error) {
	d, err := found.Show(c, "TABLE", t.Name)
	_, rest, _ := strings.Cut(d.Statement, "\n  "+start)
	rest, _, _ = strings.Cut(rest, "\n")
	return strings.TrimSuffix(rest, ","), err
}
