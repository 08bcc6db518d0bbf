package backup

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/migrate"
)

// A program is one of the server's tools. MariaDB installs its own under both names.
type program struct{ mysql, mariaDB string }

var (
	dumper = program{"mysqldump", "mariadb-dump"}
	client = program{"mysql", "mariadb"}
)

// find returns the server's own program, since the other's would mishandle generated columns.
func (p program) find(ctx context.Context, mariaDB bool) (string, error) {
	name, maker := p.mysql, "MySQL"
	if mariaDB {
		name, maker = p.mariaDB, "MariaDB"
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path, err := exec.LookPath(filepath.Join(dir, name))
		if err != nil || !filepath.IsAbs(path) {
			continue
		}
		if mariaDB {
			return path, nil
		}
		if version, err := exec.CommandContext(ctx, path, "--no-defaults", "--version").Output(); err == nil && !bytes.Contains(version, []byte("MariaDB")) {
			return path, nil
		}
	}
	return "", cmp.Or(ctx.Err(), fmt.Errorf("%s's own %s: %w", maker, name, exec.ErrNotFound))
}

// command returns the program, set to connect as dsn says.
func (p program) command(ctx context.Context, mariaDB bool, dsn string, options ...string) (*exec.Cmd, error) {
	cfg, err := mydb.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	path, err := p.find(ctx, mariaDB)
	if err != nil {
		return nil, err
	}
	args := []string{"--no-defaults", "--default-character-set=utf8mb4", "--max-allowed-packet=1G", "--user=" + cfg.User}
	switch host, port, _ := net.SplitHostPort(cfg.Addr); cfg.Net { // the driver has added any missing port
	case "tcp", "tcp4", "tcp6":
		args = append(args, "--protocol=tcp", "--host="+host, "--port="+port)
	case "unix":
		args = append(args, "--protocol=socket", "--socket="+cfg.Addr)
	default:
		return nil, fmt.Errorf("%w config: the server's tools cannot use the network %q", migrate.ErrInvalid, cfg.Net)
	}
	secure, err := tlsArguments(cfg, mydb.TLSFiles(dsn), mariaDB)
	cmd := exec.CommandContext(ctx, path, slices.Concat(args, secure, options, []string{"--", cfg.DBName})...)
	cmd.Env = append(os.Environ(), "MYSQL_PWD="+cfg.Passwd) // other users can read arguments
	return cmd, err
}

// tlsArguments asks for no less than the driver does.
func tlsArguments(cfg *mysql.Config, files map[string]string, mariaDB bool) (args []string, err error) {
	if cfg.TLS == nil {
		return map[bool][]string{true: {"--skip-ssl"}, false: {"--get-server-public-key"}}[mariaDB], nil
	}
	if cfg.TLS.RootCAs != nil && files["ca"] == "" || len(cfg.TLS.Certificates) > 0 && files["cert"] == "" {
		return nil, fmt.Errorf("%w config: the server's tools need certificates as files; give a mysql:// URL with ssl-ca, ssl-cert and ssl-key", migrate.ErrInvalid)
	}
	for option, path := range files {
		args = append(args, "--ssl-"+option+"="+path)
	}
	mode := "REQUIRED"
	switch {
	case !cfg.TLS.InsecureSkipVerify:
		mode = "VERIFY_IDENTITY"
	case cfg.TLS.VerifyConnection != nil:
		mode = "VERIFY_CA"
	case cfg.AllowFallbackToPlaintext:
		mode = "PREFERRED"
	}
	verifies := strings.HasPrefix(mode, "VERIFY")
	if mariaDB {
		return append(args, "--ssl", fmt.Sprint("--ssl-verify-server-cert=", verifies)), nil
	}
	if verifies && files["ca"] == "" { // it has no default
		args = append(args, "--ssl-capath="+cmp.Or(os.Getenv("SSL_CERT_DIR"), "/etc/ssl/certs"))
	}
	return append(args, "--ssl-mode="+mode), nil
}
