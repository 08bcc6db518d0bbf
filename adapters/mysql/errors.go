package mysql

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding/migrate"
)

var (
	// ErrSchema means that a database's tables, as they are defined or filled,
	// cannot be guarded or moved. The message says what to change.
	ErrSchema = errors.New("mysql: unsuitable schema")
	// ErrSettings means that a server's settings could lose a write or rewind a fence.
	ErrSettings = errors.New("mysql: unsafe server settings")
	// ErrFormat means that a database was set up in a format that this release does not know.
	ErrFormat = errors.New("mysql: unknown fence format")

	errNotSetUp = migrate.RemedySetup.Errorf("%w: %w: the database has no fence tables", ErrSchema, migrate.ErrUnprepared)
	errStopped  = errors.New("the caller stopped iterating")
)

// The SQLSTATEs that schema.sql raises.
const (
	fenced      = "SH001"
	wrongScheme = "SH002"
	wrongSlot   = "SH003"
	readOnly    = "SH006"
)

// The numbers of the server's errors, which MySQL and MariaDB share.
const (
	tooManyConnections = 1040
	unknownDatabase    = 1049
	shuttingDown       = 1053
	duplicateEntry     = 1062
	unknownThread      = 1094
	unknownTable       = 1146
	lockWaitTimeout    = 1205
	deadlock           = 1213
	unknownProcedure   = 1305
	definitionChanged  = 1412
	notInstant         = 1845
	notInstantBecause  = 1846
	connectionKilled   = 1927 // MariaDB's
	idleTooLong        = 4031 // MySQL's
)

func serverError(err error) *mysql.MySQLError {
	failure := new(mysql.MySQLError)
	errors.As(err, &failure)
	return failure
}

func sqlState(err error) string { return string(serverError(err).SQLState[:]) }

func hasNumber(err error, numbers ...uint16) bool {
	return slices.Contains(numbers, serverError(err).Number)
}

func disconnected(err error) bool {
	var network *net.OpError
	return errors.Is(err, driver.ErrBadConn) || errors.Is(err, mysql.ErrInvalidConn) || errors.As(err, &network) ||
		hasNumber(err, tooManyConnections, shuttingDown, connectionKilled, idleTooLong)
}

// wrap gives an error of the driver its sentinel, or else the package's name.
func wrap(err error) error {
	switch {
	case err == nil, strings.HasPrefix(err.Error(), "mysql: "), strings.HasPrefix(err.Error(), "migrate: "):
		return err
	case disconnected(err):
		return fmt.Errorf("%w: %w", migrate.ErrUnreachable, err)
	case hasNumber(err, unknownDatabase), hasNumber(err, unknownTable, unknownProcedure) && strings.Contains(err.Error(), ".sharding_"):
		return fmt.Errorf("%w: %w", errNotSetUp, err)
	case hasNumber(err, definitionChanged):
		return fmt.Errorf("%w: %w", migrate.ErrSchemaChanged, err)
	}
	return fmt.Errorf("mysql: %w", err)
}

// otherScheme is the error of a database whose scheme is not the caller's.
func otherScheme(known, given string) error {
	sentinel := migrate.ErrScheme
	if migrate.RelatedSchemes(known, given) {
		sentinel = migrate.ErrFenced
	}
	return fmt.Errorf("%w: the database has scheme %s, not %s", sentinel, known, given)
}

// refusal joins the problems that are more than warnings.
func refusal(problems []migrate.Problem) error {
	var failures []error
	for _, p := range problems {
		if !p.Warning {
			failures = append(failures, p.Remedy.Errorf("%w: %s; %s", p.Err, p.Detail, p.Cure))
		}
	}
	return errors.Join(failures...)
}
