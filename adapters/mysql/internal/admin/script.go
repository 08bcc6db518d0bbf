package admin

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/sharding/sharding/migrate"
)

var (
	// token matches what may hide a delimiter. "/*!" and "/*+" are not comments to the server.
	token     = regexp.MustCompile(`^(?s:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|` + "`[^`]*`" + `|/\*(?:[!+]|M!).*?\*/)`)
	comment   = regexp.MustCompile(`^(?s:(?:#|--[ \t\r])[^\n]*|--(?:\n|$)|/\*.*?\*/)`)
	directive = regexp.MustCompile(`^(?i)DELIMITER[ \t]+(\S+)`)
	ownsTx    = regexp.MustCompile(`^(?i)(BEGIN(\s+WORK)?$|START\s+TRANSACTION|COMMIT|ROLLBACK|USE\b|LOCK\s+TABLE)`)
)

// statements splits a script as the mysql client does, DELIMITER included. Each
// statement starts with its first word, and keeps the comments within it.
func statements(script string) (found []string, err error) {
	delimiter, start := ";", -1
	flush := func(end int) {
		if start >= 0 {
			found, start = append(found, strings.TrimSpace(script[start:end])), -1
		}
	}
	for i := 0; i < len(script); {
		rest := script[i:]
		size, blank := nextToken(rest)
		switch match := directive.FindStringSubmatch(rest); {
		case start < 0 && match != nil:
			delimiter, size = match[1], len(match[0])
		case strings.HasPrefix(rest, delimiter):
			flush(i)
			size = len(delimiter)
		case size == 0:
			return nil, fmt.Errorf("%w SQL: the quote or comment on line %d is not closed", migrate.ErrInvalid, 1+strings.Count(script[:i], "\n"))
		case start < 0 && !blank:
			start = i
		}
		i += size
	}
	flush(len(script))
	for _, statement := range found {
		if word := ownsTx.FindString(statement); word != "" {
			return nil, fmt.Errorf("%w SQL: leave out %s; each statement is a transaction of its own, on each node's database", migrate.ErrInvalid, word)
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%w SQL: it has no statement", migrate.ErrInvalid)
	}
	return found, nil
}

// nextToken returns the length of the quoted text, comment or byte that SQL starts
// with, which is 0 if it has no end, and whether the server ignores it.
func nextToken(sql string) (size int, blank bool) {
	if !strings.ContainsAny(sql[:1], "'\"`/#-") {
		return 1, sql[0] <= ' '
	}
	if quoted := token.FindString(sql); quoted != "" {
		return len(quoted), false
	}
	if ignored := comment.FindString(sql); ignored != "" {
		return len(ignored), true
	}
	if sql[0] == '-' || sql[0] == '/' && !strings.HasPrefix(sql, "/*") {
		return 1, false
	}
	return 0, false
}

var changesRows = regexp.MustCompile(`^(?i)(INSERT|REPLACE|UPDATE|DELETE|WITH)\b`)

// aroundMarks returns the parts of a statement that its question marks separate.
func aroundMarks(statement string) (parts []string) {
	start := 0
	for i := 0; i < len(statement); {
		if statement[i] == '?' {
			parts, start = append(parts, statement[start:i]), i+1
		}
		size, _ := nextToken(statement[i:])
		i += max(size, 1)
	}
	return append(parts, statement[start:])
}
