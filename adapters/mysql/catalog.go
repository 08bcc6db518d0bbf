package mysql

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sharding/sharding/shardsql/schema"
)

// A table is one of the user's, as the database defines it now.
type table struct {
	server       *server
	name         string
	kind         schema.Kind
	keyName      string
	form         keyForm // as Setup found it
	adoption     adoption
	exists       bool
	engine, sort string    // as in "InnoDB" and "BASE TABLE"
	columns      []*column // by name, the slot's among them
	indexes      []*index  // the primary key first
	parents      []*reference
	children     []*reference
	triggers     []trigger
}

// An adoption says how far a table is from having a slot in every row.
type adoption int

const (
	unadopted adoption = iota
	adopting           // new rows need a slot
	adopted
)

type index struct {
	name    string
	unique  bool
	columns []string // empty for an expression or a column's first bytes
}

// A reference is a foreign key.
type reference struct {
	schema.ForeignKey
	child, parent      *table // parent is nil if it is in another database
	onDelete, onUpdate string
}

func (t *table) String() string { return quote(t.name) }

func (t *table) sharded() bool { return t != nil && t.kind == schema.Sharded }

func (t *table) column(name string) *column {
	return first(t.columns, func(c *column) bool { return strings.EqualFold(c.name, name) })
}

func first[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}

// copied returns the columns that are not computed from others.
func (t *table) copied() []*column {
	return slices.DeleteFunc(slices.Clone(t.columns), func(c *column) bool { return c.generated })
}

// key returns a row's key. The prefix is empty or ends in a dot.
func (t *table) key(prefix string) string { return t.form.expression(prefix + quote(t.keyName)) }

func (t *table) hasSlotIndex() bool {
	return slices.ContainsFunc(t.indexes, func(i *index) bool { return i.name == slotColumn })
}

func (t *table) indexed() bool {
	return slices.ContainsFunc(t.indexes, func(i *index) bool {
		return i.name == slotColumn && slices.Equal(i.columns, []string{slotColumn, t.keyName})
	})
}

// identity returns the first whole key that a mark can hold, or else the longest start of one.
func (t *table) identity() (best identity) {
	for _, index := range t.indexes {
		id := identity{index: index.name}
		for _, name := range index.columns {
			c := t.column(name)
			if !index.unique || c == nil || !c.identifies() {
				break
			}
			id.columns = append(id.columns, c)
		}
		if id.unique = len(id.columns) == len(index.columns); id.unique {
			return id
		}
		if len(id.columns) > len(best.columns) {
			best = id
		}
	}
	return best
}

// A catalog is all the tables of a database, by name, except the adapter's own.
type catalog struct {
	tables []*table
}

func (c *catalog) table(name string) *table {
	i, ok := slices.BinarySearchFunc(c.tables, name, func(t *table, name string) int { return cmp.Compare(t.name, name) })
	if !ok {
		return nil
	}
	return c.tables[i]
}

// of returns the tables of a kind that exist.
func (c *catalog) of(kind schema.Kind) []*table {
	return slices.DeleteFunc(slices.Clone(c.tables), func(t *table) bool { return t.kind != kind || !t.exists })
}

// readCatalog also works on a database that has never seen Setup.
func (c *session) readCatalog() (*catalog, error) {
	r := catalogReader{c, map[string]*table{}}
	for _, step := range []func() error{r.tables, r.declarations, r.columns, r.indexes, r.references, r.triggers} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	found := &catalog{}
	for name, t := range r.byName {
		if !strings.HasPrefix(name, "sharding_") && (t.exists || t.kind != schema.Undeclared) {
			slices.SortFunc(t.columns, func(a, b *column) int { return cmp.Compare(a.name, b.name) })
			found.tables = append(found.tables, t)
		}
	}
	slices.SortFunc(found.tables, func(a, b *table) int { return cmp.Compare(a.name, b.name) })
	for _, t := range found.tables {
		for _, r := range t.parents {
			if r.parent != nil {
				r.parent.children = append(r.parent.children, r)
			}
		}
	}
	return found, nil
}

// A catalogReader joins nothing in SQL: MariaDB would open every table of the server for that.
type catalogReader struct {
	*session
	byName map[string]*table
}

// users keeps a query to the user's tables, so that the server opens none of the adapter's.
func users(column string) string { return "CAST(left(" + column + ", 9) AS BINARY) <> 'sharding_'" }

func (r catalogReader) table(name string) *table {
	if r.byName[name] == nil {
		r.byName[name] = &table{server: r.server, name: name, kind: schema.Undeclared}
	}
	return r.byName[name]
}

func (r catalogReader) tables() error {
	var name, engine, sort string
	return r.each(`SELECT TABLE_NAME, coalesce(ENGINE, ''), TABLE_TYPE FROM information_schema.TABLES
		WHERE TABLE_SCHEMA = database() AND TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')`, []any{&name, &engine, &sort}, func() {
		t := r.table(name)
		t.exists, t.engine, t.sort = true, engine, sort
	})
}

var kinds = map[string]schema.Kind{"sharded": schema.Sharded, "reference": schema.Reference, "local": schema.Local}

func (r catalogReader) declarations() error {
	if r.byName["sharding_tables"] == nil {
		return nil
	}
	var row table
	var kind string
	return r.each(`SELECT name, kind, key_column, key_form, adoption FROM sharding_tables`,
		[]any{&row.name, &kind, &row.keyName, &row.form, &row.adoption}, func() {
			t := r.table(row.name)
			t.kind, t.keyName, t.form, t.adoption = kinds[kind], row.keyName, row.form, row.adoption
		})
}

func (r catalogReader) columns() error {
	var name, extra string
	var row column
	return r.each(`SELECT TABLE_NAME, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, coalesce(CHARACTER_SET_NAME, ''), coalesce(COLLATION_NAME, ''),
			IS_NULLABLE = 'YES', coalesce(GENERATION_EXPRESSION, ''), lower(EXTRA)
		FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = database() AND `+users("TABLE_NAME"),
		[]any{&name, &row.name, &row.dataType, &row.fullType, &row.charset, &row.collation, &row.nullable, &row.expression, &extra}, func() {
			c, t := row, r.table(name)
			c.autoIncrement, c.touched = strings.Contains(extra, "auto_increment"), strings.Contains(extra, "on update")
			c.generated, c.stored = c.expression != "", strings.Contains(extra, "stored")
			t.columns = append(t.columns, &c)
		})
}

func (r catalogReader) indexes() error {
	var name, column string
	var row index
	return r.each(`SELECT TABLE_NAME, INDEX_NAME, NOT NON_UNIQUE, if(SUB_PART IS NULL, coalesce(COLUMN_NAME, ''), '')
		FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = database() AND `+users("TABLE_NAME")+`
		ORDER BY INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX`,
		[]any{&name, &row.name, &row.unique, &column}, func() {
			t := r.table(name)
			if len(t.indexes) == 0 || t.indexes[len(t.indexes)-1].name != row.name {
				t.indexes = append(t.indexes, &index{name: row.name, unique: row.unique})
			}
			last := t.indexes[len(t.indexes)-1]
			last.columns = append(last.columns, column)
		})
}

func (r catalogReader) references() error {
	var child, name, column, database, parent, parentColumn string
	err := r.each(`SELECT TABLE_NAME, CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
		FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = database() AND REFERENCED_TABLE_NAME IS NOT NULL AND `+users("TABLE_NAME")+`
		ORDER BY CONSTRAINT_NAME, ORDINAL_POSITION`, []any{&child, &name, &column, &database, &parent, &parentColumn}, func() {
		t := r.table(child)
		if len(t.parents) == 0 || t.parents[len(t.parents)-1].Name != name {
			key := &reference{ForeignKey: schema.ForeignKey{Name: name, Parent: quote(database) + "." + quote(parent)}, child: t}
			if database == r.database {
				key.Parent, key.parent = quote(parent), r.table(parent)
			}
			t.parents = append(t.parents, key)
		}
		last := t.parents[len(t.parents)-1]
		last.Columns, last.ParentColumns = append(last.Columns, column), append(last.ParentColumns, parentColumn)
	})
	if err != nil || child == "" {
		return err
	}
	var onDelete, onUpdate string
	return r.each(`SELECT TABLE_NAME, CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE FROM information_schema.REFERENTIAL_CONSTRAINTS
		WHERE CONSTRAINT_SCHEMA = database() AND `+users("TABLE_NAME"), []any{&child, &name, &onDelete, &onUpdate}, func() {
		if key := first(r.table(child).parents, func(key *reference) bool { return key.Name == name }); key != nil {
			key.onDelete, key.onUpdate = onDelete, onUpdate
		}
	})
}

func (r catalogReader) triggers() error {
	var name string
	var row trigger
	return r.each(`SELECT EVENT_OBJECT_TABLE, TRIGGER_NAME, concat(ACTION_TIMING, ' ', EVENT_MANIPULATION), coalesce(ACTION_STATEMENT, '')
		FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = database() AND `+users("EVENT_OBJECT_TABLE")+`
		ORDER BY ACTION_ORDER, TRIGGER_NAME`,
		[]any{&name, &row.name, &row.event, &row.body}, func() {
			t := r.table(name)
			t.triggers = append(t.triggers, row)
		})
}

// A catalogCache keeps the catalogs of the latest moves, since reading one takes
// too long for a freeze. A move during which the definitions change never commits.
type catalogCache struct {
	mu      sync.Mutex
	byEpoch map[uint64]*catalog
}

func (cache *catalogCache) get(epoch uint64) *catalog {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	return cache.byEpoch[epoch]
}

func (cache *catalogCache) put(epoch uint64, found *catalog) {
	const kept = 16
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if len(cache.byEpoch) == 0 || len(cache.byEpoch) == kept {
		cache.byEpoch = map[uint64]*catalog{}
	}
	cache.byEpoch[epoch] = found
}

// movable reads the catalog for a move, unless moving its tables could lose rows.
func (s *Store) movable(c *session, epoch uint64) (*catalog, error) {
	found, err := c.readCatalog()
	if err != nil {
		return nil, err
	}
	if err := refusal(found.problems()); err != nil {
		return nil, err
	}
	if epoch != 0 {
		s.catalogs.put(epoch, found)
	}
	return found, nil
}

// catalogOf is movable for a move that may have read it already.
func (s *Store) catalogOf(c *session, epoch uint64) (*catalog, error) {
	if found := s.catalogs.get(epoch); found != nil {
		return found, nil
	}
	return s.movable(c, epoch)
}

// shape describes a sharded table alike on the nodes between which its rows can move.
func (t *table) shape() string {
	parts := []string{fmt.Sprintf("%s by %s (%s)", t, quote(t.keyName), t.form)}
	for _, c := range t.copied() {
		parts = append(parts, quote(c.name)+" "+c.definition())
	}
	var keys []string
	for _, r := range t.parents {
		keys = append(keys, fmt.Sprintf("foreign key %q to %s %q", r.Columns, r.Parent, r.ParentColumns))
	}
	slices.Sort(keys)
	id := t.identity()
	keys = append(keys, "identified by ("+joinEach(id.columns, ", ", func(c *column) string { return quote(c.name) })+")")
	return strings.Join(append(parts, keys...), ", ")
}

func (c *catalog) shapes() (shapes []string) {
	for _, t := range c.of(schema.Sharded) {
		shapes = append(shapes, t.shape())
	}
	return shapes
}
