package backup

import (
	"bufio"
	"cmp"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
)

// The servers' tools print only six digits of a FLOAT. Where a database has one they save just
// its definitions, and this file writes the rows in their form: all, since they need one snapshot.

func hasFloat(found *catalog.Catalog) bool {
	return slices.ContainsFunc(found.Tables, func(t *catalog.Table) bool { return slices.ContainsFunc(t.Copied(), isFloat) })
}

func isFloat(c *catalog.Column) bool { return c.DataType == "float" }

// inSnapshot lets the session idle in it, and has text sent as UTF-8.
func inSnapshot(s *mydb.Session, fn func() error) error {
	err := cmp.Or(s.Patient(), s.Exec("SET character_set_results = utf8mb4, lock_wait_timeout = 86400, "+s.IsolationVariable()+" = 'REPEATABLE-READ'"))
	if err != nil {
		return err
	}
	return s.Transact("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY", fn)
}

// A field is a column that is not generated.
type field struct {
	catalog.Column
	text bool // it has a character set
}

func writeRows(s *mydb.Session, out *bufio.Writer) error {
	names, err := mydb.List[string](s, `SELECT TABLE_NAME FROM information_schema.TABLES
		WHERE TABLE_SCHEMA = database() AND TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')`)
	if err != nil {
		return err
	}
	fields := map[string][]field{}
	var table string
	var f field
	err = s.Each(`SELECT TABLE_NAME, COLUMN_NAME, DATA_TYPE, CHARACTER_SET_NAME IS NOT NULL OR DATA_TYPE = 'json' FROM information_schema.COLUMNS
		WHERE TABLE_SCHEMA = database() AND coalesce(GENERATION_EXPRESSION, '') = '' ORDER BY ORDINAL_POSITION`, []any{&table, &f.Name, &f.DataType, &f.text}, func() {
		if slices.Contains(names, table) && table != topologyTable && !ofOwnership.MatchString("INSERT INTO "+mydb.Quote(table)) {
			fields[table] = append(fields[table], f)
		}
	})
	fmt.Fprintln(out, "SET NAMES utf8mb4, time_zone = '+00:00', foreign_key_checks = 0, sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES';")
	for _, table := range slices.Sorted(maps.Keys(fields)) {
		if err == nil {
			err = writeTable(s, table, fields[table], out)
		}
	}
	return err
}

func writeTable(s *mydb.Session, table string, fields []field, out *bufio.Writer) error {
	const statementSize = 1 << 20
	prefix := "INSERT INTO " + mydb.Quote(table) + " (" + mydb.JoinEach(fields, ", ", func(f field) string { return mydb.Quote(f.Name) }) + ") VALUES "
	var line []byte
	flush := func() (err error) {
		if len(line) > 0 {
			_, err = fmt.Fprintf(out, "%s%s;\n", prefix, line[1:])
		}
		line = line[:0]
		return err
	}
	values, dest := mydb.RawRow(len(fields))
	err := s.Stream("SELECT "+mydb.JoinEach(fields, ", ", func(f field) string { return f.Read("") })+" FROM "+mydb.Quote(table), dest, func() error {
		line = append(line, ",("...)
		for i := range fields {
			line = append(fields[i].appendValue(line, values[i]), ',')
		}
		if line[len(line)-1] = ')'; len(line) < statementSize {
			return nil
		}
		return flush()
	})
	return cmp.Or(err, flush())
}

var escape = strings.NewReplacer(`\`, `\\`, "\x00", `\0`, "\n", `\n`, "\r", `\r`, `'`, `\'`, "\x1a", `\Z`)

func (f *field) appendValue(line, value []byte) []byte {
	switch {
	case value == nil || f.Printed():
		return f.AppendLiteral(line, value)
	case f.text || len(value) == 0:
		return append(append(append(line, '\''), escape.Replace(string(value))...), '\'')
	}
	return hex.AppendEncode(append(line, "0x"...), value)
}
