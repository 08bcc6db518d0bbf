// Package backup is MySQL's steps in the workflows of package sqlbackup. A dump is from
// mysqldump or mariadb-dump, less every mention of its database's name.
package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlbackup"
)

// An Engine implements [sqlbackup.Engine].
type Engine struct{ sqladmin.Engine }

// Name implements [sqlbackup.Engine].
func (Engine) Name() string { return "MySQL" }

// withSession calls fn with a session of its own, in the DSN's database or in none.
func withSession(ctx context.Context, dsn string, inDatabase bool, fn func(*mydb.Session, *mysql.Config) error) error {
	cfg, err := mydb.ParseDSN(dsn)
	if err != nil {
		return err
	}
	own := cfg.Clone()
	if !inDatabase {
		own.DBName = "information_schema"
	}
	connector, err := mysql.NewConnector(own)
	if err != nil {
		return mydb.Wrap(err)
	}
	db := &mydb.DB{Pool: sql.OpenDB(connector), SkipDurabilityCheck: true}
	defer db.Close()
	return db.Borrow(ctx, 0, func(s *mydb.Session) error { return fn(s, cfg) })
}

const topologyTable = "sharding_topology"

// Dump implements [sqlbackup.Engine].
func (Engine) Dump(ctx context.Context, dsn string, w io.Writer) error {
	out := bufio.NewWriterSize(w, 256<<10)
	err := withSession(ctx, dsn, true, func(s *mydb.Session, _ *mysql.Config) error {
		found, err := catalog.Read(s)
		if err != nil {
			return err
		}
		var charset, collation string
		if err := cmp.Or(found.ReadPrograms(s), s.Scan(`SELECT @@character_set_database, @@collation_database`, &charset, &collation), s.Patient()); err != nil {
			return err
		}
		fmt.Fprintf(out, "ALTER DATABASE CHARACTER SET %s COLLATE %s;\n", charset, collation)
		programs := []string{"--routines"}
		if slices.ContainsFunc(found.Programs, func(p catalog.Program) bool { return p.Kind == "EVENT" }) { // asking takes a right
			programs = append(programs, "--events")
		}
		if !hasFloat(found) {
			return runDumper(ctx, dsn, found, out, programs...)
		}
		return inSnapshot(s, func() error { // which comes first, so that no sequence is behind the rows
			if err := runDumper(ctx, dsn, found, out, append(programs, "--no-data", "--skip-triggers")...); err != nil {
				return err
			}
			if err := writeRows(s, out); err != nil {
				return err
			}
			return runDumper(ctx, dsn, found, out, "--no-data", "--no-create-info")
		})
	})
	return cmp.Or(err, out.Flush())
}

func runDumper(ctx context.Context, dsn string, found *catalog.Catalog, out *bufio.Writer, options ...string) error {
	options = append(options, "--single-transaction", "--hex-blob", "--complete-insert", "--no-tablespaces",
		"--skip-add-drop-table", "--skip-add-locks", "--ignore-table="+found.Database+"."+topologyTable)
	if !found.MariaDB {
		options = append(options, "--set-gtid-purged=OFF")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dump, err := dumper.command(ctx, found.MariaDB, dsn, options...)
	if err != nil {
		return err
	}
	output, input, err := os.Pipe() // an io.Pipe would add a goroutine's turn to each small write
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	dump.Stdout = input
	ended := make(chan error, 1)
	go func() { ended <- cmp.Or(sqlbackup.Run(dump), input.Close()) }()

	err = split(output, func(line []byte) error {
		_, err := out.Write(line)
		return err
	}, func(definitions string) error {
		_, err := out.WriteString(strings.ReplaceAll(found.Unqualify(definitions), "\nALTER DATABASE "+mydb.Quote(found.Database), "\nALTER DATABASE"))
		return err
	})
	if err != nil {
		return err
	}
	return <-ended
}

var ofOwnership = regexp.MustCompile("^INSERT INTO `sharding_(ownership|tokens)`")

// split calls row with each line of a dump's INSERT statements, and other with the text between them.
// It passes over the records and tokens of ownership groups, which belong to the original's instances.
func split(dump io.Reader, row func(line []byte) error, other func(text string) error) (err error) {
	lines := bufio.NewScanner(dump)
	lines.Buffer(make([]byte, 256<<10), math.MaxInt)
	lines.Split(wholeLines)
	var text []byte
	var inProgram, inInsert, skipping bool
	for err == nil && lines.Scan() {
		line := lines.Bytes()
		if !inInsert && !inProgram && bytes.HasPrefix(line, []byte("INSERT INTO `")) {
			inInsert, skipping = true, ofOwnership.Match(line)
			err, text = other(string(text)), text[:0]
		}
		if inInsert {
			if inInsert = !endsStatement(line); err == nil && !skipping {
				err = row(line)
			}
			continue
		}
		text = append(text, line...)
		if delimiter, changes := bytes.CutPrefix(line, []byte("DELIMITER ")); changes {
			inProgram = string(bytes.TrimSpace(delimiter)) != ";"
		}
	}
	if err = cmp.Or(err, lines.Err()); err != nil {
		return err
	}
	return other(string(text))
}

// endsStatement is for a line of an INSERT, in which a string has its line ends escaped.
func endsStatement(line []byte) bool {
	return bytes.HasSuffix(bytes.TrimRight(line, "\r\n"), []byte(";"))
}

// wholeLines keeps each line's end, which in a routine may be part of a string.
func wholeLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if advance = bytes.IndexByte(data, '\n') + 1; advance == 0 && atEOF {
		advance = len(data)
	}
	if advance == 0 {
		return 0, nil, nil
	}
	return advance, data[:advance], nil
}

// AnyTable takes a database that is missing for empty, since Load creates it.
func (Engine) AnyTable(ctx context.Context, dsn string) (table string, err error) {
	err = withSession(ctx, dsn, false, func(s *mydb.Session, cfg *mysql.Config) error {
		if _, err := client.command(ctx, s.MariaDB, dsn); err != nil {
			return err
		}
		_, err := s.Find(`SELECT TABLE_NAME FROM TABLES WHERE TABLE_SCHEMA = `+mydb.TextLiteral(cfg.DBName)+` AND TABLE_NAME <> 'sharding_topology' LIMIT 1`, &table)
		return err
	})
	return table, err
}

// Load also makes the node's databases of views, which a dump lacks.
func (e Engine) Load(ctx context.Context, dsn string, dump io.Reader) error {
	var mariaDB bool
	err := withSession(ctx, dsn, false, func(s *mydb.Session, cfg *mysql.Config) error {
		mariaDB = s.MariaDB
		return s.Exec("CREATE DATABASE IF NOT EXISTS " + mydb.Quote(cfg.DBName))
	})
	if err != nil {
		return err
	}
	loader, err := client.command(ctx, mariaDB, dsn, "--batch", "--binary-mode", "--comments")
	if err != nil {
		return err
	}
	loader.Stdin = dump
	if err := sqlbackup.Run(loader); err != nil {
		return err
	}
	db, err := e.Open(dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	return sqladmin.Mend(ctx, db)
}
