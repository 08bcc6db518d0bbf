package sharding_test

import (
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/internal/harness/seeded"
)

func reloaded(layout sharding.Rebalancer, opts ...sharding.Option) sharding.Rebalancer {
	return must(sharding.Unmarshal(must(json.Marshal(layout)), opts...))
}

// placement lists a key's owner, or up to three replicas.
func placement(layout sharding.Partitioner, key string) string {
	if r, ok := layout.(sharding.Replicator); ok {
		return strings.Join(r.AppendReplicas(nil, key, 3), ",")
	}
	return layout.Locate(key)
}

func TestEncodingJSONSavesAndLoadsEveryLayout(t *testing.T) {
	nodes := numbered(3)
	slots := must(sharding.NewSlots(nodes))
	requireJSONRoundTrip(t, slots)
	requireJSONRoundTrip(t, must(sharding.NewHashMod(nodes)))
	requireJSONRoundTrip(t, must(sharding.NewJump(nodes)))
	requireJSONRoundTrip(t, must(sharding.NewRendezvous(nodes)))
	requireJSONRoundTrip(t, must(sharding.NewRing(nodes)))
	requireJSONRoundTrip(t, must(sharding.NewKeyRange(nodes, []string{"h", "p"})))
	requireJSONRoundTrip(t, must(sharding.NewPinned(slots).Dedicate("megacorp", sharding.Node{ID: "solo"})))
}

func requireJSONRoundTrip[T any, P interface {
	*T
	sharding.Rebalancer
}](t *testing.T, layout P,
) {
	t.Helper()
	type config struct {
		Pointer P
		Value   T
	}
	var loaded config
	require.NoError(t, json.Unmarshal(must(json.Marshal(config{layout, *layout})), &loaded))
	for _, got := range []P{loaded.Pointer, &loaded.Value} {
		require.Equal(t, layout.Fingerprint(), got.Fingerprint())
		requireSameOwners(t, layout, got, testKeys(100))
	}
}

func TestEncodingJSONRefusesWhatItCannotLoad(t *testing.T) {
	slots := must(sharding.NewSlots(numbered(3)))
	pinned := must(json.Marshal(must(sharding.NewPinned(slots).Dedicate("megacorp", sharding.Node{ID: "solo"}))))
	before := slots.Fingerprint()
	requireRefusal(t, json.Unmarshal(pinned, slots), sharding.ErrIncompatible, "a *sharding.Pinned, not a *sharding.Slots")
	requireRefusal(t, json.Unmarshal([]byte("{}"), slots), sharding.ErrFormat, "format")
	assert.Equal(t, before, slots.Fingerprint())
}

// The files under testdata/layouts are from the first release. Never change them.
func TestLayoutsOfTheFirstRelease(t *testing.T) {
	rows := readVectors("testdata/layouts/owners.tsv")
	names, fingerprints, vectors := rows[0], rows[1], rows[2:]
	require.Len(t, vectors, 1000)
	for column := 1; column < len(names); column++ {
		t.Run(names[column], func(t *testing.T) {
			layout := must(sharding.Unmarshal(must(os.ReadFile("testdata/layouts/" + names[column] + ".json"))))
			assert.Equal(t, fingerprints[column], layout.Fingerprint())
			for _, row := range vectors {
				require.Equal(t, row[column], placement(layout, string(must(hex.DecodeString(row[0])))), "key %s", row[0])
			}
		})
	}
}

func TestConstructorsStillBuildTheLayoutsOfTheFirstRelease(t *testing.T) {
	load := func(name string) sharding.Rebalancer {
		return must(sharding.Unmarshal(must(os.ReadFile("testdata/layouts/" + name + ".json"))))
	}
	for _, s := range hashingStrategies {
		saved := load(strings.ToLower(s.name))
		assert.Equal(t, saved.Fingerprint(), must(s.build(saved.Nodes())).Fingerprint(), s.name)
	}
	slots, ranges := load("slots-replicated"), load("keyrange").(*sharding.KeyRange)
	assert.Equal(t, slots.Fingerprint(), must(sharding.NewSlots(slots.Nodes(), sharding.WithSlotCount(101), sharding.WithReplicas(3))).Fingerprint())
	var splits []string
	for r := range ranges.Scan("", "") {
		splits = append(splits, r.Start)
	}
	assert.Equal(t, ranges.Fingerprint(), must(sharding.NewKeyRange(ranges.Nodes(), splits[1:], sharding.WithReplicas(2))).Fingerprint())
}

func TestRebalancedLayoutsLoadToTheSamePlacement(t *testing.T) {
	forEach(t, strategies, func(t *testing.T, s strategy) {
		r := seeded.Rand(t)
		layout := must(s.build(randomNodes(r, s.weighted)))
		if s.stored {
			layout = s.replicator(layout.Nodes(), 3).(sharding.Rebalancer)
		}
		layout = must(layout.Rebalance(randomNodes(r, s.weighted))).To
		for _, saved := range []sharding.Rebalancer{layout, sharding.NewPinned(layout)} {
			loaded := reloaded(saved)
			require.IsType(t, saved, loaded)
			assert.Equal(t, saved.Nodes(), loaded.Nodes())
			assert.Equal(t, saved.Fingerprint(), loaded.Fingerprint())
			for _, key := range testKeys(500) {
				require.Equal(t, placement(saved, key), placement(loaded, key))
			}
		}
	})
}

func TestACustomHashMustBeGivenToUnmarshal(t *testing.T) {
	mine := sharding.WithHash(sharding.NewHash("mine", 32, xxhash.Sum64String))
	layout := must(sharding.NewRing(numbered(3), mine))
	requireSameOwners(t, layout, reloaded(layout, mine), testKeys(100))

	data := must(json.Marshal(layout))
	requireRefusal(t, errorOf(sharding.Unmarshal(data)), sharding.ErrFormat, `unknown hash "mine"`)
	requireRefusal(t, errorOf(sharding.Unmarshal(data, sharding.WithHash(sharding.XXHash))), sharding.ErrInvalidOption, "xxhash")
	wider := sharding.WithHash(sharding.NewHash("mine", 64, xxhash.Sum64String))
	requireRefusal(t, errorOf(sharding.Unmarshal(data, wider)), sharding.ErrInvalidOption, "64 bits")
	requireRefusal(t, errorOf(sharding.Unmarshal(data, sharding.WithHashTags())), sharding.ErrInvalidOption, "WithHashTags")
}

func TestFingerprintsTellPlacementsApart(t *testing.T) {
	ring := func(node sharding.Node, opts ...sharding.Option) *sharding.Ring {
		return must(sharding.NewRing([]sharding.Node{{ID: "a"}, node}, opts...))
	}
	b := sharding.Node{ID: "b"}
	assert.Equal(t, ring(b).Fingerprint(), ring(sharding.Node{ID: "b", Addr: "elsewhere", Weight: 1}).Fingerprint())
	slots := must(sharding.NewSlots(numbered(2)))
	seen := map[string]bool{}
	for i, layout := range []sharding.Rebalancer{
		ring(b), ring(sharding.Node{ID: "c"}), ring(sharding.Node{ID: "b", Zone: "z"}), ring(sharding.Node{ID: "b", Weight: 2}),
		ring(b, sharding.WithHashTags()), ring(b, sharding.WithVirtualNodes(5)), ring(b, sharding.WithHash(sharding.Murmur3)),
		must(sharding.NewPinned(ring(b)).Pin("k", "a")), must(sharding.NewPinned(ring(b)).Pin("k", "b")),
		slots, must(slots.Assign(slotRange(0, 0, "n2"))), must(slots.Assign(slotRange(0, 0, "n1", "n2"))),
		must(sharding.NewKeyRange(numbered(2), []string{"\xfe"})), must(sharding.NewKeyRange(numbered(2), []string{"\xff"})),
	} {
		assert.False(t, seen[layout.Fingerprint()], "layout %d", i)
		seen[layout.Fingerprint()] = true
	}
}

const (
	handWrittenSlots = `{
  "format": 1, "strategy": "slots", "hash": "xxhash", "slotCount": 10, "replicas": 2,
  "nodes": [
    {"id": "a", "leads": "0-4", "follows": ["5-9"]},
    {"id": "b", "leads": "5-9", "follows": ["0-4"]}
  ]
}`
	handWrittenRanges = `{"format": 1, "strategy": "keyrange", "replicas": 1, "nodes": [{"id": "a"}],
  "ranges": [{"start": "", "owners": ["a"]}, {"start": {"hex": "ff"}, "owners": ["a"]}], "pins": [{"key": "k", "node": "a"}]}`
)

func TestHarmlessEditsChangeNothing(t *testing.T) {
	want := must(sharding.Unmarshal([]byte(handWrittenSlots))).Fingerprint()
	for _, edit := range [][2]string{{"\n", "\r\n\r\n"}, {"{\n", "\ufeff{"}, {`"slots"`, `"Slots"`}, {"xxhash", "XXHash"}, {"0-4", "3-4, 0 1,2,"}, {"0-4", "0 - 4"}} {
		assert.Equal(t, want, must(sharding.Unmarshal([]byte(strings.ReplaceAll(handWrittenSlots, edit[0], edit[1])))).Fingerprint(), "%q", edit)
	}
}

func TestHarmfulEditsNameTheCause(t *testing.T) {
	for _, c := range []struct {
		text, old, new string
		kind           error
		mention        string
	}{
		{handWrittenSlots, `"format": 1`, `"format": 2, "later": 1`, sharding.ErrFormat, "format version 2"},
		{handWrittenSlots, `"format": 1,`, ``, sharding.ErrFormat, `no "format"`},
		{handWrittenSlots, `"slots"`, `"maglev"`, sharding.ErrFormat, `unknown strategy "maglev"`},
		{handWrittenSlots, `"xxhash"`, `"md5"`, sharding.ErrFormat, `unknown hash "md5"`},
		{handWrittenSlots, `"hash": "xxhash",`, ``, sharding.ErrFormat, `"hash" is missing`},
		{handWrittenSlots, `"id": "b"`, `"id": "b", "wieght": 2`, sharding.ErrFormat, `line 5: json: unknown field "wieght"`},
		{handWrittenSlots, `"id": "b"`, `"id": "b", "ID": "c"`, sharding.ErrFormat, `line 5: field "ID" is repeated`},
		{handWrittenSlots, `"id": "b"`, `"id": "b", "weight": "2"`, sharding.ErrFormat, `line 5: field "weight"`},
		{handWrittenSlots, `"id": "b"`, "\"id\": \"caf\xe9\"", sharding.ErrFormat, "not UTF-8"},
		{handWrittenSlots, `"replicas": 2`, `"replicas": 2, "virtualNodes": 9`, sharding.ErrFormat, `"virtualNodes" does not apply`},
		{handWrittenSlots, "]\n}", "]", sharding.ErrFormat, "truncated"},
		{handWrittenSlots, "]\n}", "]\n}{}", sharding.ErrFormat, "line 7"},
		{handWrittenSlots, `"leads": "0-4"`, `"leads": "0-2"`, sharding.ErrUnowned, "gap: 3-4"},
		{handWrittenSlots, `["0-4"]`, `["1-4"]`, sharding.ErrUnowned, "gap: 0 "},
		{handWrittenSlots, `"leads": "0-4"`, `"leads": "0-3"`, sharding.ErrUnowned, "slot 4 lacks"},
		{handWrittenSlots, `"0-4",`, `“0-4”,`, sharding.ErrFormat, "line 4: not strict JSON: invalid character '“'"},
		{handWrittenRanges, `"start": "",`, `"start": "", "Start": "",`, sharding.ErrFormat, `line 2: field "Start" is repeated`},
		{handWrittenRanges, `"start": "",`, `"start": "", "start": "",`, sharding.ErrFormat, `line 2: field "start" is repeated`},
		{handWrittenRanges, `"start": "",`, `"start": "", "end": "m",`, sharding.ErrFormat, `line 2: json: unknown field "end"`},
		{handWrittenRanges, `["a"]}]`, `["a"]},]`, sharding.ErrFormat, "line 2: not strict JSON"},
		{handWrittenRanges, `["a"]}]`, "\n[\"a\"]}], \"ranges\": []", sharding.ErrFormat, `line 3: field "ranges" is repeated`},
		{handWrittenRanges, `{"hex": "ff"}`, "\"\xff\"", sharding.ErrFormat, "not UTF-8"},
		{handWrittenSlots, `"leads": "0-4"`, `"leads": "0-5"`, sharding.ErrInvalidRange, "overlap: slot 5"},
		{handWrittenSlots, `"leads": "5-9"`, `"leads": "5-10"`, sharding.ErrInvalidRange, `"5-10"`},
		{handWrittenSlots, `["0-4"]`, `["0-4", "7"]`, sharding.ErrDuplicateNode, "slot 7 twice"},
		{handWrittenSlots, `"slotCount": 10`, `"slotCount": 2000000000`, sharding.ErrLimit, "2000000000"},
		{handWrittenRanges, `"start": ""`, `"start": "b"`, sharding.ErrInvalidRange, "gap"},
		{handWrittenRanges, `{"hex": "ff"}`, `""`, sharding.ErrInvalidRange, "does not come after"},
		{handWrittenRanges, `"ff"`, `"fg"`, sharding.ErrFormat, "fg"},
		{handWrittenRanges, `["a"]}]`, `["x"]}]`, sharding.ErrUnknownNode, `"x"`},
		{handWrittenRanges, `"key": "k", `, ``, sharding.ErrFormat, "no key"},
		{handWrittenRanges, `"node": "a"}`, `"node": "a"}, {"key": "k", "node": "a"}`, sharding.ErrPinned, "twice"},
	} {
		layout, err := sharding.Unmarshal([]byte(strings.Replace(c.text, c.old, c.new, 1)))
		requireRefusal(t, err, c.kind, c.mention)
		assert.True(t, layout == nil, "the interface itself is nil")
	}
}

// A field's name in capitals keeps the ranges from their quick reader.
func FuzzRangesAreReadAsEncodingJSONWould(f *testing.F) {
	for _, text := range []string{
		`{"start": "m", "owners": ["a"]}`, `{"owners":["\u0061"],"start":"\ud83d\ude00\"\\"}`, `{"start": {"hex": "Ff"}, "owners": ["a"]}`,
		`{"start": {"hex": "ff", "hex": "ff"}, "owners": ["a"]}`, `{"start": {}, "owners": ["a"]}`, `{"start": "m", "owners": [null]}`,
		"{\"start\": \"m\n\", \"owners\": [\"a\"]}", `{"start": "\x", "owners": ["a"]}`, `{"start": "m" "owners": ["a"]}`, `{"start": "m"}`, ``,
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, second string) {
		load := func(field string) string {
			layout, err := sharding.Unmarshal([]byte(`{"format": 1, "strategy": "keyrange", "replicas": 1, "nodes": [{"id": "a"}], "` +
				field + `": [{"start": "", "owners": ["a"]}, ` + second + `]}`))
			if err != nil {
				return strings.ToLower(err.Error())
			}
			return layout.Fingerprint()
		}
		require.Equal(t, load("RANGES"), load("ranges"))
	})
}

func TestAShortFileCostsLittleMoreThanItsTable(t *testing.T) {
	const slots, copies = 1 << 16, 32
	owners := make([]string, copies)
	for i, node := range numbered(copies) {
		owners[i] = node.ID
	}
	data := must(json.Marshal(must(sharding.NewSlotsFrom(numbered(copies), []sharding.SlotRange{slotRange(0, slots-1, owners...)},
		sharding.WithSlotCount(slots), sharding.WithReplicas(copies)))))
	// The race detector doubles what slices.Grow allocates.
	assert.Less(t, bytesAllocated(func() { must(sharding.Unmarshal(data)) }), uint64(slots*(2*copies+6)*21/10))
}

func FuzzUnmarshal(f *testing.F) {
	f.Add([]byte(handWrittenSlots))
	f.Add([]byte(handWrittenRanges))
	for _, path := range must(filepath.Glob("testdata/layouts/*.json")) {
		f.Add(must(os.ReadFile(path)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		layout, err := sharding.Unmarshal(data)
		if err != nil {
			return
		}
		again := reloaded(layout)
		require.Equal(t, layout.Fingerprint(), again.Fingerprint())
		require.Equal(t, placement(layout, string(data)), placement(again, string(data)))
	})
}
