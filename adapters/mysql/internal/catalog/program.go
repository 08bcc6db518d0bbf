package catalog

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/sqlschema"
)

// A Program is one of the user's views, routines or events.
type Program struct {
	Kind, Name string
	Body       string // with no mention of its database; empty if this account may not read it
	Definer    string // as in user@host
	created    string
}

func (p Program) String() string { return strings.ToLower(p.Kind) + " " + mydb.Quote(p.Name) }

// ReadPrograms adds the programs to a catalog, routines first, since views may call them.
func (c *Catalog) ReadPrograms(s *mydb.Session) error {
	var p Program
	c.Programs = nil
	err := s.Each(`SELECT * FROM (
		SELECT 1 AS turn, CAST(ROUTINE_TYPE AS BINARY), CAST(ROUTINE_NAME AS BINARY) AS name, CAST(coalesce(ROUTINE_DEFINITION, '') AS BINARY),
			CAST(DEFINER AS BINARY) AS definer, concat(LAST_ALTERED) FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = database()
		UNION ALL SELECT 2, 'VIEW', CAST(TABLE_NAME AS BINARY), CAST(VIEW_DEFINITION AS BINARY), CAST(DEFINER AS BINARY), concat(CHECK_OPTION, SECURITY_TYPE)
		FROM information_schema.VIEWS WHERE TABLE_SCHEMA = database()
		UNION ALL SELECT 3, 'EVENT', CAST(EVENT_NAME AS BINARY), CAST(EVENT_DEFINITION AS BINARY), CAST(DEFINER AS BINARY), ''
		FROM information_schema.EVENTS WHERE EVENT_SCHEMA = database()
	) programs WHERE left(name, 9) <> 'sharding_' ORDER BY turn, name`,
		[]any{new(int), &p.Kind, &p.Name, &p.Body, &p.Definer, &p.created}, func() { c.Programs = append(c.Programs, p) })
	for i, p := range c.Programs {
		c.Programs[i].Body = c.Unqualify(p.Body)
	}
	return err
}

// Unqualify takes the database's name from before those of its own objects.
func (c *Catalog) Unqualify(sql string) string {
	if !strings.Contains(sql, strings.ReplaceAll(c.Database, "`", "``")) && !strings.Contains(sql, c.Database) {
		return sql
	}
	return sqltext.Unqualify(sql, c.Database, func(name string) bool {
		same := func(other string) bool { return strings.EqualFold(name, other) }
		return slices.ContainsFunc(c.Sequences, same) || slices.ContainsFunc(c.Programs, func(p Program) bool { return same(p.Name) }) ||
			slices.ContainsFunc(c.Tables, func(t *Table) bool {
				return same(t.Name) || slices.ContainsFunc(t.Triggers, func(t Trigger) bool { return same(t.Name) })
			})
	})
}

// Localize makes a statement that was written for the cluster's first database, or for this one, fit any node.
func (c *Catalog) Localize(sql string) string {
	return sqltext.Localize(sql, func(name string) bool { return c.Table(name) != nil }, c.Database, c.Node.Origin)
}

// NamesItselfInText reports whether a string in a definition, which may be run as SQL, names an object with the database's name.
func (c *Catalog) NamesItselfInText(sql string) bool {
	for t := range sqltext.Tokens(sql) {
		if t.Kind == sqltext.String && c.Unqualify(t.Text[1:len(t.Text)-1]) != t.Text[1:len(t.Text)-1] {
			return true
		}
	}
	return false
}

// A Definition is a statement that creates an object in the session's database, and the settings that give it its meaning.
type Definition struct {
	mydb.Object
	settings [][2]string
}

// Show returns the definition of one of the user's objects. The catalog must have its programs.
func (c *Catalog) Show(s *mydb.Session, kind, name string) (d Definition, err error) {
	d = Definition{Object: mydb.Object{Kind: kind, Name: name}}
	if kind != "TABLE" { // its text is kept in the character set of whoever wrote it
		if err := s.Exec("SET character_set_results = utf8mb4"); err != nil {
			return d, err
		}
		defer func() { err = cmp.Or(err, s.Exec("SET character_set_results = NULL")) }()
	}
	rows, err := s.Conn.QueryContext(s.Ctx, "SHOW CREATE "+kind+" "+mydb.Quote(name))
	if err != nil {
		return d, err
	}
	defer func() { _ = rows.Close() }()
	columns, err := rows.Columns()
	if err != nil || !rows.Next() {
		return d, cmp.Or(err, rows.Err())
	}
	values, dest := mydb.RawRow(len(columns))
	if err := rows.Scan(dest...); err != nil {
		return d, err
	}
	for i, column := range columns {
		switch {
		case column == "sql_mode", column == "time_zone", column == "collation_connection":
			d.settings = append(d.settings, [2]string{column, string(values[i])})
		case strings.HasPrefix(column, "Create "), column == "SQL Original Statement":
			d.Statement = c.Unqualify(string(values[i]))
		}
	}
	if d.Statement == "" {
		return d, fmt.Errorf("%w: this user may not read the text of %s", sqlschema.ErrSettings, Program{Kind: kind, Name: name})
	}
	return d, nil
}

// Create runs the definition. With replace, it takes the place of a view or a routine of that name.
func (d Definition) Create(c *mydb.Session, replace bool) error {
	statement := d.Statement
	if rest, ok := strings.CutPrefix(statement, "CREATE "); ok && replace && (d.Kind == "VIEW" || c.MariaDB) {
		statement = "CREATE OR REPLACE " + rest
	} else if replace {
		if err := c.Alter("DROP " + d.Kind + " IF EXISTS " + mydb.Quote(d.Name)); err != nil {
			return err
		}
	}
	if len(d.settings) == 0 {
		return c.Alter(statement)
	}
	err := c.Exec("SET " + mydb.JoinEach(d.settings, ", ", func(s [2]string) string {
		return fmt.Sprintf("@sharding_own_%[1]s = @@%[1]s, %[1]s = _ascii %[2]s", s[0], mydb.HexLiteral(s[1]))
	}))
	if err != nil {
		return err
	}
	return cmp.Or(c.Alter(statement), c.Exec("SET "+mydb.JoinEach(d.settings, ", ", func(s [2]string) string { return s[0] + " = @sharding_own_" + s[0] })))
}

// CreateAll calls create for each item. One that needs a later one, as a view of a view does, waits for its turn.
func CreateAll[T any](items []T, create func(T) error) error {
	rest := slices.Clone(items)
	for failures := 0; len(rest) > 0; rest = rest[1:] {
		switch err := create(rest[0]); {
		case err == nil:
			failures = 0
		case mydb.HasNumber(err, mydb.UnknownTable) && failures < len(rest):
			rest, failures = append(rest, rest[0]), failures+1
		default:
			return err
		}
	}
	return nil
}

func digest(parts ...any) string {
	return fmt.Sprintf("%016x", xxhash.Sum64(fmt.Appendf(nil, "%q", fmt.Sprintln(parts...))))
}

// introducer is a string's character set, which MySQL may spell otherwise after it has rebuilt the table.
var introducer = regexp.MustCompile(`\b_[a-z0-9]+\\?'`)

// ReadChecks returns the conditions of each table's CHECK constraints, by its name.
func ReadChecks(s *mydb.Session) (map[string][]string, error) {
	query := `SELECT t.TABLE_NAME, concat(c.CHECK_CLAUSE, t.ENFORCED) FROM information_schema.CHECK_CONSTRAINTS c
		JOIN information_schema.TABLE_CONSTRAINTS t USING (CONSTRAINT_SCHEMA, CONSTRAINT_NAME) WHERE CONSTRAINT_SCHEMA = database() AND t.CONSTRAINT_TYPE = 'CHECK'`
	if s.MariaDB {
		query = "SELECT TABLE_NAME, CHECK_CLAUSE FROM information_schema.CHECK_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = database() AND " + users("TABLE_NAME")
	}
	checks := map[string][]string{}
	var name, condition string
	return checks, s.Each(query, []any{&name, &condition}, func() { checks[name] = append(checks[name], introducer.ReplaceAllString(condition, "'")) })
}

// words leaves out of a body what depends on how it was sent: spacing, comments and a last semicolon.
func words(body string) string {
	return strings.TrimRight(mydb.JoinEach(slices.Collect(sqltext.Tokens(body)), " ", func(t sqltext.Token) string { return t.Text }), "; ")
}

// PlainIndexes starts the names, in Shared, of what changes no answer.
const PlainIndexes = "an index of table "

// Shared returns a digest of each definition that all nodes must have alike, beyond those that package sqlschema compares.
func (c *Catalog) Shared(checks map[string][]string) map[string]string {
	shared := map[string]string{}
	for _, p := range c.Programs {
		shared["the definition of "+p.String()] = digest(words(p.Body))
	}
	for _, t := range slices.Concat(c.Moving(), c.Of(sqlschema.Reference)) {
		var defaults, indexes, constraints, triggers []string
		for _, column := range t.Columns {
			defaults = append(defaults, fmt.Sprint(column.Name, column.nullable, column.autoIncrement, column.touched, c.Unqualify(column.fallback), column.expression))
		}
		for _, index := range t.Indexes {
			if index.unique {
				constraints = append(constraints, fmt.Sprint(index.Columns))
			} else {
				indexes = append(indexes, fmt.Sprint(index.Columns))
			}
		}
		for _, r := range t.Parents {
			constraints = append(constraints, fmt.Sprint(r.Columns, r.OnDelete, r.OnUpdate))
		}
		for _, trigger := range t.Triggers {
			if !trigger.Ours() {
				triggers = append(triggers, trigger.Event+" "+words(c.Unqualify(trigger.Body)))
			}
		}
		slices.Sort(indexes)
		slices.Sort(constraints)
		shared["a default of table "+t.String()] = digest(defaults)
		shared[PlainIndexes+t.String()] = digest(indexes)
		shared["a unique index or a cascade of table "+t.String()] = digest(constraints)
		shared["a check of table "+t.String()] = digest(slices.Sorted(slices.Values(checks[t.Name])))
		shared["a trigger of table "+t.String()] = digest(triggers)
		shared["the declaration of table "+t.String()] = digest(t.Unconfined, t.HashTags, t.Distinct, t.uniqueNames())
	}
	return shared
}
