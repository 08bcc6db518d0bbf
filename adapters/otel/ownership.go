package otel

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/sharding/sharding/ownership"
)

type memberInstruments struct {
	events   metric.Int64Counter
	duration metric.Float64Histogram
	first    sync.Once
}

func (i *memberInstruments) make(m *maker) {
	i.events = m.counter("sharding.member.events", "{event}", "Things that happened to this member.")
	i.duration = m.duration("sharding.member.slot.duration", "Time taken to warm, open or close a slot's state.", requestScale)
}

// Member records an event, for [ownership.Config].OnEvent.
func (o *Observer) Member(e ownership.Event) {
	ctx := context.Background()
	o.member.first.Do(func() { // a rate misses the increment that creates a series
		o.member.events.Add(ctx, 0, o.labels(nil, kindKey.String(string(ownership.EventSuspended))))
		o.member.events.Add(ctx, 0, o.labels(ownership.ErrLost, kindKey.String(string(ownership.EventClosed))))
	})
	labels := o.labels(e.Err, kindKey.String(string(e.Kind)))
	o.member.events.Add(ctx, 1, labels)
	switch e.Kind {
	case ownership.EventWarmed, ownership.EventOpened, ownership.EventClosed:
		o.member.duration.Record(ctx, e.Elapsed.Seconds(), labels)
	}
}

// WatchMember reports how many slots an [ownership.Member] serves, until ctx ends.
// It makes no call to the store.
func (o *Observer) WatchMember(ctx context.Context, member interface{ Grants() []ownership.Grant }) error {
	m := &maker{meter: o.meter}
	slots := m.gauge("sharding.member.slots", "{slot}", "Slots that this member serves.")
	return o.collecting(m, func(report report) { report(slots, float64(len(member.Grants()))) }, func() { <-ctx.Done() })
}

// WatchGroup is [Observer.WatchCluster] for [ownership.ReadStatus]. Each reading
// fetches every member's record, so one or two instances are enough.
func (o *Observer) WatchGroup(ctx context.Context, store ownership.Store, interval time.Duration) error {
	m := &maker{meter: o.meter}
	var (
		up      = m.gauge("sharding.group.up", "", "Whether the group's status could be read.")
		slots   = m.gauge("sharding.group.slots", "{slot}", "Slots that are unowned, moving, or failing to open.")
		members = m.gauge("sharding.group.members", "{member}", "Members in each state.")
	)
	read := func(ctx context.Context) (ownership.Status, error) { return ownership.ReadStatus(ctx, store) }
	return poll(ctx, o, m, up, interval, read, func(report report, s ownership.Status) {
		states, failing := map[ownership.State]float64{ownership.Active: 0}, 0
		for _, member := range s.Members {
			states[member.State]++
			failing += member.Failing
		}
		for state, count := range states {
			report(members, count, stateKey.String(string(state)))
		}
		report(slots, float64(s.Unowned), stateKey.String("unowned"))
		report(slots, float64(s.Moving), stateKey.String("moving"))
		report(slots, float64(failing), stateKey.String("failing"))
	})
}
