package runs

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
)

func TestNeighboursJoinInOneRun(t *testing.T) {
	list := Of([]int{0, 1, 2, 5, 7, 8})
	assert.Equal(t, "0-2,5,7-8", list.String())
}

func TestAnySetSurvivesTheRoundTrip(t *testing.T) {
	r := seeded.Rand(t)
	for range 500 {
		count, density := 1+r.IntN(60), r.Float64()
		var list List
		var want, got []int
		for slot := range count {
			if r.Float64() < density {
				list.Add(slot)
				want = append(want, slot)
			}
		}
		parsed, err := Parse(list.String(), count)
		require.NoError(t, err)
		for _, run := range parsed {
			for slot := run.First; slot <= run.Last; slot++ {
				got = append(got, slot)
			}
		}
		require.Equal(t, want, got, "%s", list)
	}
}

func TestParseTakesCommasAndSpaces(t *testing.T) {
	list, err := Parse(" 7-9,, 0\t3-3,", 10)
	require.NoError(t, err)
	assert.Equal(t, List{{7, 9}, {0, 0}, {3, 3}}, list)

	list, err = Parse("0 - 4 5 -6, 7- 8", 10)
	require.NoError(t, err)
	assert.Equal(t, List{{0, 4}, {5, 6}, {7, 8}}, list)
}

func TestParseNamesWhatIsNotARun(t *testing.T) {
	for _, field := range []string{"10", "5-10", "3-2", "-1", "1-", "+1", "0--0", "1-2-3", "a", "1.0", "4294967296"} {
		_, err := Parse("0,"+field, 10)
		assert.ErrorContains(t, err, fmt.Sprintf("%q", field))
	}
}
