package balance_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
)

func readers(r *balance.ReadWriteSplit, key string) []string {
	return slices.Sorted(maps.Keys(tally(500, func() string { return must(r.Reader(key)) })))
}

func TestReadsPreferNearFollowersThenFarOnesThenTheLeader(t *testing.T) {
	layout := fixed{{ID: "leader", Zone: "here"}, {ID: "far1"}, {ID: "near1", Zone: "here"}, {ID: "far2"}, {ID: "near2", Zone: "here"}, {ID: "no copy", Zone: "here"}}
	health := new(balance.Health)
	anywhere := must(balance.NewReadWriteSplit(layout, balance.ReadWriteSplitConfig{Replicas: 5}))
	assert.Equal(t, []string{"far1", "far2", "near1", "near2"}, readers(anywhere, "k"))

	r := must(balance.NewReadWriteSplit(layout, balance.ReadWriteSplitConfig{Zone: "here", Replicas: 5, Health: health}))
	for _, want := range [][]string{{"near1", "near2"}, {"near2"}, {"far1", "far2"}, {"far2"}, {"leader"}} {
		assert.Equal(t, want, readers(r, "k"))
		assert.Equal(t, "leader", must(r.Leader("k")))
		health.MarkDown(want[0])
	}
	_, err := r.Reader("k")
	require.ErrorIs(t, err, balance.ErrUnavailable)

	health.MarkUp("far1")
	assert.Equal(t, []string{"far1"}, readers(r, "k"))
	_, err = r.Leader("k")
	require.ErrorIs(t, err, balance.ErrUnavailable, "a follower takes no writes")
}

func TestReadsAssumeNoCopiesOnARing(t *testing.T) {
	ring := must(sharding.NewRing(numbered(5)))
	for _, layout := range []sharding.Replicator{ring, sharding.NewPinned(ring)} {
		assert.Equal(t, []string{ring.Locate("k")}, readers(must(balance.NewReadWriteSplit(layout, balance.ReadWriteSplitConfig{})), "k"))
	}
}

func TestAHotPartitionsExtraFollowersServeReads(t *testing.T) {
	owners := []string{"n0", "n1", "n2", "n3"}
	slots := must(sharding.NewSlots(numbered(6), sharding.WithReplicas(2)))
	slots = must(slots.Assign(sharding.SlotRange{First: slots.Slot("hot"), Last: slots.Slot("hot"), Owners: owners}))
	ranges := must(sharding.NewKeyRange(numbered(6), []string{"d"}, sharding.WithReplicas(2)))
	ranges = must(ranges.Assign(ranges.Index("hot"), owners...))

	for _, layout := range []sharding.Replicator{slots, ranges, sharding.NewPinned(slots)} {
		r := must(balance.NewReadWriteSplit(layout, balance.ReadWriteSplitConfig{}))
		assert.Equal(t, owners[1:], readers(r, "hot"))
		assert.Equal(t, layout.AppendReplicas(nil, "cold", 2)[1:], readers(r, "cold"))
	}
}
