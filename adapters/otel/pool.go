package otel

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/sharding/sharding/balance"
)

type poolInstruments struct{ events metric.Int64Counter }

func (i *poolInstruments) make(m *maker) {
	i.events = m.counter("sharding.pool.events", "{event}", "Things that happened in a pool.")
}

// Pool records an event, for [balance.PoolConfig].OnEvent. It leaves out the node:
// a counter's series are kept for ever, and a pool's nodes come and go.
func (o *Observer) Pool(e balance.Event) {
	o.pool.events.Add(context.Background(), 1, o.labels(e.Err, kindKey.String(string(e.Kind))))
}

// WatchPool reports the health and load of each node of a pool, until ctx ends.
func (o *Observer) WatchPool(ctx context.Context, pool *balance.Pool) error {
	m := &maker{meter: o.meter}
	var (
		up    = m.gauge("sharding.pool.node.up", "", "Whether a node is neither ejected nor marked down.")
		calls = m.gauge("sharding.pool.node.calls", "{call}", "Calls in flight on a node.")
	)
	return o.collecting(m, func(report report) {
		for _, s := range pool.Status() {
			id := nodeKey.String(s.Node.ID)
			report(up, number(s.Up), id)
			report(calls, float64(s.InFlight), id)
		}
	}, func() { <-ctx.Done() })
}
