package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// A definer implements [sqladmin.Definer] on a transaction.
type definer struct {
	tx     pgx.Tx
	schema *catalog.Schema // as Declare found it, but for the declarations
}

func (d *definer) Declare(ctx context.Context, tables []shardsql.Table) (_ []migrate.Problem, err error) {
	if _, err = lockInstallation(ctx, d.tx); err != nil {
		return nil, err
	}
	if d.schema, err = catalog.Read(ctx, d.tx); err != nil {
		return nil, err
	}
	return d.schema.Declare(ctx, d.tx, tables)
}

func (d *definer) Install(ctx context.Context) error {
	if err := install(ctx, d.tx); err != nil {
		return err
	}
	for _, r := range d.schema.Relations {
		if r.Replaced && r.Kind == sqlschema.Undeclared && r.CheckKey() == "" {
			r.Kind = sqlschema.Sharded
		}
	}
	sharded := slices.DeleteFunc(d.schema.OfKind(sqlschema.Sharded), func(r *catalog.Relation) bool { return !r.Has(r.Key) })
	for _, r := range sharded {
		if err := enlist(ctx, d.tx, r); err != nil {
			return err
		}
	}
	if err := adoptEmpty(ctx, d.tx, sharded); err != nil {
		return err
	}
	return record(ctx, d.schema, d.tx)
}

// setUp is the workflow of that name, in a transaction that has other work too.
func setUp(ctx context.Context, tx pgx.Tx, tables ...shardsql.Table) (*catalog.Schema, error) {
	d := &definer{tx: tx}
	err := sqladmin.SetUpWith(ctx, d, tables...)
	return d.schema, err
}

// indexOn defines the index by slot and key of r, or of one of its partitions.
func indexOn(r *catalog.Relation, part string) string {
	return fmt.Sprintf(`ON %s (sharding_slot, %s)`, part, catalog.KeyText("", r.Key, r.Ordered))
}

// enlist guards a table, which may have its slots from a restore or a rebuild.
func enlist(ctx context.Context, tx pgx.Tx, r *catalog.Relation) error {
	if r.Listed || !r.Has(pgdb.SlotColumn) {
		return installGuard(ctx, tx, r)
	}
	var untrusted bool // nothing says what layout its rows were labelled for
	err := tx.QueryRow(ctx, `WITH listed AS (INSERT INTO sharding.tables (name, key, ordered) VALUES ($1::oid, $2, $3))
		SELECT scheme IS NULL AND EXISTS (SELECT FROM `+r.String()+`) FROM sharding.store`, r.OID, r.Key, r.Ordered).Scan(&untrusted)
	if err == nil && untrusted {
		_, err = tx.Exec(ctx, `ALTER TABLE `+r.String()+` ALTER sharding_slot DROP NOT NULL`)
	}
	if err != nil {
		return err
	}
	return installGuard(ctx, tx, r)
}

// adoptEmpty adopts the tables that await it if they are all empty. Otherwise
// unguarded writers are still at work, and must be able to insert into any.
func adoptEmpty(ctx context.Context, tx pgx.Tx, sharded []*catalog.Relation) error {
	var ddl string
	for _, r := range sharded {
		if r.Adopted() && r.Indexed() {
			continue
		}
		var filled bool
		if err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM `+r.String()+`)`).Scan(&filled); err != nil || filled && !r.Adopted() {
			return err
		}
		if !filled && !r.Indexed() {
			ddl += `CREATE INDEX ` + indexOn(r, r.String()) + `;`
		}
		if !r.Adopted() {
			ddl += `ALTER TABLE ` + r.String() + ` ALTER sharding_slot SET NOT NULL;`
		}
	}
	_, err := tx.Exec(ctx, ddl)
	return err
}

// record saves the declarations, and forgets the tables that are gone.
func record(ctx context.Context, d *catalog.Schema, tx pgx.Tx) error {
	var namespaces, names, kinds, keys []string
	var ordered []bool
	var oids []uint32
	for _, r := range d.Relations {
		kind := r.Kind
		if kind == sqlschema.Undeclared {
			if !r.Replaced {
				continue
			}
			kind = sqlschema.Sharded // once Setup can take it
		}
		namespaces, names, kinds = append(namespaces, r.Schema), append(names, r.Name), append(kinds, kind.String())
		keys, ordered, oids = append(keys, r.Key), append(ordered, r.Ordered), append(oids, r.OID)
	}
	// A role that does not own the schema may repeat a call that has nothing to do.
	const wanted = `SELECT * FROM unnest($1::text[]::name[], $2::text[]::name[], $3::text[], $4::text[]::name[], $5::boolean[], $6::oid[]::regclass[])`
	columns := []any{namespaces, names, kinds, keys, ordered, oids}
	var stale bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (`+wanted+` EXCEPT TABLE sharding.declared) OR EXISTS (TABLE sharding.declared EXCEPT `+wanted+`)`, columns...).Scan(&stale)
	if err != nil || !stale && !d.Dropped {
		return err
	}
	_, err = tx.Exec(ctx, `DELETE FROM sharding.declared; DELETE FROM sharding.tables WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = name)`)
	if err == nil {
		_, err = tx.Exec(ctx, `INSERT INTO sharding.declared `+wanted, columns...)
	}
	return err
}
