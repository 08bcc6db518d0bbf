package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/confine"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// An intent is which tables a definer is to adopt.
type intent uint8

const (
	adoptEmpty   intent = iota // those that have no rows, unless unguarded writers may be at work
	adoptRebuilt               // those too that a migration has put in the place of adopted ones
	adoptAll
	adoptNone
)

// A definer implements [sqladmin.Definer] on a transaction.
type definer struct {
	tx     pgx.Tx
	intent intent
	schema *catalog.Schema // as Declare found it, but for the declarations
}

func (d *definer) Declare(ctx context.Context, tables []shardsql.Table) (_ []migrate.Problem, err error) {
	if _, err = lockInstallation(ctx, d.tx); err != nil {
		return nil, err
	}
	if d.schema, err = catalog.Read(ctx, d.tx); err != nil {
		return nil, err
	}
	for _, r := range d.schema.Relations {
		if r.Replaced && r.CheckKey() == "" {
			r.Kind, r.Adopted = sqlschema.Sharded, r.Adopted && d.intent == adoptRebuilt
		}
	}
	return d.schema.Declare(ctx, d.tx, tables)
}

// setUp is the workflow of that name, in a transaction that has other work too.
func setUp(ctx context.Context, tx pgx.Tx, what intent, tables ...shardsql.Table) (*catalog.Schema, error) {
	d := &definer{tx: tx, intent: what}
	err := sqladmin.SetUpWith(ctx, d, tables...)
	return d.schema, err
}

func (d *definer) Install(ctx context.Context) error {
	was, err := install(ctx, d.tx)
	if err != nil {
		return err
	}
	h := was
	plan, err := d.adopt(ctx, &h)
	if err == nil && h.Adopted {
		h.Principals, err = plan.Apply(ctx, d.tx)
	}
	if err != nil {
		return err
	}
	stage := confine.StageOf(h, d.schema)
	var ddl string
	for _, r := range d.schema.Relations {
		keyless := r.Kind == sqlschema.Sharded && !r.Has(r.Key) || r.Kind == sqlschema.Undeclared && r.Replaced
		if !keyless && (r.Owned || r.Carried()) && (r.Redeclared || !stage.Guarded(r)) {
			ddl += stage.Guard(r)
		}
	}
	if ddl != "" {
		if _, err := d.tx.Exec(ctx, ddl+confine.DropUnusedSQL); err != nil {
			return err
		}
	}
	if err := shareOut(ctx, d.tx, d.schema, h, d.schema.MakesIDs); err != nil {
		return err
	}
	if err := record(ctx, d.tx, d.schema); err != nil {
		return err
	}
	if ddl != "" {
		if _, err := d.tx.Exec(ctx, forgetClaimedSQL); err != nil {
			return err
		}
	}
	return saveHeader(ctx, d.tx, was, h, d.schema)
}

// adopt marks the tables and the header as the intent says, and plans the confinement of those that are then adopted.
func (d *definer) adopt(ctx context.Context, h *pgdb.Header) (*confine.Plan, error) {
	sharded := d.schema.Carried()
	adopted, awaiting := split(sharded, func(r *catalog.Relation) bool { return r.Adopted })
	mark := func(tables []*catalog.Relation, to bool) {
		for _, r := range tables {
			r.Adopted = to
		}
		h.Adopted = to
	}
	switch {
	case d.intent == adoptNone:
		mark(sharded, false)
		h.Strict = nil
		return nil, confine.RestoreViews(ctx, d.tx)
	case d.intent == adoptAll:
		if h.Strict == nil || !h.Adopted {
			h.Strict = new(bool)
			*h.Strict = true
		}
		mark(sharded, true)
		adopted = sharded
	case len(awaiting) > 0 && !h.Shared():
		names, err := catalog.Filled(ctx, d.tx, awaiting)
		if err != nil {
			return nil, err
		}
		filled, empty := split(awaiting, func(r *catalog.Relation) bool { return slices.Contains(names, r) })
		if len(empty) == 0 || len(filled) > 0 && !h.Adopted {
			break
		}
		plan, err := confine.NewPlan(ctx, d.tx, d.schema, slices.Concat(adopted, empty), h.Principals)
		if err != nil {
			return nil, err
		}
		if len(plan.Obstacles()) == 0 { // otherwise Adopt will name them
			mark(empty, true)
			return plan, nil
		}
	}
	if !h.Adopted {
		return nil, nil
	}
	return confine.NewPlan(ctx, d.tx, d.schema, adopted, h.Principals)
}

func split[T any](items []T, test func(T) bool) (pass, fail []T) {
	for _, item := range items {
		if test(item) {
			pass = append(pass, item)
		} else {
			fail = append(fail, item)
		}
	}
	return pass, fail
}

// record saves the declarations, and forgets the tables that are gone. A role that
// does not own the schema may repeat a call that has nothing to do.
func record(ctx context.Context, tx pgx.Tx, d *catalog.Schema) error {
	rows, err := json.Marshal(d.Records())
	if err != nil {
		return err
	}
	const wanted = `SELECT * FROM json_populate_recordset(NULL::sharding.declarations, $1::text::json)`
	var stale bool
	err = tx.QueryRow(ctx, `SELECT EXISTS (`+wanted+` EXCEPT TABLE sharding.declarations) OR EXISTS (TABLE sharding.declarations EXCEPT `+wanted+`)`,
		string(rows)).Scan(&stale)
	if err != nil || !stale {
		return err
	}
	if _, err = tx.Exec(ctx, `DELETE FROM sharding.declarations`); err == nil {
		_, err = tx.Exec(ctx, `INSERT INTO sharding.declarations `+wanted, string(rows))
	}
	return err
}

// saveHeader also has every connection read its profile again, if that or a table's columns have changed.
func saveHeader(ctx context.Context, tx pgx.Tx, was, h pgdb.Header, d *catalog.Schema) error {
	digest := crc32.NewIEEE()
	_, _ = fmt.Fprintf(digest, "%t %t %q", h.Shared(), h.Adopted, h.Principals) // a hash takes any write
	for _, r := range d.Relations {
		if r.Kind != sqlschema.Undeclared {
			_, _ = fmt.Fprintln(digest, r, r.Kind, r.Key, r.Adopted, r.Unconfined, r.Owner, r.Forced, r.Columns, r.Claimed, r.Defers, r.Versions)
		}
	}
	if h.Profile = int(digest.Sum32() >> 1); h.Profile == was.Profile && (h.Strict == was.Strict) {
		return nil
	}
	err := tx.QueryRow(ctx, `UPDATE sharding.store SET adopted = $1, principals = coalesce($2::text[], '{}'), profile = $3,
		strict_mode = CASE WHEN $4 THEN $5 ELSE strict_mode END RETURNING coalesce(scheme, '')`,
		h.Adopted, h.Principals, h.Profile, h.Strict != was.Strict, h.Strict).Scan(&h.Scheme)
	if err == nil {
		_, err = tx.Exec(ctx, `UPDATE sharding.fences SET gate = $1 WHERE state = 'serving' AND gate IS DISTINCT FROM $1`, h.Gate())
	}
	return err
}
