//go:build go1.25

package cache_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/cache"
)

const (
	timeout      = 500 * time.Millisecond
	largestValue = 1 << 10
)

// A world is servers in memory and the network to them, in a synctest bubble.
type world struct {
	t *testing.T

	mu       sync.Mutex
	seed     uint64
	machines map[string]*machine
	cuts     map[route]cut
	paused   map[string]time.Time // instances, until when
	held     map[string]time.Time // instances whose calls for values are held up, until when
	stalls   stalls
	persists bool // whether the servers are like Redis
	calls    int  // for values, as opposed to records
	open     int  // clients
}

// stalls say how a message, or the goroutine that awaits it, is held up.
type stalls struct {
	chance  float64
	longest time.Duration
}

type route struct{ instance, addr string }

type cut int

const (
	refuses cut = iota + 1
	hangs
)

type machine struct {
	items, snapshot map[string]item
	run             int
	down            bool
}

type item struct {
	value   []byte
	expires time.Time
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{
		t: t, seed: seed,
		machines: map[string]*machine{}, cuts: map[route]cut{}, paused: map[string]time.Time{}, held: map[string]time.Time{},
	}
	t.Cleanup(func() { time.Sleep(time.Minute) }) // for the calls that are still held up
	return w
}

// nodes returns a node for each letter.
func nodes(letters string) []sharding.Node { return sharding.Nodes(strings.Split(letters, "")...) }

func (w *world) opener(instance string) func(string) (cache.Server, error) {
	return func(addr string) (cache.Server, error) {
		if addr == "" {
			return nil, errors.New("no address")
		}
		w.do(func() { w.open++ })
		return &client{w: w, route: route{instance, addr}}, nil
	}
}

func (w *world) start(instance, letters string, cfg cache.Config) *cache.Cache {
	c, err := cache.New(nodes(letters), w.opener(instance), cfg)
	require.NoError(w.t, err)
	w.t.Cleanup(c.Close)
	return c
}

func (w *world) do(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// dice returns a source that depends only on the seed, the time and what it is
// for, and so not on the order in which goroutines run.
func (w *world) dice(purpose ...string) *rand.Rand {
	return rand.New(rand.NewPCG(w.seed<<44^uint64(time.Now().UnixNano()), xxhash.Sum64String(strings.Join(purpose, " "))))
}

func (w *world) machine(addr string) *machine {
	if w.machines[addr] == nil {
		w.machines[addr] = &machine{items: map[string]item{}, snapshot: map[string]item{}, run: 1}
	}
	return w.machines[addr]
}

func (w *world) cut(instance, addr string, how cut) {
	w.do(func() { w.cuts[route{instance, addr}] = how })
}

func (w *world) save(addr string) {
	w.do(func() { w.machine(addr).snapshot = maps.Clone(w.machine(addr).items) })
}

func (w *world) crash(addr string) {
	w.do(func() {
		m := w.machine(addr)
		m.down, m.run, m.items = true, m.run+1, map[string]item{}
		if w.persists {
			m.items = maps.Clone(m.snapshot)
		}
	})
}

func (w *world) restart(addr string) { w.do(func() { w.machine(addr).down = false }) }

// evict drops each item of a server with a chance, its record or the others.
func (w *world) evict(addr string, record bool, chance float64) {
	w.do(func() {
		maps.DeleteFunc(w.machine(addr).items, func(key string, _ item) bool {
			return isRecord(key) == record && w.dice(addr, key).Float64() < chance
		})
	})
}

func isRecord(key string) bool { return strings.HasPrefix(key, "~") && !strings.Contains(key, ":") }

// A client is a cache.Server.
type client struct {
	w *world
	route
	run int // of the process that it first met
}

// travel takes the time of a message, and of whatever holds up the caller.
func (c *client) travel(key string) {
	var d time.Duration
	dice := c.w.dice(c.instance, c.addr, key)
	c.w.do(func() {
		d = 50*time.Microsecond + time.Duration(dice.ExpFloat64()*float64(200*time.Microsecond))
		if dice.Float64() < c.w.stalls.chance {
			d += time.Duration(dice.Int64N(int64(c.w.stalls.longest)))
		}
		if !isRecord(key) {
			d = max(d, time.Until(c.w.held[c.instance]))
		}
		d = max(d, time.Until(c.w.paused[c.instance]))
	})
	time.Sleep(d)
}

func (c *client) call(key string, apply func(*machine)) (err error) {
	c.travel(key)
	defer c.travel(key)
	c.w.mu.Lock()
	m, how := c.w.machine(c.addr), c.w.cuts[c.route]
	if !isRecord(key) {
		c.w.calls++
	}
	if c.run == 0 {
		c.run = m.run
	}
	switch run := m.run; {
	case m.down || how == refuses:
		err = errors.New("connection refused")
	case c.w.persists && c.run != run:
		err = errors.New("restarted")
	case how == hangs:
		err = errors.New("timed out")
		defer time.Sleep(timeout)
		// The request is not lost, and may arrive at any time.
		time.AfterFunc(time.Duration(c.w.dice(key).Int64N(int64(6*timeout))), func() {
			c.w.do(func() {
				if m.run == run {
					apply(m)
				}
			})
		})
	default:
		apply(m)
	}
	c.w.mu.Unlock()
	return err
}

// ask is call for a request with a reply.
func ask[T any](c *client, key string, apply func(*machine) T) (reply T, err error) {
	replies := make(chan T, 1)
	if err = c.call(key, func(m *machine) { replies <- apply(m) }); err == nil {
		reply = <-replies
	}
	return reply, err
}

func (m *machine) get(key string) []byte {
	if it := m.items[key]; it.expires.IsZero() || time.Now().Before(it.expires) {
		return bytes.Clone(it.value)
	}
	return nil
}

func (m *machine) set(key string, value []byte, ttl time.Duration) {
	it := item{value: bytes.Clone(value)}
	if ttl > 0 {
		it.expires = time.Now().Add(ttl)
	}
	m.items[key] = it
}

func (c *client) Run(context.Context) (run string, err error) {
	c.w.do(func() {
		if c.run == 0 {
			c.run = c.w.machine(c.addr).run
		}
		if c.w.persists {
			run = fmt.Sprint(c.addr, c.run)
		}
	})
	return run, nil
}

func (c *client) Get(_ context.Context, key string) ([]byte, error) {
	return ask(c, key, func(m *machine) []byte { return m.get(key) })
}

func (c *client) GetMany(_ context.Context, keys []string) ([][]byte, error) {
	return ask(c, keys[0], func(m *machine) (values [][]byte) {
		for _, key := range keys {
			values = append(values, m.get(key))
		}
		return values
	})
}

func (c *client) TTL(_ context.Context, key string) (time.Duration, error) {
	return ask(c, key, func(m *machine) time.Duration {
		switch expires := m.items[key].expires; {
		case m.get(key) == nil:
			return -1
		case expires.IsZero():
			return 0
		default:
			return time.Until(expires)
		}
	})
}

func (c *client) Set(_ context.Context, key string, value []byte, ttl time.Duration) error {
	if len(value) > largestValue {
		return cache.ErrRefused
	}
	return c.call(key, func(m *machine) { m.set(key, value, ttl) })
}

func (c *client) Swap(_ context.Context, key string, old, value []byte, ttl time.Duration) (bool, error) {
	return ask(c, key, func(m *machine) bool {
		has := m.get(key)
		same := (has == nil) == (old == nil) && bytes.Equal(has, old)
		if same {
			m.set(key, value, ttl)
		}
		return same
	})
}

func (c *client) Delete(_ context.Context, key string) error {
	return c.call(key, func(m *machine) { delete(m.items, key) })
}

func (c *client) Close() error {
	c.w.do(func() { c.w.open-- })
	return nil
}
