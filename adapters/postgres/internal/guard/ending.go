package guard

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/sharding/sharding/migrate"
)

// This file keeps SQL from ending its guarded transaction and then going on,
// which the server would do before it told anyone.

var errGoesOn = fmt.Errorf("postgres: %w SQL: it ends the transaction and goes on, outside the guard; make that a call of its own", migrate.ErrInvalid)

// An EndDetector reads the texts that are sent together.
type EndDetector struct{ seen bool }

func (e *EndDetector) Read(sql string) error {
	for words := range openings(sql) {
		if e.seen {
			return errGoesOn
		}
		has := func(word string) bool {
			return slices.ContainsFunc(words[1:], func(w string) bool { return strings.EqualFold(w, word) })
		}
		e.seen = isOneOf(words[0], "COMMIT", "END", "ABORT", "ROLLBACK") && !has("TO") ||
			isOneOf(words[0], "PREPARE") && isOneOf(words[1], "TRANSACTION") && !has("AS")
		if e.seen && has("CHAIN") && !has("NO") {
			return errGoesOn
		}
	}
	return nil
}

// MayCommitWithin reports whether SQL runs a procedure, which can commit unless BEGIN came before it.
func MayCommitWithin(sql string) bool {
	for words := range openings(sql) {
		return isOneOf(words[0], "CALL", "DO")
	}
	return false
}

// changesSchema reports whether SQL starts with DDL. A temporary table is no part of the schema,
// and only the server can tell whether one is what is dropped or indexed: that counts if doubtful is set.
func changesSchema(sql string, doubtful bool) bool {
	for words := range openings(sql) {
		switch {
		case !isOneOf(words[0], "CREATE", "ALTER", "DROP", "GRANT", "REVOKE", "COMMENT", "REFRESH"):
		case strings.Contains(strings.ToLower(sql), "pg_temp."), isOneOf(words[1], "TEMP", "TEMPORARY", "LOCAL", "GLOBAL"):
		case doubtful || !isOneOf(words[0], "DROP") && !isOneOf(words[1], "INDEX", "UNIQUE"):
			return true
		}
	}
	return false
}

func isOneOf(word string, keywords ...string) bool {
	return slices.ContainsFunc(keywords, func(keyword string) bool { return len(word) == len(keyword) && strings.EqualFold(word, keyword) })
}

// openings yields the first tokens of each statement.
func openings(sql string) iter.Seq[[4]string] {
	return func(yield func([4]string) bool) {
		var words [4]string
		for n := 0; sql != ""; {
			size, blank := nextToken(sql)
			token := sql[:size]
			switch sql = sql[size:]; {
			case token == ";":
				if n > 0 && !yield(words) {
					return
				}
				words, n = [4]string{}, 0
			case !blank && n < len(words):
				words[n] = token
				if n++; n == len(words) && !strings.Contains(sql, ";") {
					sql = "" // the usual text need not be read to its end
				}
			}
		}
		if words[0] != "" {
			yield(words)
		}
	}
}

var dollarQuote = regexp.MustCompile(`^\$(?:[A-Za-z_[:^ascii:]][\w[:^ascii:]]*)?\$`)

// nextToken returns the length of the word, quoted text, comment or byte that SQL
// starts with, and whether the server ignores it. One that is not closed takes the rest.
func nextToken(sql string) (size int, blank bool) {
	through := func(start int, end string) int {
		if i := strings.Index(sql[start:], end); i >= 0 {
			return start + i + len(end)
		}
		return len(sql)
	}
	switch first := sql[0]; {
	case first == '\'', first == '"': // a doubled quote reads as two texts
		return through(1, sql[:1]), false
	case strings.HasPrefix(sql, "--"):
		if i := strings.IndexAny(sql, "\r\n"); i >= 0 {
			return i, true
		}
		return len(sql), true
	case strings.HasPrefix(sql, "/*"):
		return nestedComment(sql), true
	case strings.HasPrefix(sql, "E'"), strings.HasPrefix(sql, "e'"):
		return escapeString(sql), false
	case first == '$':
		if tag := dollarQuote.FindString(sql); tag != "" {
			return through(len(tag), tag), false
		}
	case inWord(first):
		for size < len(sql) && (inWord(sql[size]) || sql[size] == '$') {
			size++
		}
		return size, false
	}
	return 1, sql[0] <= ' '
}

func inWord(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '_' || b >= 0x80
}

func nestedComment(sql string) (size int) {
	for depth := 0; size < len(sql); size++ {
		if strings.HasPrefix(sql[size:], "/*") {
			depth, size = depth+1, size+1
		} else if strings.HasPrefix(sql[size:], "*/") {
			if depth, size = depth-1, size+1; depth == 0 {
				return size + 1
			}
		}
	}
	return len(sql)
}

func escapeString(sql string) int {
	for i := len("E'"); i < len(sql); i++ {
		if sql[i] == '\\' || strings.HasPrefix(sql[i:], "''") {
			i++
		} else if sql[i] == '\'' {
			return i + 1
		}
	}
	return len(sql)
}
