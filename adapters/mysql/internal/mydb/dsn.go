package mydb

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding/migrate"
)

// errDSN says no more, because the parsers' errors can quote a password that they took for something else.
var errDSN = errors.New("a data source name needs a host and a database, as in mysql://user:password@host:3306/database?name=value " +
	"or user:password@tcp(host:3306)/database?name=value, and only values that the driver knows")

// ParseDSN takes the driver's form, or a URL with the driver's parameters and the mysql client's for TLS.
func ParseDSN(dsn string) (*mysql.Config, error) {
	parse := mysql.ParseDSN
	if strings.HasPrefix(dsn, "mysql://") {
		parse = parseURL
	}
	cfg, err := parse(dsn)
	if errors.Is(err, errTLS) {
		return nil, err
	} else if err != nil || cfg.DBName == "" {
		return nil, errDSN
	}
	return cfg, nil
}

func parseURL(dsn string) (*mysql.Config, error) {
	u, err := url.Parse(dsn)
	if err != nil || u.Host == "" || strings.Contains(u.Host, "(") {
		return nil, errDSN
	}
	// The driver would send a parameter that it does not know as SQL.
	options, others := url.Values{}, []string{}
	for parameter := range strings.SplitSeq(u.RawQuery, "&") {
		name, value, _ := strings.Cut(parameter, "=")
		if option, ok := tlsOptions[strings.ToLower(name)]; !ok {
			others = append(others, parameter)
		} else if value, err = url.PathUnescape(value); err == nil {
			options.Set(option, value)
		} else {
			return nil, errDSN
		}
	}
	// It would also take the slash of loc=Europe/Paris for the database's.
	cfg, err := mysql.ParseDSN("tcp(" + u.Host + ")/?" + strings.ReplaceAll(strings.Join(others, "&"), "/", "%2F"))
	if err == nil && len(options) > 0 {
		err = applyTLS(cfg, u.Hostname(), options)
	}
	if err != nil {
		return nil, err
	}
	cfg.User, cfg.DBName = u.User.Username(), strings.TrimPrefix(u.Path, "/")
	cfg.Passwd, _ = u.User.Password()
	cfg.Timeout = cmp.Or(cfg.Timeout, 10*time.Second) // for dialling, which the driver would not limit
	return cfg, nil
}

// Open returns a pool for a data source name of either form. It does not connect.
func Open(dsn string) (*sql.DB, error) {
	cfg, err := ParseDSN(dsn)
	if err != nil {
		return nil, fmt.Errorf("mysql: %w config: %w", migrate.ErrInvalid, err)
	}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, Wrap(err)
	}
	return sql.OpenDB(connector), nil
}
