package postgres

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

//go:embed records.sql
var recordsSQL string

// The kinds of [Table].
const (
	Sharded   = schema.Sharded   // each row is on the owner of its key
	Reference = schema.Reference // every node has all the rows: see [WriteReference]
	Local     = schema.Local     // each node has rows of its own, which never move
)

// A Table names one of your tables, and says where its rows live. Names are
// exact, as if in double quotes.
type Table struct {
	Schema string // empty means the search path
	Name   string
	// Key is the column that a sharded table is sharded by, of a text, integer,
	// numeric or uuid type. A row's key is that column cast to text: "42", or a
	// UUID in lower case.
	Key  string
	Kind schema.Kind // Sharded (the default), Reference or Local
	// Ordered is for a layout of key ranges. The column is then an integer, a date
	// or a timestamp, and a row's key is keys.IntText or keys.TimeText of it.
	Ordered bool
}

// Setup prepares a database: it creates the schema "sharding", and gives each
// sharded table the column sharding_slot and triggers. If any of them has rows,
// the database then needs [Store.Adopt]. It changes all or nothing.
//
// The database remembers its tables, so Setup may be called later with more. A
// repeat mends what a restore, a rebuilt table or a dropped trigger has undone.
func Setup(ctx context.Context, pool *pgxpool.Pool, tables ...Table) error {
	if len(tables) == 0 {
		return fmt.Errorf("%w: no tables given", ErrSchema)
	}
	return alter(ctx, pool, func(tx pgx.Tx) error {
		_, err := setUp(ctx, tx, tables...)
		return err
	})
}

// setUp brings the tables that are given, and those that were before, into
// order. It returns them as it found them, but for their declarations.
func setUp(ctx context.Context, tx pgx.Tx, tables ...Table) (*description, error) {
	if err := install(ctx, tx); err != nil {
		return nil, err
	}
	d, err := describe(ctx, tx)
	if err != nil {
		return nil, err
	}
	problems, err := d.declare(ctx, tx, tables)
	if err != nil || len(problems) > 0 {
		return nil, cmp.Or(err, refusal(problems))
	}
	for _, r := range d.relations {
		if r.replaced && r.kind == schema.Undeclared && r.checkKey() == "" {
			r.kind = Sharded
		}
	}
	sharded := slices.DeleteFunc(d.ofKind(Sharded), func(r *relation) bool { return !r.has(r.key) })
	for _, r := range sharded {
		if err := enlist(ctx, tx, r); err != nil {
			return nil, err
		}
	}
	if err := adoptEmpty(ctx, tx, sharded); err != nil {
		return nil, err
	}
	return d, d.record(ctx, tx)
}

// refusal returns the problems as one error.
func refusal(problems []migrate.Problem) error {
	errs := make([]error, len(problems))
	for i, p := range problems {
		errs[i] = p.Remedy.Errorf("%s; %s", p.Detail, p.Cure)
	}
	return fmt.Errorf("%w: %w", ErrSchema, errors.Join(errs...))
}

// declare gives the relations the kinds and keys of the tables, in d alone.
func (d *description) declare(ctx context.Context, tx pgx.Tx, tables []Table) ([]migrate.Problem, error) {
	names := make([]string, len(tables))
	for i, t := range tables {
		if names[i] = quote(t.Name); t.Schema != "" {
			names[i] = quote(t.Schema, t.Name)
		}
	}
	var oids []uint32
	err := tx.QueryRow(ctx, `SELECT ARRAY(SELECT coalesce(to_regclass(nullif(name, '""'))::oid, 0)
		FROM unnest($1::text[]) WITH ORDINALITY given (name, place) ORDER BY place)`, names).Scan(&oids)
	if err != nil {
		return nil, err
	}
	var problems []migrate.Problem
	for i, t := range tables {
		switch r := d.byOID[oids[i]]; {
		case oids[i] == 0:
			problems = append(problems, obstacle(migrate.KindSchema, "there is no table "+names[i], "names are exact, and a schema must be given as such").With(migrate.RemedyTableSchema))
		case r == nil:
			problems = append(problems, obstacle(migrate.KindSchema, names[i]+" is not a table of yours, or is a partition of one", "name a whole table"))
		default:
			if fault := d.declareOne(r, t); fault != "" {
				problems = append(problems, obstacle(migrate.KindSchema, fmt.Sprintf("table %s %s", r, fault), "change the table, or its declaration"))
			}
		}
	}
	return problems, nil
}

// declareOne returns what forbids the declaration, if anything does.
func (d *description) declareOne(r *relation, t Table) (fault string) {
	declared := *r
	declared.kind, declared.key, declared.ordered = t.Kind, t.Key, t.Ordered
	switch {
	case t.Kind != Sharded && t.Kind != Reference && t.Kind != Local:
		return fmt.Sprintf("cannot be of kind %s", t.Kind)
	case t.Kind != Sharded && (t.Key != "" || t.Ordered):
		return fmt.Sprintf("is to be %s, and so takes no key", t.Kind)
	case t.Kind != Sharded && r.kind == Sharded:
		return fmt.Sprintf("is sharded, and cannot become %s", t.Kind)
	case t.Kind != Sharded:
	case declared.checkKey() != "":
		return declared.checkKey()
	case r.kind == Sharded && r.key != t.Key:
		return fmt.Sprintf("is sharded by %s, not %s", quote(r.key), quote(t.Key))
	case r.kind == Sharded && r.ordered != t.Ordered:
		return fmt.Sprintf("was set up with ordered keys: %t, and its keys cannot change", r.ordered)
	case !r.listed && r.has(slotColumn) && !r.column(slotColumn).Labels && !d.rebuilt(r):
		return fmt.Sprintf("needs the name of your column %s of relation %s", quote(slotColumn), quote(r.Name))
	}
	*r = declared
	return ""
}

// checkKey returns why the key column cannot be one, if it cannot. The text of
// the types that it accepts depends on no setting.
func (r *relation) checkKey() (fault string) {
	switch key := r.column(r.key); {
	case !r.has(r.key):
		return "has no column " + quote(r.key)
	case key.Generated == "v":
		return fmt.Sprintf("cannot be indexed by its key %s, which is a virtual column and not a stored one", quote(r.key))
	case r.ordered && !key.integer() && !slices.Contains([]string{"date", "timestamp", "timestamptz"}, key.Base):
		return fmt.Sprintf("is to be ordered, but its key %s has type %s, not an integer, a date or a timestamp", quote(r.key), key.Type)
	case !r.ordered && !key.exact() && !slices.Contains([]string{"text", "varchar", "bpchar", "citext", "numeric"}, key.Base):
		return fmt.Sprintf("cannot be sharded by %s, which has type %s, not a text, integer, numeric or uuid type", quote(r.key), key.Type)
	}
	return ""
}

// rebuilt reports whether r is a new table in the place of a sharded one. The
// first release kept no names, but it shows by the columns.
func (d *description) rebuilt(r *relation) bool {
	return r.replaced || !d.recorded && r.has(slotColumn) && slices.ContainsFunc(d.dropped, r.has)
}

// enlist equips a table, which may have its slots from a restore or a rebuild.
func enlist(ctx context.Context, tx pgx.Tx, r *relation) error {
	t := r.table()
	if t.Ordered = r.ordered; r.ordered && !r.listed {
		h, err := readHeader(ctx, tx)
		if err == nil && h.Scheme != nil { // instances of the first release may be at work
			err = h.requireLatest()
		}
		if err != nil {
			return err
		}
	}
	if r.listed || !r.has(slotColumn) {
		return t.equip(ctx, tx)
	}
	var doubtful bool // nothing says what layout its rows were labelled for
	err := tx.QueryRow(ctx, `WITH listed AS (INSERT INTO sharding.tables (name, key, ordered) VALUES ($1::oid, $2, $3))
		SELECT scheme IS NULL AND EXISTS (SELECT FROM `+r.String()+`) FROM sharding.store`, r.OID, r.key, r.ordered).Scan(&doubtful)
	if err == nil && doubtful {
		_, err = tx.Exec(ctx, `ALTER TABLE `+r.String()+` ALTER sharding_slot DROP NOT NULL`)
	}
	if err != nil {
		return err
	}
	return t.equip(ctx, tx)
}

// adoptEmpty adopts the tables that await it if they are all empty. Otherwise
// unguarded writers are still at work, and must be able to insert into any.
func adoptEmpty(ctx context.Context, tx pgx.Tx, sharded []*relation) error {
	var ddl string
	for _, r := range sharded {
		if r.adopted() && r.indexed() {
			continue
		}
		var filled bool
		if err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM `+r.String()+`)`).Scan(&filled); err != nil || filled && !r.adopted() {
			return err
		}
		if t := r.table(); !filled && !r.indexed() {
			t.Ordered = r.ordered
			ddl += `CREATE INDEX ` + t.indexOn(r.String()) + `;`
		}
		if !r.adopted() {
			ddl += `ALTER TABLE ` + r.String() + ` ALTER sharding_slot SET NOT NULL;`
		}
	}
	_, err := tx.Exec(ctx, ddl)
	return err
}

// indexOn defines the index by slot and key of t, or of one of its partitions.
func (t *table) indexOn(part string) string {
	return fmt.Sprintf(`ON %s (sharding_slot, %s)`, part, t.key(""))
}

// record saves the declarations, and forgets the tables that are gone.
func (d *description) record(ctx context.Context, tx pgx.Tx) error {
	if !d.recorded {
		if _, err := tx.Exec(ctx, recordsSQL); err != nil {
			return err
		}
	}
	var namespaces, names, kinds, keys []string
	var ordered []bool
	var oids []uint32
	for _, r := range d.relations {
		kind := r.kind
		if kind == schema.Undeclared {
			if !r.replaced {
				continue
			}
			kind = Sharded // once Setup can take it
		}
		namespaces, names, kinds = append(namespaces, r.Schema), append(names, r.Name), append(kinds, kind.String())
		keys, ordered, oids = append(keys, r.key), append(ordered, r.ordered), append(oids, r.OID)
	}
	// A role that does not own the schema may repeat a call that has nothing to do.
	const wanted = `SELECT * FROM unnest($1::text[]::name[], $2::text[]::name[], $3::text[], $4::text[]::name[], $5::boolean[], $6::oid[]::regclass[])`
	columns := []any{namespaces, names, kinds, keys, ordered, oids}
	var stale bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (`+wanted+` EXCEPT TABLE sharding.declared) OR EXISTS (TABLE sharding.declared EXCEPT `+wanted+`)`, columns...).Scan(&stale)
	if err != nil || !stale && len(d.dropped) == 0 {
		return err
	}
	_, err = tx.Exec(ctx, `DELETE FROM sharding.declared; DELETE FROM sharding.tables WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = name)`)
	if err == nil {
		_, err = tx.Exec(ctx, `INSERT INTO sharding.declared `+wanted, columns...)
	}
	return err
}
