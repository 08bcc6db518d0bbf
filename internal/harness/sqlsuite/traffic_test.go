package sqlsuite

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
)

// traffic keeps the shop busy by every route, each of which must succeed, until
// stop is called. That returns the number of events that were added.
func (c *cluster) traffic() (stop func() (added int)) {
	var stopped atomic.Bool
	var added atomic.Int64
	var started, running sync.WaitGroup
	for n, r := range c.routes() {
		started.Add(1)
		running.Go(func() {
			for i := 0; i == 0 || !stopped.Load() && !c.Failed(); i++ {
				if c.request(r, tenants[(5*n+i)%len(tenants)]) {
					added.Add(1)
				}
				if i == 0 {
					started.Done()
				}
				time.Sleep(10 * time.Millisecond) // leaves the processor to the work under test
			}
		})
	}
	stop = func() int {
		stopped.Store(true)
		running.Wait()
		return int(added.Load())
	}
	c.Cleanup(func() { stop() })
	started.Wait()
	return stop
}

// request is careful to name its key, as it must be before Adopt.
func (c *cluster) request(r route, key string) (added bool) {
	_, err := c.call(r, key, fmt.Sprintf(`SELECT * FROM events WHERE org = %s AND note = 'first'`, key))
	assert.NoError(c, err, r.name)
	orgs, err := c.read(r, `SELECT id FROM orgs`)
	if assert.NoError(c, err, r.name) {
		assert.ElementsMatch(c, tenants, orgs, r.name)
	}
	_, err = c.call(r, key,
		fmt.Sprintf(`INSERT INTO events (org, note) VALUES (%s, 'more')`, key),
		fmt.Sprintf(`UPDATE events SET hits = hits + 1 WHERE id = %[1]s AND org = %[1]s`, key))
	return assert.NoError(c, err, r.name)
}

// assertTraffic checks that each request has left one event and one hit.
func (c *cluster) assertTraffic(added int) {
	c.Helper()
	var events, hits int
	for _, row := range c.all(`SELECT count(*), coalesce(sum(hits), 0) FROM events`) {
		var n, m int
		must(fmt.Sscan(row, &n, &m))
		events, hits = events+n, hits+m
	}
	assert.Equal(c, []int{len(tenants) + added, added}, []int{events, hits})
}
