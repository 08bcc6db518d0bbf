package ownership

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
)

// A skew is a group under a steady load, whose handoffs take no time.
type skew struct {
	members, slots int
	exponent       float64 // of the keys' Zipf distribution
}

// loads trims the hottest slots until none alone is more than a member's share.
func (s skew) loads(random *rand.Rand) []float64 {
	loads := make([]float64, s.slots)
	for rank := range 20 * s.slots {
		loads[random.IntN(s.slots)] += math.Pow(float64(rank+1), -s.exponent)
	}
	for slices.Max(loads) > sum(loads)/float64(s.members) {
		loads[slices.Index(loads, slices.Max(loads))] *= 0.9
	}
	return loads
}

// balance returns the busiest member over the mean, by weight and then by loads
// measured to within 10%, and how many slots moved once that had settled.
func (s skew) balance(t testing.TB, random *rand.Rand) (before, after float64, lateMoves int) {
	const settling, samples = 20, 40
	loads, live := s.loads(random), reportSet{}
	for i := range s.members {
		live[strconv.Itoa(i)] = &report{profile: profile{Node: sharding.Node{ID: strconv.Itoa(i)}, State: Active}}
	}
	current, p := &table{slots: make([]assignment, s.slots)}, planner{ttl: time.Second}
	for sample := range samples {
		next, err := p.plan(current, live, time.Duration(sample)*time.Second, time.Time{})
		require.NoError(t, err)
		if next != nil {
			current = next
		}
		memberLoads, measured := make([]float64, s.members), map[int]float64{}
		for slot, l := range current.slots {
			if l.next.exists() && sample >= settling {
				lateMoves++
			}
			current.slots[slot] = assignment{owner: l.last()}
			memberLoads[l.last().member] += loads[slot]
			measured[slot] = loads[slot] * (0.9 + 0.2*random.Float64())
		}
		live["0"].Loads = measured
		if after = slices.Max(memberLoads) * float64(s.members) / sum(loads); sample == 0 {
			before = after
		}
	}
	return before, after, lateMoves
}

var skews = []skew{{3, 32, 1.1}, {5, 64, 1}, {5, 256, 1.2}, {10, 256, 1}, {25, 256, 0.8}, {100, 1024, 1}}

func TestLoadIsEvenedWhereNoOneSlotPreventsIt(t *testing.T) {
	random := seeded.Rand(t)
	for _, s := range skews {
		for range 5 {
			_, after, _ := s.balance(t, random)
			assert.LessOrEqual(t, after, 1.10, "%+v", s)
		}
	}
}

func TestTwoHeavySlotsArePartedThoughNoSingleMoveHelps(t *testing.T) {
	current, loads := &table{members: make([]tableMember, 4)}, []float64{65, 65}
	for i := range current.members {
		current.members[i].State = Active
	}
	current.slots = []assignment{{owner: claim{0, 1}}, {owner: claim{0, 1}}}
	for i := range 270 {
		current.slots, loads = append(current.slots, assignment{owner: claim{1 + i%3, 1}}), append(loads, 1)
	}
	p := newPlacement(current, loads)
	require.NoError(t, p.even())
	assert.Equal(t, []float64{100, 100, 100, 100}, p.memberLoads())
}

func BenchmarkBalanceUnderSkew(b *testing.B) {
	for _, s := range skews {
		b.Run(fmt.Sprintf("members=%d/slots=%d/zipf=%v", s.members, s.slots, s.exponent), func(b *testing.B) {
			random := rand.New(rand.NewPCG(1, 0))
			var worstBefore, worstAfter, moves float64
			for b.Loop() {
				before, after, late := s.balance(b, random)
				worstBefore, worstAfter, moves = max(worstBefore, before), max(worstAfter, after), moves+float64(late)
			}
			b.ReportMetric(worstBefore, "worst-by-weight")
			b.ReportMetric(worstAfter, "worst-by-load")
			b.ReportMetric(moves/float64(b.N), "late-moves/op")
		})
	}
}
