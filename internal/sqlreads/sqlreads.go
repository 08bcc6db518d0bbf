// Package sqlreads judges stored code that no view or policy confines, such as a trigger, by its text.
// It knows little grammar, so a read counts as one key's only if it plainly compares that key, or follows a foreign key.
package sqlreads

import "slices"

// Code is SQL as tokens: names and keywords in lower case without their quotes, and each symbol alone.
type Code []string

func (c Code) at(i int) string {
	if i < 0 || i >= len(c) {
		return ""
	}
	return c[i]
}

// Reach returns the code, and that of each view and routine which it names, directly or through others.
func (c Code) Reach(programs map[string][]Code) []Code {
	reached, seen := []Code{c}, map[string]bool{}
	for i := 0; i < len(reached); i++ {
		for _, name := range reached[i] {
			if !seen[name] {
				reached, seen[name] = append(reached, programs[name]...), true
			}
		}
	}
	return reached
}

// A query is one SELECT, UPDATE or DELETE, without its subqueries.
type query struct {
	sources    []source
	equalities [][2]operand
	using      []string // the columns in USING
}

type source struct{ table, alias string }

// An operand is the token next to an equals sign, with any qualifier.
type operand struct{ qualifier, name string }

// A level is the state within one pair of parentheses.
type level struct {
	*query
	listing bool // a comma comes before a table
	using   bool
}

func (c Code) queries() (all []*query) {
	levels := []level{{query: &query{}}}
	for i, token := range c {
		l := &levels[len(levels)-1]
		switch token {
		case "(":
			levels = append(levels, level{l.query, c.startsTable(i, l.listing), c.at(i-1) == "using"})
		case ")":
			levels = levels[:max(len(levels)-1, 1)]
		case "select", "update", "delete", "perform", "loop", ";":
			*l = level{query: &query{}, listing: token == "update" && !slices.Contains([]string{"for", "key", "do"}, c.at(i-1))}
		case "from", "join", "straight_join":
			l.listing = true
		case "where", "set", "group", "order", "having", "limit", "into", "returning":
			l.listing = false
		case "=":
			if len(l.sources) > 0 && !slices.Contains([]string{"<", ">", "!", ":"}, c.at(i-1)) {
				l.equalities = append(l.equalities, [2]operand{c.operandBefore(i), c.operandAfter(i)})
			}
		default:
			if l.using {
				l.query.using = append(l.query.using, token)
			} else if c.startsTable(i, l.listing) && token != "only" {
				if l.sources = append(l.sources, c.sourceAt(i)); len(l.sources) == 1 {
					all = append(all, l.query)
				}
			}
		}
	}
	return all
}

func (c Code) startsTable(i int, listing bool) bool {
	switch c.at(i - 1) {
	case "from":
		return c.at(i-2) != "delete" && c.at(i-2) != "distinct"
	case "only":
		return c.startsTable(i-1, listing)
	case "join", "straight_join":
		return true
	case "using":
		return listing && c.at(i) != "("
	case ",", "(":
		return listing
	}
	return false
}

// sourceAt may take a keyword for the alias, which no column can have as its qualifier.
func (c Code) sourceAt(i int) source {
	for c.at(i+1) == "." {
		i += 2
	}
	if c.at(i+1) == "as" {
		return source{c.at(i), c.at(i + 2)}
	}
	return source{c.at(i), c.at(i + 1)}
}

func (c Code) operandBefore(i int) operand {
	if c.at(i-2) == "." {
		return operand{c.at(i - 3), c.at(i - 1)}
	}
	return operand{name: c.at(i - 1)}
}

func (c Code) operandAfter(i int) operand {
	for i++; c.at(i+1) == "."; {
		i += 2
	}
	return c.operandBefore(i + 1)
}
