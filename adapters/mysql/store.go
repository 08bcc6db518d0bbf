// Package mysql lets package migrate move the rows of your own MySQL or MariaDB
// tables between databases while they are in use.
//
// Call [Setup] once on each database, and give a [Store] for each to
// migrate.NewMover. A database that already has rows also needs [Store.Adopt].
// The application uses [OpenDB], or migrate.NewClient with the same stores.
package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/migrate"
)

// format is the version of schema.sql.
const format = 2

// Config configures a [Store]. The zero value works.
type Config struct {
	// SkipDurabilityCheck accepts settings with which a crash loses committed
	// writes, and so may give a slot two owners.
	SkipDurabilityCheck bool
	// Lazy makes NewStore do no I/O. The server is checked at first use.
	Lazy bool
	// Standbys are this database on the replicas that may replace its server. A
	// move waits for them, and a server cannot tell how far they are behind.
	Standbys []*sql.DB
	// StandbyDSNs takes the place of Standbys for an [Opener], and lists a node's.
	StandbyDSNs func(sharding.Node) []string
	// MaxServerConns is about the most connections that the stores of one [Opener]
	// have to one server. 0 means 32; allow four for each move that runs at once.
	MaxServerConns int
}

// A Store is one database. It is safe for concurrent use.
type Store struct {
	db       *sql.DB
	cfg      Config
	server   atomic.Pointer[server]
	keys     atomic.Pointer[keyForms] // set once the database has been checked
	catalogs catalogCache
	life     life
}

var (
	_ migrate.Store      = (*Store)(nil)
	_ migrate.Guard[*Tx] = (*Store)(nil)
	_ migrate.Versioned  = (*Store)(nil)
	_ migrate.Stamper    = (*Store)(nil)
	_ migrate.Replicated = (*Store)(nil)
	_ migrate.Evictor    = (*Store)(nil)
	_ migrate.Patcher    = (*Store)(nil)
	_ migrate.Cutter     = (*Store)(nil)
	_ migrate.Inspector  = (*Store)(nil)
	_ migrate.Measurer   = (*Store)(nil)
)

// NewStore returns the store of a database that [Setup] has prepared. db comes
// from go-sql-driver/mysql, and names the database. NewStore fails with
// [ErrSettings] if the server is read-only or does not make commits durable.
func NewStore(ctx context.Context, db *sql.DB, cfg Config) (*Store, error) {
	if cfg.StandbyDSNs != nil {
		return nil, fmt.Errorf("mysql: %w config: StandbyDSNs is for an Opener; give NewStore Standbys", migrate.ErrInvalid)
	}
	s := &Store{db: db, cfg: cfg}
	if !cfg.Lazy {
		if _, err := s.ready(ctx); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Close closes the store's database handle and those of its standbys.
func (s *Store) Close() {
	for _, db := range append([]*sql.DB{s.db}, s.cfg.Standbys...) {
		_ = db.Close() // it fails only to say goodbye
	}
}

// Features implements [migrate.Versioned].
func (s *Store) Features(ctx context.Context) (migrate.Features, error) {
	if _, err := s.ready(ctx); err != nil {
		return migrate.Features{}, err
	}
	if err := checkFormat(ctx, s.db); err != nil {
		return migrate.Features{}, wrap(err)
	}
	return migrate.Features{Patches: true}, nil
}

// Upgrade implements [migrate.Versioned]. There has been only one format.
func (s *Store) Upgrade(ctx context.Context) error {
	_, err := s.Features(ctx)
	return err
}

// A server is what does not change about a store's database.
type server struct {
	mariaDB  bool
	database string
}

func (s *Store) identify(ctx context.Context) (*server, error) {
	if known := s.server.Load(); known != nil {
		return known, nil
	}
	var version string
	var database []byte
	err := s.db.QueryRowContext(ctx, `SELECT version(), CAST(database() AS BINARY)`).Scan(&version, &database)
	if err != nil {
		return nil, wrap(err)
	}
	if database == nil {
		return nil, fmt.Errorf("%w: the data source name has no database after its slash", ErrSettings)
	}
	found := &server{mariaDB: strings.Contains(version, "MariaDB"), database: string(database)}
	if err := checkVersion(version, found.mariaDB); err != nil {
		return nil, err
	}
	s.server.Store(found)
	return found, nil
}

// checkVersion asks for invisible columns and SKIP LOCKED.
func checkVersion(version string, mariaDB bool) error {
	var major, minor, patch int
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch) // what cannot be read is too old
	if number := major*1e6 + minor*1e3 + patch; number < 8_000_023 || mariaDB && number < 10_006_000 {
		return fmt.Errorf("%w: the server is %s, and must be MySQL 8.0.23 or MariaDB 10.6, or later", ErrSettings, version)
	}
	return nil
}

// ready checks the server and the database, until that has succeeded once.
func (s *Store) ready(ctx context.Context) (keyForms, error) {
	if forms := s.keys.Load(); forms != nil {
		return *forms, nil
	}
	if _, err := s.identify(ctx); err != nil {
		return nil, err
	}
	problems, err := s.settingProblems(ctx)
	if err != nil {
		return nil, wrap(err)
	}
	if err := refusal(problems); err != nil {
		return nil, err
	}
	if err := checkFormat(ctx, s.db); err != nil {
		return nil, wrap(err)
	}
	var joined string
	if err := s.db.QueryRowContext(ctx, selectKeyForms).Scan(&joined); err != nil {
		return nil, wrap(err)
	}
	forms := parseKeyForms(joined)
	s.keys.Store(&forms)
	return forms, nil
}

// isReadOnly allows for MariaDB 12, where the setting is a word.
const isReadOnly = "concat(@@read_only) NOT IN ('0', 'OFF')"

func (s *Store) settingProblems(ctx context.Context) ([]migrate.Problem, error) {
	var replica, autocommit, logging, logsRows bool
	var flush, sync int
	err := s.db.QueryRowContext(ctx, `SELECT `+isReadOnly+`, @@autocommit, @@log_bin, @@binlog_format = 'ROW',
		@@innodb_flush_log_at_trx_commit, @@sync_binlog`).Scan(&replica, &autocommit, &logging, &logsRows, &flush, &sync)
	if err != nil {
		return nil, err
	}
	var problems []migrate.Problem
	var remedy migrate.Remedy
	note := func(wrong bool, detail, cure, statement string) {
		if wrong {
			problems = append(problems, migrate.Problem{Kind: migrate.KindSettings, Detail: detail, Cure: cure, Remedy: remedy, SQL: statement, Err: ErrSettings})
		}
	}
	const orSkip = "set it to 1, or accept the risk"
	durable := !s.cfg.SkipDurabilityCheck
	note(replica, "the server is read-only, so it may be a replica whose fences are out of date", "connect to the primary", "")
	note(!autocommit, "autocommit is off", "connect with autocommit=1", "")
	note(logging && !logsRows, "binlog_format is not ROW, so replicas would run the triggers again", "set it to ROW, and reconnect",
		"SET GLOBAL binlog_format = 'ROW';")
	remedy = migrate.RemedySkipDurability
	note(durable && flush != 1 && flush != 3, "innodb_flush_log_at_trx_commit lets a crash lose commits", orSkip,
		"SET GLOBAL innodb_flush_log_at_trx_commit = 1;")
	note(durable && logging && sync != 1, "sync_binlog lets a crash lose commits", orSkip, "SET GLOBAL sync_binlog = 1;")
	return problems, nil
}

// A querier is a database or a connection.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

func checkFormat(ctx context.Context, db querier) error {
	var found sql.Null[int]
	switch err := db.QueryRowContext(ctx, `SELECT max(format) FROM sharding_store`).Scan(&found); {
	case err != nil:
		return err
	case !found.Valid:
		return errNotSetUp
	case found.V != format:
		return fmt.Errorf("%w: the fence tables have format %d, and this release knows only %d", ErrFormat, found.V, format)
	}
	return nil
}
