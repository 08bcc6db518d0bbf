package compat_test

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/compat"
)

var idA, idB, idC = strings.Repeat("a", 40), strings.Repeat("b", 40), strings.Repeat("c", 40)

func nodeLine(id, addr, flags, slots string) string {
	return fmt.Sprintf("%s %s %s - 0 0 1 connected %s\n", id, addr, flags, slots)
}

func parse(t *testing.T, text string) *sharding.Slots {
	t.Helper()
	slots, err := compat.ParseClusterNodes(strings.NewReader(text))
	require.NoError(t, err)
	return slots
}

func clusterSamples(t testing.TB) []string {
	t.Helper()
	names, err := fs.Glob(os.DirFS("testdata"), "redis-topology/*.nodes.*")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	return names
}

func TestParseClusterNodesAgreesWithClusterSlots(t *testing.T) {
	for _, name := range clusterSamples(t) {
		t.Run(name, func(t *testing.T) {
			slots, err := compat.ParseClusterNodes(strings.NewReader(readFile(t, name)))
			if strings.Contains(name, "degraded") {
				require.ErrorIs(t, err, sharding.ErrUnowned)
				assert.ErrorContains(t, err, "9000-9009")
				return
			}
			require.NoError(t, err)

			var ranges []sharding.SlotRange
			masters := map[string]sharding.Node{}
			sample, _, _ := strings.Cut(name, ".")
			for _, r := range readRows(t, sample+".slots.tsv") {
				id := r["master_id"]
				ranges = append(ranges, sharding.SlotRange{First: atoi(t, r["first"]), Last: atoi(t, r["last"]), Owners: []string{id}})
				masters[id] = sharding.Node{ID: id, Addr: r["master"]}
			}
			assert.Equal(t, ranges, slices.Collect(slots.Ranges()))
			assert.ElementsMatch(t, slices.Collect(maps.Values(masters)), slots.Nodes())
			assert.Equal(t, 1, slots.Replicas())
			assert.Equal(t, 12182, slots.Slot("a{foo}"))
		})
	}
}

func TestParseClusterNodesIgnoresHowTheTextWasSaved(t *testing.T) {
	clean := readFile(t, "redis-topology/redis8-migrating.nodes.conf")
	reversed := slices.Collect(strings.Lines(clean))
	slices.Reverse(reversed)
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"comment":          "# café cluster\n" + clean,
		"blank lines":      "\n" + strings.ReplaceAll(clean, "\n", "\n \t\r\n\n"),
		"no final newline": strings.TrimSpace(clean),
		"byte order mark":  "\ufeff" + clean,
		"padding":          strings.ReplaceAll(clean, " ", " \t"),
		"another order":    strings.Join(reversed, ""),
	} {
		assert.Equal(t, parse(t, clean).Fingerprint(), parse(t, text).Fingerprint(), name)
		assert.Equal(t, parse(t, clean).Nodes(), parse(t, text).Nodes(), name)
	}
}

func TestWhichNodesAreMembers(t *testing.T) {
	for flags, member := range map[string]bool{
		"master": true, "master,fail?": true, "myself,master,nofailover": true,
		"master,fail": false, "master,noaddr": false, "slave": false, "handshake": false, "noflags": false,
	} {
		// The first master has failed too, but its slots are still its own.
		slots := parse(t, nodeLine(idA, ":1@2", "master,fail", "0-16383")+nodeLine(idB, ":3@4", flags, ""))
		assert.Equal(t, member, len(slots.Nodes()) == 2, flags)
	}
}

func TestClusterAddressesCanBeDialled(t *testing.T) {
	for field, want := range map[string]string{
		"192.0.2.1:7000":                              "192.0.2.1:7000",
		"192.0.2.1:7000@17000,host,a=b:1@2":           "192.0.2.1:7000",
		"2001:db8::1:7000@17000":                      "[2001:db8::1]:7000",
		"[2001:db8::1]:7000@17000":                    "[2001:db8::1]:7000",
		"192.0.2.1:0@17000,,tls-port=7000,shard-id=a": "192.0.2.1:7000",
		"192.0.2.1:6000@17000,,tls-port=7000":         "192.0.2.1:6000",
		":0@0,,tls-port=0":                            "",
		":0@0":                                        "",
	} {
		assert.Equal(t, want, parse(t, nodeLine(idA, field, "master", "0-16383")).Nodes()[0].Addr)
	}
}

func TestABadLineIsReportedByNumber(t *testing.T) {
	slots := func(entries string) string { return nodeLine(idB, ":1@2", "master", entries) }
	for line, message := range map[string]string{
		"ERR cluster support disabled":        `"ERR" is not a node id`,
		idB + " :1@2 master":                  "it ends after 3 fields",
		idB + " :1@2 master - 0 0 1 7 8-9":    `"7" is not a link state`,
		nodeLine(idB, "host", "master", ""):   `"host" is not an address`,
		nodeLine(idB, ":70000", "master", ""): `"70000" is not a port`,
		nodeLine(idB, ":1@2", "MASTER", ""):   `"MASTER" is not a list of flags`,
		nodeLine(idB, ":1@2", "slave", "200"): "a node that is not a master has slots",
		nodeLine(idA, ":1@2", "master", ""):   "node " + idA + " is also on line 1",
		slots("100-200"):                      "slot 100 is also claimed on line 1",
		slots("16384"):                        `"16384" is not a slot`,
		slots("300-200"):                      `"300-200" is not a slot`,
		slots("-1"):                           `"-1" is not a slot`,
		slots("200-"):                         `"200-" is not a slot`,
		slots("[200->-" + idC):                `"[200->-` + idC + `" is not a slot`,
	} {
		_, err := compat.ParseClusterNodes(strings.NewReader(nodeLine(idA, ":3@4", "master", "0-100") + "\r\n" + line))
		require.ErrorIs(t, err, sharding.ErrFormat, line)
		assert.ErrorContains(t, err, "line 3: "+message)
	}
}

func TestUTF16IsNamed(t *testing.T) {
	wide := strings.Join(strings.Split(nodeLine(idA, ":1@2", "master", "0-16383"), ""), "\x00")
	for _, text := range []string{"\xff\xfe" + wide + "\x00", "\xfe\xff\x00" + wide, wide + "\x00"} {
		_, err := compat.ParseClusterNodes(strings.NewReader(text))
		require.ErrorIs(t, err, sharding.ErrFormat)
		assert.ErrorContains(t, err, "UTF-16")
	}
}

func TestParseClusterNodesRefusesEmptyHugeAndBrokenInput(t *testing.T) {
	var crowd strings.Builder
	for i := range 16385 {
		crowd.WriteString(nodeLine(fmt.Sprintf("%040d", i), ":1@2", "slave", ""))
	}
	for name, c := range map[string]struct {
		input io.Reader
		want  error
	}{
		"empty":      {strings.NewReader("\n"), sharding.ErrNoNodes},
		"no slots":   {strings.NewReader(nodeLine(idA, ":1@2", "master", "")), sharding.ErrUnowned},
		"long line":  {strings.NewReader(strings.Repeat(" ", 1<<20+1)), sharding.ErrLimit},
		"long text":  {strings.NewReader(strings.Repeat("\n", 16<<20+1)), sharding.ErrLimit},
		"many nodes": {strings.NewReader(crowd.String()), sharding.ErrLimit},
		"broken":     {iotest.ErrReader(io.ErrClosedPipe), io.ErrClosedPipe},
	} {
		_, err := compat.ParseClusterNodes(c.input)
		assert.ErrorIs(t, err, c.want, name)
	}
}

func TestTheLongestLineThatRedisWritesIsAccepted(t *testing.T) {
	var even, odd, markers strings.Builder
	for slot := 0; slot < 16384; slot += 2 {
		fmt.Fprintf(&even, "%d ", slot)
		fmt.Fprintf(&odd, "%d ", slot+1)
		fmt.Fprintf(&markers, "[%d->-%s] [%d-<-%[2]s] ", slot, idB, slot+1)
	}
	slots := parse(t, nodeLine(idA, ":1@2", "myself,master", even.String()+markers.String())+nodeLine(idB, ":3@4", "master", odd.String()))
	assert.Len(t, slices.Collect(slots.Ranges()), 16384)
}

// Whatever is accepted must survive being written out and read again.
func FuzzParseClusterNodes(f *testing.F) {
	for _, name := range clusterSamples(f) {
		f.Add(readFile(f, name))
	}
	f.Fuzz(func(t *testing.T, text string) {
		slots, err := compat.ParseClusterNodes(strings.NewReader(text))
		if err != nil {
			require.Regexp(t, `^compat: .*(line \d+|unowned slots|no nodes)`, err.Error())
			return
		}
		entries := map[string]string{}
		for r := range slots.Ranges() {
			entries[r.Owners[0]] += fmt.Sprintf("%d-%d ", r.First, r.Last)
		}
		var written strings.Builder
		for _, node := range slots.Nodes() {
			written.WriteString(nodeLine(node.ID, cmp.Or(node.Addr, ":0"), "master", entries[node.ID]))
		}
		again := parse(t, written.String())
		require.Equal(t, slots.Fingerprint(), again.Fingerprint())
		require.Equal(t, slots.Nodes(), again.Nodes())
	})
}
