package keyfile_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/keyfile"
)

// read returns the rows as "key=count key=count".
func read(text, args string) (rows string, notes []string, err error) {
	var o keyfile.Options
	flags := flag.NewFlagSet("", flag.PanicOnError)
	o.AddFlags(flags)
	_ = flags.Parse(strings.Fields(args)) // it panics
	r, err := keyfile.NewReader(strings.NewReader(text), o)
	if err != nil {
		return "", nil, err
	}
	var found []string
	err = r.Each(func(row keyfile.Row) error {
		found = append(found, fmt.Sprintf("%s=%v", row.Key, row.Count))
		return nil
	})
	return strings.Join(found, " "), r.Notes(), err
}

func utf16(ascii string) string {
	return "\xff\xfe" + strings.Join(strings.Split(ascii, ""), "\x00") + "\x00"
}

func TestCountsAsPeopleSaveThem(t *testing.T) {
	for name, text := range map[string]string{
		"GNU uniq":          "   1200 a\n      3 \n     30 b c\n      4 d\n",
		"BSD uniq":          "1200 a\n  30 b c\n   4 d\n",
		"TSV":               "a\t1200\nb c\t30\nd\t4",
		"count first":       "1200\ta\n30\tb c\n4\td\n",
		"CSV":               "a,1200\nb c,30\nd,4\n",
		"header":            "key,count\r\na,1200\r\nb c,30\r\nd,4\r\n",
		"CR":                "\ufeffKey,COUNT(*)\ra,1200\rb c,30\nd,4\r\x1a",
		"UTF-16":            utf16("key\trequests\r\na\t1200\r\nb c\t30\r\nd\t4\r\n"),
		"quoted":            "\"key\",\"RequestCount\"\n\"a\",\"1,200\"\n \"b c\" , \"30\"\n\"d\",\"4\"\n",
		"semicolons":        "sep=;\nkey;hits\na;1.200,00\nb c;30,00\nd;4,00\n",
		"spaced thousands":  "key;hits\na;1\u00a0200\nb c;30\nd;4\n",
		"exponents":         "a\t1.2E+03\nb c\t30.0\nd\t4\n",
		"titles":            "Hot keys,\nExported,2026-03-01\n\nkey,count\na,1200\nb c,30\nd,4\n",
		"title alone":       "Hot keys of March\na\t1200\nb c\t30\nd\t4\n",
		"blank rows":        "\nkey,count,,\n,,,\na,1200,,\n \nb c,30,,\nd,4,,\n,,,\n",
		"totals":            "key,count\na,1200\nb c,30\nd,4\nTotal,1234\n",
		"unlabelled totals": "key,count\na,1200\nb c,30\nd,4\n,1234\n",
		"joined files":      "key,count\na,1200\n\ufeffkey,count\nb c,30\nd,4\n",
		"data frame":        ",tenant,n\n0,a,1200\n1,b c,30\n2,d,4\n",
		"other columns":     "note,count,key,bytes\n\"two\nlines\",1200,a,7\n,30,b c,7\nx,4,d,7\n",
		"comments":          "# from the proxy\na\t1200\nb c\t30\nd\t4\n",
		"psql":              " count | key\n-------+-----\n  1200 | a\n    30 | b c\n     4 | d\n(3 rows)\n",
		"mysql":             "+-----+------+\n| key | hits |\n+-----+------+\n| a   | 1200 |\n| b c |   30 |\n| d   |    4 |\n+-----+------+\n",
	} {
		rows, _, err := read(text, "")
		assert.NoError(t, err, name)
		assert.Equal(t, "a=1200 b c=30 d=4", rows, name)
	}
}

func TestKeysKeepWhatIsTheirs(t *testing.T) {
	for text, want := range map[string]string{
		"\n a b \n\n\tc\n\n":                         "a b=1 c=1",
		"All our keys\nuser_id\n7\n007\n":            "7=1 007=1",
		"left_key\nright_key\n":                      "left_key=1 right_key=1",
		"   12\n  345\n":                             "12=1 345=1",
		"New York\nOslo\n#go\n":                      "New York=1 Oslo=1 #go=1",
		"\"a,b\"\n\"say \"\"hi\"\"\"\n\"x\"y\n\"z":   `a,b=1 say "hi"=1 "x"y=1 "z=1`,
		"a|b\nc|d\n":                                 "a|b=1 c|d=1",
		"a,b\nc\nd\ne\n":                             "a,b=1 c=1 d=1 e=1",
		`s:{"a":1,"b":2}:1` + "\n" + `s:{"a":3}:2`:   `s:{"a":1,"b":2}:1=1 s:{"a":3}:2=1`,
		`s:{"a":1,"b":2}:1,5` + "\n" + `s:{"a":3},6`: `s:{"a":1,"b":2}:1=5 s:{"a":3}=6`,
		"a,b\t5\nc\t6\n":                             "a,b=5 c=6",
		"10.0.0.1,5\n10.0.0.2,6\n":                   "10.0.0.1=5 10.0.0.2=6",
		"user_id,requests\n42,5\n43,6\n":             "42=5 43=6",
		"id,5\ncount,6\n":                            "id=5 count=6",
		"a,1\ntotal,9\nb,2\n":                        "a=1 total=9 b=2",
		"key count\na 5\nb   6\n":                    "a=5 b=6",
		"a\t1,234\nb\t0,5\n":                         "a=1.234 b=0.5",
	} {
		rows, _, err := read(text, "")
		assert.NoError(t, err, text)
		assert.Equal(t, want, rows, text)
	}
}

func TestAFileWithTwoMeaningsNamesTheFlag(t *testing.T) {
	for _, c := range []struct{ text, flag, args, want string }{
		{"12 Main St\n7 High St\n", "-format uniq", "", "Main St=12 High St=7"},
		{"12 Main St\n7 High St\n", "-format lines", "", "12 Main St=1 7 High St=1"},
		{"Room 101\nRoom 102\n", "-delimiter space", "", "Room=101 Room=102"},
		{"acme|42\nacme|43\n", "-delimiter '|'", "-delimiter |", "acme=42 acme=43"},
		{"42,5\n43,6\n", "-weight COLUMN", "-weight 2", "42=5 43=6"},
		{"eu,ann\nus,bob\n", "-key COLUMN", "-key 2", "ann=1 bob=1"},
		{"name,age\nann,30\nbob,40\n", "-weight none", "", "ann=1 bob=1"},
		{"Schlüssel;Anzahl\nann;30\nbob;40\n", "-weight COLUMN", "-weight anzahl", "ann=30 bob=40"},
		{"key,day,total\na,Mon,9.95\nb,Tue,20\n", "-weight none", "", "a=1 b=1"},
		{"key,hits,calls\na,1,2\n", "-weight COLUMN", "-weight calls", "a=2"},
		{"tenant,user,hits\nacme,ann,1\n", "-key COLUMN", "-key Tenant", "acme=1"},
		{"a\t1.234\nb\t5\n", "-decimal comma", "", "a=1234 b=5"},
		{"a\t1.234\nb\t5\n", "-decimal dot", "", "a=1.234 b=5"},
		{"Zo\xeb\n", "-format lines", "", "Zo\xeb=1"},
	} {
		_, _, err := read(c.text, "")
		assert.ErrorContains(t, err, c.flag, c.text)
		if c.args == "" {
			c.args = c.flag
		}
		rows, _, err := read(c.text, c.args)
		assert.NoError(t, err, c.text)
		assert.Equal(t, c.want, rows, c.text)
	}
}

func TestAFaultIsNamedWithItsLine(t *testing.T) {
	many := strings.Repeat("k,1\n", 100_000)
	for _, c := range []struct{ want, text, args string }{
		{"no keys", "\n \n", ""},
		{"no keys", "key,count\n", ""},
		{"no byte order mark", "a\x00\n\x00", ""},
		{`line 100001: the count "many"`, many + "z,many\n", ""},
		{`line 1: the count "NaN"`, "a,NaN\nb,1\nc,2\n", ""},
		{`line 1: the count ""`, "a,\nb,1\nc,2\n", ""},
		{`line 2: the count "n/a"`, "key,count\na,n/a\nb,1\nc,2\n", ""},
		{`line 2: the count "-1"`, "a,1\nb,-1\nc,2\n", ""},
		{`line 3: the count ""`, "key,count\na,1\nb,\nc,2\n", ""},
		{`line 3: the count "1e400"`, "key,count\na,1\nb,1e400\nc,2\n", ""},
		{`line 2: the count "2,5" does not have "."`, "a\t1.5\nb\t2,5\n", ""},
		{`line 2: the key, in column 1, is empty`, "a,5\n,1\nb,2\n", ""},
		{`line 100001: ["a" "b" "1"] has 3 cells`, many + "a,b,1\n", ""},
		{`line 100001: ["a"] has 1 cells`, many + "a\n", ""},
		{"line 2: a quote is left open", "a,1\n\"b,2\nc,3\n", ""},
		{"line 2 is longer than", "a\n" + strings.Repeat("b", 2<<20), ""},
		{`line 4: "d\t1" has a tab`, "a\nb\nc\nd\t1\ne\nf\ng\n", ""},
		{`line 3: "c" does not begin with a count`, "   1 a\n   2 b\nc\n", ""},
		{`rounded the key "1.23457E+15"`, "id,count\n1.23457E+15,3\n", ""},
		{`-key: no column "who"`, "key,count\na,1\n", "-key who"},
		{"are both", "a,1\n", "-key 2 -weight 2"},
		{`-format "xls"`, "a\n", "-format xls"},
		{`-delimiter ";;"`, "a\n", "-delimiter ;;"},
		{"has no columns", "a\n", "-format lines -key 1"},
	} {
		_, _, err := read(c.text, c.args)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestNotesSayWhatWasLeftOut(t *testing.T) {
	_, notes, err := read("Hot keys,\n# top two\nkey,hits\na,1\nb,2\nTotal,3\n", "")
	require.NoError(t, err)
	assert.Equal(t, []string{
		`read as a table: keys in column "key", and counts in column "hits"`,
		`left out the title "Hot keys"`,
		"left out comments and rules: 1",
		`left out the last row, "Total", which holds totals`,
	}, notes)
}

func FuzzReader(f *testing.F) {
	f.Add("key,count\n\"a\"\"\",1\n{b,c},2\n", uint8(0))
	f.Add("  12 a\n", uint8(3))
	f.Fuzz(func(t *testing.T, text string, flags uint8) {
		args := []string{"", "-header", "-key 2", "-format uniq", "-delimiter space", "-weight 1", "-format tsv -weight none"}
		if rows, _, err := read(text, args[int(flags)%len(args)]); err == nil && rows == "" {
			t.Error("no rows and no error")
		}
	})
}
