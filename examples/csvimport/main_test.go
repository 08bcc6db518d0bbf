package main

import (
	"context"
	"encoding/csv"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/internal/harness/progress"
)

func csvimport(ctx context.Context, args ...string) (string, error) {
	var stdout strings.Builder
	err := run(ctx, args, &stdout, io.Discard)
	return stdout.String(), err
}

func save(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "in.csv")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o666))
	return path
}

func TestGeneratedRows(t *testing.T) {
	for _, rows := range []string{"0", "20000"} {
		out, err := csvimport(t.Context(), "-rows", rows, "-delimiter", "|")
		require.NoError(t, err)
		assert.Regexp(t, `total +`+rows+` rows`, out)
		assert.Contains(t, out, "no update was lost")
	}
}

func TestEachKeyEndsWithItsLastUpdate(t *testing.T) {
	dir := t.TempDir()
	_, err := csvimport(t.Context(), "-out", dir, "-shards", "3", "-batch", "2", "testdata/accounts.csv")
	require.NoError(t, err)
	_, err = csvimport(t.Context(), "-out", dir, "-rows", "5")
	require.ErrorIs(t, err, os.ErrExist, "a second import must leave the first alone")

	balances := map[string]string{}
	for _, name := range []string{"shard-0.csv", "shard-1.csv", "shard-2.csv"} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		records, err := csv.NewReader(strings.NewReader(string(data))).ReadAll()
		require.NoError(t, err)
		for _, record := range records[1:] {
			balances[record[1]] = record[5]
		}
	}
	assert.Equal(t, map[string]string{"a-101": "990.10", "a-102": "95.75", "a-103": "15.25", "a-104": "0.00"}, balances)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want, err := csvimport(t.Context(), save(t, "id,v\na,1\nb,\na,3\n"))
	require.NoError(t, err)
	for name, c := range map[string]struct{ content, delimiter string }{
		"CRLF":            {"id,v\r\na,1\r\nb,\r\na,3", ","},
		"CR":              {"id,v\ra,1\rb,\ra,3\r", ","},
		"byte order mark": {"\uFEFF\"id\",v\na,1\nb,\na,3\n", ","},
		"UTF-16":          {"\xff\xfe" + strings.Join(strings.Split("id,v\na,1\nb,\na,3\n", ""), "\x00") + "\x00", ","},
		"blank rows":      {"\nid,v\na,1\n,\n \nb,\n\na,3\n,\n", ","},
		"title":           {"Accounts,\n\nid,v\na,1\nb,\na,3\n", ","},
		"dated title":     {"Exported,2024-03-01\nid,v\na,1\nb,\na,3\n", ","},
		"joined files":    {"id,v\na,1\nid,v\nb,\n\uFEFFID, v\na,3\n", ","},
		"case and spaces": {" ID , v\na, \"1\"\nb, \na, 3\n", ","},
		"trailing commas": {"id,v,\na,1,\nb,,\na,3,\n", ","},
		"semicolons":      {"sep=;\nid;v\na;1\nb;\na;3\n", ";"},
		"tabs":            {"id\tv\na\t1\nb\t\na\t3\n", "tab"},
	} {
		got, err := csvimport(t.Context(), "-delimiter", c.delimiter, save(t, c.content))
		assert.NoError(t, err, name)
		assert.Contains(t, got, want, name)
	}
}

func TestBadFileIsNamedAndLeavesNoShards(t *testing.T) {
	for want, content := range map[string]string{
		"is empty":                             "\n",
		`with -delimiter ','`:                  "\"id\";\"v\"\n",
		`begins ["id;v"]`:                      "id;v\na;1,5\n",
		`no column "id"`:                       "k,v\na,1\nid,2\nb,3\n",
		`more than one column is named "id"`:   "id,ID\na,1\n",
		`line 3: the key column "id" is empty`: "id,v\r\na,1\r\n,2\r\n",
		`begins ["" "name" "state"]`:           ",name,state\n0,Bob,ID\n1,Ann,WA\n",
		"line 2: if this row is the header":    "name,state\nBob,ID\nAnn,WA\n",
		`line 3: ["Total" "1"] looks like`:     "id,v\na,1\nTotal,1\n",
		`["" "Grand total:" "1"] looks like`:   "n,id,v\n1,a,1\n,Grand total:,1\n",
		"this row has 1":                       "id,v\na,1\nb",
		"this row has 3":                       "id,v\na,1,5\n",
		`line 2: "Zo\xeb" is not UTF-8`:        "id,v\na,Zo\xeb\n",
		"line 2":                               "id,v\na,\"1\n",
		"is a quote left open?":                "id,v\na,\"1\n" + strings.Repeat("b,2\n", maxRowBytes/2),
	} {
		dir := t.TempDir()
		_, err := csvimport(t.Context(), "-out", dir, save(t, content))
		assert.ErrorContains(t, err, want)
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Empty(t, left, want)
	}
}

func TestAKeyMayBeCalledTotal(t *testing.T) {
	out, err := csvimport(t.Context(), "-keep-totals", save(t, "id,v\ntotal,1\nid,2\n"))
	require.NoError(t, err)
	assert.Regexp(t, `total +2 rows`, out)
}

func TestBadFlagsAreNamed(t *testing.T) {
	for _, args := range [][]string{
		{"-rows", "-1"}, {"-shards", "0"}, {"-batch", "0"}, {"-delimiter", ";;"}, {"a.csv", "-key"}, {"-key", " "},
	} {
		_, err := csvimport(t.Context(), args...)
		assert.ErrorContains(t, err, args[1])
	}
}

func TestInterrupt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := csvimport(ctx, "testdata/accounts.csv")
	assert.ErrorIs(t, err, context.Canceled)
}

func TestVerifyFindsEachKindOfDamage(t *testing.T) {
	first, second := row{1, "a", []string{"a", "10"}}, row{2, "a", []string{"a", "20"}}
	var sent tally
	sent.add(first)
	sent.add(second)
	for want, stored := range map[string][]row{
		"the shards hold 1":            {first},
		"the shards hold 2":            {first, {2, "a", []string{"a", "21"}}},
		"row 1 was stored after row 2": {second, first},
		"row 1 was stored after row 1": {first, first, second},
		"row 3 belongs on":             {first, second, {3, "b", []string{"b", "1"}}},
	} {
		db, err := createStore(t.TempDir(), maxShards, []string{"id", "v"})
		require.NoError(t, err)
		require.NoError(t, db.insert(t.Context(), stored))
		assert.ErrorContains(t, db.verify(t.Context(), sent, progress.New(io.Discard)), want)
		require.NoError(t, db.close(true))
	}
}
