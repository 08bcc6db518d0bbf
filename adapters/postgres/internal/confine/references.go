package confine

import (
	"fmt"
	"hash/crc32"
	"iter"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/guard"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// referencePrefix starts the name of a trigger, and of its function, that checks one foreign key.
const referencePrefix = "sharding_refers_"

// A referenceCheck is such a trigger.
type referenceCheck struct {
	trigger
	name, function string
}

// referenceChecks yields one for each foreign key that leaves out the key. PostgreSQL checks it past
// every policy, and so would accept another key's row where that is on the same node, and only there.
func (s Stage) referenceChecks(r *catalog.Relation) iter.Seq[referenceCheck] {
	return func(yield func(referenceCheck) bool) {
		for f, parent := range s.schema.Parents(r) {
			if !r.Adopted || parent.Kind != sqlschema.Sharded || !parent.Has(parent.Key) || f.Period || !f.Whole || f.KeepsKey(r, parent) {
				continue
			}
			theirs, ours := parent.KeyColumn.Text("p."), r.KeyColumn.Text("NEW.")
			if r.HashTags {
				theirs, ours = `sharding.tag(`+theirs+`)`, `sharding.tag(`+ours+`)`
			}
			crossing := fmt.Sprintf(`SELECT FROM %s p WHERE %s AND %s <> %s`, parent, pgdb.Equal("p.", f.ParentColumns, "NEW.", f.Columns), theirs, ours)
			if !yield(newReferenceCheck(f.Name, f.Columns, crossing)) {
				return
			}
		}
	}
}

// newReferenceCheck gives each a function of its own, since one that built its query would cost
// a row several times as much. It stands aside if a name has changed, until Setup replaces it.
func newReferenceCheck(constraint string, columns []string, crossing string) referenceCheck {
	body := fmt.Sprintf(`DECLARE call text := current_setting('sharding.call'); crosses boolean;
	BEGIN
		crosses := set_config('sharding.call', '', true) = ''; -- or forced row security would hide the parent
		crosses := EXISTS (%s);
		call := set_config('sharding.call', call, true);
		IF crosses AND EXISTS (SELECT FROM pg_constraint WHERE conrelid = TG_RELID AND conname = %s) THEN
			RAISE foreign_key_violation USING CONSTRAINT = %[2]s, SCHEMA = TG_TABLE_SCHEMA, TABLE = TG_TABLE_NAME,
				MESSAGE = format('insert or update on table "%%s" violates foreign key constraint "%%s"', TG_TABLE_NAME, %[2]s);
		END IF;
		RETURN NULL;
	EXCEPTION WHEN undefined_table OR undefined_column THEN RETURN NULL;
	END`, crossing, pgdb.Literal(constraint))
	name := fmt.Sprintf("%s%08x", referencePrefix, crc32.ChecksumIEEE([]byte(body)))
	return referenceCheck{
		trigger{`AFTER INSERT OR UPDATE OF ` + pgdb.QuoteAll(columns), `FOR EACH ROW WHEN (` + guard.GuardedSQL + `) EXECUTE FUNCTION sharding.` + name + `()`},
		name,
		fmt.Sprintf(`CREATE OR REPLACE FUNCTION sharding.%s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
			SET search_path = pg_catalog, pg_temp AS %s;`, name, pgdb.Literal(body)),
	}
}

// DropUnusedSQL drops the functions of such triggers that are gone.
const DropUnusedSQL = `DO $$ DECLARE unused regprocedure; BEGIN
	FOR unused IN SELECT f.oid FROM pg_proc f WHERE pronamespace = 'sharding'::regnamespace AND starts_with(proname, '` + referencePrefix + `')
		AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = f.oid)
	LOOP
		EXECUTE 'DROP FUNCTION ' || unused;
	END LOOP;
END $$`
