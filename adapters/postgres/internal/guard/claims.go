package guard

import (
	"encoding/json"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/internal/sqlclaim"
)

// Take returns the statement that takes claims, and sets others to those that it could not.
func Take(claims []sqlclaim.Claim, others *[]sqlclaim.Claim) *pgx.QueuedQuery {
	wanted, _ := json.Marshal(claims) // they are texts and numbers
	q := &pgx.QueuedQuery{SQL: `SELECT sharding.take($1::text::json)`, Arguments: []any{string(wanted)}}
	q.QueryRow(func(row pgx.Row) error { return row.Scan(others) })
	return q
}

// HoldsSQL selects a [sqlclaim.Holding]. Its arguments are those of [HoldsArguments].
const HoldsSQL = `SELECT sharding.holds($1, $2, $3, $4)`

// HoldsArguments returns the arguments of [HoldsSQL].
func HoldsArguments(c sqlclaim.Claim) []any { return []any{c.Index, c.Digest, c.Key, c.Witness} }
