package admin

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/adapters/mysql/internal/rights"
	"github.com/sharding/sharding/adapters/mysql/internal/upgrade"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/shardsql"
)

// A template is what a new node takes from its model.
type template struct {
	model    database
	server   mydb.Server
	settings map[string]string
	charset  string
	origin   string
	// The user's triggers and events are active, so they come after the reference rows.
	passive, active []catalog.Definition
	tables          []shardsql.Table
	reference       []string // and migration tools' records, whose rows are copied too
	strict          bool
	migrations      []string // as tuples
	grants          map[mydb.Sibling][]rights.Grant
	users           []string // who are connected to it
}

func (db database) Template(ctx context.Context, _ string) (sqladmin.Template, error) {
	b := &template{model: db, grants: map[mydb.Sibling][]rights.Grant{}}
	return b, db.Session(ctx, 0, b.read)
}

func (b *template) read(c *mydb.Session) error {
	found, err := catalog.Read(c)
	if err == nil {
		err = found.ReadPrograms(c)
	}
	if err != nil {
		return err
	}
	for _, t := range slices.Concat(found.Moving(), found.Of(sqlschema.Reference), found.Of(sqlschema.Local)) {
		b.tables = append(b.tables, t.Declared())
	}
	b.server, b.origin, b.reference = *c.Server, found.Node.Origin, found.Generic().Names(sqlschema.Reference)
	for _, t := range found.Tables {
		if t.Exists && t.HasVersions() {
			b.reference = append(b.reference, t.String())
		}
	}
	if b.charset, err = databaseCharset(c); err != nil {
		return err
	}
	if b.settings, err = mydb.ReadSettings(c.Ctx, c.Conn, c.Server); err != nil {
		return err
	}
	if b.strict, err = c.Exists("sharding_bypass WHERE strict"); err != nil {
		return err
	}
	b.migrations, err = mydb.List[string](c, `SELECT concat('(X''', hex(name), ''', X''', hex(digest), ''', ', progress, ', ', doubtful, ', ', done, ', NULL)') FROM sharding_migrations`)
	if err != nil {
		return err
	}
	for _, sibling := range append(found.Siblings(), "") {
		if b.grants[sibling], err = rights.Read(c, sibling.Of(c.Database)); err != nil {
			return err
		}
	}
	if b.users, err = mydb.List[string](c, "SELECT DISTINCT USER FROM information_schema.PROCESSLIST WHERE "+c.UsesNode()+" AND COMMAND IN ('Query', 'Sleep', 'Execute', 'Prepare')"); err != nil {
		return err
	}
	return b.readDefinitions(c, found)
}

func (b *template) readDefinitions(c *mydb.Session, found *catalog.Catalog) error {
	var objects []mydb.Object
	for _, name := range found.Sequences {
		objects = append(objects, mydb.Object{Kind: "SEQUENCE", Name: name})
	}
	for _, t := range found.Tables {
		if t.Exists {
			objects = append(objects, mydb.Object{Kind: "TABLE", Name: t.Name})
		}
		for _, trigger := range slices.DeleteFunc(slices.Clone(t.Triggers), catalog.Trigger.Ours) {
			objects = append(objects, mydb.Object{Kind: "TRIGGER", Name: trigger.Name})
		}
	}
	for _, p := range found.Programs {
		objects = append(objects, mydb.Object{Kind: p.Kind, Name: p.Name})
	}
	for _, o := range objects {
		d, err := found.Show(c, o.Kind, o.Name)
		switch {
		case err != nil:
			return err
		case o.Kind != "TABLE" && found.NamesItselfInText(d.Statement):
			return fmt.Errorf("%w: %s has the name of database %s in a string, so its copy could use this node's rows; take that out",
				sqlschema.ErrSchema, catalog.Program{Kind: o.Kind, Name: o.Name}, mydb.Quote(c.Database))
		case o.Kind == "TRIGGER" || o.Kind == "EVENT":
			b.active = append(b.active, d)
		default:
			b.passive = append(b.passive, d)
		}
	}
	return nil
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
	if err = b.compare(ctx, server); err == nil {
		_, err = server.ExecContext(ctx, statement)
	}
	return mydb.Wrap(errors.Join(err, server.Close()))
}

// Rehearse can only compare the servers, since MySQL cannot undo DDL.
func (b *template) Rehearse(ctx context.Context, db sqladmin.Database) error {
	if db == nil {
		return nil
	}
	return mydb.Wrap(b.compare(ctx, db.(database).Pool))
}

// compare refuses a server that would answer otherwise than the model's, or lacks one of its accounts.
func (b *template) compare(ctx context.Context, server *sql.DB) error {
	var mariaDB bool
	if err := server.QueryRowContext(ctx, "SELECT version() LIKE '%MariaDB%'").Scan(&mariaDB); err != nil {
		return err
	} else if mariaDB != b.server.MariaDB {
		return fmt.Errorf("%w: one server is MySQL and the other MariaDB", sqlschema.ErrSettings)
	}
	settings, err := mydb.ReadSettings(ctx, server, &b.server)
	if err != nil {
		return err
	}
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if settings[name] != b.settings[name] {
			failures = append(failures, fmt.Errorf("%w: the new server's setting of %s is %q, and the cluster's is %q; make them alike, or a key's answers could change when it moves",
				sqlschema.ErrSettings, name, settings[name], b.settings[name]))
		}
	}
	users := slices.Clone(b.users)
	for _, grants := range b.grants {
		for _, g := range grants {
			users = append(users, g.User)
		}
	}
	slices.Sort(users)
	for _, user := range slices.Compact(users) {
		var known bool
		err := server.QueryRowContext(ctx, "SELECT count(*) > 0 FROM mysql.user WHERE CAST(User AS BINARY) = "+mydb.HexLiteral(user)).Scan(&known)
		switch {
		case mydb.HasNumber(err, mydb.TableDenied, mydb.DatabaseDenied):
			return errors.Join(append(failures, rights.ErrUnreadable)...)
		case err != nil:
			return err
		case !known:
			failures = append(failures, fmt.Errorf("%w: account %s uses the cluster, and the new server lacks it; create it there", sqlschema.ErrSettings, mydb.Quote(user)))
		}
	}
	return errors.Join(failures...)
}

func (b *template) Build(ctx context.Context, target sqladmin.Database, node string, ids sqladmin.IDs) error {
	db := target.(database)
	err := b.Rehearse(ctx, db)
	if err == nil {
		err = db.define(ctx, b.createPassive)
	}
	if err == nil {
		err = db.CopyReference(ctx, b.model, b.reference)
	}
	if err == nil {
		err = db.SaveSeries(ctx, node, ids.Series)
	}
	if err != nil {
		return err
	}
	return db.define(ctx, func(c *mydb.Session) error { return b.activate(c, ids.Floors) })
}

func (b *template) createPassive(c *mydb.Session) error {
	charset, err := databaseCharset(c)
	if err == nil && charset != b.charset {
		if err = c.Alter("ALTER DATABASE " + b.charset); err == nil {
			err = c.Exec("USE " + mydb.Quote(c.Database))
		}
	}
	if err == nil {
		err = create(c, b.passive)
	}
	if err == nil {
		err = sqladmin.SetUpWith(c.Ctx, &definer{Session: c, staysSetUp: true}, b.tables...)
	}
	if err == nil {
		err = c.Alter("UPDATE sharding_store SET edition = edition + 1, origin = " + mydb.HexLiteral(b.origin))
	}
	if err == nil && !b.strict {
		err = c.Alter("UPDATE sharding_bypass SET strict = false")
	}
	if err == nil && len(b.migrations) > 0 {
		err = c.Exec("REPLACE INTO sharding_migrations VALUES " + strings.Join(b.migrations, ","))
	}
	return err
}

// activate adopts the node, which has no sharded rows, and lets the model's accounts in.
func (b *template) activate(c *mydb.Session, floors map[string]uint64) error {
	if err := create(c, b.active); err != nil {
		return err
	}
	if err := rights.Carry(c, b.grants[""], c.Database); err != nil {
		return err
	}
	d, err := load(c)
	if err == nil {
		err = d.requireAdoptable()
	}
	if err != nil {
		return err
	}
	d.found.Node.Stage, d.found.Node.IDsRaised = mydb.Adopted, false
	for _, t := range d.found.Moving() {
		t.Adoption = catalog.Checked
	}
	if err := d.interleave(floors); err != nil {
		return err
	}
	for _, sibling := range d.found.Siblings() {
		if err == nil {
			err = rights.Carry(c, b.grants[sibling], sibling.Of(c.Database))
		}
	}
	if err != nil {
		return err
	}
	return upgrade.Remove(c, d.found) // a former node may have been left out of the upgrade's last step
}

// create makes those that are missing.
func create(c *mydb.Session, definitions []catalog.Definition) error {
	const tableExists, routineExists, triggerExists, eventExists = 1050, 1304, 1359, 1537
	return catalog.CreateAll(definitions, func(d catalog.Definition) error {
		if err := d.Create(c, false); err != nil && !mydb.HasNumber(err, tableExists, routineExists, triggerExists, eventExists) {
			return fmt.Errorf("creating %s: %w", catalog.Program{Kind: d.Kind, Name: d.Name}, err)
		}
		return nil
	})
}
