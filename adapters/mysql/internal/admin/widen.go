package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// planWidening returns the statements that a database needs. If foreign keys are
// in the way it refuses, with the script: no transaction can span their absence,
// during which a write would be neither checked nor cascaded.
func planWidening(c *mydb.Session, found *catalog.Catalog) (statements []string, err error) {
	w := found.Widening()
	for _, t := range w.Tables {
		var changes []string
		for _, held := range w.Columns[t] {
			rest, err := definitionAfter(c, t, mydb.Quote(held.Name)+" "+held.FullType)
			if err != nil {
				return nil, err
			}
			_, attributes, _ := strings.Cut(held.FullType, " ") // such as "unsigned"
			changes = append(changes, strings.TrimSpace("MODIFY "+mydb.Quote(held.Name)+" bigint "+attributes)+rest)
		}
		statements = append(statements, fmt.Sprintf("ALTER TABLE %s %s", t, strings.Join(changes, ", ")))
	}
	var drops, adds []string
	for _, r := range w.Links() {
		rest, err := definitionAfter(c, r.Child, "CONSTRAINT "+mydb.Quote(r.Name))
		if err != nil {
			return nil, err
		}
		drops = append(drops, fmt.Sprintf("ALTER TABLE %s DROP FOREIGN KEY %s", r.Child, mydb.Quote(r.Name)))
		adds = append(adds, fmt.Sprintf("ALTER TABLE %s ADD CONSTRAINT %s%s", r.Child, mydb.Quote(r.Name), rest))
	}
	if len(drops) > 0 {
		return nil, fmt.Errorf("%w: IDs that rise by %d need BIGINT, and MySQL cannot widen a column while a foreign key has it; "+
			"stop the writes to these tables, and run this as a migration on every node:\n%s;",
			sqlschema.ErrSchema, catalog.IDStep, strings.Join(slices.Concat(drops, statements, adds), ";\n"))
	}
	return statements, nil
}

// definitionAfter returns the rest of the line of a table's definition that has
// this start. ALTER TABLE drops whatever it is not told again, such as a default.
func definitionAfter(c *mydb.Session, t *catalog.Table, start string) (string, error) {
	d, err := show(c, mydb.Object{Kind: "TABLE", Name: t.Name})
	if err != nil {
		return "", err
	}
	_, rest, found := strings.Cut(d.Statement, "\n  "+start)
	if !found {
		return "", fmt.Errorf("%w: SHOW CREATE TABLE %s lacks %s; is sql_quote_show_create off?", sqlschema.ErrSettings, t, start)
	}
	rest, _, _ = strings.Cut(rest, "\n")
	return strings.TrimSuffix(rest, ","), nil
}

func (db database) NarrowIDs(ctx context.Context) (problems []migrate.Problem, err error) {
	err = db.Session(ctx, 0, func(c *mydb.Session) error {
		found, err := catalog.Read(c)
		if err == nil {
			problems = found.NarrowIDs()
			_, err = planWidening(c, found)
		}
		return err
	})
	return problems, err
}

func (db database) Widen(ctx context.Context) error {
	return db.define(ctx, func(c *mydb.Session) error {
		found, err := catalog.Read(c)
		if err != nil {
			return err
		}
		statements, err := planWidening(c, found)
		if len(statements) == 0 {
			return err
		}
		for _, statement := range statements {
			if err := underTraffic(c, func() error { return c.Alter(statement) }); err != nil {
				return err
			}
		}
		return setUp(c)
	})
}
