package pgdb

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Quote quotes a name, which may have a schema before it.
func Quote(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// CommaList returns a piece of SQL for each column, which it is given quoted.
func CommaList(columns []string, piece func(i int, quoted string) string) string {
	pieces := make([]string, len(columns))
	for i, column := range columns {
		pieces[i] = piece(i, Quote(column))
	}
	return strings.Join(pieces, ", ")
}

// QuoteAll quotes names, with commas between them.
func QuoteAll(columns []string) string {
	return CommaList(columns, func(_ int, quoted string) string { return quoted })
}

// Equal returns the condition that two lists of columns are equal. Aliases are as for [List].
func Equal(alias string, columns []string, otherAlias string, others []string) string {
	return fmt.Sprintf("(%s) = (%s)", List(alias, columns), List(otherAlias, others))
}

// List quotes columns. The alias is empty or ends in a dot.
func List(alias string, columns []string) string {
	return CommaList(columns, func(_ int, quoted string) string { return alias + quoted })
}

// Joined joins a text for each item.
func Joined[T any](items []T, separator string, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, separator)
}

// Literal quotes text. An escape string means the same under every setting.
func Literal(text string) string { return `E'` + escapeText.Replace(text) + `'` }

var escapeText = strings.NewReplacer(`\`, `\\`, `'`, `''`)
