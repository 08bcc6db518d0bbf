package guard

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/sqlclaim"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/internal/sqlschema"
)

// A server cannot say with a result that a trigger has noted a value, and asking would cost every
// statement a round trip. So a trigger refuses such a value until the client has said that it will ask.

// Notes are the values that a transaction has written to indexes that are unique across nodes.
type Notes struct {
	taking   bool // the triggers have been told to note them
	again    bool // a row that was deleted may have come back, after a rival saw that it had gone
	undoable bool // a savepoint precedes the last statement, and all the values are its own
	values   []sqldriver.Value
}

// InsertsClaimed reports whether a query inserts into a table that has such an index.
func (n *Node) InsertsClaimed(query string) bool {
	if !n.hasClaimed || !n.stage.Checks() {
		return false
	}
	t := n.table(sqltext.Inserted(query))
	return t != nil && len(t.claimed) > 0 && CanClaim(sqltext.Summarize(query))
}

// CanClaim reports whether a query leaves its transaction open, so that its values can be claimed before they are committed.
func CanClaim(summary sqltext.Summary) bool {
	return summary.Effect <= sqltext.Rows || summary.Single && strings.EqualFold(summary.Word, "CALL")
}

// atomic reports whether a query that fails has changed nothing.
func atomic(summary sqltext.Summary) bool { return summary.Single && summary.Effect <= sqltext.Rows }

// SendNoting is [Send] for a caller that will claim what the query writes.
func SendNoting[R any](ctx context.Context, s *Session, notes *Notes, query string, send func(query string) (R, error)) (result R, err error) {
	if !s.Node.hasClaimed || s.call.key == "" {
		return Send(ctx, s, query, send)
	}
	summary := sqltext.Summarize(query)
	notes.undoable, notes.again = false, notes.again || strings.EqualFold(summary.Word, "ROLLBACK")
	if !CanClaim(summary) || atomic(summary) && !s.Node.InsertsClaimed(query) {
		if result, err = Send(ctx, s, query, send); err == nil || !atomic(summary) || mydb.SQLState(err) != mydb.Unclaimed {
			return result, err
		}
	}
	if !notes.taking {
		if err := s.Run(ctx, "SET @sharding_values = X'', @sharding_values_before = X''"); err != nil {
			return result, err
		}
		notes.taking = true
	}
	// Undoing it could bring back an earlier value, which a rival has taken meanwhile.
	if atomic(summary) && len(notes.values) == 0 {
		if err := s.Run(ctx, "SAVEPOINT sharding_noting"); err != nil {
			return result, err
		}
		notes.undoable = true
	}
	return Send(ctx, s, query, send)
}

func (n *Notes) read(ctx context.Context, s *Session) (lines string, err error) {
	if !n.taking {
		return "", nil
	}
	n.taking = false
	if lines, err = text(ctx, s.Conn, "SELECT concat(@sharding_values_before, @sharding_values) LIMIT 1"); err != nil {
		return "", err
	}
	return lines, s.Run(ctx, "SET @sharding_values = NULL, @sharding_values_before = NULL")
}

// Discard follows a query that failed. It reports false if that may have left values which will not be claimed.
func (n *Notes) Discard(ctx context.Context, s *Session, query string) bool {
	lines, err := n.read(ctx, s)
	return err == nil && (lines == "" || atomic(sqltext.Summarize(query)))
}

// Written does the work of [sqldriver.Tx]'s method.
func (n *Notes) Written(ctx context.Context, s *Session) ([]sqldriver.Value, error) {
	lines, err := n.read(ctx, s)
	if err != nil {
		return nil, err
	}
	known := len(n.values)
	for line := range strings.Lines(lines) {
		fields := strings.Split(strings.TrimSpace(line), ",")
		if len(fields) != 5 {
			return nil, fmt.Errorf("%w: a trigger's note of a unique value cannot be read", sqlschema.ErrSchema)
		}
		n.values = append(n.values, sqldriver.Value{
			Claim:     sqlclaim.Claim{Index: "#" + fields[0], Digest: fields[1], Key: unhex(fields[2]), Witness: unhex(fields[3])},
			Duplicate: s.Node.duplicate(fields[0], unhex(fields[4])),
		})
	}
	if n.again {
		n.again, known = false, 0
	}
	return slices.Clone(n.values[known:]), nil
}

// Undo takes back the last statement, as the server does one that meets a duplicate, and reports whether it could.
func (n *Notes) Undo(ctx context.Context, s *Session) bool {
	if !n.undoable || s.Run(ctx, "ROLLBACK TO sharding_noting") != nil {
		return false
	}
	n.undoable, n.values = false, nil
	return true
}

// duplicate returns the server's own error for a value that is taken.
func (n *Node) duplicate(id, value string) error {
	name := id
	if index := n.claimedBy(id); index != nil {
		if name = index.Index; !n.MariaDB {
			name = index.table.name + "." + name
		}
	}
	return &mysql.MySQLError{Number: mydb.DuplicateEntry, SQLState: [5]byte([]byte("23000")), Message: fmt.Sprintf("Duplicate entry '%s' for key '%s'", value, name)}
}
