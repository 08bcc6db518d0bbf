package admin

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/shardsql"
)

// A template is what a new node takes from its model.
type template struct {
	model       database
	charset     string
	definitions []definition
	tables      []shardsql.Table
	reference   []string
	strict      bool
	migrations  []string // as tuples
}

func (db database) Template(ctx context.Context, _ string) (sqladmin.Template, error) {
	b := &template{model: db}
	return b, db.Session(ctx, 0, b.read)
}

func (b *template) CreateDatabase(ctx context.Context, dsn string) error {
	cfg, err := mydb.ParseDSN(dsn)
	if err != nil {
		return err
	}
	statement := "CREATE DATABASE IF NOT EXISTS " + mydb.Quote(cfg.DBName) + " " + b.charset
	cfg.DBName = ""
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return err
	}
	server := sql.OpenDB(connector)
	_, err = server.ExecContext(ctx, statement)
	return mydb.Wrap(errors.Join(err, server.Close()))
}

// Rehearse can try nothing, since MySQL cannot undo DDL.
func (*template) Rehearse(context.Context, sqladmin.Database) error { return nil }

type definition struct {
	mydb.Object
	mode string // the sql_mode that it was written for, if it has one
}

// selectObjects lists the user's, in an order in which they can be made, apart from views of views.
const selectObjects = `SELECT sort, name FROM (
	SELECT if(TABLE_TYPE = 'VIEW', 3, 1) AS turn, 0 AS place, CAST(if(TABLE_TYPE = 'VIEW', 'VIEW', 'TABLE') AS BINARY) AS sort, CAST(TABLE_NAME AS BINARY) AS name
	FROM information_schema.TABLES WHERE TABLE_SCHEMA = database()
	UNION ALL SELECT 2, 0, CAST(ROUTINE_TYPE AS BINARY), CAST(ROUTINE_NAME AS BINARY) FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = database()
	UNION ALL SELECT 4, ACTION_ORDER, 'TRIGGER', CAST(TRIGGER_NAME AS BINARY) FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = database()
) objects WHERE left(name, 9) <> 'sharding_' ORDER BY turn, place, name`

func userObjects(c *mydb.Session) (objects []mydb.Object, err error) {
	var o mydb.Object
	err = c.Each(selectObjects, []any{&o.Kind, &o.Name}, func() { objects = append(objects, o) })
	return objects, err
}

func (b *template) read(c *mydb.Session) error {
	found, err := catalog.Read(c)
	if err != nil {
		return err
	}
	for _, t := range slices.Concat(found.Of(sqlschema.Sharded), found.Of(sqlschema.Reference), found.Of(sqlschema.Local)) {
		b.tables = append(b.tables, t.Declared())
	}
	b.reference = found.Generic().Names(sqlschema.Reference)
	err = c.Scan(`SELECT concat('CHARACTER SET ', @@character_set_database, ' COLLATE ', @@collation_database),
		(SELECT coalesce(max(strict), false) FROM sharding_tables)`, &b.charset, &b.strict)
	if err != nil {
		return err
	}
	b.migrations, err = mydb.List[string](c, `SELECT concat('(X''', hex(name), ''', X''', hex(digest), ''', ', progress, ', ', doubtful, ', ', done, ')') FROM sharding_migrations`)
	if err != nil {
		return err
	}
	objects, err := userObjects(c)
	for _, o := range objects {
		d, err := show(c, o)
		if err != nil {
			return err
		}
		b.definitions = append(b.definitions, d)
	}
	return err
}

func show(c *mydb.Session, o mydb.Object) (definition, error) {
	columns := map[string]int{"TABLE": 2, "VIEW": 4, "TRIGGER": 7}[o.Kind]
	values, dest := mydb.RawRow(cmp.Or(columns, 6))
	d := definition{Object: o}
	err := c.Each("SHOW CREATE "+o.Kind+" "+mydb.Quote(o.Name), dest, func() {
		if d.Statement = string(values[1]); o.Kind != "TABLE" && o.Kind != "VIEW" {
			d.mode, d.Statement = mydb.HexLiteral(string(values[1])), string(values[2])
		}
	})
	if err == nil && d.Statement == "" {
		err = fmt.Errorf("%w: this user may not read the text of %s %s", sqlschema.ErrSettings, strings.ToLower(o.Kind), mydb.Quote(o.Name))
	}
	return d, err
}

func (b *template) Build(ctx context.Context, target sqladmin.Database, node string, ids sqladmin.IDs) error {
	db := target.(database)
	// The user's triggers come last, or the reference rows would fire them.
	triggers := len(b.definitions)
	if i := slices.IndexFunc(b.definitions, func(d definition) bool { return d.Kind == "TRIGGER" }); i >= 0 {
		triggers = i
	}
	err := db.define(ctx, func(c *mydb.Session) error {
		if err := create(c, b.definitions[:triggers]); err != nil {
			return err
		}
		if err := setUp(c, b.tables...); err != nil {
			return err
		}
		if err := c.SetStrict(b.strict); err != nil || len(b.migrations) == 0 {
			return err
		}
		return c.Exec("REPLACE INTO sharding_migrations VALUES " + strings.Join(b.migrations, ","))
	})
	if err == nil {
		err = db.CopyReference(ctx, b.model, b.reference)
	}
	if err == nil {
		err = db.define(ctx, func(c *mydb.Session) error { return create(c, b.definitions[triggers:]) })
	}
	if err == nil {
		err = db.SaveSeries(ctx, node, ids.Series)
	}
	if err != nil {
		return err
	}
	return db.Interleave(ctx, ids.Series.ByNode[node], ids.Floors)
}

// create makes those that are missing. A view of a view waits for its turn.
func create(c *mydb.Session, definitions []definition) error {
	present, err := userObjects(c)
	if err != nil {
		return err
	}
	rest := slices.DeleteFunc(slices.Clone(definitions), func(d definition) bool { return slices.Contains(present, mydb.Object{Kind: d.Kind, Name: d.Name}) })
	for failures := 0; len(rest) > 0; rest = rest[1:] {
		switch err := createOne(c, rest[0]); {
		case err == nil:
			failures = 0
		case mydb.HasNumber(err, mydb.UnknownTable) && failures < len(rest):
			rest, failures = append(rest, rest[0]), failures+1
		default:
			return fmt.Errorf("creating %s %s: %w", strings.ToLower(rest[0].Kind), mydb.Quote(rest[0].Name), err)
		}
	}
	return nil
}

func createOne(c *mydb.Session, d definition) error {
	if d.mode == "" {
		return c.Exec(d.Statement)
	}
	if err := c.Exec("SET @sharding_mode = @@sql_mode, sql_mode = _ascii " + d.mode); err != nil {
		return err
	}
	return cmp.Or(c.Exec(d.Statement), c.Exec("SET sql_mode = @sharding_mode"))
}
