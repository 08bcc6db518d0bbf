package analysis_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/analysis"
	"github.com/sharding/sharding/compat"
	"github.com/sharding/sharding/internal/harness/seeded"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func numbered(n int) []sharding.Node {
	nodes := make([]sharding.Node, n)
	for i := range nodes {
		nodes[i].ID = fmt.Sprint("n", i+1)
	}
	return nodes
}

func keysOf(count int, key func(i int) string, traffic func(i int) float64) map[string]float64 {
	keys := map[string]float64{}
	for i := range count {
		keys[key(i)] = traffic(i)
	}
	return keys
}

func user(i int) string  { return fmt.Sprint("user:", i) }
func even(int) float64   { return 1 }
func zipf(i int) float64 { return math.Ceil(1e6 / math.Pow(float64(i+1), 1.1)) }

func resultOf(keys map[string]float64, layout sharding.Partitioner) analysis.Result {
	return must(analysis.Run(analysis.Workload{Keys: maps.All(keys)}, analysis.Candidate{Layout: layout})).Results[0]
}

// requireBalance places the keys one by one.
func requireBalance(t *testing.T, keys map[string]float64, layout sharding.Partitioner, got analysis.Balance) {
	t.Helper()
	loads := map[string]float64{}
	var total, weight, peak float64
	for key, traffic := range keys {
		loads[layout.Locate(key)] += traffic
		total += traffic
	}
	for _, node := range layout.Nodes() {
		require.InDelta(t, loads[node.ID], got.Nodes[node.ID], 1e-6, node.ID)
		weight, peak = weight+max(node.Weight, 1), max(peak, loads[node.ID]/max(node.Weight, 1))
	}
	require.InDelta(t, peak*weight/total, got.PeakToMean, 1e-9)
}

func TestAWorkloadSmallEnoughForPaper(t *testing.T) {
	before := must(sharding.NewKeyRange(sharding.Nodes("a", "b"), []string{"m"}))
	after := must(sharding.NewKeyRange(sharding.Nodes("a", "c"), []string{"d"}))
	keys := map[string]float64{"ant": 60, "bee": 10, "eel": 10, "yak": 20}
	report := must(analysis.Run(analysis.Workload{Keys: maps.All(keys)}, analysis.Candidate{Layout: before, Next: after}))
	assert.Equal(t, []analysis.Key{{"ant", 60}, {"yak", 20}, {"bee", 10}, {"eel", 10}}, report.Hottest)
	r := report.Results[0]
	assert.Equal(t, analysis.Balance{Nodes: map[string]float64{"a": 3, "b": 1}, PeakToMean: 1.5}, r.Before.Keys)
	assert.Equal(t, analysis.Balance{Nodes: map[string]float64{"a": 80, "b": 20}, PeakToMean: 1.6}, r.Before.Traffic)
	assert.Equal(t, map[string]float64{"a": 70, "c": 30}, r.After.Traffic.Nodes)
	assert.Equal(t, []float64{0.5, 0.3, 1.2}, []float64{r.KeysMoved, r.TrafficMoved, r.Floor})
	assert.Empty(t, r.Salting.Keys, "salted keys would stay in their range")
}

func TestAdviceGivesTheBalanceThatItPromises(t *testing.T) {
	keys, weighted := keysOf(20000, user, zipf), numbered(7)
	weighted[0].Weight, weighted[3].Weight = 3, 2
	for name, layout := range map[string]sharding.Rebalancer{
		"Slots":      must(sharding.NewSlots(numbered(10))),
		"Jump":       must(sharding.NewJump(numbered(50))),
		"Rendezvous": must(sharding.NewRendezvous(weighted)),
		"Pinned":     must(sharding.NewPinned(must(sharding.NewRing(numbered(10)))).Dedicate(user(2), sharding.Node{ID: "solo"})),
	} {
		t.Run(name, func(t *testing.T) {
			r := resultOf(keys, layout)
			requireBalance(t, keys, layout, r.Before.Traffic)
			assert.Less(t, r.Salting.Traffic.PeakToMean, min(1.25, r.Before.Traffic.PeakToMean))
			assert.LessOrEqual(t, r.Floor, r.Pinning.Traffic.PeakToMean)

			salted, salts := maps.Clone(keys), sharding.NewSalts()
			for _, s := range r.Salting.Keys {
				salts = must(salts.Split(s.Key, s.Ways, layout))
				delete(salted, s.Key)
				for _, stored := range salts.AppendReadKeys(nil, s.Key)[1:] {
					salted[stored] = keys[s.Key] / float64(s.Ways)
				}
			}
			requireBalance(t, salted, layout, r.Salting.Traffic)

			pinned := sharding.NewPinned(layout)
			for _, p := range r.Pinning.Keys {
				assert.NotEqual(t, "solo", p.Node)
				pinned = must(pinned.Pin(p.Key, p.Node))
			}
			requireBalance(t, keys, pinned, r.Pinning.Traffic)
		})
	}
}

func TestWarmKeysThatShareANodeArePinnedApart(t *testing.T) {
	keys, layout := keysOf(10000, user, even), must(sharding.NewSlots(numbered(4)))
	for i, warm := 0, 0; warm < 4; i++ {
		if layout.Locate(user(i)) == "n1" {
			keys[user(i)], warm = 1000, warm+1
		}
	}
	r := resultOf(keys, layout)
	assert.Len(t, r.Pinning.Keys, 3)
	assert.InDelta(t, 1, r.Pinning.Traffic.PeakToMean, 0.03)

	keys["{tagged}:1"] = 1
	assert.Empty(t, resultOf(keys, layout).Pinning.Keys, "a pin might take other keys along")
}

func TestEvenTrafficNeedsNoAdvice(t *testing.T) {
	for _, count := range []int{0, 300, 20000} {
		r := resultOf(keysOf(count, user, even), must(sharding.NewRing(numbered(100))))
		assert.Empty(t, r.Salting.Keys)
		assert.Empty(t, r.Pinning.Keys)
		assert.Equal(t, r.Before.Traffic, r.Salting.Traffic)
	}
}

func TestNoPlacementBeatsTheFloor(t *testing.T) {
	r := seeded.Rand(t)
	for range 100 {
		nodes := numbered(3)
		nodes[0].Weight, nodes[1].Weight, nodes[2].Weight = float64(1+r.IntN(2)), 1, 1
		keys := keysOf(1+r.IntN(6), user, func(int) float64 { return float64(1 + r.IntN(20)) })
		traffic, best := slices.Collect(maps.Values(keys)), math.Inf(1)
		for choice := range int(math.Pow(3, float64(len(traffic)))) {
			var loads [3]float64
			for _, amount := range traffic {
				loads[choice%3], choice = loads[choice%3]+amount, choice/3
			}
			best = min(best, max(loads[0]/nodes[0].Weight, loads[1], loads[2])*(nodes[0].Weight+2)/(loads[0]+loads[1]+loads[2]))
		}
		require.LessOrEqual(t, resultOf(keys, must(sharding.NewRendezvous(nodes))).Floor, best+1e-9, keys)
	}
	assert.InDelta(t, 1.5, resultOf(keysOf(4, user, even), must(sharding.NewJump(numbered(3)))).Floor, 1e-9)
}

func TestTheHottestAreKeptWhereverTheyCome(t *testing.T) {
	rising := func(yield func(string, float64) bool) {
		for i := range 30000 {
			if !yield(user(i), float64(i)) {
				return
			}
		}
	}
	hottest := must(analysis.Run(analysis.Workload{Keys: rising})).Hottest
	require.Len(t, hottest, 4096)
	assert.Equal(t, []analysis.Key{{user(29999), 29999}, {user(25904), 25904}}, []analysis.Key{hottest[0], hottest[4095]})
}

func TestATagThatCollapsesKeysIsNamed(t *testing.T) {
	keys := keysOf(5000, func(i int) string { return fmt.Sprintf(`search:{"lang":"en"}:%d`, i) }, even)
	maps.Copy(keys, keysOf(500, func(i int) string { return fmt.Sprintf("{user:%d}:%d", i/5, i) }, even))
	for _, layout := range []sharding.Partitioner{must(sharding.NewSlots(numbered(10))), must(compat.NewGoRedisRing(numbered(10)))} {
		assert.Equal(t, []analysis.Tag{{`"lang":"en"`, 5000}}, resultOf(keys, layout).Tags)
	}
	for _, layout := range []sharding.Partitioner{
		must(sharding.NewSlots(numbered(10), sharding.WithHash(sharding.XXHash))), must(sharding.NewKeyRange(numbered(10), []string{"t"})),
	} {
		assert.Empty(t, resultOf(keys, layout).Tags)
	}
}

func TestRisingKeysAreKnownByTheirForm(t *testing.T) {
	r, start := seeded.Rand(t), time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	at := func(i int) time.Time { return start.Add(time.Duration(i) * time.Minute) }
	for _, c := range []struct {
		want string
		key  func(i int) string
	}{
		{"serial numbers", user},
		{"serial numbers", func(i int) string { return fmt.Sprintf("v2/order%08d", 7*i) }},
		{"dates", func(i int) string { return "log:" + at(i).Format(time.RFC3339) }},
		{"dates", func(i int) string { return at(i).Format("20060102150405") }},
		{"Unix times or IDs that begin with one", func(i int) string { return fmt.Sprint("e", at(i).UnixMilli(), "-x") }},
		{"version 7 UUIDs", func(i int) string {
			return fmt.Sprintf("%08x-%04x-7abc-8def-%012x", at(i).UnixMilli()>>16, at(i).UnixMilli()&0xffff, r.Uint64()>>16)
		}},
		{"ObjectIDs", func(i int) string { return fmt.Sprintf("%08x%016x", at(i).Unix(), r.Uint64()) }},
		{"", func(int) string { return fmt.Sprintf("%08x-%04x-4abc-8def", r.Uint32(), r.Uint32()>>16) }},
		{"", func(int) string { return fmt.Sprintf("user:%016x", r.Uint64()) }},
		{"", func(i int) string { return fmt.Sprintf("%c:%s", 'a'+i%26, at(i).Format(time.RFC3339)) }},
	} {
		assert.Equal(t, c.want, must(analysis.Run(analysis.Workload{Keys: maps.All(keysOf(3000, c.key, even))})).Rising, c.key(0))
	}
}

func TestTheRestOfAReportFollowsTheRingsShares(t *testing.T) {
	ring := must(sharding.NewRing(numbered(3), sharding.WithVirtualNodes(2)))
	w := analysis.FromReport(sharding.HotReport{Rate: 1000, Keys: []sharding.HotKey{{Key: "hot", Rate: 400}}})
	report := must(analysis.Run(w, analysis.Candidate{Layout: ring}))
	assert.InDelta(t, 1000, report.Traffic, 1e-9)
	owner := ring.Locate("hot")
	assert.InDelta(t, 400+600*ring.Shares()[owner], report.Results[0].Before.Traffic.Nodes[owner], 1e-9)
}

type stray struct{ sharding.Partitioner }

func (stray) Locate(string) string { return "elsewhere" }

func TestBadArgumentsAreNamed(t *testing.T) {
	layout, one := must(sharding.NewJump(numbered(2))), analysis.Workload{Keys: maps.All(map[string]float64{"k": 1})}
	for mention, c := range map[string]struct {
		w analysis.Workload
		c analysis.Candidate
	}{
		"Rest is -1":          {analysis.Workload{Rest: -1}, analysis.Candidate{Layout: layout}},
		`"k" has traffic NaN`: {analysis.Workload{Keys: maps.All(map[string]float64{"k": math.NaN()})}, analysis.Candidate{Layout: layout}},
		"nil or a zero":       {one, analysis.Candidate{}},
		"candidate 0":         {one, analysis.Candidate{Layout: layout, Next: (*sharding.Ring)(nil)}},
		`on "elsewhere"`:      {one, analysis.Candidate{Layout: stray{layout}}},
	} {
		_, err := analysis.Run(c.w, c.c)
		assert.ErrorIs(t, err, analysis.ErrInvalid)
		assert.ErrorContains(t, err, mention)
	}
}
