// Package mydb is one MySQL or MariaDB database as the rest of the adapter reaches it:
// its settings and format, sessions, waiting for locks, quoting and errors.
package mydb

import (
	"cmp"
	"context"
	"database/sql"
	"sync/atomic"

	"github.com/sharding/sharding/internal/sqlschema"
)

// A DB is a pool whose server is checked before its first use.
type DB struct {
	Pool                *sql.DB
	Standbys            []*sql.DB
	SkipDurabilityCheck bool

	server  atomic.Pointer[Server]
	checked atomic.Bool
}

// Check examines the server and the database, until they have passed once.
func (db *DB) Check(ctx context.Context) error {
	if db.checked.Load() {
		return nil
	}
	if _, err := db.Identify(ctx); err != nil {
		return err
	}
	problems, err := db.SettingProblems(ctx)
	if err = cmp.Or(err, sqlschema.Refusal(problems)); err == nil {
		_, err = ReadNode(ctx, db.Pool)
	}
	db.checked.Store(err == nil)
	return Wrap(err)
}

// Close closes the pool and those of the standbys.
func (db *DB) Close() {
	for _, pool := range append([]*sql.DB{db.Pool}, db.Standbys...) {
		_ = pool.Close() // it fails only to say goodbye
	}
}
