package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out))
	placement, streams, _ := strings.Cut(out.String(), "100 streams")
	assert.Equal(t, `twelve paths on three nodes: [a b c c b b a c b b a a]
d joins:                     [d d d c b d a c b b a a]
a crashes:                   [d d d c b d b c b b c c]
a returns:                   [d d d c b d a c b b a a]
`, placement)
	assert.Regexp(t, `map\[a:[23]\d b:\d+ c:[23]\d d:[23]\d\]`, streams)
}
