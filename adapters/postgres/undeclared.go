package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

// findStranded looks in undeclared tables for the keys that are leaving.
func (i *inspector) findStranded() (with string, probes []probe) {
	var keys []string
	for _, r := range i.relations {
		switch {
		case r.movable():
			keys = append(keys, fmt.Sprintf(`SELECT %s::text COLLATE "C" FROM %s WHERE sharding_slot = ANY ($1)`, quote(r.key), r))
		case r.kind == schema.Undeclared && r.readable() && r.column(slotColumn).Labels && !i.rebuilt(r):
			probes = append(probes, probe{fmt.Sprintf(`SELECT '{}'::text[] FROM %s WHERE sharding_slot = ANY ($1)`, r), func([]string) {
				i.refuse(migrate.KindUndeclared, fmt.Sprintf("table %s is not declared, and has rows of the slots that are to move", r),
					"declare it as a sharded or a local table").Remedy = migrate.RemedySetup
			}})
		}
	}
	for _, s := range i.rules.Suspects() {
		if r := i.byName[s.Table]; len(keys) > 0 && r.readable() && !i.rebuilt(r) {
			with = `, moving (key) AS MATERIALIZED (` + strings.Join(keys, ` UNION `) + `)`
			probes = append(probes, probe{
				fmt.Sprintf(`SELECT ARRAY[moving.key] COLLATE "default" FROM %s t JOIN moving ON moving.key = t.%s::text COLLATE "C"`, r, quote(s.Column)),
				func(row []string) {
					i.stranded = append(i.stranded, stranding{relation: r, problem: i.rules.Stranded(s, row[0])})
				},
			})
		}
	}
	return with, probes
}

// A stranding is an undeclared table that holds keys which are leaving. That does
// no harm if somebody keeps it equal on every node, as a reference table would be.
type stranding struct {
	*relation
	problem migrate.Problem
	copies  int // on the targets
}

func (i *inspector) countCopies(ctx context.Context, target survey, there pgx.Tx) error {
	var ours, theirs []*relation
	for _, s := range i.stranded {
		if other := target.byName[s.String()]; other != nil {
			ours, theirs = append(ours, s.relation), append(theirs, other)
		}
	}
	got, err := digestRows(ctx, there, theirs)
	if err != nil {
		return err
	}
	// The usual table is empty there, and may be large here.
	want, err := digestRows(ctx, i.tx, slices.DeleteFunc(ours, func(r *relation) bool { return strings.HasPrefix(got[r.String()], "0 rows") }))
	for n, s := range i.stranded {
		if digest, ok := want[s.String()]; ok && digest == got[s.String()] {
			i.stranded[n].copies++
		}
	}
	return err
}
