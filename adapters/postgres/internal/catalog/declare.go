package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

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
	return problems, nil
}

// declare returns what forbids the declaration, if anything does.
func (r *Relation) declare(t shardsql.Table) (fault string) {
	declared := *r
	declared.Kind, declared.Key, declared.Ordered = t.Kind, t.Key, t.Ordered
	switch fault := sqlschema.CheckDeclaration(r.declaration(), t); {
	case fault != "":
		return fault
	case t.Kind != sqlschema.Sharded:
	case declared.CheckKey() != "":
		return declared.CheckKey()
	case !r.Listed && r.Has(pgdb.SlotColumn) && !r.Column(pgdb.SlotColumn).Labels && !r.Replaced:
		return fmt.Sprintf("needs the name of your column %s of relation %s", pgdb.Quote(pgdb.SlotColumn), pgdb.Quote(r.Name))
	}
	*r = declared
	return ""
}

func (r *Relation) declaration() shardsql.Table {
	return shardsql.Table{Schema: r.Schema, Name: r.Name, Key: r.Key, Kind: r.Kind, Ordered: r.Ordered}
}

// CheckKey returns why the key column cannot be one, if it cannot. The text of
// the types that it accepts depends on no setting.
func (r *Relation) CheckKey() (fault string) {
	switch key := r.Column(r.Key); {
	case !r.Has(r.Key):
		return "has no column " + pgdb.Quote(r.Key)
	case key.Generated == "v":
		return fmt.Sprintf("cannot be indexed by its key %s, which is a virtual column and not a stored one", pgdb.Quote(r.Key))
	case r.Ordered && !key.Integer() && !slices.Contains([]string{"date", "timestamp", "timestamptz"}, key.Base):
		return fmt.Sprintf("is to be ordered, but its key %s has type %s, not an integer, a date or a timestamp", pgdb.Quote(r.Key), key.Type)
	case !r.Ordered && !key.exact() && !slices.Contains([]string{"text", "varchar", "bpchar", "citext", "numeric"}, key.Base):
		return fmt.Sprintf("cannot be sharded by %s, which has type %s, not a text, integer, numeric or uuid type", pgdb.Quote(r.Key), key.Type)
	}
	return ""
}

// SingleSpelling returns the condition of that check, or "" if the column can have none or needs none.
func (a Column) SingleSpelling() string {
	switch {
	case a.Base == "citext":
		return fmt.Sprintf(`%s::text = lower(%[1]s::text)`, pgdb.Quote(a.Name))
	case a.Type == "numeric":
		return fmt.Sprintf(`scale(%s) = min_scale(%[1]s)`, pgdb.Quote(a.Name))
	}
	return ""
}
