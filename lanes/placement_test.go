package lanes

import (
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
)

// The vectors come from a separate implementation of the rule in docs/reference/lanes.md.
func TestLaneHashIsFrozen(t *testing.T) {
	for _, v := range []struct {
		key                  string
		of8, of1000, of65536 int
	}{
		{"", 6, 842, 55188},
		{"a", 7, 900, 59046},
		{"user:42", 4, 607, 39835},
		{"42", 7, 997, 65380},
		{"zoë@example.com", 7, 984, 64510},
		{"{tag}key", 3, 395, 25949},
		{"550e8400-e29b-41d4-a716-446655440000", 0, 103, 6789},
	} {
		for lanes, want := range map[int]int{8: v.of8, 1000: v.of1000, 65536: v.of65536} {
			p := placement{perNode: lanes}
			assert.Equal(t, want, p.withinNode(xxhash.Sum64String(v.key)), "%q in %d lanes", v.key, lanes)
		}
	}
}
