package main

import (
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestModuloMovesMoreThanSlots(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(config{from: "3", to: "4", count: 20000}, &out))
	assert.Regexp(t, `HashMod .* 7[45]\.\d%`, out.String())
	assert.Regexp(t, `Slots .* 2[45]\.\d%`, out.String())
}

func keysIn(t *testing.T, text string) ([]string, error) {
	path := filepath.Join(t.TempDir(), "keys.txt")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return loadKeys(path, 0)
}

func TestKeysAreReadAsEditorsSaveThem(t *testing.T) {
	for _, text := range []string{"a b\nc\n", "\ufeffa b\r\nc", "a b\rc\r", "\n a b \n\n\tc\n\n"} {
		keys, err := keysIn(t, text)
		require.NoError(t, err)
		assert.Equal(t, []string{"a b", "c"}, keys, "%q", text)
	}
	for text, cause := range map[string]string{"\xff\xfea\x00": "not UTF-8", "\n\n": "no keys"} {
		_, err := keysIn(t, text)
		assert.ErrorContains(t, err, cause)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	assert.ErrorContains(t, run(config{from: "0", to: "2", count: 1}, io.Discard), "-from: 0 nodes")
	assert.ErrorContains(t, run(config{from: "2", to: "a,a", count: 1}, io.Discard), `-to: sharding: duplicate node: "a"`)
	assert.ErrorContains(t, run(config{from: "2", to: "3", count: -1}, io.Discard), "-count: -1")
}

func TestACountIsNotTakenForAList(t *testing.T) {
	assert.ErrorContains(t, run(config{from: "1,000", to: "1,001", count: 1}, io.Discard), `-from: "1,000" could be a count or a list`)
	var out strings.Builder
	require.NoError(t, run(config{from: "101,102", to: "1e3", count: 1}, &out))
	assert.Contains(t, out.String(), `from 2 (named "101,102") to 1 (named "1e3") nodes`)
}

func TestNodeIDsStayTextInTheChart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "chart.svg")
	require.NoError(t, run(config{from: "<a>,b&c", to: "\x1b[0m,\ufffe", count: 100, svgPath: path}, io.Discard))
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	var svg struct {
		Texts []string   `xml:"text"`
		Rows  []struct{} `xml:"g"`
	}
	require.NoError(t, xml.Unmarshal(data, &svg))
	assert.Contains(t, svg.Texts[0], "<a>,b&c")
	assert.Len(t, svg.Rows, 6)
}
