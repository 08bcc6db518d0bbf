package main

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	assert.Regexp(t, `(?s)After the split: \d+ likes, exact \(keys written: 8, read: 9\).*`+
		`Cooled: \d+ likes, exact \(keys written: 1, read: 9\)\n`+
		`Retired: \d+ likes, exact \(keys written: 1, read: 1\)`, out.String())

	bars := regexp.MustCompile("#+").FindAllString(out.String(), -1)
	require.Len(t, bars, 16)
	assert.Greater(t, len(slices.Max(bars[:8])), 40)
	assert.Less(t, len(slices.Max(bars[8:])), 15)
}

func TestReportNoticesALostLike(t *testing.T) {
	s, err := newSite()
	require.NoError(t, err)
	require.NoError(t, s.serve(t.Context(), 2, 0.4))
	s.store.add(celebrity, -1)
	assert.ErrorContains(t, s.report(io.Discard, "Test"), "were sent")
}
