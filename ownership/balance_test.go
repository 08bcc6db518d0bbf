//go:build go1.25

package ownership_test

import (
	"cmp"
	"flag"
	"math"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
	"github.com/sharding/sharding/ownership"
)

func TestSlotsFollowWeightsWithTheFewestMoves(t *testing.T) {
	inFleet(t, 60, func(t *testing.T, f *fleet) {
		all := f.joinAll(2)
		f.moves()
		all = append(all, f.join("big", func(c *config) { c.Self.Weight = 3 }))
		time.Sleep(20 * ttl)
		assert.Equal(t, []int{12, 12, 36}, shares(all...))
		assert.Equal(t, 36, f.moves())
		require.NoError(t, all[0].Leave(t.Context()))
		time.Sleep(20 * ttl)
		assert.Equal(t, []int{0, 15, 45}, shares(all...))
		assert.Equal(t, 12, f.moves())
	})
}

func release(name string) func(*config) { return func(c *config) { c.Release = name } }

func TestADeployMovesEachSlotOnce(t *testing.T) {
	inFleet(t, 100, func(t *testing.T, f *fleet) {
		old := f.joinAll(5, release("v1"))
		f.moves()
		var fresh []*instance
		for i, in := range old {
			fresh = append(fresh, f.join("new"+strconv.Itoa(i), release("v2")))
			f.settle()
			require.NoError(t, in.Leave(t.Context()))
		}
		f.settle()
		assert.Equal(t, []int{20, 20, 20, 20, 20}, shares(fresh...))
		assert.Equal(t, 100, f.moves())
	})
}

func TestACanaryGetsItsShareAndARollbackPassesItOver(t *testing.T) {
	inFleet(t, 60, func(t *testing.T, f *fleet) {
		old := f.joinAll(2, release("v1"))
		first, second := f.join("c1", release("v2")), f.join("c2", release("v2"))
		time.Sleep(14 * ttl)
		assert.Equal(t, []int{15, 15, 15, 15}, shares(old[0], old[1], first, second))
		require.NoError(t, first.Leave(t.Context()))
		f.settle()
		assert.Len(t, second.Grants(), 15)
	})
}

func TestOneNewInstanceIsNotGivenEverything(t *testing.T) {
	inFleet(t, 120, func(t *testing.T, f *fleet) {
		old := f.joinAll(12, release("v1"))
		fresh := f.join("new", release("v2"))
		var leaving sync.WaitGroup
		for _, in := range old[:7] {
			leaving.Go(func() { assert.NoError(t, in.Leave(t.Context())) })
		}
		leaving.Wait()
		f.settle()
		assert.Len(t, fresh.Grants(), 40)
	})
}

// busiest returns the highest load among the instances over their mean.
func busiest(loads []float64, instances []*instance) float64 {
	var peak, sum float64
	for _, in := range instances {
		borne := 0.0
		for _, g := range in.Grants() {
			borne += loads[g.Slot]
		}
		peak, sum = max(peak, borne), sum+borne
	}
	return peak * float64(len(instances)) / sum
}

func TestSkewedLoadIsEvenedAndThenStaysPut(t *testing.T) {
	inFleet(t, 64, func(t *testing.T, f *fleet) {
		random, loads := seeded.Rand(t), make([]float64, f.slots)
		all := f.joinAll(6, func(c *config) {
			c.Load = func(g ownership.Grant, _ state) float64 {
				f.mu.Lock()
				defer f.mu.Unlock()
				return loads[g.Slot] * (0.9 + 0.2*random.Float64())
			}
		})
		for _, hot := range all[:2] {
			f.mu.Lock()
			for slot := range loads {
				loads[slot] = random.Float64()
			}
			for _, g := range hot.Grants()[:3] {
				loads[g.Slot] = 4
			}
			f.mu.Unlock()
			require.Greater(t, busiest(loads, all), 1.3)
			time.Sleep(24 * ttl)
			assert.LessOrEqual(t, busiest(loads, all), 1.10)
			f.moves()
			time.Sleep(20 * ttl)
			assert.Zero(t, f.moves())
		}
	})
}

func TestASlotTooHotForAnyoneLeavesTheRestEvenAndNoNewcomerIdle(t *testing.T) {
	inFleet(t, 61, func(t *testing.T, f *fleet) {
		loads := slices.Repeat([]float64{1}, f.slots)
		loads[7] = 1000
		measured := func(c *config) { c.Load = func(g ownership.Grant, _ state) float64 { return loads[g.Slot] } }
		all := f.joinAll(4, measured)
		time.Sleep(10 * ttl)
		assert.ElementsMatch(t, []int{1, 20, 20, 20}, shares(all...))
		all = append(all, f.join("new", measured))
		f.settle()
		assert.ElementsMatch(t, []int{1, 15, 15, 15, 15}, shares(all...))
	})
}

func TestALoadThatIsNoNumberIsReportedAndIgnored(t *testing.T) {
	inFleet(t, 4, func(t *testing.T, f *fleet) {
		all := f.joinAll(2, func(c *config) { c.Load = func(ownership.Grant, state) float64 { return math.NaN() } })
		time.Sleep(5 * ttl)
		assert.Equal(t, []int{2, 2}, shares(all...))
		assert.ErrorIs(t, all[0].saw(ownership.EventFailed)[0].Err, ownership.ErrInvalid)
	})
}

var trafficMembers = flag.Int("members", 60, "the size of the larger group whose traffic is counted")

// TestTrafficGrowsNoFasterThanTheGroup counts the store's calls, and the bytes of
// names and data, at rest and while one member crashes and is replaced.
func TestTrafficGrowsNoFasterThanTheGroup(t *testing.T) {
	type traffic struct{ calls, bytes, peak, change float64 }
	measure := func(members int, notices bool) (each traffic) {
		inFleet(t, 10*members, func(t *testing.T, f *fleet) {
			f.ttl, f.notices = 10*time.Second, notices
			all := make([]*instance, members)
			for i := range all {
				all[i] = f.join("instance-"+strconv.Itoa(i), func(c *config) { c.Self.Addr = "10.100.100.100:8080" })
			}
			count := func() (calls, bytes, peak float64) {
				for _, in := range all {
					own := float64(in.link.bytes.Swap(0)) / f.ttl.Seconds()
					calls, bytes, peak = calls+float64(in.link.calls.Swap(0))/f.ttl.Seconds(), bytes+own, max(peak, own)
				}
				return calls / float64(members), bytes / float64(members), peak
			}
			f.settle()
			count()
			f.settle()
			each.calls, each.bytes, each.peak = count()

			all[members/2].link.cut.Store(true)
			f.settle()
			f.settle()
			all[members/2] = f.join("replacement")
			f.settle()
			slices.SortFunc(all, func(a, b *instance) int { return cmp.Compare(a.link.bytes.Load(), b.link.bytes.Load()) })
			each.change = float64(all[members/2].link.bytes.Load())
			assert.Equal(t, slices.Repeat([]int{10}, members), shares(all...))
		})
		t.Logf("%d members, notices %v: each makes %.1f calls/s of %.0f B/s (the busiest %.0f B/s), and the median %.0f B over a replacement",
			members, notices, each.calls, each.bytes, each.peak, each.change)
		return each
	}
	for _, notices := range []bool{false, true} {
		const few = 20
		small, large, growth := measure(few, notices), measure(*trafficMembers, notices), float64(*trafficMembers)/few
		assert.LessOrEqual(t, large.calls, small.calls)
		assert.Less(t, large.bytes, 1.1*small.bytes)
		assert.Less(t, large.peak, 1.1*growth*small.peak)
		assert.Less(t, large.change, 2*growth*small.change, "the table is read once or twice in each step")
	}
}
