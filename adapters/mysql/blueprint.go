package mysql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

// A blueprint is what a new node takes from an old one.
type blueprint struct {
	charset     string
	definitions []definition
	tables      []Table
	strict      bool
	migrations  []string // as tuples
	finished    []string // by name
}

type definition struct {
	object
	mode string // the sql_mode that it was written for, if it has one
}

// selectObjects lists the user's, in an order in which they can be made, apart from views of views.
const selectObjects = `SELECT sort, name FROM (
	SELECT if(TABLE_TYPE = 'VIEW', 3, 1) AS turn, 0 AS place, CAST(if(TABLE_TYPE = 'VIEW', 'VIEW', 'TABLE') AS BINARY) AS sort, CAST(TABLE_NAME AS BINARY) AS name
	FROM information_schema.TABLES WHERE TABLE_SCHEMA = database()
	UNION ALL SELECT 2, 0, CAST(ROUTINE_TYPE AS BINARY), CAST(ROUTINE_NAME AS BINARY) FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = database()
	UNION ALL SELECT 4, ACTION_ORDER, 'TRIGGER', CAST(TRIGGER_NAME AS BINARY) FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = database()
) objects WHERE left(name, 9) <> 'sharding_' ORDER BY turn, place, name`

func (c *session) userObjects() (objects []object, err error) {
	var o object
	err = c.each(selectObjects, []any{&o.sort, &o.name}, func() { objects = append(objects, o) })
	return objects, err
}

func (b *blueprint) read(c *session) error {
	found, err := c.readCatalog()
	if err != nil {
		return err
	}
	for _, t := range slices.Concat(found.of(Sharded), found.of(Reference), found.of(Local)) {
		b.tables = append(b.tables, Table{Name: t.name, Key: t.keyName, Kind: t.kind, Ordered: t.form.ordered()})
	}
	err = c.scan(`SELECT concat('CHARACTER SET ', @@character_set_database, ' COLLATE ', @@collation_database),
		(SELECT coalesce(max(strict), false) FROM sharding_tables)`, &b.charset, &b.strict)
	if err != nil {
		return err
	}
	if err := b.readLedger(c); err != nil {
		return err
	}
	objects, err := c.userObjects()
	for _, o := range objects {
		d, err := c.show(o)
		if err != nil {
			return err
		}
		b.definitions = append(b.definitions, d)
	}
	return err
}

func (b *blueprint) readLedger(c *session) (err error) {
	b.migrations, err = list[string](c, `SELECT concat('(X''', hex(name), ''', X''', hex(digest), ''', ', progress, ', ', doubtful, ', ', done, ')') FROM sharding_migrations`)
	if err == nil {
		b.finished, err = list[string](c, "SELECT name FROM sharding_migrations WHERE done ORDER BY name")
	}
	return err
}

func (c *session) show(o object) (definition, error) {
	columns := map[string]int{"TABLE": 2, "VIEW": 4, "TRIGGER": 7}[o.sort]
	values, dest := rawRow(cmp.Or(columns, 6))
	d := definition{object: o}
	err := c.each("SHOW CREATE "+o.sort+" "+quote(o.name), dest, func() {
		if d.statement = string(values[1]); o.sort != "TABLE" && o.sort != "VIEW" {
			d.mode, d.statement = hexLiteral(string(values[1])), string(values[2])
		}
	})
	if err == nil && d.statement == "" {
		err = fmt.Errorf("%w: this user may not read the text of %s %s", ErrSettings, strings.ToLower(o.sort), quote(o.name))
	}
	return d, err
}

func (b *blueprint) build(ctx context.Context, model, s *Store) error {
	// The user's triggers come last, or the reference rows would fire them.
	triggers := slices.IndexFunc(append(slices.Clip(b.definitions), definition{object: object{sort: "TRIGGER"}}), func(d definition) bool { return d.sort == "TRIGGER" })
	err := s.define(ctx, func(c *session) error {
		if err := b.checkEmpty(c); err != nil {
			return err
		}
		if err := c.create(b.definitions[:triggers]); err != nil {
			return err
		}
		if err := c.setup(b.tables); err != nil || len(b.migrations) == 0 {
			return err
		}
		return c.exec("REPLACE INTO sharding_migrations VALUES " + strings.Join(b.migrations, ","))
	})
	if err != nil {
		return err
	}
	if err := CopyReference(ctx, model, s); err != nil {
		return err
	}
	if err := s.SetStrict(ctx, b.strict); err != nil {
		return err
	}
	return s.define(ctx, func(c *session) error { return c.create(b.definitions[triggers:]) })
}

// checkEmpty refuses a database that is in use, whose reference tables would be replaced.
func (b *blueprint) checkEmpty(c *session) error {
	const advice = "a new node must be an empty database"
	found, err := c.readCatalog()
	if err != nil {
		return err
	}
	for _, t := range found.tables {
		if !t.exists || t.kind == Reference {
			continue
		}
		if filled, err := c.exists(t.String()); err != nil || filled {
			return cmp.Or(err, fmt.Errorf("%w: table %s has rows; %s", ErrSchema, t, advice))
		}
	}
	serving, err := c.exists("sharding_fences WHERE state IN (1, 2, 3, 4)")
	switch {
	case serving:
		return fmt.Errorf("%w: the database serves slots; %s", ErrSchema, advice)
	case hasNumber(err, unknownTable):
		return nil
	case err != nil || len(found.of(Sharded)) == 0:
		return err
	}
	return b.checkMissed(c)
}

// checkMissed refuses a database that was a node, or was prepared as one, before a migration.
func (b *blueprint) checkMissed(c *session) error {
	former, err := c.exists("sharding_store WHERE id_offset IS NOT NULL OR EXISTS (SELECT 1 FROM sharding_fences) OR EXISTS (SELECT 1 FROM sharding_migrations)")
	if err != nil || !former {
		return err
	}
	var own blueprint
	if err := own.readLedger(c); err != nil {
		return err
	}
	for _, name := range b.finished {
		if !slices.Contains(own.finished, name) {
			return fmt.Errorf("%w: the database has missed migration %q", ErrSchema, name)
		}
	}
	return nil
}

// create makes those that are missing. A view of a view waits for its turn.
func (c *session) create(definitions []definition) error {
	present, err := c.userObjects()
	if err != nil {
		return err
	}
	rest := slices.DeleteFunc(slices.Clone(definitions), func(d definition) bool { return slices.Contains(present, object{sort: d.sort, name: d.name}) })
	for failures := 0; len(rest) > 0; rest = rest[1:] {
		switch err := c.createOne(rest[0]); {
		case err == nil:
			failures = 0
		case hasNumber(err, unknownTable) && failures < len(rest):
			rest, failures = append(rest, rest[0]), failures+1
		default:
			return fmt.Errorf("creating %s %s: %w", strings.ToLower(rest[0].sort), quote(rest[0].name), err)
		}
	}
	return nil
}

func (c *session) createOne(d definition) error {
	if d.mode == "" {
		return c.exec(d.statement)
	}
	if err := c.exec("SET @sharding_mode = @@sql_mode, sql_mode = _ascii " + d.mode); err != nil {
		return err
	}
	return cmp.Or(c.exec(d.statement), c.exec("SET sql_mode = @sharding_mode"))
}
