package sqlschema_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/internal/sqlschema"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql"
)

func TestOrderOfAShop(t *testing.T) {
	parents := map[string][]string{"lines": {"orders", "elsewhere"}, "orders": {"users"}, "users": {"teams"}, "teams": {"users"}, "posts": {"posts"}}
	ordered, cyclic := sqlschema.Order([]string{"lines", "orders", "posts", "teams", "users"}, func(name string) []string { return parents[name] })
	assert.Equal(t, []string{"users", "teams", "orders", "lines", "posts"}, ordered)
	assert.Equal(t, map[string]bool{"users": true, "teams": true, "posts": true}, cyclic)
}

func TestOrderAgreesWithReachability(t *testing.T) {
	const n = 8
	random := seeded.Rand(t)
	for range 500 {
		var parents [n][]int
		var reaches [n][n]bool
		for range random.IntN(2 * n) {
			child, parent := random.IntN(n), random.IntN(n)
			parents[child], reaches[child][parent] = append(parents[child], parent), true
		}
		for i := range n * n * n {
			via, from, to := i/n/n, i/n%n, i%n
			reaches[from][to] = reaches[from][to] || reaches[from][via] && reaches[via][to]
		}
		tables := random.Perm(n)
		ordered, cyclic := sqlschema.Order(tables, func(i int) []int { return parents[i] })
		require.ElementsMatch(t, tables, ordered)
		for i, table := range ordered {
			require.Equal(t, reaches[table][table], cyclic[table], parents)
			for _, later := range ordered[i+1:] {
				require.False(t, reaches[table][later] && !reaches[later][table], parents)
			}
		}
	}
}

var errSchema = errors.New("unsuitable")

// table's first column is its key. A column is "name", "name!" if it is unique,
// or "name>parent" if it refers to the parent's id.
func table(kind shardsql.Kind, name string, columns ...string) sqlschema.Table {
	t := sqlschema.Table{Name: name, Quoted: strconv.Quote(name), Kind: kind}
	for _, column := range columns {
		column, parent, refers := strings.Cut(column, ">")
		column, unique := strings.CutSuffix(column, "!")
		t.Columns = append(t.Columns, sqlschema.Column{Name: column, Type: "int", Distinct: column == "uuid"})
		if unique {
			t.Unique = append(t.Unique, sqlschema.Index{Name: column + "_key", Columns: []string{column}})
		}
		if refers {
			t.ForeignKeys = append(t.ForeignKeys, sqlschema.ForeignKey{
				Name: column + "_fkey", ParentName: strconv.Quote(parent), Columns: []string{column}, ParentColumns: []string{"id"},
			})
		}
	}
	if kind == sqlschema.Sharded {
		t.Key = t.Columns[0].Name
	}
	return t
}

func database(tables ...sqlschema.Table) sqlschema.Database {
	return sqlschema.Database{Tables: tables, Quote: strconv.Quote, Err: errSchema}
}

func summary(t *testing.T, problems []migrate.Problem) (lines []string) {
	for _, p := range problems {
		assert.Equal(t, errSchema, p.Err)
		assert.NotEmpty(t, p.Cure)
		lines = append(lines, fmt.Sprintf("%s %t: %s", p.Kind, p.Warning, p.Detail))
	}
	return lines
}

func TestProblems(t *testing.T) {
	renamed := table(sqlschema.Sharded, "renamed", "user")
	renamed.Key = "owner"
	users := table(sqlschema.Sharded, "users", "id!", "uuid!", "email!", "token!", "plan>plans", "host>hosts")
	users.Unique = append(users.Unique, sqlschema.Index{Name: "lower_name"}, sqlschema.Index{Name: "hashed"})
	users.Distinct = []string{"token", "hashed"}
	profiles := table(sqlschema.Sharded, "profiles", "owner", "user!>users", "uuid!>plans")
	profiles.Columns[0].Nullable = true
	problems := database(
		users, profiles, renamed,
		table(sqlschema.Reference, "plans", "id!", "host>hosts"),
		table(sqlschema.Local, "hosts", "id!"),
		table(sqlschema.Undeclared, "notes", "user>users"),
	).Problems()
	assert.Equal(t, []string{
		`unmovable false: table "users" refers to "hosts", which is local, so a new node would lack the rows that it needs`,
		`collision false: index email_key of table "users" is unique only within a node, so two nodes could each take one value`,
		`collision false: index lower_name of table "users" is unique only within a node, so two nodes could each take one value`,
		`schema true: the key column "owner" of table "profiles" allows null, but a row with no key will be refused`,
		`collision false: index uuid_key of table "profiles" is unique only within a node, so two nodes could each take one value`,
		`schema false: table "renamed" no longer has its key column "owner"`,
		`unmovable false: table "plans" refers to "hosts", which is local, so a new node would lack the rows that it needs`,
		`schema false: table "notes" is not sharded, and refers to "users", which is`,
		`undeclared false: table "notes" is not declared, so a new node would lack its rows`,
	}, summary(t, problems))
	assert.Equal(t, `shard it by "user"`, problems[7].Cure)
}

func TestAGlobalChildMayDropItsForeignKey(t *testing.T) {
	problems := database(table(sqlschema.Sharded, "users", "id!"), table(sqlschema.Global, "sessions", "user>users")).Problems()
	require.Len(t, problems, 1)
	assert.Regexp(t, `^to keep it global, drop its foreign key .*; otherwise shard it by "user"$`, problems[0].Cure)
}

func TestAChildWithNoKeyIsGivenOne(t *testing.T) {
	problems := database(table(sqlschema.Sharded, "orders", "org", "id"), table(sqlschema.Local, "lines", "order>orders")).Problems()
	require.Len(t, problems, 1)
	assert.Equal(t, `ALTER TABLE "lines" ADD COLUMN "org" int;
UPDATE "lines" SET "org" = (SELECT "orders"."org" FROM "orders" WHERE "orders"."id" = "lines"."order") WHERE "org" IS NULL;`, problems[0].SQL)
}

func TestCompare(t *testing.T) {
	users := table(sqlschema.Sharded, "users", "id", "a", "b")
	reordered := users
	reordered.Columns = slices.Clone(users.Columns)
	slices.Reverse(reordered.Columns)
	source := database(users, table(sqlschema.Local, "log", "line"))
	assert.Empty(t, source.Compare(database(reordered), "b"))
	assert.Equal(t, source.Definitions(), database(reordered).Definitions())

	reordered.Columns[0].Type = "bigint"
	assert.NotEqual(t, source.Definitions(), database(reordered).Definitions())
	reordered.Columns[1].Generated = true
	assert.Equal(t, []string{
		`schema false: beyond what both do, the source shards nothing but the target "log" by "line"`,
		`schema false: table "users" has columns "a", "b", "id" on the source but "b", "id" on the target`,
		`schema false: column "b" of table "users" is int on the source but bigint on the target`,
	}, summary(t, source.Compare(database(reordered, table(sqlschema.Sharded, "log", "line")), "b")))
}

func TestHoldersFollowKeysAndNames(t *testing.T) {
	table := func(name string, columns []string, keys ...sqlschema.ForeignKey) sqlschema.Table {
		t := sqlschema.Table{Name: name, Quoted: name, ForeignKeys: keys}
		for _, column := range columns {
			t.Columns = append(t.Columns, sqlschema.Column{Name: column})
		}
		return t
	}
	refers := func(column, parent, parentColumn string) sqlschema.ForeignKey {
		return sqlschema.ForeignKey{Columns: []string{column}, ParentName: parent, ParentColumns: []string{parentColumn}}
	}
	d := sqlschema.Database{Tables: []sqlschema.Table{
		table("far", []string{"id", "x"}, refers("x", "near", "y")),
		table("near", []string{"y", "entry_id"}, refers("y", "entries", "id"), refers("entry_id", "far", "id")),
		table("entries", []string{"id", "last_entry_id", "EntryID", "sentry_id"}),
	}}
	var got []string
	for _, p := range d.Holders([]sqlschema.Place{{Table: "entries", Column: "id"}}) {
		got = append(got, p.Table+"."+p.Column)
	}
	assert.Equal(t, []string{"far.x", "near.y", "entries.id", "entries.last_entry_id", "entries.EntryID"}, got)
}

func TestADigestIsFrozenAndGoesByValues(t *testing.T) {
	at, text := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC), "x"
	assert.Equal(t, "470d035b838d06cf0859cb14540ff8ea5ae8e000c9b079d30b5d0acd1269e195", sqlschema.Digest([]string{"a", "b"}, 1, "x"))
	assert.Equal(t, sqlschema.Digest([]string{"a"}, "x", at), sqlschema.Digest([]string{"a\n"}, &text, at.In(time.FixedZone("", 3600))))
	assert.NotEqual(t, sqlschema.Digest(nil, nil), sqlschema.Digest(nil, "null"))
}

func TestMeetingsSaysWhenItReadOnlySomeRows(t *testing.T) {
	d := sqlschema.Database{Tables: []sqlschema.Table{{Quoted: "t", Key: "k", Unique: []sqlschema.Index{{Columns: []string{"id"}}, {Columns: []string{"k", "n"}}}}}}
	arriving, reads := make([]migrate.Departure, 50), 0
	read := func(from migrate.Departure, _ sqlschema.Table, _ sqlschema.Index, limit int, yield func(identity, shown string)) error {
		reads++
		for n := range limit {
			yield(fmt.Sprint(from.Node, " ", n), "")
		}
		return nil
	}
	problems, err := d.Collisions(arriving, read)
	assert.NoError(t, err)
	assert.Empty(t, problems, "they are all one node's")

	for i := range arriving {
		arriving[i].Node = fmt.Sprint(i)
	}
	problems, err = d.Collisions(arriving, read)
	assert.NoError(t, err)
	assert.Equal(t, len(arriving), reads)
	if assert.Len(t, problems, 1) {
		assert.True(t, problems[0].Warning)
		assert.Contains(t, problems[0].Detail, "only 1000 rows")
	}
}
