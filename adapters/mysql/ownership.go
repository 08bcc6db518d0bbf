package mysql

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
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

// CheckToken fails with [ownership.ErrStaleToken] if a later owner of the slot has
// called it. Otherwise every other check of the slot waits until tx ends. Call it
// first in each transaction that writes, and in Open before reading the slot's state.
func CheckToken(ctx context.Context, tx *sql.Tx, group string, g ownership.Grant) error {
	return sqlstore.CheckToken(group, g, func(slot, token int64) (highest int64, err error) {
		_, err = tx.ExecContext(ctx, `INSERT INTO sharding_tokens (grp, slot, token) VALUES (?, ?, ?)
			ON DUPLICATE KEY UPDATE token = GREATEST(token, ?)`, group, slot, token, token)
		if mydb.HasNumber(err, mydb.UnknownTable) {
			err = fmt.Errorf("call SetupTokens: %w", err)
		}
		if err != nil {
			return 0, err
		}
		// Without the lock, this would read the transaction's snapshot.
		err = tx.QueryRowContext(ctx, `SELECT token FROM sharding_tokens WHERE grp = ? AND slot = ? FOR UPDATE`, group, slot).Scan(&highest)
		return highest, err
	})
}
