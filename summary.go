package sharding

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
)

// A summary totals what each node holds and exchanges in a plan. Amounts are in
// a unit that keeps them whole where it can, so that fractions come out exact.
type summary struct {
	nodes []nodeTotals
	// unit is printed with the amounts. Without one they are printed as shares.
	unit string
}

type nodeTotals struct {
	id                     string
	before, after, in, out float64
}

// newSummary takes what each node of from holds before and keeps throughout,
// and what each node of to holds after.
func newSummary(from, to *members, before, kept, after []float64) summary {
	var s summary
	for i, id := range from.ids {
		a := nodeTotals{id: id, before: before[i]}
		if j, stays := to.indexOf[id]; stays {
			a.after = after[j]
		}
		// Rounding can put kept a hair above the others.
		a.in, a.out = max(a.after-kept[i], 0), max(a.before-kept[i], 0)
		s.nodes = append(s.nodes, a)
	}
	for j, id := range to.ids {
		if !from.has(id) {
			s.nodes = append(s.nodes, nodeTotals{id: id, after: after[j], in: after[j]})
		}
	}
	return s
}

func (s summary) total() (sum nodeTotals) {
	for _, a := range s.nodes {
		sum.before += a.before
		sum.after += a.after
		sum.in += a.in
	}
	return sum
}

func (s summary) fraction() float64 {
	if total := s.total(); total.after > 0 {
		return total.in / total.after
	}
	return 0
}

func (s summary) String() string {
	total := s.total()
	amount := func(x, whole float64) string {
		if s.unit != "" {
			return fmt.Sprintf("%.0f", x)
		}
		if x == 0 {
			return "0"
		}
		return fmt.Sprintf("%.2f%%", 100*x/whole)
	}
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "node\tbefore\tafter\tin\tout")
	for _, a := range s.nodes {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", printable(a.id),
			amount(a.before, total.before), amount(a.after, total.after), amount(a.in, total.after), amount(a.out, total.before))
	}
	_ = w.Flush() // a Builder cannot fail
	if s.unit != "" {
		fmt.Fprintf(&text, "%.0f of %.0f %s move (%.2f%%)", total.in, total.after, s.unit, 100*s.fraction())
	} else {
		fmt.Fprintf(&text, "%.2f%% of the data moves", 100*s.fraction())
	}
	return text.String()
}

// printable quotes an ID that would break a row, or be mistaken for a quoted one.
func printable(id string) string {
	if strings.HasPrefix(id, `"`) || strings.ContainsFunc(id, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(id)
	}
	return id
}
