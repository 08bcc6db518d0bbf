package transfer

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/adapters/mysql/internal/catalog"
	"github.com/sharding/sharding/adapters/mysql/internal/mydb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// crossing looks for a selected row that a foreign key joins to a row of another
// key: moving one would break it. The selection is of the child, or else of the parent.
func crossing(c *mydb.Session, r *catalog.ForeignKey, rows Selection, ofChild bool) (detail string, err error) {
	near, far, join := r.Child, r.Parent, r.Join(r.Child.String(), "sharding_other")
	if !ofChild {
		near, far, join = r.Parent, r.Child, r.Join("sharding_other", r.Parent.String())
	}
	own := near.Key(near.String() + ".")
	other := fmt.Sprintf("(SELECT %[1]s FROM %[2]s sharding_other WHERE %[3]s AND %[1]s <> %[4]s LIMIT 1)", far.Key("sharding_other."), far, join, own)
	var from, to string
	found, err := c.Find(fmt.Sprintf("SELECT %s, %s FROM %s AND %[2]s IS NOT NULL LIMIT 1", own, other, rows.Of(near)), &from, &to)
	if !found {
		return "", err
	}
	if !ofChild {
		from, to = to, from
	}
	return fmt.Sprintf("through %s, a row of %s with key %q refers to a row of %s with key %q", r.Name, r.Child, from, r.Parent, to), nil
}

// Crossings describes one such row for each foreign key to or from the table that has any.
func Crossings(c *mydb.Session, t *catalog.Table, rows Selection) (details []string, err error) {
	for i, r := range slices.Concat(t.Parents, t.Children) {
		if !r.MayCross() {
			continue
		}
		detail, err := crossing(c, r, rows, i < len(t.Parents))
		if err != nil {
			return nil, err
		}
		if detail != "" {
			details = append(details, detail)
		}
	}
	return details, nil
}

func checkReferences(c *mydb.Session, t *catalog.Table, rows Selection) error {
	details, err := Crossings(c, t, rows)
	if len(details) > 0 {
		return fmt.Errorf("%w: %s", sqlschema.ErrSchema, details[0])
	}
	return err
}

// A parentRow is a row of an unsharded table that a moving row refers to.
type parentRow struct{ Parent, Where string }

// parentRows yields those of the selected rows. One that is missing here too is no need.
func parentRows(c *mydb.Session, t *catalog.Table, rows Selection, yield func(parentRow) error) error {
	for _, r := range t.Parents {
		if r.Parent.Moves() {
			continue
		}
		from := fmt.Sprintf("%s AND EXISTS (SELECT 1 FROM %s sharding_other WHERE %s)", rows.Of(t), r.ParentName, r.Join(t.String(), "sharding_other"))
		if err := eachEquality(c, t, r.Columns, r.ParentColumns, from, func(term string) error { return yield(parentRow{r.ParentName, term}) }); err != nil {
			return err
		}
	}
	return nil
}

// eachEquality yields each distinct value of some columns, as a condition on others.
func eachEquality(c *mydb.Session, t *catalog.Table, columns, others []string, from string, yield func(string) error) error {
	values, dest := mydb.RawRow(len(columns))
	return c.Stream("SELECT DISTINCT "+mydb.JoinEach(columns, ", ", func(name string) string { return t.Column(name).Read("") })+" FROM "+from, dest, func() error {
		terms := make([]string, len(values))
		for i, value := range values {
			terms[i] = mydb.Quote(others[i]) + " = " + t.Column(columns[i]).Literal(value)
		}
		return yield(strings.Join(terms, " AND "))
	})
}

// firstMissing returns the first of the needs that the database lacks. Its locks
// keep the others until the rows that refer to them are committed.
func firstMissing(c *mydb.Session, needs []parentRow) (*parentRow, error) {
	const perStatement = 100
	for page := range slices.Chunk(needs, perStatement) {
		met, dest := mydb.RawRow(len(page))
		query := "SELECT " + mydb.JoinEach(page, ", ", func(n parentRow) string {
			return "(SELECT 1 FROM " + n.Parent + " WHERE " + n.Where + " LIMIT 1 LOCK IN SHARE MODE)"
		})
		missing := -1
		err := c.Each(query, dest, func() { missing = slices.IndexFunc(met, func(value sql.RawBytes) bool { return value == nil }) })
		if err != nil {
			return nil, err
		}
		if missing >= 0 {
			return &page[missing], nil
		}
	}
	return nil, nil
}

func (n *parentRow) String() string {
	return fmt.Sprintf("a moving row refers to the row of %s where %s, which the target lacks", n.Parent, n.Where)
}
