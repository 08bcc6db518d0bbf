package balance

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

const (
	cacheLine  = 64
	maxStripes = 32

	// Calls are spread over the stripes, for spreadFor, when one that had to wait
	// finds that the last samplePicks or more came less than busyPick apart.
	samplePicks = 1024
	busyPick    = 400 * time.Nanosecond
	spreadFor   = 50 * time.Millisecond
)

// stripes keep one lock from limiting a process with many cores. All calls are
// counted in the first stripe, which is exact, until millions a second contend
// for it. Then each goroutine picks a stripe, and each stripe bounds its own
// calls as a separate process would.
type stripes struct {
	all       []stripe
	salt      atomic.Uint64 // of a goroutine's choice; zero chooses the first
	spreading atomic.Bool   // a timer is set to clear salt
}

type stripe struct {
	mu     sync.Mutex
	total  tally // of the members that are in
	window int   // total.recent is halved on reaching it
	picks  int64 // since sampled
	// sampled is when the rate of picks was last measured.
	sampled  time.Time
	suspects suspects
	_        [cacheLine]byte
}

func (s *stripes) init(maySpread bool) {
	n := 1
	if maySpread {
		n = min(2*runtime.GOMAXPROCS(0), maxStripes)
	}
	s.all = make([]stripe, n)
}

// lock locks the calling goroutine's stripe, and returns its index.
func (s *stripes) lock() int {
	// Goroutines' stacks are at least 2 KiB apart, so this address tells them apart.
	var onStack byte
	hash := uint64(uintptr(unsafe.Pointer(&onStack))>>11) * s.salt.Load()
	i := int(hash >> 32 * uint64(len(s.all)) >> 32)
	chosen := &s.all[i]
	if !chosen.mu.TryLock() {
		s.wait(chosen)
	}
	chosen.picks++
	return i
}

func (s *stripes) wait(chosen *stripe) {
	chosen.mu.Lock()
	if chosen.picks < samplePicks || len(s.all) == 1 {
		return
	}
	now := time.Now()
	if apart := now.Sub(chosen.sampled) / time.Duration(chosen.picks); apart > 0 && apart < busyPick {
		s.spread()
	}
	chosen.picks, chosen.sampled = 0, now
}

// spread deals the goroutines afresh, which also parts two that chose one stripe.
func (s *stripes) spread() {
	s.salt.Store(rand.Uint64())
	if !s.spreading.Swap(true) {
		time.AfterFunc(spreadFor, func() {
			s.spreading.Store(false)
			s.salt.Store(0)
		})
	}
}

func (s *stripes) lockAll() {
	for i := range s.all {
		s.all[i].mu.Lock()
	}
}

func (s *stripes) unlockAll() {
	for i := range s.all {
		s.all[i].mu.Unlock()
	}
}
