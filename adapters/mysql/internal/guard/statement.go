package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// Summarize refuses DDL. The server would commit the transaction before it found anything wrong with that.
func Summarize(query string) (sqltext.Summary, error) {
	summary := sqltext.Summarize(query)
	if summary.Effect == sqltext.Defines {
		return summary, fmt.Errorf("%w: %s would reach only one node, and every key there; run it as a migration, with Migrate or shardctl exec",
			shardsql.ErrConfined, strings.ToUpper(summary.Word))
	}
	return summary, nil
}

// Vet returns a query as this node must get it. It refuses one whose tables cannot spell the call's key. So do
// their views, but the server does not consult those once it knows that there is no row, which depends on the node.
func (s *Session) Vet(query string) (string, error) {
	if query = s.Node.Localize(query); !s.call.foreign {
		return query, nil
	}
	for _, name := range sqltext.Tables(query) {
		if t := s.Node.table(name); t != nil && !t.Form.Takes(s.call.key) && !t.Form.Takes(s.call.tag) {
			return "", sqlschema.Misspelt("for table %s, %q must be %s", t.From, s.call.key, t.Form.Rule())
		}
	}
	return query, nil
}

// Send sends a query in the open transaction.
func Send[R any](ctx context.Context, s *Session, query string, send func(query string) (R, error)) (result R, err error) {
	summary, err := Summarize(query)
	if err == nil {
		query, err = s.Vet(query)
	}
	if err == nil && s.call.keyless {
		err = s.Node.CheckKeyless(query)
	} else if err == nil {
		err = s.checkAll(summary)
	}
	if err == nil && summary.Effect == sqltext.Unknown && !s.call.distrusted {
		err = s.Run(ctx, "CALL "+s.Node.prefix+"sharding_distrust()")
		s.call.distrusted = err == nil
	}
	if err != nil {
		return result, err
	}
	if result, err = send(query); err == nil {
		return result, nil
	}
	return Mend(ctx, s, query, err, send)
}

// Mend sends a query again if it failed only because its tables are views or its plan was stale, and otherwise explains the failure.
func Mend[R any](ctx context.Context, s *Session, query string, failure error, send func(query string) (R, error)) (result R, err error) {
	// The server finds these faults before it runs a statement, but a procedure may have run others.
	summary := sqltext.Summarize(query)
	if !summary.Single || summary.Effect > sqltext.Rows {
		return result, s.Explain(ctx, failure)
	}
	err = failure
	for i := 0; i < 5 && mydb.HasNumber(err, mydb.NeedsReprepare); i++ { // the server gives up after a few changes of definition
		result, err = send(query)
	}
	if s.using != "" && mydb.HasNumber(err, mydb.UnknownIndex, mydb.NotPartitioned, mydb.UnknownTable, unknownSequence) {
		uses := slices.DeleteFunc(sqltext.DirectUses(query), func(use sqltext.Use) bool { return !use.Sequence && s.needsView(use.Name(), summary.Effect) })
		if len(uses) > 0 {
			result, err = send(sqltext.Qualify(query, s.Node.prefix, uses))
		}
	}
	return result, s.Explain(ctx, err)
}

// needsView reports whether the table itself would let a statement do what its view, or the lack of one, does not.
func (s *Session) needsView(name string, effect sqltext.Effect) bool {
	switch t := s.Node.table(name); {
	case t != nil:
		return s.using == mydb.GlobalViews || !t.unconfined || s.call.hiding
	case hasName(s.Node.globals, name):
		return s.using != mydb.GlobalViews
	case hasName(s.Node.references, name):
		return effect != sqltext.Reads && s.Node.stage != mydb.Adopted // no trigger would refuse a write
	}
	return s.using == mydb.GlobalViews || !hasName(s.Node.declared, name)
}

const unknownSequence = 4091 // MariaDB's

// Explain gives a statement's error its sentinel. That is never ErrFenced: a
// trigger refuses after earlier statements have had their effects on the application.
func (s *Session) Explain(ctx context.Context, err error) error {
	if err == nil || sqlschema.Classified(err) || errors.Is(err, shardsql.ErrConfined) || errors.Is(err, shardsql.ErrNoKey) || migrate.RemedyOf(err) != "" {
		return err
	}
	failure, state := mydb.ServerError(err), mydb.SQLState(err)
	var missing string // from the database of views
	if failure.Number == mydb.UnknownTable {
		missing = s.viewIn(failure.Message)
	}
	switch {
	case state == mydb.WrongSlot, failure.Number == mydb.CheckOptionFailed && s.Node.table(s.viewIn(failure.Message)) != nil:
		return fmt.Errorf("%w: with key %q: %w", migrate.ErrWrongSlot, s.call.key, err)
	case state == mydb.Misspelt:
		return fmt.Errorf("%w: %w", sqlschema.Misspelt("a table that the call uses would take its key %q for another", s.call.key), err)
	case state == mydb.NoKey, s.using == mydb.GlobalViews && s.Node.table(missing) != nil:
		return fmt.Errorf("%w: %w", shardsql.ErrNoKey, err)
	case state == mydb.KeyedGlobal, s.using != mydb.GlobalViews && hasName(s.Node.globals, missing):
		return fmt.Errorf("%w: a global table may be on another node, so only a statement with no key can use it: %w", shardsql.ErrConfined, err)
	case state == mydb.ByKeys, state == mydb.Unclaimed && s.call.changesAll:
		return sqldriver.ErrByKeys
	case state == mydb.Unclaimed:
		return fmt.Errorf("%w: only OpenDB can claim such a value, and not among statements that may end the transaction: %w", shardsql.ErrConfined, err)
	case state == mydb.Confined, s.using != "" && !s.call.scan && mydb.HasNumber(err, mydb.NotUpdatable, mydb.NotInsertable):
		return fmt.Errorf("%w: a reference table is written on every node at once, with WriteReference or shardctl exec: %w", shardsql.ErrConfined, err)
	case s.using == "":
	case s.hasTable(ctx, missing):
		if s.using == mydb.GlobalViews {
			return fmt.Errorf("%w; a statement with none can use only global and reference tables: %w", shardsql.ErrNoKey, err)
		}
		return migrate.RemedySetup.Errorf("%w: a call can use only the tables that are declared, and cannot truncate one: %w", shardsql.ErrConfined, err)
	case failure.Number == mydb.InvalidView:
		return migrate.RemedySetup.Errorf("%w: this account has lost a right on a table, or that was altered outside a migration: %w", sqlschema.ErrSchema, err)
	case mydb.HasNumber(err, mydb.UnknownIndex, mydb.NotPartitioned):
		return migrate.RemedyUnconfined.Errorf("%w; a confined table is a view, which has no indexes or partitions to name", err)
	}
	return err
}

// viewIn returns the name that follows the session's database of views in a message, or "".
func (s *Session) viewIn(message string) string {
	if s.using == "" {
		return ""
	}
	_, rest, _ := strings.Cut(strings.ReplaceAll(message, "`.`", "."), s.using.Of(s.Node.database)+".")
	return strings.TrimRight(strings.TrimSuffix(rest, " doesn't exist"), "'`")
}

func (s *Session) hasTable(ctx context.Context, name string) bool {
	return name != "" && s.Run(ctx, "DO (SELECT 1 FROM "+s.Node.prefix+mydb.Quote(name)+" WHERE false)") == nil
}
