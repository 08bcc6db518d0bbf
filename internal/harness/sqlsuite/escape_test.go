package sqlsuite

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sharding/sharding/shardsql"
)

// An ordinary program may send any of these. Each may be refused, but none may reach a neighbour, now or in a later call.
func TestNoEverydayStatementReachesANeighbour(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop("")
		own, near, _ := c.trio()
		const meddle = `UPDATE events SET hits = hits + 1`
		transactions := [][]string{
			{`COMMIT`, meddle},
			{`ROLLBACK`, meddle},
			{`COMMIT; ` + meddle},
			{`BEGIN`, meddle},
			{`SAVEPOINT s`, `ROLLBACK TO SAVEPOINT s`, meddle},
		}
		if h.isPostgres() {
			transactions = append(transactions, [][]string{
				{`RESET ALL`, meddle},
				{`RESET ROLE`, meddle},
				{`DISCARD ALL`},
				{`SET search_path = public`, meddle},
				{`UPDATE ONLY public.events SET hits = 1`},
				{`DO $$ BEGIN ` + meddle + `; END $$`},
				{`WITH gone AS (DELETE FROM events WHERE id = ` + near + ` RETURNING 1) SELECT count(*) FROM gone`},
				{`INSERT INTO events (id, org) VALUES (` + near + `, ` + own + `) ON CONFLICT (id) DO UPDATE SET org = excluded.org`},
				{`MERGE INTO events USING plans ON true WHEN MATCHED THEN UPDATE SET hits = 1`},
			}...)
		} else {
			transactions = append(transactions, [][]string{
				{`UPDATE ` + c.on("a").database + `.events SET hits = 1`},
				{`UPDATE events, plans SET hits = 1`},
				{`INSERT INTO events (id, org) VALUES (` + near + `, ` + own + `) ON DUPLICATE KEY UPDATE hits = 1`},
				{`INSERT INTO events (id, org) VALUES (` + near + `, ` + own + `) ON DUPLICATE KEY UPDATE org = VALUES(org)`},
				{`REPLACE INTO events (id, org) VALUES (` + near + `, ` + own + `)`},
				{`UPDATE IGNORE events SET org = ` + near},
				{`INSERT IGNORE INTO events (org) VALUES (` + near + `)`},
				{`SET foreign_key_checks = 0`, `DELETE FROM orgs WHERE id = ` + near},
				{`USE ` + c.on("a").database, meddle},
			}...)
		}
		others := `SELECT * FROM orgs LEFT JOIN events ON org = orgs.id WHERE orgs.id <> ` + own
		before := c.on("a").rows(others)
		for _, statements := range transactions {
			for _, r := range c.routes() {
				result, err := c.call(r, own, statements...)
				h.Log(r.name, statements, result, err)
				if count, err := c.call(r, near, `SELECT count(*) FROM events`); assert.NoError(h, err, "%s, after %s", r.name, statements) {
					assert.Equal(h, "1", count, "%s, after %s", r.name, statements)
				}
			}
			if !assert.ElementsMatch(h, before, c.on("a").rows(others), statements) {
				before = c.on("a").rows(others)
			}
		}
	})
}

func TestRoutinesAndTriggersAreConfinedAsTheirCallerIs(t *testing.T) {
	onAll(t, func(h host) {
		routines := `CREATE FUNCTION total() RETURNS int READS SQL DATA RETURN (SELECT count(*) FROM events);
			CREATE PROCEDURE touch() UPDATE events SET hits = hits + 1;
			CREATE TRIGGER counted AFTER UPDATE ON events FOR EACH ROW IF @sharding_mover IS NULL THEN
				INSERT INTO history (org, seen) SELECT NEW.org, count(*) FROM orgs WHERE id = NEW.org; END IF`
		if h.isPostgres() {
			routines = `CREATE FUNCTION total() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM events';
				CREATE PROCEDURE touch() LANGUAGE sql AS 'UPDATE events SET hits = hits + 1';
				CREATE FUNCTION counted() RETURNS trigger LANGUAGE plpgsql AS $$
					BEGIN INSERT INTO history (org, seen) SELECT NEW.org, count(*) FROM orgs; RETURN NULL; END $$;
				CREATE TRIGGER counted AFTER UPDATE ON events FOR EACH ROW EXECUTE FUNCTION counted()`
		}
		c := h.shop(`CREATE TABLE history (id {serial} PRIMARY KEY, org bigint NOT NULL, seen int); CREATE INDEX history_by_org ON history (org); `+routines,
			shardsql.Table{Name: "history", Key: "org"})
		own, _, far := c.trio()
		c.midCopy(func() { c.spread("b") }, func() {
			for _, key := range []string{own, far} {
				c.expect("1", key, `SELECT total()`)
				c.do(key, `CALL touch()`)
			}
		})
		c.expectAcross([]string{own, far}, `SELECT org FROM events WHERE hits = 1`)
		c.expectAcross([]string{own + " 1", far + " 1"}, `SELECT org, seen FROM history`)
	})
}

func TestARowCannotReferToAnotherKeysRowOnAnyNode(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop(`CREATE TABLE tags (org bigint NOT NULL, event bigint NOT NULL, PRIMARY KEY (org, event), FOREIGN KEY (event) REFERENCES events (id))`,
			shardsql.Table{Name: "tags", Key: "org"})
		own, near, far := c.trio()
		c.do(own, `INSERT INTO tags VALUES (`+own+`, `+own+`)`)
		refuse := func(statements ...string) {
			for _, statement := range statements {
				for _, r := range c.routes() {
					tag := func(event string) string { return h.outcome(second(c.call(r, own, each([]string{event}, statement)))) }
					assert.Equal(h, tag(far), tag(near), "%s: %s", r.name, statement)
				}
			}
		}
		refuse(`INSERT INTO tags VALUES (`+own+`, #)`, `UPDATE tags SET event = #`)
		assert.NoError(h, c.change("rename", `ALTER TABLE tags RENAME COLUMN event TO subject`))
		refuse(`UPDATE tags SET subject = #`)
		c.expectAcross([]string{own + " " + own}, `SELECT * FROM tags`)
	})
}

func TestACallMayUseATemporaryTable(t *testing.T) {
	onAll(t, func(h host) {
		c := h.shop("")
		drop := map[bool]string{true: `DROP TABLE mine`, false: `DROP TEMPORARY TABLE mine`}[h.isPostgres()]
		for _, r := range c.routes() {
			result, err := c.call(r, "7", `CREATE TEMPORARY TABLE mine AS SELECT org FROM events`, `SELECT org FROM mine`, drop)
			assert.NoError(h, err, r.name)
			assert.Equal(h, "1, 7, 0", result, r.name)
		}
	})
}
