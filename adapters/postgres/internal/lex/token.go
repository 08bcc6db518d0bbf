package lex

import (
	"regexp"
	"strings"
)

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
