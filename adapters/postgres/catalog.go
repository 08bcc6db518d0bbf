package postgres

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

//go:embed catalog.sql
var catalogSQL string

// A table is a sharded table as the database defines it now. It is read afresh
// for each operation, since a column that was left out would be lost.
type table struct {
	Schema, Name string
	Key          string
	Ordered      bool // a row's key is keys.IntText or keys.TimeText of that column
	Keyed        bool // the key column still exists
	ExactKey     bool // equal keys are spelled alike, unlike 1 and 1.0
	OID          uint32
	Partitioned  bool
	Adopted      bool // every row has a slot
	Unlogged     bool
	Inherited    bool
	Tracked      bool // our triggers are enabled
	Ruled        bool
	Triggers     events   // those that fire a trigger of the user's
	Columns      []string // those that are not generated, by name
	Serials      []serial
	Children     []reference
}

// events are bits of pg_trigger.tgtype.
type events uint16

const (
	onInsert events = 1 << (iota + 2)
	onDelete
	onUpdate
)

func (t *table) reactsTo(e events) bool { return t.Ruled || t.Triggers&e != 0 }

// A reference is a foreign key to a sharded table.
type reference struct {
	Name, Table string
	OID         uint32
	Pairs       []columnPair
}

type columnPair struct{ Child, Parent string }

func quote(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// String returns the table's name for use in SQL.
func (t *table) String() string { return quote(t.Schema, t.Name) }

// key returns a row's key as the index has it. The alias is empty or ends in a dot.
func (t *table) key(alias string) string {
	if t.Ordered {
		return `(sharding.ordered(` + alias + quote(t.Key) + `) COLLATE "C")`
	}
	return `(` + alias + quote(t.Key) + `::text COLLATE "C")`
}

func (t *table) columnList() string {
	quoted := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		quoted[i] = quote(column)
	}
	return strings.Join(quoted, ", ")
}

// A selection is a scope in the form that SQL takes.
type selection struct {
	slots []int
	keys  []string // if not empty, keys[i] is in slots[i]
}

func selectScope(scope migrate.Scope) (selection, error) {
	if len(scope.Keys) == 0 {
		return selection{slots: scope.Slots}, nil
	}
	slots := make([]int, len(scope.Keys))
	for i, key := range scope.Keys {
		slots[i] = scope.Keyspace.Slot(key)
		if _, ok := slices.BinarySearch(scope.Slots, slots[i]); !ok {
			return selection{}, fmt.Errorf("%w: %q is not in the move", migrate.ErrWrongSlot, key)
		}
	}
	return selection{slots: slots, keys: scope.Keys}, nil
}

// where returns the condition on t's rows and its arguments. The statement is
// not prepared, so it is planned for these values and its results are text.
func (s selection) where(t *table, alias string) (string, []any) {
	if len(s.keys) == 0 {
		return alias + `sharding_slot = ANY ($1::integer[])`, []any{pgx.QueryExecModeExec, s.slots}
	}
	return `(` + alias + `sharding_slot, ` + t.key(alias) + `) IN (SELECT * FROM unnest($1::integer[], $2::text[]))`,
		[]any{pgx.QueryExecModeExec, s.slots, s.keys}
}

// A catalog is all the sharded tables of a database.
type catalog struct {
	tables []*table // parents first
	cyclic bool     // no order satisfies every foreign key
}

func (s *Store) catalog(ctx context.Context) (c *catalog, err error) {
	err = s.transact(ctx, reading, func(tx pgx.Tx) error {
		c, err = readCatalog(ctx, tx)
		return err
	})
	return c, err
}

func readCatalog(ctx context.Context, tx pgx.Tx) (*catalog, error) {
	rows, _ := tx.Query(ctx, catalogSQL)
	rest, err := pgx.CollectRows(rows, pgx.RowTo[*table])
	if err != nil {
		return nil, err
	}
	c := &catalog{}
	for len(rest) > 0 {
		next := slices.IndexFunc(rest, func(t *table) bool { return !slices.ContainsFunc(rest, t.refersTo) })
		if next < 0 {
			next, c.cyclic = 0, true
		}
		c.tables = append(c.tables, rest[next])
		rest = slices.Delete(rest, next, next+1)
	}
	return c, nil
}

func (t *table) refersTo(parent *table) bool {
	return slices.ContainsFunc(parent.Children, func(r reference) bool { return r.OID == t.OID })
}

// describe lists the tables and their keys, alike for databases that shard the same.
func (c *catalog) describe() string {
	names := make([]string, len(c.tables))
	for i, t := range c.tables {
		names[i] = t.String() + " by " + quote(t.Key)
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

func (c *catalog) find(match func(*table) bool) *table {
	if i := slices.IndexFunc(c.tables, match); i >= 0 {
		return c.tables[i]
	}
	return nil
}

func (c *catalog) child(r reference) *table {
	return c.find(func(t *table) bool { return t.OID == r.OID })
}

// prepareToRead returns the catalog, unless moving its tables could lose rows.
func (s *Store) prepareToRead(ctx context.Context, tx pgx.Tx) (*catalog, error) {
	c, err := readCatalog(ctx, tx)
	if err != nil {
		return nil, err
	}
	for _, t := range c.tables {
		var problem string
		switch {
		case !t.Keyed:
			problem = "no longer has its key column " + quote(t.Key)
		case !t.Adopted:
			problem = "may have rows without a slot; call Store.Adopt"
		case !t.Tracked:
			problem = "needs its triggers sharding_new and sharding_old enabled"
		case t.Inherited:
			problem = "has tables that inherit from it, whose changes are not tracked"
		case t.Unlogged && !s.cfg.SkipDurabilityCheck:
			problem = "is unlogged; make it logged, or set Config.SkipDurabilityCheck"
		}
		for _, r := range t.Children {
			if c.child(r) == nil {
				problem = "is referred to by " + r.Table + ", which is not sharded; give that to Setup too, or drop " + r.Name
			}
		}
		if problem != "" {
			return nil, fmt.Errorf("%w: table %s %s", ErrSchema, t, problem)
		}
	}
	return c, nil
}

// prepareToWrite is prepareToRead for a transaction that adds or removes rows.
func (s *Store) prepareToWrite(ctx context.Context, tx pgx.Tx) (*catalog, error) {
	c, err := s.prepareToRead(ctx, tx)
	if err != nil {
		return nil, err
	}
	if c.cyclic || c.find(func(t *table) bool { return t.reactsTo(onInsert | onDelete) }) != nil {
		if err := silenceTriggers(ctx, tx); err != nil {
			return nil, err
		}
	}
	_, err = tx.Exec(ctx, byIndex)
	return c, err
}

// silenceTriggers keeps triggers, rules and foreign keys from taking a row that
// is only being moved for one that the application has changed.
func silenceTriggers(ctx context.Context, tx pgx.Tx) error {
	const insufficientPrivilege = "42501"
	_, err := tx.Exec(ctx, `SET LOCAL session_replication_role = replica`)
	if sqlState(err) == insufficientPrivilege {
		return fmt.Errorf("%w: with triggers, rules or circular foreign keys, the role needs "+
			"GRANT SET ON PARAMETER session_replication_role: %w", ErrSchema, err)
	}
	return err
}

// checkReferences fails if a foreign key joins a selected row to a row of
// another key: moving one would break it, and deleting one might cascade.
func (c *catalog) checkReferences(ctx context.Context, tx pgx.Tx, rows selection) error {
	for _, parent := range c.tables {
		for _, r := range parent.Children {
			if err := r.check(ctx, tx, c.child(r), parent, rows); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r reference) check(ctx context.Context, tx pgx.Tx, child, parent *table, rows selection) error {
	if child.ExactKey && parent.ExactKey && slices.Contains(r.Pairs, columnPair{child.Key, parent.Key}) {
		return nil
	}
	join := fmt.Sprintf(`SELECT %[1]s, %[2]s FROM %[3]s c JOIN %[4]s p ON %[1]s <> %[2]s`, child.key("c."), parent.key("p."), child, parent)
	for _, pair := range r.Pairs {
		join += ` AND c.` + quote(pair.Child) + ` = p.` + quote(pair.Parent)
	}
	children, args := rows.where(child, "c.")
	parents, _ := rows.where(parent, "p.")

	var from, to string
	err := tx.QueryRow(ctx, join+` WHERE `+children+` UNION ALL `+join+` WHERE `+parents+` LIMIT 1`, args...).Scan(&from, &to)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil
	case err != nil:
		return err
	}
	return fmt.Errorf("%w: through %s, a row of %s with key %q refers to a row of %s with key %q", ErrSchema, r.Name, child, from, parent, to)
}
