package mysql_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/migrate"
)

// alone sets up one database that has every slot.
func (h host) alone(ddl string, tables ...mysql.Table) *cluster {
	h.Helper()
	return h.join(h.create(ddl).setup(tables...)).init(layoutOf("a")).adopt()
}

// hold leaves a guarded call open after its statement, until the result is called.
func (c *cluster) hold(key, statement string) (commit func() error) {
	written, release := make(chan struct{}), make(chan struct{})
	done := background(func() error {
		return c.client.Do(c.Context(), key, func(tx *mysql.Tx) error {
			_, err := tx.ExecContext(c.Context(), statement)
			close(written)
			select {
			case <-release:
			case <-c.Context().Done():
			}
			return err
		})
	})
	<-written
	return func() error {
		close(release)
		return <-done
	}
}

func TestGuard(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(notes+`; CREATE TABLE log (id bigint AUTO_INCREMENT PRIMARY KEY, org bigint NOT NULL, line text);
			CREATE TABLE orgs (id bigint AUTO_INCREMENT PRIMARY KEY)`, append(byOrg("notes", "log"), mysql.Table{Name: "orgs", Key: "id"})...)
		c.do("1", `INSERT INTO notes VALUES (1, 1, 'a'), (1, 2, 'b')`)
		c.do("2", `INSERT INTO notes VALUES (2, 1, 'other')`)
		for name, test := range map[string]func(*testing.T, *cluster){
			"SELECT *, positional inserts and LastInsertId are as before": asBefore,
			"another key's rows are refused, and not as a fence would":    otherKeys,
			"what follows a deadlock is undone":                           afterDeadlock,
			"what follows a COMMIT is undone":                             afterCommit,
			"a lock and then a read sees the last commit":                 lockThenRead,
			"a cancelled statement never commits":                         cancelled,
			"nothing of a call stays in its connection":                   leftovers,
		} {
			h.Run(name, func(t *testing.T) { test(t, c) })
		}
	})
}

func asBefore(t *testing.T, c *cluster) {
	assert.Equal(t, "2 1 other", c.a.value(`SELECT * FROM notes WHERE org = 2`))
	require.NoError(t, c.client.Do(t.Context(), "1", func(tx *mysql.Tx) error {
		result, err := tx.ExecContext(t.Context(), `INSERT INTO log VALUES (NULL, 1, 'x'), (NULL, 1, 'y')`)
		require.NoError(t, err)
		assert.Equal(t, []int64{1, 2}, []int64{must(result.LastInsertId()), must(result.RowsAffected())})
		result = must(tx.ExecContext(t.Context(), `INSERT INTO log VALUES (2, 1, '') ON DUPLICATE KEY UPDATE id = Last_Insert_Id(id)`))
		assert.Equal(t, int64(2), must(result.LastInsertId()))
		return nil
	}))
}

func otherKeys(t *testing.T, c *cluster) {
	for _, statement := range []string{
		`INSERT INTO notes VALUES (2, 9, 'x')`, `INSERT IGNORE INTO notes VALUES (2, 9, 'x')`, `REPLACE INTO notes VALUES (2, 1, 'x')`,
		`INSERT INTO notes VALUES (2, 1, 'x') ON DUPLICATE KEY UPDATE body = 'x'`, `UPDATE IGNORE notes SET org = 3`,
		`UPDATE notes SET org = 3`, `INSERT INTO orgs VALUES (5), (NULL)`,
	} {
		calls := 0
		err := c.client.Do(t.Context(), "1", func(tx *mysql.Tx) error {
			calls++
			_, err := tx.ExecContext(t.Context(), statement)
			return err
		})
		require.ErrorIs(t, err, migrate.ErrWrongSlot, statement)
		require.NotErrorIs(t, err, migrate.ErrFenced)
		require.Equal(t, 1, calls)
	}
	// A BEFORE trigger would see 0 for this key.
	require.ErrorIs(t, c.try("0", `INSERT INTO orgs VALUES (NULL)`), migrate.ErrWrongSlot)
	assert.Equal(t, "2 1 other", c.a.value(`SELECT * FROM notes WHERE org <> 1`))
}

// deadlock makes the call's transaction the victim of one, and then lets it go on.
func (c *cluster) deadlock(exec func(statement string) error) error {
	rival := must(c.a.db.BeginTx(c.Context(), nil))
	must(rival.Exec(`SET @sharding_maintenance = 1`))
	defer func() {
		_, _ = rival.Exec(`SET @sharding_maintenance = NULL`)
		_ = rival.Rollback()
	}()
	for range 5 { // the server spares the transaction that has done more
		must(rival.Exec(`UPDATE notes SET body = concat(body, '.') WHERE org = 1 AND id = 2`))
	}
	require.NoError(c, exec(`SELECT 1 FROM notes WHERE org = 1 AND id = 1 FOR UPDATE`))
	waiting := background(func() error {
		_, err := rival.Exec(`SELECT 2 FROM notes WHERE org = 1 AND id = 1 FOR UPDATE`)
		return err
	})
	c.await("the rival to wait", c.a.running("SELECT 2"))
	require.ErrorContains(c, exec(`SELECT 1 FROM notes WHERE org = 1 AND id = 2 FOR UPDATE`), "Deadlock")
	require.NoError(c, <-waiting)
	return exec(`INSERT INTO notes VALUES (1, 70, 'after')`)
}

func afterDeadlock(t *testing.T, c *cluster) {
	err := c.client.Do(t.Context(), "1", func(tx *mysql.Tx) error {
		return c.deadlock(func(statement string) error {
			_, err := tx.ExecContext(t.Context(), statement)
			return err
		})
	})
	require.ErrorContains(t, err, "ended the transaction early")
	assert.Empty(t, c.a.rows(`SELECT * FROM notes WHERE id = 70`))
}

func afterCommit(t *testing.T, c *cluster) {
	for _, statement := range []string{`COMMIT`, `ROLLBACK`} {
		require.ErrorContains(t, c.try("1", statement, `INSERT INTO notes VALUES (1, 71, 'after')`), "ended the transaction early")
	}
	assert.Empty(t, c.a.rows(`SELECT * FROM notes WHERE id = 71`))
}

func lockThenRead(t *testing.T, c *cluster) {
	require.NoError(t, c.client.Do(t.Context(), "1", func(tx *mysql.Tx) error {
		c.do("1", `INSERT INTO notes VALUES (1, 72, 'meanwhile')`)
		must(tx.ExecContext(t.Context(), `SELECT 1 FROM notes WHERE org = 1 AND id = 1 FOR UPDATE`))
		return tx.QueryRowContext(t.Context(), `SELECT body FROM notes WHERE org = 1 AND id = 72`).Scan(new(string))
	}))
}

func cancelled(t *testing.T, c *cluster) {
	commit := c.hold("1", `SELECT 1 FROM notes WHERE org = 1 AND id = 1 FOR UPDATE`)
	ctx, cancel := context.WithCancel(t.Context())
	done := background(func() error {
		return c.client.Do(ctx, "1", func(tx *mysql.Tx) error {
			_, err := tx.ExecContext(ctx, `UPDATE notes SET body = 'cancelled' WHERE org = 1 AND id = 1`)
			return err
		})
	})
	c.await("the update to wait", c.a.running("UPDATE notes"))
	cancel()
	require.ErrorIs(t, <-done, context.Canceled)
	require.NoError(t, commit())
	assert.Equal(t, "a", c.a.value(`SELECT body FROM notes WHERE org = 1 AND id = 1 FOR UPDATE`))
}

func leftovers(t *testing.T, c *cluster) {
	db := c.connect(c.a.dsn())
	db.SetMaxOpenConns(1)
	state := func() (text string) {
		require.NoError(t, db.QueryRow(`SELECT concat_ws(' ', @@autocommit, @@sql_mode, @@time_zone, @@foreign_key_checks, @@wait_timeout,
			@@character_set_results, @@collation_connection, database(), @sharding_quick, @sharding_slot, @sharding_mover)`).Scan(&text))
		return text
	}
	before, store, scope := state(), must(mysql.NewStore(t.Context(), db, volatileStore)), c.everySlot()
	call := migrate.Call{Keyspace: scope.Keyspace, Slot: scope.Keyspace.Slot("1"), Key: "1"}
	for _, fn := range []func(*mysql.Tx) error{
		func(*mysql.Tx) error { return nil },
		func(*mysql.Tx) error { return errors.ErrUnsupported },
		func(tx *mysql.Tx) error { return tx.QueryRowContext(t.Context(), `SELECT 1`).Err() },
		func(tx *mysql.Tx) error { return must(tx.QueryContext(t.Context(), `SELECT * FROM notes`)).Err() },
		func(*mysql.Tx) error { panic("the caller's") },
	} {
		func() {
			defer func() { _ = recover() }()
			_ = store.Do(t.Context(), call, fn)
		}()
		require.Equal(t, before, state())
	}
	for _, err := range store.Export(t.Context(), scope) {
		require.NoError(t, err)
	}
	require.Equal(t, before, state())
}

func TestEveryKindOfWriteIsMarked(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(notes, notesByOrg)
		for org := range 5 {
			c.do(fmt.Sprint(org), fmt.Sprintf(`INSERT INTO notes VALUES (%d, 1, 'old')`, org))
		}
		c.advance(c.a, 2, migrate.Tracking)
		c.do("0", `REPLACE INTO notes VALUES (0, 1, 'new')`)
		c.do("1", `INSERT INTO notes VALUES (1, 1, 'new') ON DUPLICATE KEY UPDATE body = 'new'`)
		require.NoError(h, c.client.Do(h.Context(), "2", func(tx *mysql.Tx) error {
			// A variable that said "marked already" would outlive this statement's marks.
			_, err := tx.ExecContext(h.Context(), `INSERT INTO notes VALUES (2, 2, 'undone'), (2, 1, 'duplicate')`)
			require.Error(h, err)
			_, err = tx.ExecContext(h.Context(), `INSERT INTO notes VALUES (2, 2, 'new')`)
			return err
		}))
		c.do("3", `DELETE FROM notes`)
		var keys []string
		for _, mark := range must(c.a.store.Marks(h.Context(), c.everySlot(), 2, 10)) {
			keys = append(keys, mark.Key)
		}
		assert.ElementsMatch(h, []string{"0", "1", "2", "3"}, keys)
	})
}

func TestNoCallQueuesBehindTheMover(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(notes, notesByOrg)
		c.advance(c.a, 2, migrate.Tracking)
		commit := c.hold("1", `INSERT INTO notes VALUES (1, 1, 'long')`)
		ctx, cancel := context.WithCancel(h.Context())
		freezing := background(func() error {
			return c.a.store.Advance(ctx, c.everySlot(), migrate.Fence{Epoch: 2, State: migrate.Frozen})
		})
		c.await("a second gate", func() bool { return c.a.value(`SELECT count(*) FROM sharding_gates`) == fmt.Sprint(slotCount+1) })
		c.do("1", `INSERT INTO notes VALUES (1, 2, 'a rival first writer of the same key')`)
		cancel()
		require.ErrorContains(h, <-freezing, "guarded transactions that are open on 1 slots")
		c.await("a timeout that names the connection", func() bool {
			ctx, cancel := context.WithTimeout(h.Context(), time.Second)
			defer cancel()
			return strings.Contains(fmt.Sprint(c.a.store.Advance(ctx, c.everySlot(), migrate.Fence{Epoch: 2, State: migrate.Frozen})), "are on connections ")
		})
		c.advance(c.a, 2, migrate.Serving) // nor does an abort wait
		require.NoError(h, commit())
	})
}

func TestNoWriteIsLateOrUnmarked(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(notes, notesByOrg)
		scope := c.everySlot()
		ctx, stop := context.WithCancel(h.Context())
		var writers []<-chan error
		for id, level := range []string{"READ-COMMITTED", "REPEATABLE-READ", "SERIALIZABLE"} {
			c.do("1", fmt.Sprintf(`INSERT INTO notes VALUES (1, %d, '0')`, id))
			update := fmt.Sprintf(`UPDATE notes SET body = body + 1 WHERE org = 1 AND id = %d`, id)
			variable := map[bool]string{true: "tx", false: "transaction"}[h.mariaDB()]
			store := must(mysql.NewStore(ctx, h.connect(fmt.Sprintf("%s?%s_isolation='%s'", c.a.dsn(), variable, level)), volatileStore))
			write := func() error {
				return store.Do(h.Context(), migrate.Call{Keyspace: scope.Keyspace, Slot: scope.Keyspace.Slot("1"), Key: "1"}, func(tx *mysql.Tx) error {
					_, err := tx.ExecContext(h.Context(), update)
					return err
				})
			}
			writers = append(writers, background(func() error {
				for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
					if err := write(); err != nil && !errors.Is(err, migrate.ErrFenced) {
						return err
					}
				}
				return nil
			}))
		}
		const writes = `SELECT sum(body) FROM notes`
		for epoch := uint64(2); epoch < 12; epoch++ {
			c.advance(c.a, epoch, migrate.Tracking)
			unmarked := `SELECT (` + writes + `) - (SELECT count(*) FROM sharding_marks)`
			before, copied := c.a.value(unmarked), c.a.value(writes)
			c.await("a write", func() bool { return c.a.value(writes) != copied })
			c.advance(c.a, epoch, migrate.Frozen)
			frozen := c.a.value(writes)
			require.Equal(h, frozen, c.a.value(writes+` FOR UPDATE`), "a write came after the freeze")
			require.Equal(h, before, c.a.value(unmarked), "a write has no mark")
			c.advance(c.a, epoch, migrate.Serving)
		}
		stop()
		for _, done := range writers {
			require.NoError(h, <-done)
		}
	})
}

func TestWritersOutsideTheGuard(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.cluster(notes, notesByOrg)
		c.do("1", `INSERT INTO notes VALUES (1, 1, 'old'), (1, 2, 'old')`)
		require.ErrorContains(h, c.a.try(`DELETE FROM notes`), "strict mode")
		require.ErrorContains(h, c.a.try(`DELETE FROM `+c.a.name+`_sharding_key.notes`), "for guarded calls")
		require.NoError(h, c.a.fix(`DELETE FROM notes WHERE id = 2`))
		for _, d := range c.nodes {
			require.NoError(h, d.store.SetStrict(h.Context(), false))
		}

		open := must(c.a.db.Begin())
		must(open.Exec(`INSERT INTO notes VALUES (2, 1, 'by hand')`))
		committed := background(func() error {
			c.await("the move to wait", c.a.running("UPDATE sharding_bypass"))
			return open.Commit()
		})
		require.NoError(h, c.moveWhile(func() {
			for _, d := range c.nodes {
				require.ErrorContains(h, d.fix(`INSERT INTO notes VALUES (3, 1, 'lost')`), "keys are moving")
			}
		}))
		require.NoError(h, <-committed)
		c.b.exec(`DELETE FROM notes WHERE org = 1`)
		assert.Equal(h, "2 1 by hand", c.b.value(`SELECT * FROM notes`))
	})
}

func TestAKeyHasOneSpelling(t *testing.T) {
	onBoth(t, func(h host) {
		cases := []struct {
			column      string
			good, bad   []string
			onlyMariaDB bool
		}{
			{column: "bigint", good: []string{"42", "-7", "0"}, bad: []string{"042", "42abc", "+42", " 42", "42.0", "-0", "abc", ""}},
			{column: "varchar(20)", good: []string{"bob", "a b"}, bad: []string{"Bob", "böb", "bob "}},
			{column: "char(20) COLLATE latin1_bin", good: []string{"Bob", "böb"}, bad: []string{"bob ", "\xff"}},
			{column: "binary(3)", good: []string{"a\x00\xff"}, bad: []string{"ab", "abcd"}},
			{column: "uuid", onlyMariaDB: true, good: []string{"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
				bad: []string{"A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "a0eebc999c0b4ef8bb6d6bb9bd380a11"}},
		}
		for _, test := range cases {
			if test.onlyMariaDB && !h.mariaDB() {
				continue
			}
			c := h.alone(`CREATE TABLE t (org `+test.column+` PRIMARY KEY)`, byOrg("t")...)
			insert := func(key string) error {
				return c.client.Do(h.Context(), key, func(tx *mysql.Tx) error {
					_, err := tx.ExecContext(h.Context(), `INSERT INTO t VALUES (?)`, key)
					return err
				})
			}
			for _, key := range test.good {
				require.NoError(h, insert(key), "%s %q", test.column, key)
			}
			for _, key := range test.bad {
				require.ErrorIs(h, insert(key), sharding.ErrInvalidKey, "%s %q", test.column, key)
			}
			scope := c.everySlot()
			scope.Keys = test.good
			for batch, err := range c.a.store.Export(h.Context(), scope) {
				require.NoError(h, err)
				assert.Equal(h, len(test.good), batch.Rows, test.column)
			}
			assert.Empty(h, details(must(c.mover.Verify(h.Context()))))
		}
	})
}
