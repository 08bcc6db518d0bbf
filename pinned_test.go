package sharding_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

func TestADedicatedNodeSurvivesRebalancingAndSaving(t *testing.T) {
	keys := append(testKeys(200), "big")
	forEach(t, strategies, func(t *testing.T, s strategy) {
		base := must(s.build(numbered(5)))
		pinned := must(sharding.NewPinned(base).Dedicate("big", sharding.Node{ID: "n5"}))
		requireExactCover(t, must(sharding.Diff(base, pinned)), keys)

		plan := must(pinned.Rebalance(numbered(6)))
		requireExactCover(t, plan, keys)
		assert.Contains(t, plan.String(), `pin "big" stays on n5`)
		grown := reloaded(plan.To).(*sharding.Pinned)
		assert.Equal(t, "n5", grown.Locate("big"))
		assert.NotContains(t, ownersOf(grown, testKeys(2000)), "n5")
		assert.ElementsMatch(t, numbered(6), grown.Nodes())

		shrunk := without(numbered(6), "n5")
		requireRefusal(t, errorOf(grown.Rebalance(shrunk)), sharding.ErrPinned, `"big" is pinned to "n5"`)
		assert.Equal(t, "n1", must(must(grown.Pin("big", "n1")).Rebalance(shrunk)).To.Locate("big"))
	})
}

func TestANewDedicatedNodeMovesOnlyItsKey(t *testing.T) {
	base := must(sharding.NewSlots(numbered(3)))
	pinned := must(sharding.NewPinned(base).Dedicate("big", sharding.Node{ID: "solo"}))
	moves := slices.Collect(must(sharding.Diff(base, pinned)).Moves())
	require.Len(t, moves, 1)
	key, _ := moves[0].Pin()
	assert.Equal(t, "big", key)
	assert.True(t, moves[0].Contains("{big}:orders"))
	assert.Equal(t, "solo", pinned.Locate("{big}:orders"), "a pin holds its hash tag")

	released := must(pinned.Unpin("big"))
	requireSameOwners(t, base, released, append(testKeys(100), "big"))
	assert.Contains(t, ownersOf(must(released.Rebalance(released.Nodes())).To, testKeys(100)), "solo")
	assert.Equal(t, map[string]string{"big": "solo"}, maps.Collect(pinned.Pins()), "the original is unchanged")
}

func TestPinnedKeysStayWhenTheirRangeMoves(t *testing.T) {
	pinned := sharding.NewPinned(must(sharding.NewRing(numbered(3))))
	for _, key := range testKeys(50) {
		pinned = must(pinned.Pin(key, "n2"))
	}
	requireExactCover(t, must(pinned.Rebalance(numbered(6))), testKeys(100))
}

func TestPinnedReplicasStayDistinctAndSpread(t *testing.T) {
	forEach(t, replicatingStrategies, func(t *testing.T, s strategy) {
		base := s.replicator(zoned(2, 2, 2), 4).(sharding.Rebalancer)
		for _, key := range testKeys(100) {
			pinned := must(sharding.NewPinned(base).Pin(key, "n3"))
			four := pinned.AppendReplicas(nil, key, 4)
			require.Equal(t, "n3", four[0])
			require.Equal(t, []int{1, 1, 2}, copiesPerZone(pinned, key, 4))
			for n := range 4 {
				require.Equal(t, four[:n], pinned.AppendReplicas([]string{}, key, n))
			}
		}
	})
}

func TestBadPinsAreRefused(t *testing.T) {
	pinned := must(sharding.NewPinned(must(sharding.NewRing(numbered(1)))).Pin("k", "n1"))
	requireRefusal(t, errorOf(pinned.Pin("k", "n9")), sharding.ErrUnknownNode, "n9")
	requireRefusal(t, errorOf(pinned.Unpin("other")), sharding.ErrPinned, "other")
	requireRefusal(t, errorOf(pinned.Dedicate("k", sharding.Node{ID: "n1"})), sharding.ErrNoNodes, "n1")
	requireRefusal(t, errorOf(pinned.Dedicate("k", sharding.Node{})), sharding.ErrInvalidNode, "empty ID")
	requireRefusal(t, errorOf(pinned.WithBase(must(sharding.NewRing(sharding.Nodes("x"))))), sharding.ErrPinned, "n1")
	requireRefusal(t, errorOf(pinned.WithBase(must(sharding.NewSlots(numbered(1))))), sharding.ErrIncompatible, "hash tags")
	assert.Equal(t, "n1", must(pinned.WithBase(must(sharding.NewJump(numbered(9))))).Locate("k"))
}

func TestManyKeysArePinnedAtOnce(t *testing.T) {
	first := must(sharding.NewPinned(must(sharding.NewSlots(numbered(3)))).PinAll(map[string]string{"kept": "n1", "moved": "n1"}))
	want := map[string]string{"moved": "n3"}
	for _, key := range testKeys(20000) {
		want[key] = "n2"
	}
	all := must(first.PinAll(want))
	want["kept"] = "n1"
	assert.True(t, maps.Equal(want, maps.Collect(all.Pins())))
	assert.Equal(t, "n1", first.Locate("moved"), "the original is unchanged")

	assert.Equal(t, "n2", must(first.PinAll(map[string]string{"{t}a": "n2", "{t}b": "n2"})).Locate("t"))
	requireRefusal(t, errorOf(first.PinAll(map[string]string{"{t}a": "n1", "{t}b": "n2"})), sharding.ErrPinned, `"t" is pinned to both`)
	requireRefusal(t, errorOf(first.PinAll(map[string]string{"a": "n1", "b": "n9"})), sharding.ErrUnknownNode, `"n9" (the pin of "b")`)
}

func TestDedicatingAMemberByIDKeepsItsAddress(t *testing.T) {
	member, moved := sharding.Node{ID: "b", Addr: "db2:5432", Zone: "west"}, sharding.Node{ID: "b", Addr: "db3:5432"}
	pinned := must(sharding.NewPinned(must(sharding.NewRing([]sharding.Node{{ID: "a"}, member}))).Dedicate("big", sharding.Node{ID: "b"}))
	assert.Contains(t, pinned.Nodes(), member)
	assert.Contains(t, must(pinned.Dedicate("big", moved)).Nodes(), moved)
}

func TestPinsAreGivenByHandAndFound(t *testing.T) {
	base, solo := must(sharding.NewSlots(numbered(3))), sharding.Nodes("solo")
	pinned := must(sharding.NewPinnedFrom(base, solo, map[string]string{"{big}:x": "solo", "small": "n2"}))
	assert.Equal(t, must(must(sharding.NewPinned(base).Dedicate("big", solo[0])).Pin("small", "n2")).Fingerprint(), pinned.Fingerprint())
	pin, ok := pinned.PinOf("{big}:orders")
	assert.True(t, ok)
	assert.Equal(t, "big", pin)
	assert.Zero(t, testing.AllocsPerRun(10, func() { _, ok = pinned.PinOf("big:orders") }))
	assert.False(t, ok)

	requireRefusal(t, errorOf(sharding.NewPinnedFrom(base, nil, map[string]string{"big": "solo"})), sharding.ErrUnknownNode, "solo")
	requireRefusal(t, errorOf(sharding.NewPinnedFrom(base, numbered(1), nil)), sharding.ErrDuplicateNode, "n1")
	requireRefusal(t, errorOf(sharding.NewPinnedFrom(pinned, nil, nil)), sharding.ErrIncompatible, "cannot be a base")
}
