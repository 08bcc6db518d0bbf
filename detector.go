package sharding

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/sharding/sharding/internal/document"
	"github.com/sharding/sharding/internal/frequent"
	"github.com/sharding/sharding/internal/hashing"
)

const (
	// One request is sampled in every 1 + requests/detectorSamples, so that
	// precision stays level however heavy the traffic.
	detectorSamples     = 1 << 15
	detectorMaxInterval = 1 << 12
	detectorStripeBits  = 8
	// Fewer keys than this do not show what an ordinary count is.
	detectorMinKeys = 32
)

// DetectorConfig configures a [Detector]. The zero value works.
type DetectorConfig struct {
	// Window is how long a request may be remembered; it is remembered for at
	// least half as long. The default is 10 seconds, the least a millisecond.
	Window time.Duration
	// MaxKeyLength is the length in bytes above which a key is never reported.
	// The default is 256, the most 4,096. Each byte costs 768 bytes of memory.
	MaxKeyLength int
	// Now is the clock, time.Now by default.
	Now func() time.Time
}

// A Detector finds the hottest keys of the recent past, in under 256 KB by
// default. It is safe for concurrent use.
type Detector struct {
	stripes [1 << detectorStripeBits]detectorStripe
	clock   func() time.Duration // since the detector was made
	period  time.Duration        // half the window

	mu       sync.Mutex
	counts   *frequent.Table
	gaps     rand.PCG
	started  time.Duration // when the current period began
	previous time.Duration // length of the previous period: 0 or period
	heaviest [2]uint64     // weight of the heaviest sample in the current and the previous period
}

// A detectorStripe counts down to the next sample, in a cache line of its own.
type detectorStripe struct {
	skip   atomic.Int32
	weight uint32 // requests that the next sample stands for; guarded by Detector.mu
	_      [56]byte
}

// NewDetector returns a detector that has seen nothing.
func NewDetector(cfg DetectorConfig) (*Detector, error) {
	window := cmp.Or(cfg.Window, 10*time.Second)
	switch {
	case window < time.Millisecond:
		return nil, fmt.Errorf("%w: Window is %v, want at least 1ms", ErrInvalidOption, window)
	case cfg.MaxKeyLength < 0:
		return nil, fmt.Errorf("%w: MaxKeyLength is %d", ErrInvalidOption, cfg.MaxKeyLength)
	case cfg.MaxKeyLength > maxSaltedKeyBytes:
		return nil, fmt.Errorf("%w: MaxKeyLength is %d, want at most %d", ErrLimit, cfg.MaxKeyLength, maxSaltedKeyBytes)
	}
	return &Detector{
		clock:  detectorClock(cfg.Now),
		period: window / 2,
		counts: frequent.New(cmp.Or(cfg.MaxKeyLength, 256)),
		gaps:   *rand.NewPCG(rand.Uint64(), rand.Uint64()),
	}, nil
}

func detectorClock(now func() time.Time) func() time.Duration {
	if now == nil {
		// Since reads one clock, where Now reads two.
		start := time.Now()
		return func() time.Duration { return time.Since(start) }
	}
	start := now()
	return func() time.Duration { return now().Sub(start) }
}

// Observe notes one request for key: the application's key, not a salted one.
// It neither allocates nor keeps key.
func (d *Detector) Observe(key string) {
	// Goroutines' stacks are at least 2 KB apart, so a stack address spreads
	// them over the stripes, at a fraction of the cost of a random number.
	var local byte
	stack := uint64(uintptr(unsafe.Pointer(&local)) >> 11)
	stripe := &d.stripes[stack*hashing.Gamma>>(64-detectorStripeBits)]
	if stripe.skip.Add(-1) < 0 {
		d.sample(stripe, key)
	}
}

func (d *Detector) sample(stripe *detectorStripe, key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	covered := d.advance()
	weight := uint64(1)
	// If another goroutine has just restarted the countdown, it also accounted
	// for the requests skipped, and this one stands only for itself.
	if stripe.skip.Load() < 0 {
		weight = max(1, uint64(stripe.weight))
		interval := d.sampleInterval(covered)
		stripe.weight = interval
		// A random gap cannot fall in step with a pattern in the requests.
		stripe.skip.Store(int32(uint32(d.gaps.Uint64()) % (2*interval - 1)))
	}
	d.counts.Add(key, weight)
	d.heaviest[0] = max(d.heaviest[0], weight)
}

// sampleInterval returns how many requests share a sample, given the requests
// counted and the time that they cover.
func (d *Detector) sampleInterval(covered time.Duration) uint32 {
	requests := float64(d.counts.Total())
	if covered < d.period {
		// The window is filling, and fine samples now would be drowned by coarse
		// ones later. Look ahead, but only so far that an early report stays useful.
		ahead := requests * float64(d.period) / float64(covered+1)
		requests = max(requests, min(ahead, 1024*math.Sqrt(requests)-detectorSamples))
	}
	return uint32(min(1+requests/detectorSamples, detectorMaxInterval))
}

// advance forgets what has left the window, and returns the time that the
// counts now cover.
func (d *Detector) advance() time.Duration {
	now := d.clock()
	switch age := now - d.started; {
	case age < 0: // the clock was set back
		d.started = now
	case age >= 2*d.period:
		d.rotate()
		d.rotate()
		d.started, d.previous = now, 0
	case age >= d.period:
		d.rotate()
		d.started, d.previous = d.started+d.period, d.period
	}
	return d.previous + now - d.started
}

func (d *Detector) rotate() {
	d.counts.Rotate()
	d.heaviest = [2]uint64{0, d.heaviest[0]}
	// Countdowns begun in heavy traffic would outlast it.
	for i := range d.stripes {
		d.stripes[i].skip.Store(0)
		d.stripes[i].weight = 1
	}
}

// Top returns the first n keys of [Detector.Report].
func (d *Detector) Top(n int) []HotKey { return d.Report().Top(n) }

// Report returns the keys that stand out from the rest by more than chance
// explains, so that uniform traffic yields none. Fewer than 32 keys do not show
// what is ordinary, so of those it returns all that it can measure.
// Nothing is buffered: a report takes in every sample up to the call.
func (d *Detector) Report() HotReport {
	d.mu.Lock()
	defer d.mu.Unlock()
	// A moment's traffic is not yet a rate.
	seconds := max(d.advance(), d.period/5).Seconds()
	total, threshold := float64(d.counts.Total()), d.threshold()
	report := HotReport{Rate: total / seconds}
	for key, n := range d.counts.All() {
		if count := float64(n); count > threshold {
			report.Keys = append(report.Keys, HotKey{Key: string(key), Share: count / total, Rate: count / seconds})
		}
	}
	slices.SortFunc(report.Keys, hottestFirst)
	return report
}

// threshold returns the highest count that an ordinary key may reach by luck.
func (d *Detector) threshold() float64 {
	counts := make([]uint64, 0, frequent.Capacity)
	for _, count := range d.counts.All() {
		counts = append(counts, count)
	}
	weight := float64(max(1, d.heaviest[0], d.heaviest[1]))
	fewSamples := 4 * (weight - 1)
	if len(counts) < detectorMinKeys {
		return fewSamples
	}
	// The median is the ordinary count if the table holds every key. If it
	// cannot, the mean is below total/Capacity.
	slices.Sort(counts)
	ordinary := float64(max(counts[len(counts)/2], d.counts.Total()/frequent.Capacity))
	const deviations = 6
	return fewSamples + ordinary + deviations*math.Sqrt(ordinary*weight)
}

// A HotKey is a key and an estimate of its traffic.
type HotKey struct {
	Key   string
	Share float64 // of all requests, from 0 to 1
	Rate  float64 // requests a second
}

func hottestFirst(a, b HotKey) int {
	return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(a.Key, b.Key))
}

// A HotReport is what one [Detector] has seen, or several. It travels as JSON.
type HotReport struct {
	Rate float64  // requests a second, for all keys
	Keys []HotKey // the hottest first
}

// Top returns a copy of the first n keys, or of all if there are fewer.
func (r HotReport) Top(n int) []HotKey {
	return slices.Clone(r.Keys[:max(0, min(n, len(r.Keys)))])
}

// MergeHotReports adds up the reports of several instances. It adds rates, so
// the instances need share neither a clock nor a window.
func MergeHotReports(reports ...HotReport) HotReport {
	var merged HotReport
	rates := make(map[string]float64)
	for _, report := range reports {
		merged.Rate += report.Rate
		for _, hot := range report.Keys {
			rates[hot.Key] += hot.Rate
		}
	}
	for key, rate := range rates {
		if rate > 0 {
			merged.Keys = append(merged.Keys, HotKey{Key: key, Share: rate / max(rate, merged.Rate), Rate: rate})
		}
	}
	slices.SortFunc(merged.Keys, hottestFirst)
	return merged
}

const hotReportFormat = 1

type hotReportDocument struct {
	Format int              `json:"format"`
	Rate   float64          `json:"rate"`
	Keys   []hotReportEntry `json:"keys"`
}

type hotReportEntry struct {
	Key   document.Key `json:"key"`
	Share float64      `json:"share"`
	Rate  float64      `json:"rate"`
}

// MarshalJSON writes the report, keeping keys that are not text intact.
func (r HotReport) MarshalJSON() ([]byte, error) {
	doc := hotReportDocument{Format: hotReportFormat, Rate: r.Rate, Keys: []hotReportEntry{}}
	for _, hot := range r.Keys {
		doc.Keys = append(doc.Keys, hotReportEntry{document.Key(hot.Key), hot.Share, hot.Rate})
	}
	return json.Marshal(doc)
}

// UnmarshalJSON reads what [HotReport.MarshalJSON] wrote. Its errors wrap [ErrFormat].
func (r *HotReport) UnmarshalJSON(data []byte) error {
	report, err := decodeHotReport(data)
	if err != nil {
		return fmt.Errorf("%w: hot report: %w", ErrFormat, err)
	}
	*r = report
	return nil
}

func decodeHotReport(data []byte) (HotReport, error) {
	if err := document.CheckFormat(data, hotReportFormat); err != nil {
		return HotReport{}, err
	}
	var doc hotReportDocument
	if err := document.Decode(data, &doc); err != nil {
		return HotReport{}, err
	}
	if doc.Rate < 0 {
		return HotReport{}, fmt.Errorf("rate %v is negative", doc.Rate)
	}
	report := HotReport{Rate: doc.Rate}
	for _, entry := range doc.Keys {
		if entry.Rate < 0 || entry.Share < 0 || entry.Share > 1 {
			return HotReport{}, fmt.Errorf("key %q has rate %v and share %v", entry.Key, entry.Rate, entry.Share)
		}
		report.Keys = append(report.Keys, HotKey{string(entry.Key), entry.Share, entry.Rate})
	}
	slices.SortFunc(report.Keys, hottestFirst)
	return report, nil
}
