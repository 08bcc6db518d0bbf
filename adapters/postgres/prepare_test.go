package postgres_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/testserver"
)

func (s *Suite) TestPrepareNode() {
	ctx := s.T().Context()
	const ddl = ordersDDL + plansDDL + `CREATE EXTENSION citext; CREATE SCHEMA "odd ""one"; CREATE TABLE "odd ""one".log (line citext);
		CREATE SEQUENCE account_numbers START 70 OWNED BY accounts.account; SELECT nextval('account_numbers');
		INSERT INTO plans (name) VALUES ('free'); INSERT INTO "odd ""one".log VALUES ('\restrict');
		CREATE MATERIALIZED VIEW names AS SELECT name FROM plans; GRANT SELECT ON plans TO PUBLIC`
	a := s.database(s.T(), ddl).setup(append(orders, reference("plans"), reference("words"), postgres.Table{Name: "names", Kind: postgres.Local}, postgres.Table{Schema: `odd "one`, Name: "log", Kind: postgres.Local})...)
	b, c := s.database(s.T(), ``), s.database(s.T(), ``)
	f := newFleet(a, b, c)
	a.addAccounts(10)
	s.Require().NoError(f.migrate("once", `ALTER TABLE accounts ADD extra int`))
	s.Require().NoError(a.store.SetStrict(ctx, true))
	s.Require().NoError(postgres.PrepareNodes(ctx, f.mover, f.dsn, sharding.Nodes("b", "c", "a", "b")...))
	for _, id := range []string{"b", "a"} {
		s.Require().NoError(f.prepare(id))
	}
	s.Equal("free 0 71 t", b.text(`SELECT concat_ws(' ', (TABLE names), (SELECT count(*) FROM "odd ""one".log), nextval('account_numbers'),
		has_table_privilege('public', 'plans', 'SELECT'))`))
	const remainder = `SELECT (nextval('orders_id_seq') % 4)::text`
	s.Equal([]string{"0", "1", "2"}, []string{a.text(remainder), b.text(remainder), c.text(remainder)})

	f.spread("b", "c")
	f.requireSound()
	s.NoError(f.migrate("once", `ALTER TABLE accounts ADD extra int`))
	c.exec(`DROP SCHEMA public, sharding, "odd ""one" CASCADE; CREATE SCHEMA public`)
	c.pool.Reset()
	s.Require().NoError(f.prepare("c"), "a node that has lost its disk")
	s.Require().NoError(f.mover.WriteOff(ctx, "c"))
	s.Equal("2", c.text(remainder))
	f.requireSound()

	f.dbs["d"] = b
	s.ErrorContains(f.prepare("d"), "the database is a node already")
}

func (s *Suite) TestPrepareNodeWhileAnotherDatabaseDropsTheStandIns() {
	const standIns = `sharding_call_postgres, sharding_read_postgres`
	ctx, a := s.T().Context(), s.database(s.T(), accountsDDL).setup(accounts)
	url := testserver.Postgres(s.T(), "fsync=off").PostgresURL("postgres")
	b := &database{t: s.T(), url: url, pool: connect(s.T(), url), layout: s.layout}
	b.exec(`CREATE ROLE sharding_call_postgres; CREATE ROLE sharding_read_postgres`)
	rival := must(b.pool.Begin(ctx))
	must(rival.Exec(ctx, `DROP ROLE `+standIns))
	f, ended := newFleet(a, b), make(chan error, 1)
	go func() { ended <- f.prepare("b") }()
	b.awaitBlocked(ended)
	s.Require().NoError(rival.Commit(ctx))
	s.NoError(<-ended)
}

func (s *Suite) TestPrepareNodeKeepsThePasswordOutOfArguments() {
	if runtime.GOOS == "windows" {
		s.T().Skip("the stand-in for pg_dump is a shell script")
	}
	folder := s.T().TempDir()
	record := filepath.Join(folder, "record")
	script := fmt.Sprintf("#!/bin/sh\nprintf '%%s\\n%%s' \"$*\" \"$PGPASSWORD\" >'%s'\nexec '%s' \"$@\"\n", record, must(exec.LookPath("pg_dump")))
	s.Require().NoError(os.WriteFile(filepath.Join(folder, "pg_dump"), []byte(script), 0o700))
	s.T().Setenv("PATH", folder+string(os.PathListSeparator)+os.Getenv("PATH"))
	a := s.database(s.T(), accountsDDL).setup(accounts)
	f, server := newFleet(a), a.pool.Config().ConnConfig
	for form, dsn := range map[string]string{
		"url":      a.url + "&pool_max_conns=2&password=s3%20sslkey%3D'x",
		"keywords": fmt.Sprintf(`host=%s port=%d user=postgres dbname=%s password = 's3 sslkey=\'x' sslmode=disable pool_max_conns=2`, server.Host, server.Port, server.Database),
	} {
		s.Run(form, func() {
			urls := map[string]string{"a": dsn, "b": s.database(s.T(), ``).url}
			s.Require().NoError(postgres.PrepareNodes(s.T().Context(), f.mover, func(node sharding.Node) string { return urls[node.ID] }, sharding.Node{ID: "b"}))
			arguments, password, _ := strings.Cut(string(must(os.ReadFile(record))), "\n")
			s.Equal(`s3 sslkey='x`, password)
			s.NotRegexp("s3|sslkey", arguments)
			s.Regexp("sslmode='?disable", arguments)
		})
	}
}

func TestPgDumpTrustsTheSystemsAuthorities(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only there does SSL_CERT_FILE name the system's authorities")
	}
	issuer := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1 and signs itself
	issuer.Close()
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(issuer.TLS.Certificates[0].PrivateKey))})
	bundle := filepath.Join(t.TempDir(), "authorities.pem")
	require.NoError(t, os.WriteFile(bundle, certificate, 0o600))
	t.Setenv("SSL_CERT_FILE", bundle)

	server := testserver.Postgres(t, "fsync=off")
	layout := must(sharding.NewSlots(sharding.Nodes("a"), sharding.WithSlotCount(16)))
	open := func(name string) *database {
		return &database{t: t, url: server.PostgresURL(name), pool: connect(t, server.PostgresURL(name)), layout: layout}
	}
	a, b := open("postgres"), open("b")
	for name, text := range map[string][]byte{"server.crt": certificate, "server.key": key} { // the server wants to own them
		a.exec(fmt.Sprintf(`COPY (SELECT unnest(string_to_array('%s', E'\n'))) TO PROGRAM 'umask 077; cat > %s'`, text, name))
	}
	for _, sql := range []string{`ALTER SYSTEM SET ssl = on`, `SELECT pg_reload_conf()`, `CREATE DATABASE b`, accountsDDL} {
		a.exec(sql)
	}
	f := newFleet(a.setup(accounts), b)
	a.url = strings.Replace(a.url, "sslmode=disable", "sslmode=verify-full", 1)
	require.NoError(t, f.prepare("b"))
}
