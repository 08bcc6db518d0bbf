//go:build go1.25

package cache_test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/cache"
	"github.com/sharding/sharding/internal/harness/seeded"
)

var runs = flag.Uint64("runs", 3, "how many times the simulation runs each scenario")

// A history checks the rule: a read may not return a value whose Set had
// returned before another write began, if that write returned nil before the read began.
type history struct {
	mu        sync.Mutex
	clock     int
	ended     map[int]int    // when each value's Set returned nil; a value is the time that it began
	floor     map[string]int // the latest beginning of a write that has returned nil
	violation string

	hits, writes, failures int
}

func (h *history) write(c *cache.Cache, key string, set bool) {
	h.mu.Lock()
	h.clock++
	began := h.clock
	h.mu.Unlock()
	var err error
	if set {
		err = c.Set(context.Background(), key, []byte(strconv.Itoa(began)), 0)
	} else {
		err = c.Delete(context.Background(), key)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.writes++; err != nil {
		h.failures++
		return
	}
	h.clock++
	h.ended[began], h.floor[key] = h.clock, max(h.floor[key], began)
}

func (h *history) read(c *cache.Cache, keys ...string) {
	floors := map[string]int{}
	h.mu.Lock()
	for _, key := range keys {
		floors[key] = h.floor[key]
	}
	h.mu.Unlock()
	values := map[string][]byte{}
	if len(keys) > 1 {
		values, _ = c.GetMany(context.Background(), keys)
	} else if value, found, _ := c.Get(context.Background(), keys[0]); found {
		values[keys[0]] = value
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, value := range values {
		h.hits++
		began, err := strconv.Atoi(string(value))
		if ended, ok := h.ended[began]; (err != nil || ok && ended < floors[key]) && h.violation == "" {
			h.violation = fmt.Sprintf("at %s, %s was %q, stored by %d and replaced by the write of %d",
				time.Now().Format("04:05.000"), key, value, ended, floors[key])
		}
	}
}

func (h *history) violated() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.violation != ""
}

// A scenario is the kinds of event in a run.
type scenario struct {
	events []func(*simulation)
	keys   int
	stalls stalls
	from   bool // the run begins by moving from another placement
}

var scenarios = map[string]scenario{
	"partitions": {keys: 30, events: events((*simulation).partition, (*simulation).isolate)},
	"crashes":    {keys: 30, events: events((*simulation).crash, (*simulation).evictRecords, (*simulation).isolate)},
	"timeouts":   {keys: 6, events: events((*simulation).hiccup)},
	"amnesia":    {keys: 100, events: events((*simulation).forget)},
	"lists":      {keys: 60, events: events((*simulation).update, (*simulation).update, (*simulation).redeploy, (*simulation).pause)},
	"races":      {keys: 4, stalls: stalls{0.3, 60 * time.Millisecond}, events: events((*simulation).update, (*simulation).evictValues, (*simulation).evictValues)},
	"stalls":     {keys: 150, events: events((*simulation).holdUp)},
	"from":       {keys: 60, stalls: stalls{0.01, 400 * time.Millisecond}, from: true, events: events((*simulation).advance, (*simulation).evictValues)},
	"everything": {keys: 30, stalls: stalls{0.002, 2 * time.Second}, events: events(
		(*simulation).partition, (*simulation).isolate, (*simulation).crash, (*simulation).pause, (*simulation).update,
		(*simulation).redeploy, (*simulation).holdUp, (*simulation).hiccup, (*simulation).evictRecords, (*simulation).evictValues)},
}

func events(list ...func(*simulation)) []func(*simulation) { return list }

const (
	instanceCount = 3
	allNodes      = "abcdef"
)

type simulation struct {
	scenario
	*world
	history
	dice      *rand.Rand // for the events, which one goroutine chooses
	handover  time.Duration
	lists     []string // the latest last
	instances [instanceCount]atomic.Pointer[cache.Cache]
	steps     [instanceCount]int // of the move from another placement
	tasks     sync.WaitGroup
	log       []string
}

func (s *simulation) note(format string, args ...any) {
	s.log = append(s.log, time.Now().Format("04:05.000 ")+fmt.Sprintf(format, args...))
}

func (s *simulation) list() string { return s.lists[len(s.lists)-1] }

func (s *simulation) node() string { return string(s.list()[s.dice.IntN(len(s.list()))]) }

func (s *simulation) upTo(d time.Duration) time.Duration {
	return time.Duration(s.dice.Int64N(int64(d)))
}

func (s *simulation) later(d time.Duration, do func()) {
	s.tasks.Go(func() {
		time.Sleep(d)
		do()
	})
}

func (s *simulation) sever(instance int, addr string, d time.Duration) {
	how := cut(1 + s.dice.IntN(2))
	s.note("instance %d loses %s for %v, in way %d", instance, addr, d, how)
	s.cut(strconv.Itoa(instance), addr, how)
	s.later(d, func() { s.cut(strconv.Itoa(instance), addr, 0) })
}

func (s *simulation) partition() {
	s.sever(s.dice.IntN(instanceCount), s.node(), s.upTo(3*time.Second))
}

// isolate puts one instance and some nodes on one side, and the rest on the other.
func (s *simulation) isolate() {
	lonely, d := s.dice.IntN(instanceCount), s.upTo(3*time.Second)
	for _, addr := range strings.Split(s.list(), "") {
		side := s.dice.IntN(2) == 0
		for i := range instanceCount {
			if (i == lonely) == side {
				s.sever(i, addr, d)
			}
		}
	}
}

// hiccup delays the requests that an instance sends in a few moments.
func (s *simulation) hiccup() {
	instance, addr := strconv.Itoa(s.dice.IntN(instanceCount)), s.node()
	s.note("instance %s has hiccups with %s", instance, addr)
	s.cut(instance, addr, hangs)
	s.later(s.upTo(100*time.Millisecond), func() { s.cut(instance, addr, 0) })
}

// forget has one instance miss a change, since it reaches only a node that the
// others have lost. When it reaches another, that one's record is evicted, and the rest are out of its reach.
func (s *simulation) forget() {
	lonely, d := s.dice.IntN(instanceCount), 1500*time.Millisecond+s.upTo(time.Second)
	for n, addr := range strings.Split(s.list(), "") {
		for i := range instanceCount {
			if (i == lonely) != (n == 0) {
				s.sever(i, addr, d+time.Duration(min(n^1, 1))*time.Second)
			}
		}
	}
	addr := s.list()[1:2]
	s.later(d-time.Millisecond, func() { s.evict(addr, true, 1) })
	for i := range instanceCount {
		if i != lonely {
			s.later(d-10*time.Millisecond, func() { s.do(func() { s.paused[strconv.Itoa(i)] = time.Now().Add(time.Second) }) })
		}
	}
	s.tasks.Wait()
}

func (s *simulation) crash() {
	addr, wait, d := s.node(), s.upTo(time.Second), s.upTo(2*time.Second)>>(8*s.dice.IntN(2))
	s.note("%s is saved, crashes in %v and stays down for %v", addr, wait, d)
	s.save(addr)
	s.later(wait, func() { s.world.crash(addr) })
	s.later(wait+d, func() { s.restart(addr) })
}

func (s *simulation) pause() {
	instance, d := s.dice.IntN(instanceCount), s.upTo(3*time.Second)
	s.note("instance %d is paused for %v", instance, d)
	s.do(func() { s.paused[strconv.Itoa(instance)] = time.Now().Add(d) })
}

// holdUp changes the list, and stops an instance's calls through the change while its lease goes on.
func (s *simulation) holdUp() {
	s.update()
	instance, wait, d := s.dice.IntN(instanceCount), s.upTo(time.Second), 2*time.Second+s.upTo(time.Second)
	s.note("instance %d is held up in %v for %v", instance, wait, d)
	s.later(wait, func() { s.do(func() { s.held[strconv.Itoa(instance)] = time.Now().Add(d) }) })
	s.later(wait+d, func() {})
}

func (s *simulation) evictRecords() {
	wait := s.upTo(2 * time.Second)
	s.note("records are evicted in %v", wait)
	for _, addr := range strings.Split(allNodes, "") {
		s.later(wait, func() { s.evict(addr, true, 0.5) })
	}
}

func (s *simulation) evictValues() {
	addr := s.node()
	s.note("%s evicts values", addr)
	for i := range time.Duration(200) {
		s.later(i*10*time.Millisecond, func() { s.evict(addr, false, 0.5) })
	}
}

// update adds a node, removes one, or undoes the last change. Instances hear of
// it at different times, in any order, and some not at all.
func (s *simulation) update() {
	next := s.list()
	switch letter := string(allNodes[s.dice.IntN(len(allNodes))]); {
	case len(s.lists) > 1 && s.dice.IntN(3) == 0:
		next = s.lists[len(s.lists)-2]
	case !strings.Contains(next, letter):
		next += letter
	case len(next) > 3:
		next = strings.Replace(next, letter, "", 1)
	}
	s.lists = append(s.lists, next)
	s.note("the list is %s", next)
	for i := range instanceCount {
		if s.dice.IntN(4) > 0 {
			s.later(s.upTo(2*time.Second), func() { _ = s.instances[i].Load().Update(nodes(next)) })
		}
	}
}

// redeploy replaces an instance by one that has the latest list or the one before.
func (s *simulation) redeploy() {
	s.deploy(s.dice.IntN(instanceCount), s.lists[max(0, len(s.lists)-1-s.dice.IntN(2))])
}

// advance takes an instance a step further in the move, whatever the others do.
func (s *simulation) advance() {
	i := s.dice.IntN(instanceCount)
	s.steps[i]++
	s.deploy(i, s.list())
}

func (s *simulation) config(instance int) cache.Config {
	cfg := cache.Config{Handover: s.handover}
	if s.from && s.steps[instance] < 3 {
		cfg.From, cfg.Move = func(key string) string { return string("abx"[key[len(key)-1]%3]) }, s.steps[instance] > 0
	}
	return cfg
}

func (s *simulation) deploy(instance int, list string) {
	s.note("instance %d starts with %s, at step %d", instance, list, s.steps[instance])
	cfg := s.config(instance)
	s.tasks.Go(func() {
		c, err := cache.New(nodes(list), s.opener(strconv.Itoa(instance)), cfg)
		if err != nil {
			s.t.Error(err)
		} else if old := s.instances[instance].Swap(c); old != nil {
			old.Close()
		}
	})
}

// work makes an instance's calls. Each has a goroutine, so that one that waits holds up no other.
func (s *simulation) work(ctx context.Context, instance int, dice *rand.Rand, calls *sync.WaitGroup) {
	key := func() string { return "k" + strconv.Itoa(dice.IntN(s.keys)) }
	for ctx.Err() == nil {
		time.Sleep(time.Duration(dice.ExpFloat64() * float64(12*time.Millisecond)))
		c, first, second, kind := s.instances[instance].Load(), key(), key(), dice.IntN(20)
		calls.Go(func() {
			switch {
			case kind < 5:
				s.write(c, first, kind < 3)
			case kind < 10:
				s.read(c, first, second)
			default:
				s.read(c, first)
			}
		})
	}
}

// simulate runs a few episodes. Each is over before an instance could take over
// from a list whose nodes only it has lost, which is the rule's bound.
func simulate(t *testing.T, sc scenario, seed uint64) (s *simulation) {
	synctest.Test(t, func(t *testing.T) {
		s = &simulation{scenario: sc, world: newWorld(t, seed), dice: rand.New(rand.NewPCG(seed, 1))}
		s.ended, s.floor = map[int]int{}, map[string]int{}
		s.persists, s.lists = seed%2 == 0, []string{allNodes[:3+s.dice.IntN(2)]}
		s.handover = []time.Duration{time.Millisecond, 1200 * time.Millisecond, time.Hour}[seed%3]
		for i := range instanceCount {
			s.deploy(i, s.list())
		}
		s.tasks.Wait()
		s.do(func() { s.world.stalls = sc.stalls })

		ctx, stop := context.WithCancel(t.Context())
		var calls sync.WaitGroup
		for i := range instanceCount {
			calls.Go(func() { s.work(ctx, i, rand.New(rand.NewPCG(seed, uint64(2+i))), &calls) })
		}
		for episode := 0; episode < 5 && !s.violated(); episode++ {
			time.Sleep(2 * time.Second)
			for range 1 + s.dice.IntN(3) {
				sc.events[s.dice.IntN(len(sc.events))](s)
				time.Sleep(s.upTo(500 * time.Millisecond))
			}
			s.tasks.Wait()
		}
		s.do(func() { s.world.stalls = stalls{} })
		time.Sleep(2 * time.Second)
		stop()
		calls.Wait()
		if !s.violated() {
			s.recovers()
		}
		for i := range instanceCount {
			s.instances[i].Load().Close()
		}
	})
	return s
}

// recovers checks that once the faults are over, what one instance stores the next finds.
func (s *simulation) recovers() {
	missing := math.MaxInt
	for try := 0; try < 8 && missing > 0; try++ {
		time.Sleep(time.Second)
		missing = 0
		for i := range 30 {
			key := "last" + strconv.Itoa(i)
			err := s.instances[i%instanceCount].Load().Set(context.Background(), key, nil, 0)
			if _, found, _ := s.instances[(i+1)%instanceCount].Load().Get(context.Background(), key); err != nil || !found {
				missing++
			}
		}
	}
	if missing > 0 {
		s.t.Errorf("with a handover of %v, %d keys cannot be cached after:\n%s", s.handover, missing, strings.Join(s.log, "\n"))
	}
}

func TestSimulation(t *testing.T) {
	first, count := seeded.Seed(t), *runs
	if testing.Short() {
		count = 1
	}
	for name, sc := range scenarios {
		t.Run(name, func(t *testing.T) {
			var hits, writes, failures int
			for seed := first; seed < first+count; seed++ {
				s := simulate(t, sc, seed)
				require.Empty(t, s.violation, "seed %d:\n%s", seed, strings.Join(s.log, "\n"))
				hits, writes, failures = hits+s.hits, writes+s.writes, failures+s.failures
			}
			// A cache that never answered would keep the rule too.
			t.Logf("%d hits, and %d of %d writes failed", hits, failures, writes)
			require.Greater(t, hits, writes/3)
			require.Less(t, failures, writes/3)
		})
	}
}
