package catalog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// This file has what the definitions alone show to be wrong.

// SchemaProblem is a fault in the user's definitions.
func SchemaProblem(detail, cure, statement string) migrate.Problem {
	return migrate.Problem{Kind: migrate.KindSchema, Detail: detail, Cure: cure, SQL: statement, Err: sqlschema.ErrSchema}
}

// Unready is a problem that setting up or adopting the database mends.
func Unready(detail, cure string) migrate.Problem {
	return migrate.Problem{Kind: migrate.KindUnready, Detail: detail, Cure: cure, Err: sqlschema.ErrSchema}
}

// Unmovable is a problem that does no harm on one node.
func Unmovable(detail, cure, statement string) migrate.Problem {
	return migrate.Problem{Kind: migrate.KindUnmovable, Detail: detail, Cure: cure, SQL: statement, Err: sqlschema.ErrSchema}
}

// MoveProblems returns all that the definitions have against a move, apart from undeclared
// tables and unique indexes, which lose no row in one and are reported before a plan.
func (c *Catalog) MoveProblems() []migrate.Problem {
	generic := slices.DeleteFunc(c.Generic().Problems(), func(p migrate.Problem) bool { return p.Kind.OnlyStopsMoves() })
	return slices.Concat(generic, c.Obstacles(), c.GuardProblems(), c.AdoptionProblems())
}

// GuardProblems are those that Setup mends.
func (c *Catalog) GuardProblems() (problems []migrate.Problem) {
	for _, t := range c.Tables {
		switch {
		case !t.Exists && t.Moves():
			problems = append(problems, Unready(fmt.Sprintf("%s table %s no longer exists", t.Kind, t),
				"give it back its name, or set the database up again, which forgets it").With(migrate.RemedySetup))
		case !t.Exists, t.Sharded() && len(t.DefinitionProblems()) > 0:
		case len(t.MissingTriggers()) > 0 || t.Sharded() && t.formHasChanged():
			problems = append(problems, Unready(fmt.Sprintf("table %s has lost its guard, or its keys have changed since that was made", t),
				"set it up again").With(migrate.RemedySetup))
		}
	}
	return problems
}

func (t *Table) formHasChanged() bool {
	form, _ := formOf(t.Column(t.KeyName), t.Form.Ordered())
	return form != t.Form
}

// AdoptionProblems are those that Adopt mends.
func (c *Catalog) AdoptionProblems() []migrate.Problem {
	switch unchecked := c.Unchecked(); {
	case c.Node.Stage == mydb.Upgraded:
		return []migrate.Problem{Unready("the database has been upgraded, and still serves instances of the older release",
			"deploy the new release everywhere, and then adopt it").With(migrate.RemedyAdopt)}
	case len(unchecked) > 0:
		return []migrate.Problem{Unready("the keys of "+mydb.JoinEach(unchecked, ", ", (*Table).String)+" have not been checked",
			"adopt the database, once every writer names its key").With(migrate.RemedyAdopt)}
	}
	return nil
}

// Obstacles returns the problems of MySQL's own that Setup and Adopt would not cure.
func (c *Catalog) Obstacles() (problems []migrate.Problem) {
	readsOf := c.readFinder()
	for _, t := range c.Moving() {
		if t.Global() {
			problems = append(problems, t.StorageProblems()...)
		} else if t.Column(t.KeyName) != nil { // or package sqlschema says so
			problems = append(problems, t.DefinitionProblems()...)
		}
		problems = slices.Concat(problems, t.TriggerProblems("INSERT", "DELETE"), t.triggerReads(readsOf), t.cascadeProblems())
	}
	for _, t := range c.Of(sqlschema.Reference) {
		problems = slices.Concat(problems, t.StorageProblems(), t.TriggerProblems("INSERT", "DELETE"))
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

// StorageProblems are those of how the table keeps its rows.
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

// TriggerProblems finds the user's triggers that would take moved rows for new or
// deleted ones. MySQL cannot turn them off, so they must ask who is writing.
func (t *Table) TriggerProblems(events ...string) (problems []migrate.Problem) {
	for _, found := range t.Triggers {
		_, event, _ := strings.Cut(found.Event, " ")
		if !found.Ours() && slices.Contains(events, event) && !strings.Contains(strings.ToLower(found.Body), "@sharding_mover") {
			problems = append(problems, Unmovable(
				fmt.Sprintf("trigger %s of %s would fire for rows that are only being copied or moved", mydb.Quote(found.Name), t),
				"put its body inside IF @sharding_mover IS NULL THEN ... END IF", ""))
		}
	}
	return problems
}

func (t *Table) cascadeProblems() (problems []migrate.Problem) {
	for _, r := range t.Parents {
		if !r.Parent.Moves() && (acts(r.OnDelete) || acts(r.OnUpdate)) {
			problems = append(problems, Unmovable(
				fmt.Sprintf("through %s, a change to %s, which is not sharded, changes rows of %s without firing their triggers", r.Name, r.ParentName, t),
				"make the foreign key RESTRICT",
				fmt.Sprintf("ALTER TABLE %[1]s DROP FOREIGN KEY %[2]s; ALTER TABLE %[1]s ADD CONSTRAINT %[2]s FOREIGN KEY (%[3]s) REFERENCES %[4]s (%[5]s);",
					t, mydb.Quote(r.Name), mydb.JoinEach(r.Columns, ", ", mydb.Quote), r.ParentName, mydb.JoinEach(r.ParentColumns, ", ", mydb.Quote))))
		}
	}
	return problems
}

// OrderProblems refuses plain integers under a layout of key ranges.
func (forms KeyForms) OrderProblems(keyspace migrate.Keyspace) []migrate.Problem {
	if !sqlschema.Ranged(keyspace) || !slices.Contains(forms, integerKey) {
		return nil
	}
	return []migrate.Problem{SchemaProblem("the layout places keys by their order, and as plain text 10 comes before 9",
		"declare the tables that have integer keys as ordered, and route by keys.IntText", "").With(migrate.RemedyOrdered)}
}

// KeyForms returns each form once.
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
	return mydb.JoinEach(t.JSONColumns(), " OR ", func(c *Column) string { return fmt.Sprintf("locate('%c', %s)", TypedMember, t.MemberTypes(c)) })
}

// MemberTypes returns an expression for the types within a JSON column's value.
func (t *Table) MemberTypes(c *Column) string {
	return memberTypes(t.String() + "." + mydb.Quote(c.Name))
}

// JSONColumns returns those of MySQL's binary JSON that are copied.
func (t *Table) JSONColumns() []*Column {
	return slices.DeleteFunc(t.Copied(), func(c *Column) bool { return c.Family() != BinaryJSON })
}

// TypedJSONProblem is that of a table in which some row meets [Table.TypedJSON].
func (t *Table) TypedJSONProblem() []migrate.Problem {
	retype := mydb.JoinEach(t.JSONColumns(), ", ", func(c *Column) string {
		return fmt.Sprintf("%[1]s = CAST(CAST(%[1]s AS CHAR) AS JSON)", mydb.Quote(c.Name))
	})
	return []migrate.Problem{SchemaProblem(
		fmt.Sprintf("table %s has JSON with decimal, date or binary members, which MySQL gives out only as numbers and strings", t),
		"store them as those", fmt.Sprintf("SET @sharding_maintenance = 1; UPDATE %s SET %s;", t, retype))}
}

// Generic returns the catalog in the terms that the SQL adapters share.
func (c *Catalog) Generic() sqlschema.Database {
	described := sqlschema.Database{Quote: mydb.Quote, Err: sqlschema.ErrSchema}
	for _, t := range c.Tables {
		if !t.Exists {
			continue
		}
		shared := sqlschema.Table{Name: t.Name, Quoted: t.String(), Kind: t.Kind, Key: t.KeyName, Distinct: t.Distinct, Claimed: t.uniqueNames()}
		for _, column := range t.Columns {
			shared.Columns = append(shared.Columns, sqlschema.Column{
				Name: column.Name, Type: column.definition(), Generated: column.generated, Nullable: column.nullable, Distinct: t.givesDistinct(column),
			})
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

// ConfinementProblems returns what confining calls and refusing other writes would break. The catalog must have its programs.
func (c *Catalog) ConfinementProblems() (problems []migrate.Problem) {
	guarded := slices.Concat(c.Moving(), c.Of(sqlschema.Reference))
	for _, p := range c.Programs {
		mentions := func(words ...string) bool {
			return slices.ContainsFunc(words, func(word string) bool { return sqltext.Mentions(p.Body, word) })
		}
		switch {
		case p.Kind != "EVENT":
			if mentions("COMMIT", "TRANSACTION") && slices.ContainsFunc(guarded, func(t *Table) bool { return len(t.Claimed) > 0 && mentions(t.Name) }) {
				problems = append(problems, Unmovable(fmt.Sprintf("%s may commit a value that is unique across nodes before it has been claimed", p),
					"leave the transaction to its caller", ""))
			}
			if uses := sqltext.DirectUses(p.Body); len(uses) > 0 && c.NeedsViews() {
				problems = append(problems, Unmovable(
					fmt.Sprintf("%s uses %s with an index hint, by partition or as a sequence, which its copy among the views that confine a call could not", p, mydb.Quote(uses[0].Name())),
					"rewrite it without that, or declare every sharded table unconfined", ""))
			}
		case mentions("sharding_maintenance"):
		case mentions("CALL"), mentions("INSERT", "UPDATE", "DELETE", "REPLACE") && slices.ContainsFunc(guarded, func(t *Table) bool { return mentions(t.Name) }):
			problems = append(problems, Unmovable(fmt.Sprintf("%s may write outside a guarded call, which an adopted node refuses", p),
				"move its work into the service; or, if it changes no key and may fail while keys move, start it with SET @sharding_maintenance = 1", ""))
		}
	}
	return problems
}

// InvisibleColumns returns a warning for each table that has any. A view cannot both have a column and hide it from SELECT *.
func (c *Catalog) InvisibleColumns() (problems []migrate.Problem) {
	for _, t := range c.Tables {
		hidden := mydb.First(t.Columns, func(c *Column) bool { return c.invisible && !c.autoIncrement })
		if hidden != nil && c.NeedsViews() {
			problems = append(problems, migrate.Problem{Kind: migrate.KindSchema, Warning: true,
				Detail: fmt.Sprintf("column %s of %s is invisible, so a confined call that names it will fail", mydb.Quote(hidden.Name), t),
				Cure:   "make it visible if the service names it"})
		}
	}
	return problems
}

// SlowTables returns a warning for each table that makes a move catch up by key.
func (c *Catalog) SlowTables() (problems []migrate.Problem) {
	for _, t := range c.Of(sqlschema.Sharded) {
		if len(t.Identity().Columns) == 0 {
			problems = append(problems, migrate.Problem{
				Kind: migrate.KindOversized, Warning: true,
				Detail: fmt.Sprintf("table %s has no primary key by which to mark a row, so each change makes a move copy all of that key's rows in it", t),
				Cure:   "add one, which may be invisible, if a key has many rows and is often written",
			})
		}
	}
	return problems
}
