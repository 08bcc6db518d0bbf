package mysql

import (
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/migrate"
)

// Opener returns a function for [migrate.NewMover] that opens each node lazily. The
// nodes of one server share Config.MaxServerConns connections, which close when they
// have been idle for a second.
func Opener(dsn func(sharding.Node) string, cfg Config) func(sharding.Node) (*Store, error) {
	limit := &sqladmin.ConnLimit{Limit: cfg.MaxServerConns}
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
			db, err := openBehind(limit, name)
			if err != nil {
				for _, opened := range pools {
					_ = opened.Close() // it has no connection
				}
				return nil, err
			}
			pools = append(pools, db)
		}
		own := cfg
		own.Standbys = pools[1:]
		return newStore(pools[0], own), nil
	}
}

func openBehind(limit *sqladmin.ConnLimit, dsn string) (db *sql.DB, err error) {
	const idleConns = 2
	options, err := mydb.ParseDSN(dsn)
	if err != nil {
		return nil, fmt.Errorf("mysql: %w config: %w", migrate.ErrInvalid, err)
	}
	// Only the driver can dial a network that was registered with it.
	if slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, options.Net) {
		options.DialFunc = limit.Dialer(options.Timeout, func() {
			db.SetMaxIdleConns(0)
			db.SetMaxIdleConns(idleConns)
		})
		options.Timeout = 0 // the driver would count the wait for room
	}
	connector, err := mysql.NewConnector(options)
	if err != nil {
		return nil, mydb.Wrap(err)
	}
	db = sql.OpenDB(connector)
	db.SetConnMaxIdleTime(time.Second)
	return db, nil
}

// Open returns one node's database, as [Setup] and [NewStore] take it. dsn is a
// mysql:// URL, or in the driver's form. Open does not connect.
func Open(dsn string) (*sql.DB, error) { return mydb.Open(dsn) }
