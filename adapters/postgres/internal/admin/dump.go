package admin

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
)

// Tool returns pg_dump or psql, set to connect as dsn says.
func Tool(ctx context.Context, name, dsn string, options ...string) (*exec.Cmd, error) {
	parsed, err := pgdb.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	config := &parsed.ConnConfig.Config
	tool := exec.CommandContext(ctx, name, append(options, "--no-password", "--dbname="+libpqString(dsn, config)+systemAuthorities(dsn, config))...)
	tool.Env = append(os.Environ(), "PGPASSWORD="+config.Password) // other users can read arguments
	return tool, nil
}

// dumpSchema returns the statements that create a database's objects. It leaves
// out those of which a cluster has one, logical replication, and the foreign schemas.
func dumpSchema(ctx context.Context, dsn string, foreign []string) (string, error) {
	dump, err := Tool(ctx, "pg_dump", dsn, "--schema-only", "--encoding=UTF8", "--no-publications", "--no-subscriptions",
		"--exclude-schema=sharding_catalog", "--exclude-schema=sharding_ownership")
	if err != nil {
		return "", err
	}
	for _, schema := range foreign {
		dump.Args = append(dump.Args, "--exclude-schema="+pgdb.Quote(schema))
	}
	var complaint strings.Builder
	dump.Stderr = &complaint
	out, err := dump.Output()
	if err != nil {
		return "", fmt.Errorf("postgres: running pg_dump: %w\n%s", err, strings.TrimSpace(complaint.String()))
	}
	script := string(out)
	if guard := restriction.FindStringSubmatch(script); guard != nil { // these two lines are for psql
		script = strings.NewReplacer(`\restrict `+guard[1], "", `\unrestrict `+guard[1], "").Replace(script)
	}
	// A newer pg_dump sets this even for a server that does not know it.
	return strings.Replace(script, "SET transaction_timeout = 0;", "", 1), nil
}

var (
	restriction = regexp.MustCompile(`(?m)^\\restrict (\w+)`)
	keyword     = regexp.MustCompile(`(\w+)\s*=\s*('(?:\\.|[^'\\])*'|(?:\\.|[^\s\\])*)`)
	tlsKeywords = []string{"sslmode", "sslrootcert", "sslcert", "sslkey", "sslsni", "sslnegotiation", "channel_binding", "target_session_attrs"}
)

// libpqString says what dsn does, without passwords and without what only pgx knows.
func libpqString(dsn string, config *pgconn.Config) string {
	hosts, ports := config.Host, fmt.Sprint(config.Port)
	for _, other := range config.Fallbacks {
		hosts, ports = hosts+","+other.Host, fmt.Sprint(ports, ",", other.Port)
	}
	var text strings.Builder
	add := func(name, value string) { text.WriteString(libpqPair(name, value)) }
	add("host", hosts)
	add("port", ports)
	add("user", config.User)
	add("dbname", config.Database)
	if strings.HasPrefix(dsn, "postgres://") || strings.HasPrefix(dsn, "postgresql://") { // url.Parse refuses some lists of hosts
		_, query, _ := strings.Cut(dsn, "?")
		for pair := range strings.SplitSeq(query, "&") {
			name, escaped, _ := strings.Cut(pair, "=")
			if value, err := url.PathUnescape(escaped); err == nil && slices.Contains(tlsKeywords, name) {
				add(name, value)
			}
		}
		return text.String()
	}
	for _, pair := range keyword.FindAllStringSubmatch(dsn, -1) {
		if slices.Contains(tlsKeywords, pair[1]) {
			text.WriteString(pair[0] + " ")
		}
	}
	return text.String()
}

func libpqPair(name, value string) string {
	return fmt.Sprintf("%s='%s' ", name, strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value))
}

var systemRoots = regexp.MustCompile(`sslrootcert\s*=\s*'?system\b`)

// systemAuthorities returns the keyword with which libpq trusts what pgx does, if that is the system's
// authorities. libpq does not by default, and knows the value "system" only from release 16.
func systemAuthorities(dsn string, config *pgconn.Config) string {
	tls := config.TLSConfig
	if tls == nil || tls.InsecureSkipVerify && tls.VerifyPeerCertificate == nil || tls.RootCAs != nil && !systemRoots.MatchString(dsn) {
		return ""
	}
	for _, bundle := range []string{
		os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	} {
		if _, err := os.Stat(bundle); err == nil {
			return libpqPair("sslrootcert", bundle)
		}
	}
	return libpqPair("sslrootcert", "system")
}
