package postgres_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
)

func (s *Suite) TestAnyColumnType() {
	const types = `CREATE TYPE mood AS ENUM ('sad', 'so, "so"'); CREATE TYPE pair AS (m mood, t text);
		CREATE DOMAIN tenant AS bigint CHECK (VALUE <> 0);`
	columns := []string{
		"key tenant", "id integer GENERATED ALWAYS AS IDENTITY", "twice bigint GENERATED ALWAYS AS (key * 2) STORED",
		"m mood", "ms mood[]", "ps pair[]", "t text", "b bytea", "f float8", "n numeric", "j json", "x xml",
		"at timestamptz", "day date", "span interval", "r int4range", "cash money", "p point", "v tsvector",
	}
	source := s.serving(types+`CREATE TABLE things (`+strings.Join(columns, ", ")+`)`, postgres.Table{Name: "things", Key: "key"})
	slices.Reverse(columns)
	target := s.database(s.T(), types+`CREATE TABLE things (dropped int, `+strings.Join(columns, ", ")+`); ALTER TABLE things DROP dropped`).
		setup(postgres.Table{Name: "things", Key: "key"})

	target.exec(`ALTER SEQUENCE things_id_seq MINVALUE -9 MAXVALUE 0 START -9 RESTART`)

	const insert = `INSERT INTO things (key, m, ms, ps, t, b, f, n, j, x, at, day, span, r, cash, p, v) VALUES (
		$1, 'sad', ARRAY['so, "so"', NULL]::mood[], ARRAY[('sad', $2)::pair], $2, '\x00ff5c0a', 0.1::float8 + 0.2, 'NaN', '{"a" :  1}', 'a<b/>',
		'2020-03-04 05:06:07.000008+09', '2020-03-04', '-1 day -2 hours', '[1,5)', 1234.56, '(1e-300,-0)', 'a:1 b')`
	for _, text := range []any{"", nil, `\N`, `\.`, "tab\tline\nreturn\rslash\\ é 😀", strings.Repeat("long", 1<<19)} {
		source.write("-7", insert, -7, text)
	}
	source.write("8", `INSERT INTO things (key) VALUES (8)`)
	const dump = `SELECT md5(jsonb_agg(to_jsonb(things) || to_jsonb(j::text) ORDER BY id)::text) FROM things`
	var want string

	// Each side has settings under which the other would misread its values.
	from := source.with("datestyle=SQL,DMY&intervalstyle=sql_standard&extra_float_digits=-3&timezone=Asia/Kolkata&bytea_output=escape")
	to := target.with("datestyle=SQL,MDY&xmloption=document&array_nulls=off")
	s.Require().NoError(from.moveTo(to, func() {
		source.write("8", insert, 8, "changed")
		want = source.text(dump)
	}))
	s.Equal(want, target.text(dump))
	s.Equal("0", source.text(`SELECT count(*)::text FROM things`))
}

func (s *Suite) TestOddNamesAndKeys() {
	table := postgres.Table{Schema: `a "b". c`, Name: `Select'; --%s`, Key: `k"e'y $1 %I\`}
	name, column := pgx.Identifier{table.Schema, table.Name}.Sanitize(), pgx.Identifier{table.Key}.Sanitize()
	for keyType, keys := range map[string][]string{
		"text":        {"", "NULL", `'); DROP TABLE x; --`, "a,\"b\"\\{", "é\n"},
		"varchar(9)":  {"a", "A", "a "},
		"char(9)":     {"a", "b"},
		"citext":      {"a", "b"},
		"smallint":    {"-1", "10", "9"},
		"numeric(20)": {"18446744073709551615", "0"},
		"uuid":        {"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "00000000-0000-0000-0000-000000000000"},
	} {
		s.Run(keyType, func() {
			ddl := fmt.Sprintf(`CREATE EXTENSION citext; CREATE SCHEMA %s; CREATE TABLE %s (%s %s, "from" serial UNIQUE)`, pgx.Identifier{table.Schema}.Sanitize(), name, column, keyType)
			source, target := s.serving(ddl, table), s.database(s.T(), ddl).setup(table)
			target.exec(`ALTER SEQUENCE ` + target.text(`SELECT pg_get_serial_sequence($1, 'from')`, name) + ` MINVALUE -9 MAXVALUE 0 START -9 RESTART`)
			insertEach := func() {
				for _, key := range keys {
					source.write(key, `INSERT INTO `+name+` VALUES ($1::text::`+keyType+`)`, key)
				}
			}
			insertEach()
			s.Require().NoError(source.moveTo(target, insertEach))
			for _, key := range keys {
				s.Equal("2", target.text(`SELECT count(*)::text FROM `+name+` WHERE `+column+`::text = $1`, key), key)
			}
		})
	}
}

// Names sort in the wrong order, and lines' foreign key leaves out the key.
const shopDDL = `
	CREATE TABLE users (id int PRIMARY KEY);
	CREATE TABLE orders (id int PRIMARY KEY, user_id int REFERENCES users);
	CREATE TABLE lines (order_id int REFERENCES orders ON DELETE CASCADE, buyer int, note text);
	CREATE INDEX ON lines (order_id);`

var shop = []postgres.Table{{Name: "lines", Key: "buyer"}, {Name: "orders", Key: "user_id", Distinct: []string{"id"}}, {Name: "users", Key: "id"}}

func (d *database) addUser(id, lines int) {
	d.t.Helper()
	d.write(fmt.Sprint(id), `WITH u AS (INSERT INTO users VALUES ($1)), o AS (INSERT INTO orders VALUES ($1, $1))
		INSERT INTO lines SELECT $1, $1, repeat('x', 100) FROM generate_series(1, $2::int)`, id, lines)
}

const shopCounts = `SELECT concat_ws(' ', (SELECT count(*) FROM users), (SELECT count(*) FROM orders), (SELECT count(*) FROM lines))`

func (s *Suite) TestParentsAndChildren() {
	source, target := s.serving(shopDDL, shop...), s.database(s.T(), shopDDL).setup(shop...)
	source.addUser(1, 21_000) // more than a batch, and more than a step of the purge
	source.addUser(2, 1)
	s.Require().NoError(source.moveTo(target, func() {
		source.write("1", `INSERT INTO orders VALUES (10, 1)`)
		source.write("2", `DELETE FROM orders WHERE id = 2; DELETE FROM users WHERE id = 2`)
		source.addUser(3, 5)
	}))
	s.Equal("2 3 21005", target.text(shopCounts))
	s.Equal("0 0 0", source.text(shopCounts))
}

func (s *Suite) TestReferenceBetweenKeysStopsMoveAndPurge() {
	source, target := s.serving(shopDDL, shop...), s.database(s.T(), shopDDL).setup(shop...)
	source.addUser(1, 1)
	s.ErrorContains(source.tryWrite("2", `INSERT INTO lines VALUES (1, 2)`), "violates foreign key constraint")
	source.plant(`INSERT INTO lines VALUES (1, 2)`)
	err := source.moveTo(target, nil)
	s.ErrorIs(err, postgres.ErrSchema)
	s.ErrorContains(err, `with key "2" refers to a row of "public"."orders" with key "1"`)

	parent := migrate.Scope{Keyspace: s.layout, Slots: []int{s.layout.Slot("1")}}
	s.Require().NoError(source.store.Advance(s.T().Context(), parent, migrate.Fence{Epoch: 99, State: migrate.Gone}))
	s.ErrorIs(source.store.Purge(s.T().Context(), parent, 99), postgres.ErrSchema)
	s.Equal("1 1 2", source.text(shopCounts))
}

func (s *Suite) TestCircularReferences() {
	const ddl = `CREATE TABLE posts (id int PRIMARY KEY, key text, parent int REFERENCES posts, body text); CREATE INDEX ON posts (parent)`
	posts := postgres.Table{Name: "posts", Key: "key", Distinct: []string{"id"}}
	source, target := s.serving(ddl, posts), s.database(s.T(), ddl).setup(posts)
	source.write("k", `INSERT INTO posts SELECT i, 'k', i % 12000 + 1, repeat('x', 100) FROM generate_series(1, 12000) i`)
	s.Require().NoError(source.moveTo(target, nil))
	s.Equal("12000", target.text(`SELECT count(*)::text FROM posts`))
}

const auditDDL = itemsDDL + `; CREATE TABLE audit (op text);
	CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO audit VALUES (TG_OP); RETURN NULL; END $$;
	CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION audit()`

var audit = postgres.Table{Name: "audit", Kind: postgres.Local}

const audited = `SELECT coalesce(string_agg(op, ' '), '') FROM audit`

func (s *Suite) TestUserTriggersDoNotSeeAMove() {
	source, target := s.serving(auditDDL, items, audit), s.database(s.T(), auditDDL).setup(items, audit)
	source.write("k", upsert, "k", "v")
	s.Require().NoError(source.moveTo(target, func() { source.write("k", upsert, "k", "w") }))
	s.Equal("INSERT UPDATE", source.text(audited))
	s.Empty(target.text(audited))
	target.write("k", `DELETE FROM items WHERE value = 'w'`)
	s.Equal("DELETE", target.text(audited))
}

func (s *Suite) TestPrivileges() {
	must(s.admin.Exec(s.T().Context(), `CREATE ROLE app LOGIN; CREATE ROLE mover LOGIN`))
	const grants = `GRANT ALL ON items, audit TO app, mover;
		GRANT USAGE ON SCHEMA sharding TO app, mover;
		GRANT SELECT ON sharding.store, sharding.fences TO app;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA sharding TO mover`
	source, target := s.serving(auditDDL, items, audit), s.database(s.T(), auditDDL).setup(items, audit)
	source.exec(grants)
	target.exec(grants)
	app, from, to := source.with("user=app"), source.with("user=mover"), target.with("user=mover")
	app.write("k", upsert, "k", "v")
	source.with("user=app&default_transaction_isolation=serializable").write("k", upsert, "k", "v")

	err := to.store.Advance(s.T().Context(), to.all(), migrate.Fence{Epoch: 2, State: migrate.Importing})
	s.ErrorIs(err, postgres.ErrSchema)
	s.ErrorContains(err, "GRANT SET ON PARAMETER")
	if source.text(`SHOW server_version_num`) < "150000" {
		s.T().Skip("GRANT SET needs PostgreSQL 15")
	}
	source.exec(`GRANT SET ON PARAMETER session_replication_role TO mover`)

	source.exec(`CREATE POLICY none ON items USING (false)`)
	for _, err := range from.store.Export(s.T().Context(), from.all()) {
		s.ErrorContains(err, "row-level security")
	}
	source.exec(`DROP POLICY none ON items`)

	s.Require().NoError(from.moveTo(to, func() { app.write("k", upsert, "k", "w") }))
	s.Equal("w", target.text(`SELECT value FROM items`))
}

const partitionedDDL = itemsDDL + ` PARTITION BY HASH (key);
	CREATE TABLE items0 PARTITION OF items FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE items1 PARTITION OF items FOR VALUES WITH (MODULUS 2, REMAINDER 1);`

func (s *Suite) TestPurgeOfPartitionsKeepsOtherSlots() {
	d := s.serving(partitionedDDL, items)
	kept := 0
	for i := range 100 {
		key := fmt.Sprint(i)
		d.write(key, upsert, key, "v")
		if s.layout.Slot(key) > 2 {
			kept++
		}
	}
	scope := migrate.Scope{Keyspace: s.layout, Slots: []int{0, 1, 2}}
	s.Require().NoError(d.store.Advance(s.T().Context(), scope, migrate.Fence{Epoch: 2, State: migrate.Gone}))
	s.Require().NoError(d.store.Purge(s.T().Context(), scope, 2))
	s.Equal(fmt.Sprint(kept), d.text(count))
}

func (s *Suite) TestMoveThatWouldDoHarmAborts() {
	const ddl = itemsDDL + `; ALTER TABLE items ADD id serial UNIQUE, ADD price numeric;`
	const apart = `ALTER SEQUENCE items_id_seq MINVALUE -9 MAXVALUE 0 START -9 RESTART;`
	for name, c := range map[string]struct{ source, target, want string }{
		"sequence above":       {target: `ALTER SEQUENCE items_id_seq RESTART 100`, want: "will give out the same IDs"},
		"interleaved sequence": {source: `ALTER SEQUENCE items_id_seq INCREMENT 2`, target: `ALTER SEQUENCE items_id_seq INCREMENT 2 RESTART 2`},
		"sequence below":       {target: apart},
		"same sequence":        {want: `items_id_seq would later repeat 1 in column "id"`},
		"descending sequence":  {target: `ALTER SEQUENCE items_id_seq INCREMENT -3 RESTART 7`, want: "would later repeat 1"},
		"missing column":       {source: `ALTER TABLE items ADD extra int`, target: apart, want: `has columns "extra", "id"`},
		"narrower column":      {target: apart + `ALTER TABLE items ALTER price TYPE numeric(5, 1)`, want: `numeric(5,1) on the target`},
		"missing table":        {target: `ALTER TABLE items RENAME TO others`, want: `but the target "public"."others" by "key"`},
		"unsharded child":      {source: `CREATE TABLE child (key text REFERENCES items ON DELETE CASCADE)`, want: `shard it by "key"`},
		"disabled trigger":     {source: `ALTER TABLE items DISABLE TRIGGER sharding_delete`, want: "needs its triggers"},
		"inheritance":          {source: `CREATE TABLE child () INHERITS (items)`, want: "inherit"},
	} {
		s.Run(name, func() {
			source, target := s.serving(ddl, items), s.database(s.T(), ddl).setup(items)
			source.write("k", `INSERT INTO items (key, value, price) VALUES ('k', 'v', 1.25)`)
			source.exec(c.source)
			target.exec(c.target)
			err, owner := source.moveTo(target, nil), source
			if c.want == "" {
				s.Require().NoError(err)
				owner = target
			} else {
				s.Require().ErrorContains(err, c.want)
				s.NotContains(err.Error(), "left for Recover")
			}
			owner.write("k", `UPDATE items SET value = 'w' WHERE key = 'k'`)
			s.Equal("w", owner.text(`SELECT value FROM items`))
		})
	}
}

// These are the modes in which pgx works behind a connection pooler.
func (s *Suite) TestWithoutPreparedStatements() {
	for _, mode := range []string{"exec", "simple_protocol"} {
		s.Run(mode, func() {
			open := func(ddl string) *database {
				d := s.database(s.T(), ddl)
				d.pool = connect(s.T(), d.url+"&default_query_exec_mode="+mode)
				return d.setup(shop...)
			}
			source, target := open(shopDDL+`INSERT INTO users VALUES (1)`), open(shopDDL)
			source.advance(1, migrate.Serving)
			s.Require().NoError(source.store.Adopt(s.T().Context(), s.layout))
			s.Require().NoError(source.moveTo(target, func() { source.addUser(2, 3) }))
			s.Equal("2 1 3", target.text(shopCounts))
		})
	}
}

func (s *Suite) TestExportCanBeAbandoned() {
	d := s.serving(shopDDL, shop...)
	d.addUser(1, 30_000)
	for batch, err := range d.store.Export(s.T().Context(), d.all()) {
		s.NoError(err)
		s.Less(batch.Rows, 30_000)
		break
	}
	s.Equal("1 1 30000", d.text(shopCounts))
}

// A foreign key between key columns may join keys that are spelled differently.
func (s *Suite) TestEqualKeysOfDifferentSpellingStopAMove() {
	for keyType, keys := range map[string][2]string{"citext": {"ada", "Ada"}, "numeric": {"1", "1.0"}} {
		s.Run(keyType, func() {
			ddl := fmt.Sprintf(`CREATE EXTENSION citext; CREATE TABLE users (key %[1]s PRIMARY KEY);
				CREATE TABLE items (key %[1]s REFERENCES users ON DELETE CASCADE)`, keyType)
			d := s.serving(ddl, postgres.Table{Name: "users", Key: "key"}, items)
			d.write(keys[0], `INSERT INTO users VALUES ($1::text::`+keyType+`)`, keys[0])
			d.plant(`INSERT INTO items VALUES ('` + keys[1] + `')`)
			parent := migrate.Scope{Keyspace: s.layout, Slots: []int{s.layout.Slot(keys[0])}}
			s.Require().NotEqual(parent.Slots[0], s.layout.Slot(keys[1]))

			for _, err := range d.store.Export(s.T().Context(), parent) {
				s.ErrorIs(err, postgres.ErrSchema)
			}
			s.Require().NoError(d.store.Advance(s.T().Context(), parent, migrate.Fence{Epoch: 2, State: migrate.Gone}))
			s.ErrorIs(d.store.Purge(s.T().Context(), parent, 2), postgres.ErrSchema)
			s.Equal("1", d.text(count), "the purge cascaded to another slot")
		})
	}
}

func (s *Suite) TestTableShardedOnOneSideStopsAMove() {
	const ddl = itemsDDL + `; CREATE TABLE notes (key text)`
	source, target := s.serving(ddl, items), s.database(s.T(), ddl).setup(items, postgres.Table{Name: "notes", Key: "key"})
	source.exec(`INSERT INTO items VALUES ('k', 'v'); INSERT INTO notes VALUES ('k')`)
	err := source.moveTo(target, nil)
	s.ErrorIs(err, postgres.ErrSchema, "the note would be left behind")
	s.ErrorContains(err, `"notes"`)
}

func (s *Suite) TestUpdateTriggerLeavesForeignKeysChecked() {
	const ddl = `CREATE TABLE kinds (name text PRIMARY KEY); CREATE TABLE items (key text, value text REFERENCES kinds);
		CREATE TRIGGER touch BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()`
	p := s.pair(ddl, items)
	p.a.exec(`INSERT INTO kinds VALUES ('v'); INSERT INTO items VALUES ('k', 'v')`)
	s.ErrorContains(p.move(), "items_value_fkey")
}

func (s *Suite) TestPurgeOutlastsARival() {
	ctx, d := s.T().Context(), s.serving(shopDDL, shop...)
	d.addUser(1, 20_001)
	d.exec(`ALTER TABLE lines DROP CONSTRAINT lines_order_id_fkey`) // no cascade comes to its aid
	d.advance(2, migrate.Gone)
	done := make(chan error, 1)
	s.Require().NoError(pgx.BeginFunc(ctx, d.pool, func(rival pgx.Tx) error {
		must(rival.Exec(ctx, `SET LOCAL sharding.call = 'm'; DELETE FROM lines WHERE ctid <> (SELECT max(ctid) FROM lines)`))
		go func() { done <- d.store.Purge(ctx, d.all(), 2) }()
		d.awaitBlocked(done)
		return nil
	}))
	s.NoError(<-done)
	s.Equal("0 0 0", d.text(shopCounts))
}
