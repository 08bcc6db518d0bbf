package sqlsuite

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/shardsql"
	"github.com/sharding/sharding/shardsql/manifest"
)

// runScript gives a script to the server's own client.
func (d *database) runScript(script string) {
	d.Helper()
	_, client := d.dump(d.host, d, d)
	client.Stdin = strings.NewReader(script)
	output, err := client.CombinedOutput()
	require.NoError(d, err, "%s", output)
}

func (d *database) draft() shardsql.Draft {
	return must(d.suggest(d.Context(), d.url(), "users"))
}

// A tangle is a generated schema. In each table of tenants' rows, the row whose ID is n is tenant n's.
type tangle struct {
	ddl, rows, links []string
	kinds            map[string]shardsql.Kind
	keyless          []string // the tables that have only a parent, deepest last
}

func newTangle(random *rand.Rand, size int) *tangle {
	g := &tangle{kinds: map[string]shardsql.Kind{}}
	ids := numbers(1, 6)
	add := func(name string, kind shardsql.Kind, columns, values string) {
		g.kinds[name] = kind
		g.ddl = append(g.ddl, "CREATE TABLE "+name+" (id bigint PRIMARY KEY"+columns+")")
		g.rows = append(g.rows, "INSERT INTO "+name+" VALUES "+each(ids, "(#"+values+")"))
	}
	refers := func(column, parent string) string {
		return fmt.Sprintf(", %s bigint NOT NULL, FOREIGN KEY (%[1]s) REFERENCES %s (id)", column, parent)
	}
	add("users", shardsql.Sharded, "", "")
	add("kinds", shardsql.Reference, "", "")
	add("typed", shardsql.Sharded, refers("owner", "users")+refers("kind", "kinds"), ", #, 1")
	owned := []string{"typed"}
	for _, n := range random.Perm(size - len(g.kinds)) { // so that a child may sort before its parent
		name := fmt.Sprint("t", n)
		switch random.IntN(10) {
		case 0:
			add(name, shardsql.Global, "", "")
			continue
		case 1, 2:
			add(name, shardsql.Sharded, refers("owner", "users"), ", #")
		case 3:
			add(name, shardsql.Sharded, ", user_id bigint NOT NULL", ", #")
		default: // one of the latest, which makes long chains
			parent := owned[max(0, len(owned)-1-random.IntN(3))]
			add(name, shardsql.Sharded, refers("parent", parent), ", #")
			g.keyless = append(g.keyless, name)
			if random.IntN(4) == 0 { // a cycle, through the parent, the root or the table itself
				from := []string{parent, "users", name}[random.IntN(3)]
				g.links = append(g.links, fmt.Sprintf("ALTER TABLE %[1]s ADD COLUMN last_%[2]s bigint; ALTER TABLE %[1]s ADD FOREIGN KEY (last_%[2]s) REFERENCES %[2]s (id); "+
					"UPDATE %[1]s SET last_%[2]s = id", from, name))
			}
		}
		owned = append(owned, name)
	}
	return g
}

func TestSuggestUntanglesAGeneratedSchema(t *testing.T) {
	onBoth(t, func(h host) {
		g := newTangle(seeded.Rand(h), 150)
		require.NotEmpty(h, g.links)
		d := h.create(strings.Join(g.ddl, ";"), strings.Join(g.rows, ";"), strings.Join(g.links, ";"))
		before := d.list()
		draft := d.draft()
		require.Empty(h, draft.Undecided)
		assert.Equal(h, before, d.list(), "it changes nothing")

		tables, kinds := must(manifest.Parse([]byte(draft.Manifest))), map[string]shardsql.Kind{}
		d.runScript(draft.SQL)
		for _, table := range tables {
			if kinds[table.Name] = table.Kind; table.Kind == shardsql.Sharded {
				assert.Equal(h, "6", d.value(fmt.Sprintf("SELECT count(*) FROM %s WHERE %s = id", table.Name, table.Key)), table.Name)
			}
		}
		assert.Equal(h, g.kinds, kinds)
		assert.Empty(h, d.draft().SQL, "no key is missing now")

		c := d.found(tables...).adopt()
		for _, p := range must(c.mover.Verify(h.Context())) {
			assert.True(h, p.Warning, p) // PostgreSQL does not index foreign keys by itself
		}
		deepest, tenant := g.keyless[len(g.keyless)-1], shardsql.For(c.open(""), "3")
		must(tenant.Exec("INSERT INTO " + deepest + " (id, parent) VALUES (7, 3)"))
		assert.Equal(h, []string{"3", "7"}, must(send(h.Context(), tenant, "SELECT id FROM "+deepest+" ORDER BY id")))
	})
}

const blog = `CREATE TABLE users (id {serial} PRIMARY KEY);
	CREATE TABLE posts (id {serial} PRIMARY KEY, author bigint NOT NULL, FOREIGN KEY (author) REFERENCES users (id));
	CREATE TABLE images (id {serial} PRIMARY KEY, post bigint NOT NULL, FOREIGN KEY (post) REFERENCES posts (id) ON DELETE CASCADE);
	INSERT INTO users VALUES (1), (2); INSERT INTO posts VALUES (1, 1), (2, 2)`

func TestSuggestedSQLKeepsTheApplicationWorking(t *testing.T) {
	onAll(t, func(h host) {
		d := h.create(blog, `CREATE TABLE drafts (id {serial} PRIMARY KEY, post bigint, FOREIGN KEY (post) REFERENCES posts (id));
			INSERT INTO images (post) VALUES `+each(numbers(1, 2500), "(1 + # % 2)"))
		draft := d.draft()
		stop, stopped := make(chan struct{}), make(chan error)
		go func() {
			for {
				select {
				case <-stop:
					stopped <- nil
					return
				case <-time.After(5 * time.Millisecond):
				}
				if err := d.try(`INSERT INTO images (post) VALUES (2)`); err != nil {
					stopped <- err
					return
				}
			}
		}()
		d.runScript(draft.SQL)
		close(stop)
		require.NoError(h, <-stopped)
		d.runScript(draft.SQL)
		d.exec(`INSERT INTO images (post) SELECT id FROM posts`)
		assert.Equal(h, "0", d.value(`SELECT count(*) FROM images WHERE user_id IS NULL OR user_id <> post`))
		require.Error(h, d.try(`UPDATE images SET user_id = NULL`))

		c := d.found(must(manifest.Parse([]byte(draft.Manifest)))...).adopt().spread("a", "b")
		for i, r := range c.routes() {
			got, err := r.keyed(h.Context(), "2", `INSERT INTO images (post) VALUES (2)`, `INSERT INTO images (post) SELECT id FROM posts`,
				`INSERT INTO drafts (post) VALUES (NULL)`, `SELECT count(*), min(user_id) FROM drafts`)
			require.NoError(h, err, r.name)
			assert.Equal(h, []string{"1", "1", "1", fmt.Sprint(i+1, " 2")}, got, r.name)
			require.Error(h, second(r.keyed(h.Context(), "2", `INSERT INTO images (post) VALUES (1)`)), "the post is another user's")
		}
	})
}

func TestSuggestAsksWhereARowCouldBeOfTwoTenants(t *testing.T) {
	onBoth(t, func(h host) {
		draft := h.create(blog, `CREATE TABLE follows (fan bigint NOT NULL, idol bigint NOT NULL, FOREIGN KEY (fan) REFERENCES users (id), FOREIGN KEY (idol) REFERENCES users (id));
			CREATE TABLE comments (id bigint PRIMARY KEY, writer bigint NOT NULL, post bigint NOT NULL, FOREIGN KEY (writer) REFERENCES users (id), FOREIGN KEY (post) REFERENCES posts (id));
			CREATE TABLE votes (comment bigint NOT NULL, FOREIGN KEY (comment) REFERENCES comments (id));
			CREATE TABLE links (source bigint NOT NULL, target bigint NOT NULL, FOREIGN KEY (source) REFERENCES posts (id), FOREIGN KEY (target) REFERENCES posts (id));
			CREATE TABLE visits (post bigint, FOREIGN KEY (post) REFERENCES posts (id));
			INSERT INTO comments VALUES (1, 1, 2); INSERT INTO visits VALUES (NULL)`).draft()
		assert.ElementsMatch(h, []string{"follows", "comments", "votes", "links", "visits"}, draft.Undecided)
		_, err := manifest.Parse([]byte(draft.Manifest))
		require.ErrorContains(h, err, "line")
	})
}
