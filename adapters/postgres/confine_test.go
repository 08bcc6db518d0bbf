package postgres_test

import (
	"github.com/sharding/sharding/adapters/postgres"
	"github.com/sharding/sharding/migrate"
)

func (s *Suite) TestAFunctionThatSeesTheWholeNodeStopsMoves() {
	const trigger = `() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS `
	f := newFleet(s.database(s.T(), accountsDDL+`
		CREATE FUNCTION total() RETURNS bigint LANGUAGE sql SECURITY DEFINER AS 'SELECT count(*) FROM accounts';
		CREATE FUNCTION own_total() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM accounts';
		CREATE FUNCTION number`+trigger+`'BEGIN NEW.name = (SELECT count(*) FROM public.accounts); RETURN NEW; END';
		CREATE FUNCTION own_number`+trigger+`'BEGIN NEW.name = (SELECT count(*) FROM accounts WHERE account = NEW.account); RETURN NEW; END';
		CREATE FUNCTION wrapped() RETURNS bigint LANGUAGE sql SECURITY DEFINER AS 'SELECT own_total()';
		CREATE FUNCTION audit`+trigger+`'BEGIN NEW.name = NEW.account || (SELECT count(*) FROM accounts); RETURN NEW; END';
		CREATE FUNCTION calls`+trigger+`'BEGIN NEW.name = NEW.account || own_total(); RETURN NEW; END';
		CREATE FUNCTION dynamic`+trigger+`$$BEGIN EXECUTE 'SELECT count(*) FROM accounts' INTO NEW.name; RETURN NEW; END$$;
		CREATE FUNCTION only_writes`+trigger+`'BEGIN UPDATE accounts SET name = NEW.name WHERE name = OLD.name; RETURN NEW; END'`).setup(accounts))
	requireProblems(s.T(), refusals(must(f.mover.Check(s.T().Context(), nil))),
		"public.audit() is SECURITY DEFINER", "public.calls()", "public.dynamic()", "public.number()", "public.total()", "public.wrapped()")
}

func (s *Suite) TestInspectNamesWhatConfinementWouldChange() {
	d := s.database(s.T(), accountsDDL+`CREATE INDEX by_name ON accounts (lower(name)); CREATE POLICY named ON accounts USING (name IS NOT NULL)`)
	inspect := func(table postgres.Table) []migrate.Problem {
		return must(postgres.Inspect(s.T().Context(), d.pool, lax, migrate.Inspection{}, table)).Problems
	}
	requireProblems(s.T(), inspect(accounts), `policy "named" of table public.accounts is not in force`, "cannot search by index public.by_name")
	s.Empty(inspect(postgres.Table{Name: "accounts", Key: "account", Unconfined: true}))
}
