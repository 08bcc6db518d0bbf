package sqltext

import "strings"

// An Effect is the most that some statements can do, as their first words tell.
type Effect uint8

// The effects, from the least up.
const (
	Reads   Effect = iota // one SELECT, which names no lock
	Rows                  // they read or change rows, and cannot end a transaction
	Unknown               // they may end one, as a procedure may
	Defines               // they change definitions, or leave the database
)

// A Summary is what can be told of a query without its grammar.
type Summary struct {
	Effect
	Word   string // that began the statement with this effect
	Single bool   // it is one statement
}

// Summarize reads no more of a query than it must.
func Summarize(query string) Summary {
	s := Summary{Effect: Rows}
	statements, several := 0, strings.Contains(query, ";")
	var first Token
	words := 0 // of the statement so far
	note := func(second Token) {
		if effect := effectOf(first, second); statements == 1 || effect > s.Effect {
			s.Effect, s.Word = effect, first.Text
		}
	}
	for t := range Tokens(query) {
		switch {
		case t.Kind == Symbol && t.Text == ";":
			if words == 1 {
				note(Token{})
			}
			words = 0
			continue
		case words == 0:
			first, statements = t, statements+1
		case words == 1 && first.Is("CREATE") && t.Is("OR", "REPLACE"):
			continue
		case words == 1:
			note(t)
		}
		if words++; s.Effect == Reads && (t.Kind == Unclosed || t.Is("UPDATE", "SHARE")) {
			s.Effect = Rows
		}
		if words > 1 && s.Effect != Reads && !several {
			break
		}
	}
	if words == 1 {
		note(Token{})
	}
	if s.Single = statements == 1; !s.Single {
		s.Effect = max(s.Effect, Rows)
	}
	return s
}

func effectOf(first, second Token) Effect {
	switch {
	case first.Is("SELECT"):
		return Reads
	case first.Is("INSERT", "UPDATE", "DELETE", "REPLACE", "WITH", "(", "DO", "SHOW", "EXPLAIN", "SAVEPOINT", "RELEASE"),
		first.Is("ROLLBACK") && second.Is("TO"), first.Is("CREATE", "DROP") && second.Is("TEMPORARY"):
		return Rows
	case first.Is("CREATE", "DROP", "ALTER", "TRUNCATE", "RENAME", "GRANT", "REVOKE", "LOCK", "USE"):
		return Defines
	}
	return Unknown
}
