package pgdb

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/migrate"
)

// ParseDSN is [pgxpool.ParseConfig] with errors that quote no part of dsn. pgx's own
// hide a password only where the string is well formed.
func ParseDSN(dsn string) (*pgxpool.Config, error) {
	invalid := func(why string) error {
		return fmt.Errorf("postgres: %w connection string: %s", migrate.ErrInvalid, why)
	}
	config, err := pgxpool.ParseConfig(dsn)
	if failure := new(pgconn.ParseConfigError); errors.As(err, &failure) {
		failure.ConnString = ""
		why := strings.TrimPrefix(failure.Error(), "cannot parse ``: ")
		if !strings.Contains(why, "TLS") { // whose cause is about a file
			why, _, _ = strings.Cut(why, " (")
		}
		return nil, invalid(why)
	} else if err != nil {
		return nil, invalid("it has a value that cannot be read")
	}
	for name := range config.ConnConfig.RuntimeParams {
		if strings.ContainsAny(name, ":@/ ") { // the server would quote it
			return nil, invalid("it is neither a URL that starts with postgres://, nor keywords with values")
		}
	}
	return config, nil
}
