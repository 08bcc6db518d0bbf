package mysql

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

//go:embed schema.sql
var schemaSQL string

// The kinds of table.
const (
	Sharded   = schema.Sharded   // each row is on the owner of its key
	Reference = schema.Reference // every node has all the rows
	Local     = schema.Local     // each node has rows of its own, which never move
)

// A Table names one of your tables, and says where its rows live. Names are
// exact, as if in backticks.
type Table struct {
	Name string
	// Key is the column that a sharded table is sharded by: an integer, CHAR,
	// VARCHAR, BINARY or VARBINARY. A row's key is that column as text, as in "42".
	Key  string
	Kind schema.Kind // Sharded (the default), Reference or Local
	// Ordered makes a row's key keys.IntText of an integer column, or keys.TimeText
	// of a DATETIME or DATE read as UTC, so that a layout of key ranges keeps their order.
	Ordered bool
}

// Setup prepares a database: it creates tables and procedures named sharding_*,
// and gives each sharded table the invisible column sharding_slot and four
// triggers. If any of them has rows, the database then needs [Store.Adopt].
//
// It remembers its tables, so Setup may be repeated, or called later with more. It
// mends what a restore or a rebuilt table has lost, and finishes what an
// interrupted call began.
func Setup(ctx context.Context, db *sql.DB, tables ...Table) error {
	if len(tables) == 0 {
		return fmt.Errorf("%w: no tables given", ErrSchema)
	}
	return (&Store{db: db}).define(ctx, func(c *session) error { return c.setup(tables) })
}

// define runs fn while no other process changes the adapter's definitions.
func (s *Store) define(ctx context.Context, fn func(*session) error) error {
	return s.borrow(ctx, 0, func(c *session) error { return c.holding(c.lockName("setup"), func() error { return fn(c) }) })
}

func (c *session) setup(tables []Table) error {
	found, err := c.readCatalog()
	if err != nil {
		return err
	}
	before := map[*table]string{}
	for _, t := range found.tables {
		before[t] = t.declaration()
	}
	if err := refusal(found.declare(tables)); err != nil {
		return err
	}
	if err := c.install(); err != nil {
		return err
	}
	for _, t := range found.tables {
		// Triggers follow a table that is renamed, and its successor needs their names.
		if !t.sharded() {
			if err := c.dropTriggers(t, nil); err != nil {
				return err
			}
		}
	}
	for _, t := range found.tables {
		if err := c.equip(t, before[t]); err != nil {
			return err
		}
	}
	return c.adoptEmpty(found)
}

var created = regexp.MustCompile(`CREATE (TABLE|PROCEDURE) (?:IF NOT EXISTS )?(\w+)`)

// An object is a table or a procedure of schema.sql.
type object struct{ sort, name, statement string }

func ownObjects() (objects []object) {
	for statement := range strings.SplitSeq(schemaSQL, "\n\n") {
		if match := created.FindStringSubmatch(statement); match != nil {
			objects = append(objects, object{match[1], match[2], strings.TrimSuffix(strings.TrimSpace(statement), ";")})
		}
	}
	return objects
}

// missingObjects are usually all of them, or the procedures, which mysqldump leaves out.
func (c *session) missingObjects() ([]object, error) {
	present, err := list[string](c, `SELECT CAST(TABLE_NAME AS BINARY) FROM information_schema.TABLES WHERE TABLE_SCHEMA = database()
		UNION ALL SELECT CAST(ROUTINE_NAME AS BINARY) FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = database()`)
	return slices.DeleteFunc(ownObjects(), func(o object) bool { return slices.Contains(present, o.name) }), err
}

func (c *session) install() error {
	err := checkFormat(c.ctx, c.conn)
	fresh := errors.Is(wrap(err), errNotSetUp)
	if err != nil && !fresh {
		return err
	}
	missing, err := c.missingObjects()
	for _, o := range missing {
		if err == nil {
			err = c.alter(o.statement)
		}
	}
	if err != nil || !fresh {
		return err
	}
	return c.exec(fmt.Sprintf("INSERT INTO sharding_store (format) VALUES (%d)", format))
}

// declare applies the user's declarations to the catalog alone, and returns what is wrong with them.
func (c *catalog) declare(tables []Table) (problems []migrate.Problem) {
	for _, given := range tables {
		if detail, cure := c.table(given.Name).declare(given); detail != "" {
			problems = append(problems, schemaProblem(detail, cure, ""))
		}
	}
	for _, t := range c.of(Sharded) {
		if found := t.definitionProblems(); len(found) > 0 {
			problems = append(problems, found...)
			continue
		}
		key := t.column(t.keyName)
		t.keyName = key.name
		t.form, _ = formOf(key, t.form.ordered())
		if !slices.ContainsFunc(t.triggers, func(t trigger) bool { return t.ours() && t.event == "BEFORE INSERT" }) || t.column(slotColumn) == nil {
			t.adoption = unadopted
		}
	}
	return problems
}

func (t *table) declare(given Table) (detail, cure string) {
	const again = "name it as before, or call Teardown first"
	switch {
	case t == nil || !t.exists:
		return "there is no table " + quote(given.Name), "give its exact name, with no database or backticks, and not one that starts with sharding_"
	case given.Kind > Local:
		return fmt.Sprintf("table %s has the kind %s", t, given.Kind), "make it Sharded, Reference or Local"
	case given.Kind != Sharded && (given.Key != "" || given.Ordered):
		return fmt.Sprintf("%s table %s has a key", given.Kind, t), "leave it out"
	case t.sharded() && (given.Kind != Sharded || !strings.EqualFold(given.Key, t.keyName)):
		return fmt.Sprintf("table %s is sharded by %s", t, quote(t.keyName)), again
	case given.Kind == Sharded && t.column(given.Key) == nil:
		return fmt.Sprintf("table %s has no column %s", t, quote(given.Key)), "name the column that it is sharded by"
	}
	var form keyForm
	if given.Kind == Sharded {
		var err error
		if form, err = formOf(t.column(given.Key), given.Ordered); err != nil {
			return fmt.Sprintf("key %s of %s %v", quote(given.Key), t, err), "change its type, or shard by another column"
		}
	}
	if t.sharded() && form.ordered() != t.form.ordered() {
		return fmt.Sprintf("the keys of table %s are %s", t, t.form.rule()), again
	}
	t.kind, t.keyName, t.form = given.Kind, given.Key, form
	return "", ""
}

// declaration returns the table's row of sharding_tables.
func (t *table) declaration() string {
	return fmt.Sprintf("%s, '%s', %s, %s, %d", hexLiteral(t.name), t.kind, hexLiteral(t.keyName), hexLiteral(string(t.form)), t.adoption)
}

// equip does what a table still needs, and takes no lock if that is nothing.
func (c *session) equip(t *table, declared string) error {
	if !t.exists {
		return c.alter("DELETE FROM sharding_tables WHERE name = " + hexLiteral(t.name))
	}
	if t.sharded() && t.column(slotColumn) == nil {
		if err := c.addSlotColumn(t); err != nil {
			return err
		}
	}
	if row := t.declaration(); row != declared {
		err := c.alter(`INSERT INTO sharding_tables SELECT ` + row + `, coalesce(max(strict), false) FROM sharding_tables others ON DUPLICATE KEY UPDATE
			kind = VALUES(kind), key_column = VALUES(key_column), key_form = VALUES(key_form), adoption = VALUES(adoption)`)
		if err != nil {
			return err
		}
	}
	if !t.sharded() {
		return nil
	}
	for _, missing := range t.missingTriggers() {
		if err := c.alter(fmt.Sprintf("CREATE TRIGGER %s %s ON %s FOR EACH ROW %s", missing.name, missing.event, t, missing.body)); err != nil {
			return err
		}
	}
	return c.dropTriggers(t, t.wantedTriggers())
}

func (c *session) dropTriggers(t *table, except []trigger) error {
	for _, found := range t.triggers {
		if found.ours() && !slices.ContainsFunc(except, func(kept trigger) bool { return kept.name == found.name }) {
			if err := c.alter("DROP TRIGGER IF EXISTS " + quote(found.name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// addSlotColumn rewrites only a table that is empty.
func (c *session) addSlotColumn(t *table) error {
	add := fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s int INVISIBLE", t, slotColumn)
	err := c.alter(add + ", ALGORITHM = INSTANT")
	if !hasNumber(err, notInstant, notInstantBecause) {
		return err
	}
	switch filled, err := c.exists(t.String()); {
	case err != nil:
		return err
	case !filled:
		return c.alter(add)
	}
	return migrate.RemedySetup.Errorf("%w: adding a column rewrites %s, and may block its writes; run %q when that suits you, and then set it up again: %w", ErrSchema, t, add, err)
}

// exists reports whether what follows FROM selects any row.
func (c *session) exists(from string) (found bool, err error) {
	err = c.scan("SELECT EXISTS (SELECT 1 FROM "+from+")", &found)
	return found, err
}

// adoptEmpty adopts the tables that await it if they are all empty. Otherwise
// unguarded writers are still at work, and must be able to insert into any.
func (c *session) adoptEmpty(found *catalog) error {
	waiting := found.awaitingAdoption()
	for _, t := range waiting {
		if filled, err := c.exists(t.String()); err != nil || filled {
			return err
		}
	}
	for _, t := range waiting {
		if err := c.addIndex(t); err != nil {
			return err
		}
		if err := c.setAdoption(t, adopting); err != nil {
			return err
		}
		if late, err := c.exists(t.String() + " WHERE " + unlabelled); err != nil || late {
			return err
		}
		if err := c.setAdoption(t, adopted); err != nil {
			return err
		}
	}
	return nil
}

// SetStrict says whether the sharded tables refuse every write outside a guarded
// call. Otherwise they refuse only those that a move could lose. TRUNCATE fires no
// trigger, so only withholding the privilege DROP refuses that.
func (s *Store) SetStrict(ctx context.Context, strict bool) error {
	return s.session(ctx, 0, func(c *session) error { return c.alter(fmt.Sprintf("UPDATE sharding_tables SET strict = %t", strict)) })
}
