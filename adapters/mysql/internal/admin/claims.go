package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/guard"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlclaim"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
)

// This file implements [sqladmin.ClaimKeeper].

func (db database) Values(ctx context.Context, yield func([]sqlclaim.Claim) error) error {
	return db.Session(ctx, 0, func(c *mydb.Session) error {
		found, err := catalog.Read(c)
		if err == nil {
			err = c.Patient()
		}
		if err != nil {
			return err
		}
		for _, t := range found.Tables {
			for _, index := range t.Claiming() {
				if err := yieldValues(c, t, index, yield); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func yieldValues(c *mydb.Session, t *catalog.Table, index catalog.Claimed, yield func([]sqlclaim.Claim) error) error {
	var page []sqlclaim.Claim
	claim := sqlclaim.Claim{Index: index.Label(t.Name)}
	err := c.Stream(t.Values(index), []any{&claim.Digest, &claim.Key, &claim.Witness}, func() error {
		if page = append(page, claim); len(page) < mydb.PageSize {
			return nil
		}
		full := page
		page = nil
		return yield(full)
	})
	if err != nil || len(page) == 0 {
		return err
	}
	return yield(page)
}

// unfenced is the admission of work during which nothing moves.
var unfenced = sqldriver.Admission{Call: migrate.Call{Slot: -1}, Escorted: true}

func (db database) asCall(ctx context.Context, fn func(*guard.Session) error) error {
	return db.Session(ctx, 0, func(c *mydb.Session) (err error) {
		s := &guard.Session{Conn: guard.Pooled{Conn: c.Conn}}
		if s.Node, err = guard.ReadNode(ctx, s.Conn); err != nil {
			return err
		}
		err = c.RetryLocks(time.Millisecond, func() error { return fn(s) })
		if s.Open {
			mydb.Release(c.Conn, false)
		}
		return err
	})
}

func (db database) Take(ctx context.Context, claims []sqlclaim.Claim) (others []sqlclaim.Claim, err error) {
	err = db.asCall(ctx, func(s *guard.Session) (err error) {
		others, err = s.Take(ctx, unfenced, claims)
		return err
	})
	return others, err
}

func (db database) Holds(ctx context.Context, claim sqlclaim.Claim) (holding sqlclaim.Holding, err error) {
	err = db.asCall(ctx, func(s *guard.Session) (err error) {
		holding, err = s.Holds(ctx, unfenced, claim)
		return err
	})
	return holding, err
}

func (db database) Stored(ctx context.Context, claims []sqlclaim.Claim) (stored []sqlclaim.Claim, _ error) {
	byIndex := map[string][]string{}
	for _, c := range claims {
		byIndex[c.Index] = append(byIndex[c.Index], c.Digest)
	}
	for label, digests := range byIndex {
		found, err := db.claimsWhere(ctx, fmt.Sprintf("index_id = X'%x' AND digest IN (%s)", catalog.IDOf(label), mydb.JoinEach(digests, ",", mydb.HexLiteral)))
		if err != nil {
			return nil, err
		}
		for _, c := range found {
			c.Index = label
			stored = append(stored, c)
		}
	}
	return stored, nil
}

// ClaimsOf deletes those of indexes that are no longer claimed, of which no node could say whether they are held.
func (db database) ClaimsOf(ctx context.Context, key string) ([]sqlclaim.Claim, error) {
	found, err := catalog.ReadDB(ctx, db.DB)
	if err != nil {
		return nil, err
	}
	claims, err := db.claimsWhere(ctx, "index_id <> '' AND row_key = "+mydb.HexLiteral(key))
	current := found.ClaimIDs()
	claims = slices.DeleteFunc(claims, func(c sqlclaim.Claim) bool {
		obsolete := !slices.Contains(current, c.Index)
		if obsolete && err == nil {
			err = db.Release(ctx, c)
		}
		return obsolete
	})
	return claims, err
}

func (db database) claimsWhere(ctx context.Context, condition string) (claims []sqlclaim.Claim, err error) {
	err = db.Session(ctx, 0, func(c *mydb.Session) error {
		var claim sqlclaim.Claim
		return c.Each("SELECT index_id, digest, row_key, version FROM sharding_claims WHERE "+condition,
			[]any{&claim.Index, &claim.Digest, &claim.Key, &claim.Version}, func() { claims = append(claims, claim) })
	})
	return claims, err
}

func (db database) Release(ctx context.Context, claim sqlclaim.Claim) error {
	return db.Session(ctx, migrate.ExclusiveWork, func(c *mydb.Session) error {
		return c.Alter(fmt.Sprintf("DELETE FROM sharding_claims WHERE index_id = X'%x' AND digest = X'%x' AND version = %d", catalog.IDOf(claim.Index), claim.Digest, claim.Version))
	})
}

func (db database) MarkClaimed(ctx context.Context) error {
	return db.Session(ctx, migrate.ExclusiveWork, func(c *mydb.Session) error {
		found, err := catalog.Read(c)
		if err != nil || len(found.ClaimIDs()) == 0 {
			return err
		}
		return c.Alter("INSERT IGNORE INTO sharding_claims VALUES " + mydb.JoinEach(found.ClaimIDs(), ",", func(id string) string { return fmt.Sprintf("('', X'%x', '', 0)", id) }))
	})
}
