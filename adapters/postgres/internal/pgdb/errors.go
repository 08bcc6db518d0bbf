package pgdb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// The SQLSTATEs that the schema "sharding" raises.
const (
	Fenced      = "SH001"
	WrongScheme = "SH002"
	WrongSlot   = "SH003"
	Outdated    = "SH005" // the connection must read its profile again
	Confined    = "SH006"
	NoStandIn   = "SH007"
	NeedsTx     = "SH008"
	ByKeys      = "SH009"
	NoKey       = "SH010"
	Written     = "SH011" // a notice of a value to claim
)

// NoDatabase is the SQLSTATE of a server that lacks the database.
const NoDatabase = "3D000"

// Denied is the SQLSTATE of a missing right, and of a row that a policy refuses.
const Denied = "42501"

var sentinels = map[string]error{
	Fenced: migrate.ErrFenced, Outdated: migrate.ErrFenced, WrongScheme: migrate.ErrScheme, WrongSlot: migrate.ErrWrongSlot,
	NeedsTx: sqldriver.ErrNeedsTx, ByKeys: sqldriver.ErrByKeys, NoKey: shardsql.ErrNoKey,
	Confined: shardsql.ErrConfined, NoStandIn: migrate.RemedySetup.Errorf("%w: set the database up again", sqlschema.ErrSettings),
}

// Wrap gives an error its sentinel, or else the package's name.
func Wrap(err error) error {
	if err == nil || sqlschema.Classified(err) || errors.Is(err, shardsql.ErrConfined) {
		return err
	}
	sentinel := sentinels[SQLState(err)]
	switch {
	case errors.Is(err, sentinel):
		return err
	case Emptied(err):
		sentinel = sqlschema.ErrNotSetUp
	case Broken(err):
		sentinel = migrate.ErrUnreachable
	case sentinel == nil:
		return fmt.Errorf("postgres: %w", err)
	}
	return fmt.Errorf("%w: %w", sentinel, err)
}

// Emptied reports whether the server lacks the database, or that the schema "sharding".
func Emptied(err error) bool {
	const noSchema, noTable = "3F000", "42P01"
	code := SQLState(err)
	return code == NoDatabase || code == noSchema && strings.Contains(err.Error(), "sharding") ||
		code == noTable && strings.Contains(err.Error(), "sharding.")
}

// Broken reports whether a connection could not be made, or was lost.
func Broken(err error) bool {
	const shutDown, crashed, startingUp = "57P01", "57P02", "57P03"
	var connecting *pgconn.ConnectError
	var network net.Error
	switch code := SQLState(err); {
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

// SQLState returns "" for an error that is not the server's.
func SQLState(err error) string {
	var failure *pgconn.PgError
	if errors.As(err, &failure) {
		return failure.Code
	}
	return ""
}

// Explain adds the server's detail, which is where it names what depends on what.
func Explain(err error) error {
	var failure *pgconn.PgError
	if errors.As(err, &failure) && failure.Detail != "" {
		return fmt.Errorf("%w: %s", err, failure.Detail)
	}
	return err
}
