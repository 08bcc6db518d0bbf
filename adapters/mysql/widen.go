package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/schema"
)

// A widening is the columns of each table that interleaved IDs would soon exhaust.
type widening struct {
	tables  []*table
	columns map[*table][]*column
}

// widening covers every table that a guarded call may insert into, since the step
// is a setting of the session.
func (c *catalog) widening() widening {
	w := widening{columns: map[*table][]*column{}}
	if len(c.withIDs()) == 0 {
		return w
	}
	var ids []schema.Place
	byQuoted := map[string]*table{}
	for _, t := range c.tables {
		byQuoted[t.String()] = t
		id := first(t.columns, func(c *column) bool { return c.autoIncrement })
		if id != nil && t.kind != Reference && id.name != t.keyName {
			ids = append(ids, schema.Place{Table: t.String(), Column: id.name})
		}
	}
	for _, p := range c.describe().Holders(ids) {
		t := byQuoted[p.Table]
		if held := t.column(p.Column); held.integer() && held.dataType != "bigint" {
			w.tables, w.columns[t] = append(w.tables, t), append(w.columns[t], held)
		}
	}
	w.tables = slices.Compact(w.tables)
	return w
}

func (c *catalog) narrowIDs() (problems []migrate.Problem) {
	w := c.widening()
	for _, t := range w.tables {
		names := joinEach(w.columns[t], ", ", func(c *column) string { return quote(c.name) })
		problems = append(problems, schemaProblem(
			fmt.Sprintf("IDs that rise by %d need BIGINT in %s of %s, which will be rewritten for that", idStep, names, t),
			"have the nodes take turns at IDs, at a quiet time", "").With(migrate.RemedyInterleaveIDs))
	}
	return problems
}

// links returns the foreign keys that hold the columns' types.
func (w widening) links() (keys []*reference) {
	widens := func(t *table, names []string) bool {
		return slices.ContainsFunc(w.columns[t], func(c *column) bool { return slices.Contains(names, c.name) })
	}
	for _, t := range w.tables {
		for _, r := range slices.Concat(t.parents, t.children) {
			if (widens(r.child, r.Columns) || widens(r.parent, r.ParentColumns)) && !slices.Contains(keys, r) {
				keys = append(keys, r)
			}
		}
	}
	return keys
}

// planWidening returns the statements that a database needs. If foreign keys are
// in the way it refuses, with the script: no transaction can span their absence,
// during which a write would be neither checked nor cascaded.
func (c *session) planWidening() (statements []string, err error) {
	found, err := c.readCatalog()
	if err != nil {
		return nil, err
	}
	w := found.widening()
	for _, t := range w.tables {
		var changes []string
		for _, held := range w.columns[t] {
			rest, err := c.definitionAfter(t, quote(held.name)+" "+held.fullType)
			if err != nil {
				return nil, err
			}
			_, attributes, _ := strings.Cut(held.fullType, " ") // such as "unsigned"
			changes = append(changes, strings.TrimSpace("MODIFY "+quote(held.name)+" bigint "+attributes)+rest)
		}
		statements = append(statements, fmt.Sprintf("ALTER TABLE %s %s", t, strings.Join(changes, ", ")))
	}
	var drops, adds []string
	for _, r := range w.links() {
		rest, err := c.definitionAfter(r.child, "CONSTRAINT "+quote(r.Name))
		if err != nil {
			return nil, err
		}
		drops = append(drops, fmt.Sprintf("ALTER TABLE %s DROP FOREIGN KEY %s", r.child, quote(r.Name)))
		adds = append(adds, fmt.Sprintf("ALTER TABLE %s ADD CONSTRAINT %s%s", r.child, quote(r.Name), rest))
	}
	if len(drops) > 0 {
		return nil, fmt.Errorf("%w: IDs that rise by %d need BIGINT, and MySQL cannot widen a column while a foreign key has it; "+
			"stop the writes to these tables, and run this as a migration on every node:\n%s;",
			ErrSchema, idStep, strings.Join(slices.Concat(drops, statements, adds), ";\n"))
	}
	return statements, nil
}

// definitionAfter returns the rest of the line of a table's definition that has
// this start. ALTER TABLE drops whatever it is not told again, such as a default.
func (c *session) definitionAfter(t *table, start string) (string, error) {
	d, err := c.show(object{sort: "TABLE", name: t.name})
	if err != nil {
		return "", err
	}
	_, rest, found := strings.Cut(d.statement, "\n  "+start)
	if !found {
		return "", fmt.Errorf("%w: SHOW CREATE TABLE %s lacks %s; is sql_quote_show_create off?", ErrSettings, t, start)
	}
	rest, _, _ = strings.Cut(rest, "\n")
	return strings.TrimSuffix(rest, ","), nil
}

// widen changes no node unless it can change all.
func widen(ctx context.Context, nodes []member) error {
	plans := make([][]string, len(nodes))
	err := onEach(ctx, nodes, func(i int, c *session) (err error) {
		plans[i], err = c.planWidening()
		return err
	})
	for i, n := range nodes {
		if err != nil || len(plans[i]) == 0 {
			continue
		}
		err = n.failure(n.define(ctx, func(c *session) error {
			for _, statement := range plans[i] {
				if err := c.cautiously(func() error { return c.alter(statement) }); err != nil {
					return err
				}
			}
			return c.setup(nil)
		}))
	}
	return err
}
