// Package analysis shows how layouts would spread a given workload, and what
// would spread it better: the keys to salt or pin, and the traps in their shape.
//
// [Run] walks the keys once, keeps only the hottest, and does no I/O. A service
// can give it a [sharding.Detector]'s report, through [FromReport].
package analysis

import (
	"errors"
	"fmt"
	"iter"

	"github.com/sharding/sharding"
)

// ErrInvalid is wrapped by the error for any bad argument.
var ErrInvalid = errors.New("analysis: invalid argument")

// maxTraffic leaves room to add up any number of keys.
const maxTraffic = 1e280

// A Workload is keys and their traffic: requests, a rate, bytes or any other weight.
type Workload struct {
	// Keys yields each key once, as maps.All does. Add up a log's repeats first.
	Keys iter.Seq2[string, float64]
	// Rest is the traffic of the keys that are not listed. They are taken to be
	// many and cool, so that each node gets its share of them.
	Rest float64
}

// FromReport returns the workload that a detector saw, in requests a second.
func FromReport(report sharding.HotReport) Workload {
	rest := report.Rate
	for _, hot := range report.Keys {
		rest -= hot.Rate
	}
	return Workload{Rest: max(rest, 0), Keys: func(yield func(string, float64) bool) {
		for _, hot := range report.Keys {
			if !yield(hot.Key, hot.Rate) {
				return
			}
		}
	}}
}

// A Candidate is a layout to try, and optionally what it would become when the nodes change.
type Candidate struct {
	Layout, Next sharding.Partitioner
}

// A Report is what [Run] found.
type Report struct {
	Keys    int     // those listed
	Traffic float64 // with the workload's Rest
	Hottest []Key   // up to 4,096, the hottest first
	// Rising says what the keys look like, such as "dates", if new ones would sort
	// after the old and so all go to one range of a [sharding.KeyRange].
	Rising  string
	Results []Result // by candidate
}

// A Key is a key and its traffic.
type Key struct {
	Key     string
	Traffic float64
}

// A Result is how one candidate fares. Its advice is for the candidate's Layout.
type Result struct {
	// Before is the load on Layout, and After that on Next, or the same if there is none.
	Before, After Load
	// KeysMoved and TrafficMoved are the shares, of the listed keys, that change node.
	KeysMoved, TrafficMoved float64

	// Floor is a PeakToMean of traffic that no placement of whole keys on these nodes can beat.
	Floor float64
	// Salting and Pinning are two ways to relieve the busiest nodes. Each lists
	// no key if the traffic is even already, or if it would not help.
	Salting Salting
	Pinning Pinning
	// Tags are the hash tags that each hold over half of an average node's keys,
	// the largest first. There are none if the layout ignores tags.
	Tags []Tag
}

// A Load is what a layout puts on its nodes.
type Load struct{ Keys, Traffic Balance }

// A Balance says how evenly something is spread.
type Balance struct {
	Nodes map[string]float64 // by ID
	// PeakToMean is the largest ratio of a node's amount to its weighted share:
	// 1 is perfect. It is 0 if there is nothing to spread.
	PeakToMean float64
}

// Run places the workload with each candidate. It fails with [ErrInvalid] if a
// layout has no nodes or answers with another, or if traffic is negative or not finite.
func Run(w Workload, candidates ...Candidate) (*Report, error) {
	if !validTraffic(w.Rest) {
		return nil, fmt.Errorf("%w: Rest is %v", ErrInvalid, w.Rest)
	}
	trials := make([]*trial, len(candidates))
	for i, c := range candidates {
		var err error
		if trials[i], err = newTrial(c); err != nil {
			return nil, fmt.Errorf("%w (candidate %d)", err, i)
		}
	}
	s := newSurvey()
	if err := walk(w, s, trials); err != nil {
		return nil, err
	}
	report := &Report{Keys: s.keys, Traffic: s.traffic + w.Rest, Hottest: s.hottest(), Rising: rising(s.sample)}
	for _, t := range trials {
		report.Results = append(report.Results, t.result(s, report.Hottest, w.Rest))
	}
	return report, nil
}

func validTraffic(traffic float64) bool { return traffic >= 0 && traffic <= maxTraffic }

// walk hands the keys on in batches, so that each layout stays in the processor's cache for a while.
func walk(w Workload, s *survey, trials []*trial) error {
	if w.Keys == nil {
		return nil
	}
	b := new(keyBatch)
	for key, traffic := range w.Keys {
		if !validTraffic(traffic) {
			return fmt.Errorf("%w: key %.80q has traffic %v", ErrInvalid, key, traffic)
		}
		s.add(key, traffic)
		if b.keys, b.traffic = append(b.keys, key), append(b.traffic, traffic); len(b.keys) == batchSize {
			if err := b.flush(trials); err != nil {
				return err
			}
		}
	}
	return b.flush(trials)
}
