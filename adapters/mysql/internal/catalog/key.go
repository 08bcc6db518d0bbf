package catalog

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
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
	TextKey      keyForm = "text"       // under a binary collation, which may still ignore trailing spaces
	asciiKey     keyForm = "ascii"      // under one that tells case, but not every accent
	lowerCaseKey keyForm = "lower-case" // under any other
	uuidKey      keyForm = "uuid"       // MariaDB's type
	bytesKey     keyForm = "bytes"      // followed by the length, if the column pads to it
	intTextKey   keyForm = "int-text"
	timeTextKey  keyForm = "time-text"
)

// formOf returns the form of a key column's values, or why it can have none.
func formOf(c *Column, ordered bool) (keyForm, error) {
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
		return bytesKey + keyForm(strings.TrimPrefix(c.FullType, "binary")), nil
	case c.DataType != "char" && c.DataType != "varchar":
		return "", fmt.Errorf("has type %s, not an integer, CHAR, VARCHAR, BINARY or VARBINARY type, or an ordered DATETIME or DATE", c.FullType)
	case strings.HasSuffix(c.collation, "_bin"):
		return TextKey, nil
	case strings.Contains(c.collation, "_cs"):
		return asciiKey, nil
	}
	return lowerCaseKey, nil
}

func (f keyForm) Ordered() bool { return f == intTextKey || f == timeTextKey }

var (
	plainInteger = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)
	plainUUID    = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	anyUUID      = regexp.MustCompile(`^(-*[0-9a-fA-F]){32}$`)
)

// Value returns the key as a literal, or false if it is not spelled in this form.
func (f keyForm) Value(key string) (string, bool) {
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

func (f keyForm) spells(text string) bool {
	unsafe := func(r rune) bool {
		return f != TextKey && (r < ' ' || r > '~') || f == lowerCaseKey && 'A' <= r && r <= 'Z'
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
	return f == TextKey || f == asciiKey || f == lowerCaseKey
}

func (f keyForm) Rule() string {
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
func (f keyForm) Expression(column string) string {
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

// KeyForms are those of all of a database's sharded tables.
type KeyForms []keyForm

const SelectKeyForms = `SELECT coalesce(group_concat(DISTINCT key_form SEPARATOR ' '), '') FROM sharding_tables`

func ParseKeyForms(joined string) (forms KeyForms) {
	for name := range strings.FieldsSeq(joined) {
		forms = append(forms, keyForm(name))
	}
	return forms
}

// Check refuses a key under which a call would find nothing, or another node's rows.
func (forms KeyForms) Check(keys ...string) error {
	for _, key := range keys {
		if err := forms.checkOne(key); err != nil {
			return err
		}
	}
	return nil
}

func (forms KeyForms) checkOne(key string) error {
	if len(key) > longestKey {
		return fmt.Errorf("mysql: %w: it has %d bytes, and the limit is %d", sharding.ErrInvalidKey, len(key), longestKey)
	}
	var refuser keyForm
	taken := len(forms) == 0
	for _, form := range forms {
		if _, ok := form.Value(key); ok {
			taken = true
		} else if refuser = form; form.mistakes(key) {
			taken = false
			break
		}
	}
	if !taken {
		return sqlschema.Misspelt("%q must be %s", key, refuser.Rule())
	}
	return nil
}

// WithKey returns a condition on the key column, or false if no row can have the key.
func (t *Table) WithKey(key string) string {
	value, ok := t.Form.Value(key)
	if !ok {
		return "false"
	}
	return fmt.Sprintf("%s = %s AND %s = %s", mydb.Quote(t.KeyName), value, t.Key(""), mydb.HexLiteral(key))
}

// KeyFormCache holds a database's key forms once they have been read. The zero value works.
type KeyFormCache struct{ forms atomic.Pointer[KeyForms] }

// Get also checks the database.
func (cache *KeyFormCache) Get(ctx context.Context, db *mydb.DB) (KeyForms, error) {
	if forms := cache.forms.Load(); forms != nil {
		return *forms, nil
	}
	if err := db.Check(ctx); err != nil {
		return nil, err
	}
	var joined string
	if err := db.Pool.QueryRowContext(ctx, SelectKeyForms).Scan(&joined); err != nil {
		return nil, mydb.Wrap(err)
	}
	forms := ParseKeyForms(joined)
	cache.forms.Store(&forms)
	return forms, nil
}
