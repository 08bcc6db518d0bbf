package transfer

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/migrate"
)

// A Selection is some rows of a table, and the way to find them.
type Selection struct {
	Where string
	By    access
}

type access uint8

const (
	anyhow access = iota
	byKey
	byIdentity
)

// EveryRow selects a whole table.
var EveryRow = Selection{Where: "true"}

// Of returns what follows FROM. It names the index, so that a statement's time and
// locks do not depend on statistics, which are stale after a bulk copy or purge.
func (s Selection) Of(t *catalog.Table) string {
	from := t.String()
	switch s.By {
	case byKey:
		from = t.KeyColumn().From
	case byIdentity:
		from += " FORCE INDEX (" + mydb.Quote(t.Identity().Index) + ")"
	}
	return from + " WHERE " + s.Where
}

func withKeys(t *catalog.Table, keys []string) Selection {
	return Selection{t.KeyColumn().Among(keys), byKey}
}

func inScope(scope migrate.Scope, key string) bool {
	_, ok := slices.BinarySearch(scope.Slots, scope.Keyspace.Slot(key))
	return ok
}

// selectKeys selects the rows of keys, which must be in the scope.
func selectKeys(t *catalog.Table, scope migrate.Scope, keys []string) (Selection, error) {
	if i := slices.IndexFunc(keys, func(key string) bool { return !inScope(scope, key) }); i >= 0 {
		return Selection{}, fmt.Errorf("%w: %q is not in the move", migrate.ErrWrongSlot, keys[i])
	}
	return withKeys(t, keys), nil
}

// keysIn yields a table's keys in the scope's slots, a page at a time. A page may be empty.
func keysIn(t *catalog.Table, scope migrate.Scope, list func(query string) ([]string, error)) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		if t.Global() && !inScope(scope, migrate.GlobalKey) {
			return
		}
		for page, err := range t.KeyColumn().Pages(list) {
			if !yield(slices.DeleteFunc(page, func(key string) bool { return !inScope(scope, key) }), err) {
				return
			}
		}
	}
}

func lister(c *mydb.Session) func(query string) ([]string, error) {
	return func(query string) ([]string, error) { return mydb.List[string](c, query) }
}

// EachSelection calls fn with all of a table's rows in the scope's slots, some keys at a time.
func EachSelection(c *mydb.Session, t *catalog.Table, scope migrate.Scope, fn func(Selection) error) error {
	for keys, err := range keysIn(t, scope, lister(c)) {
		if err == nil && len(keys) > 0 {
			err = fn(withKeys(t, keys))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Keys implements [migrate.Store].
func (s *Store) Keys(ctx context.Context, scope migrate.Scope) iter.Seq2[[]string, error] {
	list := func(query string) (keys []string, err error) {
		err = s.db.Session(ctx, 0, func(c *mydb.Session) error {
			keys, err = mydb.List[string](c, query)
			return err
		})
		return keys, err
	}
	return func(yield func([]string, error) bool) {
		found, err := catalog.ReadDB(ctx, s.db)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, t := range found.Carried() {
			for keys, err := range keysIn(t, scope, list) {
				if (err != nil || len(keys) > 0) && !yield(keys, err) || err != nil {
					return
				}
			}
		}
	}
}
