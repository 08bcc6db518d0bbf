package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/shardsql"
)

// A Claimed is an index that is unique across nodes, as clients need to know it. Databases save it.
type Claimed struct {
	Declared string // the name of the index, or of its column
	// The rest is empty while the table has no such index.
	Index  string
	ID     string // changes with anything that decides which values are equal
	Digest string // an expression for that of a row's value, which is null if the row has none
	// Value is the index's only column or expression, if it has just one. Argument makes a
	// parameter a value of that column, if that can be done.
	Value, Argument string
}

// A part is a column of an index, the start of one, or an expression.
type part struct {
	column, expression string
	prefix             int
}

func (t *Table) uniqueIndex(name string) *Index {
	return mydb.First(t.Indexes, func(i *Index) bool {
		return i.unique && (i.Name == name || len(i.parts) == 1 && name != "" && strings.EqualFold(i.parts[0].column, name))
	})
}

// uniqueNames returns the names of the claimed indexes that exist.
func (t *Table) uniqueNames() (names []string) {
	for _, c := range t.Claimed {
		if index := t.uniqueIndex(c.Declared); index != nil {
			names = append(names, index.Name)
		}
	}
	return names
}

func (t *Table) declareUnique(given shardsql.Table) (fault string) {
	var claimed []Claimed
	for _, name := range given.Unique {
		index := t.uniqueIndex(name)
		switch {
		case given.Kind != shardsql.Sharded:
			return fmt.Sprintf("is to be %s, so its indexes need not be declared unique", given.Kind)
		case index == nil:
			return "has no unique index that is named " + mydb.Quote(name) + ", or is on that column alone"
		case slices.ContainsFunc(index.parts, func(p part) bool { return sqltext.Mentions(p.expression, "ARRAY") }):
			return "has many values for each row in index " + mydb.Quote(index.Name)
		}
		if !slices.ContainsFunc(claimed, func(c Claimed) bool { return t.uniqueIndex(c.Declared) == index }) {
			claimed = append(claimed, Claimed{Declared: name})
		}
	}
	t.Claimed = claimed
	return ""
}

// describeClaimed brings the descriptions up to date with the definitions.
func (t *Table) describeClaimed() {
	for i, was := range t.Claimed {
		t.Claimed[i] = Claimed{Declared: was.Declared}
		if index := t.uniqueIndex(was.Declared); index != nil {
			c := &t.Claimed[i]
			c.Index, c.ID, c.Digest = index.Name, t.claimID(index), t.digestOf(index, "")
			if len(index.parts) == 1 {
				c.Value, c.Argument = t.valueOf(index.parts[0], ""), t.Column(index.parts[0].column).argument()
			}
		}
	}
}

func (t *Table) claimID(index *Index) string {
	return digest(t.Name, t.digestOf(index, ""), mydb.JoinEach(t.columnsOf(index), " ", func(c *Column) string { return c.collation }))
}

// columnsOf returns those that an index's values depend on.
func (t *Table) columnsOf(index *Index) []*Column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c *Column) bool {
		return !slices.ContainsFunc(index.parts, func(p part) bool { return p.column == c.Name || strings.Contains(p.expression, mydb.Quote(c.Name)) })
	})
}

// valueOf returns a part's whole column, or its expression. The prefix is empty or ends in a dot.
func (t *Table) valueOf(p part, prefix string) string {
	if p.column != "" {
		return prefix + mydb.Quote(p.column)
	}
	expression := strings.NewReplacer(`\'`, `'`, `\\`, `\`).Replace(p.expression) // information_schema escapes it once more
	var columns []sqltext.Use
	for token := range sqltext.Tokens(expression) {
		if token.Kind == sqltext.Quoted {
			columns = append(columns, sqltext.Use{Token: token})
		}
	}
	return "(" + sqltext.Qualify(expression, prefix, columns) + ")"
}

// digestOf returns an expression that is equal for rows which the index finds equal, in any session.
func (t *Table) digestOf(index *Index, prefix string) string {
	parts := mydb.JoinEach(index.parts, ", ',', ", func(p part) string {
		value, c := t.valueOf(p, prefix), t.Column(p.column)
		if p.prefix > 0 {
			value = fmt.Sprintf("left(%s, %d)", value, p.prefix)
		}
		weight := fmt.Sprintf("weight_string(if(%[1]s = rtrim(%[1]s), rtrim(%[1]s), %[1]s))", value) // most collations ignore trailing spaces
		switch {
		case c == nil:
			value = fmt.Sprintf("if(charset(%[1]s) = 'binary', CAST(%[1]s AS BINARY), %[2]s)", value, weight)
		case c.Family() == raw && c.collation != "":
			value = weight
		case c.DataType == "timestamp":
			value = "concat(unix_timestamp(" + value + "))"
		case c.Integer():
			value = "concat(" + value + " + 0)" // without its ZEROFILL
		case c.Family() != raw:
			value = c.Read(prefix)
		}
		return "hex(" + value + ")"
	})
	return "left(sha2(concat(" + parts + "), 256), 32)"
}

// argument converts a parameter as the column would store it, or is "" if no cast does that.
func (c *Column) argument() string {
	switch {
	case c == nil:
	case c.Family() == raw && c.collation != "":
		return fmt.Sprintf("convert(? USING %s) COLLATE %s", c.charset, c.collation)
	case c.Integer():
		return "CAST(? AS DECIMAL(65))"
	case c.DataType == "uuid":
		return "CAST(? AS UUID)"
	case strings.HasSuffix(c.DataType, "binary"):
		return "CAST(? AS BINARY)"
	}
	return ""
}

// witnessOf returns an expression for a condition by which the index finds a row's value, as far as it has whole columns.
func (t *Table) witnessOf(index *Index, prefix string) string {
	terms := "'true'"
	for _, name := range index.Columns {
		term := func(before, value, after string) {
			terms += ", " + mydb.HexLiteral(" AND "+mydb.Quote(name)+" = "+before) + ", " + value + "(" + prefix + mydb.Quote(name) + "), " + mydb.HexLiteral(after)
		}
		switch c := t.Column(name); {
		case c == nil:
		case c.Family() == raw:
			term("_"+cmp.Or(c.charset, "binary")+" X'", "hex", "'")
		case c.Integer():
			term("", "concat", "")
		case c.DataType == "uuid":
			term("'", "concat", "'")
		}
	}
	return "concat(" + terms + ")"
}

// Claiming returns the indexes whose values calls claim. Until the table has been adopted there are none, since its writers may know no key.
func (t *Table) Claiming() []Claimed {
	if !t.Exists || !t.catalog.Node.Stage.Checks() || t.Adoption == Unguarded {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(t.Claimed), func(c Claimed) bool { return t.uniqueIndex(c.Declared) == nil })
}

// ClaimIDs returns the IDs of the indexes that the tables are Claiming.
func (c *Catalog) ClaimIDs() (ids []string) {
	for _, t := range c.Tables {
		for _, index := range t.Claiming() {
			ids = append(ids, index.ID)
		}
	}
	return ids
}

// Label names an index for people, and ends with its ID.
func (c Claimed) Label(table string) string { return table + "." + c.Index + " #" + c.ID }

// IDOf returns the ID in a label.
func IDOf(label string) string { return label[strings.LastIndexByte(label, '#')+1:] }

// Values returns a query for the digest, the key and the witness of each row's value in an index.
func (t *Table) Values(c Claimed) string {
	return fmt.Sprintf("SELECT %[1]s, %[2]s, %[3]s FROM %[4]s WHERE %[1]s IS NOT NULL AND %[2]s IS NOT NULL", c.Digest, t.Key(""), t.witnessOf(t.uniqueIndex(c.Declared), ""), t)
}

// withNotes adds to the triggers the noting of the values that a call must claim.
func (t *Table) withNotes(triggers []Trigger) []Trigger {
	var inserted, updated string
	updateEvent := t.updateEvent() // so that they share a trigger with the guard
	for _, c := range t.Claiming() {
		index := t.uniqueIndex(c.Declared)
		shown := mydb.JoinEach(index.parts, ", ", func(p part) string { return "left(convert(" + t.valueOf(p, "NEW.") + " USING utf8mb4), 64)" })
		if slices.ContainsFunc(t.columnsOf(index), func(c *Column) bool { return c.IsBytes() && c.collation == "" }) {
			shown = mydb.JoinEach(index.parts, ", ", func(p part) string { return "left(hex(" + t.valueOf(p, "NEW.") + "), 64)" })
		}
		note := fmt.Sprintf(`IF (@sharding_slot IS NOT NULL OR @sharding_mover IS NULL) AND %[1]s IS NOT NULL THEN
IF @sharding_slot IS NULL THEN CALL sharding_unclaimed('%[2]s');
ELSE CALL sharding_note(concat_ws(',', '%[2]s', %[1]s, hex(%[3]s), hex(%[4]s), hex(concat_ws('-', %[5]s))));
END IF; END IF;
`,
			t.digestOf(index, "NEW."), t.claimID(index), t.Key("NEW."), t.witnessOf(index, "NEW."), shown)
		watched := t.columnsOf(index)
		if t.HashTags { // a row may then change its key
			watched = append(watched, t.Column(t.KeyName))
		}
		if slices.ContainsFunc(watched, func(c *Column) bool { return c.generated || c.touched }) {
			updateEvent = "AFTER UPDATE"
		}
		same := mydb.JoinEach(watched, " AND ", func(c *Column) string {
			return fmt.Sprintf("CAST(OLD.%[1]s AS BINARY) <=> CAST(NEW.%[1]s AS BINARY)", mydb.Quote(c.Name))
		})
		inserted, updated = inserted+note, updated+"IF NOT ("+same+") THEN\n"+note+"END IF;\n"
	}
	for _, notes := range []Trigger{{Event: "AFTER INSERT", Body: inserted}, {Event: updateEvent, Body: updated}} {
		switch i := slices.IndexFunc(triggers, func(other Trigger) bool { return other.Event == notes.Event }); {
		case notes.Body == "":
		case i >= 0:
			triggers[i].Body = "BEGIN\n" + triggers[i].Body + ";\n" + notes.Body + "END"
		default:
			triggers = append(triggers, Trigger{Event: notes.Event, Body: "BEGIN\n" + notes.Body + "END"})
		}
	}
	return triggers
}
