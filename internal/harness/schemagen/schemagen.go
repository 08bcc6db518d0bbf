// Package schemagen makes random schemas, and transactions on them, in SQL that
// PostgreSQL and MySQL both take. A transaction's outcome depends only on the
// rows, never on their physical order, so two databases can be compared.
package schemagen

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/sharding/sharding/shardsql"
)

// Key is the column that every table is sharded by.
const Key = "k"

// Reference is the table that every node has whole.
const Reference = "kinds"

// A Schema is some tables, with foreign keys between the rows of one key.
type Schema struct {
	DDL      []string
	random   *rand.Rand
	postgres bool
	tables   []*table
}

type table struct {
	name        string
	primary     string // its columns, if it has a primary key
	partitioned bool
	unique      bool // in column u
	parents     []*table
}

// ids is how many IDs a key has in a table. They are few, so that writes meet.
const ids = 8

// New returns a schema. PostgreSQL's has features that MySQL lacks: deferrable
// constraints, and partitioned tables with foreign keys.
func New(random *rand.Rand, postgres bool) *Schema {
	s := &Schema{random: random, postgres: postgres, DDL: []string{`CREATE TABLE kinds (kind integer PRIMARY KEY)`, `INSERT INTO kinds VALUES (0), (1), (2)`}}
	for _, n := range random.Perm(2 + random.IntN(4)) {
		s.tables = append(s.tables, &table{
			name: fmt.Sprint("t", n), primary: pick(random, "id", "id", "k, id", "k, id", ""), partitioned: random.IntN(4) == 0,
		})
	}
	linkable := func(t *table) bool { return postgres || !t.partitioned }
	keyed := slices.DeleteFunc(slices.Clone(s.tables), func(t *table) bool { return t.primary == "" || !linkable(t) })
	// Were they mixed, the order of a cascade would decide whether it is refused.
	cascading := random.IntN(2) == 0
	var links []string
	for _, t := range s.tables {
		for n := range random.IntN(3) {
			if len(keyed) > 0 && linkable(t) {
				t.parents = append(t.parents, pick(random, keyed...))
				links = append(links, s.link(t, n, cascading))
			}
		}
		s.create(t)
		if linkable(t) && random.IntN(3) == 0 {
			links = append(links, `ALTER TABLE `+t.name+` ADD FOREIGN KEY (v) REFERENCES kinds (kind)`)
		}
	}
	s.DDL = append(s.DDL, links...)
	return s
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (s *Schema) create(t *table) {
	parts := []string{"k integer NOT NULL", "id integer NOT NULL", "u integer", "v integer", "note varchar(40)"}
	for n := range t.parents {
		parts = append(parts, fmt.Sprintf("p%d integer", n))
	}
	if t.primary != "" {
		parts = append(parts, "PRIMARY KEY ("+t.primary+")")
	}
	if t.unique = !t.partitioned && s.random.IntN(2) == 0; t.unique {
		constraint := pick(s.random, "UNIQUE (u)", "UNIQUE (k, u)")
		if s.postgres {
			constraint += pick(s.random, "", "", " DEFERRABLE", " DEFERRABLE INITIALLY DEFERRED")
		}
		parts = append(parts, constraint)
	}
	ddl := `CREATE TABLE ` + t.name + ` (` + strings.Join(parts, ", ") + `)`
	switch {
	case !t.partitioned:
		s.DDL = append(s.DDL, ddl)
	case !s.postgres:
		s.DDL = append(s.DDL, ddl+` PARTITION BY HASH (id) PARTITIONS 2`)
	default:
		s.DDL = append(s.DDL, ddl+` PARTITION BY HASH (id)`)
		for n := range 2 {
			s.DDL = append(s.DDL, fmt.Sprintf(`CREATE TABLE %[1]s_%[2]d PARTITION OF %[1]s FOR VALUES WITH (MODULUS 2, REMAINDER %[2]d)`, t.name, n))
		}
	}
}

func (s *Schema) link(t *table, n int, cascading bool) string {
	parent := t.parents[n]
	columns, onDelete := fmt.Sprint("p", n), pick(s.random, "CASCADE", "SET NULL")
	if parent.primary != "id" {
		columns, onDelete = "k, "+columns, "CASCADE"
	}
	ddl := fmt.Sprintf(`ALTER TABLE %s ADD FOREIGN KEY (%s) REFERENCES %s (%s)`, t.name, columns, parent.name, parent.primary)
	if cascading {
		ddl += ` ON UPDATE CASCADE ON DELETE ` + onDelete
	}
	return ddl
}

// Tables returns the names of the sharded tables.
func (s *Schema) Tables() []string {
	names := make([]string, len(s.tables))
	for i, t := range s.tables {
		names[i] = t.name
	}
	return names
}

// Declared returns all the tables. No two keys have the same ID or unique value.
func (s *Schema) Declared() []shardsql.Table {
	tables := []shardsql.Table{{Name: Reference, Kind: shardsql.Reference}}
	for _, t := range s.tables {
		tables = append(tables, shardsql.Table{Name: t.name, Key: Key, Distinct: []string{"id", "u"}})
	}
	return tables
}

// Dump returns a query for all of a table's rows, each as one text, in no order.
func (s *Schema) Dump(name string) string {
	values := "k, id, coalesce(u, -1), coalesce(v, -1), coalesce(note, 'none')"
	for n := range s.tables[slices.Index(s.Tables(), name)].parents {
		values += fmt.Sprintf(", coalesce(p%d, -1)", n)
	}
	return `SELECT concat_ws(' ', ` + values + `) FROM ` + name
}

// Insert returns a statement that adds a row to a key, unless a constraint refuses it.
func (s *Schema) Insert(key int) string {
	t := pick(s.random, s.tables...)
	columns := "k, id, u, v, note"
	values := fmt.Sprintf("%d, %d, %s, %d, %s", key, s.id(key), pick(s.random, "NULL", fmt.Sprint(s.id(key))), s.random.IntN(3), s.note())
	for n, parent := range t.parents {
		columns, values = fmt.Sprint(columns, ", p", n), values+", "+s.parent(parent, key)
	}
	insert := fmt.Sprintf(`INSERT INTO %s (%s) VALUES (%s)`, t.name, columns, values)
	if t.primary == "" && s.random.IntN(2) == 0 {
		insert += `, (` + values + `)`
	}
	return insert
}

// Write returns the statements of a transaction on one key, which may be refused.
func (s *Schema) Write(key int) []string {
	t := pick(s.random, s.tables...)
	update := func(set string, id int) string {
		return fmt.Sprintf(`UPDATE %s SET %s WHERE k = %d AND id = %d`, t.name, set, key, id)
	}
	one, other := s.id(key), s.id(key)
	switch choice := s.random.IntN(10); {
	case choice == 0:
		return []string{fmt.Sprintf(`UPDATE %s SET v = %d WHERE k = %d`, t.name, s.random.IntN(3), key)}
	case choice == 1:
		return []string{update("note = "+s.note(), one)}
	case choice == 2:
		return []string{update(fmt.Sprint("id = ", other), one)}
	case choice == 3:
		return []string{fmt.Sprintf(`DELETE FROM %s WHERE k = %d AND id = %d`, t.name, key, one)}
	case choice == 4:
		return []string{fmt.Sprintf(`DELETE FROM %s WHERE k = %d AND id = %d`, t.name, key, one), s.Insert(key)}
	case choice <= 6 && t.unique: // a unique value passes from one row to another
		value := s.id(key)
		return []string{fmt.Sprintf(`UPDATE %s SET u = NULL WHERE k = %d AND u = %d`, t.name, key, value), update(fmt.Sprint("u = ", value), one)}
	case choice <= 8 && len(t.parents) > 0:
		n := s.random.IntN(len(t.parents))
		return []string{update(fmt.Sprintf("p%d = %s", n, s.parent(t.parents[n], key)), one)}
	}
	return []string{s.Insert(key)}
}

// id returns a value that no other key uses.
func (s *Schema) id(key int) int { return key*100 + s.random.IntN(ids) }

func (s *Schema) note() string {
	return pick(s.random, "NULL", "''", "'NULL'", "'a\tb\nc'", `'{"é", ''}'`, "' x '")
}

// parent returns the ID of one of the key's rows, or null. MySQL lets a statement
// read the table that it changes only through a derived one.
func (s *Schema) parent(t *table, key int) string {
	return fmt.Sprintf(`(SELECT found FROM (SELECT max(id) AS found FROM %s WHERE k = %d AND id <= %d) derived)`, t.name, key, s.id(key))
}
