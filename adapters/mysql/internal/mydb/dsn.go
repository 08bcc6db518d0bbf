package mydb

import (
	"errors"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// errDSN says no more, because the parsers' errors can quote a password that they took for something else.
var errDSN = errors.New("a data source name is neither mysql://user:password@host:3306/database?name=value " +
	"nor user:password@tcp(host:3306)/database?name=value, or has an unknown value")

// ParseDSN takes the driver's form, or a URL with the driver's parameters.
func ParseDSN(dsn string) (*mysql.Config, error) {
	parse := mysql.ParseDSN
	if strings.HasPrefix(dsn, "mysql://") {
		parse = parseURL
	}
	cfg, err := parse(dsn)
	if err != nil || cfg.DBName == "" {
		return nil, errDSN
	}
	return cfg, nil
}

func parseURL(dsn string) (*mysql.Config, error) {
	u, err := url.Parse(dsn)
	if err != nil || u.Host == "" || strings.Contains(u.Host, "(") {
		return nil, errDSN
	}
	// The driver would take the slash of loc=Europe/Paris for the database's.
	cfg, err := mysql.ParseDSN("tcp(" + u.Host + ")/?" + strings.ReplaceAll(u.RawQuery, "/", "%2F"))
	if err != nil {
		return nil, err
	}
	cfg.User, cfg.DBName = u.User.Username(), strings.TrimPrefix(u.Path, "/")
	cfg.Passwd, _ = u.User.Password()
	return cfg, nil
}
