package sqltext

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/sqlreads"
)

// Mentions reports whether SQL has a name among its words, in any case.
func Mentions(sql, name string) bool {
	for t := range Tokens(sql) {
		if strings.EqualFold(t.Name(), name) {
			return true
		}
	}
	return false
}

// Unqualify takes a database's name from before those of its objects, so that a
// definition refers to whichever database it is created in.
func Unqualify(sql, database string, isObject func(name string) bool) string {
	var result strings.Builder
	tokens, done := slices.Collect(Tokens(sql)), 0
	for i := 0; i+2 < len(tokens); i++ {
		if tokens[i].Name() == database && tokens[i+1].Is(".") && isObject(tokens[i+2].Name()) && (i == 0 || !tokens[i-1].Is(".")) {
			result.WriteString(sql[done:tokens[i].Start])
			done = tokens[i+2].Start
		}
	}
	return result.String() + sql[done:]
}

// Localize is [Unqualify] for a statement, which may name objects that do not exist yet. Where a
// database's name also stands alone, it may be a table's or an alias, and goes only from before a table's.
// It stays before the adapter's own tables, which have no views.
func Localize(sql string, isTable func(name string) bool, databases ...string) string {
	for _, database := range databases {
		if bare, _, _ := strings.Cut(database, "`"); database == "" || !strings.Contains(sql, bare) {
			continue
		}
		ambiguous, last := false, Token{}
		for t := range Tokens(sql + "\n;") {
			ambiguous, last = ambiguous || last.Name() == database && !t.Is("."), t
		}
		sql = Unqualify(sql, database, func(name string) bool {
			return name != "" && !strings.HasPrefix(name, "sharding_") && (!ambiguous || isTable(name))
		})
	}
	return sql
}

// A Use is a name in a place where no view will do: before an index hint or a
// list of partitions, or else as a sequence.
type Use struct {
	Token
	Sequence bool
}

// DirectUses returns those whose names have no database.
func DirectUses(sql string) (uses []Use) {
	tokens := slices.Collect(Tokens(sql))
	at := func(i int) Token {
		if i < 0 || i >= len(tokens) {
			return Token{}
		}
		return tokens[i]
	}
	for i, t := range tokens {
		if t.Name() == "" || at(i+1).Is(".") {
			continue
		}
		if at(i-1).Is("(") && at(i-2).Is("NEXTVAL", "LASTVAL") || at(i-1).Is("FOR") && at(i-2).Is("VALUE") {
			uses = append(uses, Use{t, true})
		}
		if !at(i-1).Is("FROM", "JOIN", "STRAIGHT_JOIN", "UPDATE", "INTO", ",", "(") {
			continue
		}
		hinted := func(j int) bool { return at(j).Is("USE", "FORCE", "IGNORE") && at(j+1).Is("INDEX", "KEY") }
		if hinted(i+1) || at(i+1).Name() != "" && hinted(i+2) || at(i+1).Is("AS") && hinted(i+3) || at(i+1).Is("PARTITION") && at(i+2).Is("(") {
			uses = append(uses, Use{Token: t})
		}
	}
	return uses
}

// Qualify puts a prefix before each of the uses, which are in their order.
func Qualify(sql, prefix string, uses []Use) string {
	for _, use := range slices.Backward(uses) {
		sql = sql[:use.Start] + prefix + sql[use.Start:]
	}
	return sql
}

// HasPlaceholder reports whether SQL takes an argument.
func HasPlaceholder(sql string) bool {
	return slices.ContainsFunc(slices.Collect(Tokens(sql)), func(t Token) bool { return t.Is("?") })
}

// RemovedColumns returns the table of an ALTER TABLE, and what may be the columns that it drops or renames.
func RemovedColumns(sql string) (table string, columns []string) {
	if Summarize(sql).Effect != Defines {
		return "", nil
	}
	tokens := slices.DeleteFunc(slices.Collect(Tokens(sql)), func(t Token) bool { return t.Is("COLUMN", "IF", "EXISTS", "ONLINE", "IGNORE") })
	if len(tokens) < 3 || !tokens[0].Is("ALTER") || !tokens[1].Is("TABLE") {
		return "", nil
	}
	tokens = append(tokens, Token{}, Token{})
	for i := 3; i+2 < len(tokens); i++ {
		name := tokens[i+1].Name()
		starts := i == 3 || tokens[i-1].Is(",")
		if starts && (tokens[i].Is("DROP", "RENAME") || tokens[i].Is("CHANGE") && !strings.EqualFold(name, tokens[i+2].Name())) {
			columns = append(columns, name)
		}
	}
	return tokens[2].Name(), columns
}

// Inserted returns the table that an INSERT or a REPLACE names, or "".
func Inserted(sql string) string {
	inserts := false
	for t := range Tokens(sql) {
		switch {
		case t.Is("INSERT", "REPLACE"):
			inserts = true
		case !inserts:
			return ""
		case !t.Is("LOW_PRIORITY", "HIGH_PRIORITY", "IGNORE", "INTO"):
			return t.Name()
		}
	}
	return ""
}

// Code returns SQL as package sqlreads takes it.
func Code(sql string) (code sqlreads.Code) {
	for t := range Tokens(sql) {
		if t.Kind == String {
			t.Text = "'"
		}
		code = append(code, strings.ToLower(cmp.Or(t.Name(), t.Text)))
	}
	return code
}

// Tables returns the names that plainly stand for tables which a statement reads or writes.
func Tables(sql string) (names []string) {
	var before, last Token
	listing := false
	for t := range Tokens(sql) {
		starts := last.Is("FROM", "JOIN", "INTO") || last.Is("UPDATE") && !before.Is("KEY", "FOR")
		if (starts || listing && last.Is(",")) && t.Name() != "" {
			names = append(names, t.Name())
		}
		listing = (listing || starts) && !t.Is("(", ")", "SELECT", "SET", "WHERE", "ON", "GROUP", "ORDER", "LIMIT", "WINDOW", "RETURNING")
		before, last = last, t
	}
	return names
}

// Variables returns the user variables that SQL may name, as it writes them.
func Variables(sql string) (names []string) {
	const longestVariable = 64 // an account's host, which also follows an @, may be longer
	var before, last Token
	for t := range Tokens(sql) {
		if last.Is("@") && !before.Is("@") && t.Name() != "" && len(t.Name()) <= longestVariable {
			names = append(names, "@"+t.Text)
		}
		before, last = last, t
	}
	slices.Sort(names)
	return slices.Compact(names)
}
