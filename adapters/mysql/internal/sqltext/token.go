// Package sqltext finds the words of MySQL's SQL, past its quotes and comments. It knows no grammar.
package sqltext

import (
	"iter"
	"strings"
)

// A Kind is a class of token.
type Kind uint8

// The kinds.
const (
	Symbol   Kind = iota // one byte
	Word                 // a keyword, a bare name or a number
	Quoted               // a name in backticks
	String               // in single or double quotes
	Unclosed             // a quote or a comment, and all that follows
	blank                // space, a comment, or the start of one that the server executes
)

// A Token is a piece of SQL, and its offset.
type Token struct {
	Kind
	Text  string
	Start int
}

// End returns the offset that follows the token.
func (t Token) End() int { return t.Start + len(t.Text) }

// Is reports whether the token is one of some keywords or symbols.
func (t Token) Is(words ...string) bool {
	for _, word := range words {
		if len(word) == len(t.Text) && strings.EqualFold(word, t.Text) {
			return true
		}
	}
	return false
}

// Name returns the name that the token could be, or "".
func (t Token) Name() string {
	switch t.Kind {
	case Word:
		return t.Text
	case Quoted:
		return strings.ReplaceAll(t.Text[1:len(t.Text)-1], "``", "`")
	default:
		return ""
	}
}

// Tokens leaves out space and comments. It takes a backslash in a string for an escape.
func Tokens(sql string) iter.Seq[Token] {
	return func(yield func(Token) bool) {
		for i := 0; i < len(sql); {
			kind, size := next(sql[i:])
			if kind != blank && !yield(Token{kind, sql[i : i+size], i}) {
				return
			}
			i += size
		}
	}
}

func next(sql string) (Kind, int) {
	switch c := sql[0]; {
	case inWord(c):
		size := 1
		for size < len(sql) && inWord(sql[size]) {
			size++
		}
		return Word, size
	case c <= ' ':
		return blank, 1
	case c == '\'' || c == '"' || c == '`':
		return quoted(sql)
	case c == '#' || strings.HasPrefix(sql, "--") && (len(sql) == 2 || sql[2] <= ' '):
		line, _, _ := strings.Cut(sql, "\n")
		return blank, len(line)
	case strings.HasPrefix(sql, "/*!") || strings.HasPrefix(sql, "/*M!"):
		_, rest, _ := strings.Cut(sql, "!")
		return blank, len(sql) - len(strings.TrimLeft(rest, "0123456789"))
	case strings.HasPrefix(sql, "/*"):
		if end := strings.Index(sql[2:], "*/"); end >= 0 {
			return blank, end + 4
		}
		return Unclosed, len(sql)
	}
	return Symbol, 1
}

func inWord(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '_' || c == '$' || c >= 0x80
}

func quoted(sql string) (Kind, int) {
	mark := sql[0]
	for i := 1; i < len(sql); i++ {
		switch {
		case sql[i] == '\\' && mark != '`', sql[i] == mark && i+1 < len(sql) && sql[i+1] == mark:
			i++
		case sql[i] == mark && mark == '`':
			return Quoted, i + 1
		case sql[i] == mark:
			return String, i + 1
		}
	}
	return Unclosed, len(sql)
}
