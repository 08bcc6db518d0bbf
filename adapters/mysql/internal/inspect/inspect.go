// Package inspect finds what only MySQL can tell to be wrong with a database, or in the way of a move.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/rights"
	"github.com/sharding/sharding/adapters/mysql/internal/transfer"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// A Snapshot implements [sqladmin.Snapshot] on a session. Each statement reads the database anew.
type Snapshot struct {
	*mydb.Session
	db       *mydb.DB
	catalog  *catalog.Catalog
	survey   sqladmin.Survey
	planning bool // setup is yet to come, so what it mends is no problem
	// dbOf returns the database behind another node's store, or nil if that is of another kind.
	dbOf func(migrate.Store) *mydb.DB
}

// NewSnapshot surveys db, of which c is a session, as it would be with the planned tables.
func NewSnapshot(c *mydb.Session, db *mydb.DB, planned []shardsql.Table, dbOf func(migrate.Store) *mydb.DB) (*Snapshot, error) {
	found, err := catalog.Read(c)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{Session: c, db: db, catalog: found, planning: len(planned) > 0, dbOf: dbOf}
	if s.planning {
		s.survey.Refused = found.Declare(planned)
	}
	if err := cmp.Or(c.Patient(), found.ReadPrograms(c)); err != nil { // it holds no lock while it asks other nodes
		return nil, err
	}
	checks, err := catalog.ReadChecks(c)
	if err != nil {
		return nil, err
	}
	s.survey.Schema, s.survey.Shared, s.survey.Scheme = found.Generic(), found.Shared(checks), found.Node.Scheme
	s.survey.Adopted = found.Node.Stage.Checks()
	for _, t := range found.Unchecked() {
		s.survey.Awaiting = append(s.survey.Awaiting, t.String())
	}
	settings, err := mydb.ReadSettings(c.Ctx, c.Conn, c.Server)
	if err != nil {
		return nil, err
	}
	for name, value := range settings {
		s.survey.Shared["the server's setting of "+name] = value
	}
	if s.survey.Reference, err = transfer.Digests(c, found.Of(sqlschema.Reference)); err != nil {
		return nil, err
	}
	records := slices.DeleteFunc(slices.Clone(found.Tables), func(t *catalog.Table) bool { return !t.Exists || !t.HasVersions() })
	if s.survey.Versions, err = transfer.Digests(c, records); err != nil {
		return nil, err
	}
	if err := s.readRecords(); !mydb.HasNumber(err, mydb.UnknownTable) {
		return s, err
	}
	return s, nil
}

func (s *Snapshot) readRecords() error {
	ledger := &s.survey.Ledger
	var collation string
	var apart bool
	_, err := s.Find(`SELECT (SELECT strict FROM sharding_bypass) IS TRUE, @@collation_database, id_raised OR @@auto_increment_increment > 1,
		id_series IS NOT NULL OR EXISTS (SELECT 1 FROM sharding_fences) OR EXISTS (SELECT 1 FROM sharding_migrations)
		FROM sharding_store`, &s.survey.Strict, &collation, &apart, &ledger.Complete)
	if err != nil {
		return err
	}
	s.survey.Shared["the database's collation"] = collation
	s.survey.IDs = map[string]bool{}
	for _, t := range s.catalog.WithIDs() {
		if t.NeedsOwnIDs() {
			s.survey.IDs[fmt.Sprintf("column %s of %s", mydb.Quote(t.ID().Name), t)] = apart
		}
	}
	if err := s.readUnclaimed(); err != nil {
		return err
	}
	var m sqladmin.LedgerEntry
	return s.Each("SELECT name, done FROM sharding_migrations ORDER BY name", []any{&m.Name, &m.Finished}, func() {
		ledger.Entries = append(ledger.Entries, m)
	})
}

func (s *Snapshot) readUnclaimed() error {
	if len(s.catalog.ClaimIDs()) == 0 {
		return nil
	}
	complete, err := mydb.List[string](s.Session, "SELECT digest FROM sharding_claims WHERE index_id = ''")
	for _, t := range s.catalog.Tables {
		for _, index := range t.Claiming() {
			if !slices.Contains(complete, index.ID) {
				s.survey.Unclaimed = append(s.survey.Unclaimed, t.Name+"."+index.Index)
			}
		}
	}
	return err
}

// Survey implements [sqladmin.Snapshot].
func (s *Snapshot) Survey() *sqladmin.Survey { return &s.survey }

// Problems implements [sqladmin.Snapshot].
func (s *Snapshot) Problems(ctx context.Context, in migrate.Inspection) (_ []migrate.Problem, err error) {
	i := &inspection{Snapshot: *s, Inspection: in}
	steps := []func() error{i.guard, i.ids}
	if !in.Glance {
		if i.problems, err = s.db.SettingProblems(ctx); err != nil {
			return nil, err
		}
		steps = append(steps, i.definitions, i.host, i.peers, i.rows, i.departuresInTime)
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return i.problems, nil
}

type inspection struct {
	Snapshot
	migrate.Inspection
	problems []migrate.Problem
}

func (i *inspection) add(problems ...migrate.Problem) { i.problems = append(i.problems, problems...) }

// readable returns the tables that move, if their keys can be read.
func (s *Snapshot) readable() []*catalog.Table {
	return slices.DeleteFunc(s.catalog.Moving(), func(t *catalog.Table) bool { return t.Sharded() && len(t.DefinitionProblems()) > 0 })
}

// guard finds what Setup would mend.
func (i *inspection) guard() error {
	if i.planning {
		return nil
	}
	missing, err := i.MissingObjects()
	switch {
	case err != nil:
		return err
	case len(missing) == len(mydb.OwnObjects()):
		i.add(catalog.Unready("the database has no fence tables", "set it up").With(migrate.RemedySetup))
		return nil
	case len(missing) > 0:
		i.add(catalog.Unready("the database lacks, or this user cannot see, "+mydb.JoinEach(missing, ", ", func(o mydb.Object) string { return o.Name }),
			"set it up again, or grant the mover's privileges").With(migrate.RemedySetup))
		return nil
	}
	if i.add(i.catalog.GuardProblems()...); !i.catalog.Node.Confined {
		return nil
	}
	stale, _, err := i.catalog.StaleDerived(i.Session)
	if len(stale) > 0 {
		i.add(catalog.Unready(fmt.Sprintf("calls are confined by %s, which is missing or older than the definitions", stale[len(stale)-1].ID()),
			"set the database up again").With(migrate.RemedySetup))
	}
	return err
}

// definitions finds what is in the way of adopting the database, or of moving its rows.
func (i *inspection) definitions() error {
	if i.add(slices.Concat(i.catalog.Obstacles(), i.catalog.ConfinementProblems())...); !i.planning && i.catalog.Node.Stage != "" {
		i.add(i.catalog.AdoptionProblems()...)
	}
	if i.planning || len(i.Leaving) > 0 {
		i.add(i.catalog.SlowTables()...)
	}
	if i.catalog.Node.Stage.Checks() {
		return i.accounts()
	}
	problems, err := rights.Problems(i.Session, i.catalog)
	i.add(slices.Concat(problems, i.catalog.InvisibleColumns())...)
	return err
}

// accounts finds rights on the tables that were granted or revoked after the views were made.
func (i *inspection) accounts() error {
	grants, err := rights.Read(i.Session, i.Database)
	if errors.Is(err, rights.ErrUnreadable) || !i.catalog.Node.Confined || i.planning {
		return nil
	} else if err != nil {
		return err
	}
	surplus, err := rights.Surplus(i.Session, grants, mydb.KeyViews)
	if err != nil {
		return err
	} else if len(surplus) > 0 {
		i.add(catalog.Unready("an account has rights on the views that it has lost on the tables, for want of "+surplus[0], "set the database up again").With(migrate.RemedySetup))
	}
	missing, err := rights.Missing(i.Session, rights.ForViews(grants, mydb.KeyViews), mydb.KeyViews.Of(i.Database), true)
	if len(missing) > 0 {
		i.add(migrate.Problem{Kind: migrate.KindSettings, Warning: true, Remedy: migrate.RemedySetup,
			Detail: "an account's guarded calls will fail, for want of " + missing[0], Cure: "set the database up again, which carries rights over to the views"})
	}
	return err
}

// host checks what only a user with the privilege PROCESS can see.
func (i *inspection) host() error {
	i.add(i.catalog.KeyForms().OrderProblems(i.Keyspace)...)
	foreign := `SELECT concat(TABLE_SCHEMA, '.', TABLE_NAME), REFERENCED_TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE
		WHERE REFERENCED_TABLE_SCHEMA = database() AND TABLE_SCHEMA <> database()`
	if i.MariaDB { // whose KEY_COLUMN_USAGE would open every table of the server
		foreign = `SELECT FOR_NAME, ` + catalog.FromFilename("substring_index(REF_NAME, '/', -1)") + ` FROM information_schema.INNODB_SYS_FOREIGN
			WHERE ` + catalog.InThisDatabase("REF_NAME") + ` AND NOT ` + catalog.InThisDatabase("FOR_NAME")
	}
	if _, err := i.Session.Exists("information_schema.INNODB_TRX"); mydb.HasNumber(err, mydb.PrivilegeNeeded) {
		i.add(migrate.Problem{Kind: migrate.KindSettings, Err: sqlschema.ErrSettings, Cure: "grant it PROCESS",
			Detail: "this user cannot see a TRUNCATE during a move, or that a copy holds up an ALTER TABLE"})
		return nil
	}
	storage, err := catalog.Storage(i.Session)
	if err != nil {
		return err
	}
	for _, t := range i.readable() {
		if len(storage[t.Name]) == 0 {
			i.add(catalog.Untraceable(t))
		}
	}
	var child, parent string
	err = i.Each(foreign, []any{&child, &parent}, func() {
		if i.catalog.Table(parent).Moves() {
			i.add(catalog.SchemaProblem(fmt.Sprintf("table %s is referred to by %s, in another database", mydb.Quote(parent), child), "drop that foreign key", ""))
		}
	})
	if err != nil || i.db.SkipDurabilityCheck || len(i.Leaving)+len(i.Arriving) == 0 && !i.planning {
		return err
	}
	var replicas int
	err = i.Scan("SELECT count(*) FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'", &replicas)
	if replicas > len(i.db.Standbys) {
		i.add(migrate.Problem{Kind: migrate.KindUnmovable, Err: sqlschema.ErrSettings, Remedy: migrate.RemedyStandbys,
			Detail: fmt.Sprintf("%d replicas read the server's log and %d are listed, so a move would not wait for all that may replace it", replicas, len(i.db.Standbys)),
			Cure:   "list them; or, if the others can never replace it, skip the durability check"})
	}
	return err
}

func (i *inspection) rows() error {
	if !i.Thorough {
		return nil
	}
	for _, t := range i.readable() {
		if err := i.obstructingRows(t, transfer.EveryRow); err != nil {
			return err
		}
	}
	return nil
}

// obstructingRows looks for selected rows that would stop any move.
func (i *inspection) obstructingRows(t *catalog.Table, rows transfer.Selection) error {
	if slices.ContainsFunc(i.catalog.Of(sqlschema.Sharded), func(t *catalog.Table) bool { return t.Column(t.KeyName) == nil }) {
		return nil
	}
	details, err := transfer.Crossings(i.Session, t, rows)
	for _, detail := range details {
		i.add(catalog.SchemaProblem(detail, "make each row refer only to rows of its own key, or drop the foreign key", ""))
	}
	if err != nil || t.TypedJSON() == "" {
		return err
	}
	typed, err := i.Session.Exists(rows.Of(t) + " AND (" + t.TypedJSON() + ")")
	if typed {
		i.add(t.TypedJSONProblem()...)
	}
	return err
}
