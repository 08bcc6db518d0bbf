package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// findStranded looks in undeclared tables for the keys that are leaving.
func (i *inspector) findStranded() (with string, probes []pgdb.Probe) {
	var keys []string
	for _, r := range i.Relations {
		switch {
		case r.Movable():
			keys = append(keys, fmt.Sprintf(`SELECT %s::text COLLATE "C" FROM %s WHERE sharding_slot = ANY ($1)`, pgdb.Quote(r.Key), r))
		case r.Kind == sqlschema.Undeclared && r.Readable() && r.Column(pgdb.SlotColumn).Labels && !r.Replaced:
			probes = append(probes, pgdb.Probe{Query: fmt.Sprintf(`SELECT '{}'::text[] FROM %s WHERE sharding_slot = ANY ($1)`, r), Found: func([]string) {
				i.refuse(migrate.KindUndeclared, fmt.Sprintf("table %s is not declared, and has rows of the slots that are to move", r),
					"declare it as a sharded or a local table").Remedy = migrate.RemedySetup
			}})
		}
	}
	for _, s := range i.Generic.Suspects() {
		if r := i.ByName[s.Table]; len(keys) > 0 && r.Readable() && !r.Replaced {
			with = `, moving (key) AS MATERIALIZED (` + strings.Join(keys, ` UNION `) + `)`
			probes = append(probes, pgdb.Probe{
				Query: fmt.Sprintf(`SELECT ARRAY[moving.key] COLLATE "default" FROM %s t JOIN moving ON moving.key = t.%s::text COLLATE "C"`, r, pgdb.Quote(s.Column)),
				Found: func(row []string) {
					i.stranded = append(i.stranded, stranding{Relation: r, problem: i.Generic.Stranded(s, row[0])})
				},
			})
		}
	}
	return with, probes
}

// A stranding is an undeclared table that holds keys which are leaving. That does
// no harm if somebody keeps it equal on every node, as a reference table would be.
type stranding struct {
	*catalog.Relation
	problem migrate.Problem
	copies  int // on the targets
}

func (i *inspector) countCopies(ctx context.Context, target catalog.Survey, there pgx.Tx) error {
	var ours, theirs []*catalog.Relation
	for _, s := range i.stranded {
		if other := target.ByName[s.String()]; other != nil {
			ours, theirs = append(ours, s.Relation), append(theirs, other)
		}
	}
	got, err := catalog.DigestRows(ctx, there, theirs)
	if err != nil {
		return err
	}
	// The usual table is empty there, and may be large here.
	want, err := catalog.DigestRows(ctx, i.tx, slices.DeleteFunc(ours, func(r *catalog.Relation) bool { return strings.HasPrefix(got[r.String()], "0 rows") }))
	for n, s := range i.stranded {
		if digest, ok := want[s.String()]; ok && digest == got[s.String()] {
			i.stranded[n].copies++
		}
	}
	return err
}
