// Package guard has the statements that admit an application's call and end it, and the meaning of their errors.
package guard

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// The statements that end what admit began.
const (
	Commit       = "CALL sharding_end(true, false)"
	CommitSingle = "CALL sharding_end(true, true)"
	Rollback     = "CALL sharding_end(false, false)"
)

// Admit returns the statement that begins a guarded transaction, at a level as in
// sharding_admit. One over many slots must go on to checkServed.
func Admit(a sqldriver.Admission, level int, readOnly bool) string {
	scheme := a.Keyspace.Scheme()
	switch {
	case len(a.Slots) > 0:
		return fmt.Sprintf("CALL sharding_admit_view(X'%x', NULL, %t)", scheme, a.Standby)
	case a.Snapshot:
		return fmt.Sprintf("CALL sharding_admit_view(X'%x', %d, %t)", scheme, a.Slot, a.Standby)
	}
	tag := "NULL"
	if sqlschema.Tagged(a.Keyspace) {
		_, rest, _ := strings.Cut(a.Key, "{")
		inside, _, closed := strings.Cut(rest, "}")
		if !closed || inside == "" {
			inside = a.Key
		}
		tag = mydb.HexLiteral(inside)
	}
	return fmt.Sprintf("CALL sharding_admit(X'%x', %d, X'%x', %s, %d, %t)", scheme, a.Slot, a.Key, tag, level, readOnly)
}

// CountServed asks how many of a view's slots are served and, unless it reads only
// keys that it knows, for a table whose rows a filter by slot might miss.
func CountServed(a sqldriver.Admission) string {
	unadopted := "NULL"
	if len(a.Keys) == 0 {
		unadopted = fmt.Sprintf("(SELECT min(name) FROM sharding_tables WHERE kind = 'sharded' AND adoption < %d)", catalog.Adopted)
	}
	return "SELECT concat_ws(' ', count(*), " + unadopted + ") FROM sharding_fences WHERE state IN (2, 4) AND " + mydb.Among("slot", a.Slots)
}

func CheckServed(answer string, slots []int) error {
	switch count, table, unadopted := strings.Cut(answer, " "); {
	case count != strconv.Itoa(len(slots)):
		return fmt.Errorf("%w: only %s of %d slots are served here", migrate.ErrFenced, count, len(slots))
	case unadopted:
		return migrate.RemedyAdopt.Errorf("%w: table %s may have rows without a slot, which a read across shards would miss", sqlschema.ErrSchema, mydb.Quote(table))
	}
	return nil
}

// Refused reports whether an admission failed by its own choice, and began nothing.
func Refused(err error) bool {
	return mydb.SQLState(err) == mydb.Fenced || mydb.SQLState(err) == mydb.WrongScheme
}

func AdmissionError(err error, keyspace migrate.Keyspace) error {
	switch message := mydb.ServerError(err).Message; mydb.SQLState(err) {
	case mydb.Fenced:
		return fmt.Errorf("%w: %s", migrate.ErrFenced, message)
	case mydb.WrongScheme:
		return sqlschema.OtherScheme(strings.TrimPrefix(message, "the database has scheme "), keyspace.Scheme())
	case mydb.ReadOnly:
		return fmt.Errorf("%w: %s", sqlschema.ErrSettings, message)
	}
	return mydb.Wrap(err)
}

// statementError never returns ErrFenced: a trigger refuses after earlier
// statements have had their effects on the application.
func StatementError(err error, key string) error {
	if mydb.SQLState(err) == mydb.WrongSlot && !errors.Is(err, migrate.ErrWrongSlot) {
		return fmt.Errorf("%w: with key %q: %w", migrate.ErrWrongSlot, key, err)
	}
	return err
}
