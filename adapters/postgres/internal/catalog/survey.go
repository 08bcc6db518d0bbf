package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqladmin"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// A Survey is all that can be known of a database without reading its sharded tables.
type Survey struct {
	*Schema
	Sequences   []*Sequence
	Generic     sqlschema.Database
	Digests     map[string]string // of the reference tables' rows
	Header      pgdb.Header       // zero before setup
	Ledger      sqladmin.Ledger
	Environment Environment
	Shared      map[string]string // see [sqladmin.Survey]
	Refused     []migrate.Problem // declarations that setup would refuse
	Versions    map[string]string // digests of the tables of migration tools
	Unclaimed   []string
}

// TakeSurvey describes the database as it would be if the tables were declared.
func TakeSurvey(ctx context.Context, tx pgx.Tx, tables ...shardsql.Table) (s Survey, err error) {
	var installed bool
	if err = tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_tables WHERE (schemaname, tablename) = ('sharding', 'store'))`).Scan(&installed); installed {
		s.Header, err = pgdb.ReadHeader(ctx, tx)
	}
	if err != nil && !errors.Is(err, sqlschema.ErrNotSetUp) {
		return s, err
	}
	if s.Schema, err = Read(ctx, tx); err != nil {
		return s, err
	}
	if s.Installed {
		err = tx.QueryRow(ctx, `SELECT json_build_object('Complete', EXISTS (TABLE sharding.remainders), 'Entries', ARRAY(
			SELECT json_build_object('Name', name, 'Finished', state = 'finished')
			FROM sharding.migrations ORDER BY name))`).Scan(&s.Ledger)
		if err != nil {
			return s, err
		}
	}
	if s.Refused, err = s.Declare(ctx, tx, tables); err != nil {
		return s, err
	}
	if s.Sequences, err = ReadSequences(ctx, tx); err != nil {
		return s, err
	}
	if err = s.readShared(ctx, tx); err != nil {
		return s, err
	}
	s.Generic = s.Schema.Generic(s.Sequences)
	if err = s.readApplication(ctx, tx); err != nil {
		return s, err
	}
	s.Digests, err = DigestRows(ctx, tx, s.OfKind(sqlschema.Reference))
	return s, err
}

// readApplication adds which tables need their schema named, how far claiming is, and what migration tools have done.
func (s *Survey) readApplication(ctx context.Context, tx pgx.Tx) (err error) {
	unclaimed := `NULL::text[]`
	if s.Installed && slices.ContainsFunc(s.Relations, func(r *Relation) bool { return len(r.Claimed) > 0 }) {
		unclaimed = `sharding.unclaimed()`
	}
	var hidden []uint32
	err = tx.QueryRow(ctx, `SELECT ARRAY(SELECT oid FROM unnest($1::oid[]) oid WHERE NOT pg_table_is_visible(oid)), `+unclaimed,
		slices.Collect(maps.Keys(s.ByOID))).Scan(&hidden, &s.Unclaimed)
	if err != nil {
		return err
	}
	for i, r := range s.Relations {
		if slices.Contains(hidden, r.OID) {
			s.Generic.Tables[i].Schema = r.Schema
		}
	}
	s.Versions, err = DigestRows(ctx, tx, s.OfTools())
	return err
}

// DigestRows returns a digest of the rows of each table that the role may read,
// by its name. It does not depend on the order of rows or columns.
func DigestRows(ctx context.Context, tx pgx.Tx, tables []*Relation) (map[string]string, error) {
	digests := map[string]string{}
	var probes []pgdb.Probe
	for _, r := range tables {
		if r.Readable() {
			probes = append(probes, pgdb.Probe{
				Query: fmt.Sprintf(`SELECT ARRAY[count(*) || ' rows, ' || left(encode(sha256(coalesce(sum(('x' || left(encode(
					sha256(convert_to(ROW(%s)::text, 'UTF8')), 'hex'), 16))::bit(64)::bigint), 0)::text::bytea), 'hex'), 16)] FROM %s`, pgdb.List("", r.Stored()), r),
				Found: func(row []string) { digests[r.String()] = row[0] },
			})
		}
	}
	return digests, pgdb.Search(probes).Run(ctx, tx)
}
