package mydb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A Stage is how far a database is on its way to being guarded. Databases save the names.
type Stage string

// The stages.
const (
	SetUp    Stage = "set up"   // calls pass the fence, and use the tables as they are
	Empty    Stage = "empty"    // it had no rows to check, so it is as Adopted, but not strict until the first move
	Upgraded Stage = "upgraded" // as SetUp, beside the objects and the instances of an older format
	Adopted  Stage = "adopted"  // calls are confined, and triggers check every write
)

// Checks reports whether the database's keys have been checked, or it had none.
func (s Stage) Checks() bool { return s == Empty || s == Adopted }

// A Node is what a database records of itself.
type Node struct {
	Scheme    string // empty until the first fence
	Stage     Stage
	Confined  bool
	Origin    string // the cluster's first database
	Series    sql.Null[int]
	IDsRaised bool
	IDsGiven  int
}

// ReadNode fails unless the database has this release's format.
func ReadNode(ctx context.Context, db Querier) (n Node, err error) {
	var format int
	err = db.QueryRowContext(ctx, `SELECT format, coalesce(scheme, ''), stage, confined, coalesce(origin, ''), id_series, id_raised, id_given FROM sharding_store`).
		Scan(&format, &n.Scheme, &n.Stage, &n.Confined, &n.Origin, &n.Series, &n.IDsRaised, &n.IDsGiven)
	if errors.Is(err, sql.ErrNoRows) {
		return n, sqlschema.ErrNotSetUp
	}
	return n, CheckFormat(format, n.Stage, err)
}

// CheckFormat judges the result of reading a database's format and stage.
func CheckFormat(format int, stage Stage, err error) error {
	switch {
	case HasNumber(err, UnknownColumn), err == nil && format < Format && stage != Upgraded:
		return migrate.ErrNeedsUpgrade
	case err == nil && format > Format:
		return fmt.Errorf("%w: the fence tables have format %d, and this release knows only %d", sqlschema.ErrFormat, format, Format)
	}
	return err
}

// A Sibling is one of the databases of views that a node has beside its own.
type Sibling string

// The siblings, and what their views show.
const (
	KeyViews    Sibling = "key"    // a call's own rows
	AllViews    Sibling = "all"    // the rows that a statement for every key may see
	GlobalViews Sibling = "global" // what a call with no key may use
	FillViews   Sibling = "fill"   // the rows of one step of a backfill
)

// Siblings are those that calls use.
var Siblings = []Sibling{KeyViews, AllViews, GlobalViews}

// Databases returns the names of a node's own and of its Siblings.
func (s *Server) Databases() []string {
	names := []string{s.Database}
	for _, sibling := range Siblings {
		names = append(names, sibling.Of(s.Database))
	}
	return names
}

// Of returns its name for a node's database. The empty sibling is that database itself.
func (s Sibling) Of(database string) string {
	if s == "" {
		return database
	}
	return SiblingPrefix(database) + string(s)
}

const room = 48 // of the 64 characters that a sibling's name may have

// MayBeShortened reports whether the start of a sibling's name may stand for a longer one.
func MayBeShortened(start string) bool { return len([]rune(start)) == room }

// SiblingPrefix is how the names of all of a database's siblings start.
func SiblingPrefix(database string) string {
	if name := []rune(database); len(name) > room {
		database = fmt.Sprintf("%s%016x", string(name[:room-16]), xxhash.Sum64String(database))
	}
	return database + "_sharding_"
}

// UsesNode returns the condition that a row of PROCESSLIST is of the node's database or of its views.
func (s *Server) UsesNode() string {
	return "DB IN (" + JoinEach(s.Databases(), ", ", TextLiteral) + ")"
}
