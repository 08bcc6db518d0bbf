package mysql

import (
	"database/sql"
	"fmt"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/dialect"
)

// Opener returns a function for [migrate.NewMover] that opens each node lazily. The
// nodes of one server share Config.MaxServerConns connections, which close when they
// have been idle for a second. Standbys differ from node to node, so they take [NewStore].
func Opener(dsn func(sharding.Node) string, cfg Config) func(sharding.Node) (*Store, error) {
	const idleConns = 2
	door := &dialect.Doorman{Limit: cfg.MaxServerConns}
	return func(node sharding.Node) (*Store, error) {
		if len(cfg.Standbys) > 0 || cfg.MaxServerConns < 0 {
			return nil, fmt.Errorf("mysql: %w config: an Opener takes no Standbys, and no negative MaxServerConns", migrate.ErrInvalid)
		}
		options, err := parseDSN(dsn(node))
		if err != nil {
			return nil, fmt.Errorf("mysql: %w config: %w", migrate.ErrInvalid, err)
		}
		s := &Store{cfg: cfg}
		options.DialFunc = door.Dialer(options.Timeout, func() {
			s.db.SetMaxIdleConns(0)
			s.db.SetMaxIdleConns(idleConns)
		})
		options.Timeout = 0 // the driver would count the wait for room
		connector, err := mysql.NewConnector(options)
		if err != nil {
			return nil, wrap(err)
		}
		s.db = sql.OpenDB(connector)
		s.db.SetConnMaxIdleTime(time.Second)
		return s, nil
	}
}
