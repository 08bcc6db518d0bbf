package mysql

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

type trigger struct{ name, event, body string }

func (t trigger) ours() bool { return strings.HasPrefix(t.name, "sharding_") }

// wantedTriggers returns those that a sharded table needs. Each is named by a
// digest of its text, so that Setup can add a new one before it drops the old.
func (t *table) wantedTriggers() []trigger {
	if !t.sharded() {
		return nil
	}
	check := func(row string, arrival int) string {
		return fmt.Sprintf("CALL sharding_check(%s, %s, %s.sharding_slot, %d, sharding_marked);\n", hexLiteral(t.name), t.key(row+"."), row, arrival)
	}
	// Most rows are the call's own, in a slot that is not moving. They are spared the procedure.
	body := func(checks, marks string, rows ...string) string {
		own := joinEach(rows, "", func(row string) string {
			return fmt.Sprintf(" AND %s = @sharding_key AND %s.sharding_slot = @sharding_slot", t.key(row+"."), row)
		})
		return "IF @sharding_mover IS NULL THEN sharding_row: BEGIN\nIF @sharding_state = 4" + own + " THEN\n" +
			"IF EXISTS (SELECT 1 FROM sharding_gates g WHERE g.slot = @sharding_slot AND g.gate = @sharding_gate LOCK IN SHARE MODE) THEN LEAVE sharding_row; END IF;\n" +
			"END IF;\nBEGIN\nDECLARE sharding_marked int;\n" + checks + "IF sharding_marked IS NOT NULL THEN\n" + marks + "END IF;\nEND;\nEND; END IF"
	}
	unless := func(condition, statements string) string {
		return "IF NOT (" + condition + ") THEN\n" + statements + "END IF;\n"
	}
	id := t.identity()
	sameKey := t.key("OLD.") + " <=> " + t.key("NEW.")
	updated := t.markRow("OLD.", "") + unless(sameKey+" AND "+id.expression("OLD.")+" <=> "+id.expression("NEW."), t.markRow("NEW.", ""))
	for _, r := range t.children {
		if r.child.sharded() && acts(r.onUpdate) {
			same := joinEach(r.ParentColumns, " AND ", func(name string) string {
				return fmt.Sprintf("OLD.%[1]s <=> NEW.%[1]s AND CAST(OLD.%[1]s AS BINARY) <=> CAST(NEW.%[1]s AS BINARY)", quote(name))
			})
			updated += unless(same, r.child.markWhole(t.key("OLD."), "")+unless(sameKey, r.child.markWhole(t.key("NEW."), "")))
		}
	}

	// Only an AFTER trigger sees a generated ID, and what other triggers made of the
	// row. Only a BEFORE trigger sees the rows that a deletion will cascade to.
	triggers := []trigger{
		{event: "BEFORE INSERT", body: "SET NEW.sharding_slot = coalesce(@sharding_slot, NEW.sharding_slot)"},
		{event: "AFTER INSERT", body: body(check("NEW", 1), t.markRow("NEW.", ""), "NEW")},
		{event: "AFTER UPDATE", body: body(check("OLD", 0)+unless(sameKey+" AND OLD.sharding_slot <=> NEW.sharding_slot", check("NEW", 2)), updated, "OLD", "NEW")},
		{event: "BEFORE DELETE", body: body(check("OLD", 0), t.markRow("OLD.", "")+new(cascade).marks(t, nil)+t.markLatecomers(), "OLD")},
	}
	for i, wanted := range triggers {
		triggers[i].name = fmt.Sprintf("sharding_%s_%016x", strings.ToLower(strings.ReplaceAll(wanted.event, " ", "_")), xxhash.Sum64String(t.name+wanted.body))
	}
	return triggers
}

// missingTriggers returns those that it needs and lacks.
func (t *table) missingTriggers() []trigger {
	return slices.DeleteFunc(t.wantedTriggers(), func(wanted trigger) bool {
		return slices.ContainsFunc(t.triggers, func(found trigger) bool { return found.name == wanted.name })
	})
}

func mark(t *table, key, id, from string) string {
	return fmt.Sprintf("INSERT INTO sharding_marks SELECT sharding_marked, uuid_short(), %s, %s, %s%s;\n", hexLiteral(t.name), key, id, from)
}

func (t *table) markRow(prefix, from string) string {
	return mark(t, t.key(prefix), t.identity().expression(prefix), from)
}

// markWhole marks all of a key's rows in the table, and in those that it cascades to.
func (t *table) markWhole(key, from string) string { return markReached([]*table{t}, key, from) }

func markReached(reached []*table, key, from string) string {
	for i := 0; i < len(reached); i++ {
		for _, r := range reached[i].children {
			if r.child.sharded() && (acts(r.onDelete) || acts(r.onUpdate)) && !slices.Contains(reached, r.child) {
				reached = append(reached, r.child)
			}
		}
	}
	return joinEach(reached, "", func(t *table) string { return mark(t, key, "NULL", from) })
}

// acts reports whether a foreign key's rule changes the referring rows, which fires no trigger.
func acts(rule string) bool { return rule == "CASCADE" || strings.HasPrefix(rule, "SET ") }

// A cascade writes the statements that mark the rows which a deletion will reach.
type cascade struct{ statements int }

// marks follows the foreign keys to t, after those of the path.
func (c *cascade) marks(t *table, path []*reference) (statements string) {
	const most = 32
	for _, r := range t.children {
		if !r.child.sharded() || !acts(r.onDelete) {
			continue
		}
		longer := append(slices.Clip(path), r)
		row, from := fmt.Sprintf("c%d.", len(longer)), joined(longer)
		// The locks keep each row as it is until the cascade comes.
		const lock = " LOCK IN SHARE MODE"
		nulled, spreads := r.onDelete != "CASCADE", slices.ContainsFunc(r.child.children, r.spreadsTo)
		if c.statements++; spreads || c.statements > most || slices.Contains(path, r) {
			statements += r.child.markWhole(r.child.key(row), from+" LIMIT 1"+lock)
			continue
		}
		if statements += r.child.markRow(row, from+lock); !nulled {
			statements += c.marks(r.child, longer)
		}
	}
	return statements
}

// markLatecomers is for a deletion that may lock no gaps. A row can then arrive between
// the trigger and the cascade, unless it refers to the primary key that is being deleted.
func (t *table) markLatecomers() string {
	var exposed []*table
	expose := func(r *reference) {
		if r.child.sharded() && !slices.Contains(exposed, r.child) {
			exposed = append(exposed, r.child)
		}
	}
	for _, r := range t.children {
		switch {
		case !acts(r.onDelete):
		case !slices.ContainsFunc(t.indexes, func(i *index) bool { return i.name == "PRIMARY" && slices.Equal(i.columns, r.ParentColumns) }):
			expose(r)
		default:
			for _, next := range r.child.children {
				if r.onDelete == "CASCADE" && acts(next.onDelete) || r.spreadsTo(next) {
					expose(next)
				}
			}
		}
	}
	if len(exposed) == 0 {
		return ""
	}
	// The variable does not show a level that was set for one transaction, so only a guarded call's is known.
	return fmt.Sprintf("IF (@sharding_slot IS NOT NULL AND (@sharding_level > 2 OR @sharding_level = 0 AND @@%s NOT LIKE 'READ-%%')) IS NOT TRUE THEN\n%sEND IF;\n",
		t.server.isolation(), markReached(exposed, t.key("OLD."), ""))
}

// spreadsTo reports whether a deletion sets columns to null whose change the next foreign key passes on.
func (r *reference) spreadsTo(next *reference) bool {
	return r.onDelete != "CASCADE" && acts(next.onUpdate) &&
		slices.ContainsFunc(next.ParentColumns, func(name string) bool { return slices.Contains(r.Columns, name) })
}

// joined selects the rows at the end of a path from OLD, as c1, c2 and so on.
func joined(path []*reference) string {
	var tables, conditions []string
	parent := "OLD"
	for i, r := range path {
		child := fmt.Sprint("c", i+1)
		tables, conditions = append(tables, r.child.String()+" "+child), append(conditions, r.join(child, parent))
		parent = child
	}
	return " FROM " + strings.Join(tables, " STRAIGHT_JOIN ") + " WHERE " + strings.Join(conditions, " AND ")
}
