package mydb

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// The SQLSTATEs that schema.sql raises.
const (
	Fenced      = "SH001"
	WrongScheme = "SH002"
	WrongSlot   = "SH003"
	ReadOnly    = "SH006"
	Misspelt    = "SH007"
	Confined    = "SH008"
	IDsSpent    = "SH009"
	OldEdition  = "SH010"
	KeyedGlobal = "SH011"
	NoKey       = "SH012"
	ByKeys      = "SH013"
	Unclaimed   = "SH014"
)

// The numbers of the server's errors, which MySQL and MariaDB share.
const (
	tooManyConnections  = 1040
	DatabaseDenied      = 1044
	UnknownDatabase     = 1049
	shuttingDown        = 1053
	UnknownColumn       = 1054
	DuplicateEntry      = 1062
	SyntaxError         = 1064
	UnknownThread       = 1094
	TableDenied         = 1142
	UnknownTable        = 1146
	UnknownIndex        = 1176
	LockWaitTimeout     = 1205
	Deadlock            = 1213
	PrivilegeNeeded     = 1227
	NotUpdatable        = 1288
	UnknownRoutine      = 1305
	InvalidView         = 1356
	CheckOptionFailed   = 1369
	DefinitionChanged   = 1412
	NotInsertable       = 1471
	NeedsReprepare      = 1615
	NotPartitioned      = 1747
	ReadOnlyTransaction = 1792
	NotOnline           = 1845
	NotOnlineBecause    = 1846
	connectionKilled    = 1927 // MariaDB's
	idleTooLong         = 4031 // MySQL's
)

// ServerError returns the zero error if err is not the server's.
func ServerError(err error) *mysql.MySQLError {
	failure := new(mysql.MySQLError)
	errors.As(err, &failure)
	return failure
}

// SQLState is five zero bytes if err is not the server's.
func SQLState(err error) string { return string(ServerError(err).SQLState[:]) }

// HasNumber reports whether err is one of those errors of the server.
func HasNumber(err error, numbers ...uint16) bool {
	return slices.Contains(numbers, ServerError(err).Number)
}

// Disconnected reports whether the connection was lost, or could not be made.
func Disconnected(err error) bool {
	var network *net.OpError
	return errors.Is(err, driver.ErrBadConn) || errors.Is(err, mysql.ErrInvalidConn) || errors.As(err, &network) ||
		HasNumber(err, tooManyConnections, shuttingDown, connectionKilled, idleTooLong)
}

// Wrap gives an error of the driver its sentinel, or else the package's name.
func Wrap(err error) error {
	switch {
	case err == nil, sqlschema.Classified(err):
		return err
	case Disconnected(err):
		return fmt.Errorf("%w: %w", migrate.ErrUnreachable, err)
	case HasNumber(err, UnknownDatabase), HasNumber(err, UnknownTable, UnknownRoutine) && strings.Contains(err.Error(), ".sharding_"):
		return fmt.Errorf("%w: %w", sqlschema.ErrNotSetUp, err)
	case HasNumber(err, DefinitionChanged):
		return fmt.Errorf("%w: %w", migrate.ErrSchemaChanged, err)
	}
	return fmt.Errorf("mysql: %w", err)
}
