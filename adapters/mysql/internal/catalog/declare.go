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
		t.describeClaimed()
		// Without its triggers it has been rebuilt or restored, and anything may have been written to it.
		if t.Adoption == Checked && t.Guarded() && !slices.ContainsFunc(t.Triggers, Trigger.Ours) {
			t.Adoption = Guarded
		}
	}
	for _, t := range c.Of(sqlschema.Global) {
		problems = append(problems, t.StorageProblems()...)
	}
	c.idLimits = c.findIDLimits()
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
	var form KeyForm
	if given.Kind == sqlschema.Sharded {
		var err error
		if form, err = formOf(t.Column(given.Key), given.Ordered); err != nil {
			return fmt.Sprintf("key %s of %s %v", mydb.Quote(given.Key), t, err), "change its type, or shard by another column"
		}
	}
	for i, name := range given.Distinct {
		if c := t.Column(name); c != nil {
			given.Distinct = slices.Concat(given.Distinct[:i], []string{c.Name}, given.Distinct[i+1:])
		} else if !slices.ContainsFunc(t.Indexes, func(i *Index) bool { return i.Name == name }) {
			return fmt.Sprintf("table %s has no column or index %s", t, mydb.Quote(name)), "correct what is declared distinct"
		}
	}
	if fault := t.declareUnique(given); fault != "" {
		return fmt.Sprintf("table %s %s", t, fault), "correct what is declared unique"
	}
	if t.Kind != given.Kind {
		t.Adoption = Unguarded
	}
	// Calls may rely on hash tags that an upgrade declared for them.
	t.Kind, t.KeyName, t.Form, t.HashTags = given.Kind, given.Key, form, t.HashTags || given.HashTags
	t.Unconfined, t.Distinct, t.versions = given.Unconfined, given.Distinct, given.Versions
	return "", ""
}

// Declared returns how the table is declared.
func (t *Table) Declared() shardsql.Table {
	return shardsql.Table{Name: t.Name, Key: t.KeyName, Kind: t.Kind, Ordered: t.Form.Ordered(),
		Unconfined: t.Unconfined, HashTags: t.HashTags, Distinct: t.Distinct, Unique: t.uniqueNames(), Versions: t.versions}
}

// Guarded reports whether the table is to have triggers.
func (t *Table) Guarded() bool {
	return t.catalog.Node.Stage.Checks() && (t.Kind == sqlschema.Reference || t.Moves() && t.Adoption >= Guarded)
}

// Confines reports whether calls are to use the databases of views.
func (c *Catalog) Confines() bool {
	return c.Node.Stage.Checks() && c.NeedsViews()
}

// NeedsViews reports whether calls will use them once the node is adopted.
func (c *Catalog) NeedsViews() bool {
	return slices.ContainsFunc(c.Moving(), func(t *Table) bool { return t.Global() || !t.Unconfined })
}

// Siblings returns the databases of views that calls use.
func (c *Catalog) Siblings() []mydb.Sibling {
	if !c.Confines() {
		return nil
	}
	keyless := len(c.Of(sqlschema.Global))+len(c.Of(sqlschema.Reference)) > 0
	return slices.DeleteFunc(slices.Clone(mydb.Siblings), func(s mydb.Sibling) bool { return s == mydb.GlobalViews && !keyless })
}

// Unchecked returns the tables whose rows may belong elsewhere.
func (c *Catalog) Unchecked() []*Table {
	return slices.DeleteFunc(c.Moving(), func(t *Table) bool { return c.Node.Stage.Checks() && t.Adoption == Checked })
}
