package topology_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/keyspace"
	"github.com/sharding/sharding/topology"
	"github.com/sharding/sharding/topology/topologytest"
)

func fencedStore(t *testing.T) topology.Store {
	store, doc := topology.NewMemory(), topologytest.Document(t, 1)
	doc.Fencing = (*topology.Fencing)(keyspace.Seal(keyspace.Fencing{Epochs: map[string]uint64{"a": 1, "b": 1}}))
	doc.Moves = []topology.Move{{Epoch: 1, Slots: []int{0}, From: "a", To: "b", Phase: topology.Copying}}
	require.NoError(t, store.CompareAndSwap(t.Context(), doc))
	return store
}

func TestUpdateRefusesToStrandSlots(t *testing.T) {
	for name, edit := range map[string]func(*topology.Document, *sharding.Slots){
		"a rebalance": func(d *topology.Document, s *sharding.Slots) {
			d.Layout = must(s.Rebalance(sharding.Nodes("a", "b", "c"))).To
		},
		"a pin": func(d *topology.Document, s *sharding.Slots) {
			d.Layout = must(sharding.NewPinned(s).Pin("k", s.Locate("k")))
		},
		"more slots":   func(d *topology.Document, s *sharding.Slots) { d.Layout = must(s.Multiply(2)) },
		"more copies":  func(d *topology.Document, s *sharding.Slots) { d.Layout = must(s.Replicate(2)).To },
		"a ring":       func(d *topology.Document, s *sharding.Slots) { d.Layout = must(sharding.NewRing(s.Nodes())) },
		"no layout":    func(d *topology.Document, _ *sharding.Slots) { d.Layout = nil },
		"a lost move":  func(d *topology.Document, _ *sharding.Slots) { d.Moves = nil },
		"a commit":     func(d *topology.Document, _ *sharding.Slots) { d.Moves[0].Phase = topology.Committed },
		"a lost epoch": func(d *topology.Document, _ *sharding.Slots) { d.Fencing = &topology.Fencing{} },
		"another hash": func(d *topology.Document, s *sharding.Slots) {
			d.Layout = must(sharding.NewSlots(s.Nodes(), sharding.WithSlotCount(s.Len()), sharding.WithHashTags()))
		},
	} {
		store := fencedStore(t)
		_, err := topology.Update(t.Context(), store, func(doc topology.Document) (topology.Document, error) {
			edit(&doc, doc.Layout.(*sharding.Slots))
			return doc, nil
		})
		assert.ErrorIs(t, err, topology.ErrInvalid, name)
		assert.EqualValues(t, 1, must(store.Load(t.Context())).Version, name)
	}
}

func TestUpdateAllowsSaltsAddressesAndIdleNodes(t *testing.T) {
	store := fencedStore(t)
	doc, err := topology.Update(t.Context(), store, func(doc topology.Document) (topology.Document, error) {
		layout := must(doc.Layout.(*sharding.Slots).WithNodes(sharding.Nodes("a", "b", "idle")))
		// An edit written for format 1 may build its result afresh.
		return topology.Document{Layout: layout, Moves: doc.Moves, Salts: must(doc.Salts.Split("hot", 2, layout))}.Readdress("b", "db2:5432")
	})
	require.NoError(t, err)
	assert.NotNil(t, doc.Fencing)
	assert.Equal(t, []sharding.Node{{ID: "a"}, {ID: "b", Addr: "db2:5432"}, {ID: "idle"}}, doc.Layout.Nodes())
	_, err = doc.Readdress("z", "db3:5432")
	assert.ErrorIs(t, err, sharding.ErrUnknownNode)
}

// Never regenerate the fixture.
func TestFormat2Loads(t *testing.T) {
	text := strings.ReplaceAll(string(must(os.ReadFile("testdata/format2.json"))), "\r\n", "\n")
	doc, err := topology.Unmarshal([]byte(text))
	require.NoError(t, err)
	table := must(doc.Table())
	assert.Equal(t, "xxhash/4#9", table.Scheme())
	fencing := keyspace.Open((*keyspace.Sealed)(doc.Fencing))
	assert.Equal(t, []int{0, 1, 2, 3, 6, 7, 8, 9, 5}, fencing.Numbering().Slots)
	assert.Equal(t, "big", table.Owner(table.Slot("megacorp")))
	assert.Empty(t, table.Owner(4))
	assert.Equal(t, map[string]uint64{"a": 5, "b": 1, "big": 5}, fencing.Epochs)
	assert.Equal(t, "xxhash/4#3", fencing.Cut.Before.Scheme())
	assert.JSONEq(t, text, string(must(json.Marshal(doc))))

	for _, c := range []struct{ old, new, cause string }{
		{`"0-3,6-9,5"`, `"0-3,6-9"`, "the numbering is for 8"},
		{`"0-3,6-9,5"`, `"0-3,6-9,3"`, "slot 3 is numbered twice"},
		{`"len": 10`, `"len": 2000000000`, "outside 1 to"},
		{`"epoch": 9`, `"epoch": 8`, "the cut's epoch"},
	} {
		require.Contains(t, text, c.old)
		_, err := topology.Unmarshal([]byte(strings.Replace(text, c.old, c.new, 1)))
		assert.ErrorIs(t, err, topology.ErrInvalid)
		assert.ErrorContains(t, err, c.cause)
	}
}

func TestFollowerCallsBackOnEachChange(t *testing.T) {
	store := topology.NewMemory()
	topologytest.Swap(t, store, 1)
	versions := make(chan uint64, 2)
	follower, err := topology.NewFollower(t.Context(), store, topology.FollowerConfig[string]{
		Open:     func(node sharding.Node) (string, error) { return node.ID, nil },
		OnChange: func(doc topology.Document) { versions <- doc.Version },
	})
	require.NoError(t, err)
	defer follower.Close()
	topologytest.Swap(t, store, 2)
	assert.Equal(t, []uint64{1, 2}, []uint64{<-versions, <-versions})
}
