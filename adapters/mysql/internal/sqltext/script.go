package sqltext

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/sharding/sharding/migrate"
)

var directive = regexp.MustCompile(`^(?i)DELIMITER[ \t]+(\S+)`)

// Split divides a script as the mysql client does, DELIMITER included. Each
// statement starts with its first word, and keeps the comments within it.
func Split(script string) (found []string, err error) {
	delimiter, start := ";", -1
	flush := func(end int) {
		if start >= 0 {
			found, start = append(found, strings.TrimSpace(script[start:end])), -1
		}
	}
	for i := 0; i < len(script); {
		rest := script[i:]
		kind, size := next(rest)
		if kind == Word { // a delimiter such as $$ may be part of one
			if before, _, within := strings.Cut(rest[:size], delimiter); within {
				size = max(len(before), 1)
			}
		}
		var match []string
		if start < 0 && kind == Word {
			match = directive.FindStringSubmatch(rest)
		}
		if strings.HasPrefix(rest, "/*!") || strings.HasPrefix(rest, "/*M!") { // which the server executes
			kind, size = Symbol, strings.Index(rest, "*/")+2
			if size == 1 {
				kind = Unclosed
			}
		}
		switch {
		case match != nil:
			delimiter, size = match[1], len(match[0])
		case strings.HasPrefix(rest, delimiter):
			flush(i)
			size = len(delimiter)
		case kind == Unclosed:
			return nil, fmt.Errorf("%w SQL: the quote or comment on line %d is not closed", migrate.ErrInvalid, 1+strings.Count(script[:i], "\n"))
		case start < 0 && kind != blank:
			start = i
		}
		i += size
	}
	flush(len(script))
	return found, nil
}
