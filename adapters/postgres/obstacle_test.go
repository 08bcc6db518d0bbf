package postgres_test

import (
	"fmt"

	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
)

func (s *Suite) TestCheckNamesWhatWasChangedBehindItsBack() {
	f, a, b := s.fleetOfTwo(accountsDDL+`CREATE TABLE plans (id int PRIMARY KEY); CREATE TABLE prices (plan int REFERENCES plans)`,
		accounts, reference("plans"), reference("prices"))
	b.exec(`INSERT INTO sharding.remainders VALUES ('b', 1)`) // as a node has that was prepared, and then missed a migration
	a.addAccounts(1)
	a.exec(`SET LOCAL session_replication_role = replica; INSERT INTO prices VALUES (7)`)
	a.exec(`INSERT INTO sharding.migrations VALUES ('alone', '', 'finished')`)
	s.Contains(fmt.Sprint(f.check("b")), `no record of migration "alone"`)
	s.Contains(fmt.Sprint(must(f.mover.Verify(s.T().Context()))), `(7) is not in "public"."plans"`)
}

func (s *Suite) TestInspectNamesWhatWouldLeakOrBeLost() {
	d := s.database(s.T(), accountsDDL+`CREATE ROLE view_reader; CREATE VIEW names AS SELECT name FROM accounts; GRANT SELECT ON names TO view_reader;
		CREATE UNLOGGED TABLE visits (account int PRIMARY KEY);
		CREATE TABLE secrets (account int PRIMARY KEY); ALTER TABLE secrets ENABLE ROW LEVEL SECURITY; CREATE POLICY everyone ON secrets AS RESTRICTIVE USING (account > 0)`)
	tables := []postgres.Table{accounts, {Name: "visits", Key: "account"}, {Name: "secrets", Key: "account"}}
	problems := fmt.Sprint(refusals(must(postgres.Inspect(s.T().Context(), d.pool, postgres.Config{}, migrate.Inspection{}, tables...)).Problems))
	for _, want := range []string{"view public.names has its owner's rights", `"visits" is unlogged`, `policy "everyone" of table public.secrets would treat`} {
		s.Contains(problems, want)
	}
}

func (s *Suite) TestInspectNamesWhatALesserRoleCannotDo() {
	d := s.database(s.T(), `CREATE ROLE stranger LOGIN; CREATE TABLE events (id serial PRIMARY KEY, account int NOT NULL); CREATE TABLE plans (id int)`)
	tables := []postgres.Table{{Name: "events", Key: "account"}, reference("plans")}
	problems := fmt.Sprint(must(postgres.Inspect(s.T().Context(), connect(s.T(), d.url+"&user=stranger"), lax, migrate.Inspection{}, tables...)).Problems)
	for _, want := range []string{"cannot create the schema", "does not own table", "cannot read all of reference table", "does not own sequence"} {
		s.Contains(problems, want)
	}
}
