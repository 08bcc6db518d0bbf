// Package sqlstore is an [ownership.Store] in a SQL table, for adapters to build
// on. Applications call an adapter's OpenOwnership.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"unicode/utf8"

	"github.com/sharding/sharding/internal/sqltable"
	"github.com/sharding/sharding/ownership"
)

// A Dialect is one database's statements for a table of group, name, version and
// data, keyed by the first two. Each is run by itself, with the arguments listed.
type Dialect struct {
	Create string // no arguments; safe to repeat, also at once
	Get    string // known version, group, name; selects the version, and the data or null if that is known
	List   string // group, a pattern for LIKE; selects name, version and data
	Insert string // version, data, group, name; changes no row, or conflicts, if there is one
	Update string // version, data, group, name, old version
	Delete string // group, name, old version

	Missing  func(error) bool // the table does not exist
	Conflict func(error) bool // a statement lost to a rival, and changed nothing
}

// Store is the records of one group. Its first write creates the table.
type Store struct {
	db      *sql.DB
	dialect Dialect
	group   string
}

var _ ownership.Store = (*Store)(nil)

// connections is enough for a heartbeat, a look at the table and a handoff at once.
const connections = 4

// New makes no call to the database. The store takes db over, even if New fails:
// a heartbeat must not queue behind the application's statements.
func New(db *sql.DB, dialect Dialect, group string) (*Store, error) {
	if db == nil {
		return nil, fmt.Errorf("%w config: the database is nil", ownership.ErrInvalid)
	}
	if err := checkGroup(group); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return &Store{db: db, dialect: dialect, group: group}, nil
}

// Close closes the store's connections. Leave the group first.
func (s *Store) Close() error { return s.db.Close() }

func (s *Store) wrap(err error) error { return fmt.Errorf("ownership: group %q: %w", s.group, err) }

func checkGroup(group string) error {
	if group == "" || len(group) > 255 || !utf8.ValidString(group) || strings.ContainsRune(group, 0) {
		return fmt.Errorf("%w group %.40q: it must be 1 to 255 bytes of UTF-8, without NUL", ownership.ErrInvalid, group)
	}
	return nil
}

// Get implements [ownership.Store].
func (s *Store) Get(ctx context.Context, name string, known uint64) (ownership.Record, error) {
	record := ownership.Record{Name: name}
	err := s.db.QueryRowContext(ctx, s.dialect.Get, int64(known), s.group, name).Scan(&record.Version, &record.Data)
	if err != nil && !errors.Is(err, sql.ErrNoRows) && !s.dialect.Missing(err) {
		return ownership.Record{}, s.wrap(err)
	}
	return record, nil
}

// List implements [ownership.Store].
func (s *Store) List(ctx context.Context, prefix string) ([]ownership.Record, error) {
	rows, err := s.db.QueryContext(ctx, s.dialect.List, s.group, prefix+"%") // a name has no wildcard
	if err != nil && s.dialect.Missing(err) {
		return nil, nil
	} else if err != nil {
		return nil, s.wrap(err)
	}
	defer func() { _ = rows.Close() }()
	var records []ownership.Record
	for rows.Next() {
		var record ownership.Record
		if err := rows.Scan(&record.Name, &record.Version, &record.Data); err != nil {
			return nil, s.wrap(err)
		}
		records = append(records, record)
	}
	if err := rows.Err(); err != nil {
		return nil, s.wrap(err)
	}
	return records, nil
}

// Swap implements [ownership.Store]. Versions are random, so that none comes
// back after a deletion or a restore.
func (s *Store) Swap(ctx context.Context, name string, version uint64, data []byte) (uint64, error) {
	next := 1 + rand.Int64N(math.MaxInt64)
	statement, args := s.dialect.Insert, []any{next, append([]byte{}, data...), s.group, name} // nil would be NULL
	if version != 0 {
		statement, args = s.dialect.Update, append(args, int64(version))
	}
	if err := s.change(ctx, name, statement, args...); err != nil {
		return 0, err
	}
	return uint64(next), nil
}

// Delete implements [ownership.Store].
func (s *Store) Delete(ctx context.Context, name string, version uint64) error {
	return s.change(ctx, name, s.dialect.Delete, s.group, name, int64(version))
}

func (s *Store) change(ctx context.Context, name, statement string, args ...any) error {
	table := sqltable.Table{Create: s.dialect.Create, Missing: s.dialect.Missing, Conflict: s.dialect.Conflict}
	switch won, err := table.Write(ctx, s.db, statement, args...); {
	case err != nil:
		return s.wrap(err)
	case !won:
		return fmt.Errorf("%w: record %q of group %q", ownership.ErrConflict, name, s.group)
	}
	return nil
}

// CheckToken is the common part of an adapter's check. raise stores the grant's
// token unless a higher one is stored, and returns the one that then is.
func CheckToken(group string, g ownership.Grant, raise func(slot, token int64) (highest int64, err error)) error {
	if err := checkGroup(group); err != nil {
		return err
	}
	if g.Slot < 0 || g.Token == 0 || g.Token > math.MaxInt64 {
		return fmt.Errorf("%w grant: slot %d, token %d", ownership.ErrInvalid, g.Slot, g.Token)
	}
	highest, err := raise(int64(g.Slot), int64(g.Token))
	if err != nil {
		return fmt.Errorf("ownership: checking the token of slot %d: %w", g.Slot, err)
	}
	if highest != int64(g.Token) {
		return fmt.Errorf("%w: slot %d of group %q has seen %d, and this is %d", ownership.ErrStaleToken, g.Slot, group, highest, g.Token)
	}
	return nil
}
