// Package sqlrows reads a query's rows as values that print alike for every engine.
package sqlrows

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"
)

// Each calls fn with each row, and closes rows. A value is nil, a bool, a [json.Number] or a
// string. Bytes are in hexadecimal after \x, and a time with a zone is in UTC.
func Each(rows *sql.Rows, fn func(row []any) error) error {
	defer func() { _ = rows.Close() }() // Err has any failure
	types, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	targets := make([]any, len(types))
	for rows.Next() {
		row := make([]any, len(types))
		for i := range row {
			targets[i] = &row[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		for i, value := range row {
			row[i] = plain(value, types[i].DatabaseTypeName())
		}
		if err := fn(row); err != nil {
			return err
		}
	}
	return rows.Err()
}

var (
	number = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?$`)
	binary = regexp.MustCompile(`^(BYTEA|BIT|GEOMETRY|VECTOR|\w*BLOB|\w*BINARY)$`)
)

func plain(value any, typeName string) any {
	var text string
	numeric := typeName == "NUMERIC" || typeName == "DECIMAL" || strings.HasSuffix(typeName, "BIGINT")
	switch v := value.(type) {
	case nil, bool:
		return v
	case time.Time:
		switch typeName {
		case "DATE":
			return v.Format(time.DateOnly)
		case "TIMESTAMPTZ":
			return v.UTC().Format(time.RFC3339Nano)
		}
		return v.Format(time.DateTime + ".999999")
	case []byte:
		if text = string(v); !utf8.Valid(v) || binary.MatchString(typeName) {
			return fmt.Sprintf(`\x%x`, v)
		}
	case string:
		text = v
	case float64:
		if text, numeric = fmt.Sprint(v), true; typeName == "FLOAT4" { // which the driver has widened
			text = fmt.Sprint(float32(v))
		}
	default:
		text, numeric = fmt.Sprint(v), true
	}
	if numeric && number.MatchString(text) {
		return json.Number(text)
	}
	return text
}
