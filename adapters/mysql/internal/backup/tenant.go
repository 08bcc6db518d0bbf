package backup

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/guard"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/sqlbackup"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/keys"
)

// Describe implements [sqlbackup.Engine].
func (Engine) Describe(ctx context.Context, dsn, key string) (*sqlbackup.Tables, error) {
	var found *catalog.Catalog
	err := withSession(ctx, dsn, true, func(s *mydb.Session, _ *mysql.Config) (err error) {
		found, err = catalog.Read(s)
		return err
	})
	if err != nil {
		return nil, err
	}
	tables := &sqlbackup.Tables{
		Database:  found.Generic(),
		Lead:      guard.PastViews,
		Exact:     map[[2]string]string{},
		Qualifier: mydb.Quote(found.Database) + ".",
		Where:     map[string]string{},
		Begin:     []string{`SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'`},
		Silence:   `SET foreign_key_checks = 0, @sharding_mover = 1`,
		Find: func(dump io.Reader, yield func(table, prefix, tuple string) error) error {
			var statement []byte
			return split(dump, func(line []byte) (err error) {
				if statement = append(statement, line...); endsStatement(line) {
					err, statement = find(string(statement), found, key, yield), statement[:0]
				}
				return err
			}, func(string) error { return nil })
		},
	}
	for _, t := range found.Of(sqlschema.Sharded) {
		tables.Where[t.String()] = t.KeyColumn().Among([]string{key})
		for _, c := range t.Columns {
			if isFloat(c) {
				tables.Exact[[2]string{t.String(), c.Name}] = "CAST(" + mydb.Quote(c.Name) + " AS DOUBLE)"
			}
		}
		for _, trigger := range t.Triggers {
			if trigger.Ours() || strings.Contains(trigger.Event, "UPDATE") {
				continue
			}
			if tables.Triggers = true; !strings.Contains(strings.ToLower(trigger.Body), "@sharding_mover") {
				tables.Unsilenced = mydb.Quote(trigger.Name)
			}
		}
	}
	return tables, nil
}

// find yields the key's rows in one INSERT statement, without the columns that the server computes.
func find(statement string, found *catalog.Catalog, key string, yield func(table, prefix, tuple string) error) error {
	var t *catalog.Table
	var columns, values []string
	var prefix string
	var at, start int
	for token := range sqltext.Tokens(statement) {
		switch {
		case t == nil && token.Kind == sqltext.Quoted:
			if t = found.Table(token.Name()); !t.Sharded() {
				return nil
			}
		case token.Is("("):
			values, start = values[:0], token.End()
		case token.Is(",") && start > 0:
			values, start = append(values, strings.TrimSpace(statement[start:token.Start])), token.End()
		case token.Is(")") && columns == nil:
			columns, start = append(slices.Clone(values), strings.TrimSpace(statement[start:token.Start])), 0
			if at = slices.Index(columns, mydb.Quote(t.KeyName)); at < 0 {
				return fmt.Errorf("%w: the backup of %s lacks its key column", sqlschema.ErrSchema, t)
			}
			prefix = "INSERT INTO " + mydb.Quote(found.Database) + "." + t.String() + " " + stored(t, columns, columns) + " VALUES "
		case token.Is(")"):
			if values, start = append(values, statement[start:token.Start]), 0; !isKey(t, values[at], key) {
				continue
			}
			if err := yield(t.String(), prefix, stored(t, columns, values)); err != nil {
				return err
			}
		}
	}
	return nil
}

// stored lists those of the items, one for each column, that belong to columns which are not generated.
func stored(t *catalog.Table, columns, items []string) string {
	var kept []string
	for i, quoted := range columns {
		c := t.Column(sqltext.Token{Kind: sqltext.Quoted, Text: quoted}.Name())
		if c == nil || slices.Contains(t.Copied(), c) { // the server refuses one that is gone
			kept = append(kept, items[i])
		}
	}
	return "(" + strings.Join(kept, ",") + ")"
}

// These are all the escapes that a dump has.
var unescape = strings.NewReplacer(`\\`, `\`, `\0`, "\x00", `\n`, "\n", `\r`, "\r", `\'`, `'`, `\"`, `"`, `\Z`, "\x1a")

// isKey reports whether a literal is the value of a key.
func isKey(t *catalog.Table, literal, key string) bool {
	text := literal
	if quoted, ok := strings.CutPrefix(literal, "'"); ok {
		text = unescape.Replace(strings.TrimSuffix(quoted, "'"))
	} else if digits, ok := strings.CutPrefix(literal, "0x"); ok {
		return strings.EqualFold(digits, hex.EncodeToString([]byte(key)))
	} else if literal == "NULL" {
		return false
	}
	if !t.Form.Ordered() {
		return text == key
	}
	for _, layout := range []string{time.DateTime, time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return keys.TimeText(at) == key
		}
	}
	value, _ := t.Form.Value(key)
	return text == value
}
