package transfer

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// CopyReference gives the named reference tables of one database the rows of another's, in
// one transaction. It changes nothing if that would take away a row that is referred to.
func CopyReference(ctx context.Context, from, to *mydb.DB, names []string) error {
	return from.Session(ctx, migrate.ExclusiveWork, func(source *mydb.Session) error {
		found, err := catalog.Read(source)
		if err != nil {
			return err
		}
		tables := slices.DeleteFunc(slices.Clone(found.Tables), func(t *catalog.Table) bool { return !isCopied(t) || !slices.Contains(names, t.String()) })
		if len(tables) == 0 {
			return nil
		}
		return snapshot(from, source, tables, func() error {
			return to.Session(ctx, migrate.ExclusiveWork, func(target *mydb.Session) error {
				there, err := catalog.Read(target)
				if err = cmp.Or(err, target.Patient()); err != nil {
					return err
				}
				return target.Write(func() error { return replaceTables(source, target, tables, there) })
			})
		})
	})
}

func isCopied(t *catalog.Table) bool {
	return t.Exists && (t.Kind == sqlschema.Reference || t.HasVersions())
}

func replaceTables(source, target *mydb.Session, tables []*catalog.Table, there *catalog.Catalog) error {
	var keys []*catalog.ForeignKey
	for _, t := range tables {
		other := there.Table(t.Name)
		if other == nil || !isCopied(other) || other.Shape() != t.Shape() {
			return fmt.Errorf("%w: reference table %s differs; %s", sqlschema.ErrSchema, t, catalog.DefineAlike)
		}
		keys = append(keys, other.Children...)
	}
	before, err := orphans(target, keys)
	if err != nil {
		return err
	}
	for _, t := range tables {
		if err := replaceTable(source, target, t, there.Table(t.Name)); err != nil {
			return err
		}
	}
	after, err := orphans(target, keys)
	for i, count := range after {
		if r := keys[i]; count > before[i] {
			return fmt.Errorf("%w: through %s, rows of %s refer to rows of %s that the source lacks", sqlschema.ErrSchema, r.Name, r.Child, r.Parent)
		}
	}
	return err
}

func replaceTable(source, target *mydb.Session, t, other *catalog.Table) error {
	wanted, err := readRows(source, t, EveryRow, nil)
	if err != nil {
		return err
	}
	if held, err := readRows(target, other, EveryRow, nil); err != nil || held == wanted {
		return err
	}
	if err := sqlschema.Refusal(slices.Concat(t.StorageProblems(), other.TriggerProblems("INSERT", "DELETE"))); err != nil {
		return err
	}
	if err := deleteRows(target, other, EveryRow); err != nil {
		return err
	}
	var failure error
	out := newBatcher(migrate.Scope{}, func(batch migrate.Batch) bool {
		var data payload
		data, failure = decode(batch.Data)
		for i := 0; failure == nil && i < len(data.Steps); i++ {
			failure = insert(target, data.body, data.Steps[i])
		}
		return failure == nil
	})
	if _, err = readRows(source, t, EveryRow, out); err == nil {
		err = out.flush()
	}
	if err = cmp.Or(failure, err); err != nil {
		return err
	}
	return applyStep(target, other, nil, step{Verify: &EveryRow, Total: wanted})
}

// orphans counts, for each foreign key, the values that refer to no row.
func orphans(c *mydb.Session, keys []*catalog.ForeignKey) ([]int, error) {
	counts := make([]int, len(keys))
	for i, r := range keys {
		set := mydb.JoinEach(r.Columns, " AND ", func(name string) string { return mydb.Quote(name) + " IS NOT NULL" })
		err := c.Scan(fmt.Sprintf("SELECT count(*) FROM (SELECT DISTINCT %s FROM %s WHERE %s) c WHERE NOT EXISTS (SELECT 1 FROM %s p WHERE %s)",
			mydb.JoinEach(r.Columns, ", ", mydb.Quote), r.Child, set, r.Parent, r.Join("c", "p")), &counts[i])
		if err != nil {
			return nil, err
		}
	}
	return counts, nil
}

// Digests returns one of each table's rows, by its quoted name.
func Digests(c *mydb.Session, tables []*catalog.Table) (map[string]string, error) {
	digests := map[string]string{}
	for _, t := range tables {
		held, err := readRows(c, t, EveryRow, nil)
		if err != nil {
			return nil, err
		}
		digests[t.String()] = fmt.Sprintf("%d rows, %016x", held.Rows, held.Sum)
	}
	return digests, nil
}
