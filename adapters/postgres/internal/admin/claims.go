package admin

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlclaim"
)

// This file implements [sqladmin.ClaimKeeper].

// Values reads through a pool of its own, since yield may need the store's only connection.
func (db database) Values(ctx context.Context, yield func([]sqlclaim.Claim) error) error {
	pool, err := db.ownPool(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	return pgdb.Wrap(pgx.BeginTxFunc(ctx, pool, pgdb.Reading, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, `SELECT format('SELECT %1$L, %2$s, %3$s, '''', 0 FROM %4$s WHERE %5$s AND %3$s IS NOT NULL', name, digest, key, relation, condition)
			FROM sharding.claimed(NULL) WHERE adopted`)
		queries, err := pgx.CollectRows(rows, pgx.RowTo[string])
		for i := 0; err == nil && i < len(queries); i++ {
			err = inPages(ctx, tx, queries[i], yield)
		}
		return err
	}))
}

func inPages(ctx context.Context, tx pgx.Tx, query string, yield func([]sqlclaim.Claim) error) error {
	const size = 2000
	_, err := tx.Exec(ctx, `CLOSE ALL; DECLARE claims NO SCROLL CURSOR FOR `+query)
	for err == nil {
		var page []sqlclaim.Claim
		rows, _ := tx.Query(ctx, fmt.Sprint(`FETCH `, size, ` FROM claims`), pgx.QueryExecModeExec)
		if page, err = pgx.CollectRows(rows, pgx.RowToStructByPos[sqlclaim.Claim]); len(page) == 0 {
			break
		}
		err = yield(page)
	}
	return err
}

func (db database) Take(ctx context.Context, claims []sqlclaim.Claim) (others []sqlclaim.Claim, err error) {
	err = db.Transact(ctx, pgdb.Writing, func(tx pgx.Tx) error {
		return tx.SendBatch(ctx, &pgx.Batch{QueuedQueries: []*pgx.QueuedQuery{guard.Take(claims, &others)}}).Close()
	})
	return others, err
}

func (db database) Holds(ctx context.Context, claim sqlclaim.Claim) (holding sqlclaim.Holding, err error) {
	err = db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, guard.HoldsSQL, guard.HoldsArguments(claim)...).Scan(&holding)
	})
	return holding, err
}

func (db database) Stored(ctx context.Context, claims []sqlclaim.Claim) ([]sqlclaim.Claim, error) {
	names, digests := make([]string, len(claims)), make([]string, len(claims))
	for i, c := range claims {
		names[i], digests[i] = c.Index, c.Digest
	}
	return db.claimsWhere(ctx, `(name, digest) IN (SELECT * FROM unnest($1::text[], $2::text[]))`, names, digests)
}

func (db database) ClaimsOf(ctx context.Context, key string) ([]sqlclaim.Claim, error) {
	return db.claimsWhere(ctx, `key = $1 AND name <> ''`, key)
}

func (db database) claimsWhere(ctx context.Context, condition string, args ...any) (claims []sqlclaim.Claim, err error) {
	err = db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, `SELECT name, digest, key, witness, version FROM sharding.claims WHERE `+condition, args...)
		claims, err = pgx.CollectRows(rows, pgx.RowToStructByPos[sqlclaim.Claim])
		return err
	})
	return claims, err
}

func (db database) Release(ctx context.Context, c sqlclaim.Claim) error {
	return db.write(ctx, `DELETE FROM sharding.claims WHERE (name, digest, version) = ($1, $2, $3)`, c.Index, c.Digest, c.Version)
}

func (db database) MarkClaimed(ctx context.Context) error {
	return db.write(ctx, `INSERT INTO sharding.claims SELECT '', name, condition || digest, '', 0 FROM sharding.claimed(NULL) WHERE adopted
		ON CONFLICT (name, digest) DO UPDATE SET key = excluded.key`)
}

// forgetClaimedSQL takes MarkClaimed back for the indexes whose new values are no longer claimed.
const forgetClaimedSQL = `DELETE FROM sharding.claims WHERE name = '' AND digest NOT IN (SELECT name FROM sharding.claimed(NULL) WHERE adopted)`

func (db database) write(ctx context.Context, sql string, args ...any) error {
	return db.Transact(ctx, pgdb.Writing, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql, args...)
		return err
	})
}
