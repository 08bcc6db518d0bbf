package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sharding/sharding/migrate"
)

var (
	// ErrSchema means that a database's tables, as they are defined or filled,
	// cannot be guarded or moved. The message says what to change.
	ErrSchema = errors.New("postgres: unsuitable schema")
	// ErrSettings means that a server's settings could lose a write or rewind a fence.
	ErrSettings = errors.New("postgres: unsafe server settings")
	// ErrFormat means that a database was set up in a format that this release does not know.
	ErrFormat = errors.New("postgres: unknown fence format")

	errNotSetUp = migrate.RemedySetup.Errorf("%w: the database has no fence tables: %w", ErrSchema, migrate.ErrUnprepared)
)

// The SQLSTATEs that the schema "sharding" raises.
const (
	fenced      = "SH001"
	wrongScheme = "SH002"
	wrongSlot   = "SH003"
)

var sentinels = map[string]error{fenced: migrate.ErrFenced, wrongScheme: migrate.ErrScheme, wrongSlot: migrate.ErrWrongSlot}

// wrap gives an error its sentinel, or else the package's name.
func wrap(err error) error {
	if err == nil {
		return nil
	}
	for _, known := range []error{
		ErrSchema, ErrSettings, ErrFormat, migrate.ErrFenced, migrate.ErrScheme, migrate.ErrWrongSlot, migrate.ErrUnreachable,
		migrate.ErrUnprepared, migrate.ErrNeedsUpgrade, migrate.ErrMismatch, migrate.ErrSchemaChanged,
	} {
		if errors.Is(err, known) {
			return err
		}
	}
	sentinel := sentinels[sqlState(err)]
	switch {
	case emptied(err):
		sentinel = errNotSetUp
	case broken(err):
		sentinel = migrate.ErrUnreachable
	case sentinel == nil:
		return fmt.Errorf("postgres: %w", err)
	}
	return fmt.Errorf("%w: %w", sentinel, err)
}

// emptied reports whether the server lacks the database, or that the schema "sharding".
func emptied(err error) bool {
	const noDatabase, noSchema, noTable = "3D000", "3F000", "42P01"
	code := sqlState(err)
	return code == noDatabase || code == noSchema && strings.Contains(err.Error(), "sharding") ||
		code == noTable && strings.Contains(err.Error(), "sharding.")
}

// broken reports whether a connection could not be made, or was lost.
func broken(err error) bool {
	const shutDown, crashed, startingUp = "57P01", "57P02", "57P03"
	var connecting *pgconn.ConnectError
	var network net.Error
	switch code := sqlState(err); {
	case errors.Is(err, context.Canceled):
		return false
	case errors.As(err, &connecting):
		return true
	case errors.Is(err, context.DeadlineExceeded): // the caller's, which says nothing of the server
		return false
	case code != "":
		return code == shutDown || code == crashed || code == startingUp
	}
	return errors.As(err, &network) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed)
}

func sqlState(err error) string {
	var failure *pgconn.PgError
	if errors.As(err, &failure) {
		return failure.Code
	}
	return ""
}
