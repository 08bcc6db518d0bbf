package sqladmin

import (
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
)

// A Placement says which keys a database should hold.
type Placement struct {
	Keyspace migrate.Keyspace
	Owns     func(slot int) bool
}

// A KeyCount is the rows of a table that have one key.
type KeyCount struct {
	Table string
	Key   sql.NullString
	Rows  int64
	// Global says that the table is, so that Key is [migrate.GlobalKey].
	Global bool
	// Misspelt, if not empty, is why no call can use the key, as in "is not in lower case".
	Misspelt string
}

// A fault is a way in which rows are out of place.
type fault struct {
	detail, cure string
	warning      bool
}

var (
	nullKey     = fault{detail: "whose key is null", cure: "give them a key, or delete them"}
	unplaceable = fault{detail: "whose key the layout cannot place", cure: "give them another key, or use another hash"}
	elsewhere   = fault{detail: "whose key belongs to another node",
		cure: "check that the layout is the rule that placed them; then write them to their owner, and delete them here"}
	// The mover can tell whether these should still be here.
	unpurged = fault{detail: "whose key has moved to another node", cure: "if no move is purging them, delete them", warning: true}
)

// OwnsAll reports whether every key belongs in the database.
func (p Placement) OwnsAll() bool {
	for slot := range p.Keyspace.Len() {
		if !p.Owns(slot) {
			return false
		}
	}
	return true
}

// Place returns the slot of some rows, and reports whether they belong in the database.
func (p Placement) Place(rows KeyCount) (slot int, ok bool) {
	slot, f := p.judge(rows)
	return slot, f == fault{}
}

func (p Placement) judge(rows KeyCount) (slot int, _ fault) {
	checker, checks := p.Keyspace.(interface{ CheckKey(string) error })
	switch {
	case !rows.Key.Valid:
		return -1, nullKey
	case rows.Misspelt != "":
		return -1, fault{detail: "whose key " + rows.Misspelt, cure: "correct the key"}
	case p.Keyspace == nil:
		return -1, fault{}
	case checks && checker.CheckKey(rows.Key.String) != nil:
		return -1, unplaceable
	}
	if slot = p.Keyspace.Slot(rows.Key.String); !p.Owns(slot) {
		return slot, elsewhere
	}
	return slot, fault{}
}

// Misplaced counts the rows that are out of place, in bounded memory. The zero value works.
type Misplaced struct{ groups []*misplacedRows }

type misplacedRows struct {
	table string
	fault
	rows     int64
	examples []string
	slots    map[int]bool
}

// Add counts the rows, unless they belong in the database.
func (m *Misplaced) Add(p Placement, rows KeyCount) {
	slot, f := p.judge(rows)
	m.add(rows, slot, f)
}

func (m *Misplaced) add(rows KeyCount, slot int, f fault) {
	const examples = 3
	if f == (fault{}) || rows.Rows == 0 {
		return
	}
	if rows.Global && (f == elsewhere || f == unpurged) {
		f.detail, rows.Key.Valid = "although it is global, and another node has the global tables", false
	}
	i := slices.IndexFunc(m.groups, func(g *misplacedRows) bool { return g.table == rows.Table && g.fault == f })
	if i < 0 {
		i, m.groups = len(m.groups), append(m.groups, &misplacedRows{table: rows.Table, fault: f, slots: map[int]bool{}})
	}
	g := m.groups[i]
	g.rows += rows.Rows
	if key := strconv.Quote(rows.Key.String); rows.Key.Valid && len(g.examples) < examples && !slices.Contains(g.examples, key) {
		g.examples = append(g.examples, key)
	}
	if slot >= 0 {
		g.slots[slot] = true
	}
}

// Problems returns one for each table and kind of fault.
func (m *Misplaced) Problems() (problems []migrate.Problem) {
	for _, g := range m.groups {
		p := sqlschema.Problem(migrate.KindMisplaced, fmt.Sprintf("table %s has %d rows %s", g.table, g.rows, g.detail), g.cure)
		if len(g.examples) > 0 {
			p.Detail += ", such as " + strings.Join(g.examples, ", ")
		}
		p.Warning, p.Slots = g.warning, slices.Sorted(maps.Keys(g.slots))
		problems = append(problems, p)
	}
	return problems
}
