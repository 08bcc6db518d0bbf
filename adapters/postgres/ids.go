package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/migrate"
)

// idStep is the step of an interleaved sequence, and so the most nodes that can share one.
const idStep = 1024

// InterleaveIDs keeps the nodes from giving out the same IDs, which rows keep
// when they move. Each sequence that fills a column of a sharded table, other
// than its key, goes on above every node's highest value in steps of 1,024, with
// a remainder that is the node's own. A move then keeps a tenant's IDs rising.
//
// First those columns, and the ones that refer to them by a foreign key or by their
// names, become bigint. That rewrites their tables, whose queries wait meanwhile. Call it again after a
// failure, or after adding a table; it leaves alone what is done.
func InterleaveIDs(ctx context.Context, mover *migrate.Mover) error {
	return exclusively(ctx, mover, func(ctx context.Context, members []member) error {
		remainders, err := assignRemainders(ctx, members)
		if err != nil {
			return err
		}
		// No node may give out a large ID while another could not take it.
		err = each(members, func(node member) error { return alter(ctx, node.pool, func(tx pgx.Tx) error { return widen(ctx, tx) }) })
		if err != nil {
			return err
		}
		floors, _, err := findFloors(ctx, members, remainders)
		if err != nil {
			return err
		}
		return each(members, func(node member) error {
			for _, name := range slices.Sorted(maps.Keys(floors)) {
				err := alter(ctx, node.pool, func(tx pgx.Tx) error { return restart(ctx, tx, name, floors[name], remainders[node.ID], false) })
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// assignRemainders gives each node, and each that is about to join, one that no
// other has had. Every node keeps the whole list, so that any may leave.
func assignRemainders(ctx context.Context, members []member, joining ...string) (map[string]int64, error) {
	remainders := map[string]int64{}
	var ids []string
	err := each(members, func(node member) error {
		ids = append(ids, node.ID)
		return alter(ctx, node.pool, func(tx pgx.Tx) error {
			if err := requireRecords(ctx, tx); err != nil {
				return err
			}
			var id string
			var remainder int64
			rows, _ := tx.Query(ctx, `SELECT node, remainder FROM sharding.remainders`)
			_, err := pgx.ForEachRow(rows, []any{&id, &remainder}, func() error {
				remainders[id] = remainder
				return nil
			})
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	taken, free := slices.Collect(maps.Values(remainders)), int64(0)
	for _, id := range append(ids, joining...) {
		if _, known := remainders[id]; known {
			continue
		}
		for slices.Contains(taken, free) {
			free++
		}
		if free >= idStep {
			return nil, fmt.Errorf("%w: sequences can be interleaved over %d nodes, counting those that have left", ErrSchema, idStep)
		}
		remainders[id], free = free, free+1
	}
	return remainders, each(members, func(node member) error {
		return node.transact(ctx, writing, func(tx pgx.Tx) error { return saveRemainders(ctx, tx, remainders) })
	})
}

func saveRemainders(ctx context.Context, tx pgx.Tx, remainders map[string]int64) error {
	var nodes []string
	var values []int64
	for node, remainder := range remainders {
		nodes, values = append(nodes, node), append(values, remainder)
	}
	_, err := tx.Exec(ctx, `INSERT INTO sharding.remainders SELECT * FROM unnest($1::text[], $2::bigint[]) ON CONFLICT (node) DO NOTHING`, nodes, values)
	return err
}

// widen makes bigint of each column that will hold interleaved IDs, with one rewrite a table.
func widen(ctx context.Context, tx pgx.Tx) error {
	d, counters, err := readIDCounters(ctx, tx)
	if err != nil {
		return err
	}
	all, err := readCounters(ctx, tx)
	if err != nil {
		return err
	}
	narrow := d.narrowHolders(d.neutral(all), counters)
	for _, r := range d.relations {
		if len(narrow[r]) == 0 {
			continue
		}
		if err := r.widen(ctx, tx, narrow[r]); err != nil {
			return err
		}
	}
	if len(narrow) > 0 {
		_, err = setUp(ctx, tx)
	}
	return err
}

func (r *relation) widen(ctx context.Context, tx pgx.Tx, columns []attribute) error {
	for _, a := range columns {
		if a.Type != "integer" && a.Type != "smallint" {
			return fmt.Errorf("%w: column %s of table %s has the domain %s; give it one over bigint", ErrSchema, quote(a.Name), r, a.Type)
		}
	}
	if err := r.table().unequip(ctx, tx); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `ALTER TABLE `+r.String()+joined(columns, ",", func(a attribute) string { return ` ALTER ` + quote(a.Name) + ` TYPE bigint` }))
	if err != nil {
		return fmt.Errorf("widening the IDs of table %s: %w", r, explain(err))
	}
	return nil
}

// findFloors returns, for each sequence that makes IDs, a value above all that the
// nodes have used; and the sequences that some node has yet to interleave.
func findFloors(ctx context.Context, members []member, remainders map[string]int64) (floors map[string]int64, pending []string, err error) {
	floors = map[string]int64{}
	err = each(members, func(node member) error {
		return node.transact(ctx, reading, func(tx pgx.Tx) error {
			d, counters, err := readIDCounters(ctx, tx)
			if err != nil {
				return err
			}
			for _, c := range counters {
				floor := c.last
				if !c.interleaved(remainders[node.ID]) {
					pending = append(pending, c.Name)
					if floor, err = d.floor(ctx, tx, c, len(members) > 1); err != nil {
						return err
					}
				}
				floors[c.Name] = max(floors[c.Name], floor)
			}
			return nil
		})
	})
	return floors, pending, err
}

func readIDCounters(ctx context.Context, tx pgx.Tx) (*description, []*counter, error) {
	d, err := describe(ctx, tx)
	if err != nil {
		return nil, nil, err
	}
	counters, err := readCounters(ctx, tx)
	counters = slices.DeleteFunc(counters, func(c *counter) bool { return !d.makesIDs(c) })
	if i := slices.IndexFunc(counters, func(c *counter) bool { return !c.Readable }); i >= 0 {
		err = fmt.Errorf("%w: the role needs GRANT SELECT ON SEQUENCE %s", ErrSettings, counters[i].Name)
	}
	return d, counters, err
}

// floor also counts IDs that were inserted without the counter and, if other nodes
// may be restarted first, those that this one could give out meanwhile.
func (d *description) floor(ctx context.Context, tx pgx.Tx, c *counter, others bool) (value int64, err error) {
	const headroom = 1 << 20
	values := []string{fmt.Sprint(c.last)}
	for _, p := range d.ids(c) {
		if d.column(p).integer() {
			values = append(values, fmt.Sprintf(`(SELECT max(%s) FROM %s)`, quote(p.Column), d.byOID[p.Table]))
		}
	}
	err = tx.QueryRow(ctx, `SELECT greatest(`+strings.Join(values, ", ")+`)::bigint`, pgx.QueryExecModeExec).Scan(&value)
	if value > math.MaxInt64/2 || c.Step > math.MaxInt32 {
		return 0, fmt.Errorf("%w: sequence %s has reached %d, which leaves no room to interleave it", ErrSchema, c.Name, value)
	}
	if others {
		value += headroom * c.Step
	}
	return value, err
}

// restart has a sequence go on above floor with the node's remainder. Unless it
// is forced, it leaves alone one that has that remainder, or is missing here.
func restart(ctx context.Context, tx pgx.Tx, name string, floor, remainder int64, force bool) error {
	c := &counter{}
	err := tx.QueryRow(ctx, `SELECT seqincrement, seqmax FROM pg_sequence WHERE seqrelid = to_regclass($1)`, name).Scan(&c.Step, &c.Max)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	read := func() error { return tx.QueryRow(ctx, `SELECT last_value FROM `+name).Scan(&c.last) }
	if err = cmp.Or(err, read()); err != nil || c.interleaved(remainder) && !force {
		return err
	}
	// This keeps nextval out until the commit, so the value read after it is the last.
	if _, err := tx.Exec(ctx, fmt.Sprintf(`ALTER SEQUENCE %s AS bigint INCREMENT %d NO MAXVALUE`, name, idStep)); err != nil {
		return err
	}
	if err := read(); err != nil {
		return err
	}
	_, err = tx.Exec(ctx, fmt.Sprintf(`ALTER SEQUENCE %s START %d RESTART`, name, (max(floor, c.last, 0)/idStep+1)*idStep+remainder))
	return err
}
