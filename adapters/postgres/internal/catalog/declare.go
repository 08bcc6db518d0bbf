package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/pgkey"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// A Record is a row of sharding.declarations.
type Record struct {
	Schema     string   `json:"schema"`
	Name       string   `json:"name"`
	Found      uint32   `json:"found"`
	Kind       string   `json:"kind"`
	Key        string   `json:"key"`
	Ordered    bool     `json:"ordered"`
	Unconfined bool     `json:"unconfined"`
	HashTags   bool     `json:"hash_tags"`
	Distinct   []string `json:"vouched"`
	Adopted    bool     `json:"adopted"`
	Claimed    []string `json:"claimed"`
	Versions   bool     `json:"versions"`
}

func (d *Schema) readDeclarations(ctx context.Context, tx pgx.Tx) error {
	var records []Record
	err := tx.QueryRow(ctx, `SELECT jsonb_agg(to_jsonb(d) || jsonb_build_object('found', found::oid::bigint)) FROM sharding.declarations d`).Scan(&records)
	if err != nil {
		return err
	}
	follow := func(r *Relation, kind shardsql.Kind, record Record) {
		r.Kind, r.Key, r.Ordered, r.Adopted = kind, record.Key, record.Ordered, record.Adopted
		r.Unconfined, r.HashTags, r.Distinct = record.Unconfined, record.HashTags, record.Distinct
		r.Claimed, r.Versions = record.Claimed, record.Versions
	}
	for _, record := range records {
		switch r := cmp.Or(d.ByName[pgdb.Quote(record.Schema, record.Name)], d.ByOID[record.Found]); {
		case r == nil:
		case record.Kind == sqlschema.Reference.String():
			follow(r, sqlschema.Reference, record)
		case record.Kind == sqlschema.Local.String():
			follow(r, sqlschema.Local, record)
		case record.Kind == sqlschema.Global.String():
			follow(r, sqlschema.Global, record)
		default:
			follow(r, sqlschema.Undeclared, record)
			r.Replaced = true // unless it is the one that was found
		}
	}
	for _, record := range records {
		if r := d.ByOID[record.Found]; r != nil && record.Kind == sqlschema.Sharded.String() {
			follow(r, sqlschema.Sharded, record)
			r.Listed, r.Replaced = true, false
		}
	}
	return d.readKeyColumns(ctx, tx)
}

var keyColumnsSQL = `SELECT jsonb_build_object('Table', relation::bigint, 'Column', ` + pgkey.DescribeSQL(`relation`, `name::name`, `ordered`) + `)
	FROM unnest($1::oid[], $2::text[], $3::boolean[]) given (relation, name, ordered)`

func (d *Schema) readKeyColumns(ctx context.Context, tx pgx.Tx) error {
	var oids []uint32
	var names []string
	var ordered []bool
	for _, r := range d.Relations {
		if r.Kind == sqlschema.Global {
			r.KeyColumn = pgkey.Global
		} else if r.Key != "" {
			oids, names, ordered = append(oids, r.OID), append(names, r.Key), append(ordered, r.Ordered)
		}
	}
	found, err := pgdb.ReadQualified[struct {
		Table  uint32
		Column pgkey.Column
	}](ctx, tx, keyColumnsSQL, oids, names, ordered)
	for _, key := range found {
		d.ByOID[key.Table].KeyColumn = key.Column
	}
	return err
}

// Records returns the declarations as they are to be saved.
func (d *Schema) Records() []Record {
	records := []Record{}
	for _, r := range d.Relations {
		kind, adopted := r.Kind, r.Adopted
		if kind == sqlschema.Undeclared && r.Replaced { // once Setup can take it
			kind, adopted = sqlschema.Sharded, false
		}
		if kind != sqlschema.Undeclared {
			records = append(records, Record{r.Schema, r.Name, r.OID, kind.String(), r.Key, r.Ordered, r.Unconfined, r.HashTags, r.Distinct, adopted, r.Claimed, r.Versions})
		}
	}
	return records
}

// Declarations returns them as Setup takes them.
func (d *Schema) Declarations() (tables []shardsql.Table) {
	for _, r := range d.Relations {
		if r.Kind != sqlschema.Undeclared {
			tables = append(tables, r.declaration())
		}
	}
	return tables
}

// Declare gives the relations the kinds and keys of the tables, in d alone.
func (d *Schema) Declare(ctx context.Context, tx pgx.Tx, tables []shardsql.Table) ([]migrate.Problem, error) {
	if len(tables) == 0 {
		return nil, nil
	}
	names := make([]string, len(tables))
	for i, t := range tables {
		if names[i] = pgdb.Quote(t.Name); t.Schema != "" {
			names[i] = pgdb.Quote(t.Schema, t.Name)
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
		switch r := d.ByOID[oids[i]]; {
		case oids[i] == 0:
			problems = append(problems, sqlschema.Problem(migrate.KindSchema, "there is no table "+names[i], "names are exact, and a schema must be given as such").With(migrate.RemedyTableSchema))
		case r == nil:
			problems = append(problems, sqlschema.Problem(migrate.KindSchema, names[i]+" is not a table of yours, or is a partition of one", "name a whole table"))
		default:
			if fault := r.declare(t); fault != "" {
				problems = append(problems, sqlschema.Problem(migrate.KindSchema, fmt.Sprintf("table %s %s", r, fault), "change the table, or its declaration"))
			}
		}
	}
	return problems, d.readKeyColumns(ctx, tx)
}

// declare returns what forbids the declaration, if anything does.
func (r *Relation) declare(t shardsql.Table) (fault string) {
	declared := *r
	declared.Kind, declared.Key, declared.Ordered = t.Kind, t.Key, t.Ordered
	declared.Unconfined, declared.Distinct = t.Unconfined && t.Kind == sqlschema.Sharded, t.Distinct
	declared.Claimed, declared.Versions = t.Unique, t.Versions && t.Kind == sqlschema.Local
	declared.HashTags = t.Kind == sqlschema.Sharded && (t.HashTags || r.HashTags) // an upgrade sets it for programs that do not
	declared.Redeclared = r.Redeclared || r.Listed && declared.HashTags != r.HashTags
	declared.Adopted = r.Adopted && r.Kind == t.Kind
	switch fault := sqlschema.CheckDeclaration(r.declaration(), t); {
	case fault != "":
		return fault
	case r.Derived && t.Kind != sqlschema.Local:
		return "is a materialized view, which can only be local"
	case declared.checkClaimed(r.Claimed) != "":
		return declared.checkClaimed(r.Claimed)
	case t.Kind != sqlschema.Sharded:
	case declared.CheckKey() != "":
		return declared.CheckKey()
	case !r.Listed && r.Column(t.Key).Loose:
		return fmt.Sprintf("cannot be sharded by %s, whose collation finds texts equal that would be on different nodes", pgdb.Quote(t.Key))
	}
	*r = declared
	return ""
}

func (r *Relation) declaration() shardsql.Table {
	return shardsql.Table{
		Schema: r.Schema, Name: r.Name, Key: r.Key, Kind: r.Kind, Ordered: r.Ordered,
		Unconfined: r.Unconfined, HashTags: r.HashTags, Distinct: r.Distinct, Unique: r.Claimed, Versions: r.Versions,
	}
}

// CheckKey returns why the key column cannot be one, if it cannot. The text of
// the types that it accepts depends on no setting.
func (r *Relation) CheckKey() (fault string) {
	switch key := r.Column(r.Key); {
	case !r.Has(r.Key):
		return "has no column " + pgdb.Quote(r.Key)
	case key.Generated == "v":
		return fmt.Sprintf("cannot be sharded by %s, which is a virtual column and not a stored one", pgdb.Quote(r.Key))
	case r.Ordered && !key.Integer() && !slices.Contains([]string{"date", "timestamp", "timestamptz"}, key.Base):
		return fmt.Sprintf("is to be ordered, but its key %s has type %s, not an integer, a date or a timestamp", pgdb.Quote(r.Key), key.Type)
	case !r.Ordered && !key.exact() && !slices.Contains([]string{"text", "varchar", "bpchar", "citext", "numeric"}, key.Base):
		return fmt.Sprintf("cannot be sharded by %s, which has type %s, not a text, integer, numeric or uuid type", pgdb.Quote(r.Key), key.Type)
	}
	return ""
}
