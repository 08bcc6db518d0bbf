package cache

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
)

func randomPlan(r *rand.Rand) *plan {
	p := &plan{Era: 1 + r.Int64N(8)/7, From: phase(r.IntN(4)), Nodes: map[string]nodeState{}}
	for range 1 + r.IntN(3) {
		p.add(strconv.Itoa(r.IntN(2)), []sharding.Node{{ID: "a", Addr: strconv.Itoa(r.IntN(2))}}, r.Int64N(3))
		last := &p.Lists[len(p.Lists)-1]
		last.Phase, last.Heirs = phase(r.IntN(4)), [2]uint64{r.Uint64N(3), r.Uint64N(3)}
	}
	p.Nodes["a"] = nodeState{Phase: phase(r.IntN(6)), Run: strconv.Itoa(r.IntN(2)), Hold: r.Int64N(3)}
	return p.sealed()
}

// Were it not so, instances would overwrite each other's records for ever.
func TestPlansConverge(t *testing.T) {
	r := seeded.Rand(t)
	for range 1000 {
		a, b, c := randomPlan(r), randomPlan(r), randomPlan(r)
		both := merge(a, b)
		require.Equal(t, string(both.text), string(merge(b, a).text))
		require.Equal(t, string(both.text), string(merge(both, a).text))
		all := merge(merge(both, c), merge(a, merge(b, c)))
		for _, p := range []*plan{a, b, c} {
			require.Equal(t, string(all.text), string(merge(all, p).text))
		}
		require.Equal(t, both.digest, unpack(pack(both)).digest)
	}
}
