// Package lex finds where SQL's statements and comments begin. It does not parse them.
package lex

import (
	"iter"
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/sqlreads"
)

// Words are the first tokens of a statement. They are all empty if it has none.
type Words [4]string

// StartsWith reports whether the first word is one of the keywords.
func (w Words) StartsWith(keywords ...string) bool { return IsOneOf(w[0], keywords...) }

// Has reports whether a later word is the keyword.
func (w Words) Has(keyword string) bool { return IsOneOf(keyword, w[1:]...) }

// IsOneOf ignores the case of ASCII letters, as the server does.
func IsOneOf(word string, keywords ...string) bool {
	return slices.ContainsFunc(keywords, func(keyword string) bool { return len(word) == len(keyword) && strings.EqualFold(word, keyword) })
}

// Opening returns the first tokens of SQL.
func Opening(sql string) Words {
	for words := range Openings(sql) {
		return words
	}
	return Words{}
}

// Openings yields the first tokens of SQL, and those after each semicolon.
func Openings(sql string) iter.Seq[Words] {
	return func(yield func(Words) bool) {
		var words Words
		for n := 0; sql != ""; {
			size, blank := nextToken(sql)
			token := sql[:size]
			switch sql = sql[size:]; {
			case token == ";":
				if n > 0 && !yield(words) {
					return
				}
				words, n = Words{}, 0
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

// tokens yields each token that the server reads, with the offset of its end.
func tokens(sql string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for at := 0; at < len(sql); {
			size, blank := nextToken(sql[at:])
			if at += size; !blank && !yield(at, sql[at-size:at]) {
				return
			}
		}
	}
}

// Statements cuts SQL into whole statements, which together are all of it. A
// semicolon ends none within a rule's parentheses, or a body after BEGIN ATOMIC.
func Statements(sql string) iter.Seq[string] {
	return func(yield func(string) bool) {
		var start, parentheses, blocks int
		var previous string
		for end, token := range tokens(sql) {
			switch {
			case token == "(":
				parentheses++
			case token == ")":
				parentheses--
			case previous == "." || IsOneOf(previous, "AS"): // any keyword may be a name here
			case IsOneOf(previous, "BEGIN") && IsOneOf(token, "ATOMIC"), blocks > 0 && IsOneOf(token, "CASE"):
				blocks++
			case blocks > 0 && IsOneOf(token, "END"):
				blocks--
			}
			if previous = token; token == ";" && parentheses+blocks == 0 {
				if !yield(sql[start:end]) {
					return
				}
				start = end
			}
		}
		if start < len(sql) {
			yield(sql[start:])
		}
	}
}

// Comments yields each comment that starts with two hyphens, with its offset.
func Comments(sql string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for at := 0; at < len(sql); {
			size, _ := nextToken(sql[at:])
			if strings.HasPrefix(sql[at:], "--") && !yield(at, sql[at:at+size]) {
				return
			}
			at += size
		}
	}
}

// Code returns SQL as package sqlreads takes it. A string counts as SQL too, since EXECUTE may run it.
func Code(sql string) (code sqlreads.Code) {
	for _, token := range tokens(sql) {
		switch tag := dollarQuote.FindString(token); {
		case tag != "":
			code = append(append(code, "'"), Code(strings.TrimSuffix(token[len(tag):], tag))...)
		case strings.HasSuffix(token, "'"):
			_, text, _ := strings.Cut(token, "'")
			code = append(append(code, "'"), Code(strings.TrimSuffix(text, "'"))...)
		default:
			code = append(code, strings.ToLower(strings.Trim(token, `"`)))
		}
	}
	return code
}
