package sharding_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

type fakeClient struct {
	sharding.Node
	closes int
}

var errRefused = errors.New("connection refused")

type fakeDialer struct{ opened []*fakeClient }

func (d *fakeDialer) router(layout sharding.Partitioner) (*sharding.Router[*fakeClient], error) {
	return sharding.NewRouter(layout, func(node sharding.Node) (*fakeClient, error) {
		if node.Addr == "down" {
			return nil, errRefused
		}
		d.opened = append(d.opened, &fakeClient{Node: node})
		return d.opened[len(d.opened)-1], nil
	}, func(c *fakeClient) { c.closes++ })
}

func (d *fakeDialer) closes() (counts []int) {
	for _, c := range d.opened {
		counts = append(counts, c.closes)
	}
	return counts
}

// alwaysFirst overrides the Locate of the layout that it embeds.
type alwaysFirst struct{ *sharding.Ring }

func (alwaysFirst) Locate(string) string { return "n1" }

func TestRouteAgreesWithLocate(t *testing.T) {
	layouts := []sharding.Partitioner{alwaysFirst{must(sharding.NewRing(numbered(5)))}}
	for _, s := range strategies {
		layout := must(s.build(numbered(12)))
		layouts = append(layouts, layout, must(sharding.NewPinned(layout).Dedicate(testKeys(1)[0], sharding.Node{ID: "a"})))
	}
	for _, layout := range layouts {
		router := must(new(fakeDialer).router(layout))
		for _, key := range testKeys(500) {
			require.Equal(t, layout.Locate(key), router.Route(key).ID, "%T", layout)
		}
		assert.Zero(t, testing.AllocsPerRun(10, func() { router.Route("key") }))
	}
}

func TestUpdateReusesOpensAndRetiresClients(t *testing.T) {
	var dialer fakeDialer
	router := must(dialer.router(must(sharding.NewRing(numbered(3)))))
	before := router.Snapshot()
	next := must(sharding.NewRing([]sharding.Node{{ID: "n1", Weight: 2}, {ID: "n2", Addr: "moved"}, {ID: "n4"}}))
	assert.Equal(t, dialer.opened[1:3], must(router.Update(next)))
	assert.Equal(t, []int{0, 0, 0, 0, 0}, dialer.closes(), "retired clients are the caller's to close")

	kept, _ := router.Snapshot().Client("n1")
	assert.Same(t, dialer.opened[0], kept)
	_, present := router.Snapshot().Client("n3")
	assert.False(t, present)
	assert.Equal(t, numbered(3), before.Layout().Nodes(), "a snapshot does not change")

	router.Close()
	router.Close()
	assert.Equal(t, []int{1, 0, 0, 1, 1}, dialer.closes())
	assert.ErrorIs(t, errorOf(router.Update(next)), sharding.ErrClosed)
}

func TestAFailedOpenChangesNothingAndLeaksNothing(t *testing.T) {
	broken := must(sharding.NewRing([]sharding.Node{{ID: "n1"}, {ID: "n2"}, {ID: "n3", Addr: "down"}}))
	var dialer fakeDialer
	router := must(dialer.router(must(sharding.NewRing(numbered(1)))))
	before := router.Snapshot()
	requireRefusal(t, errorOf(router.Update(broken)), errRefused, "n3")
	assert.Same(t, before, router.Snapshot())
	assert.Equal(t, []int{0, 1}, dialer.closes())

	requireRefusal(t, errorOf(dialer.router(broken)), errRefused, "n3")
	assert.Equal(t, []int{0, 1, 1, 1}, dialer.closes())
	assert.ErrorIs(t, errorOf(router.Update(nil)), sharding.ErrNoNodes)
}

func TestRoutingDuringUpdatesSeesWholeLayouts(t *testing.T) {
	small, large := must(sharding.NewJump(numbered(2))), must(sharding.NewJump(numbered(50)))
	router := must(new(fakeDialer).router(small))
	var readers sync.WaitGroup
	for range 4 {
		readers.Add(1)
		go func() {
			defer readers.Done()
			for _, key := range testKeys(2000) {
				assert.Contains(t, []string{small.Locate(key), large.Locate(key)}, router.Route(key).ID)
			}
		}()
	}
	for range 200 {
		must(router.Update(large))
		must(router.Update(small))
	}
	readers.Wait()
}

// A roster is a user's own layout, which puts every key on "n1".
type roster []sharding.Node

func (roster) Locate(string) string     { return "n1" }
func (r roster) Nodes() []sharding.Node { return r }

// Ketama, for one, takes weights that no layout of this package would.
func TestARouterAsksOnlyForDistinctIDs(t *testing.T) {
	router := must(new(fakeDialer).router(roster{{ID: "n1", Weight: 2e9}}))
	assert.Equal(t, "n1", router.Route("key").ID)
	requireRefusal(t, errorOf(router.Update(roster{})), sharding.ErrNoNodes, "roster")
	requireRefusal(t, errorOf(router.Update(roster{{ID: "n1"}, {ID: "n1"}})), sharding.ErrDuplicateNode, "n1")

	must(router.Update(roster{{ID: "n2"}}))
	assert.PanicsWithError(t, `sharding: unknown node: sharding_test.roster located a key on "n1", outside its Nodes`,
		func() { router.Route("key") })
}
