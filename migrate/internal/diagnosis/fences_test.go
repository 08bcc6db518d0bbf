package diagnosis_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/cluster"
	"github.com/sharding/sharding/migrate/internal/diagnosis"
	"github.com/sharding/sharding/migrate/protocol"
	"github.com/sharding/sharding/topology"
)

// Node a owns slot 0 and node b slot 1, at version 9. Each case is what was read from a.
func TestFencesBecomeProblems(t *testing.T) {
	layout, err := sharding.NewSlots(sharding.Nodes("a", "b"), sharding.WithSlotCount(2))
	require.NoError(t, err)
	c, err := cluster.Of(topology.Document{Version: 9, Layout: layout, Fencing: &topology.Fencing{}})
	require.NoError(t, err)
	require.Equal(t, "a", c.Table.Owner(0))
	c.MarkFenced()
	c.NoteFenced("a", 3)

	serving := protocol.Serving.At(3)
	for name, test := range map[string]struct {
		fences []protocol.Fence
		err    error
		want   string
	}{
		"sound":              {fences: []protocol.Fence{serving, protocol.Gone.At(2)}},
		"empty":              {want: "emptied write-off"},
		"restored":           {fences: []protocol.Fence{protocol.Serving.At(1)}, want: "rewound write-off"},
		"of another cluster": {fences: []protocol.Fence{protocol.Serving.At(10)}, want: "foreign readdress"},
		"not serving":        {fences: []protocol.Fence{protocol.Gone.At(3)}, want: "no-owner write-off"},
		"serving too much":   {fences: []protocol.Fence{serving, serving}, want: "two-owners write-off"},
		"down":               {err: protocol.ErrUnreachable, want: "unreachable readdress"},
		"in an old format":   {err: protocol.ErrNeedsUpgrade, want: "unready upgrade"},
	} {
		survey := diagnosis.Survey{Before: c, After: c, Nodes: []diagnosis.NodeState{
			{ID: "a", Table: c.Table, Fences: cluster.ListFences(test.fences), Err: test.err},
		}}
		var got []string
		for _, p := range survey.Problems() {
			got = append(got, fmt.Sprintf("%s %s", p.Kind, p.Remedy))
		}
		assert.Equal(t, test.want, strings.Join(got, ", "), name)
	}
}
