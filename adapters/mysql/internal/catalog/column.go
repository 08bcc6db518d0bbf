package catalog

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/migrate"
)

// A Column is one of a table's, as the server describes it.
type Column struct {
	Name               string
	DataType, FullType string // as in "varchar" and "varchar(20)"
	charset, collation string // empty unless it holds text
	nullable           bool
	generated, stored  bool
	expression         string // by which it is generated
	autoIncrement      bool
	touched            bool // it is ON UPDATE CURRENT_TIMESTAMP
	invisible          bool
	position           int
	fallback           string // its default
}

// A Family is the types whose values travel alike. None passes through the
// driver's decoders, which round floats and shift times.
type Family uint8

// The families, and the form in which their values travel.
const (
	unknownFamily Family = iota
	exactNumber          // its digits
	enumerated           // its number, since an ENUM's error value has no name, and YEAR '0' is 2000
	floating             // as a double, whose text is exact
	printed              // its text, in UTC
	raw                  // its bytes, in its own character set
	BinaryJSON           // see json.go; MariaDB's JSON is text
)

var families = func() map[string]Family {
	byType := map[string]Family{}
	for family, types := range map[Family]string{
		exactNumber: "tinyint smallint mediumint int bigint decimal",
		enumerated:  "bit enum set year",
		floating:    "float double",
		printed:     "date time datetime timestamp uuid inet4 inet6",
		raw: `char varchar tinytext text mediumtext longtext binary varbinary tinyblob blob mediumblob longblob vector
			geometry point linestring polygon multipoint multilinestring multipolygon geometrycollection geomcollection`,
		BinaryJSON: "json",
	} {
		for name := range strings.FieldsSeq(types) {
			byType[name] = family
		}
	}
	return byType
}()

// Family says how its values travel.
func (c *Column) Family() Family { return families[c.DataType] }

// Printed reports whether [Column.Read] gives a number or a time, rather than the column's own bytes.
func (c *Column) Printed() bool { return c.Family() != unknownFamily && c.Family() < raw }

// Integer reports whether it has one of the integer types.
func (c *Column) Integer() bool { return strings.HasSuffix(c.DataType, "int") }

// displayWidth is what MariaDB prints and MySQL does not, and changes no value.
var displayWidth = regexp.MustCompile(`^(\w*int|year)\(\d+\)`)

// definition is equal for columns that take the same values and compare them alike.
func (c *Column) definition() string {
	text := displayWidth.ReplaceAllString(c.FullType, "$1")
	if c.collation != "" {
		text += " COLLATE " + c.collation
	}
	return text
}

// Read returns an expression for the column's value as bytes. The prefix is
// empty or ends in a dot.
func (c *Column) Read(prefix string) string {
	name := prefix + mydb.Quote(c.Name)
	switch c.Family() {
	case enumerated:
		return "concat(CAST(" + name + " AS UNSIGNED))"
	case floating:
		return "concat(CAST(" + name + " AS DOUBLE))"
	case exactNumber, printed:
		return "concat(" + name + ")"
	default:
		return name // a function would turn a value above max_allowed_packet into null
	}
}

// AppendLiteral appends, for an INSERT in a session of the adapter's, what Read returned. Binary
// JSON, which is in no index, takes AppendJSON.
func (c *Column) AppendLiteral(dst, value []byte) []byte {
	if value == nil {
		return append(dst, "NULL"...)
	}
	switch c.Family() {
	case exactNumber, enumerated:
		return appendNumber(dst, value)
	case floating:
		return appendDouble(dst, value)
	case printed:
		return appendString(dst, value)
	}
	// Naming an old character set would raise a warning for each value, and MySQL
	// copies all of a statement's warnings whenever a trigger runs.
	return appendString(append(dst, "_binary"...), value)
}

// Literal is AppendLiteral for a comparison, which needs the column's character set.
func (c *Column) Literal(value []byte) string {
	text := string(c.AppendLiteral(nil, value))
	if quoted, binary := strings.CutPrefix(text, "_binary"); binary && c.charset != "" {
		return "_" + c.charset + quoted
	}
	return text
}

// appendNumber quotes whatever is not a number, so that even a forged mark stays a value.
func appendNumber(dst, value []byte) []byte {
	for i, b := range value {
		if (b < '0' || b > '9') && b != '.' && (b != '-' || i > 0) {
			return appendString(dst, value)
		}
	}
	return append(dst, value...)
}

// appendDouble adds an exponent, without which the literal is a decimal and has no -0.
func appendDouble(dst, value []byte) []byte {
	if dst = append(dst, value...); !bytes.ContainsAny(value, "eE") {
		dst = append(dst, "e0"...)
	}
	return dst
}

func appendString(dst, value []byte) []byte {
	dst = append(dst, '\'')
	start := 0
	for i, b := range value {
		if b == '\'' || b == '\\' {
			dst = append(append(dst, value[start:i]...), '\\')
			start = i
		}
	}
	return append(append(dst, value[start:]...), '\'')
}

// An Identity is the columns by which a mark names a row: a primary or unique key,
// or the start of one. It then stands for all the rows that share that start.
type Identity struct {
	Index   string
	Columns []*Column // none if the table has no such key
	Unique  bool
}

// identifies reports whether a trigger can write a value down alike in any session.
func (c *Column) identifies() bool {
	return !c.nullable && !c.generated && c.Family() != floating && c.DataType != "timestamp"
}

// Expression returns a row's identity as a mark holds it.
func (id Identity) Expression(prefix string) string {
	if len(id.Columns) == 0 {
		return "NULL"
	}
	return "concat_ws(',', " + mydb.JoinEach(id.Columns, ", ", func(c *Column) string { return "hex(" + c.Read(prefix) + ")" }) + ")"
}

// literals returns the values in a result of Expression.
func (id Identity) literals(marked string) ([]string, error) {
	parts := strings.Split(marked, ",")
	if len(parts) != len(id.Columns) {
		return nil, fmt.Errorf("%w: a row was marked under another primary key", migrate.ErrSchemaChanged)
	}
	for i, part := range parts {
		value, err := hex.AppendDecode([]byte{}, []byte(part))
		if err != nil {
			return nil, err
		}
		parts[i] = id.Columns[i].Literal(value)
	}
	return parts, nil
}

// Condition selects the rows of some results of Expression.
func (id Identity) Condition(marked []string) (string, error) {
	terms := make([]string, len(marked))
	for i, text := range marked {
		parts, err := id.literals(text)
		if err != nil {
			return "", err
		}
		for j := 0; j < len(parts) && len(parts) > 1; j++ {
			parts[j] = mydb.Quote(id.Columns[j].Name) + " = " + parts[j]
		}
		terms[i] = strings.Join(parts, " AND ")
	}
	if len(id.Columns) == 1 {
		return mydb.Quote(id.Columns[0].Name) + " IN (" + strings.Join(terms, ",") + ")", nil
	}
	return "(" + strings.Join(terms, " OR ") + ")", nil
}

// After selects the rows that follow a result of Expression, in the order of the columns.
func (id Identity) After(marked string) (string, error) {
	parts, err := id.literals(marked)
	condition := "false"
	for i, value := range slices.Backward(parts) {
		condition = fmt.Sprintf("(%[1]s > %[2]s OR %[1]s = %[2]s AND %[3]s)", mydb.Quote(id.Columns[i].Name), value, condition)
	}
	return condition, err
}

// Weight returns a text that is equal for values that the column's collation finds so.
func (c *Column) Weight() string {
	if c.collation != "" && c.Family() == raw {
		return "hex(weight_string(" + mydb.Quote(c.Name) + "))"
	}
	return "hex(" + c.Read("") + ")"
}

// IsBytes reports whether a value travels as its bytes, which a statement may take as an argument.
func (c *Column) IsBytes() bool { return c.Family() == raw }
