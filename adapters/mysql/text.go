package mysql

import (
	"fmt"
	"strconv"
	"strings"
)

// The adapter writes its values into its statements, since placeholders cost the
// driver two more round trips unless the user has asked it to interpolate.

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// hexLiteral means the same bytes whatever the session's settings.
func hexLiteral(text string) string { return fmt.Sprintf("X'%x'", text) }

func joinEach[T any](items []T, separator string, text func(T) string) string {
	var joined strings.Builder
	for i, item := range items {
		if i > 0 {
			joined.WriteString(separator)
		}
		joined.WriteString(text(item))
	}
	return joined.String()
}

// SlotsIn returns a condition that keeps a query to the slots of a scatter:
// "sharding_slot IN (1,2,5)", or the like. alias names the table, and may be empty.
func SlotsIn(alias string, slots []int) string {
	column := slotColumn
	if alias != "" {
		column = quote(alias) + "." + column
	}
	return among(column, slots)
}

// among writes long runs of slots as ranges. InnoDB locks the row after a
// range too, so a statement that takes locks uses exactly instead.
func among(column string, slots []int) string {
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
		terms = append(terms, exactly(column, singles))
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

// listed returns a derived table of some values. A statement that joins it looks each
// up, and so waits for no other row's lock, whereas a condition may be met by a scan.
func listed[T any](header string, items []T, values func(T) string) string {
	return "(SELECT " + header + " FROM DUAL WHERE false" + joinEach(items, "", func(item T) string { return " UNION ALL SELECT " + values(item) }) + ")"
}

func exactly(column string, slots []int) string {
	if len(slots) == 0 {
		return "false"
	}
	return column + " IN (" + joinEach(slots, ",", strconv.Itoa) + ")"
}
