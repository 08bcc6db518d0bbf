package catalog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
)

// NoSlot is that of the marks of the keys which a migration has given to rows.
const NoSlot = -1

// A Trigger has an event such as "AFTER INSERT".
type Trigger struct{ Name, Event, Body string }

// Ours reports whether the adapter made it.
func (t Trigger) Ours() bool { return strings.HasPrefix(t.Name, "sharding_") }

// WantedTriggers returns those that a table needs. Each is named by a digest
// of its text, so that Setup can add a new one before it drops the old.
func (t *Table) WantedTriggers() (triggers []Trigger) {
	switch {
	case !t.Guarded():
	case t.Moves():
		triggers = t.rowTriggers()
	default:
		for _, event := range []string{"BEFORE INSERT", "BEFORE UPDATE", "BEFORE DELETE"} {
			triggers = append(triggers, Trigger{Event: event,
				Body: "IF @sharding_mover IS NULL AND @sharding_maintenance IS NULL THEN CALL sharding_check_reference(); END IF"})
		}
	}
	triggers = t.withNotes(triggers)
	for i, wanted := range triggers {
		triggers[i].Name = fmt.Sprintf("sharding_%s_%016x", strings.ToLower(strings.ReplaceAll(wanted.Event, " ", "_")), xxhash.Sum64String(t.Name+wanted.Body))
	}
	return triggers
}

// isQuick returns the condition that a row is the call's own, in a slot that is not moving.
// It is all that most rows cost, so it has as few operations as it can.
func (t *Table) isQuick(row string) string {
	if t.Global() {
		return "@sharding_quick = X'' AND @sharding_forms = 0"
	}
	if t.Form == integerKey {
		return "concat(" + row + "." + mydb.Quote(t.KeyName) + ") = @sharding_quick"
	}
	return fmt.Sprintf("%s = @sharding_quick AND @sharding_forms & %d", t.Key(row+"."), t.Form.bit())
}

func (t *Table) rowTriggers() []Trigger {
	check := func(row string) string {
		if t.Global() {
			return fmt.Sprintf("CALL sharding_check_row(%s, X'', NULL, 0, sharding_marked);\n", mydb.HexLiteral(t.Name))
		}
		tag := "NULL"
		if t.HashTags {
			tag = tagOf(t.Key(row + "."))
		}
		return fmt.Sprintf("CALL sharding_check_row(%s, %s, %s, %d, sharding_marked);\n", mydb.HexLiteral(t.Name), t.Key(row+"."), tag, t.Form.bit())
	}
	body := func(quick, checks, marks string) string {
		return "IF (" + quick + " OR @sharding_mover) IS NOT TRUE THEN BEGIN\nDECLARE sharding_marked int;\n" +
			checks + "IF sharding_marked IS NOT NULL THEN\n" + marks + "END IF;\nEND; END IF"
	}
	unless := func(condition, statements string) string {
		return "IF NOT (" + condition + ") THEN\n" + statements + "END IF;\n"
	}
	// A migration's step hashes these keys before it commits, as no trigger can.
	newKey := "concat(" + mydb.HexLiteral(t.Name) + ", X'00', " + t.Key("NEW.") + ")"
	noted := fmt.Sprintf("IF @sharding_migrating AND NOT (@sharding_noted <=> %[1]s) THEN\nSET @sharding_noted = %[1]s;\n%[2]sEND IF;\n",
		newKey, strings.Replace(mark(t, t.Key("NEW."), "NULL", ""), "sharding_marked", fmt.Sprint(NoSlot), 1))
	if t.Global() { // what a migration gives other nodes is deleted afterwards
		noted = ""
	}
	id := t.Identity()
	sameKey := t.Key("OLD.") + " <=> " + t.Key("NEW.")
	updated := t.markRow("OLD.", "") + unless(sameKey+" AND "+id.Expression("OLD.")+" <=> "+id.Expression("NEW."), t.markRow("NEW.", ""))
	for _, r := range t.Children {
		if r.Child.Moves() && acts(r.OnUpdate) {
			same := mydb.JoinEach(r.ParentColumns, " AND ", func(name string) string {
				return fmt.Sprintf("OLD.%[1]s <=> NEW.%[1]s AND CAST(OLD.%[1]s AS BINARY) <=> CAST(NEW.%[1]s AS BINARY)", mydb.Quote(name))
			})
			updated += unless(same, r.Child.markWhole(t.Key("OLD."), "")+unless(sameKey, r.Child.markWhole(t.Key("NEW."), "")))
		}
	}

	kept := sameKey
	if t.Form == integerKey {
		kept = fmt.Sprintf("OLD.%[1]s = NEW.%[1]s", mydb.Quote(t.KeyName))
	}
	ids := t.idGuard()
	// A statement for every key may change any row that keeps its key.
	mayChange := t.isQuick("NEW")
	mayDelete := t.isQuick("OLD")
	if t.Sharded() {
		mayChange, mayDelete = "("+mayChange+" OR @sharding_slot < 0) AND "+kept, mayDelete+" OR @sharding_slot < 0"
	}

	// Another key's row is refused before the server can find it a duplicate, as it would only on that key's node.
	early, unmarked := t.parentChecks(), strings.Replace(check("NEW"), "sharding_marked", "@sharding_unused", 1)
	if !slices.ContainsFunc(t.Triggers, func(t Trigger) bool { return !t.Ours() && t.Event == "BEFORE INSERT" }) {
		early = fmt.Sprintf("IF (%s OR @sharding_mover) IS NOT TRUE THEN\n%sEND IF;\n", t.isQuick("NEW"), unmarked) + early
	}
	triggers := []Trigger{
		// Only an AFTER trigger sees a generated ID, and what other triggers made of the row.
		{Event: "AFTER INSERT", Body: body(t.isQuick("NEW")+ids.quick, check("NEW")+noted+ids.check, t.markRow("NEW.", ""))},
		{Event: t.updateEvent(), Body: body(mayChange, check("OLD")+unless(sameKey, check("NEW")+noted), updated)},
		// Only a BEFORE trigger sees the rows that a deletion will cascade to.
		{Event: "BEFORE DELETE", Body: body(mayDelete, check("OLD"), t.markRow("OLD.", "")+new(cascade).marks(t, nil)+t.markLateRows())},
	}
	if checks := t.parentChecks(); checks != "" {
		triggers[1].Body = "BEGIN\n" + triggers[1].Body + ";\n" + checks + "END"
	}
	if triggers[1].Event == "AFTER UPDATE" && t.Sharded() {
		triggers = append(triggers, Trigger{Event: "BEFORE UPDATE",
			Body: fmt.Sprintf("IF (%s OR @sharding_mover) IS NOT TRUE THEN\n%sEND IF", kept, unmarked)})
	}
	if early += ids.before; early != "" {
		triggers = slices.Insert(triggers, 0, Trigger{Event: "BEFORE INSERT", Body: "BEGIN\n" + early + "END"})
	}
	return triggers
}

// updateEvent is before the update, unless something may yet change what identifies the row. A new key must
// be refused before the server looks for its parent or a duplicate, which only its own node has, so that then takes a second trigger.
func (t *Table) updateEvent() string {
	late := func(name string) bool {
		c := t.Column(name)
		return c != nil && (c.touched || c.generated)
	}
	if slices.ContainsFunc(t.Triggers, func(t Trigger) bool { return !t.Ours() && t.Event == "BEFORE UPDATE" }) ||
		slices.ContainsFunc(t.Identity().Columns, func(c *Column) bool { return late(c.Name) }) ||
		slices.ContainsFunc(t.Children, func(r *ForeignKey) bool { return slices.ContainsFunc(r.ParentColumns, late) }) ||
		slices.ContainsFunc(t.Parents, func(r *ForeignKey) bool { return slices.ContainsFunc(r.Columns, late) }) {
		return "AFTER UPDATE"
	}
	return "BEFORE UPDATE"
}

// parentChecks make a foreign key to another key's row fail as it would if that row were on another node.
func (t *Table) parentChecks() (statements string) {
	for _, r := range t.Parents {
		if r.MayCross() && !t.HashTags {
			statements += fmt.Sprintf(`IF @@foreign_key_checks AND @sharding_slot IS NOT NULL THEN
IF EXISTS (SELECT 1 FROM %s sharding_parent WHERE %s AND %s <> coalesce(@sharding_key, %s)) THEN
SIGNAL SQLSTATE '23000' SET MYSQL_ERRNO = 1452, MESSAGE_TEXT = 'Cannot add or update a child row: a foreign key constraint fails';
END IF; END IF;
`, r.Parent, r.Join("NEW", "sharding_parent"), r.Parent.Key("sharding_parent."), t.Key("NEW."))
		}
	}
	return statements
}

// MissingTriggers returns those that it needs and lacks.
func (t *Table) MissingTriggers() []Trigger {
	return slices.DeleteFunc(t.WantedTriggers(), func(wanted Trigger) bool {
		return slices.ContainsFunc(t.Triggers, func(found Trigger) bool { return found.Name == wanted.Name })
	})
}

func mark(t *Table, key, id, from string) string {
	return fmt.Sprintf("INSERT INTO sharding_marks SELECT sharding_marked, uuid_short(), %s, %s, %s%s;\n", mydb.HexLiteral(t.Name), key, id, from)
}

func (t *Table) markRow(prefix, from string) string {
	return mark(t, t.Key(prefix), t.Identity().Expression(prefix), from)
}

// markWhole marks all of a key's rows in the table, and in those that it cascades to.
func (t *Table) markWhole(key, from string) string { return markReached([]*Table{t}, key, from) }

func markReached(reached []*Table, key, from string) string {
	for i := 0; i < len(reached); i++ {
		for _, r := range reached[i].Children {
			if r.Child.Moves() && (acts(r.OnDelete) || acts(r.OnUpdate)) && !slices.Contains(reached, r.Child) {
				reached = append(reached, r.Child)
			}
		}
	}
	return mydb.JoinEach(reached, "", func(t *Table) string { return mark(t, key, "NULL", from) })
}

// acts reports whether a foreign key's rule changes the referring rows, which fires no trigger.
func acts(rule string) bool { return rule == "CASCADE" || strings.HasPrefix(rule, "SET ") }

// A cascade writes the statements that mark the rows which a deletion will reach.
type cascade struct{ statements int }

// marks follows the foreign keys to t, after those of the path.
func (c *cascade) marks(t *Table, path []*ForeignKey) (statements string) {
	const most = 32
	for _, r := range t.Children {
		if !r.Child.Moves() || !acts(r.OnDelete) {
			continue
		}
		longer := append(slices.Clip(path), r)
		row, from := fmt.Sprintf("c%d.", len(longer)), joined(longer)
		// The locks keep each row as it is until the cascade comes.
		const lock = " LOCK IN SHARE MODE"
		nulled, spreads := r.OnDelete != "CASCADE", slices.ContainsFunc(r.Child.Children, r.spreadsTo)
		if c.statements++; spreads || c.statements > most || slices.Contains(path, r) {
			statements += r.Child.markWhole(r.Child.Key(row), from+" LIMIT 1"+lock)
			continue
		}
		if statements += r.Child.markRow(row, from+lock); !nulled {
			statements += c.marks(r.Child, longer)
		}
	}
	return statements
}

// markLateRows is for a deletion that may lock no gaps. A row can then arrive between
// the trigger and the cascade, unless it refers to the primary key that is being deleted.
func (t *Table) markLateRows() string {
	var exposed []*Table
	expose := func(r *ForeignKey) {
		if r.Child.Moves() && !slices.Contains(exposed, r.Child) {
			exposed = append(exposed, r.Child)
		}
	}
	for _, r := range t.Children {
		switch {
		case !acts(r.OnDelete):
		case !slices.ContainsFunc(t.Indexes, func(i *Index) bool { return i.Name == "PRIMARY" && slices.Equal(i.Columns, r.ParentColumns) }):
			expose(r)
		default:
			for _, next := range r.Child.Children {
				if r.OnDelete == "CASCADE" && acts(next.OnDelete) || r.spreadsTo(next) {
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
		t.catalog.IsolationVariable(), markReached(exposed, t.Key("OLD."), ""))
}

// spreadsTo reports whether a deletion sets columns to null whose change the next foreign key passes on.
func (r *ForeignKey) spreadsTo(next *ForeignKey) bool {
	return r.OnDelete != "CASCADE" && acts(next.OnUpdate) &&
		slices.ContainsFunc(next.ParentColumns, func(name string) bool { return slices.Contains(r.Columns, name) })
}

// joined selects the rows at the end of a path from OLD, as c1, c2 and so on.
func joined(path []*ForeignKey) string {
	var tables, conditions []string
	parent := "OLD"
	for i, r := range path {
		child := fmt.Sprint("c", i+1)
		tables, conditions = append(tables, r.Child.String()+" "+child), append(conditions, r.Join(child, parent))
		parent = child
	}
	return " FROM " + strings.Join(tables, " STRAIGHT_JOIN ") + " WHERE " + strings.Join(conditions, " AND ")
}
