// Package pgkey goes between a key, which is text, and the column that holds it: how
// the column spells it, the SQL that finds its rows, and listing a table's keys.
package pgkey

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/keys"
	"github.com/sharding/sharding/migrate"
)

// A Column is the key column of a sharded table.
type Column struct {
	Name    string
	Base    string // the type under any domain, as in "int4"
	Type    string // the same, as SQL takes it
	Scale   *int   // of a numeric that has one
	Ordered bool   // its key is keys.IntText or keys.TimeText of it
	Loose   bool   // its collation finds different texts equal
	Narrow  bool   // the database knows the case of ASCII letters only
	Indexed bool   // an index has all the rows in its order
}

// Global stands in for the key column of a global table, in which every row has [migrate.GlobalKey].
var Global = Column{Name: "tableoid", Base: "text", Type: "text"}

// IsGlobal reports whether the column is [Global]. None of the user's can have its name.
func (c Column) IsGlobal() bool { return c.Name == Global.Name }

// DescribeSQL returns a subquery for a [Column] as JSON, or null if the table has none
// of that name. Its arguments are SQL. A domain has its base type's output function.
func DescribeSQL(table, name, ordered string) string {
	return fmt.Sprintf(`(SELECT jsonb_build_object('Name', a.attname, 'Ordered', %[3]s,
			'Base', regexp_replace(output.proname, '_?out$', ''), 'Type', format_type(output.proargtypes[0], -1),
			'Scale', CASE WHEN output.proname = 'numeric_out' AND greatest(a.atttypmod, y.typtypmod) >= 4
				THEN greatest(0, (((greatest(a.atttypmod, y.typtypmod) - 4) & 2047) # 1024) - 1024) END,
			'Loose', EXISTS (SELECT FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic),
			'Narrow', (SELECT datctype IN ('C', 'POSIX') FROM pg_database WHERE datname = current_database()),
			'Indexed', EXISTS (SELECT FROM pg_index i JOIN pg_opclass o ON o.oid = i.indclass[0] JOIN pg_am m ON m.oid = o.opcmethod
				WHERE i.indrelid = a.attrelid AND i.indkey[0] = a.attnum AND i.indisvalid AND i.indpred IS NULL
					AND i.indcollation[0] = a.attcollation AND o.opcdefault AND m.amname = 'btree'))
		FROM pg_attribute a JOIN pg_type y ON y.oid = a.atttypid JOIN pg_proc output ON output.oid = y.typoutput
		WHERE a.attrelid = %[1]s AND a.attname = %[2]s AND NOT a.attisdropped)`, table, name, ordered)
}

func (c Column) is(bases ...string) bool { return slices.Contains(bases, c.Base) }

// Integer reports whether the column is of an integer type.
func (c Column) Integer() bool { return c.is("int2", "int4", "int8") }

// Temporal reports whether it is a date or a timestamp.
func (c Column) Temporal() bool { return c.is("date", "timestamp", "timestamptz") }

// Exact reports whether values are equal only if their keys are, unlike 1 and 1.0.
func (c Column) Exact() bool { return !c.Loose && (c.Integer() || c.is("text", "varchar", "uuid")) }

// Verbatim reports whether the server prints a value as its key.
func (c Column) Verbatim() bool { return !c.Ordered && !c.is("bpchar") }

// Text returns a row's key in SQL. The alias is empty or ends in a dot.
func (c Column) Text(alias string) string {
	if c.IsGlobal() {
		return `('` + migrate.GlobalKey + `'::text COLLATE "C")`
	}
	if c.Ordered {
		return `(sharding.ordered(` + alias + pgdb.Quote(c.Name) + `) COLLATE "C")`
	}
	return `(` + alias + pgdb.Quote(c.Name) + `::text COLLATE "C")`
}

// cast is a type that can be compared with the column's, and holds any of its values.
func (c Column) cast() string {
	switch {
	case c.Integer():
		return "bigint"
	case c.is("varchar"):
		return "text"
	case c.is("date"):
		return "timestamp"
	}
	return c.Type
}

// A Form says which types other than text can hold a key as it is spelled. Policies
// rely on it, since SQL has no cast that cannot fail.
type Form byte

// The forms.
const (
	Other   Form = '-'
	Integer Form = 'i'
	UUID    Form = 'u'
	Time    Form = 't'
)

// FormOf allocates nothing for an integer.
func FormOf(key string) Form {
	const uuidSize, timeSize = 36, 27
	switch {
	case len(key) == uuidSize && key[8] == '-' && key[13] == '-' && key[18] == '-' && key[23] == '-':
		if strings.Count(key, "-") == 4 && strings.Trim(key, "-0123456789abcdef") == "" {
			return UUID
		}
	case len(key) == timeSize:
		if at, err := time.Parse(time.RFC3339, key); err == nil && keys.TimeText(at) == key {
			return Time
		}
	case key != "" && (key[0] == '-' || '0' <= key[0] && key[0] <= '9'):
		var text [20]byte
		if n, err := strconv.ParseInt(key, 10, 64); err == nil && string(strconv.AppendInt(text[:0], n, 10)) == key {
			return Integer
		}
	}
	return Other
}

// Times before the first and after the last share their keys.
var firstTime, lastTime = keys.TimeText(time.Time{}), keys.TimeText(time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC))

// Is returns the condition that a row has a key, for which an index can be used. key is
// SQL that may be evaluated once for a statement, and has the form if hasForm's SQL is true.
func (c Column) Is(key string, hasForm func(Form) string) string {
	column := pgdb.Quote(c.Name)
	value := func(condition, text string) string {
		return fmt.Sprintf(`(SELECT CASE WHEN %s THEN (%s)::%s END)`, condition, text, c.cast())
	}
	switch {
	case c.Temporal():
		bound := func(extreme, beyond string) string {
			return value(hasForm(Time), fmt.Sprintf(`replace(%s, '%s', '%s')`, key, extreme, beyond))
		}
		return column + ` BETWEEN ` + bound(firstTime, "-infinity") + ` AND ` + bound(lastTime, "infinity")
	case c.Ordered:
		return fmt.Sprintf(`%s = (SELECT n::bigint FROM (SELECT CASE WHEN %[2]s ~ '^0[0-9]{19}$' THEN %[2]s::numeric
			WHEN %[2]s ~ '^-[0-9]{19}$' THEN substr(%[2]s, 2)::numeric - 1e19 END) v (n) WHERE n BETWEEN %[3]d AND %[4]d)`, column, key, math.MinInt64, math.MaxInt64)
	case c.Integer():
		return column + ` = ` + value(hasForm(Integer), key)
	case c.is("uuid"):
		return column + ` = ` + value(hasForm(UUID), key)
	case c.Exact():
		return column + ` = (SELECT ` + key + `)`
	}
	fits := `true`
	if c.is("numeric") {
		fits = key + ` ~ '^(-?[0-9]+([.][0-9]+)?|NaN)$'`
	}
	return column + ` = ` + value(fits, key) + ` AND ` + c.Text("") + ` = (SELECT ` + key + `)`
}

// value returns the text of the column's value in the rows of a key, if it can have any.
func (c Column) value(key string) (string, bool) {
	switch {
	case c.Temporal():
		return key, FormOf(key) == Time
	case c.Ordered:
		digits, negative := strings.CutPrefix(key, "-")
		n, _ := strconv.ParseUint(digits, 10, 64) // a failure shows in the comparison
		if negative {
			n -= 1e19
		}
		return strconv.FormatInt(int64(n), 10), keys.IntText(int64(n)) == key
	case c.Integer():
		return key, FormOf(key) == Integer
	case c.is("uuid"):
		return key, FormOf(key) == UUID
	case c.is("numeric"):
		return key, decimal.MatchString(key) || key == "NaN"
	}
	return key, true
}

// Among returns the condition that a row has one of the keys, and its arguments, which
// count from $1. They are to be sent unprepared, so that the planner sees them.
func (c Column) Among(list []string) (condition string, args []any) {
	if !c.Indexed {
		return c.hashedAmong(1), []any{list}
	}
	values := make([]string, 0, len(list))
	for _, key := range list {
		if value, ok := c.value(key); ok {
			values = append(values, value)
		}
	}
	column := pgdb.Quote(c.Name)
	condition = column + ` = ANY ($1::` + c.cast() + `[])`
	if c.Exact() {
		return condition, []any{values}
	}
	for extreme, beyond := range map[string]string{firstTime: " < ", lastTime: " > "} {
		if c.Temporal() && slices.Contains(list, extreme) {
			condition += ` OR ` + column + beyond + `'` + extreme + `'::` + c.cast()
		}
	}
	return `(` + condition + `) AND ` + c.hashedAmong(2), []any{values, list}
}

// hashedAmong has IS TRUE so that it stays a filter, which the server looks up in a hash table.
func (c Column) hashedAmong(parameter int) string {
	return fmt.Sprintf(`(%s IN (SELECT unnest($%d::text[]))) IS TRUE`, c.Text(""), parameter)
}
