package sharding_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

func loadSalts(data []byte) (*sharding.Salts, error) {
	s := new(sharding.Salts)
	return s, s.UnmarshalJSON(data)
}

// Data is stored under these keys: no release may change an expectation here.
func TestSaltsFromTheFirstRelease(t *testing.T) {
	saved := must(os.ReadFile("testdata/salts_v1.json"))
	s, err := loadSalts(saved)
	require.NoError(t, err)
	assert.Equal(t, uint64(9), s.Version())
	assert.Equal(t, []string{"likes", "likes~salt-1", "likes~salt-2", "likes~salt-3", "likes~salt-5", "likes~salt-12"}, s.AppendReadKeys(nil, "likes"))
	assert.Equal(t, []string{"{zoë~salt-2}:posts", "{zoë~salt-7}:posts"}, saltWrites(s, "{zoë}:posts"))
	assert.Equal(t, []string{"\xff\x00~salt-1", "\xff\x00~salt-2"}, saltWrites(s, "\xff\x00"))
	assert.Equal(t, []string{"cooled"}, slices.Collect(s.Cooled()))
	writes := []string{"likes~salt-1", "likes~salt-2", "likes~salt-5"}
	for item := range strings.SplitSeq("abcdefghijklmnop", "") {
		assert.Equal(t, writes[xxhash.Sum64String(item)%3], s.ItemKey("likes", item))
	}
	assert.JSONEq(t, string(saved), string(must(json.Marshal(s))))

	edited, err := loadSalts([]byte("\ufeff" + strings.NewReplacer("\n", "\r\n\r\n", "[1, 2, 5]", "[5, 1, 2]").Replace(string(saved))))
	require.NoError(t, err)
	assert.Equal(t, s, edited, "an editor's changes, and the order of salts, mean nothing")
}

func TestSaltsInsideALargerDocument(t *testing.T) {
	type config struct{ Salts *sharding.Salts }
	for _, s := range []*sharding.Salts{sharding.NewSalts(), must(sharding.NewSalts().Split("", 4, hashModOf(4)))} {
		var loaded config
		require.NoError(t, json.Unmarshal(must(json.Marshal(config{s})), &loaded))
		assert.Equal(t, s.AppendReadKeys(nil, ""), loaded.Salts.AppendReadKeys(nil, ""))
		assert.Equal(t, s.Version(), loaded.Salts.Version())
	}
	assert.ErrorIs(t, json.Unmarshal([]byte(`{"Salts":{}}`), new(config)), sharding.ErrFormat)
}

func TestSaltsSavedByValue(t *testing.T) {
	s := must(sharding.NewSalts().Split("k", 4, hashModOf(4)))
	assert.Equal(t, must(json.Marshal(s)), must(json.Marshal(*s)))
}

func TestSaltsUnmarshalJSONRefuses(t *testing.T) {
	keys := func(entries string) string { return `{"format":1,"version":1,"keys":[` + entries + `]}` }
	for text, want := range map[string]string{
		`{"format":2,"new":true}`:          "format version 2",
		`{"format":1,"keys":[]}`:           `"version"`,
		`{"format":1,"version":1}`:         `"keys"`,
		`{"format":1,"version":1,"keys":[`: "truncated",

		keys(`{"key":"k","writes":[1,2]}`):                          `"writes"`,
		keys(`{"write":[1,2]}`):                                     `entry 1 has no "key"`,
		keys(`{"key":"k"}`):                                         "no salts",
		keys(`{"key":"k","write":[1]}`):                             "set of 1",
		keys(`{"key":"k","write":[1,null]}`):                        "salt 0",
		keys(`{"key":"k","write":[1,-2]}`):                          "-2",
		keys(`{"key":"k","earlier":[[3,1,3]]}`):                     "salt 3 twice",
		keys(`{"key":"k~salt-1","write":[1,2]}`):                    "marker",
		keys(`{"key":"k","write":[1,2]},{"key":"k","write":[3,4]}`): "listed twice",
	} {
		_, err := loadSalts([]byte(text))
		require.ErrorIs(t, err, sharding.ErrFormat, text)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzSaltsUnmarshalJSON(f *testing.F) {
	f.Add(must(os.ReadFile("testdata/salts_v1.json")))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := loadSalts(data)
		if err != nil {
			require.ErrorIs(t, err, sharding.ErrFormat)
			return
		}
		again, err := loadSalts(must(json.Marshal(s)))
		require.NoError(t, err)
		for key := range s.Keys() {
			require.Equal(t, s.AppendReadKeys(nil, key), again.AppendReadKeys(nil, key))
			require.Equal(t, s.AppendItemKeys(nil, key, "item"), again.AppendItemKeys(nil, key, "item"))
		}
	})
}
