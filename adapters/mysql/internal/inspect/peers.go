package inspect

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// peers refuses a move after which a key could get other answers. A node is compared with its
// first target and its first source, so that every node of a plan is compared, in linear time.
func (i *inspection) peers() error {
	for _, partners := range [][]migrate.Departure{i.Leaving, i.Arriving} {
		if len(partners) == 0 || i.dbOf(partners[0].Store) == nil {
			continue
		}
		db := i.dbOf(partners[0].Store)
		err := db.Borrow(i.Ctx, 0, func(c *mydb.Session) error {
			other, err := NewSnapshot(c, db, nil, i.dbOf)
			if err == nil && other.catalog.Node.Stage != "" {
				i.compare(partners[0].Node, other.survey)
			}
			return err
		})
		if err := unlessForeign(err); err != nil {
			return err
		}
	}
	return nil
}

func (i *inspection) compare(node string, other sqladmin.Survey) {
	differs := func(what, cure string, remedy migrate.Remedy) {
		i.add(migrate.Problem{Kind: migrate.KindDiverged, Err: sqlschema.ErrSchema, Cure: cure, Remedy: remedy,
			Detail: fmt.Sprintf("%s is otherwise on node %q, so a key's answers could change when it moves", what, node)})
	}
	for _, name := range slices.Sorted(maps.Keys(i.survey.Reference)) {
		if i.survey.Reference[name] != other.Reference[name] {
			differs("reference table "+name, "declare it on both, and copy its rows from the one that is right", migrate.RemedyCopyReference)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(i.survey.Shared)) {
		if i.survey.Shared[name] != other.Shared[name] && !strings.HasPrefix(name, catalog.PlainIndexes) {
			differs(name, "make them alike", "")
		}
	}
}
