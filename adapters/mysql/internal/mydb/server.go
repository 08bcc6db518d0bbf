package mydb

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// Format is the version of schema.sql.
const Format = 3

// A Server is what does not change about a store's database.
type Server struct {
	MariaDB  bool
	Database string
}

// Identify refuses a server that is too old.
func (db *DB) Identify(ctx context.Context) (*Server, error) {
	if known := db.server.Load(); known != nil {
		return known, nil
	}
	var version string
	var database []byte
	err := db.Pool.QueryRowContext(ctx, `SELECT version(), CAST(database() AS BINARY)`).Scan(&version, &database)
	if err != nil {
		return nil, Wrap(err)
	}
	if database == nil {
		return nil, fmt.Errorf("%w: the data source name has no database after its slash", sqlschema.ErrSettings)
	}
	found := &Server{MariaDB: strings.Contains(version, "MariaDB"), Database: string(database)}
	if err := checkVersion(version, found.MariaDB); err != nil {
		return nil, err
	}
	db.server.Store(found)
	return found, nil
}

// checkVersion asks for JSON_TABLE and SKIP LOCKED, among much else.
func checkVersion(version string, mariaDB bool) error {
	var major, minor, patch int
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch) // what cannot be read is too old
	if number := major*1e6 + minor*1e3 + patch; number < 8_000_023 || mariaDB && number < 10_006_000 {
		return fmt.Errorf("%w: the server is %s, and must be MySQL 8.0.23 or MariaDB 10.6, or later", sqlschema.ErrSettings, version)
	}
	return nil
}

// IsReadOnly allows for MariaDB 12, where the setting is a word.
const IsReadOnly = "concat(@@read_only) NOT IN ('0', 'OFF')"

// SettingProblems returns the settings that could lose a write or rewind a fence.
func (db *DB) SettingProblems(ctx context.Context) ([]migrate.Problem, error) {
	var replica, autocommit, logging, logsRows bool
	var flush, sync int
	err := db.Pool.QueryRowContext(ctx, `SELECT `+IsReadOnly+`, @@autocommit, @@log_bin, @@binlog_format = 'ROW',
		@@innodb_flush_log_at_trx_commit, @@sync_binlog`).Scan(&replica, &autocommit, &logging, &logsRows, &flush, &sync)
	if err != nil {
		return nil, err
	}
	var problems []migrate.Problem
	var remedy migrate.Remedy
	note := func(wrong bool, detail, cure, statement string) {
		if wrong {
			problems = append(problems, migrate.Problem{Kind: migrate.KindSettings, Detail: detail, Cure: cure, Remedy: remedy, SQL: statement, Err: sqlschema.ErrSettings})
		}
	}
	const orSkip = "set it to 1, or accept the risk"
	durable := !db.SkipDurabilityCheck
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

// A Querier is a database or a connection.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// meaningful are the server's settings that can change an answer.
var meaningful = []string{"sql_mode", "lower_case_table_names", "div_precision_increment", "group_concat_max_len", "lc_time_names", "default_week_format",
	"explicit_defaults_for_timestamp", "max_sort_length", "auto_increment_increment", "innodb_rollback_on_timeout", "innodb_ft_min_token_size", "innodb_ft_enable_stopword"}

// ReadSettings returns the values of those that all nodes must have alike, by name.
func ReadSettings(ctx context.Context, db Querier, server *Server) (map[string]string, error) {
	names := append(slices.Clone(meaningful), server.IsolationVariable())
	query := "SELECT " + JoinEach(names, ", ", func(name string) string { return "@@global." + name })
	// A time zone goes by what it does, since its name may be SYSTEM.
	query += ", concat_ws(' and ', " + JoinEach([]string{"2024-01-15", "2024-03-20", "2024-07-15"}, ", ", func(day string) string {
		return fmt.Sprintf("timediff(convert_tz('%[1]s 12:00:00', '+00:00', @@global.time_zone), '%[1]s 12:00:00')", day)
	}) + ")"
	names = append(names[:len(names)-1], "the isolation level", "time_zone")
	values, dest := make([]sql.NullString, len(names)), make([]any, len(names))
	for i := range dest {
		dest[i] = &values[i]
	}
	settings := map[string]string{}
	err := db.QueryRowContext(ctx, query).Scan(dest...)
	for i, name := range names {
		settings[name] = values[i].String
	}
	return settings, err
}
