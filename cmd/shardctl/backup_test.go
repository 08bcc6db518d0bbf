package main

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding/shardsql"
)

// MySQL's own client programs are beside its server. MariaDB's have the same names, and come first.
func init() {
	if server := os.Getenv("SHARDING_MYSQLD"); server != "" {
		_ = os.Setenv("PATH", os.Getenv("PATH")+string(os.PathListSeparator)+filepath.Dir(server))
	}
}

// tool returns the server's program for dumping a database, or for loading one.
func (k kind) tool(addr string, loading bool) *exec.Cmd {
	if k.scheme == "postgres" {
		return exec.Command(map[bool]string{false: "pg_dump", true: "psql"}[loading], "postgres://postgres@"+addr)
	}
	server, database, _ := strings.Cut(addr, "/")
	host, port, _ := strings.Cut(server, ":")
	args := []string{"--no-defaults", "-uroot", "-h" + host, "-P" + port, database}
	if loading {
		return exec.Command("mariadb", args...)
	}
	return exec.Command("mariadb-dump", append(args, "--routines", "--single-transaction")...)
}

// clone FROM TO copies a database by hand.
func (w *world) clone(_ *testscript.TestScript, args []string) error {
	dump, err := w.tool(w.addrs[args[0]], false).Output()
	if err != nil {
		return err
	}
	load := w.tool(w.addrs[args[1]], true)
	load.Stdin = bytes.NewReader(dump)
	return load.Run()
}

// paying ARG... runs shardctl while tenants are paid: each payment is a row, and is added to a balance.
func (w *world) paying(ts *testscript.TestScript, args []string) error {
	db, err := w.openDB(ts)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(w.t.Context())
	defer stop()
	var payers errgroup.Group
	for payer := range 2 {
		payers.Go(func() (err error) {
			for n := payer; err == nil && (n < 20 || ctx.Err() == nil); n += 2 {
				err = pay(db, n%10+1)
			}
			return err
		})
	}
	err = ts.Exec("shardctl", args...)
	stop()
	return cmp.Or(err, payers.Wait())
}

func pay(db *sql.DB, org int) error {
	tx, err := shardsql.For(db, strconv.Itoa(org)).Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for _, statement := range []string{"UPDATE orgs SET balance = balance + 7 WHERE id = %d", "INSERT INTO payments (org, amount) VALUES (%d, 7)"} {
		if _, err := tx.Exec(fmt.Sprintf(statement, org)); err != nil {
			return err
		}
	}
	return tx.Commit()
}

func TestCSVCellsStayText(t *testing.T) {
	for value, want := range map[any]string{
		nil: "", "": `""`, json.Number("-1e+20"): "-1e+20", "+44 (20) 7946-0000": "+44 (20) 7946-0000", "a,\"b\"\n": "\"a,\"\"b\"\"\n\"",
		"=A1": "'=A1", " @SUM(A1)": "' @SUM(A1)", "-2+cmd|x": "'-2+cmd|x", "x;=A1": `"x;=A1"`,
	} {
		assert.Equal(t, want, csvCell(value))
	}
}

// BenchmarkBackup reports a backup of four nodes as a multiple of dumping them to files, one after another.
func BenchmarkBackup(b *testing.B) {
	for name, k := range map[string]kind{"PostgreSQL": postgresKind, "MariaDB": mariaDBKind} {
		b.Run(name, func(b *testing.B) {
			w, addrs := &world{t: b, kind: k}, []string{}
			server, dir := k.start(b), b.TempDir()
			run := func(args ...string) {
				var out strings.Builder
				env := map[string]string{"SHARDCTL_DSN": w.url("{addr}"), "SHARDCTL_TOPOLOGY": filepath.Join(dir, "topology.json")}
				a := &app{stdout: &out, stderr: &out, getenv: func(name string) string { return env[name] }}
				require.Zero(b, a.run(b.Context(), args), &out)
			}
			numbers := map[string]string{"postgres": "generate_series(1, 250000) seq", "mysql": "seq_1_to_250000"}[k.scheme]
			initArgs := []string{"init", "--mod=decimal", "--table=events:org"}
			for i := range 4 {
				addrs = append(addrs, fmt.Sprint(server.Addr, "/n", i))
				require.NoError(b, w.execute(nil, server.Addr+"/"+k.scheme, fmt.Sprint("CREATE DATABASE n", i)))
				require.NoError(b, w.execute(nil, addrs[i], "CREATE TABLE events (org bigint NOT NULL, id bigint, body text, PRIMARY KEY (org, id))",
					fmt.Sprintf("INSERT INTO events SELECT seq %% 500 * 4 + %d, seq, repeat(md5(concat(seq)), 3) FROM %s ORDER BY 1, 2", i, numbers)))
				initArgs = append(initArgs, fmt.Sprintf("n%d=%s", i, addrs[i]))
			}
			run(initArgs...)
			run("adopt")
			var plain, ours time.Duration
			for b.Loop() {
				start := time.Now()
				for _, addr := range addrs {
					dump, file := k.tool(addr, false), filepath.Join(b.TempDir(), "dump")
					require.NoError(b, createFile(file, func(file *os.File) error { dump.Stdout = file; return dump.Run() }))
				}
				middle := time.Now()
				run("backup", b.TempDir())
				plain, ours = plain+middle.Sub(start), ours+time.Since(middle)
			}
			b.ReportMetric(ours.Seconds()/plain.Seconds(), "x-dumps")
		})
	}
}
