package transfer

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/pgkey"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

var (
	//go:embed catalog.sql
	catalogSQL string
	//go:embed version.sql
	versionSQL string
)

// A table is a sharded or global table as the database defines it now.
type table struct {
	Schema, Name string
	Key          string       // empty if it is global
	Column       pgkey.Column // zero if the key column no longer exists
	OID          uint32
	Partitioned  bool
	Adopted      bool
	HashTags     bool
	Bound        bool // row security applies to this role, which therefore cannot use COPY FROM
	Filtered     bool // the user's own does
	Unlogged     bool
	Inherited    bool
	Tracked      bool // our triggers are enabled
	Ruled        bool
	Triggers     catalog.Events    // those that fire a trigger of the user's
	Columns      []string          // those that are not generated, by name
	Types        map[string]string // of all the columns, without their lengths
	Serials      []serial
	ForeignKeys  []foreignKey // the foreign keys from it and to it
	Exclusions   []exclusion

	identity []string // the columns that tell rows apart, if any do
}

func (t *table) reactsTo(e catalog.Events) bool { return t.Ruled || t.Triggers&e != 0 }

// A foreignKey is a foreign key from or to a sharded table.
type foreignKey struct {
	Name          string
	Valid         bool
	Child, Parent uint32 // whole tables
	Part          uint32 // Child, or the partition of it that has the key
	Label         string // Part's name
	Referred      string // Parent or a partition of it, for use after FROM
	Pairs         []columnPair
}

type columnPair struct{ Child, Parent string }

// An exclusion is a deferrable unique or exclusion constraint.
type exclusion struct {
	Name       string
	Part       uint32
	Predicate  string
	NullsEqual bool
	Operands   []struct{ Value, Operator string }
}

// String returns the table's name for use in SQL.
func (t *table) String() string { return pgdb.Quote(t.Schema, t.Name) }

// key returns a row's key. The alias is empty or ends in a dot.
func (t *table) key(alias string) string { return t.Column.Text(alias) }

func (t *table) columnList() string { return pgdb.QuoteAll(t.Columns) }

// parents returns the table's own foreign keys.
func (t *table) parents() []foreignKey {
	return slices.DeleteFunc(slices.Clone(t.ForeignKeys), func(l foreignKey) bool { return l.Child != t.OID })
}

// children returns the foreign keys that refer to the table.
func (t *table) children() []foreignKey {
	return slices.DeleteFunc(slices.Clone(t.ForeignKeys), func(l foreignKey) bool { return l.Parent != t.OID })
}

// A tableSet is all the sharded tables of a database. It does not change.
type tableSet struct {
	tables  []*table // parents first
	cyclic  bool     // no order satisfies every foreign key
	byOID   map[uint32]*table
	summary string // the tables and their keys, alike for databases that shard the same
	version string
}

// readCatalogVersion is much cheaper than reading the tables that it stands for.
func readCatalogVersion(ctx context.Context, db pgdb.Querier) (version string, err error) {
	err = db.QueryRow(ctx, versionSQL).Scan(&version)
	return version, err
}

// currentCatalog asks each time whether the catalog has changed, since a column
// that was left out would be lost. The version is read first, so it is never the newer.
func (s *Store) currentCatalog(ctx context.Context, tx pgx.Tx) (*tableSet, error) {
	version, err := readCatalogVersion(ctx, tx)
	if known := s.lastCatalog.Load(); err != nil || known != nil && known.version == version {
		return known, err
	}
	c, err := readCatalog(ctx, tx)
	if err == nil {
		err = c.readIdentities(ctx, tx)
	}
	if err != nil {
		return nil, err
	}
	c.version = version
	s.lastCatalog.Store(c)
	return c, nil
}

func readCatalog(ctx context.Context, tx pgx.Tx) (*tableSet, error) {
	rows, _ := tx.Query(ctx, strings.Replace(catalogSQL, "KEY_COLUMN", pgkey.DescribeSQL(`c.oid`, `t.key`, `t.ordered`), 1))
	tables, err := pgx.CollectRows(rows, pgx.RowTo[*table])
	if err != nil {
		return nil, err
	}
	c := &tableSet{byOID: map[uint32]*table{}}
	names := make([]string, len(tables))
	for i, t := range tables {
		c.byOID[t.OID], names[i] = t, t.String()+" by "+pgdb.Quote(t.Key)
		if t.Key == "" {
			t.Column, names[i] = pgkey.Global, t.String()+" globally"
		} else if t.Column.Ordered {
			names[i] += " in order"
		}
	}
	slices.Sort(names)
	c.summary = strings.Join(names, ", ")
	ordered, cycles := sqlschema.Order(tables, func(t *table) (parents []*table) {
		for _, l := range t.parents() {
			if parent := c.byOID[l.Parent]; parent != nil {
				parents = append(parents, parent)
			}
		}
		return parents
	})
	c.tables, c.cyclic = ordered, len(cycles) > 0
	return c, nil
}

func (c *tableSet) readIdentities(ctx context.Context, tx pgx.Tx) error {
	rows, _ := tx.Query(ctx, `SELECT found::oid, columns::text[] FROM sharding.carried(), sharding.identity(found) WHERE is_unique`)
	var oid uint32
	var columns []string
	_, err := pgx.ForEachRow(rows, []any{&oid, &columns}, func() error {
		if t := c.byOID[oid]; t != nil {
			t.identity = slices.Clone(columns)
		}
		return nil
	})
	return err
}

func (c *tableSet) find(match func(*table) bool) *table {
	if i := slices.IndexFunc(c.tables, match); i >= 0 {
		return c.tables[i]
	}
	return nil
}

// movableCatalog returns the catalog, unless moving its tables could lose rows.
func (s *Store) movableCatalog(ctx context.Context, tx pgx.Tx) (*tableSet, error) {
	c, err := s.currentCatalog(ctx, tx)
	if err != nil {
		return nil, err
	}
	for _, t := range c.tables {
		var problem string
		var remedy migrate.Remedy
		switch {
		case t.Column.Name == "":
			problem = "no longer has its key column " + pgdb.Quote(t.Key)
		case t.Filtered:
			problem = "has row-level security that hides rows from this role; give it BYPASSRLS"
		case t.Adopted && !t.Tracked:
			problem, remedy = "needs its triggers", migrate.RemedySetup
		case t.Inherited:
			problem = "has tables that inherit from it, whose changes are not tracked"
		case t.Unlogged && !s.db.SkipDurabilityCheck:
			problem, remedy = "is unlogged; make it logged, or accept the risk", migrate.RemedySkipDurability
		}
		for _, l := range t.ForeignKeys {
			if c.byOID[l.Child] == nil {
				problem = "is referred to by " + l.Label + ", which is not sharded; declare that too"
				remedy = migrate.RemedySetup
			}
		}
		if problem != "" {
			return nil, remedy.Errorf("%w: table %s %s", sqlschema.ErrSchema, t, problem)
		}
	}
	return c, nil
}

// checkKeyspace refuses a layout that would part rows which the declarations keep together or in order.
func (c *tableSet) checkKeyspace(keyspace migrate.Keyspace) error {
	if t := c.find(func(t *table) bool { return t.HashTags }); t != nil && !sqlschema.Tagged(keyspace) {
		return fmt.Errorf("%w: table %s is declared with hash tags, and the layout has none", sqlschema.ErrSchema, t)
	}
	if t := c.find(func(t *table) bool { return (t.Column.Integer() || t.Column.Base == "numeric") && !t.Column.Ordered }); t != nil && sqlschema.Ranged(keyspace) {
		return migrate.RemedyOrdered.Errorf(`%w: key ranges would put "10" before "9" in column %s of %s; `+
			`set it up as an ordered integer, and route by keys.IntText`, sqlschema.ErrSchema, pgdb.Quote(t.Key), t)
	}
	return nil
}
