package postgres_test

import (
	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
)

// The table refers to itself, so a move must silence the triggers that check its constraints.
const ledgerDDL = `CREATE TABLE currencies (code text PRIMARY KEY); INSERT INTO currencies VALUES ('EUR'), ('USD');
	CREATE TABLE items (key text, id int PRIMARY KEY, parent int CONSTRAINT own REFERENCES items,
		code text CONSTRAINT known REFERENCES currencies, rank int CONSTRAINT ranked UNIQUE DEFERRABLE, low int,
		CONSTRAINT apart EXCLUDE USING gist (int4range(low, low + 10) WITH &&) WHERE (low > 0) DEFERRABLE);`

func (s *Suite) TestConstraintsHoldOnTheTarget() {
	const (
		theirs   = `INSERT INTO items (key, id, rank, low) VALUES ('other', 99, 7, 100)`
		noEuro   = `DELETE FROM currencies WHERE code = 'EUR';`
		dropKeys = `ALTER TABLE items DROP CONSTRAINT own, DROP CONSTRAINT known;`
		notValid = dropKeys + `ALTER TABLE items ADD CONSTRAINT own FOREIGN KEY (parent) REFERENCES items NOT VALID,
			ADD CONSTRAINT known FOREIGN KEY (code) REFERENCES currencies NOT VALID;`
	)
	for name, c := range map[string]struct{ row, source, target, want string }{
		"all hold":                   {row: `1, 'EUR', 8, 110`, target: theirs},
		"reference row missing":      {row: `1, 'EUR', 1, 0`, target: noEuro, want: "would break known"},
		"deferrable unique":          {row: `1, 'EUR', 7, 0`, target: theirs, want: "would break ranked"},
		"deferrable exclusion":       {row: `1, 'EUR', 1, 105`, target: theirs, want: "would break apart"},
		"key only the target has":    {row: `5, 'EUR', 1, 0`, source: dropKeys, want: "would break own"},
		"not valid on both":          {row: `5, 'XXX', 1, 0`, source: notValid, target: notValid},
		"not valid on the source":    {row: `5, 'EUR', 1, 0`, source: notValid, want: "NOT VALID on the source"},
		"not valid, but held so far": {row: `1, 'EUR', 1, 0`, source: notValid, target: notValid + noEuro, want: "would break known"},
	} {
		for _, how := range []string{"copied", "patched"} {
			s.Run(name+" "+how, func() {
				p := s.pair(ledgerDDL, items, reference("currencies"))
				p.slots = []int{s.layout.Slot("k")}
				p.a.exec(c.source)
				p.b.exec(c.target)
				insert := func() {
					p.a.write("k", `RESET ROLE; SET LOCAL session_replication_role = replica; INSERT INTO items VALUES ('k', 1, `+c.row+`)`)
				}
				if how == "patched" {
					p.at(beforeFreeze, insert)
				} else {
					insert()
				}
				err, owner := p.move(), p.a
				if c.want == "" {
					s.Require().NoError(err)
					owner = p.b
				} else {
					s.ErrorIs(err, postgres.ErrSchema)
					s.ErrorContains(err, c.want)
				}
				s.Equal("1", owner.text(count+` WHERE key = 'k'`))
			})
		}
	}
}

func (s *Suite) TestReferenceBetweenKeysStopsAPatch() {
	p := s.pair(shopDDL, shop...)
	p.a.addUser(1, 1)
	check := p.a.text(`SELECT tgfoid::regprocedure::text FROM pg_trigger WHERE tgrelid = 'lines'::regclass AND tgname LIKE 'sharding\_refers%'`)
	p.a.exec(`CREATE OR REPLACE FUNCTION ` + check + ` RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'`) // a forced policy of the user's can blind it so
	s.ErrorContains(p.at(beforeFreeze, func() { p.a.write("2", `INSERT INTO lines VALUES (1, 2)`) }).move(), `with key "2" refers to`)
}

func (s *Suite) TestPurgeDoesNotCascadeToARowThatArrivesLate() {
	ctx, d := s.T().Context(), s.serving(shopDDL, shop...)
	d.addUser(1, 1)
	parent := migrate.Scope{Keyspace: s.layout, Slots: []int{s.layout.Slot("1")}}
	s.Require().NoError(d.store.Advance(ctx, parent, migrate.Fence{Epoch: 2, State: migrate.Gone}))
	purged := make(chan error, 1)
	s.Require().NoError(pgx.BeginFunc(ctx, d.pool, func(tx pgx.Tx) error {
		must(tx.Exec(ctx, `SET LOCAL sharding.call = 'm'; INSERT INTO lines VALUES (1, 2, '')`))
		go func() { purged <- d.store.Purge(ctx, parent, 2) }()
		d.awaitBlocked(purged)
		return nil
	}))
	s.ErrorIs(<-purged, postgres.ErrSchema)
	s.Equal("1 1 1", d.text(shopCounts))
}

func (s *Suite) TestForcedRowSecurityLetsNoRowReferToAnotherKeys() {
	must(s.admin.Exec(s.T().Context(), `CREATE ROLE forced LOGIN`))
	d := s.database(s.T(), `GRANT CREATE ON SCHEMA public TO forced`)
	d.exec(`GRANT CREATE ON DATABASE ` + d.text(`SELECT current_database()`) + ` TO forced; CREATE ROLE sharding_call_forced; CREATE ROLE sharding_read_forced;
		GRANT sharding_call_forced, sharding_read_forced TO forced`)
	d.pool = connect(s.T(), d.url+"&user=forced")
	d.exec(ordersDDL + `ALTER TABLE orders FORCE ROW LEVEL SECURITY`)
	d = d.setup(orders...)
	d.advance(1, migrate.Serving)
	d.write("1", `INSERT INTO orders (id, account) VALUES (7, 1), (8, 1); INSERT INTO lines VALUES (1, 7); INSERT INTO lines VALUES (1, 8)`)
	s.ErrorContains(d.tryWrite("2", `INSERT INTO lines VALUES (2, 7)`), "violates foreign key constraint")
}
