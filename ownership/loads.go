package ownership

import (
	"cmp"
	"time"
)

const (
	// maxLoad keeps sums of loads finite.
	maxLoad = 1e100
	// smoothing is the weight of the latest sample of a slot's load.
	smoothing = 0.25
	// Slots move when a member has more than tolerance fair shares in
	// so many samples in a row.
	tolerance         = 1.08
	imbalancedSamples = 4
	// The estimates still lag when slots first move, so for some samples less is
	// tolerated. Otherwise a group could stay on the edge, and move much later.
	followUpTolerance = 1.04
	followUpSamples   = 12
)

// loads is what a planner has learnt of the slots' loads. It outlasts their moves.
type loads struct {
	smoothed map[int]float64
	slots    int
	due      time.Duration
	high     map[int]int // by member: for how many samples in a row
	followUp int         // for how many more samples
}

// sample takes in the members' reports once in each period, and says if it did.
func (l *loads) sample(live reportSet, slots int, now, period time.Duration) bool {
	if now < l.due {
		return false
	}
	if l.smoothed == nil {
		l.smoothed = map[int]float64{}
	}
	l.slots, l.due = slots, now+period
	for _, r := range live {
		for slot, load := range r.Loads {
			if slot < 0 || slot >= slots || !validLoad(load) {
				continue
			}
			if old, known := l.smoothed[slot]; known {
				load = old + smoothing*(load-old)
			}
			l.smoothed[slot] = load
		}
	}
	return len(l.smoothed) > 0
}

func validLoad(load float64) bool { return load >= 0 && load <= maxLoad }

// estimates returns every slot's load, or nil if none has any. A slot not yet
// measured counts as the mean. An idle one counts for a little, so that idle
// slots are not all assigned together.
func (l *loads) estimates() []float64 {
	mean := 0.0
	for slot := range l.slots { // in order, so that the same loads give the same sum
		mean += l.smoothed[slot]
	}
	if mean < 1/maxLoad {
		return nil
	}
	mean /= float64(len(l.smoothed))
	estimates := make([]float64, l.slots)
	for slot := range estimates {
		load, known := l.smoothed[slot]
		if !known {
			load = mean
		}
		estimates[slot] = load + mean/1000
	}
	return estimates
}

// staysImbalanced is told each member's fair shares after a sample, and says when to
// act. In a large group somebody is always high by chance, so it must be the same one.
func (l *loads) staysImbalanced(shares []float64) (stays bool) {
	high, limit := map[int]int{}, tolerance
	if l.followUp = max(0, l.followUp-1); l.followUp > 0 {
		limit = followUpTolerance
	}
	for member, share := range shares {
		if share > limit {
			high[member] = l.high[member] + 1
			stays = stays || high[member] >= imbalancedSamples
		}
	}
	if l.high = high; stays {
		l.high, l.followUp = nil, cmp.Or(l.followUp, followUpSamples)
	}
	return stays
}
