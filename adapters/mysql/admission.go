package mysql

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/dialect"
)

// The statements that end what admit began.
const (
	commit     = "CALL sharding_end(true, false)"
	commitLone = "CALL sharding_end(true, true)"
	rollback   = "CALL sharding_end(false, false)"
)

// admit returns the statement that begins a guarded transaction, at a level as in
// sharding_admit. One over many slots must go on to checkServed.
func admit(a dialect.Admission, level int, readOnly bool) string {
	scheme := a.Keyspace.Scheme()
	switch {
	case len(a.Slots) > 0:
		return fmt.Sprintf("CALL sharding_admit_view(X'%x', NULL, %t)", scheme, a.Standby)
	case a.Snapshot:
		return fmt.Sprintf("CALL sharding_admit_view(X'%x', %d, %t)", scheme, a.Slot, a.Standby)
	}
	tag := "NULL"
	if strings.Contains(scheme, "+tags/") {
		_, rest, _ := strings.Cut(a.Key, "{")
		inside, _, closed := strings.Cut(rest, "}")
		if !closed || inside == "" {
			inside = a.Key
		}
		tag = hexLiteral(inside)
	}
	return fmt.Sprintf("CALL sharding_admit(X'%x', %d, X'%x', %s, %d, %t)", scheme, a.Slot, a.Key, tag, level, readOnly)
}

// countServed asks how many of a view's slots are served and, unless it reads only
// keys that it knows, for a table whose rows a filter by slot might miss.
func countServed(a dialect.Admission) string {
	unadopted := "NULL"
	if len(a.Keys) == 0 {
		unadopted = fmt.Sprintf("(SELECT min(name) FROM sharding_tables WHERE kind = 'sharded' AND adoption < %d)", adopted)
	}
	return "SELECT concat_ws(' ', count(*), " + unadopted + ") FROM sharding_fences WHERE state IN (2, 4) AND " + among("slot", a.Slots)
}

func checkServed(answer string, slots []int) error {
	switch count, table, unadopted := strings.Cut(answer, " "); {
	case count != strconv.Itoa(len(slots)):
		return fmt.Errorf("%w: only %s of %d slots are served here", migrate.ErrFenced, count, len(slots))
	case unadopted:
		return migrate.RemedyAdopt.Errorf("%w: table %s may have rows without a slot, which a read across shards would miss", ErrSchema, quote(table))
	}
	return nil
}

// refused reports whether an admission failed by its own choice, and began nothing.
func refused(err error) bool { return sqlState(err) == fenced || sqlState(err) == wrongScheme }

func admissionError(err error, keyspace migrate.Keyspace) error {
	switch message := serverError(err).Message; sqlState(err) {
	case fenced:
		return fmt.Errorf("%w: %s", migrate.ErrFenced, message)
	case wrongScheme:
		return otherScheme(strings.TrimPrefix(message, "the database has scheme "), keyspace.Scheme())
	case readOnly:
		return fmt.Errorf("%w: %s", ErrSettings, message)
	}
	return wrap(err)
}

// statementError never returns ErrFenced: a trigger refuses after earlier
// statements have had their effects on the application.
func statementError(err error, key string) error {
	if sqlState(err) == wrongSlot && !errors.Is(err, migrate.ErrWrongSlot) {
		return fmt.Errorf("%w: with key %q: %w", migrate.ErrWrongSlot, key, err)
	}
	return err
}
