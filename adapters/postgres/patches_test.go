package postgres_test

import (
	"fmt"
	"strings"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
)

const blogDDL = `
	CREATE TABLE posts (key text, id int PRIMARY KEY, slug text UNIQUE, serial int GENERATED ALWAYS AS IDENTITY);
	CREATE TABLE replies (key text, id int PRIMARY KEY, post int REFERENCES posts ON DELETE CASCADE ON UPDATE CASCADE);
	CREATE TABLE views (key text, post int, note json);`

var (
	blog       = []postgres.Table{{Name: "posts", Key: "key"}, {Name: "replies", Key: "key"}, {Name: "views", Key: "key"}}
	blogTables = []string{"posts", "replies", "views"}
)

const fillBlog = `INSERT INTO posts SELECT 'k', i, 's' || i FROM generate_series(1, 300) i;
	INSERT INTO replies SELECT 'k', i, i % 3 + 1 FROM generate_series(1, 300) i;
	INSERT INTO views SELECT 'k', i % 3, CASE WHEN i % 2 = 0 THEN '{}'::json END FROM generate_series(1, 300) i`

func (s *Suite) TestOnlyChangedRowsAreSent() {
	p := s.pair(blogDDL, blog...)
	p.a.write("k", fillBlog)
	r := p.relay()
	r.copy()
	for _, c := range []struct {
		sql     string
		changes int // a removal and an addition for each row
	}{
		{`UPDATE posts SET slug = 'parent' WHERE id = 1`, 2},
		{`UPDATE posts SET slug = NULL WHERE id = 5; UPDATE posts SET slug = 's5' WHERE id = 6; UPDATE posts SET slug = 's6' WHERE id = 5`, 4},
		{`UPDATE posts SET id = 1000 WHERE id = 7`, 3},
		{`UPDATE posts SET id = 2000 WHERE id = 2`, 203},
		{`DELETE FROM posts WHERE id = 3`, 101},
		{`INSERT INTO views VALUES ('k', 1, '{}'), ('k', 1, '{}')`, 1},
		{`DELETE FROM views WHERE ctid IN (SELECT ctid FROM views WHERE post = 2 AND note IS NULL LIMIT 7)`, 1},
		{`UPDATE views SET note = '[ 1 ]' WHERE post = 0`, 3},
		{`SAVEPOINT s; DELETE FROM replies; DELETE FROM views; ROLLBACK TO s`, 0},
	} {
		p.a.write("k", c.sql)
		s.Equal(c.changes, r.round(wholeRound), c.sql)
		s.Require().Equal(p.a.contents(blogTables...), p.b.contents(blogTables...), c.sql)
	}
	p.a.advance(2, migrate.Gone)
	p.b.advance(2, migrate.Serving)
	s.Require().NoError(p.a.store.Purge(s.T().Context(), r.scope, 2))
	for _, d := range []*database{p.a, p.b} {
		s.Empty(strings.TrimSpace(d.contents("sharding.changes", "sharding.moving", "sharding.moves")))
	}
}

func (s *Suite) TestAbandonedRoundsAreMadeGood() {
	random := seeded.Rand(s.T())
	p := s.pair(blogDDL, blog...)
	p.a.write("k", fillBlog)
	r := p.relay()
	r.scope.Gentle = true
	change := func() {
		n := random.IntN(5)
		p.a.write("k", fmt.Sprintf(`
			INSERT INTO views SELECT 'k', i %% 5, to_json(repeat('x', 2000) || i %% 20) FROM generate_series(1, %d) i;
			DELETE FROM views WHERE ctid IN (SELECT ctid FROM views WHERE post = %d LIMIT 9);
			UPDATE posts SET slug = md5(random()::text) || repeat('x', 1500) WHERE id %% 10 = %[2]d`, random.IntN(40), n))
	}
	change() // both in the copy and marked
	r.copy()
	for range 12 {
		change()
		r.round(random.IntN(6)) // with 0, the round is whole
	}
	r.round(wholeRound)
	s.Equal(p.a.contents(blogTables...), p.b.contents(blogTables...))
	s.Zero(r.round(wholeRound))
}

func (s *Suite) TestChangesThatAnEmptyCopySawAreNotRepeated() {
	p := s.pair(blogDDL, blog...)
	p.a.write("k", `INSERT INTO views VALUES ('k', 1)`)
	r := p.relay()
	p.a.write("k", `DELETE FROM views`)
	r.copy()
	p.a.write("k", `INSERT INTO views VALUES ('k', 1)`)
	r.round(wholeRound)
	s.Equal("1", p.b.text(`SELECT count(*)::text FROM views`))
}

func (s *Suite) TestChangeThatCommitsLateIsCarriedOver() {
	p := s.pair(blogDDL, blog...)
	r := p.relay()
	s.Require().NoError(p.a.do("k", func(early *postgres.Tx) error {
		must(early.Exec(s.T().Context(), `INSERT INTO views VALUES ('k', 1); INSERT INTO posts VALUES ('k', 1)`))
		p.a.write("k", `INSERT INTO views VALUES ('k', 2)`)
		r.copy()
		r.round(wholeRound)
		return nil
	}))
	r.round(wholeRound)
	s.Equal(p.a.contents(blogTables...), p.b.contents(blogTables...))
}

func (s *Suite) TestRowsAreFoundWhateverTheWritersSettings() {
	const columns = `(key text, at timestamptz, f float8, span interval, b bytea, name text COLLATE "und-x-icu", pad char(4), flag boolean, "o'dd %s" int[]`
	p := s.pair(`CREATE TABLE keyed `+columns+`, n int, PRIMARY KEY (at, f, span, b, name, pad, flag, "o'dd %s")); CREATE TABLE loose `+columns+`, n int)`,
		postgres.Table{Name: "keyed", Key: "key"}, postgres.Table{Name: "loose", Key: "key"})
	writer := p.a.with("datestyle=SQL,DMY&intervalstyle=sql_standard&extra_float_digits=-3&timezone=Asia/Kolkata&bytea_output=escape")
	each := func(sql string) {
		for _, table := range []string{"keyed", "loose"} {
			writer.write("k", fmt.Sprintf(sql, table))
		}
	}
	each(`INSERT INTO %s SELECT 'k', '2020-03-04 05:06:07+09', 0.1::float8 + 0.2, '-1 day -2 hours', '\x5c0a', name, 'a', true, '{1,NULL}', 0
		FROM unnest(ARRAY['NULL', '', E'a"\\N,{\t\n']) name`)
	p.at(whileCopying, func() { each(`UPDATE %s SET n = NULL`) }).at(beforeFreeze, func() { each(`DELETE FROM %s WHERE name = ''`) })
	p.requireFaithfulMove("keyed", "loose")
}

func (s *Suite) TestPatchesOfPartitions() {
	p := s.pair(`CREATE TABLE items (key text, n int, PRIMARY KEY (key, n)) PARTITION BY RANGE (n);
		CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
		CREATE TABLE high (n int NOT NULL, key text NOT NULL); ALTER TABLE items ATTACH PARTITION high DEFAULT`, items)
	p.a.write("k", `INSERT INTO items VALUES ('k', 1), ('k', 2), ('k', 11), ('k', 12)`)
	p.at(beforeFreeze, func() {
		p.a.write("k", `UPDATE items SET n = 13 WHERE n = 1; DELETE FROM high WHERE n = 12`)
		s.ErrorContains(p.a.try(`TRUNCATE high`), "only in a guarded call")
	}).requireFaithfulMove("items")
}

func (s *Suite) TestPatchLeavesTheTargetsOwnRowAlone() {
	p := s.pair(blogDDL, blog...)
	p.slots = []int{s.layout.Slot("k")}
	p.b.exec(`INSERT INTO posts (key, id) VALUES ('other', 1)`)
	err := p.at(beforeFreeze, func() { p.a.write("k", `INSERT INTO posts VALUES ('k', 1)`) }).move()
	s.ErrorContains(err, "posts_pkey")
	s.Equal("other", p.b.text(`SELECT string_agg(key, '') FROM posts`))
}

func (s *Suite) TestPatchIsReadBack() {
	p := s.pair(`CREATE TABLE items (key text PRIMARY KEY, price numeric)`, items)
	p.b.exec(`ALTER TABLE items ALTER price TYPE numeric(5, 1)`)
	s.ErrorIs(p.at(beforeFreeze, func() { p.a.write("k", `INSERT INTO items VALUES ('k', 1.25)`) }).move(), migrate.ErrMismatch)
}

func (s *Suite) TestComparingKeysKeepsTheChangedRows() {
	p := s.pair(blogDDL, blog...)
	p.cfg.CompareKeys = true
	p.a.write("k", fillBlog)
	p.at(whileCopying, func() {
		p.a.write("k", `INSERT INTO views VALUES ('k', 9)`)
		p.a.write("k", `DELETE FROM posts WHERE id = 1`)
	}).requireFaithfulMove(blogTables...)
}

// roles returns the names of two new roles that have only the rights which the manual lists.
func (d *database) roles(name, tables string, others ...*database) (app, mover string) {
	app, mover = name+"_app", name+"_mover"
	d.exec(`CREATE ROLE ` + app + ` LOGIN; CREATE ROLE ` + mover + ` LOGIN`)
	for _, d := range append(others, d) {
		d.exec(fmt.Sprintf(`GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s, %s; GRANT SELECT ON ALL SEQUENCES IN SCHEMA public TO %[3]s;
			GRANT USAGE ON SCHEMA sharding TO %[2]s, %[3]s; GRANT SELECT ON sharding.store, sharding.fences TO %[2]s;
			GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA sharding TO %[3]s`, tables, app, mover))
	}
	return app, mover
}

func (s *Suite) TestMoverWithFewRights() {
	ctx := s.T().Context()
	a, b := s.database(s.T(), blogDDL).setup(blog...), s.database(s.T(), blogDDL).setup(blog...)
	app, mover := a.roles("few", "posts, replies, views", b)
	p := newPair(a.with("user="+mover), b.with("user="+mover), s.layout)
	s.Equal(migrate.Features{}, must(p.a.store.Features(ctx)), "a patch would cascade")

	writer := a.with("user=" + app)
	writer.write("k", fillBlog)
	p.at(beforeFreeze, func() { writer.write("k", `UPDATE posts SET slug = 'new' WHERE id = 1`) }).requireFaithfulMove(blogTables...)

	a.needs("150000")
	a.exec(`GRANT SET ON PARAMETER session_replication_role TO ` + mover)
	s.True(must(p.a.store.Features(ctx)).Patches)
}

func (s *Suite) TestPatchesWithoutPreparedStatements() {
	for _, mode := range []string{"exec", "simple_protocol"} {
		s.Run(mode, func() {
			open := func() *database {
				return s.database(s.T(), blogDDL).setup(blog...).with("default_query_exec_mode=" + mode)
			}
			p := newPair(open(), open(), s.layout)
			p.a.write("k", fillBlog)
			p.at(beforeFreeze, func() { p.a.write("k", `DELETE FROM views WHERE post = 1; UPDATE posts SET id = 0 WHERE id = 1`) })
			s.Len(must(p.a.store.Measure(s.T().Context(), p.a.all(), 1)).Largest, 1)
			p.requireFaithfulMove(blogTables...)
		})
	}
}
