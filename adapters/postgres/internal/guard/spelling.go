package guard

import (
	"context"
	"encoding/hex"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/keys"
	"github.com/sharding/sharding/migrate"
)

// A keyType is the type of some sharded table's key column.
type keyType struct {
	Output  string // its output function, which a domain shares with its base
	Scale   *int   // of a numeric that has one
	Ordered bool
	// Single asks for one spelling of each value, although the type has more:
	// citext in lower case, and numeric without trailing zeros.
	Single bool `json:"-"`
	Narrow bool // the database knows the case of ASCII letters only
}

// keyTypesSQL finds the key columns through the triggers, since an application
// has no right to read sharding.tables.
const keyTypesSQL = `
	SELECT json_agg(DISTINCT jsonb_build_object('Output', typoutput::text, 'Ordered', tgnargs > 2,
		'Narrow', (SELECT datctype IN ('C', 'POSIX') FROM pg_database WHERE datname = current_database()),
		'Scale', CASE WHEN typoutput = 'numeric_out'::regproc AND greatest(atttypmod, typtypmod) >= 4
			THEN greatest(0, (((greatest(atttypmod, typtypmod) - 4) & 2047) # 1024) - 1024) END))
	FROM pg_trigger g
	JOIN pg_depend ON (classid, objid, refclassid) = ('pg_trigger'::regclass, g.oid, 'pg_class'::regclass)
	JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid) AND attname <> 'sharding_slot'
	JOIN pg_type y ON y.oid = atttypid
	WHERE tgname = 'sharding_new' AND tgparentid = 0`

// misspelling refuses a key that the column would read as one of another slot,
// such as "042" for 42: the call would look for its rows in the wrong place.
func (k keyType) misspelling(call migrate.Call) error {
	proper := k.respell(call.Key)
	if proper == call.Key || call.Keyspace.Slot(proper) == call.Slot {
		return nil
	}
	return sqlschema.Misspelt("the key column spells %q as %q; store and route by the second", call.Key, proper)
}

// KeyTypes are those of all of a database's sharded tables.
type KeyTypes []keyType

// ReadKeyTypes needs only the application's rights.
func ReadKeyTypes(ctx context.Context, db pgdb.Querier) (types KeyTypes, err error) {
	err = db.QueryRow(ctx, keyTypesSQL).Scan(&types)
	for i := range types {
		// Beside a text column, in which any spelling is right, "Acme" is too usual to refuse.
		types[i].Single = !slices.ContainsFunc(types, keyType.verbatim)
	}
	return types, pgdb.Wrap(err)
}

// Check refuses a key that any table would take for another, or cannot hold.
func (t KeyTypes) Check(calls ...migrate.Call) error {
	for _, call := range calls {
		if !utf8.ValidString(call.Key) || strings.Contains(call.Key, "\x00") {
			return fmt.Errorf("%w key %.80q: PostgreSQL's text is UTF-8 without NULs", migrate.ErrInvalid, call.Key)
		}
		for _, kind := range t {
			if err := kind.misspelling(call); err != nil {
				return err
			}
		}
	}
	return nil
}

// SuspectKeys are calls whose keys are misspelt for some tables, and may be right for others.
type SuspectKeys []migrate.Call

// ScreenKeys is Check for a [Tx], which can wait to see what tables are used.
func (t KeyTypes) ScreenKeys(calls ...migrate.Call) (d SuspectKeys, err error) {
	for _, call := range calls {
		switch err := t.Check(call); {
		case err == nil:
		case slices.ContainsFunc(t, func(k keyType) bool { return k.misspelling(call) == nil }):
			d = append(d, call)
		default:
			return nil, err
		}
	}
	return d, nil
}

// Check judges the keys by the tables that the transaction has used, unless it is over or has failed.
func (d SuspectKeys) Check(ctx context.Context, conn *pgx.Conn) error {
	const working = 'T'
	if d == nil || conn == nil || conn.PgConn().TxStatus() != working {
		return nil
	}
	var used KeyTypes
	if err := conn.QueryRow(ctx, keyTypesSQL+` AND `+locked).Scan(&used); err != nil {
		return pgdb.Wrap(err)
	}
	return used.Check(d...)
}

func CallsFor(keyspace migrate.Keyspace, list []string) []migrate.Call {
	calls := make([]migrate.Call, len(list))
	for i, key := range list {
		calls[i] = migrate.Call{Keyspace: keyspace, Slot: keyspace.Slot(key), Key: key}
	}
	return calls
}

func (k keyType) verbatim() bool { return k.Output == "textout" || k.Output == "varcharout" }

func (k keyType) folds() bool { return strings.HasSuffix(k.Output, "citextout") } // after the extension's schema

func (k keyType) lower(key string) string {
	return strings.Map(func(r rune) rune {
		if k.Narrow && r > unicode.MaxASCII {
			return r
		}
		return unicode.ToLower(r)
	}, key)
}

// respell returns the key of a row whose column was given this text. Text that
// the column would reject, or round, stays as it is.
func (k keyType) respell(key string) string {
	if k.Single && k.folds() {
		return k.lower(key)
	}
	switch k.Output {
	case "int2out", "int4out", "int8out":
		return k.respellInteger(key)
	case "numeric_out":
		return k.respellNumeric(key)
	case "uuid_out":
		return respellUUID(key)
	case "bpcharout":
		return strings.TrimRight(key, " ")
	case "timestamp_out", "timestamptz_out", "date_out":
		for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
			if at, err := time.Parse(layout, key); err == nil {
				return keys.TimeText(at)
			}
		}
	}
	return key
}

func (k keyType) respellInteger(key string) string {
	value, err := strconv.ParseInt(strings.TrimSpace(key), 10, 64)
	switch {
	case err != nil:
		return key
	case !k.Ordered:
		var text [20]byte // spares the usual key an allocation
		if string(strconv.AppendInt(text[:0], value, 10)) == key {
			return key
		}
		return strconv.FormatInt(value, 10)
	case len(key) == len(keys.IntText(0)):
		return key
	}
	return keys.IntText(value)
}

var decimal = regexp.MustCompile(`^[-+]?(?:\d+\.?|\d*\.(\d+))(?:[eE]([-+]?\d{1,3}))?$`)

// respellNumeric cannot choose between 1 and 1.0 for a column with no scale, unless that is Single.
func (k keyType) respellNumeric(key string) string {
	parts := decimal.FindStringSubmatch(strings.TrimSpace(key))
	if parts == nil {
		return key
	}
	exponent, _ := strconv.Atoi(parts[2]) // none is zero
	scale := max(0, len(parts[1])-exponent)
	if k.Scale != nil {
		scale = *k.Scale
	}
	value, _ := new(big.Rat).SetString(parts[0]) // the pattern has vouched for it
	if digits, _ := value.FloatPrec(); digits > scale {
		return key
	} else if k.Single && k.Scale == nil {
		scale = digits
	}
	return value.FloatString(scale)
}

// respellUUID takes what PostgreSQL does: either case, braces, and hyphens anywhere or nowhere.
func respellUUID(key string) string {
	const digits, usual = 32, 36
	if len(key) < digits || len(key) > usual+5 ||
		len(key) == usual && key[8] == '-' && key[13] == '-' && key[18] == '-' && key[23] == '-' && strings.ToLower(key) == key {
		return key
	}
	id, err := hex.DecodeString(strings.ReplaceAll(strings.Trim(key, "{}"), "-", ""))
	if err != nil || len(id) != digits/2 {
		return key
	}
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}
