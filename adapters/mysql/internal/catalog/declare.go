package catalog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// Declare applies the user's declarations to the catalog alone, and returns what is wrong with them.
func (c *Catalog) Declare(tables []shardsql.Table) (problems []migrate.Problem) {
	for _, given := range tables {
		if detail, cure := c.Table(given.Name).declare(given); detail != "" {
			problems = append(problems, SchemaProblem(detail, cure, ""))
		}
	}
	for _, t := range c.Of(sqlschema.Sharded) {
		if found := t.DefinitionProblems(); len(found) > 0 {
			problems = append(problems, found...)
			continue
		}
		key := t.Column(t.KeyName)
		t.KeyName = key.Name
		t.Form, _ = formOf(key, t.Form.Ordered())
		if !slices.ContainsFunc(t.Triggers, func(t Trigger) bool { return t.Ours() && t.Event == "BEFORE INSERT" }) || t.Column(mydb.SlotColumn) == nil {
			t.Adoption = unadopted
		}
	}
	return problems
}

func (t *Table) declare(given shardsql.Table) (detail, cure string) {
	if t == nil || !t.Exists || given.Schema != "" {
		return "there is no table " + mydb.Quote(given.Name), "give its exact name, with no database or backticks, and not one that starts with sharding_"
	}
	if strings.EqualFold(given.Key, t.KeyName) { // as the server compares the names of columns
		given.Key = t.KeyName
	}
	if fault := sqlschema.CheckDeclaration(t.Declared(), given); fault != "" {
		return fmt.Sprintf("table %s %s", t, fault), "change its declaration"
	}
	if given.Kind == sqlschema.Sharded && t.Column(given.Key) == nil {
		return fmt.Sprintf("table %s has no column %s", t, mydb.Quote(given.Key)), "name the column that it is sharded by"
	}
	var form keyForm
	if given.Kind == sqlschema.Sharded {
		var err error
		if form, err = formOf(t.Column(given.Key), given.Ordered); err != nil {
			return fmt.Sprintf("key %s of %s %v", mydb.Quote(given.Key), t, err), "change its type, or shard by another column"
		}
	}
	t.Kind, t.KeyName, t.Form = given.Kind, given.Key, form
	return "", ""
}

// Declared returns how the table is declared.
func (t *Table) Declared() shardsql.Table {
	return shardsql.Table{Name: t.Name, Key: t.KeyName, Kind: t.Kind, Ordered: t.Form.Ordered()}
}
