package schemagen

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

// A Statement forgets its key, or names another's rows.
type Statement struct {
	SQL string
	// Careful has the result, in a plain database, that SQL must have in a cluster.
	Careful string
	// Refusal, if set, is what SQL must fail with if the query Careful finds a row. Otherwise SQL changes nothing.
	Refusal error
}

// omitted is a condition that only a careful statement has.
var omitted = regexp.MustCompile(`\[(.*?)\]`)

// Careless returns a statement for a call on one key, which may meddle with another.
func (s *Schema) Careless(key, other int) Statement {
	t, joined := pick(s.random, s.tables...), pick(s.random, s.tables...)
	id := s.id(pick(s.random, key, other))
	var choices []string
	switch s.random.IntN(5) {
	case 0:
		return s.refused(t, key, other)
	case 1, 2:
		choices = []string{
			`SELECT count(*), min(id), max(id), sum(v) FROM %[1]s[ WHERE k = %[3]d]`,
			`SELECT k, id, v FROM %[1]s WHERE id = %[5]d[ AND k = %[3]d] ORDER BY v`,
			`SELECT id FROM %[1]s WHERE (k = %[4]d OR v = %[6]d)[ AND k = %[3]d] ORDER BY id`,
			`SELECT id FROM %[1]s[ WHERE k = %[3]d] ORDER BY id DESC LIMIT 2`,
			`SELECT v, count(*) FROM %[1]s[ WHERE k = %[3]d] GROUP BY v ORDER BY v`,
			`SELECT count(*) FROM %[1]s a JOIN %[2]s b ON a.v = b.v[ WHERE a.k = %[3]d AND b.k = %[3]d]`,
			`SELECT kind, count(id) FROM kinds LEFT JOIN %[1]s ON v = kind[ AND k = %[3]d] GROUP BY kind ORDER BY kind`,
			`SELECT kind FROM kinds WHERE NOT EXISTS (SELECT 1 FROM %[1]s WHERE v = kind[ AND k = %[3]d]) ORDER BY kind`,
			`WITH ids AS (SELECT id FROM %[1]s[ WHERE k = %[3]d] UNION SELECT id FROM %[2]s[ WHERE k = %[3]d]) SELECT id FROM ids ORDER BY id`,
			`SELECT id, rank() OVER (ORDER BY id) FROM %[1]s[ WHERE k = %[3]d] ORDER BY id`,
			`SELECT id FROM %[1]s WHERE v = %[6]d[ AND k = %[3]d] ORDER BY id FOR UPDATE`,
		}
	default:
		choices = s.carelessWrites(t, joined, key)
	}
	text := fmt.Sprintf(pick(s.random, choices...), t.name, joined.name, key, other, id, s.random.IntN(3))
	return Statement{SQL: omitted.ReplaceAllString(text, ""), Careful: omitted.ReplaceAllString(text, "$1")}
}

func (s *Schema) carelessWrites(t, joined *table, key int) []string {
	choices := []string{
		`UPDATE %[1]s SET v = %[6]d[ WHERE k = %[3]d]`,
		`UPDATE %[1]s SET note = 'meddled' WHERE id = %[5]d[ AND k = %[3]d]`,
		`UPDATE %[1]s SET v = %[6]d WHERE k = %[4]d[ AND k = %[3]d]`,
		`DELETE FROM %[1]s WHERE id = %[5]d[ AND k = %[3]d]`,
		`DELETE FROM %[1]s WHERE k <> %[3]d[ AND k = %[3]d]`,
		`INSERT INTO %[1]s (k, id, v) SELECT k, max(id), %[6]d FROM %[2]s[ WHERE k = %[3]d] GROUP BY k`,
	}
	if joined != t {
		choices = append(choices, `UPDATE %[1]s SET note = (SELECT concat(count(*), '') FROM %[2]s[ WHERE k = %[3]d])[ WHERE k = %[3]d]`)
	}
	if !slices.ContainsFunc(s.tables, func(child *table) bool { return slices.Contains(child.parents, t) }) { // or the order of rows would matter
		choices = append(choices, `DELETE FROM %[1]s WHERE v = %[6]d[ AND k = %[3]d]`)
	}
	return append(choices, s.upsert(t, key)+"%.0[1]s")
}

func (s *Schema) upsert(t *table, key int) string {
	into := fmt.Sprintf(` INTO %s (k, id, v) VALUES (%d, %d, 0)`, t.name, key, s.id(key))
	switch {
	case !s.postgres:
		return pick(s.random, `INSERT`+into+` ON DUPLICATE KEY UPDATE v = 2`, `REPLACE`+into)
	case t.primary == "":
		return `INSERT` + into
	}
	return `INSERT` + into + ` ON CONFLICT (` + t.primary + `) DO ` + pick(s.random, `UPDATE SET v = 2`, `NOTHING`)
}

func (s *Schema) refused(t *table, key, other int) Statement {
	const always = `SELECT 1`
	id := s.id(key)
	return pick(s.random,
		Statement{s.Insert(other), always, migrate.ErrWrongSlot},
		Statement{s.upsert(t, other), always, migrate.ErrWrongSlot},
		Statement{
			fmt.Sprintf(`UPDATE %s SET k = %d WHERE id = %d`, t.name, other, id),
			fmt.Sprintf(`SELECT 1 FROM %s WHERE id = %d`, t.name, id), migrate.ErrWrongSlot,
		},
		Statement{pick(s.random, `TRUNCATE `+t.name, `ALTER TABLE `+t.name+` ADD extra integer`), always, shardsql.ErrConfined},
		Statement{pick(s.random, `INSERT INTO kinds VALUES (3)`, `DELETE FROM kinds`), always, shardsql.ErrConfined},
	)
}
