package catalog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// This file has what the definitions alone show to be wrong.

func SchemaProblem(detail, cure, statement string) migrate.Problem {
	return migrate.Problem{Kind: migrate.KindSchema, Detail: detail, Cure: cure, SQL: statement, Err: sqlschema.ErrSchema}
}

func Unready(detail, cure string) migrate.Problem {
	return migrate.Problem{Kind: migrate.KindUnready, Detail: detail, Cure: cure, Err: sqlschema.ErrSchema}
}

// Problems returns all that is wrong with a database that has been set up.
func (c *Catalog) Problems() []migrate.Problem {
	problems := c.Obstacles()
	for _, t := range c.Tables {
		switch {
		case !t.Sharded():
		case !t.Exists:
			problems = append(problems, Unready(fmt.Sprintf("sharded table %s no longer exists", t), "give it back its name, or set the database up again, which forgets it").With(migrate.RemedySetup))
		case len(t.DefinitionProblems()) > 0:
		case len(t.SetupProblems()) > 0:
			problems = append(problems, t.SetupProblems()...)
		case t.Adoption != Adopted || !t.Indexed():
			problems = append(problems, Unready(fmt.Sprintf("table %s may have rows without a slot, or lacks their index", t), "adopt its rows").With(migrate.RemedyAdopt))
		}
	}
	return problems
}

// Obstacles returns the problems that Setup and Adopt would not cure.
func (c *Catalog) Obstacles() []migrate.Problem {
	problems := c.Generic().Problems()
	for _, t := range c.Of(sqlschema.Sharded) {
		if t.Column(t.KeyName) != nil { // or that has been said
			problems = append(problems, t.DefinitionProblems()...)
		}
		problems = slices.Concat(problems, t.TriggerProblems("INSERT", "UPDATE", "DELETE"), t.cascadeProblems())
		if len(t.Identity().Columns) == 0 {
			problems = append(problems, migrate.Problem{
				Kind: migrate.KindOversized, Warning: true,
				Detail: fmt.Sprintf("table %s has no primary key by which to mark a row, so each change makes a move copy all of that key's rows in it", t),
				Cure:   "add one, which may be invisible, if a key has many rows and is often written",
			})
		}
	}
	for _, t := range c.Of(sqlschema.Reference) {
		problems = append(problems, t.StorageProblems()...)
	}
	return problems
}

// DefinitionProblems are those that keep a table from being sharded.
func (t *Table) DefinitionProblems() []migrate.Problem {
	key := t.Column(t.KeyName)
	if key == nil {
		return []migrate.Problem{SchemaProblem(fmt.Sprintf("table %s no longer has its key column %s", t, mydb.Quote(t.KeyName)), "give the column its old name", "")}
	}
	problems := t.StorageProblems()
	form, err := formOf(key, t.Form.Ordered())
	if err == nil && form.Ordered() != t.Form.Ordered() {
		err = fmt.Errorf("has type %s, and was ordered", key.FullType)
	}
	if err != nil {
		problems = append(problems, SchemaProblem(fmt.Sprintf("key %s of %s %v", mydb.Quote(key.Name), t, err), "change its type", ""))
	}
	return problems
}

func (t *Table) StorageProblems() (problems []migrate.Problem) {
	if t.engine != "InnoDB" {
		problems = append(problems, SchemaProblem(fmt.Sprintf("table %s uses %s, whose writes cannot be undone with a refused call", t, t.engine),
			"make it InnoDB", fmt.Sprintf("ALTER TABLE %s ENGINE = InnoDB;", t)))
	}
	if t.tableType != "BASE TABLE" {
		problems = append(problems, SchemaProblem(fmt.Sprintf("table %s is system-versioned, and its history cannot be moved", t), "drop its versioning", ""))
	}
	for _, c := range t.Copied() {
		if c.Family() == unknownFamily {
			problems = append(problems, SchemaProblem(fmt.Sprintf("column %s of %s has type %s, which is not known to survive a copy", mydb.Quote(c.Name), t, c.FullType),
				"change its type", ""))
		}
	}
	for _, c := range t.Columns {
		indexed := slices.ContainsFunc(t.Indexes, func(i *Index) bool { return slices.Contains(i.Columns, c.Name) })
		if c.generated && (c.stored || indexed) && t.zoned(c) {
			problems = append(problems, SchemaProblem(
				fmt.Sprintf("generated column %s of %s depends on its writer's time zone, so computing it again could change it", mydb.Quote(c.Name), t),
				"compute it from a DATETIME, or make it an ordinary column, or a VIRTUAL one with no index", ""))
		}
	}
	return problems
}

// zoned reports whether a column's value may depend on the session's time zone.
// Whether a TIMESTAMP is null, which is how rows are often marked deleted, does not.
func (t *Table) zoned(c *Column) bool {
	expression := strings.ToLower(c.expression)
	if c.DataType == "timestamp" || strings.Contains(expression, "from_unixtime(") || strings.Contains(expression, "unix_timestamp(") {
		return true
	}
	others := &Table{Columns: slices.DeleteFunc(slices.Clone(t.Columns), func(other *Column) bool { return other == c })}
	return c.generated && slices.ContainsFunc(others.Columns, func(other *Column) bool {
		name := strings.ToLower(mydb.Quote(other.Name))
		nullTests := strings.Count(expression, name+" is null") + strings.Count(expression, name+" is not null")
		return strings.Count(expression, name) > nullTests && others.zoned(other)
	})
}

// SetupProblems are those that Setup mends, in a table with no definitionProblems.
func (t *Table) SetupProblems() []migrate.Problem {
	if key := t.Column(t.KeyName); key != nil {
		if form, _ := formOf(key, t.Form.Ordered()); form == t.Form && t.Column(mydb.SlotColumn) != nil && len(t.MissingTriggers()) == 0 {
			return nil
		}
	}
	return []migrate.Problem{Unready(fmt.Sprintf("table %s lacks its slot column or triggers, or its keys have changed since they were made", t), "set it up again").With(migrate.RemedySetup)}
}

// TriggerProblems finds the user's triggers that would take moved rows for new or
// deleted ones. MySQL cannot turn them off, so they must ask who is writing.
func (t *Table) TriggerProblems(events ...string) (problems []migrate.Problem) {
	for _, found := range t.Triggers {
		_, event, _ := strings.Cut(found.Event, " ")
		if !found.Ours() && slices.Contains(events, event) && !strings.Contains(strings.ToLower(found.Body), "@sharding_mover") {
			problems = append(problems, SchemaProblem(
				fmt.Sprintf("trigger %s of %s would fire for rows that are only being moved or given a slot", mydb.Quote(found.Name), t),
				"put its body inside IF @sharding_mover IS NULL THEN ... END IF", ""))
		}
	}
	return problems
}

func (t *Table) cascadeProblems() (problems []migrate.Problem) {
	for _, r := range t.Parents {
		if !r.Parent.Sharded() && (acts(r.OnDelete) || acts(r.OnUpdate)) {
			problems = append(problems, SchemaProblem(
				fmt.Sprintf("through %s, a change to %s, which is not sharded, changes rows of %s without firing their triggers", r.Name, r.ParentName, t),
				"make the foreign key RESTRICT",
				fmt.Sprintf("ALTER TABLE %[1]s DROP FOREIGN KEY %[2]s; ALTER TABLE %[1]s ADD CONSTRAINT %[2]s FOREIGN KEY (%[3]s) REFERENCES %[4]s (%[5]s);",
					t, mydb.Quote(r.Name), mydb.JoinEach(r.Columns, ", ", mydb.Quote), r.ParentName, mydb.JoinEach(r.ParentColumns, ", ", mydb.Quote))))
		}
	}
	return problems
}

func (forms KeyForms) OrderProblems(keyspace migrate.Keyspace) []migrate.Problem {
	if !sqlschema.Ranged(keyspace) || !slices.Contains(forms, integerKey) {
		return nil
	}
	return []migrate.Problem{SchemaProblem("the layout places keys by their order, and as plain text 10 comes before 9",
		"declare the tables that have integer keys as ordered, and route by keys.IntText", "").With(migrate.RemedyOrdered)}
}

func (c *Catalog) KeyForms() (forms KeyForms) {
	for _, t := range c.Of(sqlschema.Sharded) {
		if !slices.Contains(forms, t.Form) {
			forms = append(forms, t.Form)
		}
	}
	return forms
}

// TypedJSON returns the condition that a row's JSON cannot be copied, or "" if it has none.
func (t *Table) TypedJSON() string {
	return mydb.JoinEach(t.JsonColumns(), " OR ", func(c *Column) string { return fmt.Sprintf("locate('%c', %s)", TypedMember, t.MemberTypes(c)) })
}

func (t *Table) MemberTypes(c *Column) string {
	return memberTypes(t.String() + "." + mydb.Quote(c.Name))
}

func (t *Table) JsonColumns() []*Column {
	return slices.DeleteFunc(t.Copied(), func(c *Column) bool { return c.Family() != BinaryJSON })
}

func (t *Table) TypedJSONProblem() []migrate.Problem {
	retype := mydb.JoinEach(t.JsonColumns(), ", ", func(c *Column) string {
		return fmt.Sprintf("%[1]s = CAST(CAST(%[1]s AS CHAR) AS JSON)", mydb.Quote(c.Name))
	})
	return []migrate.Problem{SchemaProblem(
		fmt.Sprintf("table %s has JSON with decimal, date or binary members, which MySQL gives out only as numbers and strings", t),
		"store them as those", fmt.Sprintf("UPDATE %s SET %s;", t, retype))}
}

// Generic returns the catalog in the terms that the SQL adapters share.
func (c *Catalog) Generic() sqlschema.Database {
	described := sqlschema.Database{Quote: mydb.Quote, Err: sqlschema.ErrSchema}
	for _, t := range c.Tables {
		if !t.Exists {
			continue
		}
		shared := sqlschema.Table{Name: t.Name, Quoted: t.String(), Kind: t.Kind, Key: t.KeyName}
		for _, c := range t.Columns {
			if c.Name != mydb.SlotColumn {
				shared.Columns = append(shared.Columns,
					sqlschema.Column{Name: c.Name, Type: c.definition(), Generated: c.generated, Distinct: c.autoIncrement || c.DataType == "uuid"})
			}
		}
		for _, index := range t.Indexes {
			if index.unique {
				shared.Unique = append(shared.Unique, sqlschema.Index{Name: index.Name, Columns: index.Columns})
			}
		}
		for _, r := range t.Parents {
			shared.ForeignKeys = append(shared.ForeignKeys, r.ForeignKey)
		}
		described.Tables = append(described.Tables, shared)
	}
	return described
}
