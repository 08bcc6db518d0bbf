package analysis

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/frequent"
	"github.com/sharding/sharding/internal/hashing"
)

const (
	maxHottest = 4096
	sampleSize = 1024
	maxTagSize = 256
)

// A survey gathers, in fixed memory, what is true of the keys under any layout.
type survey struct {
	keys    int
	traffic float64
	hot     []Key // up to twice maxHottest, in no order
	coolest Key   // the last to survive a trim of hot
	sample  []string
	random  *rand.Rand
	tags    *frequent.Table // counts keys, not traffic
}

func newSurvey() *survey {
	return &survey{coolest: Key{Traffic: -1}, random: rand.New(rand.NewPCG(1, 1)), tags: frequent.New(maxTagSize)}
}

// add clones the keys that it keeps, which may be parts of larger strings.
func (s *survey) add(key string, traffic float64) {
	s.keys++
	s.traffic += traffic
	if traffic >= s.coolest.Traffic && hottestFirst(Key{key, traffic}, s.coolest) < 0 {
		if s.hot = append(s.hot, Key{strings.Clone(key), traffic}); len(s.hot) == 2*maxHottest {
			s.hot = s.hottest()
			s.coolest = s.hot[maxHottest-1]
		}
	}
	if len(s.sample) < sampleSize {
		s.sample = append(s.sample, strings.Clone(key))
	} else if i := s.random.IntN(s.keys); i < sampleSize {
		s.sample[i] = strings.Clone(key)
	}
	if tag := hashing.Tag(key); len(tag) < len(key) {
		s.tags.Add(tag[:min(len(tag), maxTagSize)], 1)
	}
}

func (s *survey) hottest() []Key {
	slices.SortFunc(s.hot, hottestFirst)
	return s.hot[:min(len(s.hot), maxHottest)]
}

func hottestFirst(a, b Key) int {
	return cmp.Or(cmp.Compare(b.Traffic, a.Traffic), strings.Compare(a.Key, b.Key))
}
