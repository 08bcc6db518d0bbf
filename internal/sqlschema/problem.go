package sqlschema

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// The errors that the adapters export and describe.
var (
	ErrSchema   = errors.New("shardsql: unsuitable schema")
	ErrSettings = errors.New("shardsql: unsafe server settings")
	ErrFormat   = errors.New("shardsql: unknown fence format")
)

// ErrNotSetUp is the error of a database that lacks the library's tables.
var ErrNotSetUp = migrate.RemedySetup.Errorf("%w: the database has no fence tables: %w", ErrSchema, migrate.ErrUnprepared)

// Classified reports whether an error already has a sentinel that says what it means.
func Classified(err error) bool {
	return slices.ContainsFunc([]error{
		ErrSchema, ErrSettings, ErrFormat, sharding.ErrInvalidKey, migrate.ErrFenced, migrate.ErrScheme, migrate.ErrWrongSlot, migrate.ErrInvalid,
		migrate.ErrUnreachable, migrate.ErrUnprepared, migrate.ErrNeedsUpgrade, migrate.ErrMismatch, migrate.ErrSchemaChanged, migrate.ErrBusy,
	}, func(known error) bool { return errors.Is(err, known) })
}

// Misspelt returns the error of a call whose key a key column would take for another.
func Misspelt(format string, args ...any) error {
	return fmt.Errorf("%w: %w", sharding.ErrInvalidKey, misspelling(fmt.Sprintf(format, args...)))
}

// A misspelling would lead a call to another slot than that of the key's rows.
type misspelling string

func (m misspelling) Error() string { return string(m) }
func (misspelling) Unwrap() error   { return migrate.ErrWrongSlot }

// Problem returns one with the sentinel of its kind, and the statements that cure it.
func Problem(kind migrate.ProblemKind, detail, cure string, sql ...string) migrate.Problem {
	p := migrate.Problem{Kind: kind, Detail: detail, Cure: cure, SQL: strings.Join(sql, "\n"), Err: ErrSchema}
	if kind == migrate.KindSettings {
		p.Err = ErrSettings
	}
	return p
}

// RepeatedIDs returns the problem of nodes that give out the same values.
func RepeatedIDs(format string, args ...any) migrate.Problem {
	return Problem(migrate.KindCollision, fmt.Sprintf(format, args...), "have the nodes take turns at IDs").With(migrate.RemedyInterleaveIDs)
}

// Refusal joins the problems that are more than warnings, or returns nil.
func Refusal(problems []migrate.Problem) error {
	var failures []error
	for _, p := range problems {
		if !p.Warning {
			failures = append(failures, p.Remedy.Errorf("%w: %s; %s", p.Err, p.Detail, p.Cure))
		}
	}
	return errors.Join(failures...)
}
