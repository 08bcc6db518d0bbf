package mysql

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
)

// The mover writes with foreign keys off. One between sharded tables holds on the
// target if no row refers to another key's, which the source checks. For any
// other, the source says which rows it needs, and the target looks for them.

func (r *reference) join(child, parent string) string {
	pairs := make([]string, len(r.Columns))
	for i := range pairs {
		pairs[i] = child + "." + quote(r.Columns[i]) + " = " + parent + "." + quote(r.ParentColumns[i])
	}
	return strings.Join(pairs, " AND ")
}

// mayCross reports whether the foreign key lets a row refer to one of another key.
func (r *reference) mayCross() bool {
	return r.child.sharded() && r.parent.sharded() && !r.Joins(r.child.keyName, r.parent.keyName)
}

// crossing looks for a selected row that a foreign key joins to a row of another
// key: moving one would break it. The selection is of the child, or else of the parent.
func (c *session) crossing(r *reference, rows selection, ofChild bool) (detail string, err error) {
	near, far, join := r.child, r.parent, r.join(r.child.String(), "sharding_other")
	if !ofChild {
		near, far, join = r.parent, r.child, r.join("sharding_other", r.parent.String())
	}
	own := near.key(near.String() + ".")
	other := fmt.Sprintf("(SELECT %[1]s FROM %[2]s sharding_other WHERE %[3]s AND %[1]s <> %[4]s LIMIT 1)", far.key("sharding_other."), far, join, own)
	var from, to string
	found, err := c.find(fmt.Sprintf("SELECT %s, %s FROM %s AND %[2]s IS NOT NULL LIMIT 1", own, other, rows.of(near)), &from, &to)
	if !found {
		return "", err
	}
	if !ofChild {
		from, to = to, from
	}
	return fmt.Sprintf("through %s, a row of %s with key %q refers to a row of %s with key %q", r.Name, r.child, from, r.parent, to), nil
}

// crossings describes one such row for each foreign key to or from the table that has any.
func (c *session) crossings(t *table, rows selection) (details []string, err error) {
	for i, r := range slices.Concat(t.parents, t.children) {
		if !r.mayCross() {
			continue
		}
		detail, err := c.crossing(r, rows, i < len(t.parents))
		if err != nil {
			return nil, err
		}
		if detail != "" {
			details = append(details, detail)
		}
	}
	return details, nil
}

func (c *session) checkReferences(t *table, rows selection) error {
	details, err := c.crossings(t, rows)
	if len(details) > 0 {
		return fmt.Errorf("%w: %s", ErrSchema, details[0])
	}
	return err
}

// A need is a row of an unsharded table that a moving row refers to.
type need struct{ Parent, Where string }

// needs yields those of the selected rows. One that is missing here too is no need.
func (c *session) needs(t *table, rows selection, yield func(need) error) error {
	for _, r := range t.parents {
		if r.parent.sharded() {
			continue
		}
		from := fmt.Sprintf("%s AND EXISTS (SELECT 1 FROM %s sharding_other WHERE %s)", rows.of(t), r.Parent, r.join(t.String(), "sharding_other"))
		if err := c.eachEquality(t, r.Columns, r.ParentColumns, from, func(term string) error { return yield(need{r.Parent, term}) }); err != nil {
			return err
		}
	}
	return nil
}

// eachEquality yields each distinct value of some columns, as a condition on others.
func (c *session) eachEquality(t *table, columns, others []string, from string, yield func(string) error) error {
	values, dest := rawRow(len(columns))
	return c.stream("SELECT DISTINCT "+joinEach(columns, ", ", func(name string) string { return t.column(name).read("") })+" FROM "+from, dest, func() error {
		terms := make([]string, len(values))
		for i, value := range values {
			terms[i] = quote(others[i]) + " = " + t.column(columns[i]).literal(value)
		}
		return yield(strings.Join(terms, " AND "))
	})
}

// unmet returns the first of the needs that the database lacks. The lock, if any,
// keeps the others until the rows that refer to them are committed.
func (c *session) unmet(needs []need, lock string) (*need, error) {
	const perStatement = 100
	for page := range slices.Chunk(needs, perStatement) {
		met, dest := rawRow(len(page))
		query := "SELECT " + joinEach(page, ", ", func(n need) string {
			return "(SELECT 1 FROM " + n.Parent + " WHERE " + n.Where + " LIMIT 1" + lock + ")"
		})
		missing := -1
		err := c.each(query, dest, func() { missing = slices.IndexFunc(met, func(value sql.RawBytes) bool { return value == nil }) })
		if err != nil {
			return nil, err
		}
		if missing >= 0 {
			return &page[missing], nil
		}
	}
	return nil, nil
}

func (n *need) String() string {
	return fmt.Sprintf("a moving row refers to the row of %s where %s, which the target lacks", n.Parent, n.Where)
}
