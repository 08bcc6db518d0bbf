//go:build go1.25

package sqldriver_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// A fake is a dialect whose DSNs are "server/database". Every query returns
// the DSN and the number of the session that ran it.
type fake struct {
	t    *testing.T
	topo *topology.Memory

	mu        sync.Mutex
	databases map[string]*database
	sessions  int
}

type database struct {
	open, ran, pings int
	position         int
	down, hangs      bool
	frozen           string  // a key
	failures         []error // for the next statements
}

// newFake gives the keys "0", "1" and so on to the databases in turn.
func newFake(t *testing.T, dsns ...string) *fake {
	f := &fake{t: t, topo: topology.NewMemory(), databases: map[string]*database{}}
	f.place(dsns...)
	return f
}

func (f *fake) place(dsns ...string) {
	var nodes []sharding.Node
	for _, dsn := range dsns {
		nodes = append(nodes, sharding.Node{ID: dsn})
	}
	layout, err := sharding.NewSlots(nodes, sharding.WithSlotCount(len(nodes)), sharding.WithHash(sharding.Decimal))
	require.NoError(f.t, err)
	last, _ := f.topo.Load(f.t.Context()) // zero at first
	require.NoError(f.t, f.topo.CompareAndSwap(f.t.Context(), topology.Document{Version: last.Version + 1, Layout: layout, Fencing: &topology.Fencing{}}))
}

func (f *fake) connector(cfg sqldriver.Config) *shardsql.Connector {
	cfg.DSN = func(node sharding.Node) string { return node.ID }
	connector, err := sqldriver.NewConnector(f.t.Context(), f.topo, f, cfg)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { require.NoError(f.t, connector.Close()) })
	return connector
}

func (f *fake) open(cfg sqldriver.Config) *sql.DB { return f.connector(cfg).DB() }

// edit returns a copy of the database as it then is.
func (f *fake) edit(dsn string, edit func(*database)) database {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.databases[dsn] == nil {
		f.databases[dsn] = new(database)
	}
	edit(f.databases[dsn])
	return *f.databases[dsn]
}

func (f *fake) state(dsn string) database { return f.edit(dsn, func(*database) {}) }

func (f *fake) as(key string) context.Context { return shardsql.WithKey(f.t.Context(), key) }

type querier interface {
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

func (f *fake) where(ctx context.Context, db querier) (dsn string, session int) {
	f.t.Helper()
	require.NoError(f.t, db.QueryRowContext(ctx, "").Scan(&dsn, &session))
	return dsn, session
}

func (*fake) Server(dsn string) (string, error) {
	server, _, _ := strings.Cut(dsn, "/")
	return server, nil
}

func (f *fake) Connect(ctx context.Context, dsn string) (sqldriver.Session, error) {
	switch state := f.state(dsn); {
	case state.down:
		return nil, migrate.ErrUnreachable
	case state.hangs:
		<-ctx.Done()
		return nil, ctx.Err()
	}
	s := &session{fake: f, dsn: dsn}
	f.edit(dsn, func(d *database) {
		d.open++
		f.sessions++
		s.number = f.sessions
	})
	return s, nil
}

type session struct {
	sqldriver.Claims // it has no unique indexes
	*fake
	dsn    string
	number int
}

func (s *session) admit(a sqldriver.Admission) (err error) {
	s.edit(s.dsn, func(d *database) {
		switch {
		case a.Key == "" && a.Slots == nil: // it has no global tables
			err = shardsql.ErrNoKey
		case d.frozen != "" && d.frozen == a.Key:
			err = migrate.ErrFenced
		case len(d.failures) > 0:
			err, d.failures = d.failures[0], d.failures[1:]
		default:
			d.ran++
		}
	})
	return err
}

func (s *session) Exec(_ context.Context, a sqldriver.Admission, _ string, _ []driver.NamedValue) (driver.Result, error) {
	return driver.RowsAffected(1), s.admit(a)
}

func (s *session) Query(ctx context.Context, a sqldriver.Admission, _ string, _ []driver.NamedValue) (driver.Rows, error) {
	if err := s.admit(a); err != nil {
		return nil, err
	}
	return s.QueryContext(ctx, "", nil)
}

func (s *session) Begin(_ context.Context, a sqldriver.Admission, _ driver.TxOptions) (sqldriver.Tx, error) {
	return s, s.admit(a)
}

func (*session) ExecContext(context.Context, string, []driver.NamedValue) (driver.Result, error) {
	return driver.RowsAffected(1), nil
}

func (s *session) QueryContext(context.Context, string, []driver.NamedValue) (driver.Rows, error) {
	return &oneRow{[]driver.Value{s.dsn, int64(s.number)}}, nil
}

func (s *session) Ping(context.Context) error {
	s.edit(s.dsn, func(d *database) { d.pings++ })
	return nil
}

func (s *session) Position(context.Context) (string, error) {
	return strconv.Itoa(s.state(s.dsn).position), nil
}

func (s *session) Reached(_ context.Context, position string) (bool, error) {
	wanted, err := strconv.Atoi(position)
	return s.state(s.dsn).position >= wanted, err
}

func (s *session) Close() error {
	s.edit(s.dsn, func(d *database) { d.open-- })
	return nil
}

func (*session) Describe(context.Context, string) (int, error) { return 0, nil }
func (*session) Commit() error                                 { return nil }
func (*session) Rollback() error                               { return nil }
func (*session) ResetSession(context.Context) error            { return nil }
func (*session) IsValid() bool                                 { return true }

type oneRow struct{ values []driver.Value }

func (*oneRow) Columns() []string { return []string{"dsn", "session"} }
func (*oneRow) Close() error      { return nil }

func (r *oneRow) Next(dest []driver.Value) error {
	if r.values == nil {
		return io.EOF
	}
	copy(dest, r.values)
	r.values = nil
	return nil
}

func (*fake) NeedsNoKey(string) bool { return false }

func (*session) Text(context.Context, string) (string, error) { return "", errors.ErrUnsupported }

func (*session) Written(context.Context) ([]sqldriver.Value, error) { return nil, nil }
func (*session) Keys(context.Context, func(string)) error           { return errors.ErrUnsupported }

func (*session) NextID(context.Context, sqldriver.Admission, string, *int64) (int64, error) {
	return 0, errors.ErrUnsupported
}
