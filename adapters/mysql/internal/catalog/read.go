package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/shardsql"
)

// Read also works on a database that has never seen Setup.
func Read(c *mydb.Session) (*Catalog, error) {
	found := &Catalog{Server: c.Server}
	r := catalogReader{c, found, map[string]*Table{}}
	for _, step := range []func() error{r.tables, r.declarations, r.columns, r.indexes, r.references, r.triggers} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	for name, t := range r.byName {
		slices.SortFunc(t.Columns, func(a, b *Column) int { return cmp.Compare(a.Name, b.Name) })
		if !strings.HasPrefix(name, "sharding_") && (t.Exists || t.Kind != sqlschema.Undeclared) {
			found.Tables = append(found.Tables, t)
		}
	}
	for _, name := range []string{"sharding_claims", "sharding_counters"} {
		if t := r.byName[name]; t != nil {
			t.Kind, found.own = sqlschema.Global, append(found.own, t)
		}
	}
	slices.SortFunc(found.Tables, func(a, b *Table) int { return cmp.Compare(a.Name, b.Name) })
	for _, t := range found.Tables {
		for _, r := range t.Parents {
			if r.Parent != nil {
				r.Parent.Children = append(r.Parent.Children, r)
			}
		}
	}
	found.shapes = sync.OnceValue(func() (shapes []string) {
		for _, t := range found.Moving() {
			shapes = append(shapes, t.Shape())
		}
		return shapes
	})
	found.idLimits = found.findIDLimits()
	return found, nil
}

// A catalogReader joins nothing in SQL: MariaDB would open every table of the server for that.
type catalogReader struct {
	*mydb.Session
	found  *Catalog
	byName map[string]*Table
}

// users keeps a query to the user's tables and the adapter's global ones, so that the server opens no other.
func users(column string) string {
	return "(CAST(left(" + column + ", 9) AS BINARY) <> 'sharding_' OR " + column + " IN ('sharding_claims', 'sharding_counters'))"
}

func (r catalogReader) table(name string) *Table {
	if r.byName[name] == nil {
		r.byName[name] = &Table{catalog: r.found, Name: name, Kind: sqlschema.Undeclared}
	}
	return r.byName[name]
}

func (r catalogReader) tables() error {
	var name, engine, sort string
	return r.Each(`SELECT TABLE_NAME, coalesce(ENGINE, ''), TABLE_TYPE FROM information_schema.TABLES
		WHERE TABLE_SCHEMA = database() AND TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED', 'SEQUENCE')`, []any{&name, &engine, &sort}, func() {
		if sort == "SEQUENCE" {
			r.found.Sequences = append(r.found.Sequences, name)
			return
		}
		t := r.table(name)
		t.Exists, t.engine, t.tableType = true, engine, sort
	})
}

var kinds = map[string]shardsql.Kind{"sharded": sqlschema.Sharded, "reference": sqlschema.Reference, "local": sqlschema.Local, "global": sqlschema.Global}

func (r catalogReader) declarations() (err error) {
	if r.byName["sharding_store"] != nil {
		if r.found.Node, err = mydb.ReadNode(r.Ctx, r.Conn); err != nil && !errors.Is(err, sqlschema.ErrNotSetUp) {
			return err
		}
	}
	if r.byName["sharding_tables"] == nil {
		return nil
	}
	var row Table
	var kind string
	var distinct, claimed []byte
	return r.Stream(`SELECT name, kind, key_column, key_form, adoption, unconfined, hash_tags, coalesce(distinct_names, 'null'),
		coalesce(claimed, 'null'), versions, invoker FROM sharding_tables`,
		[]any{&row.Name, &kind, &row.KeyName, &row.Form, &row.Adoption, &row.Unconfined, &row.HashTags, &distinct, &claimed, &row.versions, &row.Invoker}, func() error {
			t := r.table(row.Name)
			t.Kind, t.KeyName, t.Form, t.Adoption, t.Unconfined, t.HashTags = kinds[kind], row.KeyName, row.Form, row.Adoption, row.Unconfined, row.HashTags
			t.versions, t.Invoker = row.versions, row.Invoker
			return cmp.Or(json.Unmarshal(distinct, &t.Distinct), json.Unmarshal(claimed, &t.Claimed))
		})
}

func (r catalogReader) columns() error {
	var name, extra string
	var row Column
	return r.Each(`SELECT TABLE_NAME, COLUMN_NAME, ORDINAL_POSITION, DATA_TYPE, COLUMN_TYPE, coalesce(CHARACTER_SET_NAME, ''), coalesce(COLLATION_NAME, ''),
			IS_NULLABLE = 'YES', coalesce(GENERATION_EXPRESSION, ''), coalesce(COLUMN_DEFAULT, 'NULL'), lower(EXTRA)
		FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = database() AND `+users("TABLE_NAME"),
		[]any{&name, &row.Name, &row.position, &row.DataType, &row.FullType, &row.charset, &row.collation, &row.nullable, &row.expression, &row.fallback, &extra}, func() {
			c, t := row, r.table(name)
			c.autoIncrement, c.touched = strings.Contains(extra, "auto_increment"), strings.Contains(extra, "on update")
			c.generated, c.stored, c.invisible = c.expression != "", strings.Contains(extra, "stored"), strings.Contains(extra, "invisible")
			if !c.invisible || !strings.HasPrefix(c.Name, "sharding_") {
				t.Columns = append(t.Columns, &c)
			}
		})
}

func (r catalogReader) indexes() error {
	var name, column string
	var row Index
	var p part
	usable, expression := "IS_VISIBLE = 'YES'", "coalesce(EXPRESSION, '')"
	if r.MariaDB {
		usable, expression = "IGNORED = 'NO'", "''"
	}
	return r.Each(`SELECT TABLE_NAME, INDEX_NAME, NOT NON_UNIQUE, INDEX_TYPE = 'BTREE' AND `+usable+`, if(SUB_PART IS NULL, coalesce(COLUMN_NAME, ''), ''),
			coalesce(COLUMN_NAME, ''), coalesce(SUB_PART, 0), `+expression+`
		FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = database() AND `+users("TABLE_NAME")+` AND `+users("INDEX_NAME")+`
		ORDER BY INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX`,
		[]any{&name, &row.Name, &row.unique, &row.ordered, &column, &p.column, &p.prefix, &p.expression}, func() {
			t := r.table(name)
			if len(t.Indexes) == 0 || t.Indexes[len(t.Indexes)-1].Name != row.Name {
				t.Indexes = append(t.Indexes, &Index{Name: row.Name, unique: row.unique, ordered: row.ordered})
			}
			last := t.Indexes[len(t.Indexes)-1]
			last.Columns, last.parts = append(last.Columns, column), append(last.parts, p)
		})
}

func (r catalogReader) references() error {
	var child, name, column, database, parent, parentColumn string
	err := r.Each(`SELECT TABLE_NAME, CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
		FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = database() AND REFERENCED_TABLE_NAME IS NOT NULL AND `+users("TABLE_NAME")+`
		ORDER BY CONSTRAINT_NAME, ORDINAL_POSITION`, []any{&child, &name, &column, &database, &parent, &parentColumn}, func() {
		t := r.table(child)
		if len(t.Parents) == 0 || t.Parents[len(t.Parents)-1].Name != name {
			key := &ForeignKey{ForeignKey: sqlschema.ForeignKey{Name: name, ParentName: mydb.Quote(database) + "." + mydb.Quote(parent)}, Child: t}
			if database == r.Database {
				key.ParentName, key.Parent = mydb.Quote(parent), r.table(parent)
			}
			t.Parents = append(t.Parents, key)
		}
		last := t.Parents[len(t.Parents)-1]
		last.Columns, last.ParentColumns = append(last.Columns, column), append(last.ParentColumns, parentColumn)
	})
	if err != nil || child == "" {
		return err
	}
	var onDelete, onUpdate string
	return r.Each(`SELECT TABLE_NAME, CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE FROM information_schema.REFERENTIAL_CONSTRAINTS
		WHERE CONSTRAINT_SCHEMA = database() AND `+users("TABLE_NAME"), []any{&child, &name, &onDelete, &onUpdate}, func() {
		if key := mydb.First(r.table(child).Parents, func(key *ForeignKey) bool { return key.Name == name }); key != nil {
			key.OnDelete, key.OnUpdate = onDelete, onUpdate
		}
	})
}

func (r catalogReader) triggers() error {
	var name string
	var row Trigger
	return r.Each(`SELECT EVENT_OBJECT_TABLE, TRIGGER_NAME, concat(ACTION_TIMING, ' ', EVENT_MANIPULATION), coalesce(ACTION_STATEMENT, '')
		FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = database() AND `+users("EVENT_OBJECT_TABLE")+`
		ORDER BY ACTION_ORDER, TRIGGER_NAME`,
		[]any{&name, &row.Name, &row.Event, &row.Body}, func() {
			t := r.table(name)
			t.Triggers = append(t.Triggers, row)
		})
}

// ReadDB is [Read] on a session of its own.
func ReadDB(ctx context.Context, db *mydb.DB) (found *Catalog, err error) {
	err = db.Session(ctx, 0, func(c *mydb.Session) error {
		found, err = Read(c)
		return err
	})
	return found, err
}
