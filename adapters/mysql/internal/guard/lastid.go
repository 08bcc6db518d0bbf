package guard

import (
	"context"
	"database/sql/driver"
	"regexp"
	"strconv"
	"strings"
)

// LAST_INSERT_ID(value) makes the server report that value with a statement's
// result, unless a trigger runs afterwards. The session keeps it all the same, so
// for such a statement the adapter clears it beforehand and asks for it after.

var (
	setsID  = regexp.MustCompile(`(?i)last_insert_id\s*\(\s*[^\s)]`)
	readsID = regexp.MustCompile(`(?i)last_insert_id\s*\(\s*\)`)
)

// SetsLastID reports whether a query calls LAST_INSERT_ID with a value.
func SetsLastID(query string) bool {
	const name = "last_insert_id"
	for rest := query; ; { // the pattern alone would slow every statement
		i := strings.IndexAny(rest, "lL")
		if i < 0 || len(rest)-i < len(name) {
			return false
		}
		if strings.EqualFold(rest[i:i+len(name)], name) {
			return setsID.MatchString(query)
		}
		rest = rest[i+1:]
	}
}

// WithLastID runs such a statement.
func WithLastID(ctx context.Context, conn Conn, query string, run func() (driver.Result, error)) (driver.Result, error) {
	ask := func(query string) (string, error) { return text(ctx, conn, query) }
	before, err := ask("SELECT concat(last_insert_id())")
	cleared := !readsID.MatchString(query)
	if err == nil && cleared {
		_, err = ask("SELECT concat(last_insert_id(0))")
	}
	if err != nil {
		return nil, err
	}
	result, failure := run()
	after, err := ask("SELECT concat(last_insert_id())")
	if err == nil && cleared && after == "0" {
		_, err = ask("SELECT concat(last_insert_id(" + before + "))")
	}
	switch {
	case failure != nil:
		return nil, failure
	case err != nil:
		return nil, err
	}
	if reported, _ := result.LastInsertId(); reported != 0 || !cleared && after == before {
		return result, nil
	}
	id, err := strconv.ParseUint(after, 10, 64)
	return resultWithID{result, int64(id)}, err
}

type resultWithID struct {
	driver.Result
	id int64
}

func (r resultWithID) LastInsertId() (int64, error) { return r.id, nil }
