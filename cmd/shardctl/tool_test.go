package main

import (
	"database/sql"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

// migrationTool is the program "tool VERSION FILE", which applies the file to the node that shardctl each names, once.
func migrationTool() {
	if err := applyOnce(os.Getenv("SHARDCTL_NODE_DSN"), os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func applyOnce(dsn, version, file string) error {
	driver := "mysql"
	if strings.HasPrefix(dsn, "postgres") {
		driver = "pgx"
	}
	db, err := sql.Open(driver, dsn)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	var applied int
	if err := db.QueryRow("SELECT count(*) FROM schema_migrations WHERE version = " + version).Scan(&applied); err != nil || applied > 0 {
		return err
	}
	script, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	for statement := range strings.SplitSeq(string(script)+";\nINSERT INTO schema_migrations VALUES ("+version+")", ";\n") {
		if _, err := db.Exec(statement); err != nil {
			return err
		}
	}
	fmt.Println("applied", version)
	return nil
}

// client NAME FILE gives a script to the server's own client.
func (w *world) client(ts *testscript.TestScript, args []string) error {
	addr := w.addrs[args[0]]
	if w.scheme == "postgres" {
		return ts.Exec("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file="+args[1], w.url(addr))
	}
	server, database, _ := strings.Cut(addr, "/")
	host, port, _ := net.SplitHostPort(server)
	return ts.Exec("sh", "-c", `mariadb --no-defaults -uroot -h"$1" -P"$2" "$3" <"$4"`, "sh", host, port, database, args[1])
}
