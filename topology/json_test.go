package topology_test

import (
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/topology"
)

// Never regenerate the fixture.
func fixtureText(t testing.TB) string {
	data, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func TestFormat1Loads(t *testing.T) {
	doc, err := topology.Unmarshal([]byte(fixtureText(t)))
	require.NoError(t, err)
	assert.EqualValues(t, 7, doc.Version)
	assert.Equal(t, "b", doc.Layout.Locate("foo"))
	assert.Equal(t, 2, doc.Salts.Ways("hot"))
	assert.Equal(t, []topology.Move{
		{Epoch: 5, Slots: []int{0, 1, 2, 3, 9}, From: "a", To: "b", Phase: topology.Copying},
		{Epoch: 6, Slots: []int{100}, From: "b", To: "a", Phase: topology.Committed},
		{Epoch: 7, Slots: []int{16382, 16383}, From: "b", To: "a", Phase: topology.Aborted},
	}, doc.Moves)

	saved, err := json.Marshal(doc)
	require.NoError(t, err)
	assert.JSONEq(t, fixtureText(t), string(saved))
}

func TestTypedFormsMeanTheSame(t *testing.T) {
	clean := fixtureText(t)
	for name, text := range map[string]string{
		"byte order mark": "\ufeff" + clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"spaced runs":     strings.Replace(clean, "0-3,9", " 0 - 1, 2-3 , 9-9", 1),
		"capital phase":   strings.Replace(clean, "copying", "Copying", 1),
	} {
		doc, err := topology.Unmarshal([]byte(text))
		require.NoError(t, err, name)
		assert.JSONEq(t, clean, string(must(doc.MarshalJSON())), name)
	}
}

func TestUnmarshalNamesTheCause(t *testing.T) {
	for _, c := range []struct{ old, new, cause string }{
		{`"format": 1`, `"format": 3, "leases": []`, "format version 3"},
		{`"format": 1`, `"format": 2`, `has "fencing" if`},
		{`"to": "b"`, `"to": "z"`, `move 1: from "a" and to "z" must both be nodes`},
		{`"version": 7,`, ``, "version is 0 or missing"},
		{`"version": 7`, `"version": "7"`, "line 3"},
		{`"version": 7`, `"version": 7, "version": 8`, `"version" is repeated`},
		{`"moves"`, `"move"`, `unknown field "move"`},
		{`"copying"`, `"copied"`, `move 1: phase "copied"`},
		{`"0-3,9"`, `"3-0"`, `"3-0" is not a slot`},
		{`"0-3,9"`, `"0;9"`, `"0;9" is not a slot`},
		{`"0-3,9"`, `""`, "move 1: no slots"},
		{`"0-3,9"`, `"0-2000000000"`, "within 0-16383"},
		{`"0-3,9"`, `"0-16383,0-16383"`, "slots overlap"},
		{`"0-3,9"`, `"100"`, "move 2: slot 100 is already moving"},
		{`"id": "a"`, `"id": 1`, "line LINE"},
	} {
		before, _, found := strings.Cut(fixtureText(t), c.old)
		require.True(t, found, c.old)
		_, err := topology.Unmarshal([]byte(strings.Replace(fixtureText(t), c.old, c.new, 1)))
		assert.ErrorIs(t, err, topology.ErrInvalid)
		assert.ErrorContains(t, err, strings.Replace(c.cause, "LINE", strconv.Itoa(strings.Count(before, "\n")+1), 1))
	}
	_, err := topology.Unmarshal([]byte(`{"format": 1, "version": 1, "layout": null}`))
	assert.ErrorContains(t, err, "no layout")
}

func FuzzUnmarshal(f *testing.F) {
	f.Add([]byte(fixtureText(f)))
	f.Fuzz(func(t *testing.T, data []byte) {
		doc, err := topology.Unmarshal(data)
		if err != nil {
			require.ErrorIs(t, err, topology.ErrInvalid)
			return
		}
		saved, err := doc.MarshalJSON()
		require.NoError(t, err)
		again, err := topology.Unmarshal(saved)
		require.NoError(t, err)
		assert.Equal(t, doc.Moves, again.Moves)
		assert.Equal(t, doc.Layout.Fingerprint(), again.Layout.Fingerprint())
	})
}
