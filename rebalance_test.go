package sharding_test

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
)

func describeMoves(plan *sharding.Plan) string { return fmt.Sprint(slices.Collect(plan.Moves())) }

func movesOf(key string, moves []sharding.Move) []sharding.Move {
	var covering []sharding.Move
	for _, m := range moves {
		if m.Contains(key) {
			covering = append(covering, m)
		}
	}
	return covering
}

// requireExactCover checks a plan of one copy.
func requireExactCover(t *testing.T, plan *sharding.Plan, keys []string) {
	t.Helper()
	moves := slices.Collect(plan.Moves())
	for _, key := range keys {
		from, to, covering := plan.From.Locate(key), plan.To.Locate(key), movesOf(key, moves)
		if from == to {
			require.Empty(t, covering, key)
			continue
		}
		require.Len(t, covering, 1, key)
		require.Equal(t, []string{from, to, "transfer"}, []string{covering[0].From, covering[0].To, covering[0].Kind.String()})
	}
}

func TestMovesCoverExactlyTheKeysThatChangeOwner(t *testing.T) {
	keys := testKeys(20000)
	forEach(t, strategies, func(t *testing.T, s strategy) {
		r := seeded.Rand(t)
		layout := must(s.build(randomNodes(r, s.weighted)))
		for trial := range 12 {
			nodes := randomNodes(r, s.weighted)
			if trial%3 > 0 {
				nodes = numbered(1 + r.IntN(12))
			}
			plan := must(layout.Rebalance(nodes))
			require.IsType(t, layout, plan.To)
			require.ElementsMatch(t, nodes, plan.To.Nodes())
			requireExactCover(t, plan, keys[:150])
			require.InDelta(t, sharding.Compare(plan.From, plan.To, slices.Values(keys)).Fraction(), plan.Fraction(), 0.02)
			layout = plan.To
		}
		unchanged := must(layout.Rebalance(layout.Nodes()))
		assert.Empty(t, slices.Collect(unchanged.Moves()))
		assert.Zero(t, unchanged.Fraction())
	})
}

func TestTheCostOfGrowing(t *testing.T) {
	fraction := func(layout sharding.Rebalancer, n int) float64 { return must(layout.Rebalance(numbered(n))).Fraction() }
	assert.Equal(t, 0.75, fraction(must(sharding.NewHashMod(numbered(3))), 4))
	assert.Equal(t, 0.25, fraction(must(sharding.NewJump(numbered(3))), 4))
	assert.InDelta(t, 0.25, fraction(must(sharding.NewRendezvous(numbered(3))), 4), 1e-12)
	assert.InDelta(t, 0.25, fraction(must(sharding.NewRing(numbered(3))), 4), 0.03)
	assert.Equal(t, 0.25, fraction(must(sharding.NewSlots(numbered(3), sharding.WithSlotCount(1000))), 4))
	assert.Equal(t, 5460.0/16384, fraction(must(sharding.NewSlots(numbered(4))), 6))

	doubling := must(must(sharding.NewHashMod(numbered(2))).Rebalance(numbered(4)))
	assert.Equal(t, 0.5, doubling.Fraction())
	assert.Equal(t, "[transfer keys: n1 -> n3 transfer keys: n2 -> n4]", describeMoves(doubling))
}

func TestAJoiningNodeTakesFromAllAndOnlyItTakes(t *testing.T) {
	forEach(t, strategies[1:], func(t *testing.T, s strategy) {
		givers := map[string]bool{}
		for m := range must(must(s.build(numbered(7))).Rebalance(numbered(8))).Moves() {
			require.Equal(t, "n8", m.To)
			givers[m.From] = true
		}
		assert.Len(t, givers, 7)
	})
}

func TestMovesSayWhatTheyCover(t *testing.T) {
	ring := must(must(sharding.NewRing(numbered(3))).Rebalance(numbered(4)))
	var tokens float64
	for m := range ring.Moves() {
		first, last, ok := m.Tokens()
		require.True(t, ok)
		tokens += float64(last-first) + 1
	}
	assert.Equal(t, ring.To.(*sharding.Ring).Shares()["n4"], tokens/(1<<32))

	from := must(sharding.NewKeyRange(numbered(2), []string{"d", "p"}))
	to := must(sharding.NewKeyRange(numbered(2), []string{"f", "k"}))
	plan := must(sharding.Diff(from, to))
	assert.Equal(t, `[transfer keys ["d", "f"): n2 -> n1 transfer keys ["k", "p"): n2 -> n1]`, describeMoves(plan))
	start, end, ok := slices.Collect(plan.Moves())[0].Keys()
	assert.Equal(t, []string{"d", "f", "true"}, []string{start, end, fmt.Sprint(ok)})
	_, _, ok = slices.Collect(plan.Moves())[0].Slots()
	assert.False(t, ok)
}

// applyMoves returns the owners of a key after its moves, the leader first.
func applyMoves(t *testing.T, owners []string, moves []sharding.Move) []string {
	leader := owners[0]
	for _, m := range moves {
		if m.Kind == sharding.Promote {
			leader = m.To
			continue
		}
		if m.Kind != sharding.Add {
			require.Contains(t, owners, m.From)
			owners = slices.DeleteFunc(owners, func(id string) bool { return id == m.From })
		}
		if m.Kind != sharding.Drop {
			owners = append(owners, m.To)
		}
		if m.Kind == sharding.Transfer && m.From == leader {
			leader = m.To
		}
	}
	return append([]string{leader}, owners...)
}

func TestMovesOfReplicatedTablesLeadToTheNewOwners(t *testing.T) {
	r := seeded.Rand(t)
	for range 30 {
		from := must(sharding.NewSlots(randomNodes(r, true), sharding.WithSlotCount(50), sharding.WithReplicas(1+r.IntN(3))))
		to := must(must(from.Rebalance(randomNodes(r, true))).To.(*sharding.Slots).Replicate(1 + r.IntN(3))).To.(*sharding.Slots)
		plan := must(sharding.Diff(from, to))
		moves, copied := slices.Collect(plan.Moves()), 0
		for _, key := range testKeys(100) {
			got, want := applyMoves(t, from.AppendReplicas(nil, key, 3), movesOf(key, moves)), to.AppendReplicas(nil, key, 3)
			require.Equal(t, want[0], got[0])
			require.ElementsMatch(t, want, got[1:])
		}
		for _, m := range moves {
			if first, last, _ := m.Slots(); m.Kind == sharding.Transfer || m.Kind == sharding.Add {
				copied += last - first + 1
			}
		}
		require.Equal(t, float64(copied)/float64(50*to.Replicas()), plan.Fraction())
	}
}

func TestSizesWeighAPlan(t *testing.T) {
	from := must(sharding.NewKeyRange(numbered(2), []string{"m"}))
	plan := must(sharding.Diff(from, must(from.Assign(1, "n1"))))
	assert.Equal(t, 0.5, plan.Fraction())
	assert.Equal(t, 0.1, must(plan.WithSizes([]float64{90, 10})).Fraction())
	assert.Zero(t, must(plan.WithSizes([]float64{0, 0})).Fraction())

	requireRefusal(t, errorOf(plan.WithSizes([]float64{1})), sharding.ErrInvalidLoad, "1 sizes for 2")
	requireRefusal(t, errorOf(plan.WithSizes([]float64{1, math.NaN()})), sharding.ErrInvalidLoad, "NaN")
	requireRefusal(t, errorOf(plan.WithSizes([]float64{1e308, 1e308})), sharding.ErrInvalidLoad, "1e+308")
	assert.Equal(t, 0.5, must(must(plan.WithSizes([]float64{90, 10})).WithSizes(nil)).Fraction())
	ring := must(sharding.NewRing(numbered(2)))
	requireRefusal(t, errorOf(must(sharding.Diff(ring, ring)).WithSizes(nil)), sharding.ErrInvalidLoad, "Ring")
}

func TestAPlanWrittenAsALiteralHidesNoMoves(t *testing.T) {
	want := must(must(sharding.NewSlots(numbered(3))).Rebalance(numbered(4)))
	literal := &sharding.Plan{From: want.From, To: want.To}
	assert.Equal(t, describeMoves(want), describeMoves(literal))
	assert.Equal(t, 0.25, literal.Fraction())
	assert.Equal(t, want.String(), literal.String())

	assert.Empty(t, slices.Collect(new(sharding.Plan).Moves()))
	literal.To = must(sharding.NewRing(numbered(4)))
	assert.Panics(t, func() { literal.Fraction() })
}

func TestDiffRefusesUnrelatedLayouts(t *testing.T) {
	for _, a := range strategies {
		for _, b := range strategies {
			if a.name != b.name {
				assert.ErrorIs(t, errorOf(sharding.Diff(must(a.build(numbered(3))), must(b.build(numbered(3))))), sharding.ErrIncompatible)
			}
		}
	}
	forEach(t, hashingStrategies, func(t *testing.T, s strategy) {
		plain := must(s.build(numbered(3), sharding.WithHash(sharding.Murmur3)))
		requireRefusal(t, errorOf(sharding.Diff(plain, must(s.build(numbered(3))))), sharding.ErrIncompatible, "murmur3")
		tagged := must(s.build(numbered(3), sharding.WithHash(sharding.Murmur3), sharding.WithHashTags()))
		requireRefusal(t, errorOf(sharding.Diff(plain, tagged)), sharding.ErrIncompatible, "murmur3+tags")
		requireRefusal(t, errorOf(sharding.Diff(plain, nil)), sharding.ErrIncompatible, "nil")
	})
}

func TestCompareTakesLayoutsOfAnyKind(t *testing.T) {
	before := must(sharding.NewKeyRange(sharding.Nodes("a", "b", "idle"), []string{"m"}))
	after := must(sharding.NewRing([]sharding.Node{{ID: "a", Weight: 2}}))
	assert.Equal(t, sharding.Comparison{
		Keys: 4, Moved: 1,
		Before: sharding.Balance{Keys: map[string]int{"a": 3, "b": 1, "idle": 0}, PeakToMean: 2.25},
		After:  sharding.Balance{Keys: map[string]int{"a": 4}, PeakToMean: 1},
	}, sharding.Compare(before, after, slices.Values([]string{"c", "d", "e", "x"})))
	assert.Zero(t, sharding.Compare(before, after, slices.Values([]string{})).Fraction())
}

func TestAPlanChangesTheSlotCount(t *testing.T) {
	keys := testKeys(200)
	for _, counts := range [][2]int{{7, 10}, {10, 7}, {6, 15}, {4, 12}, {12, 4}} {
		from := must(sharding.NewSlots(numbered(3), sharding.WithSlotCount(counts[0])))
		to := must(sharding.NewSlots(numbered(4), sharding.WithSlotCount(counts[1])))
		requireExactCover(t, must(sharding.Diff(from, to)), keys)
		requireExactCover(t, must(sharding.Diff(from, must(sharding.NewPinned(to).Pin(keys[0], "n4")))), keys)
	}

	// Of the IDs modulo 6, only 0 and 1 stay: 0 1 0 1 0 1 becomes 0 1 2 0 1 2.
	byID := func(n int) *sharding.Slots {
		return must(must(sharding.NewHashMod(numbered(n), sharding.WithHash(sharding.Decimal))).ToSlots(n))
	}
	plan := must(sharding.Diff(byID(2), byID(3)))
	assert.Equal(t, "[transfer slots 2: n1 -> n3 transfer slots 3: n2 -> n1 transfer slots 4: n1 -> n2 transfer slots 5: n2 -> n3]", describeMoves(plan))
	assert.InDelta(t, 4.0/6, plan.Fraction(), 1e-9)
	assert.Regexp(t, `n1 +90.00% +33.33% +3.33% +60.00%`, must(plan.WithSizes([]float64{9, 1})).String())
	assert.InDelta(t, 0.999, must(sharding.Diff(byID(101), byID(1000))).Fraction(), 1e-9)
	requireRefusal(t, errorOf(sharding.Diff(byID(1024), byID(1025))), sharding.ErrIncompatible, "1024 and 1025 slots")
}

func TestAPlanQuotesIDsThatWouldBreakItsRows(t *testing.T) {
	for _, id := range []string{"a\r", "a\tb", "a\nb", "\x1b[2J", "\u202ea", `"a"`} {
		from := must(sharding.NewSlots(sharding.Nodes("café 1")))
		plan := must(sharding.Diff(from, must(sharding.NewPinned(must(sharding.NewSlots(sharding.Nodes(id)))).Pin("k", id))))
		assert.Len(t, strings.Split(plan.String(), "\n"), 5)
		assert.Equal(t, 2, strings.Count(plan.String(), strconv.Quote(id)))
		assert.Equal(t, 2, strings.Count(describeMoves(plan), "café 1 -> "+strconv.Quote(id)))
	}
}
