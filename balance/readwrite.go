package balance

import (
	"cmp"
	"fmt"
	"math/rand/v2"

	"github.com/sharding/sharding"
)

// ReadWriteSplitConfig configures a [ReadWriteSplit]. The zero value works.
type ReadWriteSplitConfig struct {
	// Zone is the caller's zone. If it is empty, no zone is preferred.
	Zone string
	// Replicas is how many nodes at the head of a replica list hold the data, the
	// leader included. Leave it zero for Slots and KeyRange, pinned or not: they
	// list the owners of each partition, and a hot one may have more. Other
	// layouts cannot know, so there zero means the leader alone.
	Replicas int
	// Health, if set, keeps requests away from nodes that are down.
	Health *Health
}

// A ReadWriteSplit sends writes to a key's leader and reads to its followers. It
// is immutable: make a new one for a new layout.
type ReadWriteSplit struct {
	layout   sharding.Replicator
	replicas int
	health   *Health
	near     map[string]bool // nodes in the caller's zone
}

// NewReadWriteSplit returns a ReadWriteSplit over layout.
func NewReadWriteSplit(layout sharding.Replicator, cfg ReadWriteSplitConfig) (*ReadWriteSplit, error) {
	if layout == nil || len(layout.Nodes()) == 0 {
		return nil, errNoLayout
	}
	if cfg.Replicas < 0 {
		return nil, fmt.Errorf("%w: Replicas is %d", ErrInvalid, cfg.Replicas)
	}
	nodes := layout.Nodes()
	r := &ReadWriteSplit{layout: layout, replicas: cmp.Or(cfg.Replicas, 1), health: cfg.Health, near: map[string]bool{}}
	if cfg.Replicas == 0 && listsOwners(layout) {
		r.replicas = len(nodes)
	}
	for _, node := range nodes {
		if cfg.Zone != "" && node.Zone == cfg.Zone {
			r.near[node.ID] = true
		}
	}
	return r, nil
}

// listsOwners reports whether layout's replica lists end with the last node
// that holds a copy.
func listsOwners(layout sharding.Partitioner) bool {
	_, ok := unpinned(layout).(interface{ Owners(partition int) []string })
	return ok
}

// Leader returns the node for a write, or for a read that must see the last
// write. It fails with [ErrUnavailable] if that node is down: only a promotion
// in the layout lets a follower take writes.
func (r *ReadWriteSplit) Leader(key string) (string, error) {
	return r.health.Owner(r.layout, key)
}

// Reader returns the node for a read that may lag: at random, a follower in the
// caller's zone, else any follower, else the leader. It fails with
// [ErrUnavailable] if all are down.
func (r *ReadWriteSplit) Reader(key string) (string, error) {
	list := replicaLists.Get().(*[]string)
	defer replicaLists.Put(list)
	*list = r.layout.AppendReplicas((*list)[:0], key, r.replicas)
	leader, followers := (*list)[0], (*list)[1:]

	// Gather the best followers at the front of the list.
	outages := r.health.snapshot()
	best, foundNear := followers[:0], false
	for _, id := range followers {
		switch near := r.near[id]; {
		case !outages.up(id):
		case near && !foundNear:
			best, foundNear = append(best[:0], id), true
		case near == foundNear:
			best = append(best, id)
		}
	}
	switch {
	case len(best) > 0:
		return best[rand.IntN(len(best))], nil
	case outages.up(leader):
		return leader, nil
	}
	return "", errAllDown(leader)
}
