package postgres_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/keys"
	"github.com/sharding/sharding/migrate"
)

func (s *Suite) TestAFixByHandWaitsUntilTheMoveIsOver() {
	ctx, p := s.T().Context(), s.pair(itemsDDL, items)
	p.slots = []int{s.layout.Slot("k")}
	p.a.write("k", upsert, "k", "v")
	p.a.write("other", upsert, "other", "v")
	var fixes errgroup.Group
	s.Require().NoError(p.at(beforeFreeze, func() {
		for _, d := range []*database{p.a, p.b} {
			s.ErrorContains(d.try(`DELETE FROM items WHERE false`), "only in a guarded call")
			fixes.Go(func() error {
				return d.try(`SET LOCAL sharding.maintenance = on; UPDATE items SET value = value || 'w'`)
			})
		}
		s.Eventually(func() bool {
			return p.a.text(`SELECT count(*)::text FROM pg_stat_activity WHERE wait_event = 'PgSleep'`) == "2"
		}, patience, tick)
	}).move())
	s.Require().NoError(fixes.Wait())
	s.Equal("(other,vw)\n(k,vw)\n", p.a.contents("items")+p.b.contents("items"))

	s.Require().NoError(p.b.store.SetStrict(ctx, false))
	s.ErrorContains(p.b.try(`UPDATE items SET key = 'elsewhere'`), "cannot change")
	p.b.exec(`TRUNCATE items`)
}

func (s *Suite) TestMoveWaitsForAFixByHandAndNamesIt() {
	ctx, d := s.T().Context(), s.pair(itemsDDL, items).a
	s.Require().NoError(pgx.BeginFunc(ctx, d.pool, func(tx pgx.Tx) error {
		must(tx.Exec(ctx, `SET LOCAL application_name = 'backfill'; SET LOCAL sharding.maintenance = on; UPDATE items SET value = 'w'`))
		s.Eventually(func() bool {
			err := d.advanceBriefly(2, migrate.Tracking)
			s.ErrorIs(err, context.DeadlineExceeded)
			return strings.Contains(fmt.Sprint(err), fmt.Sprintf("process %d (role postgres, application 'backfill')", tx.Conn().PgConn().PID()))
		}, patience, tick)
		return second(tx.Exec(ctx, `DELETE FROM items`))
	}))
	d.advance(2, migrate.Tracking)
}

func (s *Suite) TestUnguardedWriterDoesNotTrustAnOldSnapshot() {
	ctx, d := s.T().Context(), s.pair(itemsDDL, items).a
	d.write("k", upsert, "k", "v")
	for i, sql := range []string{`UPDATE items SET value = 'w'`, `TRUNCATE items`} {
		epoch := uint64(i + 2)
		s.ErrorContains(pgx.BeginTxFunc(ctx, d.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
			must(tx.Exec(ctx, `SET LOCAL sharding.maintenance = on; SELECT`))
			d.advance(epoch, migrate.Tracking)
			return second(tx.Exec(ctx, sql))
		}), "40001")
		d.advance(epoch, migrate.Serving)
	}
}

// The guard's statement takes its snapshot, and then is held up before its lock while the slot stops being simply served.
func (s *Suite) TestQuickGuardDoesNotTrustAnOldSnapshot() {
	ctx, d := s.T().Context(), s.pair(itemsDDL, items).a
	for i, isolation := range []string{"read%20committed", "repeatable%20read", "serializable"} {
		d.advance(uint64(i+2), migrate.Serving)
		writer := d.with("default_transaction_isolation=" + isolation)
		result := make(chan error, 1)
		s.Require().NoError(pgx.BeginFunc(ctx, d.pool, func(tx pgx.Tx) error {
			must(tx.Exec(ctx, `SELECT pg_advisory_xact_lock(1936224868, $1)`, s.layout.Slot("k")))
			go func() { result <- writer.tryWrite("k", upsert, "k", "v") }()
			d.awaitBlocked(result)
			return second(tx.Exec(ctx, `UPDATE sharding.fences SET state = 'frozen', gate = NULL`))
		}))
		s.ErrorIs(<-result, migrate.ErrFenced, isolation)
	}
}

func (s *Suite) TestServedCallTakesTheQuickPath() {
	p := s.pair(itemsDDL, items)
	s.Require().NoError(p.move())
	s.NoError(p.b.with("track_functions=all").do("k", func(tx *postgres.Tx) error {
		var calls int
		must(tx.Exec(s.T().Context(), upsert, "k", "v"))
		must(tx.Exec(s.T().Context(), upsert, "k", "w"))
		err := tx.QueryRow(s.T().Context(), `SELECT count(*) FROM pg_stat_xact_user_functions WHERE funcname IN ('enter', 'watch', 'screen')`).Scan(&calls)
		s.Zero(calls)
		return err
	}))
}

func (s *Suite) TestWriterMayTakeAnotherRole() {
	p := s.pair(itemsDDL, items)
	p.a.exec(`CREATE ROLE assumed; GRANT ALL ON items TO assumed`)
	p.at(beforeFreeze, func() { p.a.write("k", `SET LOCAL ROLE assumed; INSERT INTO items VALUES ('k', 'v')`) })
	s.Require().NoError(p.move())
	s.Equal("1", p.b.text(count))
}

func (s *Suite) TestMisspeltKeyIsAnError() {
	const id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	layout := must(sharding.NewSlots(sharding.Nodes("a"), sharding.WithHash(sharding.XXHash)))
	for _, c := range []struct {
		table    postgres.Table
		column   string
		good, no []string
	}{
		{items, "uuid", []string{id, "no UUID"}, []string{strings.ToUpper(id), "{" + id + "}", strings.ReplaceAll(id, "-", "")}},
		{items, "bigint", []string{"42", "-42", "0", "x"}, []string{"042", "+42", " 42", "-0"}},
		{items, "numeric(9, 2)", []string{"1.50", "1.505"}, []string{"1.5", "15e-1", "01.50"}},
		{items, "numeric", []string{"1", "1.5"}, []string{"1.0", "+1", ".5", "1e2"}},
		{items, "char(4)", []string{"ab"}, []string{"ab  "}},
		{items, "text", []string{"042", strings.ToUpper(id), "ab  "}, nil},
		{postgres.Table{Name: "items", Key: "key", Ordered: true}, "int", []string{keys.IntText(42), keys.IntText(-1 << 63)}, []string{"42"}},
		{postgres.Table{Name: "items", Key: "key", Ordered: true}, "date", []string{"2026-03-01T00:00:00.000000Z"}, []string{"2026-03-01"}},
	} {
		s.Run(c.column, func() {
			d := s.database(s.T(), `CREATE TABLE items (key `+c.column+`)`).setup(c.table)
			d.layout = layout
			for _, key := range c.good {
				s.ErrorIs(d.tryWrite(key, count), migrate.ErrFenced, "%q reaches the fence", key)
			}
			for _, key := range c.no {
				s.ErrorIs(d.tryWrite(key, count), migrate.ErrWrongSlot, key)
			}
		})
	}
}

func (s *Suite) TestAColumnWithSeveralSpellingsIsHeldToOne() {
	for column, key := range map[string]struct{ proper, other string }{"citext": {"ada", "ADA"}, "numeric": {"1.5", "1.500"}} {
		c := newSQLCluster(s.T(), s.server, 1, `CREATE EXTENSION citext; CREATE TABLE items (key `+column+` PRIMARY KEY, value text)`, items)
		ctx, layout := s.T().Context(), c.layout()
		s.Require().NotEqual(layout.Slot(key.proper), layout.Slot(key.other))
		do := func(key string) error {
			call := migrate.Call{Keyspace: layout, Slot: layout.Slot(key), Key: key}
			return must(postgres.NewStore(ctx, c.pools["a"], lax)).Do(ctx, call, func(*postgres.Tx) error { return nil })
		}
		db := c.open(postgres.DBConfig{})
		must(db.ExecContext(c.as(key.proper), upsert, key.proper, "v"))
		s.ErrorIs(second(db.ExecContext(c.as(key.other), count)), migrate.ErrWrongSlot)
		s.ErrorIs(do(key.other), sharding.ErrInvalidKey)

		s.ErrorContains(do(key.other), `as "`+key.proper+`"; store and route by the second`)
		s.NoError(do(key.proper))

		must(c.pools["a"].Exec(ctx, `CREATE TABLE orgs (name text PRIMARY KEY)`))
		s.Require().NoError(postgres.Setup(ctx, c.pools["a"], postgres.Table{Name: "orgs", Key: "name"}))
		s.NoError(do(key.other), "it may be a name")
		s.Equal("0", must(scalar[string](c.as(key.other), db, `SELECT count(*)::text FROM orgs`)))
		s.ErrorIs(second(db.ExecContext(c.as(key.other), count)), sharding.ErrInvalidKey)
		s.ErrorIs(second(db.ExecContext(c.as(key.other), upsert, key.proper, "w")), sharding.ErrInvalidKey)
		must(c.pools["a"].Exec(ctx, `INSERT INTO items VALUES ('2`+key.other+`')`))
		s.Contains(fmt.Sprint(must(c.mover.Verify(ctx))), "has 1 rows whose key")
	}
}

func (s *Suite) TestAKeyIsMisspeltOnlyForTheTablesThatItsCallUses() {
	const md5 = "9e107d9d372bb6826bd81d3542a419d6"
	d := s.pair(itemsDDL+`; CREATE TABLE users (id uuid PRIMARY KEY)`, items, postgres.Table{Name: "users", Key: "id"}).a.with("")
	s.NoError(d.tryWrite(md5, upsert, md5, "v"))
	const lookUp = `SELECT 1 FROM users WHERE id = $1`
	s.ErrorIs(d.tryWrite(md5, lookUp, md5), migrate.ErrWrongSlot)
	s.ErrorIs(d.do(md5, func(tx *postgres.Tx) error { return tx.QueryRow(s.T().Context(), lookUp, md5).Scan(new(int)) }), migrate.ErrWrongSlot)
	s.ErrorIs(d.do(md5, func(tx *postgres.Tx) error { return second(tx.ExecCommit(s.T().Context(), lookUp, md5)) }), migrate.ErrWrongSlot)
}
