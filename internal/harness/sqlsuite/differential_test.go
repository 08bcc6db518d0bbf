package sqlsuite

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/schemagen"
	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/migrate"
)

var schemas = flag.Int("schemas", 2, "how many schemas to generate for each server")

func TestACallGivesTheSameAnswerWhereverKeysLive(t *testing.T) {
	onAll(t, func(h host) {
		seed := seeded.Seed(h)
		for n := range uint64(*schemas) {
			h.run(fmt.Sprint(n), func(h host) {
				w := h.triplets(rand.New(rand.NewPCG(seed, n)))
				c := w.many
				c.byKey = n%2 == 1
				for _, change := range []func(){
					func() { c.spread("a", "b", "c") },
					func() {
						c.become(must(sharding.NewPinned(must(c.layout().(*sharding.Slots).Multiply(2))).Pin("2", "c")))
					},
					func() { c.become(c.slots("b")) },
				} {
					c.during(change, func(s step) { w.compare(string(s), 8) })
					w.compare("at rest", 100)
				}
				problems := must(c.mover.Verify(h.Context()))
				assert.Empty(h, describe(slices.DeleteFunc(problems, func(p migrate.Problem) bool { return p.Warning }))) // some schemas lack indexes
				assert.Greater(h, w.succeeded, w.calls/3, "most calls failed")
			})
		}
	})
}

// triplets are given the same calls: a plain database, a cluster of one node, and one whose layout changes.
type triplets struct {
	*schemagen.Schema
	host
	random           *rand.Rand
	plain            *database
	one, many        *cluster
	calls, succeeded int
}

const generatedKeys = 6

func (h host) triplets(random *rand.Rand) *triplets {
	w := &triplets{Schema: schemagen.New(random, h.isPostgres()), host: h, random: random}
	ddl := strings.Join(w.DDL, ";\n")
	h.Log(ddl)
	w.plain = h.create(ddl)
	w.one, w.many = h.create(ddl).found(w.Declared()...).adopt(), h.create(ddl).found(w.Declared()...).adopt()
	for i := range 120 {
		key := 1 + i%generatedKeys
		w.careful("filling", key, w.Insert(key))
	}
	return w
}

func (w *triplets) compare(when string, calls int) {
	for i := 0; i < calls && !w.Failed(); i++ {
		order := w.random.Perm(generatedKeys)
		key, other := order[0]+1, order[1]+1
		switch w.random.IntN(5) {
		case 0:
			w.careful(when, key, w.Insert(key))
		case 1:
			w.careful(when, key, w.Write(key)...)
		default:
			w.careless(when, key, w.Careless(key, other))
		}
	}
	for _, name := range w.Tables() {
		want, err := send(w.Context(), w.plain.db, w.Dump(name))
		if !assert.NoError(w, err) || w.Failed() {
			return
		}
		for _, c := range []*cluster{w.one, w.many} {
			r := w.route(c)
			got, err := c.read(r, w.Dump(name))
			assert.NoError(w, err, "%s, %s", when, r.name)
			assert.ElementsMatch(w, want, got, "%s, %s: table %s on %d nodes", when, r.name, name, len(c.layout().Nodes()))
		}
	}
}

func (w *triplets) route(c *cluster) route { return c.routes()[w.random.IntN(len(c.routes()))] }

func (w *triplets) careful(when string, key int, statements ...string) {
	w.expect(w.inPlain(statements...), when, key, statements...)
}

func (w *triplets) careless(when string, key int, s schemagen.Statement) {
	want := w.inPlain(s.Careful)
	switch {
	case s.Refusal != nil && want == "":
		want = "0"
	case s.Refusal != nil:
		want = w.outcome(s.Refusal)
	}
	w.expect(want, when, key, s.SQL)
}

func (w *triplets) inPlain(statements ...string) string {
	w.calls++
	lines, err := transact(w.Context(), w.plain.db, statements...)
	if err != nil {
		return w.outcome(err)
	}
	w.succeeded++
	return strings.Join(lines, ", ")
}

func (w *triplets) expect(want, when string, key int, statements ...string) {
	for _, c := range []*cluster{w.one, w.many} {
		r := w.route(c)
		got, err := c.call(r, strconv.Itoa(key), statements...)
		if err != nil {
			got = w.outcome(err)
		}
		assert.Equal(w, want, got, "%s, %s, key %d on %d nodes: %s: %v", when, r.name, key, len(c.layout().Nodes()), statements, err)
	}
}
