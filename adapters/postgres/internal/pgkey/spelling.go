package pgkey

import (
	"encoding/hex"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/sharding/sharding/keys"
)

func (c Column) lower(key string) string {
	return strings.Map(func(r rune) rune {
		if c.Narrow && r > unicode.MaxASCII {
			return r
		}
		return unicode.ToLower(r)
	}, key)
}

// Respell returns the key of a row whose column was given this text. Where a type has several
// spellings of a value, it is the one in lower case, or without trailing zeros. Text that
// the column would reject, or round, stays as it is.
func (c Column) Respell(key string) string {
	switch c.Base {
	case "citext":
		return c.lower(key)
	case "int2", "int4", "int8":
		return c.respellInteger(key)
	case "numeric":
		return c.respellNumeric(key)
	case "uuid":
		return respellUUID(key)
	case "bpchar":
		return strings.TrimRight(key, " ")
	case "timestamp", "timestamptz", "date":
		for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
			if at, err := time.Parse(layout, key); err == nil {
				return keys.TimeText(at)
			}
		}
	}
	return key
}

func (c Column) respellInteger(key string) string {
	value, err := strconv.ParseInt(strings.TrimSpace(key), 10, 64)
	if err != nil && strings.ContainsAny(key, ".eE") { // as a float is printed: 7.0 or 1e+06
		value, err = strconv.ParseInt(Column{}.respellNumeric(key), 10, 64)
	}
	switch {
	case err != nil:
		return key
	case !c.Ordered:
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

func (c Column) respellNumeric(key string) string {
	parts := decimal.FindStringSubmatch(strings.TrimSpace(key))
	if parts == nil {
		return key
	}
	exponent, _ := strconv.Atoi(parts[2]) // none is zero
	scale := max(0, len(parts[1])-exponent)
	if c.Scale != nil {
		scale = *c.Scale
	}
	value, _ := new(big.Rat).SetString(parts[0]) // the pattern has vouched for it
	if digits, _ := value.FloatPrec(); digits > scale {
		return key
	} else if c.Scale == nil {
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
