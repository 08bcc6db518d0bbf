package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/lex"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/adapters/postgres/internal/pgkey"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// This file runs a schema change's statements, and checks what they did.

// runStatements stops wherever the script goes from defining to filling, and gives a new
// table's sequence the node's own IDs if the table is likely to be declared sharded.
func (m *migration) runStatements(ctx context.Context, tx pgx.Tx, before catalog.Survey) error {
	var pending string
	var defined bool
	for statement := range lex.Statements(m.SQL) {
		defines := lex.Opening(statement).StartsWith("CREATE", "ALTER")
		if defined && !defines && before.Header.Remainder != nil {
			if _, err := tx.Exec(ctx, pending); err != nil {
				return pgdb.Explain(err)
			}
			if err := shareOutNew(ctx, tx, before); err != nil {
				return err
			}
			pending = ""
		}
		pending, defined = pending+statement, defines
	}
	_, err := tx.Exec(ctx, pending)
	return pgdb.Explain(err)
}

func shareOutNew(ctx context.Context, tx pgx.Tx, before catalog.Survey) error {
	const idle = 'I'
	if tx.Conn().PgConn().TxStatus() == idle { // the script has committed
		return nil
	}
	d, err := catalog.Read(ctx, tx)
	if err != nil {
		return err
	}
	sharded := d.OfKind(sqlschema.Sharded)
	likelySharded := func(ref catalog.ColumnRef) bool {
		r := d.ByOID[ref.Table]
		return r != nil && r.Kind == sqlschema.Undeclared && slices.ContainsFunc(sharded, func(other *catalog.Relation) bool {
			return other.Key != ref.Column && other.Key != "id" && r.Has(other.Key) || r.RefersTo(other)
		})
	}
	return shareOut(ctx, tx, d, before.Header, func(c *catalog.Sequence) bool {
		return !c.Called && len(c.Fills) > 0 && (d.MakesIDs(c) || c.Step > 0 && !c.Cycles && slices.ContainsFunc(c.Fills, likelySharded))
	})
}

// refuseRepeatedIDs fails if a sequence has filled a sharded table before it could be shared out, as when a serial column is added.
func refuseRepeatedIDs(ctx context.Context, tx pgx.Tx, before catalog.Survey) error {
	if before.Header.Remainder == nil {
		return nil
	}
	series, err := readSeries(ctx, tx, *before.Header.Remainder)
	if err != nil || series.Step == 1 {
		return err
	}
	d, err := catalog.Read(ctx, tx)
	if err != nil {
		return err
	}
	sequences, err := catalog.ReadSequences(ctx, tx)
	for _, c := range sequences {
		known := slices.ContainsFunc(before.Sequences, func(old *catalog.Sequence) bool { return old.Name == c.Name })
		added := slices.ContainsFunc(d.IDColumns(c), func(id catalog.ColumnRef) bool {
			return before.ByOID[id.Table] != nil && !before.ByOID[id.Table].Has(id.Column)
		})
		if !known && added && c.Called && d.MakesIDs(c) && !c.In(series) {
			return fmt.Errorf("%w: sequence %s would give the rows of every node the same values; "+
				"add the column, set its default in another statement, and then fill it by an UPDATE", sqlschema.ErrSchema, c.Name)
		}
	}
	return err
}

var errOnlyReads = fmt.Errorf("%w: it only reads, and a migration shows no rows; to read from every node, use shardsql.QueryAll or shardctl sql", migrate.ErrInvalid)

// refuseMereReads fails if the script is queries that can run without writing.
func (m *migration) refuseMereReads(ctx context.Context, tx pgx.Tx) error {
	for statement := range lex.Statements(m.SQL) {
		if !lex.Opening(statement).StartsWith("SELECT", "TABLE", "VALUES", "WITH", "SHOW", "") {
			return nil
		}
	}
	attempt, err := tx.Begin(ctx)
	if err != nil {
		return err
	}
	if _, err = attempt.Exec(ctx, `SET TRANSACTION READ ONLY; `+m.SQL); err == nil {
		return errOnlyReads
	}
	return attempt.Rollback(ctx)
}

// checkPlacement fails if the transaction has added rows of another node's keys, as an INSERT of constants does on all nodes but one.
func (m *migration) checkPlacement(ctx context.Context, tx pgx.Tx, before, d *catalog.Schema) error {
	var grown []uint32
	var served []int32
	var scheme *string
	err := tx.QueryRow(ctx, `SELECT ARRAY(SELECT coalesce(pg_partition_root(relid)::oid, relid) FROM pg_stat_xact_user_tables WHERE n_tup_ins > 0),
		ARRAY(SELECT slot FROM sharding.fences WHERE state = 'serving' ORDER BY slot), scheme FROM sharding.store`).Scan(&grown, &served, &scheme)
	if err != nil || len(served) == m.Keyspace.Len() {
		return err
	}
	if scheme != nil && *scheme != m.Keyspace.Scheme() {
		return sqlschema.OtherScheme(*scheme, m.Keyspace.Scheme())
	}
	for _, r := range d.OfKind(sqlschema.Sharded) {
		if !r.Has(r.Key) || !r.Adopted || !slices.Contains(grown, r.OID) && before.ByOID[r.OID] != nil {
			continue
		}
		err := pgkey.NewWalk(r.String(), r.KeyColumn).Each(ctx, tx, func(keys []string) (bool, error) {
			for _, key := range keys {
				if _, owned := slices.BinarySearch(served, int32(m.Keyspace.Slot(key))); !owned {
					return false, fmt.Errorf("%w: it would leave a row of %s with key %q on a node that does not own it; "+
						"select the keys from a sharded table, or insert the row in a call for its key", migrate.ErrWrongSlot, r, key)
				}
			}
			return true, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// runBare runs statements that no transaction may enclose, and records each, so that a repeat goes on
// from the one that failed. If that was an index build, IF NOT EXISTS may take its remains for the index.
func (m *migration) runBare(ctx context.Context, node database, pool *pgxpool.Pool) error {
	statements := slices.DeleteFunc(slices.Collect(lex.Statements(m.SQL)), func(statement string) bool { return lex.Opening(statement).StartsWith("") })
	for _, statement := range statements {
		if words := lex.Opening(statement); len(statements) > 1 && !words.Has("CONCURRENTLY") && !words.StartsWith("VACUUM", "REINDEX", "ANALYZE") {
			return fmt.Errorf("%w: some of its statements cannot run in a transaction; give those a migration of their own", migrate.ErrInvalid)
		}
	}
	var e entry
	err := node.Transact(ctx, pgdb.Reading, func(tx pgx.Tx) (err error) {
		e, err = m.load(ctx, tx)
		return err
	})
	done := 0
	if e.LastKey != nil {
		done, _ = strconv.Atoi(*e.LastKey) // this function wrote it
	}
	for ; err == nil && done < len(statements); done++ {
		if err = runAlone(ctx, pool, statements[done]); err == nil && len(statements) > 1 {
			count := strconv.Itoa(done + 1)
			err = node.Transact(ctx, pgdb.Writing, func(tx pgx.Tx) error { return m.save(ctx, tx, entry{State: started, LastKey: &count}) })
		}
	}
	return err
}

func runAlone(ctx context.Context, pool *pgxpool.Pool, statement string) error {
	failure := pgdb.RunAlone(ctx, pool, statement)
	var broken []string
	err := pool.QueryRow(ctx, `SELECT ARRAY(SELECT indexrelid::regclass::text FROM pg_index JOIN pg_class ON oid = indexrelid
		WHERE NOT indisvalid AND relkind = 'i' AND strpos(lower($1), lower(relname)) > 0)`, statement).Scan(&broken)
	if len(broken) > 0 {
		err = fmt.Errorf("%w: index %s is not valid; drop it, and repeat", sqlschema.ErrSchema, strings.Join(broken, ", "))
	}
	return errors.Join(failure, pgdb.Wrap(err))
}
