package catalog

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/keys"
)

// longestKey is the most bytes that InnoDB indexes.
const longestKey = 3072

// A KeyForm is the one way to spell each value of a key column. A column finds
// "42" and "042" equal, or "bob" and "Bob", while a layout hashes them apart.
// Databases save the names.
type KeyForm string

// The forms.
const (
	integerKey   KeyForm = "integer"
	TextKey      KeyForm = "text"       // under a binary collation, which may still ignore trailing spaces
	asciiKey     KeyForm = "ascii"      // under one that tells case, but not every accent
	lowerCaseKey KeyForm = "lower-case" // under any other
	uuidKey      KeyForm = "uuid"       // MariaDB's type
	bytesKey     KeyForm = "bytes"      // followed by the length, if the column pads to it
	intTextKey   KeyForm = "int-text"
	timeTextKey  KeyForm = "time-text"
)

// formOf returns the form of a key column's values, or why it can have none.
func formOf(c *Column, ordered bool) (KeyForm, error) {
	switch {
	case c.generated:
		return "", fmt.Errorf("is generated")
	case strings.Contains(c.FullType, "zerofill"):
		return "", fmt.Errorf("is ZEROFILL, and so prints 42 as 00042")
	case c.Integer() || c.DataType == "decimal" && strings.Contains(c.FullType, ",0)") && !ordered:
		if ordered {
			return intTextKey, nil
		}
		return integerKey, nil
	case ordered && (c.DataType == "datetime" || c.DataType == "date"):
		return timeTextKey, nil
	case c.DataType == "uuid":
		return uuidKey, nil
	case c.DataType == "varbinary":
		return bytesKey, nil
	case c.DataType == "binary":
		return bytesKey + KeyForm(strings.TrimPrefix(c.FullType, "binary")), nil
	case c.DataType != "char" && c.DataType != "varchar":
		return "", fmt.Errorf("has type %s, not an integer, CHAR, VARCHAR, BINARY or VARBINARY type, or an ordered DATETIME or DATE", c.FullType)
	case strings.HasSuffix(c.collation, "_bin"):
		return TextKey, nil
	case strings.Contains(c.collation, "_cs"):
		return asciiKey, nil
	}
	return lowerCaseKey, nil
}

// Integer reports whether the column holds whole numbers.
func (f KeyForm) Integer() bool { return f == integerKey || f == intTextKey }

// Ordered reports whether the keys sort as their values do.
func (f KeyForm) Ordered() bool { return f == intTextKey || f == timeTextKey }

var (
	plainInteger = regexp.MustCompile(`^(0|-?[1-9][0-9]{0,64})$`)
	plainUUID    = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	anyUUID      = regexp.MustCompile(`^(-*[0-9a-fA-F]){32}$`)
)

// Value returns the key as a literal, or false if it is not spelled in this form.
func (f KeyForm) Value(key string) (string, bool) {
	switch f {
	case integerKey:
		return key, plainInteger.MatchString(key)
	case intTextKey:
		decoder := keys.NewDecoder(key)
		if strings.HasPrefix(key, "-") {
			return strconv.FormatInt(decoder.IntText(), 10), decoder.Finish() == nil
		}
		return strconv.FormatUint(decoder.UintText(), 10), decoder.Finish() == nil
	case timeTextKey:
		decoder := keys.NewDecoder(key)
		return decoder.TimeText().Format("'2006-01-02 15:04:05.000000'"), decoder.Finish() == nil
	case uuidKey:
		return "'" + key + "'", plainUUID.MatchString(key)
	case TextKey, asciiKey, lowerCaseKey:
		return "_utf8mb4 " + mydb.HexLiteral(key), f.spells(key)
	}
	return mydb.HexLiteral(key), f == bytesKey || string(f) == fmt.Sprintf("%s(%d)", bytesKey, len(key))
}

// Takes reports whether a key is spelt in this form.
func (f KeyForm) Takes(key string) bool {
	if f.isText() {
		return f.spells(key)
	}
	_, ok := f.Value(key)
	return ok
}

func (f KeyForm) spells(text string) bool {
	unsafe := func(r rune) bool {
		return f != TextKey && (r < ' ' || r > '~') || f == lowerCaseKey && 'A' <= r && r <= 'Z'
	}
	return utf8.ValidString(text) && !strings.HasSuffix(text, " ") && !strings.ContainsFunc(text, unsafe)
}

// mistakes reports whether a column would take a key that is not in its form for one that is.
func (f KeyForm) mistakes(key string) bool {
	switch f {
	case integerKey, intTextKey:
		_, err := strconv.ParseFloat(strings.TrimSpace(key), 64)
		return err == nil && strings.ContainsAny(key, "0123456789")
	case uuidKey:
		return anyUUID.MatchString(key)
	}
	return f.isText()
}

// Rule says in words how a key must be spelt.
func (f KeyForm) Rule() string {
	switch f {
	case integerKey:
		return "an integer with no leading zero, plus sign or space"
	case intTextKey:
		return "the result of keys.IntText"
	case timeTextKey:
		return "the result of keys.TimeText"
	case uuidKey:
		return "a UUID in lower case, with its hyphens"
	case TextKey:
		return "UTF-8 with no trailing space"
	case asciiKey:
		return "printable ASCII with no trailing space, unless the column gets a _bin collation"
	case lowerCaseKey:
		return "printable ASCII with no capital or trailing space, unless the column gets a _bin collation"
	}
	return "as long as its BINARY column, " + string(f)
}

// Expression returns a column's key, as bytes.
func (f KeyForm) Expression(column string) string {
	switch f {
	case intTextKey:
		column = fmt.Sprintf("if(%[1]s < 0, concat('-', lpad(CAST(%[1]s AS DECIMAL(21)) + 10000000000000000000, 19, '0')), lpad(%[1]s, 20, '0'))", column)
	case timeTextKey:
		column = "date_format(" + column + ", '%Y-%m-%dT%H:%i:%s.%fZ')"
	case integerKey, uuidKey:
		column = "concat(" + column + ")"
	case TextKey, asciiKey, lowerCaseKey:
	default:
		return "CAST(" + column + " AS BINARY)"
	}
	return "CAST(convert(" + column + " USING utf8mb4) AS BINARY)"
}

// bit stands for the form in a mask. All lengths of bytes share one.
func (f KeyForm) bit() int {
	if i := slices.Index(allForms, f); i >= 0 {
		return 1 << i
	}
	return bytesKey.bit()
}

// allForms is in the order of their bits, which the triggers and functions in users' databases hold.
var allForms = []KeyForm{integerKey, TextKey, asciiKey, lowerCaseKey, uuidKey, bytesKey, intTextKey, timeTextKey}

// tagShift is where the forms of a key's hash tag start in a mask.
const tagShift = 16

// KeyForms are those of all of a database's sharded tables.
type KeyForms []KeyForm

// Mask tells the server in which of the forms a key and its hash tag are spelt.
func (forms KeyForms) Mask(key, tag string) (mask int) {
	for _, form := range forms {
		if form.Takes(key) {
			mask |= form.bit()
		}
		if tag == key && mask&form.bit() != 0 || tag != key && form.Takes(tag) {
			mask |= form.bit() << tagShift
		}
	}
	return mask
}

// Check refuses a key that no table can have. Unless calls are confined, in which case a table refuses
// a key that it would misread when it is used, it also refuses one that any table would misread.
func (forms KeyForms) Check(key string, confined bool) error {
	if len(key) > longestKey {
		return fmt.Errorf("mysql: %w: it has %d bytes, and the limit is %d", sharding.ErrInvalidKey, len(key), longestKey)
	}
	var refuser KeyForm
	taken := len(forms) == 0
	for _, form := range forms {
		if form.Takes(key) {
			taken = true
		} else if refuser = form; !confined && form.mistakes(key) {
			taken = false
			break
		}
	}
	if !taken {
		return sqlschema.Misspelt("%q must be %s", key, refuser.Rule())
	}
	return nil
}

// Misspelt returns the condition that a column's value is not in the form, or "" if every value is.
func (f KeyForm) Misspelt(column string) string {
	padded := "right(" + f.Expression(column) + ", 1) = X'20'"
	text := " OR convert(" + column + " USING utf8mb4) COLLATE utf8mb4_bin REGEXP "
	switch f {
	case TextKey:
		return padded
	case asciiKey:
		return padded + text + "'[^ -~]'"
	case lowerCaseKey:
		return padded + text + "'[^ -~]|[A-Z]'"
	case timeTextKey:
		return "month(" + column + ") = 0 OR dayofmonth(" + column + ") = 0"
	}
	return ""
}

func (f KeyForm) isText() bool { return f == TextKey || f == asciiKey || f == lowerCaseKey }

// tagOf returns the part of a key, which is bytes, that a layout with hash tags hashes.
func tagOf(key string) string {
	opening := "locate(X'7B', " + key + ")"
	closing := "locate(X'7D', " + key + ", " + opening + " + 1)"
	return fmt.Sprintf("if(%[2]s > 0 AND %[3]s > %[2]s + 1, substring(%[1]s, %[2]s + 1, %[3]s - %[2]s - 1), %[1]s)", key, opening, closing)
}
