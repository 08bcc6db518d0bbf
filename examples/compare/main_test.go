package main

import (
	"encoding/xml"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding"
)

func output(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, run(args, strings.NewReader(stdin), &out, io.Discard))
	return out.String()
}

func lines(count int, line func(i int) string) string {
	var text strings.Builder
	for i := range count {
		text.WriteString(line(i) + "\n")
	}
	return text.String()
}

// Every key is distinct, which is the most work, and more than fits in memory.
func BenchmarkTenMillionLines(b *testing.B) {
	file := lines(10_000_000, func(i int) string { return fmt.Sprintf("user:%x\t%d", i*7919, 1+i%9) })
	for b.Loop() {
		require.NoError(b, run(nil, strings.NewReader(file), io.Discard, io.Discard))
	}
}

func TestModuloMovesMoreThanSlots(t *testing.T) {
	out := output(t, "", "-from", "3", "-count", "20000")
	assert.Contains(t, out, "20,000 keys with 20,000 requests, from 3 to 4 nodes")
	assert.Regexp(t, `HashMod .* 7[45]\.\d% +\d+ ns +\d+ kB`, out)
	assert.Regexp(t, `Slots .* 2[45]\.\d% +\d+ ns +1\d\d kB`, out)
	assert.Contains(t, out, "That is even")
	assert.Contains(t, out, "the keys look like serial numbers")
}

func TestCountsAreTrafficInEveryForm(t *testing.T) {
	layout, err := sharding.NewSlots(sharding.Nodes("a", "b", "c", "d"))
	require.NoError(t, err)
	key, count := func(i int) string { return fmt.Sprintf("k%x", i*7919) }, func(i int) int { return 1 + 3000/(1+i*i) }
	loads, total := map[string]int{}, 0
	for i := range 2000 {
		loads[layout.Locate(key(i))] += count(i)
		total += count(i)
	}
	want := fmt.Sprintf("the busiest has %.2f times", 4*float64(max(loads["a"], loads["b"], loads["c"], loads["d"]))/float64(total))
	for name, text := range map[string]string{
		"TSV":  lines(2000, func(i int) string { return fmt.Sprintf("%s\t%d", key(i), count(i)) }),
		"uniq": lines(2000, func(i int) string { return fmt.Sprintf("%7d %s", count(i), key(i)) }),
		"log":  lines(2000, func(i int) string { return strings.Repeat(key(i)+"\r\n", count(i)) }),
	} {
		path := filepath.Join(t.TempDir(), "keys")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		for _, out := range []string{output(t, "", "-keys", path, "-from", "a,b,c,d"), output(t, text, "-from", "a,b,c,d")} {
			assert.Contains(t, out, "2,000 keys with "+grouped(float64(total))+" requests", name)
			assert.Contains(t, out, want, name)
			assert.Regexp(t, `Salting \d keys gives 1\.0\d:\n  "k0" +\d\d\.\d% +4 ways`, out, name)
			assert.NotContains(t, out, "Trap", name)
		}
	}
}

func TestShardKeysAreCompared(t *testing.T) {
	table := "key,region,hits\n" + lines(1000, func(i int) string {
		return fmt.Sprintf("shop:%d:%d,%s,2", i%50, i, []string{"eu", "eu", "eu", "us"}[i%4])
	})
	out := output(t, table, "-by", "region", "-before", ":", "-before", "/")
	assert.Regexp(t, `the whole key +1,000 `, out)
	assert.Regexp(t, `column "region" +2 +75\.0% "eu" +7\.500 +7\.500`, out)
	assert.Regexp(t, `before the first ":" +1 +100\.0% "shop" +10\.000`, out)
	assert.Regexp(t, `before the second ":" +50 +2\.0% "shop:0"`, out)
	assert.Contains(t, out, `before the first "/", which no key has`)
	assert.NotContains(t, out, "third")
}

func TestTrapsAreNamed(t *testing.T) {
	out := output(t, lines(5000, func(i int) string { return fmt.Sprintf(`search:{"lang":"en"}:%d`, i) }))
	assert.Regexp(t, `Slots +10\.000`, out)
	assert.Contains(t, out, `5,000 keys with the tag "\"lang\":\"en\"" are on one node`)
	assert.Contains(t, out, "Under Ring")

	assert.Contains(t, output(t, lines(500, func(i int) string { return fmt.Sprintf("z%05x", i) })), "the keys are in rising order")
}

func TestBadInputIsNamed(t *testing.T) {
	for want, args := range map[string][]string{
		"-from: 0 nodes":                            {"-from", "0"},
		`-to: sharding: duplicate node: "a"`:        {"-to", "a,a"},
		`-from: "1,000" could be a count or a list`: {"-from", "1,000"},
		"-count: -1":                                {"-count", "-1"},
		"-skew: NaN":                                {"-skew", "NaN"},
		`-strategy: "Maglev"`:                       {"-strategy", "Maglev"},
		"name a file of keys with -keys":            {"keys.txt"},
		"-svg would overwrite":                      {"-keys", "main.go", "-svg", "./main.go"},
		"every count is 0":                          nil,
		`standard input: -by: no column "x"`:        {"-keys", "-", "-by", "x"},
	} {
		assert.ErrorContains(t, run(args, strings.NewReader("a\t0\n"), io.Discard, io.Discard), want)
	}
	assert.ErrorContains(t, run([]string{"-keys", "-"}, strings.NewReader(""), io.Discard, io.Discard), "holds no keys")
}

func TestACountIsNotTakenForAList(t *testing.T) {
	assert.Contains(t, output(t, "a\n", "-from", "101,102", "-to", "1e3"), `from 2 (named "101,102") to 1 (named "1e3") nodes`)
}

func TestTheChartHasEachNodeAndKeepsItsIDText(t *testing.T) {
	path := filepath.Join(t.TempDir(), "chart.svg")
	output(t, "", "-from", "<a>,b&c", "-to", "\x1b[0m,\ufffe,x", "-count", "100", "-skew", "2", "-svg", path)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	var svg struct {
		Texts []string `xml:"text"`
		Tips  []string `xml:"rect>title"`
	}
	require.NoError(t, xml.Unmarshal(data, &svg))
	assert.Contains(t, svg.Texts[0], "<a>,b&c")
	assert.Len(t, svg.Tips, 2+3+2, "now, after the change, and with the advice")
	assert.Contains(t, svg.Tips[0], `"<a>"`)
}
