package compat_test

import (
	"encoding/csv"
	"encoding/hex"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A row is one line of a file of vectors, by column name.
type row map[string]string

func readRows(t *testing.T, name string) []row {
	t.Helper()
	reader := csv.NewReader(strings.NewReader(readFile(t, name)))
	reader.Comma = '\t'
	records, err := reader.ReadAll()
	require.NoError(t, err)
	require.Greater(t, len(records), 1, "%s has no rows", name)

	var rows []row
	for _, record := range records[1:] {
		r := row{}
		for i, column := range records[0] {
			r[column] = record[i]
		}
		rows = append(rows, r)
	}
	return rows
}

func readFile(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return string(data)
}

// checkColumns compares answer with every cell of the columns whose names begin
// with prefix. The rest of a column's name is the parameter.
func checkColumns(t *testing.T, file, prefix string, answer func(key, parameter string) string) {
	t.Helper()
	checked := 0
	for _, r := range readRows(t, file) {
		for column, want := range r {
			if parameter, found := strings.CutPrefix(column, prefix); found {
				require.Equal(t, want, answer(unhex(t, r["key_hex"]), parameter), "%s of key %s", column, r["key_hex"])
				checked++
			}
		}
	}
	require.Positive(t, checked, "%s has no column %s", file, prefix)
}

// checkCounts is checkColumns for columns that are named after a count.
func checkCounts(t *testing.T, file, prefix string, index func(key string, n int) int) {
	t.Helper()
	checkColumns(t, file, prefix, func(key, n string) string { return strconv.Itoa(index(key, atoi(t, n))) })
}

// checkHashes is checkColumns for a column of signed hashes.
func checkHashes[T int32 | int64](t *testing.T, file, column string, hash func(key string) T) {
	t.Helper()
	checkColumns(t, file, column, func(key, _ string) string { return strconv.FormatInt(int64(hash(key)), 10) })
}

func unhex(t *testing.T, text string) string {
	t.Helper()
	data, err := hex.DecodeString(text)
	require.NoError(t, err)
	return string(data)
}

func atoi(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(text)
	require.NoError(t, err)
	return n
}
