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
// have been idle for a second.
func Opener(dsn func(sharding.Node) string, cfg Config) func(sharding.Node) (*Store, error) {
	door := &dialect.Doorman{Limit: cfg.MaxServerConns}
	return func(node sharding.Node) (*Store, error) {
		if len(cfg.Standbys) > 0 || cfg.MaxServerConns < 0 {
			return nil, fmt.Errorf("mysql: %w config: an Opener takes StandbyDSNs for Standbys, and no negative MaxServerConns", migrate.ErrInvalid)
		}
		names := []string{dsn(node)}
		if cfg.StandbyDSNs != nil {
			names = append(names, cfg.StandbyDSNs(node)...)
		}
		var pools []*sql.DB
		for _, name := range names {
			db, err := openBehind(door, name)
			if err != nil {
				for _, opened := range pools {
					_ = opened.Close() // it has no connection
				}
				return nil, err
			}
			pools = append(pools, db)
		}
		s := &Store{db: pools[0], cfg: cfg}
		s.cfg.Standbys = pools[1:]
		return s, nil
	}
}

func openBehind(door *dialect.Doorman, dsn string) (db *sql.DB, err error) {
	const idleConns = 2
	options, err := parseDSN(dsn)
	if err != nil {
		return nil, fmt.Errorf("mysql: %w config: %w", migrate.ErrInvalid, err)
	}
	options.DialFunc = door.Dialer(options.Timeout, func() {
		db.SetMaxIdleConns(0)
		db.SetMaxIdleConns(idleConns)
	})
	options.Timeout = 0 // the driver would count the wait for room
	connector, err := mysql.NewConnector(options)
	if err != nil {
		return nil, wrap(err)
	}
	db = sql.OpenDB(connector)
	db.SetConnMaxIdleTime(time.Second)
	return db, nil
}
