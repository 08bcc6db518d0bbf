package backup

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/pgkey"
	"github.com/sharding/sharding/internal/sqlbackup"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/keys"
)

// Describe implements [sqlbackup.Engine].
func (Engine) Describe(ctx context.Context, dsn, key string) (*sqlbackup.Tables, error) {
	var schema *catalog.Schema
	err := read(ctx, dsn, func(tx pgx.Tx) (err error) {
		schema, err = catalog.Read(ctx, tx)
		return err
	})
	if err != nil {
		return nil, err
	}
	tables := &sqlbackup.Tables{
		Database: schema.Generic(nil),
		Where:    map[string]string{},
		// The login's own role may turn off triggers, which a stand-in may not.
		Begin:   []string{`SET LOCAL role TO DEFAULT`, `SET LOCAL statement_timeout = 0`, `SET LOCAL idle_in_transaction_session_timeout = 0`},
		Silence: `SET LOCAL session_replication_role = replica`,
		Find: func(dump io.Reader, yield func(table, prefix, tuple string) error) error {
			return find(dump, schema, key, yield)
		},
	}
	for _, r := range schema.OfKind(sqlschema.Sharded) {
		if r.Filtered {
			return nil, fmt.Errorf("%w: your own row security may hide rows of %s from this role", sqlschema.ErrSchema, r)
		}
		tables.Where[r.String()] = r.KeyColumn.Is(pgdb.Literal(key)+"::text", func(form pgkey.Form) string { return strconv.FormatBool(form == pgkey.FormOf(key)) })
		tables.Triggers = tables.Triggers || r.ReactsTo(catalog.OnInsert|catalog.OnDelete)
	}
	return tables, nil
}

var (
	copyStatement = regexp.MustCompile(`(?s)^COPY ((?:"[^"]*")+\.(?:"[^"]*")+) \((.*)\) FROM stdin;$`)
	quotedName    = regexp.MustCompile(`(?:"[^"]*")+`)
	// These are all the escapes that COPY TO writes.
	unescape = strings.NewReplacer(`\\`, `\`, `\b`, "\b", `\f`, "\f", `\n`, "\n", `\r`, "\r", `\t`, "\t", `\v`, "\v")
)

func find(dump io.Reader, schema *catalog.Schema, key string, yield func(table, prefix, tuple string) error) error {
	lines := bufio.NewScanner(dump)
	lines.Buffer(nil, math.MaxInt)
	announced := false // a function's body may have a line that looks like COPY
	for lines.Scan() {
		announced = announced || strings.HasPrefix(lines.Text(), "-- Data for Name: ")
		header := copyStatement.FindStringSubmatch(lines.Text())
		if header == nil || !announced {
			continue
		}
		announced = false
		if err := findInTable(lines, schema.ByName[header[1]], header[2], key, yield); err != nil {
			return err
		}
	}
	return lines.Err()
}

// findInTable reads the rows of one COPY. r is nil if the table is gone.
func findInTable(lines *bufio.Scanner, r *catalog.Relation, columns, key string, yield func(table, prefix, tuple string) error) error {
	at := -1
	if r != nil && r.Kind == sqlschema.Sharded {
		if at = slices.Index(quotedName.FindAllString(columns, -1), pgdb.Quote(r.Key)); at < 0 {
			return fmt.Errorf("%w: the backup of %s lacks its key column", sqlschema.ErrSchema, r)
		}
	}
	prefix := fmt.Sprintf(`INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES `, r, columns)
	for lines.Scan() && lines.Text() != `\.` {
		if at < 0 {
			continue
		}
		fields := strings.Split(lines.Text(), "\t")
		if fields[at] == `\N` || keyOf(r.KeyColumn, unescape.Replace(fields[at])) != key {
			continue
		}
		if err := yield(r.String(), prefix, "("+pgdb.Joined(fields, ",", literal)+")"); err != nil {
			return err
		}
	}
	return lines.Err()
}

func literal(field string) string {
	if field == `\N` {
		return "NULL"
	}
	return pgdb.Literal(unescape.Replace(field))
}

// keyOf returns the key of a value as the server prints it in UTC.
func keyOf(c pgkey.Column, value string) string {
	switch {
	case c.Verbatim():
		return value
	case c.Temporal():
		for _, layout := range []string{time.DateTime + "Z07", time.DateTime, time.DateOnly} {
			if at, err := time.Parse(layout, value); err == nil {
				return keys.TimeText(at)
			}
		}
	case c.Ordered:
		if n, err := strconv.ParseInt(value, 10, 64); err == nil {
			return keys.IntText(n)
		}
	}
	return strings.TrimRight(value, " ")
}
