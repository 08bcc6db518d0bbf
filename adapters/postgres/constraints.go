package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// silenceTriggers keeps triggers, rules and foreign keys from taking a row that
// is only being moved for one that the application has changed.
func silenceTriggers(ctx context.Context, tx pgx.Tx) error {
	const insufficientPrivilege = "42501"
	_, err := tx.Exec(ctx, `SET LOCAL session_replication_role = replica`)
	if sqlState(err) == insufficientPrivilege {
		return fmt.Errorf("%w: with triggers, rules, or foreign keys that are circular or NOT VALID, the role needs "+
			"GRANT SET ON PARAMETER session_replication_role: %w", ErrSchema, err)
	}
	return err
}

// trySilencing is silenceTriggers if the role may. Hosted services grant that in
// ways that no function reports.
func trySilencing(ctx context.Context, tx pgx.Tx) (silenced bool, err error) {
	err = pgx.BeginFunc(ctx, tx, func(attempt pgx.Tx) error { return silenceTriggers(ctx, attempt) })
	if errors.Is(err, ErrSchema) {
		return false, nil
	}
	return err == nil, err
}

// needsSilence reports whether rows can come and go only with triggers silenced.
func (c *catalog) needsSilence() bool {
	return c.cyclic || c.find(func(t *table) bool { return t.reactsTo(onInsert | onDelete) }) != nil
}

func (c *catalog) linked() bool {
	return c.find(func(t *table) bool { return len(t.Links) > 0 }) != nil
}

// loose reports whether a foreign key between sharded tables can join two keys.
func (c *catalog) loose(l link) bool {
	child, parent := c.byOID[l.Child], c.byOID[l.Parent]
	return parent != nil && (!child.ExactKey || !parent.ExactKey || child.Ordered != parent.Ordered ||
		!slices.Contains(l.Pairs, columnPair{child.Key, parent.Key}))
}

// checkParents fails if a selected row of t refers to a row of another key, which a move would part from it.
func (c *catalog) checkParents(ctx context.Context, tx pgx.Tx, t *table, rows selection) error {
	for _, l := range t.parents() {
		if c.loose(l) {
			if err := c.checkLink(ctx, tx, l, rows.from(t), c.byOID[l.Parent].String(), rows.args); err != nil {
				return err
			}
		}
	}
	return nil
}

// looseChildren returns the foreign keys through which another key's row could now refer to one of t.
func (c *catalog) looseChildren(ctx context.Context, tx pgx.Tx, t *table) ([]link, error) {
	links := slices.DeleteFunc(t.children(), func(l link) bool { return !c.loose(l) })
	if len(links) == 0 {
		return nil, nil
	}
	filled, err := c.occupied(ctx, tx, math.MinInt32, math.MaxInt32)
	return slices.DeleteFunc(links, func(l link) bool { return !slices.Contains(filled, c.byOID[l.Child]) }), err
}

// checkChildren fails if a row of another key refers to a selected row of t: deleting that might cascade.
func (c *catalog) checkChildren(ctx context.Context, tx pgx.Tx, t *table, rows selection) error {
	links, err := c.looseChildren(ctx, tx, t)
	for i := 0; err == nil && i < len(links); i++ {
		err = c.checkLink(ctx, tx, links[i], c.byOID[links[i].Child].String(), rows.from(t), rows.args)
	}
	return err
}

func (c *catalog) checkLink(ctx context.Context, tx pgx.Tx, l link, children, parents string, args []any) error {
	child, parent := c.byOID[l.Child], c.byOID[l.Parent]
	// The aggregate keeps the planner from betting on an early match.
	var keys []string
	err := tx.QueryRow(ctx, fmt.Sprintf(`SELECT min(ARRAY[%[1]s, %[2]s]) FROM %[3]s c JOIN %[4]s p ON %[1]s <> %[2]s AND %[5]s AND %[6]s`,
		child.key("c."), parent.key("p."), children, parents, l.join(), child.within(l.Part, "c.")), args...).Scan(&keys)
	if err != nil || keys == nil {
		return err
	}
	return fmt.Errorf("%w: through %s, a row of %s with key %q refers to a row of %s with key %q", ErrSchema, l.Name, child, keys[0], parent, keys[1])
}

// join is the condition under which a row c refers to a row p.
func (l link) join() string {
	conditions := make([]string, len(l.Pairs))
	for i, pair := range l.Pairs {
		conditions[i] = `c.` + quote(pair.Child) + ` = p.` + quote(pair.Parent)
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
func (l link) signature(child *table) string {
	return fmt.Sprintf("%s %s %q", child, l.Referred, l.Pairs)
}

// dangling counts the selected rows of t that lack a parent. If the role may,
// it locks the parents that it finds, as the foreign key itself would.
func (l link) dangling(ctx context.Context, tx pgx.Tx, t *table, rows selection, lock bool) (count int64, err error) {
	columns := make([]string, len(l.Pairs))
	for i, pair := range l.Pairs {
		columns[i] = pair.Child
	}
	var locking string
	if lock {
		err = tx.QueryRow(ctx, `SELECT CASE WHEN has_table_privilege($1::oid, 'UPDATE') THEN 'FOR KEY SHARE' ELSE '' END`, l.Parent).Scan(&locking)
	}
	if err == nil {
		err = tx.QueryRow(ctx, fmt.Sprintf(`SELECT coalesce(sum(sharding_rows), 0)::bigint
			FROM (SELECT %[1]s, count(*) AS sharding_rows FROM %[2]s c WHERE num_nulls(%[1]s) = 0 AND %[3]s GROUP BY %[1]s) c
			WHERE NOT EXISTS (SELECT FROM %[4]s p WHERE %[5]s %[6]s)`,
			quoteAll(columns), rows.from(t), t.within(l.Part, ""), l.Referred, l.join(), locking), rows.args...).Scan(&count)
	}
	return count, err
}

// excuses say, for each foreign key of the tables in a copy, how many of the
// copied rows break it on the source, as a NOT VALID one lets them.
type excuses map[string]int64

// vouch checks the selected rows of t on the source, and adds their excuses.
func (c *catalog) vouch(ctx context.Context, tx pgx.Tx, t *table, rows selection, into excuses) (err error) {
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
// be checked only when the copy is whole, and is left to checkUnvouched.
func (c *catalog) checkSilenced(ctx context.Context, tx pgx.Tx, t *table, rows selection, excused excuses) error {
	for _, l := range t.parents() {
		count, vouched := excused[l.signature(t)]
		switch {
		case l.Valid && count > 0:
			return fmt.Errorf("%w: %d rows of %s break %s, which is NOT VALID on the source but valid here", ErrSchema, count, t, l.Name)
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

func (c *catalog) checkUnvouched(ctx context.Context, tx pgx.Tx, t *table, rows selection, excused excuses) error {
	for _, l := range t.parents() {
		if _, vouched := excused[l.signature(t)]; !vouched && l.Valid && c.byOID[l.Parent] != nil {
			if err := l.check(ctx, tx, t, rows, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l link) check(ctx context.Context, tx pgx.Tx, t *table, rows selection, excused int64) error {
	count, err := l.dangling(ctx, tx, t, rows, true)
	if err == nil && count > excused {
		return fmt.Errorf("%w: %d rows of %s would break %s, because the target lacks their rows of %s",
			ErrSchema, count-excused, t, l.Name, strings.TrimPrefix(l.Referred, "ONLY "))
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
	var keys []string
	err := tx.QueryRow(ctx, `SELECT min(ARRAY[a.key, b.key]) FROM `+side(rows.from(t))+` a JOIN `+side(t.String())+` b
		ON (a.tableoid, a.ctid) <> (b.tableoid, b.ctid)`+clash, rows.args...).Scan(&keys)
	if err != nil || keys == nil {
		return err
	}
	return fmt.Errorf("%w: a row of %s with key %q would break %s, because of the target's row with key %q", ErrSchema, t, keys[0], x.Name, keys[1])
}
