package mysql

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/keys"
)

// longestKey is the most bytes that InnoDB indexes.
const longestKey = 3072

// A keyForm is the one way to spell each value of a key column. A column finds
// "42" and "042" equal, or "bob" and "Bob", while a layout hashes them apart.
// Databases save the names.
type keyForm string

const (
	integerKey   keyForm = "integer"
	textKey      keyForm = "text"       // under a binary collation, which may still ignore trailing spaces
	asciiKey     keyForm = "ascii"      // under one that tells case, but not every accent
	lowerCaseKey keyForm = "lower-case" // under any other
	uuidKey      keyForm = "uuid"       // MariaDB's type
	bytesKey     keyForm = "bytes"      // followed by the length, if the column pads to it
	intTextKey   keyForm = "int-text"
	timeTextKey  keyForm = "time-text"
)

// formOf returns the form of a key column's values, or why it can have none.
func formOf(c *column, ordered bool) (keyForm, error) {
	switch {
	case c.generated:
		return "", fmt.Errorf("is generated")
	case strings.Contains(c.fullType, "zerofill"):
		return "", fmt.Errorf("is ZEROFILL, and so prints 42 as 00042")
	case c.integer() || c.dataType == "decimal" && strings.Contains(c.fullType, ",0)") && !ordered:
		if ordered {
			return intTextKey, nil
		}
		return integerKey, nil
	case ordered && (c.dataType == "datetime" || c.dataType == "date"):
		return timeTextKey, nil
	case c.dataType == "uuid":
		return uuidKey, nil
	case c.dataType == "varbinary":
		return bytesKey, nil
	case c.dataType == "binary":
		return bytesKey + keyForm(strings.TrimPrefix(c.fullType, "binary")), nil
	case c.dataType != "char" && c.dataType != "varchar":
		return "", fmt.Errorf("has type %s, not an integer, CHAR, VARCHAR, BINARY or VARBINARY type, or an ordered DATETIME or DATE", c.fullType)
	case strings.HasSuffix(c.collation, "_bin"):
		return textKey, nil
	case strings.Contains(c.collation, "_cs"):
		return asciiKey, nil
	}
	return lowerCaseKey, nil
}

func (f keyForm) ordered() bool { return f == intTextKey || f == timeTextKey }

var (
	plainInteger = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)
	plainUUID    = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	anyUUID      = regexp.MustCompile(`^(-*[0-9a-fA-F]){32}$`)
)

// value returns the key as a literal, or false if it is not spelled in this form.
func (f keyForm) value(key string) (string, bool) {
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
	case textKey, asciiKey, lowerCaseKey:
		return "_utf8mb4 " + hexLiteral(key), f.spells(key)
	}
	return hexLiteral(key), f == bytesKey || string(f) == fmt.Sprintf("%s(%d)", bytesKey, len(key))
}

func (f keyForm) spells(text string) bool {
	unsafe := func(r rune) bool {
		return f != textKey && (r < ' ' || r > '~') || f == lowerCaseKey && 'A' <= r && r <= 'Z'
	}
	return utf8.ValidString(text) && !strings.HasSuffix(text, " ") && !strings.ContainsFunc(text, unsafe)
}

// mistakes reports whether a column would take a key that is not in its form for one that is.
func (f keyForm) mistakes(key string) bool {
	switch f {
	case integerKey, intTextKey:
		_, err := strconv.ParseFloat(strings.TrimSpace(key), 64)
		return err == nil && strings.ContainsAny(key, "0123456789")
	case uuidKey:
		return anyUUID.MatchString(key)
	}
	return f == textKey || f == asciiKey || f == lowerCaseKey
}

func (f keyForm) rule() string {
	switch f {
	case integerKey:
		return "an integer with no leading zero, plus sign or space"
	case intTextKey:
		return "the result of keys.IntText"
	case timeTextKey:
		return "the result of keys.TimeText"
	case uuidKey:
		return "a UUID in lower case, with its hyphens"
	case textKey:
		return "UTF-8 with no trailing space"
	case asciiKey:
		return "printable ASCII with no trailing space, unless the column gets a _bin collation"
	case lowerCaseKey:
		return "printable ASCII with no capital or trailing space, unless the column gets a _bin collation"
	}
	return "as long as its BINARY column, " + string(f)
}

// expression returns a column's key, as bytes.
func (f keyForm) expression(column string) string {
	switch f {
	case intTextKey:
		column = fmt.Sprintf("if(%[1]s < 0, concat('-', lpad(CAST(%[1]s AS DECIMAL(21)) + 10000000000000000000, 19, '0')), lpad(%[1]s, 20, '0'))", column)
	case timeTextKey:
		column = "date_format(" + column + ", '%Y-%m-%dT%H:%i:%s.%fZ')"
	case integerKey, uuidKey:
		column = "concat(" + column + ")"
	case textKey, asciiKey, lowerCaseKey:
	default:
		return "CAST(" + column + " AS BINARY)"
	}
	return "CAST(convert(" + column + " USING utf8mb4) AS BINARY)"
}

// keyForms are those of all of a database's sharded tables.
type keyForms []keyForm

const selectKeyForms = `SELECT coalesce(group_concat(DISTINCT key_form SEPARATOR ' '), '') FROM sharding_tables`

func parseKeyForms(joined string) (forms keyForms) {
	for name := range strings.FieldsSeq(joined) {
		forms = append(forms, keyForm(name))
	}
	return forms
}

// check refuses a key under which a call would find nothing, or another node's rows.
func (forms keyForms) check(keys ...string) error {
	for _, key := range keys {
		if err := forms.checkOne(key); err != nil {
			return err
		}
	}
	return nil
}

func (forms keyForms) checkOne(key string) error {
	if len(key) > longestKey {
		return fmt.Errorf("mysql: %w: it has %d bytes, and the limit is %d", sharding.ErrInvalidKey, len(key), longestKey)
	}
	var refuser keyForm
	taken := len(forms) == 0
	for _, form := range forms {
		if _, ok := form.value(key); ok {
			taken = true
		} else if refuser = form; form.mistakes(key) {
			taken = false
			break
		}
	}
	if !taken {
		return fmt.Errorf("mysql: %w: %q must be %s", sharding.ErrInvalidKey, key, refuser.rule())
	}
	return nil
}
