package guard

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/hashing"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/internal/sqlview"
	"github.com/sharding/sharding/shardsql"
)

// beginAll starts a change to all of the node's rows, if those are just the rows of the slots. No move starts until it ends.
func (s *Session) beginAll(ctx context.Context, a sqldriver.Admission) error {
	s.call = call{changesAll: true, distrusted: true}
	if err := s.Use(ctx, mydb.AllViews); err != nil {
		return err
	}
	mode, err := s.snapshot(ctx, a, -1, changing)
	if err == nil && mode == sqlview.ShowAll {
		return nil
	}
	if s.Open {
		_ = s.End(ctx, Rollback) // or the connection is closed
	}
	switch {
	case err != nil:
		return mydb.Wrap(err)
	case s.Node.confined:
		return sqldriver.ErrByKeys
	}
	return fmt.Errorf("%w: keys are moving, and only a node whose calls are confined can change one key's rows at a time; "+
		"try again when the move has ended", sqlschema.ErrSchema)
}

// checkAll refuses a statement for many keys whose writes the server would not check.
func (s *Session) checkAll(summary sqltext.Summary) error {
	is := func(words ...string) bool { return slices.Contains(words, strings.ToUpper(summary.Word)) }
	switch {
	case s.call.scan && s.call.hiding && is("INSERT", "REPLACE", "UPDATE", "DELETE"): // its transaction may not be read-only
		return fmt.Errorf("%w: a read across shards cannot write; use ExecAll", shardsql.ErrConfined)
	case !s.call.changesAll || !s.Node.confined:
	case summary.Effect == sqltext.Unknown: // it could commit, and so let a move start
		return sqldriver.ErrByKeys
	}
	return nil
}

// Keys does the work of [sqldriver.Tx]'s method.
func (s *Session) Keys(ctx context.Context, yield func(key string)) error {
	tags := s.call.tagged && slices.ContainsFunc(s.Node.tables, func(t table) bool { return t.hashTags })
	untagged := slices.ContainsFunc(s.Node.tables, func(t table) bool { return !t.hashTags })
	seen := map[string]string{} // the key that stands for each tag
	for _, t := range s.Node.tables {
		for keys, err := range t.Pages(func(query string) ([]string, error) { return s.List(ctx, query) }) {
			if mydb.HasNumber(err, mydb.TableDenied) {
				break // nor can the statement use it
			} else if err != nil {
				return mydb.Wrap(err)
			}
			for _, key := range keys {
				tag := key
				if tags {
					tag = hashing.Tag(key)
				}
				if first, found := seen[tag]; !found {
					seen[tag] = key
					yield(key)
				} else if first != key && untagged {
					return fmt.Errorf("%w: keys %q and %q share their rows in some tables and not in others, so a statement cannot be run once for each; "+
						"try again when no keys are moving", sqlschema.ErrSchema, first, key)
				}
			}
		}
	}
	return nil
}
