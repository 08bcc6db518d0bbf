package document

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/seeded"
)

type sample struct {
	Format int     `json:"format"`
	Keys   []Key   `json:"keys"`
	Inner  *sample `json:"inner,omitempty"`
}

func TestAnyKeySurvivesTheRoundTrip(t *testing.T) {
	r := seeded.Rand(t)
	parts := []Key{"a", "é", "\x00", "\xff", "\xc3", "\n", `"`, `\`, "<", "\u2028", "\ufeff", "\ufffd", `{"hex":"00"}`}
	want := sample{Format: 1, Keys: make([]Key, 2000)}
	for i := range want.Keys {
		for range r.IntN(4) {
			want.Keys[i] += parts[r.IntN(len(parts))]
		}
	}
	data, err := json.MarshalIndent(want, "", "\t")
	require.NoError(t, err)
	var got sample
	require.NoError(t, CheckFormat(data, 1))
	require.NoError(t, Decode(data, &got))
	assert.Equal(t, want, got)
}

func TestOnlyTextIsSavedAsAString(t *testing.T) {
	data, err := json.Marshal([]Key{"", "café", "a\x00", "\xff"})
	require.NoError(t, err)
	assert.JSONEq(t, `["", "café", {"hex": "6100"}, {"hex": "ff"}]`, string(data))
}

func TestDecodeNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"kyes\": []}":                  `^line 2: .*unknown field "kyes"`,
		`{"hex": 1, "keys": [{"hex": ""}]}`: `^json: unknown field "hex"`, // no line rather than a wrong one
		"{\"keys\": [],\n\"Keys\": []}":     `^line 2: field "Keys" is repeated`,
		"{\"inner\":\n{\"format\": \"1\"}}": `^line 2: field "format" cannot hold a JSON string`,
		"{\n\"keys\": [":                    `^line 2: .*truncated`,
		"{}\n{}":                            `^line 2: not strict JSON`,
		"{\"keys\": [\"\xff\"]}":            `not UTF-8`,
		"{\n“keys”: []}":                    `^line 2: .*invalid character '“'`,
		"{\u00a0}":                          `U\+00A0`,
		"{\x00}\x00":                        `UTF-16`,
		`{"keys": [], "inner": {"keys": []}, "\u006beys": []}`: `"keys" is repeated`,
		`[]`:                                      `array in place of an object`,
		`{"keys": [null]}`:                        `null is neither`,
		`{"keys": [{"hex": "f"}]}`:                `odd length`,
		`{"keys": [{"hex": "ff", "hex": "00"}]}`:  `"hex" is repeated`,
		`{"keys": [{"hex": "ff", "text": "00"}]}`: `is neither`,
	} {
		err := Decode([]byte(text), new(sample))
		require.Error(t, err, text)
		assert.Regexp(t, want, err.Error())
	}
}

func TestCheckFormatLooksAtNothingElse(t *testing.T) {
	require.NoError(t, CheckFormat([]byte("\ufeff"+`{"later": true, "format": 1}`), 1))
	require.ErrorContains(t, CheckFormat([]byte(`{"later": true, "format": 2}`), 1), "version 2")
	require.ErrorContains(t, CheckFormat([]byte(`{}`), 1), `no "format"`)
}
