package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/confine"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

func (db database) Series(ctx context.Context, _ string) (sqladmin.SeriesRecord, error) {
	record := sqladmin.SeriesRecord{Limit: catalog.IDStep}
	err := db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `SELECT json_object_agg(node, remainder), coalesce(max(remainder) + 1, 0) FROM sharding.remainders`).Scan(&record.ByNode, &record.Next)
	})
	return record, err
}

func (db database) SaveSeries(ctx context.Context, _ string, record sqladmin.SeriesRecord) error {
	return db.Transact(ctx, pgdb.Writing, func(tx pgx.Tx) error { return saveSeries(ctx, tx, record) })
}

func saveSeries(ctx context.Context, tx pgx.Tx, record sqladmin.SeriesRecord) error {
	byNode, err := json.Marshal(record.ByNode)
	if err == nil {
		_, err = tx.Exec(ctx, `INSERT INTO sharding.remainders SELECT key, value::integer FROM json_each_text($1::text::json) ON CONFLICT (node) DO NOTHING`, string(byNode))
	}
	return err
}

func (db database) NarrowIDs(ctx context.Context) (problems []migrate.Problem, err error) {
	err = db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
		d, narrow, err := readNarrow(ctx, tx)
		for i := 0; err == nil && i < len(d.Relations); i++ {
			if r := d.Relations[i]; len(narrow[r]) > 0 {
				problems = append(problems, catalog.NarrowProblem(r, narrow[r]))
			}
		}
		return err
	})
	return problems, err
}

func (db database) Floors(ctx context.Context, series int, others bool) (map[string]uint64, error) {
	floors := map[string]uint64{}
	return floors, db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
		d, sequences, err := readIDSequences(ctx, tx)
		for _, s := range sequences {
			value := s.Last
			if err == nil && !s.Interleaved(int64(series)) {
				value, err = floor(ctx, d, tx, s, others)
			}
			floors[s.Name] = uint64(max(value, 0))
		}
		return err
	})
}

func (db database) Interleave(ctx context.Context, series int, floors map[string]uint64) error {
	for _, name := range slices.Sorted(maps.Keys(floors)) {
		err := pgdb.Alter(ctx, db.Pool, func(tx pgx.Tx) error { return restart(ctx, tx, name, int64(floors[name]), int64(series), false) })
		if err != nil {
			return err
		}
	}
	return nil
}

// readNarrow returns the columns that will hold interleaved IDs, and are not bigint.
func readNarrow(ctx context.Context, tx pgx.Tx) (*catalog.Schema, map[*catalog.Relation][]catalog.Column, error) {
	d, sequences, err := readIDSequences(ctx, tx)
	if err != nil {
		return nil, nil, err
	}
	all, err := catalog.ReadSequences(ctx, tx)
	return d, d.NarrowHolders(d.Generic(all), sequences), err
}

// Widen takes one transaction, with one rewrite a table.
func (db database) Widen(ctx context.Context) error {
	return pgdb.Alter(ctx, db.Pool, func(tx pgx.Tx) error {
		d, narrow, err := readNarrow(ctx, tx)
		if err != nil || len(narrow) == 0 {
			return err
		}
		for _, r := range d.Relations {
			if len(narrow[r]) > 0 {
				if err := widen(ctx, r, tx, narrow[r]); err != nil {
					return err
				}
			}
		}
		_, err = setUp(ctx, tx, adoptEmpty)
		return err
	})
}

func widen(ctx context.Context, r *catalog.Relation, tx pgx.Tx, columns []catalog.Column) error {
	for _, a := range columns {
		if a.Type != "integer" && a.Type != "smallint" {
			return fmt.Errorf("%w: column %s of table %s has the domain %s; give it one over bigint", sqlschema.ErrSchema, pgdb.Quote(a.Name), r, a.Type)
		}
	}
	if err := pgdb.Statement(ctx, confine.Unguard(r))(tx); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `ALTER TABLE `+r.String()+pgdb.Joined(columns, ",", func(a catalog.Column) string { return ` ALTER ` + pgdb.Quote(a.Name) + ` TYPE bigint` }))
	if err != nil {
		return fmt.Errorf("widening the IDs of table %s: %w", r, pgdb.Explain(err))
	}
	return nil
}

func readIDSequences(ctx context.Context, tx pgx.Tx) (*catalog.Schema, []*catalog.Sequence, error) {
	d, err := catalog.Read(ctx, tx)
	if err != nil {
		return nil, nil, err
	}
	counters, err := catalog.ReadSequences(ctx, tx)
	counters = slices.DeleteFunc(counters, func(c *catalog.Sequence) bool { return !d.MakesIDs(c) })
	if i := slices.IndexFunc(counters, func(c *catalog.Sequence) bool { return !c.Readable }); i >= 0 {
		err = fmt.Errorf("%w: the role needs GRANT SELECT ON SEQUENCE %s", sqlschema.ErrSettings, counters[i].Name)
	}
	return d, counters, err
}

// floor also counts IDs that were inserted without the counter and, if other nodes
// may be restarted first, those that this one could give out meanwhile.
func floor(ctx context.Context, d *catalog.Schema, tx pgx.Tx, c *catalog.Sequence, others bool) (value int64, err error) {
	const headroom = 1 << 20
	values := []string{fmt.Sprint(c.Last)}
	for _, p := range d.IDColumns(c) {
		if d.Column(p).Integer() {
			values = append(values, fmt.Sprintf(`(SELECT max(%s) FROM %s)`, pgdb.Quote(p.Column), d.ByOID[p.Table]))
		}
	}
	err = tx.QueryRow(ctx, `SELECT greatest(`+strings.Join(values, ", ")+`)::bigint`, pgx.QueryExecModeExec).Scan(&value)
	if value > math.MaxInt64/2 || c.Step > math.MaxInt32 {
		return 0, fmt.Errorf("%w: sequence %s has reached %d, which leaves no room to interleave it", sqlschema.ErrSchema, c.Name, value)
	}
	if others {
		value += headroom * c.Step
	}
	return value, err
}

// restart has a sequence go on above floor with the node's remainder. Unless it
// is forced, it leaves alone one that has that remainder, or is missing here.
func restart(ctx context.Context, tx pgx.Tx, name string, floor, remainder int64, force bool) error {
	c := &catalog.Sequence{}
	err := tx.QueryRow(ctx, `SELECT seqincrement, seqmax FROM pg_sequence WHERE seqrelid = to_regclass($1)`, name).Scan(&c.Step, &c.Max)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	read := func() error { return tx.QueryRow(ctx, `SELECT last_value FROM `+name).Scan(&c.Last) }
	if err = cmp.Or(err, read()); err != nil || c.Interleaved(remainder) && !force {
		return err
	}
	// This keeps nextval out until the commit, so the value read after it is the last.
	if _, err := tx.Exec(ctx, fmt.Sprintf(`ALTER SEQUENCE %s AS bigint INCREMENT %d NO MAXVALUE`, name, catalog.IDStep)); err != nil {
		return err
	}
	if err := read(); err != nil {
		return err
	}
	_, err = tx.Exec(ctx, fmt.Sprintf(`ALTER SEQUENCE %s START %d RESTART`, name, (max(floor, c.Last, 0)/catalog.IDStep+1)*catalog.IDStep+remainder))
	return err
}

// setSequences gives the sequences the values that they have elsewhere.
func setSequences(ctx context.Context, tx pgx.Tx, counters []*catalog.Sequence) error {
	var batch pgx.Batch
	for _, c := range counters {
		if !c.Readable {
			return fmt.Errorf("%w: the role needs GRANT SELECT ON SEQUENCE %s", sqlschema.ErrSettings, c.Name)
		}
		batch.Queue(`SELECT setval($1::text::regclass, $2::bigint, $3::boolean)`, c.Name, c.Last, c.Called)
	}
	return tx.SendBatch(ctx, &batch).Close()
}
