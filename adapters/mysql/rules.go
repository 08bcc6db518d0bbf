package mysql

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

// This file has what the definitions alone show to be wrong.

func schemaProblem(detail, cure, statement string) migrate.Problem {
	return migrate.Problem{Kind: migrate.KindSchema, Detail: detail, Cure: cure, SQL: statement, Err: ErrSchema}
}

func unready(detail, cure string) migrate.Problem {
	return migrate.Problem{Kind: migrate.KindUnready, Detail: detail, Cure: cure, Err: ErrSchema}
}

// problems returns all that is wrong with a database that has been set up.
func (c *catalog) problems() []migrate.Problem {
	problems := c.obstacles()
	for _, t := range c.tables {
		switch {
		case !t.sharded():
		case !t.exists:
			problems = append(problems, unready(fmt.Sprintf("sharded table %s no longer exists", t), "give it back its name, or set the database up again, which forgets it").With(migrate.RemedySetup))
		case len(t.definitionProblems()) > 0:
		case len(t.equipmentProblems()) > 0:
			problems = append(problems, t.equipmentProblems()...)
		case t.adoption != adopted || !t.indexed():
			problems = append(problems, unready(fmt.Sprintf("table %s may have rows without a slot, or lacks their index", t), "adopt its rows").With(migrate.RemedyAdopt))
		}
	}
	return problems
}

// obstacles returns the problems that Setup and Adopt would not cure.
func (c *catalog) obstacles() []migrate.Problem {
	problems := c.describe().Problems()
	for _, t := range c.of(Sharded) {
		if t.column(t.keyName) != nil { // or that has been said
			problems = append(problems, t.definitionProblems()...)
		}
		problems = slices.Concat(problems, t.triggerProblems("INSERT", "UPDATE", "DELETE"), t.cascadeProblems())
		if len(t.identity().columns) == 0 {
			problems = append(problems, migrate.Problem{
				Kind: migrate.KindOversized, Warning: true,
				Detail: fmt.Sprintf("table %s has no primary key by which to mark a row, so each change makes a move copy all of that key's rows in it", t),
				Cure:   "add one, which may be invisible, if a key has many rows and is often written",
			})
		}
	}
	for _, t := range c.of(Reference) {
		problems = append(problems, t.storageProblems()...)
	}
	return problems
}

// definitionProblems are those that keep a table from being sharded.
func (t *table) definitionProblems() []migrate.Problem {
	key := t.column(t.keyName)
	if key == nil {
		return []migrate.Problem{schemaProblem(fmt.Sprintf("table %s no longer has its key column %s", t, quote(t.keyName)), "give the column its old name", "")}
	}
	problems := t.storageProblems()
	form, err := formOf(key, t.form.ordered())
	if err == nil && form.ordered() != t.form.ordered() {
		err = fmt.Errorf("has type %s, and was ordered", key.fullType)
	}
	if err != nil {
		problems = append(problems, schemaProblem(fmt.Sprintf("key %s of %s %v", quote(key.name), t, err), "change its type", ""))
	}
	return problems
}

func (t *table) storageProblems() (problems []migrate.Problem) {
	if t.engine != "InnoDB" {
		problems = append(problems, schemaProblem(fmt.Sprintf("table %s uses %s, whose writes cannot be undone with a refused call", t, t.engine),
			"make it InnoDB", fmt.Sprintf("ALTER TABLE %s ENGINE = InnoDB;", t)))
	}
	if t.sort != "BASE TABLE" {
		problems = append(problems, schemaProblem(fmt.Sprintf("table %s is system-versioned, and its history cannot be moved", t), "drop its versioning", ""))
	}
	for _, c := range t.copied() {
		if c.family() == unknownFamily {
			problems = append(problems, schemaProblem(fmt.Sprintf("column %s of %s has type %s, which is not known to survive a copy", quote(c.name), t, c.fullType),
				"change its type", ""))
		}
	}
	for _, c := range t.columns {
		indexed := slices.ContainsFunc(t.indexes, func(i *index) bool { return slices.Contains(i.columns, c.name) })
		if c.generated && (c.stored || indexed) && t.zoned(c) {
			problems = append(problems, schemaProblem(
				fmt.Sprintf("generated column %s of %s depends on its writer's time zone, so computing it again could change it", quote(c.name), t),
				"compute it from a DATETIME, or make it an ordinary column, or a VIRTUAL one with no index", ""))
		}
	}
	return problems
}

// zoned reports whether a column's value may depend on the session's time zone.
// Whether a TIMESTAMP is null, which is how rows are often marked deleted, does not.
func (t *table) zoned(c *column) bool {
	expression := strings.ToLower(c.expression)
	if c.dataType == "timestamp" || strings.Contains(expression, "from_unixtime(") || strings.Contains(expression, "unix_timestamp(") {
		return true
	}
	others := &table{columns: slices.DeleteFunc(slices.Clone(t.columns), func(other *column) bool { return other == c })}
	return c.generated && slices.ContainsFunc(others.columns, func(other *column) bool {
		name := strings.ToLower(quote(other.name))
		nullTests := strings.Count(expression, name+" is null") + strings.Count(expression, name+" is not null")
		return strings.Count(expression, name) > nullTests && others.zoned(other)
	})
}

// equipmentProblems are those that Setup mends, in a table with no definitionProblems.
func (t *table) equipmentProblems() []migrate.Problem {
	if key := t.column(t.keyName); key != nil {
		if form, _ := formOf(key, t.form.ordered()); form == t.form && t.column(slotColumn) != nil && len(t.missingTriggers()) == 0 {
			return nil
		}
	}
	return []migrate.Problem{unready(fmt.Sprintf("table %s lacks its slot column or triggers, or its keys have changed since they were made", t), "set it up again").With(migrate.RemedySetup)}
}

// triggerProblems finds the user's triggers that would take moved rows for new or
// deleted ones. MySQL cannot turn them off, so they must ask who is writing.
func (t *table) triggerProblems(events ...string) (problems []migrate.Problem) {
	for _, found := range t.triggers {
		_, event, _ := strings.Cut(found.event, " ")
		if !found.ours() && slices.Contains(events, event) && !strings.Contains(strings.ToLower(found.body), "@sharding_mover") {
			problems = append(problems, schemaProblem(
				fmt.Sprintf("trigger %s of %s would fire for rows that are only being moved or given a slot", quote(found.name), t),
				"put its body inside IF @sharding_mover IS NULL THEN ... END IF", ""))
		}
	}
	return problems
}

func (t *table) cascadeProblems() (problems []migrate.Problem) {
	for _, r := range t.parents {
		if !r.parent.sharded() && (acts(r.onDelete) || acts(r.onUpdate)) {
			problems = append(problems, schemaProblem(
				fmt.Sprintf("through %s, a change to %s, which is not sharded, changes rows of %s without firing their triggers", r.Name, r.Parent, t),
				"make the foreign key RESTRICT",
				fmt.Sprintf("ALTER TABLE %[1]s DROP FOREIGN KEY %[2]s; ALTER TABLE %[1]s ADD CONSTRAINT %[2]s FOREIGN KEY (%[3]s) REFERENCES %[4]s (%[5]s);",
					t, quote(r.Name), joinEach(r.Columns, ", ", quote), r.Parent, joinEach(r.ParentColumns, ", ", quote))))
		}
	}
	return problems
}

func (forms keyForms) orderProblems(keyspace migrate.Keyspace) []migrate.Problem {
	if keyspace == nil || !strings.HasPrefix(keyspace.Scheme(), "ranges") || !slices.Contains(forms, integerKey) {
		return nil
	}
	return []migrate.Problem{schemaProblem("the layout places keys by their order, and as plain text 10 comes before 9",
		"declare the tables that have integer keys as ordered, and route by keys.IntText", "").With(migrate.RemedyOrdered)}
}

func (c *catalog) keyForms() (forms keyForms) {
	for _, t := range c.of(Sharded) {
		if !slices.Contains(forms, t.form) {
			forms = append(forms, t.form)
		}
	}
	return forms
}

// typedJSON returns the condition that a row's JSON cannot be copied, or "" if it has none.
func (t *table) typedJSON() string {
	return joinEach(t.jsonColumns(), " OR ", func(c *column) string { return fmt.Sprintf("locate('%c', %s)", typedMember, t.memberTypes(c)) })
}

func (t *table) memberTypes(c *column) string { return memberTypes(t.String() + "." + quote(c.name)) }

func (t *table) jsonColumns() []*column {
	return slices.DeleteFunc(t.copied(), func(c *column) bool { return c.family() != binaryJSON })
}

func (t *table) typedJSONProblem() []migrate.Problem {
	retype := joinEach(t.jsonColumns(), ", ", func(c *column) string { return fmt.Sprintf("%[1]s = CAST(CAST(%[1]s AS CHAR) AS JSON)", quote(c.name)) })
	return []migrate.Problem{schemaProblem(
		fmt.Sprintf("table %s has JSON with decimal, date or binary members, which MySQL gives out only as numbers and strings", t),
		"store them as those", fmt.Sprintf("UPDATE %s SET %s;", t, retype))}
}

// describe returns the catalog in the terms that the SQL adapters share.
func (c *catalog) describe() schema.Database {
	described := schema.Database{Quote: quote, Err: ErrSchema}
	for _, t := range c.tables {
		if !t.exists {
			continue
		}
		shared := schema.Table{Name: t.name, Quoted: t.String(), Kind: t.kind, Key: t.keyName}
		for _, c := range t.columns {
			if c.name != slotColumn {
				shared.Columns = append(shared.Columns,
					schema.Column{Name: c.name, Type: c.definition(), Generated: c.generated, Distinct: c.autoIncrement || c.dataType == "uuid"})
			}
		}
		for _, index := range t.indexes {
			if index.unique {
				shared.Unique = append(shared.Unique, schema.Index{Name: index.name, Columns: index.columns})
			}
		}
		for _, r := range t.parents {
			shared.ForeignKeys = append(shared.ForeignKeys, r.ForeignKey)
		}
		described.Tables = append(described.Tables, shared)
	}
	return described
}
