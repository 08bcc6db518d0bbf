package sqldriver

import (
	"context"
	"database/sql/driver"
	"encoding/hex"
	"strings"
)

const keyComment = "/*shardsql key "

// Bind returns a query that is for key once it is prepared. The key is in the text
// because database/sql keeps nothing else when it prepares a statement again.
func Bind(key, query string) string {
	return keyComment + hex.EncodeToString([]byte(key)) + "*/" + query
}

// A statement is only its text, since each use may go to another node. It is
// the sessions that keep prepared statements.
type statement struct {
	conn   *conn
	query  string
	inputs int
	key    *string // from Bind
}

func (c *conn) PrepareContext(ctx context.Context, query string) (_ driver.Stmt, err error) {
	s := &statement{conn: c, query: query}
	if rest, bound := strings.CutPrefix(query, keyComment); bound {
		encoded, rest, _ := strings.Cut(rest, "*/")
		key, err := hex.DecodeString(encoded)
		if err != nil {
			return nil, err
		}
		s.key, s.query = new(string), rest
		*s.key = string(key)
	}
	s.inputs, err = ask(s.keyed(ctx), c, func(ctx context.Context, on *session) (int, error) { return on.Describe(ctx, s.query) })
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (c *conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

func (s *statement) keyed(ctx context.Context) context.Context {
	if s.key == nil {
		return ctx
	}
	r := RequestOf(ctx)
	r.Key = *s.key
	return WithRequest(ctx, r)
}

func (s *statement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.ExecContext(s.keyed(ctx), s.query, args)
}

func (s *statement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.QueryContext(s.keyed(ctx), s.query, args)
}

func (s *statement) NumInput() int                            { return s.inputs }
func (*statement) Close() error                               { return nil }
func (*statement) Exec([]driver.Value) (driver.Result, error) { return nil, ErrNoKey }
func (*statement) Query([]driver.Value) (driver.Rows, error)  { return nil, ErrNoKey }
