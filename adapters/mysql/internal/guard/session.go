package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/sqltext"
	"github.com/sharding/sharding/internal/hashing"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A Session is the guard's side of one connection, which starts in the node's own database.
type Session struct {
	Conn
	Node *Node
	// Open says that a transaction may have begun, and is not known to have ended.
	Open bool
	// AlwaysKeyed says that an empty key is one like any other, and does not ask for the global tables.
	AlwaysKeyed bool

	using mydb.Sibling // or "" for the node's own
	call  call
}

// A call is what the session was last admitted to.
type call struct {
	key, tag                 string
	foreign                  bool // some table cannot spell the key
	scan, hiding, distrusted bool
	changesAll, keyless      bool
	tagged                   bool // the layout has hash tags
}

// An Ending is a way to end a transaction that is lasting. They are those of sharding_finish.
type Ending int

// The endings.
const (
	Rollback Ending = iota
	Commit
	commitLone
	endScan
)

// Options say what kind of transaction to begin.
type Options struct {
	Level    int // as in sharding_begin
	ReadOnly bool
}

// Begin starts a transaction that [Session.End] must end.
func (s *Session) Begin(ctx context.Context, a sqldriver.Admission, opts Options) error {
	return s.WhileStale(ctx, func() error {
		switch {
		case len(a.Slots) > 0 && a.Snapshot:
			return s.beginScan(ctx, a)
		case len(a.Slots) > 0:
			return s.beginAll(ctx, a)
		}
		arguments, err := s.prepare(ctx, a, true)
		if err != nil {
			return err
		}
		return s.Admit(ctx, a, s.beginning(a, arguments, opts))
	})
}

func (s *Session) beginning(a sqldriver.Admission, arguments string, opts Options) string {
	if a.Snapshot {
		return fmt.Sprintf("CALL %ssharding_begin_read(%s,%t,true)", s.Node.prefix, arguments, a.Standby)
	}
	return fmt.Sprintf("CALL %ssharding_begin(%s,%d,%t,true)", s.Node.prefix, arguments, opts.Level, opts.ReadOnly)
}

// A Lone is the statements between which one query is a transaction of its own.
type Lone struct {
	Begin, End string
	// EndsAnyhow says that End may be sent with the query, since it commits nothing.
	EndsAnyhow bool
}

const commit = "COMMIT AND NO CHAIN NO RELEASE"

// Alone returns the cheapest admission that is safe for a query of that effect.
func (s *Session) Alone(ctx context.Context, a sqldriver.Admission, effect sqltext.Effect) (Lone, error) {
	arguments, err := s.prepare(ctx, a, false)
	switch {
	case err != nil:
		return Lone{}, err
	case effect == sqltext.Unknown:
		return Lone{Begin: s.beginning(a, arguments, Options{}), End: s.ending(commitLone)}, nil
	case effect == sqltext.Reads, a.Snapshot:
		begin := fmt.Sprintf("CALL %ssharding_begin_read(%s,%t,false)", s.Node.prefix, arguments, a.Standby)
		return Lone{Begin: begin, End: commit, EndsAnyhow: effect == sqltext.Reads}, nil
	}
	return Lone{Begin: "CALL " + s.Node.prefix + "sharding_begin_one(" + arguments + ")", End: commit}, nil
}

// prepare checks a call's key, goes to its database, and returns the arguments that every admission starts with.
func (s *Session) prepare(ctx context.Context, a sqldriver.Admission, lasting bool) (string, error) {
	if a.Key == "" && !s.AlwaysKeyed {
		if err := s.requireGlobals(ctx, a, lasting); err != nil {
			return "", err
		}
		s.call = call{keyless: true}
		return s.keyless(a), s.Use(ctx, mydb.GlobalViews)
	}
	tag, sent := a.Key, "NULL"
	if sqlschema.Tagged(a.Keyspace) {
		tag = hashing.Tag(a.Key)
		sent = mydb.HexLiteral(tag)
	}
	if err := s.checkKey(ctx, a.Key, tag); err != nil {
		return "", err
	}
	s.call = call{key: a.Key, tag: tag, foreign: len(s.Node.forms) > 1 && slices.ContainsFunc(s.Node.forms, func(f catalog.KeyForm) bool { return !f.Takes(a.Key) })}
	arguments := fmt.Sprintf("X'%x',%d,%d,X'%x',%s,%d", a.Keyspace.Scheme(), s.Node.edition, a.Slot, a.Key, sent, s.Node.forms.Mask(a.Key, tag))
	return arguments, s.Use(ctx, mydb.KeyViews)
}

// checkKey refuses a key only by the declarations as they are now.
func (s *Session) checkKey(ctx context.Context, key, tag string) error {
	check := func() error {
		err := s.Node.forms.Check(key, s.Node.confined)
		if errors.Is(err, migrate.ErrWrongSlot) && tag != key && s.Node.forms.Check(tag, s.Node.confined) == nil {
			return nil
		}
		return err
	}
	if err := check(); !errors.Is(err, sharding.ErrInvalidKey) {
		return err
	}
	if err := s.reread(ctx); err != nil {
		return err
	}
	return check()
}

func (s *Session) reread(ctx context.Context) error {
	node, err := s.Node.reread(ctx, s.Conn)
	if err == nil {
		s.Node = node
	}
	return err
}

// Use makes one of the databases of views the connection's default, if calls are
// confined. With "", or if they are not, it goes back to the node's own.
func (s *Session) Use(ctx context.Context, sibling mydb.Sibling) error {
	if !s.Node.confined {
		sibling = ""
	}
	if sibling == s.using {
		return nil
	}
	err := s.Run(ctx, "USE "+mydb.Quote(sibling.Of(s.Node.database)))
	switch edition := s.Node.edition; {
	case err == nil:
		s.using = sibling
	case mydb.HasNumber(err, mydb.UnknownDatabase, mydb.DatabaseDenied) && s.reread(ctx) == nil && s.Node.edition != edition:
		return errStale
	case mydb.HasNumber(err, mydb.DatabaseDenied):
		return migrate.RemedySetup.Errorf("%w: this account lacks its rights on the views that confine its calls: %w", sqlschema.ErrSettings, err)
	}
	return mydb.Wrap(err)
}

var errStale = fmt.Errorf("%w: the declarations keep changing", migrate.ErrFenced)

// WhileStale calls admit again if the declarations have changed since they were read.
func (s *Session) WhileStale(ctx context.Context, admit func() error) (err error) {
	for range 3 {
		if err = admit(); !errors.Is(err, errStale) {
			break
		}
		if err := s.reread(ctx); err != nil {
			return err
		}
	}
	return err
}

// Admit sends a statement that begins a transaction.
func (s *Session) Admit(ctx context.Context, a sqldriver.Admission, begin string) error {
	s.Open = true
	err := s.Run(ctx, begin)
	if refusal := s.Refusal(a, err); refusal != nil {
		return refusal
	}
	return mydb.Wrap(err)
}

// Refusal returns nil, unless an admission failed by its own choice and began nothing.
func (s *Session) Refusal(a sqldriver.Admission, err error) error {
	if err == nil {
		return nil
	}
	switch message := mydb.ServerError(err).Message; mydb.SQLState(err) {
	case mydb.Fenced:
		err = fmt.Errorf("%w: %s", migrate.ErrFenced, message)
	case mydb.WrongScheme:
		err = sqlschema.OtherScheme(strings.TrimPrefix(message, "the database has scheme "), a.Keyspace.Scheme())
	case mydb.OldEdition:
		err = errStale
	case mydb.ReadOnly: // the session stays open, so that it is closed and the next finds the primary
		return fmt.Errorf("%w: %s", sqlschema.ErrSettings, message)
	default:
		return nil
	}
	s.Open = false
	return err
}

func (s *Session) ending(e Ending) string {
	if e == Commit && s.call.scan {
		e = endScan
	}
	return fmt.Sprintf("CALL %ssharding_finish(%d)", s.Node.prefix, e)
}

// End ends the transaction. If it fails, the connection must be closed.
func (s *Session) End(ctx context.Context, e Ending) error { return s.EndWith(ctx, s.ending(e)) }

// EndWith is [Session.End] for the statement of a [Lone].
func (s *Session) EndWith(ctx context.Context, statement string) error {
	err := s.Run(ctx, statement)
	s.Open = err != nil
	return err
}
