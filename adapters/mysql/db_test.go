package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/mysql"
	"github.com/sharding/sharding/internal/harness/sqldiff"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/topology"
	"github.com/sharding/sharding/topology/topologytest"
)

// oneTrip are the parameters with which the guard travels with a statement.
const oneTrip = "?interpolateParams=true&multiStatements=true"

func (c *cluster) open(parameters string, cfg mysql.DBConfig) *sql.DB {
	cfg.DSN = func(node sharding.Node) string { return c.nodes[node.ID].dsn() + parameters }
	db := must(mysql.OpenDB(c.Context(), c.topo, cfg))
	c.Cleanup(func() { require.NoError(c, db.Close()) })
	return db
}

func (h host) as(key any) context.Context { return shardsql.WithKey(h.Context(), fmt.Sprint(key)) }

func TestOpenDBBehavesAsTheDriverDoes(t *testing.T) {
	onBoth(t, func(h host) {
		const ddl = sqldiff.Schema + `; CREATE TABLE log (id bigint AUTO_INCREMENT, org bigint, PRIMARY KEY (id, org));
			CREATE PROCEDURE two() BEGIN SELECT 1; SELECT 'a', 2; END;
			CREATE PROCEDURE committing(o bigint) BEGIN START TRANSACTION; INSERT INTO items VALUES (o, 1, 'ann', 1); COMMIT; END`
		c, plain := h.cluster(ddl, byOrg("items", "log")...), h.create(ddl)
		require.NoError(h, c.moveTo("a", "b"))
		for _, parameters := range []string{"?parseTime=true", "?interpolateParams=true&clientFoundRows=true", "?multiStatements=true", oneTrip} {
			for _, d := range []*database{c.a, c.b, plain} {
				d.exec(`TRUNCATE items; TRUNCATE log`)
			}
			h.Run(parameters, func(t *testing.T) {
				sqldiff.Compare(t, sqldiff.Config{Plain: h.connect(plain.dsn() + parameters), Sharded: c.open(parameters, mysql.DBConfig{}), Cases: mysqlCases})
			})
		}
	})
}

var mysqlCases = map[string]func(*sqldiff.Run){
	"types": func(r *sqldiff.Run) {
		r.Query(r.DB, `SELECT true, 18446744073709551615, 1.50, 1e0, 'x', X'00ff', DATE '2024-02-29', TIME '01:02', json_object('a', 1), NULL, ?`, 1)
		r.Query(r.DB, `SELECT ?, ?, ?`, uint64(1<<63), time.Date(2024, 1, 2, 3, 4, 5, 0, time.UTC), nil)
		r.Query(r.DB, `SELECT ?`, struct{}{})
		r.Query(r.DB, `SELECT ?`, sql.Named("name", 1))
	},
	"generated IDs": func(r *sqldiff.Run) {
		r.Exec(r.DB, `INSERT INTO log (org) VALUES (?), (?)`, r.Org, r.Org)
		r.Transact(nil, func(tx *sql.Tx) {
			r.Exec(tx, `INSERT INTO log (org) VALUES (?)`, r.Org)
			r.QueryRow(tx, `SELECT last_insert_id()`)
		})
	},
	"IDs that a statement sets": func(r *sqldiff.Run) {
		r.Transact(nil, func(tx *sql.Tx) {
			r.Insert(tx, 41, "ann")
			for _, id := range []int{41, 99} {
				r.Exec(tx, `UPDATE items SET id = LAST_INSERT_ID(id + 1) WHERE org = ? AND id = ?`, r.Org, id)
				r.QueryRow(tx, `SELECT last_insert_id()`)
			}
		})
		r.Exec(r.DB, `INSERT INTO items VALUES (?, 42, 'ann', 0) ON DUPLICATE KEY UPDATE id = last_insert_id(id)`, r.Org)
	},
	"procedures": func(r *sqldiff.Run) {
		r.Query(r.DB, `CALL two()`)
		r.QueryRow(r.DB, `CALL two()`)
		r.Exec(r.DB, `CALL committing(?)`, r.Org)
	},
	"statements of no rows": func(r *sqldiff.Run) {
		r.Query(r.DB, `INSERT INTO items VALUES (?, 1, 'ann', 1);`, r.Org)
		for _, statement := range []string{``, `-- nothing`, `DO 1 -- and no newline`, `SELECT 'open`} {
			r.Exec(r.DB, statement)
		}
	},
	"an error among the rows": func(r *sqldiff.Run) {
		r.Query(r.DB, `SELECT 18446744073709551613 + n FROM (SELECT 1 n UNION ALL SELECT 5) numbers`)
	},
	"a deadline": func(r *sqldiff.Run) {
		ctx, cancel := context.WithTimeout(r.Ctx, 30*time.Millisecond)
		defer cancel()
		_, err := r.DB.ExecContext(ctx, `DO sleep(1)`)
		r.Note(errors.Is(err, context.DeadlineExceeded))
	},
}

func TestOpenDBGuards(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.cluster(notes, notesByOrg)
		for _, parameters := range []string{"", oneTrip} {
			db := c.open(parameters, mysql.DBConfig{})
			must(db.ExecContext(h.as(1), `REPLACE INTO notes VALUES (1, 1, ?), (1, 2, 'b')`, "a"))
			for ctx, want := range map[context.Context]error{
				h.Context(): shardsql.ErrNoKey, h.as(2): migrate.ErrWrongSlot, h.as("01"): sharding.ErrInvalidKey,
			} {
				_, err := db.ExecContext(ctx, `REPLACE INTO notes VALUES (?, 1, '')`, 1)
				require.ErrorIs(h, err, want)
			}

			tx := must(db.BeginTx(h.as(1), nil))
			require.ErrorContains(h, c.deadlock(func(statement string) error {
				_, err := tx.Exec(statement)
				return err
			}), "Deadlock")
			require.ErrorContains(h, tx.Commit(), "Deadlock")
			assert.Len(h, c.a.contents("notes"), 2)
		}

		// A stale router is refused, and its statement runs once.
		stale := []*sql.DB{c.open("", mysql.DBConfig{}), c.open(oneTrip, mysql.DBConfig{})}
		var writers errgroup.Group
		for _, db := range stale {
			writers.Go(func() error {
				for range 100 {
					if _, err := db.ExecContext(h.as(1), `UPDATE notes SET body = coalesce(nullif(body, 'a'), 0) + ? WHERE org = 1 AND id = 1`, 1); err != nil {
						return err
					}
				}
				return nil
			})
		}
		require.NoError(h, c.moveTo("b"))
		require.NoError(h, writers.Wait())
		assert.Equal(h, "200", c.b.value(`SELECT body FROM notes WHERE id = 1`))
	})
}

func TestNodesOfAServerShareItsConnections(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.join(h.create(notes).setup(notesByOrg), h.create(notes).setup(notesByOrg)).init(layoutOf("a", "b"))
		db := c.open("", mysql.DBConfig{MaxServerConns: 3})
		var calls errgroup.Group
		most := make([]int, 24)
		for org := range most {
			calls.Go(func() error {
				return db.QueryRowContext(h.as(org), fmt.Sprintf(`SELECT sleep(0.02) + (SELECT count(*) FROM information_schema.PROCESSLIST
					WHERE DB IN ('%s_sharding_key', '%s_sharding_key') AND INFO LIKE 'SELECT sleep%%')`, c.a.name, c.b.name)).Scan(&most[org])
			})
		}
		require.NoError(h, calls.Wait())
		assert.LessOrEqual(h, slices.Max(most), 3)
	})
}

func TestABadDSNShowsNoPassword(t *testing.T) {
	for _, dsn := range []string{"mysql://app:hunter2@db1:3306", "mysql://app:hun/ter2@db1/shop", "mysql://app:hunter2@tcp(db1)/shop", "app:hunter2@db1/shop", "app:hun/ter2@tcp(db1)", "app:hunter2@tcp(db1)/"} {
		_, err := mysql.OpenTopology(dsn, shardsql.TopologyConfig{})
		require.ErrorIs(t, err, topology.ErrInvalid, dsn)
		assert.NotContains(t, err.Error(), "ter2")
	}
}

func TestAURLServesAsADSN(t *testing.T) {
	onBoth(t, func(h host) {
		cfg := must(mysqldriver.ParseDSN(h.create().dsn()))
		u := url.URL{Scheme: "mysql", User: url.UserPassword(cfg.User, cfg.Passwd), Host: cfg.Addr, Path: cfg.DBName, RawQuery: "loc=Etc/UTC"}
		store := must(mysql.OpenTopology(u.String(), shardsql.TopologyConfig{}))
		require.NoError(h, store.CompareAndSwap(h.Context(), topology.Document{Version: 1, Layout: layoutOf("a")}))
		require.NoError(h, store.Close())
	})
}

func TestTopology(t *testing.T) {
	onBoth(t, func(h host) {
		d := h.create()
		topologytest.Run(h.T, func(t *testing.T, opts ...sharding.Option) topology.Store {
			store := must(mysql.OpenTopology(d.dsn(), shardsql.TopologyConfig{Cluster: t.Name(), Options: opts, PollInterval: 5 * time.Millisecond, Timeout: time.Minute}))
			t.Cleanup(func() { require.NoError(t, store.Close()) })
			return store
		})
	})
}

func TestAStatementIsNeverSentAgainWithoutItsAdmission(t *testing.T) {
	onBoth(t, func(h host) {
		c := h.alone(notes, notesByOrg)
		db := c.open(oneTrip, mysql.DBConfig{MaxConns: 1})
		must(db.ExecContext(h.as(1), `INSERT INTO notes VALUES (1, 1, 'secret')`))
		c.a.exec(`DROP PROCEDURE sharding_begin_read`, `CREATE PROCEDURE sharding_begin_read(a blob, b int, c int, d blob, e blob, f int, g int, h int)
			SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1615, MESSAGE_TEXT = 'the plan is stale'`)
		require.ErrorContains(h, db.QueryRowContext(h.as(2), `SELECT body FROM notes`).Scan(new(string)), "the plan is stale")
	})
}

func TestAnIndexHintGetsNoCallPastTheViews(t *testing.T) {
	onBoth(t, func(h host) {
		a := h.create(shop, `INSERT INTO plans VALUES (1, 'free'); CREATE TABLE undeclared (id int PRIMARY KEY)`).setup(shopTables...)
		db := h.join(a).init(layoutOf("a")).open("", mysql.DBConfig{})
		require.ErrorIs(h, second(db.ExecContext(h.as(1), `SELECT * FROM undeclared USE INDEX (PRIMARY)`)), shardsql.ErrConfined)
		require.Error(h, second(db.ExecContext(h.as(1), `UPDATE plans USE INDEX (PRIMARY) SET name = 'changed'`)))
		var name string
		require.NoError(h, db.QueryRowContext(h.as(1), `SELECT name FROM plans USE INDEX (PRIMARY)`).Scan(&name))
		assert.Equal(h, "free", name)
	})
}
