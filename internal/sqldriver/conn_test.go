//go:build go1.25

package sqldriver_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/sqldriver"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
)

// bubble runs a test on a cluster whose node x/a has the even keys, and x/b the odd.
func bubble(t *testing.T, test func(*testing.T, *fake)) {
	synctest.Test(t, func(t *testing.T) { test(t, newFake(t, "x/a", "x/b")) })
}

func TestAStatementNeedsAKey(t *testing.T) {
	bubble(t, func(t *testing.T, f *fake) {
		db := f.open(sqldriver.Config{})
		assert.Zero(t, f.sessions, "opening connects to nothing")
		require.NoError(t, db.Ping())
		statement, err := db.Prepare("")
		require.NoError(t, err)
		for _, ctx := range []context.Context{t.Context(), f.as(""), shardsql.WithReadOnly(t.Context())} {
			_, err = db.ExecContext(ctx, "")
			assert.ErrorIs(t, err, shardsql.ErrNoKey)
			_, err = db.BeginTx(ctx, nil)
			assert.ErrorIs(t, err, shardsql.ErrNoKey)
			assert.ErrorIs(t, statement.QueryRowContext(ctx).Err(), shardsql.ErrNoKey)
		}
		for key, want := range map[string]string{"0": "x/a", "1": "x/b"} {
			var dsn string
			require.NoError(t, statement.QueryRowContext(f.as(key)).Scan(&dsn, new(int)))
			assert.Equal(t, want, dsn)
		}
	})
}

func TestATransactionKeepsToItsKey(t *testing.T) {
	bubble(t, func(t *testing.T, f *fake) {
		tx, err := f.open(sqldriver.Config{}).BeginTx(f.as("1"), nil)
		require.NoError(t, err)
		_, err = tx.ExecContext(f.as("3"), "")
		assert.ErrorIs(t, err, shardsql.ErrOtherKey, "even on the same node")
		assert.ErrorIs(t, tx.QueryRowContext(f.as("0"), "").Err(), shardsql.ErrOtherKey)
		dsn, _ := f.where(t.Context(), tx)
		assert.Equal(t, "x/b", dsn)
		require.NoError(t, tx.Commit())
	})
}

func TestOnlyWhatWasNeverSentIsSentAgain(t *testing.T) {
	bubble(t, func(t *testing.T, f *fake) {
		db := f.open(sqldriver.Config{MaxConns: 2})
		exec := func(failures ...error) error {
			f.edit("x/a", func(d *database) { d.failures, d.ran = failures, 0 })
			_, err := db.ExecContext(f.as("0"), "")
			return err
		}
		require.NoError(t, exec(driver.ErrBadConn, migrate.ErrFenced, driver.ErrBadConn))
		assert.Equal(t, 1, f.state("x/a").ran)

		own := errors.New("the driver's own")
		assert.Same(t, own, exec(own))
		assert.ErrorIs(t, exec(migrate.ErrUnreachable), migrate.ErrUnreachable)
		assert.Zero(t, f.state("x/a").ran)

		assert.ErrorIs(t, exec(slices.Repeat([]error{driver.ErrBadConn}, 3)...), migrate.ErrUnreachable)
		assert.Zero(t, f.state("x/a").ran, "database/sql tried again")
	})
}

func TestAFrozenSlotHoldsNoConnection(t *testing.T) {
	bubble(t, func(t *testing.T, f *fake) {
		db := f.open(sqldriver.Config{MaxConns: 1})
		statement, err := db.Prepare("")
		require.NoError(t, err)
		f.edit("x/a", func(d *database) { d.frozen = "0" })
		ended := make(chan error)
		for range 5 {
			go func() {
				_, err := statement.ExecContext(f.as("0"))
				ended <- err
			}()
		}
		time.Sleep(time.Minute)
		f.where(f.as("2"), db)

		f.place("x/a2", "x/b")
		for range 5 {
			require.NoError(t, <-ended)
		}
		assert.Equal(t, 5, f.state("x/a2").ran)
		time.Sleep(time.Minute)
		assert.Zero(t, f.state("x/a").open, "a node that has left keeps no connection")
	})
}

func TestConnectionsAreBoundedByNodeAndByServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, "x/a", "x/b", "y/c")
		db := f.open(sqldriver.Config{MaxConns: 2, MaxServerConns: 3})
		begin := func(key string) *sql.Tx {
			tx, err := db.BeginTx(f.as(key), nil)
			require.NoError(t, err)
			return tx
		}
		waits := func(key string) bool {
			ctx, cancel := context.WithTimeout(f.as(key), time.Second)
			defer cancel()
			_, err := db.ExecContext(ctx, "")
			return errors.Is(err, context.DeadlineExceeded)
		}
		held := []*sql.Tx{begin("0"), begin("0")}
		assert.True(t, waits("0"))
		assert.False(t, waits("1"))
		held = append(held, begin("1"))
		assert.True(t, waits("1"))
		assert.False(t, waits("2"))

		require.NoError(t, held[0].Commit())
		assert.False(t, waits("1"))
		assert.Equal(t, []int{1, 2}, []int{f.state("x/a").open, f.state("x/b").open}, "an idle connection made room")

		require.NoError(t, errors.Join(held[1].Commit(), db.Close()))
		_ = held[2].Rollback()
		assert.Zero(t, f.state("x/a").open+f.state("x/b").open+f.state("y/c").open)
	})
}

func TestUnusedAndOldConnectionsAreClosed(t *testing.T) {
	bubble(t, func(t *testing.T, f *fake) {
		db := f.open(sqldriver.Config{MaxIdleTime: time.Minute, MaxLifetime: 10 * time.Minute})
		f.where(f.as("1"), db)
		sessions := map[int]bool{}
		for range 30 {
			_, session := f.where(f.as("0"), db)
			sessions[session] = true
			time.Sleep(30 * time.Second)
		}
		assert.Len(t, sessions, 2)
		assert.Zero(t, f.state("x/b").open)
	})
}

func TestAConnKeepsItsSession(t *testing.T) {
	bubble(t, func(t *testing.T, f *fake) {
		db := f.open(sqldriver.Config{})
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		_, first := f.where(f.as("0"), conn)
		_, other := f.where(f.as("0"), db)
		_, again := f.where(f.as("0"), conn)
		assert.NotEqual(t, first, other)
		assert.Equal(t, first, again)

		f.edit("x/a", func(d *database) { d.failures = []error{driver.ErrBadConn} })
		_, err = conn.ExecContext(f.as("0"), "")
		assert.ErrorIs(t, err, migrate.ErrUnreachable, "its state is gone")
		for _, key := range []string{"1", "2"} {
			_, err = conn.ExecContext(f.as(key), "")
			assert.ErrorIs(t, err, shardsql.ErrOtherKey, "on whichever node the other key is")
		}
		require.NoError(t, conn.Close())
	})
}

// A wrapper forwards only the interfaces that it knows.
type wrapper struct{ driver.Connector }

func (w wrapper) Driver() driver.Driver { return struct{ driver.Driver }{w.Connector.Driver()} }

func (w wrapper) Connect(ctx context.Context) (driver.Conn, error) {
	type forwarded interface {
		driver.Conn
		driver.QueryerContext
	}
	conn, err := w.Connector.Connect(ctx)
	return struct{ forwarded }{conn.(forwarded)}, err
}

func TestAWrappedConnectorHoldsNothingBetweenStatements(t *testing.T) {
	bubble(t, func(t *testing.T, f *fake) {
		connector := f.connector(sqldriver.Config{MaxConns: 1})
		db := sql.OpenDB(wrapper{connector})
		f.where(f.as("0"), db)
		f.where(f.as("0"), connector.DB())
		_, err := shardsql.Client(db)
		assert.ErrorIs(t, err, migrate.ErrInvalid)
		require.NoError(t, db.Close())
	})
}

func TestPingNeedsOnlyOneNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, "x/a", "x/b", "x/c")
		f.edit("x/a", func(d *database) { d.hangs = true })
		f.edit("x/b", func(d *database) { d.down = true })
		db := f.open(sqldriver.Config{})
		require.NoError(t, db.Ping())
		assert.Equal(t, 1, f.state("x/c").pings)
		assert.ErrorContains(t, db.PingContext(f.as("1")), `node "x/b"`)

		f.place("x/b")
		synctest.Wait()
		assert.ErrorIs(t, db.Ping(), migrate.ErrUnreachable)
	})
}

func TestAStandbyAnswersOnlyWhileItIsFresh(t *testing.T) {
	bubble(t, func(t *testing.T, f *fake) {
		db := f.open(sqldriver.Config{Standbys: func(node sharding.Node) []string { return []string{"down/", "s" + node.ID} }})
		f.edit("down/", func(d *database) { d.down = true })
		reader := func(staleness time.Duration) string {
			dsn, _ := f.where(shardsql.WithStandby(f.as("0"), staleness), db)
			return dsn
		}
		assert.Equal(t, "sx/a", reader(time.Minute))
		time.Sleep(time.Hour)
		assert.Equal(t, "sx/a", reader(time.Minute), "an idle primary's standby is not behind")
		dsn, _ := f.where(shardsql.WithReadOnly(f.as("0")), db)
		assert.Equal(t, "x/a", dsn)

		// Each second has a commit, and the standby lags by ten of them.
		for second := range 200 {
			f.edit("x/a", func(d *database) { d.position = second + 1 })
			f.edit("sx/a", func(d *database) { d.position = max(0, second+1-10) })
			time.Sleep(time.Second)
			require.Equal(t, "sx/a", reader(time.Minute), "second %d", second)
		}
		assert.Equal(t, "x/a", reader(5*time.Second))
		assert.Equal(t, "x/a", reader(0))
		time.Sleep(time.Minute + time.Second)
		assert.Equal(t, "x/a", reader(time.Minute), "it has stopped")

		f.edit("sx/a", func(d *database) { d.position, d.frozen = 200, "0" })
		assert.Equal(t, "x/a", reader(time.Minute), "its own fence decides")
		f.edit("sx/a", func(d *database) { d.frozen = "" })
		assert.Equal(t, "sx/a", reader(0))
	})
}

func TestTheClientHandsOutTransactions(t *testing.T) {
	bubble(t, func(t *testing.T, f *fake) {
		client, err := shardsql.Client(f.open(sqldriver.Config{}))
		require.NoError(t, err)
		require.NoError(t, client.Do(f.as("0"), "1", func(tx *sql.Tx) error {
			dsn, _ := f.where(t.Context(), tx)
			assert.Equal(t, "x/b", dsn)
			return nil
		}))
		calls := 0
		assert.Error(t, client.Do(t.Context(), "1", func(*sql.Tx) error {
			calls++
			return migrate.ErrFenced
		}))
		assert.Equal(t, 1, calls, "a nested refusal is not this call's")

		dsns, err := migrate.Scatter(f.as("0"), client, func(ctx context.Context, tx *sql.Tx, _ []int) (string, error) {
			dsn, _ := f.where(ctx, tx)
			return dsn, nil
		})
		require.NoError(t, err)
		assert.ElementsMatch(t, []string{"x/a", "x/b"}, dsns)
	})
}

func TestABadConfigIsRefused(t *testing.T) {
	dsn := func(sharding.Node) string { return "" }
	for _, cfg := range []sqldriver.Config{{}, {DSN: dsn, MaxConns: -1}, {DSN: dsn, MaxLifetime: -1}} {
		_, err := sqldriver.NewConnector(t.Context(), topology.NewMemory(), new(fake), cfg)
		assert.ErrorIs(t, err, migrate.ErrInvalid)
	}
	_, err := sqldriver.NewConnector(t.Context(), topology.NewMemory(), new(fake), sqldriver.Config{DSN: dsn})
	assert.ErrorIs(t, err, topology.ErrNotFound)
}

func TestAConnFailsOnceItsKeyHasMoved(t *testing.T) {
	bubble(t, func(t *testing.T, f *fake) {
		db := f.open(sqldriver.Config{})
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		f.where(f.as("0"), conn)
		f.place("x/c")
		time.Sleep(time.Minute) // of the bubble's time, for the follower
		for range 2 {
			_, err = conn.ExecContext(f.as("0"), "")
			assert.ErrorIs(t, err, sql.ErrConnDone)
		}
		require.NoError(t, conn.Close())
		dsn, _ := f.where(f.as("0"), db)
		assert.Equal(t, "x/c", dsn)
	})
}
