// Package runs writes and reads sets of slots as text such as "0-99,105".
package runs

import (
	"fmt"
	"strconv"
	"strings"
)

// A Run is the slots First to Last, both included.
type Run struct{ First, Last int }

func (r Run) String() string {
	if r.First == r.Last {
		return strconv.Itoa(r.First)
	}
	return strconv.Itoa(r.First) + "-" + strconv.Itoa(r.Last)
}

// A List is runs in the order in which they were added.
type List []Run

// Of joins neighbours among slots into runs.
func Of(slots []int) List {
	var list List
	for _, slot := range slots {
		list.Add(slot)
	}
	return list
}

// Add extends the last run if slot follows it, and otherwise starts a new one.
func (l *List) Add(slot int) {
	if n := len(*l); n > 0 && (*l)[n-1].Last == slot-1 {
		(*l)[n-1].Last = slot
		return
	}
	*l = append(*l, Run{slot, slot})
}

func (l List) String() string {
	texts := make([]string, len(l))
	for i, run := range l {
		texts[i] = run.String()
	}
	return strings.Join(texts, ",")
}

// Parse reads runs of slots below count, separated by commas or spaces. A run
// may have spaces around its hyphen.
func Parse(text string, count int) (List, error) {
	var list List
	for field := range strings.FieldsSeq(strings.ReplaceAll(closeHyphens(text), ",", " ")) {
		firstText, lastText, isRange := strings.Cut(field, "-")
		if !isRange {
			lastText = firstText
		}
		first, firstErr := strconv.ParseUint(firstText, 10, 31)
		last, lastErr := strconv.ParseUint(lastText, 10, 31)
		if firstErr != nil || lastErr != nil || first > last || int(last) >= count {
			return nil, fmt.Errorf("%.80q is not a slot or a run of slots within 0-%d", field, count-1)
		}
		list = append(list, Run{int(first), int(last)})
	}
	return list, nil
}

func closeHyphens(text string) string {
	parts := strings.Split(text, "-")
	for i, part := range parts {
		parts[i] = strings.TrimSpace(part)
	}
	return strings.Join(parts, "-")
}

// Describe names ascending slots in a message, briefly.
func Describe(slots []int) string {
	const shown = 4
	switch list := Of(slots); {
	case len(slots) == 1:
		return fmt.Sprint("slot ", slots[0])
	case len(list) > shown:
		return fmt.Sprintf("%d slots (%v,...)", len(slots), list[:shown])
	default:
		return fmt.Sprint("slots ", list)
	}
}
