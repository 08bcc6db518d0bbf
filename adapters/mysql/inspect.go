package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/sharding/sharding/migrate"
)

// Inspect reports what would be in the way if a database were given to [Setup] with
// these tables, and changes nothing. in.Keyspace may be nil. With it, in.Owned
// and in.Thorough, Inspect also reports the rows that disagree with the layout.
func Inspect(ctx context.Context, db *sql.DB, cfg Config, in migrate.Inspection, tables ...Table) (migrate.Findings, error) {
	return (&Store{db: db, cfg: cfg}).inspect(ctx, in, func(i *inspection) error {
		i.add(i.catalog.declare(tables)...)
		i.add(i.catalog.obstacles()...)
		return nil
	})
}

// Inspect implements [migrate.Inspector].
func (s *Store) Inspect(ctx context.Context, in migrate.Inspection) (migrate.Findings, error) {
	return s.inspect(ctx, in, (*inspection).installation)
}

type inspection struct {
	*session
	migrate.Inspection
	store    *Store
	catalog  *catalog
	findings migrate.Findings
}

func (s *Store) inspect(ctx context.Context, in migrate.Inspection, definitions func(*inspection) error) (migrate.Findings, error) {
	i := &inspection{Inspection: in, store: s}
	problems, err := s.settingProblems(ctx)
	if err != nil {
		return migrate.Findings{}, wrap(err)
	}
	i.add(problems...)
	err = s.borrow(ctx, 0, func(c *session) (err error) {
		i.session = c
		if i.catalog, err = c.readCatalog(); err != nil {
			return err
		}
		if err := c.exec("SET wait_timeout = 86400"); err != nil { // it holds no lock while it asks other nodes
			return err
		}
		for _, step := range []func(*inspection) error{definitions, (*inspection).host, (*inspection).shared, (*inspection).rows, (*inspection).departuresInTime} {
			if err := step(i); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return migrate.Findings{}, err
	}
	return i.findings, nil
}

func (i *inspection) add(problems ...migrate.Problem) {
	for _, p := range problems {
		if !slices.ContainsFunc(i.findings.Problems, func(known migrate.Problem) bool { return known.Detail == p.Detail }) {
			i.findings.Problems = append(i.findings.Problems, p)
		}
	}
}

// sound returns the sharded tables whose keys can be read.
func (i *inspection) sound() []*table {
	return slices.DeleteFunc(i.catalog.of(Sharded), func(t *table) bool { return len(t.definitionProblems()) > 0 })
}

func (i *inspection) installation() error {
	missing, err := i.missingObjects()
	if err != nil {
		return err
	}
	if len(missing) == len(ownObjects()) {
		i.add(unready("the database has no fence tables", "set it up").With(migrate.RemedySetup))
		return nil
	}
	if len(missing) > 0 {
		i.add(unready("the database lacks, or this user cannot see, "+joinEach(missing, ", ", func(o object) string { return o.name }),
			"set it up again, or grant the mover's privileges").With(migrate.RemedySetup))
	}
	i.add(i.catalog.problems()...)
	if interleaved, _ := i.exists("sharding_store WHERE id_step IS NOT NULL"); interleaved { // a missing table has been reported
		for _, problem := range i.catalog.narrowIDs() {
			problem.Warning = true
			i.add(problem)
		}
	}
	unfinished, err := list[string](i.session, "SELECT name FROM sharding_migrations WHERE NOT done")
	for _, name := range unfinished {
		problem := unready(fmt.Sprintf("migration %q has not finished here", name), "run it again, or forget it")
		problem.SQL = "DELETE FROM sharding_migrations WHERE name = " + hexLiteral(name) + ";"
		i.add(problem)
	}
	if hasNumber(err, unknownTable) {
		return nil
	}
	return err
}

// host checks what only a user with the privilege PROCESS can see.
func (i *inspection) host() error {
	const denied = 1227
	i.add(i.catalog.keyForms().orderProblems(i.Keyspace)...)
	foreign := `SELECT concat(TABLE_SCHEMA, '.', TABLE_NAME), REFERENCED_TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE
		WHERE REFERENCED_TABLE_SCHEMA = database() AND TABLE_SCHEMA <> database()`
	if i.mariaDB { // whose KEY_COLUMN_USAGE would open every table of the server
		foreign = `SELECT FOR_NAME, ` + fromFilename("substring_index(REF_NAME, '/', -1)") + ` FROM information_schema.INNODB_SYS_FOREIGN
			WHERE ` + inThisDatabase("REF_NAME") + ` AND NOT ` + inThisDatabase("FOR_NAME")
	}
	if _, err := i.exists("information_schema.INNODB_TRX"); hasNumber(err, denied) {
		i.add(migrate.Problem{Kind: migrate.KindSettings, Err: ErrSettings, Cure: "grant it PROCESS",
			Detail: "this user cannot see a TRUNCATE during a move, or that a copy holds up an ALTER TABLE"})
		return nil
	}
	storage, err := i.storage()
	if err != nil {
		return err
	}
	for _, t := range i.sound() {
		if len(storage[t.name]) == 0 {
			i.add(untraceable(t))
		}
	}
	var child, parent string
	err = i.each(foreign, []any{&child, &parent}, func() {
		if i.catalog.table(parent).sharded() {
			i.add(schemaProblem(fmt.Sprintf("table %s is referred to by %s, in another database", quote(parent), child), "drop that foreign key", ""))
		}
	})
	if err != nil || len(i.store.cfg.Standbys) > 0 {
		return err
	}
	replicated, err := i.exists("information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'")
	if replicated {
		i.add(migrate.Problem{Kind: migrate.KindSettings, Warning: true,
			Detail: "the server has replicas, and moves do not wait for them", Cure: "list those that may replace it"}.With(migrate.RemedyStandbys))
	}
	return err
}

func (i *inspection) shared() error {
	i.findings.Shared = i.catalog.describe().Definitions()
	for _, t := range i.catalog.of(Reference) {
		held, err := i.readRows(t, everyRow, nil)
		if err != nil {
			return err
		}
		i.findings.Shared["reference table "+t.String()] = fmt.Sprintf("%d rows, %016x", held.Rows, held.Sum)
	}
	return nil
}

var everyRow = selection{Where: "true"}

func (i *inspection) rows() error {
	if !i.Thorough || i.Keyspace == nil {
		return nil
	}
	moving, err := list[int](i.session, "SELECT slot FROM sharding_fences WHERE state IN (1, 2, 3) ORDER BY slot")
	if err != nil && !hasNumber(err, unknownTable) {
		return err
	}
	place := placement{i.Keyspace, i.catalog.keyForms(), func(slot int) bool {
		_, owned := slices.BinarySearch(i.Owned, slot)
		_, inTransit := slices.BinarySearch(moving, slot)
		return owned || inTransit
	}}
	for _, t := range i.sound() {
		problems, err := i.misplaced(t, everyRow.Where, place)
		if err != nil {
			return err
		}
		i.add(problems...)
		if err := i.obstructingRows(t, everyRow); err != nil {
			return err
		}
	}
	return nil
}

// obstructingRows looks for selected rows that would stop any move.
func (i *inspection) obstructingRows(t *table, rows selection) error {
	if slices.ContainsFunc(i.catalog.of(Sharded), func(t *table) bool { return t.column(t.keyName) == nil }) {
		return nil
	}
	details, err := i.crossings(t, rows)
	for _, detail := range details {
		i.add(schemaProblem(detail, "make each row refer only to rows of its own key, or drop the foreign key", ""))
	}
	if err != nil || t.typedJSON() == "" {
		return err
	}
	typed, err := i.exists(rows.of(t) + " AND (" + t.typedJSON() + ")")
	if typed {
		i.add(t.typedJSONProblem()...)
	}
	return err
}
