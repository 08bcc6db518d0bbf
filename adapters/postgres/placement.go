package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/keys"
	"github.com/sharding/sharding/migrate"
)

// A fault is a way in which a row is out of place.
type fault int

const (
	placed fault = iota
	keyless
	malformed
	elsewhere
	mislabelled
	departed
)

var faults = [...]struct{ detail, cure string }{
	keyless:     {"whose key %s is null", "give them a key, or delete them"},
	malformed:   {"whose key %s the layout cannot place", "give them another key, or use another hash"},
	elsewhere:   {"whose key %s belongs to another node", "move them to their owner by hand, or delete them; or else the layout is not the rule that placed them"},
	departed:    {"whose key %s has moved to another node", "if no move is purging them, delete them"},
	mislabelled: {"whose sharding_slot is not that of their key %s", "drop NOT NULL from that column, and adopt the rows again"},
}

// judge says whether a row with this key belongs in the database.
func judge(keyspace migrate.Keyspace, owned func(slot int) bool, key string) (slot int, f fault) {
	if checker, ok := keyspace.(interface{ CheckKey(string) error }); ok && checker.CheckKey(key) != nil {
		return 0, malformed
	}
	if slot = keyspace.Slot(key); !owned(slot) {
		return slot, elsewhere
	}
	return slot, placed
}

// strays counts one table's rows that are out of place, in bounded memory.
type strays [len(faults)]struct {
	rows     int64
	examples []string
	slots    map[int]bool
}

func (s *strays) add(f fault, key string, slot int, rows int64) {
	const shown = 3
	tally := &s[f]
	if tally.rows == 0 {
		tally.slots = map[int]bool{}
	}
	tally.rows += rows
	if example := strconv.Quote(key); f != keyless && len(tally.examples) < shown && !slices.Contains(tally.examples, example) {
		tally.examples = append(tally.examples, example)
	}
	if f != placed && f != keyless && f != malformed {
		tally.slots[slot] = true
	}
}

func (s *strays) problems(r *relation) (problems []migrate.Problem) {
	for f, tally := range s {
		if fault(f) == placed || tally.rows == 0 {
			continue
		}
		detail := fmt.Sprintf("table %s has %d rows "+faults[f].detail, r, tally.rows, quote(r.key))
		if len(tally.examples) > 0 {
			detail += ", such as " + strings.Join(tally.examples, ", ")
		}
		p := obstacle(migrate.KindMisplaced, detail, faults[f].cure)
		p.Warning = fault(f) == departed // the mover can tell whether they should still be here
		if p.Slots = slices.Sorted(maps.Keys(tally.slots)); fault(f) == mislabelled {
			p.SQL = `ALTER TABLE ` + r.String() + ` ALTER sharding_slot DROP NOT NULL;`
		}
		problems = append(problems, p)
	}
	return problems
}

func (i *inspector) checkRows(ctx context.Context) error {
	if !i.Thorough {
		return nil
	}
	if err := (search{probes: append(i.findCrossings(false), i.findDangling()...)}).run(ctx, i.tx); err != nil {
		return err
	}
	sharded := slices.DeleteFunc(i.ofKind(Sharded), func(r *relation) bool { return !r.filled })
	if len(sharded) == 0 {
		return nil
	}
	owned, gone, err := i.expectedSlots(ctx)
	if err != nil {
		return err
	}
	found, unlabelled := make([]strays, len(sharded)), make([]int64, len(sharded))
	// A cut that began after the caller looked is changing the labels.
	overtaken := i.Keyspace != nil && errors.Is(i.header.checkScheme(i.Keyspace), migrate.ErrFenced)
	var n int
	var key *string
	var label *int
	var count int64
	rows, _ := i.tx.Query(ctx, countByKey(sharded), pgx.QueryExecModeExec)
	_, err = pgx.ForEachRow(rows, []any{&n, &key, &label, &count}, func() error {
		if label == nil {
			unlabelled[n] += count
		}
		switch {
		case key == nil:
			found[n].add(keyless, "", 0, count)
		case i.Keyspace != nil && !overtaken:
			slot, f := judge(i.Keyspace, func(slot int) bool { return owned[slot] }, sharded[n].routed(*key))
			if f == placed && label != nil && *label != slot {
				f = mislabelled
			} else if f == elsewhere && label != nil && *label == slot && gone[slot] {
				f = departed
			}
			found[n].add(f, *key, slot, count)
		}
		return nil
	})
	for n, r := range sharded {
		i.problems = append(i.problems, found[n].problems(r)...)
		if unlabelled[n] > 0 && !i.planning {
			i.refuse(migrate.KindUnready, fmt.Sprintf("table %s has %d rows with no slot, which reads across shards miss", r, unlabelled[n]), "adopt its rows").Remedy = migrate.RemedyAdopt
		}
	}
	return err
}

// expectedSlots tells which slots may have rows here, counting those that have
// arrived since the caller looked, and which have left.
func (i *inspector) expectedSlots(ctx context.Context) (owned, gone map[int]bool, err error) {
	owned, gone = map[int]bool{}, map[int]bool{}
	for _, slot := range i.Owned {
		owned[slot] = true
	}
	if !i.installed || i.planning {
		return owned, gone, nil
	}
	var slot int
	var left bool
	rows, _ := i.tx.Query(ctx, `SELECT slot, state = 'gone' FROM sharding.fences WHERE state <> 'unfenced'`)
	_, err = pgx.ForEachRow(rows, []any{&slot, &left}, func() error {
		owned[slot], gone[slot] = owned[slot] || !left, left
		return nil
	})
	return owned, gone, err
}

func countByKey(sharded []*relation) string {
	counts := make([]string, len(sharded))
	for n, r := range sharded {
		key, label := r.table().key(""), `NULL::integer`
		if r.ordered && !r.listed && !r.column(r.key).integer() {
			key = `(to_json(` + quote(r.key) + `::timestamptz) #>> '{}') COLLATE "C"`
		}
		if r.listed && r.has(slotColumn) {
			label = slotColumn
		}
		counts[n] = fmt.Sprintf(`SELECT %d, %s, %s, count(*) FROM %s GROUP BY 3, 2`, n, key, label, r)
	}
	return strings.Join(counts, ` UNION ALL `)
}

// routed does the work of sharding.ordered in a database that does not have it yet.
func (r *relation) routed(key string) string {
	if !r.ordered || r.listed {
		return key
	}
	if number, err := strconv.ParseInt(key, 10, 64); err == nil {
		return keys.IntText(number)
	}
	at, err := time.Parse(time.RFC3339, key)
	if err != nil && !strings.HasPrefix(key, "-") && !strings.HasSuffix(key, "BC") {
		at = time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC) // TimeText takes it as the latest, and the zero time as the earliest
	}
	return keys.TimeText(at)
}

// findDangling looks for rows that break a foreign key, as writing like a replica allows.
func (i *inspector) findDangling() (probes []probe) {
	for _, r := range i.relations {
		for f, parent := range i.parents(r) {
			if !r.filled && r.kind != Reference || !f.Validated || f.Period || !r.readable() || !parent.readable() {
				continue
			}
			columns, settled := list("c.", f.Columns), ""
			if r.movable() && i.installed { // a circle of rows is copied and purged piecemeal
				settled = ` AND NOT EXISTS (SELECT FROM sharding.fences WHERE slot = c.sharding_slot AND state IN ('importing', 'gone'))`
			}
			query := fmt.Sprintf(`SELECT ARRAY[ROW(%[1]s)::text] COLLATE "default" FROM %[2]s c
				WHERE num_nulls(%[1]s) = 0 AND NOT EXISTS (SELECT FROM %[3]s p WHERE %[4]s)`, columns, f.From, parent, f.join())
			probes = append(probes, probe{query + settled, func(row []string) {
				i.refuse(migrate.KindMisplaced, fmt.Sprintf("rows of %s break %s: %s is not in %s", r, f.Name, row[0], parent), "add the missing rows, or delete those that refer to them")
			}})
		}
	}
	return probes
}
