package admin

import (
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
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

func (db database) Series(ctx context.Context, _ string) (sqladmin.SeriesRecord, error) {
	record := sqladmin.SeriesRecord{Limit: 1 << 30}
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

// withSequences calls fn with those that make IDs.
func (db database) withSequences(ctx context.Context, fn func(pgx.Tx, *catalog.Schema, []*catalog.Sequence) error) error {
	return db.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) error {
		d, err := catalog.Read(ctx, tx)
		if err != nil {
			return err
		}
		sequences, err := catalog.ReadSequences(ctx, tx)
		if err != nil {
			return err
		}
		sequences = slices.DeleteFunc(sequences, func(c *catalog.Sequence) bool { return !d.MakesIDs(c) })
		if i := slices.IndexFunc(sequences, func(c *catalog.Sequence) bool { return !c.Readable || !c.Owned }); i >= 0 {
			return fmt.Errorf("%w: the role must own sequence %s, to give each node values of its own", sqlschema.ErrSettings, sequences[i].Name)
		}
		return fn(tx, d, sequences)
	})
}

func (db database) CheckIDs(ctx context.Context) error {
	return db.withSequences(ctx, func(_ pgx.Tx, d *catalog.Schema, sequences []*catalog.Sequence) error {
		var problems []migrate.Problem
		for _, c := range sequences {
			if p, short := d.Shortage(c, c.Step == 1); short {
				problems = append(problems, p)
			}
		}
		return sqlschema.Refusal(problems)
	})
}

func readSeries(ctx context.Context, tx pgx.Tx, remainder int) (catalog.Series, error) {
	var count int
	err := tx.QueryRow(ctx, `SELECT coalesce(max(remainder) + 1, 0) FROM sharding.remainders`).Scan(&count)
	return catalog.NewSeries(remainder, count), err
}

func (db database) Floors(ctx context.Context, remainder int, others bool) (map[string]uint64, error) {
	const headroom = 1 << 20 // IDs that a node could give out while the others are restarted
	floors := map[string]uint64{}
	return floors, db.withSequences(ctx, func(tx pgx.Tx, d *catalog.Schema, sequences []*catalog.Sequence) error {
		series, err := readSeries(ctx, tx, remainder)
		for i := 0; err == nil && i < len(sequences); i++ {
			c := sequences[i]
			var value int64
			if value, err = floor(ctx, tx, d, c); others && !c.Apart(series) {
				value += min(headroom*c.Step, math.MaxInt32/16)
			}
			floors[c.Name] = uint64(max(value, 0))
		}
		return err
	})
}

// floor also counts IDs that were inserted without the sequence, where an index makes that quick or the sequence has yet to be shared out.
func floor(ctx context.Context, tx pgx.Tx, d *catalog.Schema, c *catalog.Sequence) (value int64, err error) {
	values := []string{fmt.Sprint(c.Last)}
	for _, p := range d.IDColumns(c) {
		indexed := slices.ContainsFunc(d.ByOID[p.Table].Indexes, func(i catalog.Index) bool { return i.Plain && i.Columns[0] == p.Column })
		if d.Column(p).Integer() && !p.Computed && (indexed || c.Step == 1) {
			values = append(values, fmt.Sprintf(`(SELECT max(%s) FROM %s)`, pgdb.Quote(p.Column), d.ByOID[p.Table]))
		}
	}
	err = tx.QueryRow(ctx, `SELECT greatest(`+strings.Join(values, ", ")+`)::bigint`, pgx.QueryExecModeExec).Scan(&value)
	if value > math.MaxInt64/2 || c.Step > math.MaxInt32 {
		return 0, fmt.Errorf("%w: sequence %s has reached %d, which leaves no room to share it out", sqlschema.ErrSchema, c.Name, value)
	}
	return value, err
}

// Interleave takes a transaction for each sequence, so that no insert waits for long.
func (db database) Interleave(ctx context.Context, remainder int, floors map[string]uint64) error {
	var series catalog.Series
	err := db.Transact(ctx, pgdb.Writing, func(tx pgx.Tx) (err error) {
		if series, err = readSeries(ctx, tx, remainder); err == nil {
			_, err = tx.Exec(ctx, `UPDATE sharding.store SET remainder = $1 WHERE remainder IS DISTINCT FROM $1`, remainder)
		}
		return err
	})
	for _, name := range slices.Sorted(maps.Keys(floors)) {
		if err == nil && series.Step > 1 {
			err = pgdb.Alter(ctx, db.Pool, func(tx pgx.Tx) error { return restart(ctx, tx, name, int64(floors[name]), series, false) })
		}
	}
	return err
}

// restart has a sequence go on above floor in the node's series. Unless it is
// forced, it leaves alone one that does so already, or is missing here.
func restart(ctx context.Context, tx pgx.Tx, name string, floor int64, series catalog.Series, force bool) error {
	c := &catalog.Sequence{}
	err := tx.QueryRow(ctx, `SELECT seqincrement, seqmax FROM pg_sequence WHERE seqrelid = to_regclass($1)`, name).Scan(&c.Step, &c.Max)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	read := func() error { return tx.QueryRow(ctx, `SELECT last_value FROM `+name).Scan(&c.Last) }
	if err == nil {
		err = read()
	}
	if err != nil || !force && c.In(series) && c.Last+c.Step > floor {
		return err
	}
	// This keeps nextval out until the commit, so the value read after it is the last.
	if _, err := tx.Exec(ctx, fmt.Sprintf(`ALTER SEQUENCE %s INCREMENT %d`, name, series.Step)); err != nil {
		return err
	}
	if err := read(); err != nil {
		return err
	}
	start := max(floor, c.Last, 0) + 1
	start += (series.Remainder - start%series.Step + series.Step) % series.Step
	var lift string
	if start > c.Max { // the node had been given a range by hand
		lift = `NO MAXVALUE`
	}
	_, err = tx.Exec(ctx, fmt.Sprintf(`ALTER SEQUENCE %s %s START %d RESTART`, name, lift, start))
	return err
}

// shareOut puts into the node's series, if it has one, each chosen sequence that is not. That is for those that have come since the last node did.
func shareOut(ctx context.Context, tx pgx.Tx, d *catalog.Schema, h pgdb.Header, chosen func(*catalog.Sequence) bool) error {
	if h.Remainder == nil || h.Shared() {
		return nil
	}
	series, err := readSeries(ctx, tx, *h.Remainder)
	if err != nil || series.Step == 1 {
		return err
	}
	sequences, err := catalog.ReadSequences(ctx, tx)
	for _, c := range sequences {
		if err == nil && c.Owned && c.Readable && chosen(c) && !c.In(series) {
			var above int64
			if above, err = floor(ctx, tx, d, c); err == nil {
				err = restart(ctx, tx, c.Name, above, series, false)
			}
		}
	}
	return err
}

// setSequences gives the sequences the values that they have elsewhere.
func setSequences(ctx context.Context, tx pgx.Tx, sequences []*catalog.Sequence) error {
	var batch pgx.Batch
	for _, c := range sequences {
		if !c.Readable {
			return fmt.Errorf("%w: the role needs GRANT SELECT ON SEQUENCE %s", sqlschema.ErrSettings, c.Name)
		}
		batch.Queue(`SELECT setval($1::text::regclass, $2::bigint, $3::boolean)`, c.Name, c.Last, c.Called)
	}
	return tx.SendBatch(ctx, &batch).Close()
}
