package mydb

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The adapter writes its values into its statements, since placeholders cost the
// driver two more round trips unless the user has asked it to interpolate.

// Quote puts a name in backticks.
func Quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// HexLiteral means the same bytes whatever the session's settings.
func HexLiteral(text string) string { return fmt.Sprintf("X'%x'", text) }

// TextLiteral is [HexLiteral] for a name that is compared with those of the catalog.
func TextLiteral(text string) string { return "_utf8mb4 " + HexLiteral(text) }

// JoinEach joins the text of each item.
func JoinEach[T any](items []T, separator string, text func(T) string) string {
	var joined strings.Builder
	for i, item := range items {
		if i > 0 {
			joined.WriteString(separator)
		}
		joined.WriteString(text(item))
	}
	return joined.String()
}

// Among writes long runs of slots as ranges. InnoDB locks the row after a
// range too, so a statement that takes locks uses exactly instead.
func Among(column string, slots []int) string {
	const longRun = 8
	var terms []string
	var singles []int
	for len(slots) > 0 {
		n := 1
		for n < len(slots) && slots[n] == slots[0]+n {
			n++
		}
		if n < longRun {
			singles = append(singles, slots[:n]...)
		} else {
			terms = append(terms, fmt.Sprintf("%s BETWEEN %d AND %d", column, slots[0], slots[n-1]))
		}
		slots = slots[n:]
	}
	if len(singles) > 0 || len(terms) == 0 {
		terms = append(terms, Exactly(column, singles))
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

// Listed returns a derived table of some values. A statement that joins it looks each
// up, and so waits for no other row's lock, whereas a condition may be met by a scan.
func Listed[T any](header string, items []T, values func(T) string) string {
	return "(SELECT " + header + " FROM DUAL WHERE false" + JoinEach(items, "", func(item T) string { return " UNION ALL SELECT " + values(item) }) + ")"
}

// Exactly lists each slot, and so locks no other.
func Exactly(column string, slots []int) string {
	if len(slots) == 0 {
		return "false"
	}
	return column + " IN (" + JoinEach(slots, ",", strconv.Itoa) + ")"
}

// First returns nil if no item matches.
func First[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}
