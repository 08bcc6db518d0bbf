package sqlschema

import (
	"crypto/sha256"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sharding/sharding/migrate"
)

// Script checks a migration's name and SQL. It returns the SQL without a byte order
// mark, and with its own line ends, since one inside a string is data.
func Script(name, sql string) (string, error) {
	const longestName = 255
	sql = strings.TrimPrefix(sql, "\uFEFF")
	switch {
	case name == "" || len(name) > longestName || !isText(name):
		return "", fmt.Errorf("%w migration: it needs a name of up to %d bytes of text, not %.40q", migrate.ErrInvalid, longestName, name)
	case !isText(sql):
		return "", fmt.Errorf("%w migration %q: it is not UTF-8 text; was it saved as UTF-16, or in a code page?", migrate.ErrInvalid, name)
	case strings.TrimSpace(sql) == "":
		return "", fmt.Errorf("%w migration %q: it is empty, with no statement", migrate.ErrInvalid, name)
	}
	return sql, nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

// Digest tells a migration that is being repeated from another of the same name.
// Databases keep it, so it must never change. How a file's lines end makes no difference.
func Digest(statements []string, args ...any) string {
	var parts []string
	for _, statement := range statements {
		parts = append(parts, strings.TrimSpace(strings.ReplaceAll(statement, "\r\n", "\n")))
	}
	for _, arg := range args {
		if value, err := driver.DefaultParameterConverter.ConvertValue(arg); err == nil {
			arg = value // what the server is sent, and not a pointer's address
		}
		if at, ok := arg.(time.Time); ok {
			arg = at.UTC()
		}
		text, err := json.Marshal(arg)
		if err != nil {
			text = fmt.Append(nil, arg) // JSON has no NaN
		}
		parts = append(parts, string(text))
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%+q", parts)))
}
