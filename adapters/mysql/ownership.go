package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/ownership"
	"github.com/sharding/sharding/ownership/sqlstore"
)

// OpenOwnership returns the store of a group in the table sharding_ownership of a
// database. It connects at first use, and the first write creates the table.
// Close it when done.
func OpenOwnership(dsn, group string) (*sqlstore.Store, error) {
	db, err := openPrimary(dsn)
	if err != nil {
		return nil, fmt.Errorf("mysql: %w config: %w", ownership.ErrInvalid, err)
	}
	return sqlstore.New(db, ownershipSQL, group)
}

// The tables are in users' databases, so their definitions are frozen.
var ownershipSQL = sqlstore.Dialect{
	Create: `CREATE TABLE IF NOT EXISTS sharding_ownership (
		grp     varbinary(255) NOT NULL,
		name    varbinary(64) NOT NULL,
		version bigint NOT NULL,
		data    mediumblob NOT NULL,
		PRIMARY KEY (grp, name)
	) ENGINE = InnoDB`,
	Get:    `SELECT version, IF(version = ?, NULL, data) FROM sharding_ownership WHERE grp = ? AND name = ?`,
	List:   `SELECT name, version, data FROM sharding_ownership WHERE grp = ? AND name LIKE ?`,
	Insert: `INSERT INTO sharding_ownership (version, data, grp, name) VALUES (?, ?, ?, ?)`,
	Update: `UPDATE sharding_ownership SET version = ?, data = ? WHERE grp = ? AND name = ? AND version = ?`,
	Delete: `DELETE FROM sharding_ownership WHERE grp = ? AND name = ? AND version = ?`,

	Missing:  func(err error) bool { return mydb.HasNumber(err, mydb.UnknownTable) },
	Conflict: func(err error) bool { return mydb.HasNumber(err, mydb.DuplicateEntry, mydb.Deadlock) },
}

// SetupTokens creates the table that [CheckToken] needs, in the database that
// holds your data. exec is a *sql.DB's ExecContext. It is safe to repeat.
func SetupTokens(ctx context.Context, exec func(context.Context, string, ...any) (sql.Result, error)) error {
	_, err := exec(ctx, `CREATE TABLE IF NOT EXISTS sharding_tokens (
		grp   varbinary(255) NOT NULL,
		slot  integer NOT NULL,
		token bigint NOT NULL,
		PRIMARY KEY (grp, slot)
	) ENGINE = InnoDB`)
	return mydb.Wrap(err)
}

func raiseToken(table string) string {
	return `INSERT INTO ` + table + ` (grp, slot, token) VALUES (?, ?, ?) ON DUPLICATE KEY UPDATE token = GREATEST(token, ?)`
}

// tokenTable names the table in full, since a guarded call's own database has only views.
func tokenTable(ctx context.Context, tx *sql.Tx) (string, error) {
	var current string
	if err := tx.QueryRowContext(ctx, `SELECT database()`).Scan(&current); err != nil {
		return "", err
	}
	sibling := mydb.KeyViews
	if strings.HasSuffix(current, mydb.GlobalViews.Of("")) {
		sibling = mydb.GlobalViews
	}
	node := strings.TrimSuffix(current, sibling.Of(""))
	if node == current || !mydb.MayBeShortened(node) {
		return mydb.Quote(node) + ".sharding_tokens", nil
	}
	rows, err := tx.QueryContext(ctx, `SHOW DATABASES`)
	if err != nil {
		return "", err
	}
	for name := ""; rows.Next() && rows.Scan(&name) == nil; {
		if sibling.Of(name) == current {
			node = name
		}
	}
	return mydb.Quote(node) + ".sharding_tokens", errors.Join(rows.Err(), rows.Close())
}

// CheckToken fails with [ownership.ErrStaleToken] if a later owner of the slot has
// called it. Otherwise every other check of the slot waits until tx ends. Call it
// first in each transaction that writes, and in Open before reading the slot's state.
func CheckToken(ctx context.Context, tx *sql.Tx, group string, g ownership.Grant) error {
	return sqlstore.CheckToken(group, g, func(slot, token int64) (highest int64, err error) {
		table, err := tokenTable(ctx, tx)
		if err != nil {
			return 0, err
		}
		_, err = tx.ExecContext(ctx, raiseToken(table), group, slot, token, token)
		if mydb.HasNumber(err, mydb.UnknownTable) {
			err = fmt.Errorf("call SetupTokens: %w", err)
		}
		if err != nil {
			return 0, err
		}
		// Without the lock, this would read the transaction's snapshot.
		err = tx.QueryRowContext(ctx, `SELECT token FROM `+table+` WHERE grp = ? AND slot = ? FOR UPDATE`, group, slot).Scan(&highest)
		return highest, err
	})
}

// Tokens implements [migrate.TokenKeeper].
func (s *Store) Tokens(ctx context.Context) (map[migrate.OwnedSlot]int64, error) {
	rows, err := s.db.Pool.QueryContext(ctx, `SELECT grp, slot, token FROM sharding_tokens`)
	if mydb.HasNumber(err, mydb.UnknownTable) {
		return nil, nil
	} else if err != nil {
		return nil, mydb.Wrap(err)
	}
	defer func() { _ = rows.Close() }()
	tokens := map[migrate.OwnedSlot]int64{}
	for rows.Next() {
		var of migrate.OwnedSlot
		var token int64
		if err := rows.Scan(&of.Group, &of.Slot, &token); err != nil {
			return nil, err
		}
		tokens[of] = token
	}
	return tokens, mydb.Wrap(rows.Err())
}

// RaiseTokens implements [migrate.TokenKeeper].
func (s *Store) RaiseTokens(ctx context.Context, tokens map[migrate.OwnedSlot]int64) error {
	if err := SetupTokens(ctx, s.db.Pool.ExecContext); err != nil {
		return err
	}
	for of, token := range tokens { // a transaction each, which cannot deadlock with an owner's
		if _, err := s.db.Pool.ExecContext(ctx, raiseToken("sharding_tokens"), of.Group, of.Slot, token, token); err != nil {
			return mydb.Wrap(err)
		}
	}
	return nil
}
