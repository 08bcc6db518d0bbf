package transfer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sharding/sharding/adapters/postgres/internal/catalog"
	"github.com/sharding/sharding/adapters/postgres/internal/pgdb"
	"github.com/sharding/sharding/internal/sqlschema"
)

// needsSilence reports whether rows can come and go only with triggers silenced.
func (c *tableSet) needsSilence() bool {
	return c.cyclic || c.find(func(t *table) bool { return t.reactsTo(catalog.OnInsert | catalog.OnDelete) }) != nil
}

func (c *tableSet) hasForeignKeys() bool {
	return c.find(func(t *table) bool { return len(t.ForeignKeys) > 0 }) != nil
}

// loose reports whether a foreign key between sharded tables can join two keys.
func (c *tableSet) loose(l foreignKey) bool {
	child, parent := c.byOID[l.Child], c.byOID[l.Parent]
	return parent != nil && child.Key+parent.Key != "" && (!child.Column.Exact() || !parent.Column.Exact() || child.Column.Ordered != parent.Column.Ordered ||
		!slices.Contains(l.Pairs, columnPair{child.Key, parent.Key}))
}

// checkParents fails if a selected row of t refers to a row of another key, which a move would part from it.
func (c *tableSet) checkParents(ctx context.Context, tx pgx.Tx, t *table, rows selection) error {
	for _, l := range t.parents() {
		if c.loose(l) {
			if err := c.checkCrossing(ctx, tx, l, rows, whole(c.byOID[l.Parent])); err != nil {
				return err
			}
		}
	}
	return nil
}

// looseChildren returns the foreign keys through which another key's row could now refer to one of t.
func (c *tableSet) looseChildren(ctx context.Context, tx pgx.Tx, t *table) ([]foreignKey, error) {
	links := slices.DeleteFunc(t.children(), func(l foreignKey) bool { return !c.loose(l) })
	if len(links) == 0 {
		return nil, nil
	}
	filled, err := c.occupied(ctx, tx)
	return slices.DeleteFunc(links, func(l foreignKey) bool { return !slices.Contains(filled, c.byOID[l.Child]) }), err
}

// checkChildren fails if a row of another key refers to a selected row of t: deleting that might cascade.
func (c *tableSet) checkChildren(ctx context.Context, tx pgx.Tx, t *table, rows selection) error {
	links, err := c.looseChildren(ctx, tx, t)
	for i := 0; err == nil && i < len(links); i++ {
		err = c.checkCrossing(ctx, tx, links[i], whole(c.byOID[links[i].Child]), rows)
	}
	return err
}

// checkCrossing takes two selections, of which one is a whole table.
func (c *tableSet) checkCrossing(ctx context.Context, tx pgx.Tx, l foreignKey, children, parents selection) error {
	child, parent := c.byOID[l.Child], c.byOID[l.Parent]
	var childKey, parentKey string
	rows, _ := tx.Query(ctx, fmt.Sprintf(`SELECT DISTINCT %[1]s, %[2]s FROM %[3]s c JOIN %[4]s p ON %[1]s <> %[2]s AND %[5]s AND %[6]s`,
		child.key("c."), parent.key("p."), children.from, parents.from, l.join(), child.within(l.Part, "c.")), unprepared(children.args, parents.args)...)
	_, err := pgx.ForEachRow(rows, []any{&childKey, &parentKey}, func() error {
		if !children.keeps(childKey) || !parents.keeps(parentKey) {
			return nil
		}
		return fmt.Errorf("%w: through %s, a row of %s with key %q refers to a row of %s with key %q", sqlschema.ErrSchema, l.Name, child, childKey, parent, parentKey)
	})
	return err
}

// join is the condition under which a row c refers to a row p.
func (l foreignKey) join() string {
	conditions := make([]string, len(l.Pairs))
	for i, pair := range l.Pairs {
		conditions[i] = `c.` + pgdb.Quote(pair.Child) + ` = p.` + pgdb.Quote(pair.Parent)
	}
	return strings.Join(conditions, ` AND `)
}

// within is the condition that a row is in a part of the table.
func (t *table) within(part uint32, alias string) string {
	if part == t.OID {
		return `true`
	}
	return fmt.Sprintf(`%stableoid IN (SELECT relid FROM pg_partition_tree(%d))`, alias, part)
}

// signature is the same for a foreign key in every database, whatever its name.
func (l foreignKey) signature(child *table) string {
	return fmt.Sprintf("%s %s %q", child, l.Referred, l.Pairs)
}

// dangling counts the selected rows of t that lack a parent. If the role may,
// it locks the parents that it finds, as the foreign key itself would.
func (l foreignKey) dangling(ctx context.Context, tx pgx.Tx, t *table, rows selection, lock bool) (count int64, err error) {
	columns := make([]string, len(l.Pairs))
	for i, pair := range l.Pairs {
		columns[i] = pair.Child
	}
	var locking string
	if lock {
		err = tx.QueryRow(ctx, `SELECT CASE WHEN has_table_privilege($1::oid, 'UPDATE') THEN 'FOR KEY SHARE' ELSE '' END`, l.Parent).Scan(&locking)
	}
	if err != nil {
		return 0, err
	}
	var key string
	var more int64
	found, _ := tx.Query(ctx, fmt.Sprintf(`SELECT sharding_key, sharding_rows
		FROM (SELECT %[7]s AS sharding_key, %[1]s, count(*) AS sharding_rows FROM %[2]s c WHERE num_nulls(%[1]s, %[7]s) = 0 AND %[3]s GROUP BY 1, %[1]s) c
		WHERE NOT EXISTS (SELECT FROM %[4]s p WHERE %[5]s %[6]s)`,
		pgdb.QuoteAll(columns), rows.from, t.within(l.Part, ""), l.Referred, l.join(), locking, t.key("")), unprepared(rows.args)...)
	_, err = pgx.ForEachRow(found, []any{&key, &more}, func() error {
		if rows.keeps(key) {
			count += more
		}
		return nil
	})
	return count, err
}

// orphanCounts say, for each foreign key of the tables in a copy, how many of the
// copied rows break it on the source, as a NOT VALID one lets them.
type orphanCounts map[string]int64

// checkSource checks the selected rows of t on the source, and counts those that lack a parent.
func (c *tableSet) checkSource(ctx context.Context, tx pgx.Tx, t *table, rows selection, into orphanCounts) (err error) {
	for _, l := range t.parents() {
		var count int64
		if !l.Valid {
			if count, err = l.dangling(ctx, tx, t, rows, false); err != nil {
				return err
			}
		}
		into[l.signature(t)] = count
	}
	return c.checkParents(ctx, tx, t, rows)
}

// checkSilenced checks, on a target, what silenced triggers did not. A copy is
// of one snapshot and a row's parents have its key, so a foreign key between
// sharded tables that the source has too holds by itself. Any other such key can
// be checked only when the copy is whole, and is left to checkWhole.
func (c *tableSet) checkSilenced(ctx context.Context, tx pgx.Tx, t *table, rows selection, excused orphanCounts) error {
	for _, l := range t.parents() {
		count, vouched := excused[l.signature(t)]
		switch {
		case l.Valid && count > 0:
			return fmt.Errorf("%w: %d rows of %s break %s, which is NOT VALID on the source but valid here", sqlschema.ErrSchema, count, t, l.Name)
		case c.byOID[l.Parent] == nil && (vouched || l.Valid):
			if err := l.check(ctx, tx, t, rows, count); err != nil {
				return err
			}
		}
	}
	for _, x := range t.Exclusions {
		if err := x.check(ctx, tx, t, rows); err != nil {
			return err
		}
	}
	return nil
}

// needsChecking reports whether checkSilenced has anything to do.
func (c *tableSet) needsChecking(t *table, excused orphanCounts) bool {
	return len(t.Exclusions) > 0 || slices.ContainsFunc(t.parents(), func(l foreignKey) bool { return c.byOID[l.Parent] == nil || excused[l.signature(t)] > 0 })
}

// targetOnly returns t's foreign keys to sharded tables that the source does not have.
func (c *tableSet) targetOnly(t *table, excused orphanCounts) []foreignKey {
	return slices.DeleteFunc(t.parents(), func(l foreignKey) bool {
		_, vouched := excused[l.signature(t)]
		return vouched || !l.Valid || c.byOID[l.Parent] == nil
	})
}

func (l foreignKey) check(ctx context.Context, tx pgx.Tx, t *table, rows selection, excused int64) error {
	count, err := l.dangling(ctx, tx, t, rows, true)
	if err == nil && count > excused {
		return fmt.Errorf("%w: %d rows of %s would break %s, because the target lacks their rows of %s",
			sqlschema.ErrSchema, count-excused, t, l.Name, strings.TrimPrefix(l.Referred, "ONLY "))
	}
	return err
}

func (x exclusion) check(ctx context.Context, tx pgx.Tx, t *table, rows selection) error {
	var values, clash string
	for i, operand := range x.Operands {
		values += fmt.Sprintf(`, (%s) AS v%d`, operand.Value, i)
		clash += fmt.Sprintf(` AND (a.v%[1]d %[2]s b.v%[1]d OR %[3]t AND a.v%[1]d IS NULL AND b.v%[1]d IS NULL)`, i, operand.Operator, x.NullsEqual)
	}
	side := func(from string) string {
		return fmt.Sprintf(`(SELECT tableoid, ctid, %s AS key%s FROM %s t WHERE %s AND %s)`, t.key(""), values, from, x.Predicate, t.within(x.Part, ""))
	}
	var key, other string
	found, _ := tx.Query(ctx, `SELECT DISTINCT a.key, coalesce(b.key, '') FROM `+side(rows.from)+` a JOIN `+side(t.String())+` b
		ON a.key IS NOT NULL AND (a.tableoid, a.ctid) <> (b.tableoid, b.ctid)`+clash, unprepared(rows.args)...)
	_, err := pgx.ForEachRow(found, []any{&key, &other}, func() error {
		if !rows.keeps(key) {
			return nil
		}
		return fmt.Errorf("%w: a row of %s with key %q would break %s, because of the target's row with key %q", sqlschema.ErrSchema, t, key, x.Name, other)
	})
	return err
}
