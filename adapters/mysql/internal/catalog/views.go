package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// A call's connection uses a database of views that have the tables' names. Keyed calls and
// reads across shards have one each, because MySQL uses no index for a condition that serves both.
// Calls with no key have a third, which has the global tables in place of the sharded ones.

// A Derived is an object that follows from the user's definitions.
type Derived struct {
	Database string
	// Object has no Statement if it is a copy of the user's view or routine.
	mydb.Object
	Digest string // of what it follows from; empty if this account cannot tell
}

// ID is its name in sharding_derived.
func (d Derived) ID() string { return d.Kind + " " + mydb.Quote(d.Database) + "." + mydb.Quote(d.Name) }

// wantedDerived returns all that confinement needs, in an order in which they can be made.
// The catalog must have its programs.
func (c *Catalog) wantedDerived() []Derived {
	if !c.Confines() {
		return nil
	}
	var functions, views []Derived
	names := map[mydb.Sibling][]string{}
	call := func(returns, body string) string {
		definition := " RETURNS " + returns + " DETERMINISTIC READS SQL DATA " + body
		name := "sharding_" + digest(definition)
		if !slices.ContainsFunc(functions, func(d Derived) bool { return d.Name == name }) {
			parameters := "()"
			if body == hides {
				parameters = "(sought varbinary(3072))"
			}
			functions = append(functions, own(c.Database, "FUNCTION", name, "CREATE FUNCTION "+name+parameters+definition))
		}
		return mydb.Quote(c.Database) + "." + name
	}
	for _, t := range c.Tables {
		if !t.Exists || t.Kind == sqlschema.Undeclared || t.Sharded() && t.Column(t.KeyName) == nil {
			continue
		}
		bySibling := map[mydb.Sibling]string{mydb.KeyViews: t.View(""), mydb.AllViews: t.readOnlyView()}
		switch t.Kind {
		case sqlschema.Reference:
			bySibling[mydb.KeyViews], bySibling[mydb.GlobalViews] = t.readOnlyView(), t.readOnlyView()
		case sqlschema.Global:
			bySibling = map[mydb.Sibling]string{mydb.GlobalViews: t.View("")}
		case sqlschema.Sharded:
			showsAll := once(call("boolean", t.whileSpelt(t.Form.bit(), "", "@sharding_hiding IS NOT TRUE")))
			bySibling[mydb.AllViews] = t.View(showsAll + " OR NOT " + call("boolean", hides) + "(" + t.Key("") + ")")
			bySibling[mydb.KeyViews] = t.keyedView(call)
		default:
		}
		for _, sibling := range mydb.Siblings {
			if statement := bySibling[sibling]; statement != "" {
				views, names[sibling] = append(views, own(sibling.Of(c.Database), "VIEW", t.Name, statement)), append(names[sibling], t.Name)
			}
		}
	}
	for _, sibling := range c.Siblings() {
		views = append(views, c.copies(sibling, names[sibling])...)
	}
	return append(functions, views...)
}

// ViewFunctions returns the names of the functions that the tables' views call.
func (c *Catalog) ViewFunctions() (names []string) {
	for _, d := range c.wantedDerived() {
		if d.Database == c.Database {
			names = append(names, d.Name)
		}
	}
	return names
}

// copies returns those of the user's views and routines, for a database of views that has the named tables.
func (c *Catalog) copies(sibling mydb.Sibling, names []string) (copies []Derived) {
	tables := digest(names) // a view is copied only where its tables are
	for _, p := range c.Programs {
		copied := Derived{Database: sibling.Of(c.Database), Object: mydb.Object{Kind: p.Kind, Name: p.Name}}
		switch {
		case p.Kind == "EVENT":
			continue
		case p.Body == "":
		case p.Kind == "VIEW":
			copied.Digest = digest(p.Body, p.Definer, p.created, tables)
		default:
			copied.Digest = digest(p.Body, p.Definer, p.created)
		}
		copies = append(copies, copied)
	}
	return copies
}

func own(database, kind, name, statement string) Derived {
	return Derived{database, mydb.Object{Kind: kind, Name: name, Statement: statement}, digest(statement)}
}

// once keeps MariaDB from calling a function again for each row.
func once(function string) string { return "(SELECT " + function + "() FROM DUAL WHERE true)" }

const hides = `BEGIN
DECLARE hidden boolean;
SELECT EXISTS (SELECT 1 FROM sharding_keys k JOIN sharding_fences f USING (slot, epoch) WHERE k.row_key = sought AND f.state NOT IN (2, 4))
OR @sharding_hiding = 2 AND EXISTS (SELECT 1 FROM sharding_hidden h WHERE h.reader = connection_id() AND h.digest = unhex(sha2(sought, 256))) INTO hidden;
RETURN hidden;
END`

func (t *Table) selection(condition string) string {
	visible := slices.DeleteFunc(slices.Clone(t.Columns), func(c *Column) bool { return c.invisible })
	slices.SortFunc(visible, func(a, b *Column) int { return cmp.Compare(a.position, b.position) })
	query := "SELECT " + mydb.JoinEach(visible, ", ", func(c *Column) string { return mydb.Quote(c.Name) }) + " FROM " + mydb.Quote(t.catalog.Database) + "." + t.String()
	if condition != "" {
		query += " WHERE " + condition
	}
	return query
}

// View returns the statement that creates a view of the rows that meet a condition, which may be empty.
func (t *Table) View(condition string) string { return t.viewOf(t.selection(condition)) }

// readOnlyView selects from a derived table, which the optimizer merges and no statement can change.
func (t *Table) readOnlyView() string {
	return t.viewOf("SELECT * FROM (" + t.selection("") + ") " + t.String())
}

func (t *Table) viewOf(query string) string {
	security := "DEFINER"
	if t.Invoker {
		security = "INVOKER"
	}
	return "CREATE ALGORITHM = MERGE SQL SECURITY " + security + " VIEW " + t.String() + " AS " + query
}

// keyedView calls call for the name of a function that it needs.
func (t *Table) keyedView(call func(returns, body string) string) string {
	key := once(call(t.keyFunction()))
	condition := mydb.Quote(t.KeyName) + " = " + key
	switch {
	case t.Unconfined:
		return t.View(key + " IS NULL OR " + key + " IS NOT NULL") // true, unless the key is misspelt
	case t.HashTags && !t.tagIsKey():
		condition += " OR " + tagOf(t.Key("")) + " = " + once(call("varbinary(3072)", "RETURN @sharding_tag"))
	}
	if t.Guarded() { // and INSERT IGNORE would drop a row that fails the option, before a trigger could refuse it
		return t.View(condition)
	}
	return t.View(condition) + " WITH CHECK OPTION"
}

// tagIsKey reports whether the column can hold no brace, so that of the keys with a tag it has only the tag itself.
func (t *Table) tagIsKey() bool { return !t.Form.isText() && t.Form.bit() != bytesKey.bit() }

// keyFunction returns the type and the body of a function for the call's key, as a value of
// the key column. That is null if the column cannot hold it, and so equals no row's.
func (t *Table) keyFunction() (returns, body string) {
	column, bit, key := t.Column(t.KeyName), t.Form.bit(), "@sharding_key"
	if t.HashTags && t.tagIsKey() {
		bit, key = bit<<tagShift, "coalesce(@sharding_tag, @sharding_key)"
	}
	text := "convert(" + key + " USING utf8mb4)"
	switch {
	case t.Form.Integer():
		number := "CAST(" + text + " AS DECIMAL(65))"
		if t.Form == intTextKey {
			number = fmt.Sprintf("if(%[1]s LIKE '-%%', -%[2]s - 10000000000000000000, %[2]s)", text, number)
		}
		returns, bounds := "bigint", "-9223372036854775808 AND 9223372036854775807"
		if !column.Integer() {
			return "decimal(65)", t.whileSpelt(bit, "", number)
		} else if strings.Contains(column.FullType, "unsigned") {
			returns, bounds = "bigint unsigned", "0 AND 18446744073709551615"
		}
		return returns, t.whileSpelt(bit, "", fmt.Sprintf("if(%[1]s BETWEEN %[2]s, %[1]s, NULL)", number, bounds))
	case t.Form == timeTextKey:
		return "datetime(6)", t.whileSpelt(bit, "", "CAST(replace(replace("+text+", 'T', ' '), 'Z', '') AS DATETIME(6))")
	case t.Form == uuidKey:
		return "uuid", t.whileSpelt(bit, "", text)
	case t.Form.isText():
		if column.charset != "utf8mb4" {
			text = fmt.Sprintf("if(CAST(convert(convert(%[1]s USING %[2]s) USING utf8mb4) AS BINARY) = %[3]s, %[1]s, NULL)", text, column.charset, key)
		}
		return fmt.Sprintf("varchar(3072) CHARACTER SET %s COLLATE %s", column.charset, column.collation), t.whileSpelt(bit, "", text)
	case t.Form == bytesKey:
		return "varbinary(3072)", t.whileSpelt(bit, "", key)
	}
	return "varbinary(3072)", t.whileSpelt(bit, " AND (length("+key+") = "+strings.TrimPrefix(string(t.Form), string(bytesKey))+") IS NOT FALSE", key)
}

// whileSpelt returns the body of a function that fails unless the call's keys are in the table's form.
func (t *Table) whileSpelt(bit int, also, result string) string {
	return fmt.Sprintf(`BEGIN
IF @sharding_forms & %d%s THEN RETURN %s; END IF;
IF @sharding_forms IS NULL THEN SIGNAL SQLSTATE 'SH004' SET MESSAGE_TEXT = 'this view is for guarded calls; use the table itself'; END IF;
SIGNAL SQLSTATE 'SH007' SET MESSAGE_TEXT = 'it must be %s';
END`, bit, also, result, t.Form.Rule())
}

// StaleDerived returns the wanted objects that are missing or out of date, and the IDs of those that are no longer wanted.
func (c *Catalog) StaleDerived(s *mydb.Session) (stale []Derived, surplus []string, err error) {
	recorded := map[string]string{}
	var d Derived
	var id string
	if err := s.Each("SELECT name, digest FROM sharding_derived", []any{&id, &d.Digest}, func() { recorded[id] = d.Digest }); err != nil {
		return nil, nil, err
	}
	wanted, present := c.wantedDerived(), map[string]bool{}
	if len(wanted) > 0 {
		err = s.Each(mydb.JoinEach(c.Databases(), " UNION ALL ", func(name string) string {
			return fmt.Sprintf(`SELECT %[1]s, 'VIEW', CAST(TABLE_NAME AS BINARY) FROM information_schema.TABLES WHERE TABLE_SCHEMA = %[2]s
				UNION ALL SELECT %[1]s, CAST(ROUTINE_TYPE AS BINARY), CAST(ROUTINE_NAME AS BINARY) FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = %[2]s`,
				mydb.HexLiteral(name), mydb.TextLiteral(name))
		}), []any{&d.Database, &d.Kind, &d.Name}, func() { present[d.ID()] = true })
	}
	for _, d := range wanted {
		if was := recorded[d.ID()]; was != d.Skipped() && (!present[d.ID()] || d.Digest != "" && d.Digest != was) {
			stale = append(stale, d)
		}
		delete(recorded, d.ID())
	}
	// A dump that was restored under another name has records of the original's objects, which are not ours to drop.
	for id := range recorded {
		_, name, _ := strings.Cut(id, " ")
		if strings.HasPrefix(name, mydb.Quote(c.Database)+".") || strings.HasPrefix(name, strings.TrimSuffix(mydb.Quote(mydb.SiblingPrefix(c.Database)), "`")) {
			surplus = append(surplus, id)
		}
	}
	slices.Sort(surplus)
	slices.Reverse(surplus) // views before the functions that they call
	return stale, surplus, err
}

// Skipped is the digest of a view that was not copied, because the original is broken or uses a table that those calls may not.
func (d Derived) Skipped() string { return "-" + d.Digest[min(1, len(d.Digest)):] }

// Withdraw leaves columns out of a table's views, and reports whether it had any of them.
func (c *Catalog) Withdraw(table string, columns []string) (had bool) {
	t := c.anyCase(table)
	for _, name := range columns {
		if t != nil && t.Column(name) != nil {
			t.Column(name).invisible, had = true, true
		}
	}
	return had
}
