package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	text := strings.Join(strings.Fields(out.String()), " ")
	for _, row := range []string{
		"add a teal car 1 1 2 2",
		"find teal 1 8 2 2",
		"find red 199 8 8 8",
		"find colors from t to v 2 8 8 3",
	} {
		assert.Contains(t, text, row)
	}
}
