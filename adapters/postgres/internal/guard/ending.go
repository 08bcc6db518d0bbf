package guard

import (
	"fmt"
	"strings"

	"github.com/sharding/sharding/adapters/postgres/internal/lex"
	"github.com/sharding/sharding/migrate"
)

// This file keeps SQL from ending its guarded transaction and then going on,
// which the server would do before it told anyone.

var errGoesOn = fmt.Errorf("postgres: %w SQL: it ends the transaction and goes on, outside the guard; make that a call of its own", migrate.ErrInvalid)

// An EndDetector reads the texts that are sent together.
type EndDetector struct{ seen bool }

func (e *EndDetector) Read(sql string) error {
	for words := range lex.Openings(sql) {
		if e.seen {
			return errGoesOn
		}
		e.seen = commits(words) || words.StartsWith("ABORT", "ROLLBACK") && !words.Has("TO")
		if e.seen && words.Has("CHAIN") && !words.Has("NO") {
			return errGoesOn
		}
	}
	return nil
}

// Commits reports whether SQL commits its transaction, or prepares to.
func Commits(sql string) bool {
	for words := range lex.Openings(sql) {
		if commits(words) {
			return true
		}
	}
	return false
}

func commits(words lex.Words) bool {
	return words.StartsWith("COMMIT", "END") || words.StartsWith("PREPARE") && lex.IsOneOf(words[1], "TRANSACTION") && !words.Has("AS")
}

// MayCommitWithin reports whether SQL runs a procedure, which can commit unless BEGIN came before it.
func MayCommitWithin(sql string) bool {
	for words := range lex.Openings(sql) {
		return words.StartsWith("CALL", "DO")
	}
	return false
}

// changesSchema reports whether SQL starts with DDL. A temporary table is no part of the schema,
// and only the server can tell whether one is what is dropped or indexed: that counts if doubtful is set.
func changesSchema(sql string, doubtful bool) bool {
	for words := range lex.Openings(sql) {
		switch {
		case !words.StartsWith("CREATE", "ALTER", "DROP", "GRANT", "REVOKE", "COMMENT", "REFRESH"):
		case strings.Contains(strings.ToLower(sql), "pg_temp."), lex.IsOneOf(words[1], "TEMP", "TEMPORARY", "LOCAL", "GLOBAL"):
		case doubtful || !words.StartsWith("DROP") && !lex.IsOneOf(words[1], "INDEX", "UNIQUE"):
			return true
		}
	}
	return false
}
