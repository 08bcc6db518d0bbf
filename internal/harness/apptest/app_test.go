package apptest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pmezard/go-difflib/difflib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/apptest/after"
	"github.com/sharding/sharding/migrate"
	"github.com/sharding/sharding/shardsql/manifest"
)

type reader interface {
	SignUp(ctx context.Context, email string) error
	LogIn(ctx context.Context, email string) (string, error)
	UserOf(token string) (string, error)
	Subscribe(user, url string) error
	Poll(ctx context.Context, fetch func(string) string) error
	Unseen(user string) (int, error)
	SeeAll(user string) error
	Leave(user string) error
	CleanUp(ctx context.Context) (int64, error)
	Close() error
}

// testReader is the application's own test, which knows nothing of shards. Two users stay.
func testReader(t *testing.T, app reader) {
	ctx, run := t.Context(), rand.Text()
	users := map[string]string{}
	for _, name := range []string{"ada", "bob", "cy", "di", "ed"} {
		email := name + "@" + run
		require.NoError(t, app.SignUp(ctx, email))
		require.Error(t, app.SignUp(ctx, email), "the address is taken")
		users[name] = must(app.UserOf(must(app.LogIn(ctx, email))))
		require.NoError(t, app.Subscribe(users[name], run))
	}
	require.NoError(t, app.Subscribe(users["ada"], run))
	require.EqualError(t, app.Subscribe(users["ada"], run), "too many feeds")

	polled := 0
	require.NoError(t, app.Poll(ctx, func(url string) string {
		if url == run {
			polled++
		}
		return "News"
	}))
	assert.Equal(t, 6, polled)
	assert.Equal(t, 2, must(app.Unseen(users["ada"])))
	for _, name := range []string{"ada", "bob", "cy"} {
		require.NoError(t, app.SeeAll(users[name]))
	}
	assert.EqualValues(t, 4, must(app.CleanUp(ctx)))
	assert.Equal(t, 1, must(app.Unseen(users["di"])))

	for _, name := range []string{"ada", "bob", "cy", "di"} {
		require.NoError(t, app.Leave(users[name]))
	}
	_, err := app.LogIn(ctx, "ada@"+run)
	require.ErrorIs(t, err, sql.ErrNoRows)
	require.NoError(t, app.SignUp(ctx, "ada@"+run), "the address is free again")
}

func TestTheReaderPassesItsTestAtEveryStep(t *testing.T) {
	onEachEngine(t, func(c *cluster) {
		ctx, first := c.Context(), c.dsn(c.node("a"))
		old := must(c.before(ctx, first))
		testReader(c.T, old)
		require.NoError(c, old.SignUp(ctx, "early"))

		draft := must(c.suggest(ctx, first))
		require.ElementsMatch(c, after.Tables, must(manifest.Parse([]byte(draft.Manifest))))
		c.script(c.node("a"), draft.SQL)
		c.init(after.Tables)
		testReader(c.T, old)
		require.NoError(c, old.Close())

		app := must(c.after(ctx, c.catalog))
		defer func() { assert.NoError(c, app.Close()) }()
		testReader(c.T, app)
		c.adopt()
		testReader(c.T, app)
		c.spread("a", "b", "c")
		testReader(c.T, app)

		// The mover waits for each round, so that every one runs with a move under way.
		started := false
		draining := c.newMover(migrate.Config{SlotsPerMove: 3, Events: func(e migrate.Event) {
			if e.Step != migrate.StepCatchingUp {
				return
			}
			testReader(c.T, app)
			if !started {
				started = true
				assert.NoError(c, must(c.after(ctx, c.catalog)).Close(), "an instance starts during a move")
			}
		}}, c.topo)
		require.NoError(c, c.run(ctx, draining, c.dsn, c.plan("b", "c")))
		require.True(c, started)
		testReader(c.T, app)
		require.Error(c, app.SignUp(ctx, "early"))
		c.requireSound()
	})
}

func TestTheConversionIsSmallAndInTheGuide(t *testing.T) {
	lines := func(path string) []string {
		text, _ := os.ReadFile(path) // a new file has no lines before
		_, code, _ := strings.Cut(string(text), "\nimport")
		return strings.Split(code, "\n")
	}
	guide := string(must(os.ReadFile("../../../docs/converting.md")))
	for _, opener := range []string{"postgres.go", "mysql.go"} {
		changed := 0
		for _, file := range []string{"store.go", "tables.go", opener} {
			converted := lines("after/" + file)
			for _, op := range difflib.NewMatcher(lines("before/"+file), converted).GetOpCodes() {
				if op.Tag == 'e' {
					continue
				}
				added := slices.DeleteFunc(slices.Clone(converted[op.J1:op.J2]), func(line string) bool { return line == "" })
				changed += max(op.I2-op.I1, len(added))
				for _, line := range added {
					if opener == "postgres.go" && strings.Contains(line, ".") && strings.Contains(line, "(") {
						assert.Contains(t, guide, "+"+line+"\n")
					}
				}
			}
		}
		assert.LessOrEqual(t, changed, 40, opener)
		t.Log(opener, changed)
	}
}
