package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/lex"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
)

// A piece is a part of a dump.
type piece struct {
	sql     string
	foreign bool // it makes one object, which is a schema, an extension or none of our roles'
}

// pieces cuts a dump where the comments that pg_dump writes above each object show a change of owner.
func pieces(dump string, ours []string) (list []piece) {
	start, foreign := 0, false
	for at, comment := range lex.Comments(dump) {
		i := strings.LastIndex(comment, "; Owner: ")
		if !strings.HasPrefix(comment, "-- Name: ") || i < 0 {
			continue
		}
		owner, _, _ := strings.Cut(comment[i+len("; Owner: "):], "; Tablespace: ")
		if next := !slices.Contains(ours, owner) || strings.Contains(comment, "; Type: SCHEMA; "); next || foreign {
			list, start, foreign = append(list, piece{dump[start:at], foreign}), at, next
		}
	}
	return append(list, piece{dump[start:], foreign})
}

// replay runs a dump. It passes over what an administrator has put there, if that cannot be
// made or is there already. Whatever of it matters is compared afterwards.
func replay(ctx context.Context, tx pgx.Tx, dump string) error {
	var ours []string
	if err := tx.QueryRow(ctx, `SELECT array_agg(rolname::text) FROM pg_roles WHERE pg_has_role(oid, 'MEMBER')`).Scan(&ours); err != nil {
		return err
	}
	var skipped error
	for _, p := range pieces(dump, ours) {
		if !p.foreign {
			if _, err := tx.Exec(ctx, p.sql); err != nil && skipped != nil {
				return fmt.Errorf("%w, after passing over an administrator's object: %w", pgdb.Explain(err), skipped)
			} else if err != nil {
				return pgdb.Explain(err)
			}
			continue
		}
		const duplicateSchema = "42P06"
		switch err := pgx.BeginFunc(ctx, tx, pgdb.Statement(ctx, p.sql)); {
		case err != nil && pgdb.SQLState(err) == "":
			return err
		case err != nil && strings.Contains(p.sql, "CREATE ") && pgdb.SQLState(err) != duplicateSchema:
			skipped = err
		}
	}
	// The dump sets the session's search path, which a pooler would pass on.
	_, err := tx.Exec(ctx, `RESET ALL`+pgdb.Settings+pgdb.MayIdle)
	return err
}
