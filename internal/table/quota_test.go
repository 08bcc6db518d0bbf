package table

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestQuotas(t *testing.T) {
	for name, c := range map[string]struct {
		nodes  []Node
		copies int
		want   []band
	}{
		"shares follow weights":                 {[]Node{{1, 0}, {2, 0}, {3, 0}}, 1, []band{{16, 17}, {33, 34}, {50, 50}}},
		"a node holds a partition once":         {[]Node{{100, 0}, {1, 0}, {3, 0}}, 2, []band{{100, 100}, {25, 25}, {75, 75}}},
		"one node's excess can cap the next":    {[]Node{{100, 0}, {10, 0}, {1, 0}, {1, 0}}, 3, []band{{100, 100}, {100, 100}, {50, 50}, {50, 50}}},
		"a large zone holds one copy of each":   {zoned(4, 1, 1), 2, []band{{25, 25}, {25, 25}, {25, 25}, {25, 25}, {50, 50}, {50, 50}}},
		"a small zone still holds one of each":  {zoned(1, 4), 3, []band{{100, 100}, {50, 50}, {50, 50}, {50, 50}, {50, 50}}},
		"a light zone is raised to its minimum": {[]Node{{1, 0}, {3, 0}, {90, 1}, {90, 1}, {90, 2}, {90, 2}}, 4, []band{{25, 25}, {75, 75}, {75, 75}, {75, 75}, {75, 75}, {75, 75}}},
	} {
		assert.Equal(t, c.want, newQuotas(c.nodes, map[int]int{c.copies: 100}).copies, name)
	}
}

func TestLeadershipsFollowWeightsWhateverTheZones(t *testing.T) {
	assert.Equal(t, []band{{25, 25}, {25, 25}, {25, 25}, {25, 25}}, newQuotas(zoned(1, 3), map[int]int{2: 100}).leads)
}
