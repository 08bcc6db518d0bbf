package analysis

import (
	"cmp"
	"slices"

	"github.com/sharding/sharding"
)

// A trial is one candidate's part of a run.
type trial struct {
	before, after           *placement // after is nil if there is no next layout
	renumbered              []int      // each node of before in after, or -1
	keysMoved, trafficMoved float64
}

func newTrial(c Candidate) (t *trial, err error) {
	t = new(trial)
	if t.before, err = newPlacement(c.Layout); err != nil || c.Next == nil {
		return t, err
	}
	if t.after, err = newPlacement(c.Next); err != nil {
		return nil, err
	}
	t.renumbered = slices.Repeat([]int{-1}, len(t.before.ids))
	for i, id := range t.before.ids {
		if node, stays := t.after.indexOf[id]; stays {
			t.renumbered[i] = node
		}
	}
	return t, nil
}

func (t *trial) add(b *keyBatch) error {
	from, to := b.from[:len(b.keys)], b.to[:len(b.keys)]
	if err := t.before.add(b, from); err != nil || t.after == nil {
		return err
	}
	if err := t.after.add(b, to); err != nil {
		return err
	}
	for i, node := range from {
		if t.renumbered[node] != int(to[i]) {
			t.keysMoved++
			t.trafficMoved += b.traffic[i]
		}
	}
	return nil
}

func (t *trial) result(s *survey, hottest []Key, rest float64) Result {
	t.before.addRest(rest)
	if t.after != nil {
		t.after.addRest(rest)
	}
	tags, hot := usesTags(t.before.layout), t.before.hotKeys(hottest, s, rest)
	r := Result{
		Before:       t.before.load(),
		After:        cmp.Or(t.after, t.before).load(),
		KeysMoved:    share(t.keysMoved, float64(s.keys)),
		TrafficMoved: share(t.trafficMoved, s.traffic),
		Floor:        t.before.floor(hottest),
		Salting:      t.before.salting(hot),
	}
	if tags {
		r.Tags = s.crowdedTags(len(t.before.ids))
	}
	// A pin takes every key of its tag along, and only whole keys were measured.
	if _, pinnable := t.before.layout.(sharding.Rebalancer); !pinnable || tags && s.tags.Total() > 0 {
		hot = nil
	}
	r.Pinning = t.before.pinning(hot)
	return r
}

const batchSize = 4096

// A keyBatch is some keys of a workload, and the scratch space to place them.
type keyBatch struct {
	keys     []string
	traffic  []float64
	from, to [batchSize]uint32
	hashes   [batchSize]uint64
}

func (b *keyBatch) flush(trials []*trial) error {
	for _, t := range trials {
		if err := t.add(b); err != nil {
			return err
		}
	}
	b.keys, b.traffic = b.keys[:0], b.traffic[:0]
	return nil
}
